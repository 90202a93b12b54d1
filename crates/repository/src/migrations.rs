//! Schema migrations that any number of processes may start, and that can resume.
//!
//! MySQL's DDL is not transactional, and sqlx's runner refuses a database whose last migration was
//! interrupted. This runner uses sqlx's files, checksums and table, but executes one statement at a
//! time, and on a second run passes over the objects that the first one created.

use std::time::{Duration, Instant};

use sqlx::{
    AssertSqlSafe, Connection, Executor, MySqlConnection,
    migrate::{Migrate, Migration, Migrator},
};

use crate::{Error, Pool, Result, session::Session, user::backfill_skeletons};

static MIGRATOR: Migrator = sqlx::migrate!("../../migrations");

/// For another process's migration to end, and for a table's metadata lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3600);
/// The migration that adds `users.skeleton`, which SQL cannot compute.
const SKELETON_VERSION: i64 = 3;
/// A duplicate table, column, index, row or CHECK constraint (on MySQL and on MariaDB).
const ALREADY_EXISTS: [u16; 6] = [1050, 1060, 1061, 1062, 3822, 1826];
const NO_SUCH_TABLE: u16 = 1146;

/// How a database's schema relates to this program's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SchemaState {
    /// No migration has been started.
    Empty,
    /// Some migrations are missing or incomplete.
    Outdated,
    Current,
}

#[derive(sqlx::FromRow)]
struct MigrationRecord {
    version: i64,
    success: bool,
    checksum: Vec<u8>,
    /// sqlx's runner leaves -1 here when a migration fails.
    execution_time: i64,
}

/// Reads the state of the schema. It writes nothing.
pub async fn read_schema_state(pool: &Pool) -> Result<SchemaState> {
    let Session { mut connection, .. } = Session::open(pool.url(), LOCK_TIMEOUT).await?;
    let records = read_records(&mut connection).await?;
    connection.close().await?;
    Ok(match records.iter().filter(|record| record.success).count() {
        count if count == MIGRATOR.iter().count() => SchemaState::Current,
        0 => SchemaState::Empty,
        _ => SchemaState::Outdated,
    })
}

/// Applies the migrations that the database lacks.
pub async fn migrate(pool: &Pool) -> Result<()> {
    let Session { mut connection, .. } = Session::open(pool.url(), LOCK_TIMEOUT).await?;
    connection.execute("SET SESSION wait_timeout = 60").await?;
    // A lock's name is global to the server, and has at most 64 characters.
    let lock = sqlx::query_scalar(
        "SELECT CAST(GET_LOCK(CONCAT('flashmart:', CRC32(DATABASE())), ?) AS SIGNED)",
    );
    let acquired: Option<i64> =
        lock.bind(LOCK_TIMEOUT.as_secs()).fetch_one(&mut connection).await?;
    if acquired != Some(1) {
        return Err(Error::Timeout(LOCK_TIMEOUT));
    }

    let records = read_records(&mut connection).await?;
    let find_record = |version| records.iter().find(|record| record.version == version);
    let not_started = MIGRATOR.iter().filter(|migration| find_record(migration.version).is_none());
    check_table_names(&mut connection, not_started.collect()).await?;
    for migration in MIGRATOR.iter() {
        match find_record(migration.version) {
            Some(record) if record.success => {}
            record => apply_migration(&mut connection, migration, record.is_some()).await?,
        }
    }
    create_reporting_view(&mut connection).await?;
    Ok(connection.close().await?)
}

/// Creates the view `order_line_details` if it is missing. It is not a migration, because the shop
/// does not need it: a user without the privilege gets a warning, and the view at a later start.
async fn create_reporting_view(connection: &mut MySqlConnection) -> Result<()> {
    let select = "SELECT 1 FROM information_schema.tables
                  WHERE table_schema = DATABASE() AND table_name = 'order_line_details'";
    if connection.fetch_optional(select).await?.is_some() {
        return Ok(());
    }
    if let Err(error) =
        connection.execute(include_str!("../../../sql/order_line_details.sql")).await
    {
        let select = sqlx::query_as(
            "SELECT DATABASE(), SUBSTRING_INDEX(CURRENT_USER(), '@', 1), SUBSTRING_INDEX(CURRENT_USER(), '@', -1)",
        );
        let (database, user, host): (String, String, String) = select.fetch_one(connection).await?;
        tracing::warn!(
            %error,
            "the optional view order_line_details was not created; it needs \
             GRANT CREATE VIEW, SHOW VIEW ON `{database}`.* TO '{user}'@'{host}', \
             and then `flashmart migrate`"
        );
    }
    Ok(())
}

