//! Running the layers of a groupwise query on slices of whole groups.

use std::sync::Arc;

use dbo_storage::Table;

use super::flow::Sink;
use super::pipeline::Pipeline;
use super::places::{Places, SLICE_TUPLES};
use super::schedule::{Part, Schedule};
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::expr::{Filter, Selection, Survivors, Tuples};
use crate::groupwise::SliceKey;
use crate::handle::Interrupt;
use crate::plan::{Fetch, Groupwise, Layer};

/// About what a tuple of a slice takes, with its keys, its order and its results.
const BYTES_PER_TUPLE: usize = 96;
/// A scan takes as long for so many rows as the rest of a slice's work does for one tuple.
const MAX_ROWS_PER_TUPLE: f64 = 16.0;
/// Leaders are sought before partitioning if that leaves at most this share of the rows.
const MAX_LEADING_SHARE: f64 = 0.25;

pub(super) struct Slicer {
    table: Arc<Table>,
    pub places: Places,
    layers: Vec<(Layer, Pipeline)>,
    max_slice_tuples: usize,
}

/// How many rows make about a slice's worth of tuples.
pub(super) fn slice_rows(tuples_per_row: f64) -> u32 {
    (SLICE_TUPLES / tuples_per_row.max(MAX_ROWS_PER_TUPLE.recip())).ceil() as u32
}

impl Slicer {
    /// With a `seed` the groups are fit to be sampled. Hash tables are taken from `free_bytes`.
    pub fn new(
        Groupwise { table, fetch, layers, key: SliceKey { groups, .. } }: Groupwise,
        seed: Option<u64>,
        budget: &Budget,
        free_bytes: &mut usize,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let layers = layers.into_iter().map(|mut layer| {
            Pipeline::whole(&mut layer.joins, free_bytes, interrupt)
                .map(|pipeline| (layer, pipeline))
        });
        let mut layers = layers.collect::<Result<Vec<_>>>()?;
        let max_slice_tuples =
            (budget.table_bytes() / rayon::current_num_threads() / BYTES_PER_TUPLE)
                .max(8 * SLICE_TUPLES as usize);
        let (input, first) = (layers[0].0.joins.streamed, &layers[0]);
        let leading_share =
            first.0.operation.kept().map_or(1.0, |kept| kept as f64 * groups / SLICE_TUPLES);
        let places = match fetch {
            Fetch::Rows => Places::Rows(table.clone()),
            Fetch::Index(index, column) => Places::of_index(&table, index, column, seed)?,
            // The first tuples of a few large groups are among the first of any rows that hold them.
            Fetch::Partitions(key) if leading_share <= MAX_LEADING_SHARE => {
                let leading = |rows: &Selection, emit: &mut dyn FnMut(Tuples) -> Result<()>| {
                    for rows in rows.split(slice_rows(first.0.joins.final_tuples_per_row())) {
                        let leaders = run_layers(
                            std::slice::from_ref(first),
                            rows,
                            max_slice_tuples,
                            interrupt,
                        )?;
                        let mut rows =
                            leaders.map_or(Vec::new(), |leaders| leaders.row_list(input));
                        rows.sort_unstable();
                        rows.dedup();
                        emit(Tuples::list(input, rows))?;
                    }
                    Ok(())
                };
                Places::of_partitions(&table, input, (&leading, leading_share), &key, seed, budget)?
            }
            Fetch::Partitions(key) => {
                let filter: Filter = std::mem::take(&mut layers[0].0.joins.filters[input]);
                let passing = |rows: &Selection, emit: &mut dyn FnMut(Tuples) -> Result<()>| {
                    filter.scan(input, rows, |survivors| {
                        interrupt.check().and_then(|()| emit(survivors.selected()))
                    })
                };
                Places::of_partitions(
                    &table,
                    input,
                    (&passing, filter.selectivity()),
                    &key,
                    seed,
                    budget,
                )?
            }
        };
        Ok(Self { table, places, layers, max_slice_tuples })
    }

    /// The order in which to sample the groups, and the most tuples that one outside the head gives a cell.
    pub fn schedule(&self, seed: u64) -> (Schedule, f64) {
        let (schedule, rows) = self.places.schedule(seed);
        let grow = |tuples: f64, (layer, pipeline): &(Layer, Pipeline)| {
            (tuples * pipeline.max_tuples(&layer.joins))
                .min(layer.max_tuples.unwrap_or(f64::INFINITY))
        };
        (schedule, self.layers.iter().fold(rows as f64, grow))
    }

    /// The tuples that the first block is expected to make of one place.
    pub fn tuples_per_place(&self) -> f64 {
        self.places.rows(&self.table) as f64 / f64::from(self.places.len().max(1))
            * self.layers[0].0.joins.final_tuples_per_row()
    }

    /// After one share of the places, and with another still to come.
    pub fn build_due_sieves(&mut self, done: f64, left: f64, interrupt: Interrupt) -> Result<()> {
        let rows = self.places.rows(&self.table) as f64;
        self.layers[0].0.joins.build_due_sieves(
            (done * rows) as u64,
            (left * rows) as u64,
            interrupt,
        )
    }

    /// Hands `emit` what the last layer makes of each slice of these places.
    pub fn run(
        &self,
        places: &Selection,
        interrupt: Interrupt,
        mut emit: impl FnMut(Tuples) -> Result<()>,
    ) -> Result<()> {
        let first = &self.layers[0].0.joins;
        self.places.for_each_slice(
            places,
            first.streamed,
            slice_rows(first.final_tuples_per_row()),
            |rows| {
                run_layers(&self.layers, rows, self.max_slice_tuples, interrupt)?
                    .map_or(Ok(()), &mut emit)
            },
        )
    }
}

/// `None` if no tuple is left.
fn run_layers(
    layers: &[(Layer, Pipeline)],
    rows: Selection,
    max_tuples: usize,
    interrupt: Interrupt,
) -> Result<Option<Tuples>> {
    let (rows, mut slice) = (Part::Rows(rows), None);
    for (Layer { joins, operation, .. }, pipeline) in layers {
        let (mut pieces, mut len) = (Vec::new(), 0);
        let mut keep = |survivors: Survivors| {
            len += pieces.push_mut(survivors.selected()).len();
            if len > max_tuples {
                Err(Error::OutOfMemory("one of its groups is too large".into()))
            } else {
                Ok(())
            }
        };
        match &slice {
            None => pipeline.push(joins, &rows, None, Sink::of(&mut keep), interrupt)?,
            Some(tuples) => pipeline.push_tuples(joins, tuples, Sink::of(&mut keep), interrupt)?,
        }
        let Some(tuples) = Tuples::concat(pieces).filter(|tuples| !tuples.is_empty()) else {
            return Ok(None);
        };
        slice = Some(operation.apply(tuples)?);
    }
    Ok(slice)
}
