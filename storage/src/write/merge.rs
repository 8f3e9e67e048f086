//! Copying the live rows of stored segments into a new one, in the order of their `rowid`s.
//!
//! An updated row keeps its `rowid` but moves to a new segment, so the segments of a table
//! interleave. Merging them puts such rows back among their neighbours.

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use super::index;
use super::segment::SegmentBuilder;
use crate::error::Result;
use crate::file::FileWriter;
use crate::read::{Rows, Table, split_rows};

/// About this many rows of each segment are copied at a time.
const COPIED_ROWS: usize = 1 << 15;

/// Adds the rows of `table` to `builder`, but for those that are deleted in it or that `is_deleted`.
/// Temporary files go in `directory`.
pub(super) fn copy_rows(
    table: &Table,
    is_deleted: impl Fn(u32) -> bool,
    builder: &mut SegmentBuilder,
    directory: &Path,
    memory_bytes: usize,
) -> Result<()> {
    let table = with_rowid_index(table, directory, memory_bytes)?;
    let Some(order) = table.index_order(table.rowid_position())? else { return Ok(()) };
    let columns = (0..=table.rowid_position())
        .into_par_iter()
        .map(|position| table.column(position).map(Arc::as_ref))
        .collect::<Result<Vec<_>>>()?;
    let mut low = None;
    for high in order.splitters(COPIED_ROWS)?.into_iter().map(Some).chain([None]) {
        let mut rows = order.rows_between(std::mem::replace(&mut low, high), high)?;
        rows.retain(|&row| !is_deleted(row));
        if !order.is_one_list() {
            let rowids = columns[table.rowid_position()].read_keys(&Rows::List(&rows))?;
            let mut numbered: Vec<_> = rowids.values().iter().zip(rows).collect();
            numbered.sort();
            rows = numbered.into_iter().map(|(_, row)| row).collect();
        }
        let rows = Rows::List(&rows);
        for piece in split_rows(columns.iter().copied(), &rows, builder.budget().piece_bytes)? {
            let rows = rows.slice(piece);
            let values = columns.par_iter().map(|column| column.read(&rows));
            builder.push(&values.collect::<Result<Vec<_>>>()?)?;
        }
    }
    table.release();
    Ok(())
}

/// The same table with a temporary index on `rowid`. For a segment of format 1 that takes a sort.
fn with_rowid_index(table: &Table, directory: &Path, memory_bytes: usize) -> Result<Table> {
    let mut segments = table.segments().to_vec();
    for segment in &mut segments {
        let alone = table.with_segments(vec![segment.clone()]);
        let writer = FileWriter::temporary(directory)?;
        let (index, file) =
            index::build(writer, &alone, table.rowid_position(), &[], None, memory_bytes)?;
        segment.add_index(index, file);
    }
    Ok(table.with_segments(segments))
}
