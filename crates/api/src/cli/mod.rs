//! The command-line interface.

mod database;
mod environment;
mod import;
pub mod seed;
mod serve;
mod users;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use flashmart_repository::audit::AuditRepository;

use self::database::{MigrationPolicy, open_database};
pub use self::{
    serve::{listen_for_shutdown, raise_open_file_limit, serve},
    users::{create_user, generate_secret},
};
use crate::{
    config::{DatabaseUrl, Settings},
    telemetry,
};

/// A shop with flash sales on MySQL and Redis.
///
/// Settings come from flags, the environment, or a file named .env in the working directory.
#[derive(Parser)]
#[command(name = "flashmart", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Migrate, then serve. Any number of instances may start at once
    Serve(Box<Settings>),
    /// Bring the schema up to date
    Migrate(DatabaseUrl),
    /// Add products and an open sale
    Seed(seed::SeedCommand),
    /// Add the products in a CSV file: all rows or none
    ImportProducts(import::ImportCommand),
    /// Create load-test users if they are missing, and print a token for each
    Tokens(users::TokensCommand),
    /// Create an admin
    CreateAdmin(users::CreateAdminCommand),
    /// Reconcile the inventory and validate the rows. Exits with 1 on a discrepancy
    Audit(DatabaseUrl),
}

/// Runs the command in the process's arguments.
pub fn run() -> anyhow::Result<ExitCode> {
    environment::load_dotenv()?;
    let Cli { command } = environment::parse_arguments()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        match command {
            Command::Serve(settings) => serve(*settings).await?,
            Command::Migrate(url) => {
                telemetry::init_logging();
                open_database(&url, MigrationPolicy::Always).await?.close().await;
            }
            Command::Seed(seed) => seed.run().await?,
            Command::ImportProducts(import) => import.run().await?,
            Command::Tokens(tokens) => tokens.run().await?,
            Command::CreateAdmin(admin) => admin.run().await?,
            Command::Audit(url) => return run_audit(&url).await,
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn run_audit(url: &DatabaseUrl) -> anyhow::Result<ExitCode> {
    let pool = open_database(url, MigrationPolicy::Never).await?;
    let differences = AuditRepository::new(pool).find_discrepancies().await?;
    if differences.is_empty() {
        println!("The audit balances.");
        return Ok(ExitCode::SUCCESS);
    }
    println!("The audit does not balance:\n{}", differences.join("\n"));
    Ok(ExitCode::FAILURE)
}
