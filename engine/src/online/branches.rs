//! Running the branches of a UNION ALL in turn, and putting their snapshots together.

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::{
    CastOptions, SortColumn, cast_with_options, concat, lexsort_to_indices, take,
};
use dbo_common::error::Result;
use dbo_common::handle::Handle;
use dbo_estimator::Interval;

use super::run::OnlineRun;
use crate::plan::Union;
use crate::snapshot::{Snapshot, State};

/// Any other query is one branch.
pub(crate) struct Branches {
    runs: Vec<OnlineRun>,
    union: Option<Union>,
    latest: Vec<Snapshot>,
}

impl Branches {
    pub fn new(runs: Vec<OnlineRun>, union: Option<Union>) -> Self {
        Self { runs, union, latest: Vec::new() }
    }

    /// As [`OnlineRun::advance`]. Each branch meets a stop rule by itself.
    pub fn advance(&mut self, handle: &Handle, to_the_end: bool) -> Result<Snapshot> {
        let Some(union) = &self.union else { return self.runs[0].advance(handle, to_the_end) };
        loop {
            for (number, run) in self.runs.iter_mut().enumerate() {
                match self.latest.get_mut(number) {
                    None => self.latest.push(run.advance(handle, false)?),
                    // Under a time limit they must share the time.
                    Some(latest) if latest.state == State::Running => {
                        *latest = run.advance(handle, to_the_end && !run.has_time_limit())?
                    }
                    Some(_) => {}
                }
            }
            if !to_the_end || self.latest.iter().all(|latest| latest.state != State::Running) {
                return unite(union, &self.latest);
            }
        }
    }
}

fn unite(union: &Union, parts: &[Snapshot]) -> Result<Snapshot> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let whole = |column: usize, data_type| {
        let values = parts
            .iter()
            .map(|part| cast_with_options(part.rows.column(column), data_type, &strict));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    };
    let len: usize = parts.iter().map(|part| part.rows.num_rows()).sum();
    let keys = union.order.iter().map(|&(column, options)| {
        // The last branch has the type of the outermost union.
        Ok(SortColumn {
            values: whole(column, parts[parts.len() - 1].rows.column(column).data_type())?,
            options: Some(options),
        })
    });
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let order: UInt32Array =
        if keys.is_empty() { (0..len as u32).collect() } else { lexsort_to_indices(&keys, None)? };
    let columns = union.columns.iter().zip(union.schema.fields()).map(|(&column, field)| {
        Ok((field.name(), take(&whole(column, field.data_type())?, &order, None)?, true))
    });
    let rows = RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?;

    let is_estimated: Vec<_> = union
        .columns
        .iter()
        .map(|&column| parts.iter().any(|part| part.is_estimated[column]))
        .collect();
    let places: Vec<_> = parts
        .iter()
        .flat_map(|part| (0..part.rows.num_rows()).map(move |row| (part, row)))
        .collect();
    let places = || order.values().iter().map(|&place| places[place as usize]);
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
        places().map(bound).collect()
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
        elapsed: parts.iter().map(|part| part.elapsed).max().unwrap_or_default(),
        progress: parts.iter().map(|part| part.progress).sum::<f64>() / parts.len() as f64,
        lucky: parts.iter().map(|part| part.lucky).sum(),
        bounds: state.map(|_| bounds.collect()),
        undecided: places()
            .enumerate()
            .filter(|(_, (part, row))| part.undecided.contains(row))
            .map(|(place, _)| place)
            .collect(),
        steps: Vec::new(),
        is_estimated,
        rows,
        notes,
        ..parts[0].clone()
    })
}
