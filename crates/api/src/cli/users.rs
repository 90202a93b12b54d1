//! `flashmart tokens` and `flashmart create-admin`.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use flashmart_domain::{Role, User, Username};
use flashmart_repository::{Pool, user::UserRepository};
use rand::distr::{Alphanumeric, SampleString};

use super::{
    database::{MigrationPolicy, open_database},
    environment::{ADMIN_PASSWORD_VARIABLE, read_variable},
};
use crate::{
    config::{DatabaseUrl, TokenSecret},
    users::{
        jwt::JwtService,
        passwords::{Password, PasswordHasher},
    },
};

const GENERATED_PASSWORD_LENGTH: usize = 20;

#[derive(Args)]
pub struct TokensCommand {
    /// The number of users, up to 1,000,000
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// Admins instead of buyers
    #[arg(long)]
    admin: bool,
    #[arg(long, value_enum, ignore_case = true, default_value = "lines")]
    format: OutputFormat,
    #[command(flatten)]
    database: DatabaseUrl,
    #[command(flatten)]
    secret: TokenSecret,
}

#[derive(ValueEnum, Clone, Copy)]
enum OutputFormat {
    /// One token per line
    Lines,
    /// An array of strings
    Json,
    /// user_id,token
    Csv,
}

impl TokensCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let jwt = JwtService::new(&self.secret.token_secret).context("FLASHMART_TOKEN_SECRET")?;
        let role = if self.admin { Role::Admin } else { Role::Buyer };
        let users =
            UserRepository::new(open_database(&self.database, MigrationPolicy::IfEmpty).await?);
        let accounts = users.ensure_load_test_users(self.count as usize, role).await?;
        let tokens = jwt.issue_all(&accounts)?;

        let mut output = BufWriter::new(io::stdout().lock());
        let result = match self.format {
            OutputFormat::Lines => tokens.iter().try_for_each(|token| writeln!(output, "{token}")),
            OutputFormat::Json => writeln!(output, "{}", serde_json::to_string(&tokens)?),
            OutputFormat::Csv => writeln!(output, "user_id,token").and_then(|()| {
                let mut rows = accounts.iter().zip(&tokens);
                rows.try_for_each(|(account, token)| {
                    writeln!(output, "{},{token}", account.user.id)
                })
            }),
        };
        match result.and_then(|()| output.flush()) {
            // As in `flashmart tokens | head`.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => Ok(result?),
        }
    }
}

#[derive(Args)]
#[command(
    after_help = "The password is FLASHMART_ADMIN_PASSWORD, or else a random one that is printed."
)]
pub struct CreateAdminCommand {
    #[arg(long, default_value = "admin")]
    username: String,
    #[command(flatten)]
    database: DatabaseUrl,
}

impl CreateAdminCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let configured_password = read_variable(ADMIN_PASSWORD_VARIABLE)?;
        let password = configured_password
            .clone()
            .unwrap_or_else(|| generate_secret(GENERATED_PASSWORD_LENGTH));
        let pool = open_database(&self.database, MigrationPolicy::IfEmpty).await?;
        let admin = create_user(&pool, &self.username, &password, Role::Admin).await?;
        println!("Created the admin {}.", admin.username);
        if configured_password.is_none() {
            println!("Password: {password}");
        }
        Ok(())
    }
}

/// Creates a user who can log in with `password`.
pub async fn create_user(
    pool: &Pool,
    name: &str,
    password: &str,
    role: Role,
) -> anyhow::Result<User> {
    let name = Username::try_from(name.to_owned())
        .and_then(|name| name.check_registrable().map(|()| name))
        .map_err(|error| anyhow!("username: {error}"))?;
    let password = Password::from(password.to_owned());
    password.check_length("password")?;
    let password_hash = PasswordHasher::new().hash(password).await?;
    let user = UserRepository::new(pool.clone()).create(&name, password_hash, role).await?;
    user.with_context(|| format!("the username {} is taken", name.as_str()))
}

/// Generates random letters and digits, for a password or a token secret.
pub fn generate_secret(length: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), length)
}
