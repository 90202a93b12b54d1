//! Decodes row events. Each function returns `None` for an event that it cannot fully decode.

use mysql_async::{
    Value,
    binlog::{
        events::{RowsEventData, TableMapEvent},
        value::BinlogValue,
    },
};
use mysql_common::io::ParseBuf;

use super::tables::RowKey;

/// The keys of all rows, both before and after the change, because an UPDATE may change a key.
pub(super) fn decode_keys(
    rows: &RowsEventData<'_>,
    table_map: &TableMapEvent<'_>,
    key_index: usize,
) -> Option<Vec<RowKey>> {
    // With binlog_row_image = MINIMAL, the before image has only the primary key. If the tracked
    // column is another one, the row's previous key is unknown.
    if rows
        .columns_before_image()
        .is_some_and(|logged| !logged.iter_ones().any(|index| index == key_index))
    {
        return None;
    }
    let mut keys = Vec::new();
    for_each_value(rows, table_map, |column, value| {
        if column == key_index {
            keys.push(match value {
                Value::Bytes(bytes) => RowKey::Bytes(bytes.clone()),
                number => RowKey::Integer(to_unsigned(number)?),
            });
        }
        Some(())
    })?;
    keys.dedup();
    (!keys.is_empty()).then_some(keys)
}

/// The columns of the clock's row after an UPDATE, without `id`.
pub(super) fn decode_heartbeat(
    rows: &RowsEventData<'_>,
    table_map: &TableMapEvent<'_>,
) -> Option<[u64; 8]> {
    // The after image follows the before image, and overwrites it.
    let mut columns = [None; 9];
    for_each_value(rows, table_map, |index, value| {
        if let Some(column) = columns.get_mut(index) {
            *column = to_unsigned(value);
        }
        Some(())
    })?;
    columns.into_iter().skip(1).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn to_unsigned(value: &Value) -> Option<u64> {
    match *value {
        Value::UInt(number) => Some(number),
        Value::Int(number) => Some(number.cast_unsigned()),
        _ => None,
    }
}

/// Visits each value that is not NULL, with its column's index.
///
/// The driver's own iterator builds a description of every column for every row, which is most of
/// the CPU time when a sale's unpaid orders expire together.
fn for_each_value(
    rows: &RowsEventData<'_>,
    table_map: &TableMapEvent<'_>,
    mut visit: impl FnMut(usize, &Value) -> Option<()>,
) -> Option<()> {
    let describe_column = |column| {
        let kind = table_map.get_column_type(column).ok()??;
        Some((column, kind, table_map.get_column_metadata(column).unwrap_or(&[])))
    };
    // An image has only some of the columns unless binlog_row_image is FULL.
    let images: Vec<Vec<_>> = [rows.columns_before_image(), rows.columns_after_image()]
        .into_iter()
        .flatten()
        .map(|logged| logged.iter_ones().map(describe_column).collect())
        .collect::<Option<_>>()?;
    if images.iter().all(Vec::is_empty) {
        return None;
    }

    let mut data = ParseBuf(rows.rows_data());
    while !data.is_empty() {
        for image in &images {
            let nulls = data.checked_eat(image.len().div_ceil(8))?;
            for (index, &(column, kind, metadata)) in image.iter().enumerate() {
                let is_null = nulls[index / 8] & (1 << (index % 8)) != 0;
                let (is_unsigned, is_partial) = (true, false);
                let context = (kind, metadata, is_unsigned, is_partial);
                if !is_null && let BinlogValue::Value(value) = data.parse(context).ok()? {
                    visit(column, &value)?;
                }
            }
        }
    }
    Some(())
}
