//! Converts raw binlog events to [`BinlogEvent`]s. An event causes a full invalidation unless it is
//! known to be harmless.

use std::ops::RangeInclusive;

use mysql_async::{
    BinlogStream,
    binlog::{
        EventType,
        events::{Event, EventData, RowsEventData},
    },
};

use super::{
    event::{BinlogEvent, InvalidationReason},
    position::Position,
    rows::{decode_heartbeat, decode_keys},
    statement::classify_statement,
    tables::{CLOCK_TABLE, TableLayout},
};

/// MariaDB's annotation, checkpoint, GTID, GTID list and start-of-encryption events. Its
/// compressed events have higher numbers.
const MARIADB_METADATA_EVENTS: RangeInclusive<u8> = 160..=164;

/// Decodes the events of one connection.
pub(super) struct Decoder {
    position: Position,
    /// Until the binlog's format is known, the driver reads an event's checksum as part of its body.
    is_format_known: bool,
    /// The driver decompresses a compressed transaction, and silently drops it if that fails.
    is_decompressing: bool,
    /// Held until its commit, which is the first position that reading can resume from.
    pending_heartbeat: Option<[u64; 8]>,
}

/// The table layout, and the part of the binlog that it is known to apply to.
pub(super) struct Schema {
    pub layout: TableLayout,
    /// The server describes tables as they are now, while the reader may lag behind:
    ///
    /// ```text
    /// binlog:  ALTER ── UPDATE ── heartbeat ── ALTER moves the key column
    /// reader:  reads the layout here, and would misread the UPDATE with it
    /// ```
    pub valid_after: Option<Position>,
}

impl Decoder {
    pub fn new(position: Position) -> Self {
        Self { position, is_format_known: false, is_decompressing: false, pending_heartbeat: None }
    }

    pub fn decode(
        &mut self,
        event: &Event,
        stream: &BinlogStream,
        schema: &Schema,
    ) -> Vec<BinlogEvent> {
        let header = event.header();
        // Artificial and decompressed events have no offset of their own.
        self.position.offset = self.position.offset.max(header.log_pos().into());
        let is_begin = header.event_type_raw() == EventType::QUERY_EVENT as u8;
        let was_dropped = std::mem::take(&mut self.is_decompressing) && !is_begin;

        let events = match event.read_data() {
            Ok(Some(data)) => self.decode_event(data, stream, schema),
            Ok(None) if MARIADB_METADATA_EVENTS.contains(&header.event_type_raw()) => {
                Some(Vec::new())
            }
            _ => None,
        };
        (events.filter(|_| !was_dropped))
            .unwrap_or_else(|| vec![BinlogEvent::FullInvalidation(InvalidationReason::Unreadable)])
    }

    fn decode_event(
        &mut self,
        data: EventData<'_>,
        stream: &BinlogStream,
        schema: &Schema,
    ) -> Option<Vec<BinlogEvent>> {
        let mut event = None;
        match data {
            EventData::RowsEvent(rows) => return self.decode_rows(&rows, stream, schema),
            EventData::XidEvent(_) => {
                event = (self.pending_heartbeat.take()).map(|columns| BinlogEvent::Heartbeat {
                    columns,
                    position: self.position.clone(),
                });
            }
            EventData::QueryEvent(query) => {
                let (layout, sql) = (&schema.layout, query.query());
                let is_tracked = |table: &str| layout.is_tracked(table);
                event = classify_statement(&sql, &query.schema(), &layout.database, is_tracked)
                    .map(BinlogEvent::FullInvalidation);
            }
            EventData::RotateEvent(next) if self.is_format_known => {
                self.position.file = next.name().into_owned();
                self.position.offset = next.position();
            }
            EventData::FormatDescriptionEvent(_) => self.is_format_known = true,
            EventData::TransactionPayloadEvent(_) => self.is_decompressing = true,
            EventData::RotateEvent(_)
            | EventData::TableMapEvent(_)
            | EventData::GtidEvent(_)
            | EventData::AnonymousGtidEvent(_)
            | EventData::PreviousGtidsEvent(_)
            | EventData::RowsQueryEvent(_)
            | EventData::IntvarEvent(_)
            | EventData::RandEvent(_)
            | EventData::UserVarEvent(_)
            | EventData::XaPrepareLogEvent(_)
            | EventData::ViewChangeEvent(_)
            | EventData::HeartbeatEvent
            | EventData::StopEvent => {}
            _ => return None,
        }
        Some(event.into_iter().collect())
    }

    fn decode_rows(
        &mut self,
        rows: &RowsEventData<'_>,
        stream: &BinlogStream,
        schema: &Schema,
    ) -> Option<Vec<BinlogEvent>> {
        let table_map = stream.get_tme(rows.table_id())?;
        let is_insert = rows.columns_before_image().is_none();
        // After an insert or a delete of the clock's row, the next heartbeat reveals any change.
        if schema.layout.is_table(table_map, CLOCK_TABLE)
            && !is_insert
            && rows.columns_after_image().is_some()
        {
            self.pending_heartbeat = Some(decode_heartbeat(rows, table_map)?);
        }

        let mut events = Vec::new();
        for (table_index, (table, key_index)) in schema.layout.tables.iter().enumerate() {
            if !schema.layout.is_table(table_map, table.name)
                || (is_insert && !table.reports_inserts)
            {
                continue;
            }
            let is_layout_valid =
                schema.valid_after.as_ref().is_none_or(|start| self.position.is_after(start));
            if !is_layout_valid || matches!(rows, RowsEventData::PartialUpdateRowsEvent(_)) {
                return None;
            }
            let keys = decode_keys(rows, table_map, (*key_index)?)?;
            events.extend(keys.into_iter().map(|key| BinlogEvent::RowChanged { table_index, key }));
        }
        Some(events)
    }
}
