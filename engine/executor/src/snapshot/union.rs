//! Putting together the snapshots of the branches of a UNION ALL.

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, take_record_batch};
use arrow::datatypes::SchemaRef;
use dbo_common::error::Result;
use dbo_estimator::Interval;
use dbo_kernels::batch::{batch_of, concat_columns};
use dbo_kernels::sort::SortKeys;

use super::{Snapshot, State};
use crate::plan::Union;
use crate::snapshot::Engine;

/// The `rows` with the types of `schema`. A value that does not fit is an error.
pub(crate) fn cast_to(schema: &SchemaRef, rows: &RecordBatch) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = rows.columns().iter().zip(schema.fields());
    let columns =
        columns.map(|(values, field)| cast_with_options(values, field.data_type(), &strict));
    Ok(batch_of(schema, columns.collect::<Result<_, _>>()?, rows.num_rows())?)
}

/// The columns of the result, for `rows` of the branches.
pub(crate) fn result_columns(union: &Union, rows: &RecordBatch) -> Result<RecordBatch> {
    cast_to(&union.schema, &rows.project(&union.columns)?)
}

/// Makes one snapshot of the `parts`, one from each branch. The union must have no limit, and some
/// of the parts must be estimates.
pub(crate) fn unite(union: &Union, parts: &[Snapshot]) -> Result<Snapshot> {
    let batches = parts.iter().map(|part| cast_to(&union.branch_schema, &part.rows));
    let all = concat_columns(&union.branch_schema, &batches.collect::<Result<Vec<_>>>()?)?;
    let keys =
        union.sort.keys.iter().map(|&(column, options)| (all.column(column).clone(), options));
    let order = SortKeys::first_positions(&keys.collect::<Vec<_>>(), all.num_rows(), usize::MAX)?;
    let order = UInt32Array::from(order);
    let rows = result_columns(union, &take_record_batch(&all, &order)?)?;

    let is_estimated: Vec<_> = union
        .columns
        .iter()
        .map(|&column| parts.iter().any(|part| part.is_estimated[column]))
        .collect();
    let origins: Vec<_> = parts
        .iter()
        .flat_map(|part| (0..part.rows.num_rows()).map(move |row| (part, row)))
        .collect();
    let origins = || order.values().iter().map(|&position| origins[position as usize]);
    let bounds = union.columns.iter().zip(&is_estimated).map(|(&column, &is_estimated)| {
        let bound = |(part, row): (&Snapshot, usize)| match &part.bounds {
            _ if !is_estimated => None,
            Some(bounds) if part.is_estimated[column] => bounds[column][row],
            _ => dbo_kernels::doubles(&part.rows.column(column).slice(row, 1)).map(|value| {
                match value.is_valid(0) {
                    true => Interval::EMPTY.including(value.value(0)),
                    false => Interval::EVERYTHING,
                }
            }),
        };
        origins().map(bound).collect()
    });
    let state = [State::Running, State::Stopped]
        .into_iter()
        .find(|&state| parts.iter().any(|part| part.state == state));
    let mut notes: Vec<String> = Vec::new();
    for note in parts.iter().flat_map(|part| &part.notes) {
        notes.extend((!notes.contains(note)).then(|| note.clone()));
    }
    Ok(Snapshot {
        state: state.unwrap_or(State::Exact),
        progress: parts.iter().map(|part| part.progress).sum::<f64>() / parts.len() as f64,
        lucky: parts.iter().map(|part| part.lucky).sum(),
        bounds: state.map(|_| bounds.collect()),
        undecided: origins()
            .enumerate()
            .filter(|(_, (part, row))| part.undecided.contains(row))
            .map(|(position, _)| position)
            .collect(),
        steps: Vec::new(),
        engine: Engine::Online,
        is_estimated,
        rows,
        notes,
        ..parts[0].clone()
    })
}
