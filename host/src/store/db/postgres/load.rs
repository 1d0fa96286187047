//! Adds whole rows from another store, with `COPY`.

use tokio_postgres::{binary_copy::BinaryCopyInWriter, types::Type};

use super::{link::Link, values::Encoded};
use crate::{Result, store::db::Rows};

/// Their first column comes from a sequence, which must go on after the rows that are loaded.
const TABLES_WITH_SEQUENCES: [&str; 4] = ["batch_changes", "batches", "group_changes", "turns"];

pub(super) fn load(link: &mut Link, table: &str, rows: &Rows) -> Result<()> {
    let columns = rows.columns.join(", ");
    let Link { client, wire, .. } = link;
    // In the binary form, a value is sent without its type.
    let types = vec![Type::BYTEA; rows.columns.len()];
    wire.wait(async {
        let sink = client.copy_in(&format!("COPY {table} ({columns}) FROM STDIN (FORMAT binary)")).await?;
        let mut writer = std::pin::pin!(BinaryCopyInWriter::new(sink, &types));
        for row in rows.iter() {
            writer.as_mut().write_raw(row.iter().map(|cell| Encoded::of(&cell.as_param()))).await?;
        }
        writer.finish().await
    })?;
    if TABLES_WITH_SEQUENCES.contains(&table) {
        let first = &rows.columns[0];
        link.run_script(&format!(
            "SELECT setval(sequence, (SELECT greatest(max({first}), 1) FROM {table}))
             FROM pg_get_serial_sequence('{table}', '{first}') AS sequence"
        ))?;
    }
    Ok(())
}
