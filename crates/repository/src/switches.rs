//! The `switches` table, whose only row turns read-only mode on for every instance.

use sqlx::Executor;

use crate::{
    Pool, Result, Versioned, pool::PoolKind, transaction::run_transaction, versioned::CachedTable,
};

/// The id of the only row.
pub const SWITCHES_ID: u64 = 1;

const TABLE: CachedTable =
    CachedTable { name: "switches", key_column: "id", columns: "id, read_only" };

#[derive(sqlx::FromRow)]
struct SwitchesRow {
    read_only: bool,
}

impl From<SwitchesRow> for bool {
    fn from(row: SwitchesRow) -> Self {
        row.read_only
    }
}

/// Reads and sets read-only mode.
#[derive(Clone)]
pub struct SwitchesRepository {
    pool: Pool,
}

impl SwitchesRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Loads the `read_only` column. A missing row means that the mode is off.
    pub async fn load_read_only(&self) -> Result<Versioned<u64, bool>> {
        let switches = TABLE.load::<_, SwitchesRow>(&self.pool, &[SWITCHES_ID]).await?;
        Ok(switches.into_domain(|id| id))
    }

    /// Turns read-only mode on or off.
    pub async fn set_read_only(&self, enabled: bool) -> Result<()> {
        let replace = sqlx::query("REPLACE INTO switches (id, read_only) VALUES (?, ?)");
        let replace = replace.bind(SWITCHES_ID).bind(enabled);
        run_transaction(&self.pool, PoolKind::Write, |connection| {
            Box::pin(async move { Ok(connection.execute(replace).await.map(drop)?) })
        })
        .await
    }
}
