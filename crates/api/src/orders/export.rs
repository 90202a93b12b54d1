//! Streams orders as CSV, in constant memory.
//!
//! The export reads one keyset page at a time, and only once the client has accepted the previous
//! one (backpressure). It holds no connection or transaction in between, so it is not a snapshot:
//! each order appears at most once, in the state that it had when its page was read.

use std::{borrow::Cow, sync::Arc, time::Duration};

use bytes::Bytes;
use chrono::SecondsFormat;
use flashmart_domain::{Order, OrderId, OrderLine, Time};
use flashmart_repository::order_search::{OrderFilter, OrderMatch, OrderSearchRepository};
use futures_util::{Stream, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    database::Database,
    error::{Error, Result},
};

/// Per instance. Exports share the two connections of the lists.
const MAX_CONCURRENT_EXPORTS: usize = 2;
const RETRY_AFTER: Duration = Duration::from_secs(4);
/// Orders per query. Even with 100 lines each, a page takes only a few megabytes.
const PAGE_SIZE: u32 = 500;
/// actix copies each chunk of a body into a buffer that the connection keeps.
const MAX_CHUNK_BYTES: usize = 32 << 10;
/// Without the byte order mark, Excel decodes the file in the system's legacy code page.
const HEADER: &str = "\u{feff}id,created_at,status,user_id,username,sale_id,total_cents,units,\
                      items,paid_at,expires_at\r\n";
const COLUMN_COUNT: usize = 11;
/// The last line of a failed export, for clients behind a proxy that hides the aborted transfer.
const FAILURE_LINE: &str = "ERROR: the export failed and this file is incomplete\r\n";

pub struct OrderExporter {
    permits: Arc<Semaphore>,
    database: Database,
}

/// One running export.
struct Export {
    filter: OrderFilter,
    /// `None` once the last page has been read.
    next: Option<OrderId>,
    unsent: Bytes,
    failure: Option<Error>,
    database: Database,
    _permit: OwnedSemaphorePermit,
}

impl OrderExporter {
    pub fn new(database: &Database) -> Self {
        let permits = Arc::new(Semaphore::new(MAX_CONCURRENT_EXPORTS));
        Self { permits, database: database.clone() }
    }

    /// Reads the first page before it returns, so that an early failure gets an error status.
    /// A later failure aborts the response.
    pub async fn start_export(
        &self,
        filter: OrderFilter,
        after: Option<OrderId>,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let permit = self.permits.clone().try_acquire_owned();
        let mut export = Export {
            filter,
            next: after,
            unsent: Bytes::new(),
            failure: None,
            database: self.database.clone(),
            _permit: permit.map_err(|_| Error::RateLimited { retry_after: RETRY_AFTER })?,
        };
        export.load_page(HEADER).await?;
        Ok(stream::try_unfold(export, |mut export| async move {
            Ok(export.next_chunk().await?.map(|chunk| (chunk, export)))
        }))
    }
}

impl Export {
    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        while self.unsent.is_empty() {
            if let Some(error) = self.failure.take() {
                // Lets actix flush the failure line. It discards its buffer when a body fails.
                tokio::task::yield_now().await;
                return Err(error);
            }
            if self.next.is_none() {
                return Ok(None);
            }
            if let Err(error) = self.load_page("").await {
                tracing::warn!(error = error.describe_cause(), "aborting an export of orders");
                (self.unsent, self.failure) = (FAILURE_LINE.into(), Some(error));
            }
        }
        Ok(Some(self.unsent.split_to(self.unsent.len().min(MAX_CHUNK_BYTES))))
    }

    async fn load_page(&mut self, prefix: &str) -> Result<()> {
        let repository = OrderSearchRepository::new(self.database.pool.clone());
        let page = self.database.call(repository.search(self.filter, self.next, PAGE_SIZE)).await?;
        let mut writer = csv::WriterBuilder::new()
            .terminator(csv::Terminator::CRLF)
            .from_writer(prefix.as_bytes().to_vec());
        for item in &page.items {
            writer.write_record(format_record(item)).map_err(Error::internal)?;
        }
        self.unsent = writer.into_inner().map_err(Error::internal)?.into();
        self.next = page.next;
        Ok(())
    }
}

/// A bad row gets the status `invalid`, so that it neither stops the export nor goes unnoticed.
fn format_record(item: &OrderMatch) -> Vec<String> {
    let mut record = vec![item.id.to_string(), format_time(item.id.to_creation_time())];
    match &item.order {
        Some(Order {
            status, user_id, sale_id, total_cents, items, paid_at, expires_at, ..
        }) => {
            record.extend([
                status.to_string(),
                user_id.to_string(),
                escape_formula(item.username.as_deref().unwrap_or_default()),
                sale_id.map(|id| id.to_string()).unwrap_or_default(),
                total_cents.get().to_string(),
                items.iter().map(|line| line.quantity.get()).sum::<u64>().to_string(),
                items.iter().map(format_line).collect::<Vec<_>>().join(" | "),
                paid_at.map(format_time).unwrap_or_default(),
                format_time(*expires_at),
            ]);
        }
        None => record.push("invalid".into()),
    }
    record.resize(COLUMN_COUNT, String::new());
    record
}

fn format_line(line: &OrderLine) -> String {
    format!("product {} x {} at {}", line.product_id, line.quantity.get(), line.price_cents.get())
}

fn format_time(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Prevents CSV injection: a spreadsheet evaluates a cell that starts like a formula, even in
/// quotes. An apostrophe in front makes it text. East Asian locales accept the full-width forms too.
/// Where the list separator is a semicolon, a cell also starts after each semicolon.
fn escape_formula(text: &str) -> String {
    text.split(';').map(escape_cell).collect::<Vec<_>>().join(";")
}

fn escape_cell(text: &str) -> Cow<'_, str> {
    let is_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}