/// Fails if the database was migrated by something other than this program's migrations.
async fn read_records(connection: &mut MySqlConnection) -> Result<Vec<MigrationRecord>> {
    let select = "SELECT version, success, checksum, execution_time FROM _sqlx_migrations";
    let records: Vec<MigrationRecord> =
        match sqlx::query_as(select).fetch_all(connection).await.map_err(Error::from) {
            Err(error) if error.has_number(&[NO_SUCH_TABLE]) => Vec::new(),
            records => records?,
        };
    for MigrationRecord { version, success, checksum, execution_time } in &records {
        let problem = match MIGRATOR.iter().find(|migration| migration.version == *version) {
            None => "is from a later version of Flashmart: upgrade this program",
            Some(migration) if *migration.checksum != **checksum => {
                "differs from this program's: restore the file in migrations/, or use another database"
            }
            Some(_) if !success && *execution_time < 0 => "failed: use an empty database",
            Some(_) => continue,
        };
        return Err(Error::Misconfigured(format!("the database's migration {version} {problem}")));
    }
    Ok(records)
}

/// Fails, before anything is changed, if a table that `migrations` would create already exists.
async fn check_table_names(
    connection: &mut MySqlConnection,
    migrations: Vec<&Migration>,
) -> Result<()> {
    let existing_tables: Vec<String> = sqlx::query_scalar(
        "SELECT CAST(table_name AS CHAR) FROM information_schema.tables
         WHERE table_schema = DATABASE()",
    )
    .fetch_all(connection)
    .await?;
    let is_created = |table: &String| {
        let create = format!("CREATE TABLE {table} ");
        let scripts = migrations.iter().map(|migration| migration.sql.as_str());
        scripts.map(|sql| sql.replace("IF NOT EXISTS ", "")).any(|sql| sql.contains(&create))
    };
    let conflicts: Vec<_> = existing_tables.into_iter().filter(is_created).collect();
    if conflicts.is_empty() {
        return Ok(());
    }
    Err(Error::Misconfigured(format!(
        "the database already has tables that no migration created ({}): use an empty database, \
         or rename them",
        conflicts.join(", ")
    )))
}

async fn apply_migration(
    connection: &mut MySqlConnection,
    migration: &Migration,
    is_resumed: bool,
) -> Result<()> {
    tracing::info!(version = migration.version, is_resumed, "applying a migration");
    let started_at = Instant::now();
    let create_table = connection.ensure_migrations_table("_sqlx_migrations").await;
    create_table.map_err(sqlx::Error::from)?;
    sqlx::query(
        "REPLACE INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         VALUES (?, ?, FALSE, ?, 0)",
    )
    .bind(migration.version)
    .bind(&*migration.description)
    .bind(&*migration.checksum)
    .execute(&mut *connection)
    .await?;

    for statement in migration.sql.as_str().split(";\n").filter(|text| !text.trim().is_empty()) {
        match connection.execute(AssertSqlSafe(statement)).await.map_err(Error::from) {
            Err(error) if is_resumed && error.has_number(&ALREADY_EXISTS) => {}
            result => _ = result?,
        }
    }
    if migration.version == SKELETON_VERSION {
        backfill_skeletons(connection).await?;
    }

    sqlx::query("UPDATE _sqlx_migrations SET success = TRUE, execution_time = ? WHERE version = ?")
        .bind(started_at.elapsed().as_nanos() as i64)
        .bind(migration.version)
        .execute(connection)
        .await?;
    Ok(())
}
