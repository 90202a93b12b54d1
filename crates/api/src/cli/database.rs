//! Opens the database for a command.
//!
//! Only `serve` and `migrate` upgrade an existing schema. If another command did, running it from a
//! newer binary would keep the deployed version from restarting.

use anyhow::{Context, bail};
use flashmart_repository::{
    Pool,
    migrations::{SchemaState, migrate, read_schema_state},
};

use crate::config::DatabaseUrl;

/// The schemas that a command may migrate.
#[derive(Clone, Copy)]
pub enum MigrationPolicy {
    Never,
    IfEmpty,
    Always,
}

/// Connects, and fails unless the schema is current or `policy` allows migrating it.
pub async fn open_database(url: &DatabaseUrl, policy: MigrationPolicy) -> anyhow::Result<Pool> {
    let pool = Pool::connect(&url.database_url).await.context("DATABASE_URL")?;
    match (read_schema_state(&pool).await?, policy) {
        (_, MigrationPolicy::Always) | (SchemaState::Empty, MigrationPolicy::IfEmpty) => {
            migrate(&pool).await.context("cannot migrate the database")?;
        }
        (SchemaState::Current, _) => {}
        (SchemaState::Empty, _) => bail!("the database is not migrated: run `flashmart migrate`"),
        (SchemaState::Outdated, _) => bail!(
            "the database's schema is older than this program's: use the deployed version, or \
             upgrade it with `flashmart migrate`"
        ),
    }
    Ok(pool)
}
