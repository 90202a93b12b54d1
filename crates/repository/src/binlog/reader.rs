//! The binlog reader: one connection that streams events, and resumes after a failure.
//!
//! It resumes just after the last heartbeat. So a heartbeat is emitted at most once, and a row
//! change at least once.

use std::{collections::VecDeque, io::ErrorKind};

use futures_util::TryStreamExt;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Error, IoError, prelude::Queryable};

use super::{
    connection::connect,
    decoder::{Decoder, Schema},
    error::{BinlogError, with_timeout},
    event::{BinlogEvent, InvalidationReason},
    position::{Position, read_end_position, read_server_id},
    requirements::{check_settings, explain_missing_privilege},
    tables::{TableLayout, TrackedTable},
};
use crate::{Pool, database_url::DatabaseUrl};

/// ER_SOURCE_FATAL_ERROR_READING_BINLOG: the file is purged, or has no event at that offset.
const NO_SUCH_POSITION: u16 = 1236;

/// Without it, MariaDB rewrites its own events as statements and refuses to send XA transactions.
const DECLARE_MARIADB_CAPABILITY: &str = "SET @mariadb_slave_capability = 4";

/// Streams the changes of the tracked tables, and the heartbeats.
pub struct BinlogReader {
    url: DatabaseUrl,
    tables: Vec<TrackedTable>,
    /// The server disconnects a reader when another uses its id. Real replicas have small ids.
    reader_id: u32,
    schema: Schema,
    resume_position: Position,
    /// Set when `resume_position` is known to be unusable.
    skip_reason: Option<InvalidationReason>,
    /// Stored only after a successful read: a failed or cancelled one leaves its state unknown.
    stream: Option<(BinlogStream, Decoder)>,
    /// The decoded events that have not been returned yet.
    pending_events: VecDeque<BinlogEvent>,
}

impl BinlogReader {
    /// Checks the server's settings and the privilege to locate the binlog. It changes nothing.
    pub async fn check_requirements(pool: &Pool) -> Result<(), BinlogError> {
        let mut connection = connect(pool.url()).await?;
        check_settings(&mut connection).await?;
        read_end_position(&mut connection).await?;
        with_timeout(connection.disconnect()).await
    }

    /// Connects to the server of `pool`, to read from `start` or else from the end of the binlog.
    ///
    /// Trust only heartbeats that are sent after this returns: an `ALTER` between `start` and now
    /// can make earlier keys wrong, and causes a full invalidation only when it is reached.
    pub async fn open(
        pool: &Pool,
        tables: Vec<TrackedTable>,
        start: Option<Position>,
    ) -> Result<Self, BinlogError> {
        let mut connection = connect(pool.url()).await?;
        check_settings(&mut connection).await?;
        let end = read_end_position(&mut connection).await?;
        let layout = TableLayout::read(&mut connection, &tables).await?;
        let mut reader = Self {
            url: pool.url().clone(),
            tables,
            reader_id: rand::random_range(1 << 24..u32::MAX),
            schema: Schema { layout, valid_after: None },
            resume_position: start.unwrap_or(end),
            skip_reason: None,
            stream: None,
            pending_events: VecDeque::new(),
        };
        reader.stream = Some(reader.start_stream(connection).await?);
        Ok(reader)
    }

    /// Waits for the next event. After an error or a cancellation, the next call reconnects and
    /// loses nothing.
    pub async fn read_event(&mut self) -> Result<BinlogEvent, BinlogError> {
        loop {
            if let Some(event) = self.pending_events.pop_front() {
                return Ok(event);
            }
            let (mut stream, mut decoder) = match self.stream.take() {
                Some(stream) => stream,
                None => self.start_stream(connect(&self.url).await?).await?,
            };
            self.receive_events(&mut stream, &mut decoder).await?;
            self.stream = Some((stream, decoder));
        }
    }

    async fn start_stream(
        &mut self,
        mut connection: Conn,
    ) -> Result<(BinlogStream, Decoder), BinlogError> {
        if read_server_id(&mut connection).await? != self.resume_position.server_id {
            self.skip_reason = Some(InvalidationReason::Failover);
        }
        if let Some(reason) = self.skip_reason {
            check_settings(&mut connection).await?;
            let end = read_end_position(&mut connection).await?;
            self.schema = read_schema(&mut connection, &self.tables).await?;
            self.resume_position = end;
            self.skip_reason = None;
            self.pending_events.push_back(BinlogEvent::Skipped(reason));
        }
        with_timeout(connection.query_drop(DECLARE_MARIADB_CAPABILITY)).await?;
        let request = BinlogStreamRequest::new(self.reader_id)
            .with_filename(self.resume_position.file.as_bytes())
            .with_pos(self.resume_position.offset);
        let stream = with_timeout(connection.get_binlog_stream(request)).await;
        let stream = stream.map_err(explain_missing_privilege("REPLICATION SLAVE"))?;
        Ok((stream, Decoder::new(self.resume_position.clone())))
    }

    /// Receives and decodes one raw event.
    async fn receive_events(
        &mut self,
        stream: &mut BinlogStream,
        decoder: &mut Decoder,
    ) -> Result<(), BinlogError> {
        let raw_event = match with_timeout(stream.try_next()).await {
            Ok(raw_event) => raw_event.ok_or(BinlogError::Closed)?,
            Err(error) => {
                self.skip_reason = find_permanent_cause(&error);
                return Err(error);
            }
        };
        let events = decoder.decode(&raw_event, stream, &self.schema);
        match events.last() {
            Some(BinlogEvent::Heartbeat { position, .. }) => {
                self.resume_position = position.clone()
            }
            Some(BinlogEvent::FullInvalidation(InvalidationReason::Ddl)) => {
                let mut connection = connect(&self.url).await?;
                self.schema = read_schema(&mut connection, &self.tables).await?;
                with_timeout(connection.disconnect()).await.ok();
            }
            _ => {}
        }
        self.pending_events.extend(events);
        Ok(())
    }
}

async fn read_schema(
    connection: &mut Conn,
    tables: &[TrackedTable],
) -> Result<Schema, BinlogError> {
    Ok(Schema {
        layout: TableLayout::read(connection, tables).await?,
        valid_after: Some(read_end_position(connection).await?),
    })
}

/// `Some` if reconnecting at the same position would fail with `error` again.
fn find_permanent_cause(error: &BinlogError) -> Option<InvalidationReason> {
    match error {
        BinlogError::Driver(Error::Io(IoError::Io(error))) => {
            (error.kind() == ErrorKind::InvalidData).then_some(InvalidationReason::Unreadable)
        }
        _ => (error.server_code() == Some(NO_SUCH_POSITION)).then_some(InvalidationReason::Purged),
    }
}
