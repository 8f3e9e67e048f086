//! Running the layers of a groupwise query on slices of whole groups.

use std::sync::{Arc, Mutex, PoisonError};

use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;
use dbo_sql::ordered::Run;
use dbo_storage::{Table, in_order};

use super::flow::Sink;
use super::pipeline::Pipeline;
use super::places::{Pass, Places, SLICE_TUPLES};
use super::ranges::IndexRanges;
use super::schedule::{Part, Schedule};
use crate::budget::Budget;
use crate::expr::{Filter, Selection, Survivors, Tuples};
use crate::plan::{Fetch, Groupwise, Layer, SliceKey};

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
    /// Whether all tuples are one group, of which no sample can be taken.
    is_one_group: bool,
    /// For one long vector: what each layer carries from one place to the next, and the places that are ready.
    runs: Option<Mutex<Vec<Vec<Run>>>>,
    ready: Vec<(u32, Tuples)>,
}

/// How many rows make about a slice's worth of tuples.
pub(super) fn slice_rows(tuples_per_row: f64) -> u32 {
    (SLICE_TUPLES / tuples_per_row.max(MAX_ROWS_PER_TUPLE.recip())).ceil() as u32
}

impl Slicer {
    /// With a `seed` the groups are fit to be sampled. Hash tables are taken from `free_bytes`.
    pub fn new(
        Groupwise { table, fetch, layers, key: SliceKey { groups, is_ordered, exprs, .. } }: Groupwise,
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
        let (input, is_one_group) = (layers[0].0.joins.streamed, is_ordered || exprs.is_empty());
        let seed = seed.filter(|_| !is_one_group);
        let leading_share =
            layers[0].0.operation.leaders().map_or(1.0, |kept| kept as f64 * groups / SLICE_TUPLES);
        let seeks_leaders = leading_share <= MAX_LEADING_SHARE;
        let mut filter = Filter::default();
        if matches!(fetch, Fetch::Partitions(..) | Fetch::Ranges(_)) && !seeks_leaders {
            std::mem::swap(&mut filter, &mut layers[0].0.joins.filters[input]);
        }
        let scan = |rows: &Selection, emit: &mut dyn FnMut(Tuples) -> Result<()>| {
            if !seeks_leaders {
                return filter.scan(input, rows, |survivors| {
                    interrupt.check().and_then(|()| emit(survivors.selected()))
                });
            }
            // The leaders of a few large groups are among the leaders of any rows that hold them.
            rows.split(slice_rows(layers[0].0.joins.final_tuples_per_row()))
                .into_iter()
                .try_for_each(|rows| {
                    let mut rows = run_layers(&layers[..1], rows, max_slice_tuples, interrupt)?
                        .map_or(Vec::new(), |leaders| leaders.row_list(input));
                    rows.sort_unstable();
                    rows.dedup();
                    emit(Tuples::list(input, rows))
                })
        };
        let pass = Pass {
            table: &table,
            input,
            scan: &scan,
            share: if seeks_leaders { leading_share } else { filter.selectivity() },
            budget,
        };
        let places = match fetch {
            Fetch::Rows => Places::Rows(table.clone()),
            Fetch::Index((index, column)) => Places::of_index(&table, index, column, seed)?,
            Fetch::Partitions(key, order) => Places::of_partitions(
                &pass,
                &key,
                order
                    .map(|(index, column)| IndexRanges::new(index, column, false))
                    .transpose()?
                    .as_ref(),
                seed,
            )?,
            Fetch::IndexOrder((index, column), is_descending) => {
                Places::Ranges(IndexRanges::new(index, column, is_descending)?)
            }
            Fetch::Ranges(keys) => Places::of_ranges(&pass, &keys)?,
        };
        let runs = is_ordered.then(|| Mutex::new(layers.iter().map(|_| Vec::new()).collect()));
        Ok(Self { table, places, layers, max_slice_tuples, is_one_group, runs, ready: Vec::new() })
    }

    /// The order in which to sample the groups, and the most tuples that one outside the head gives a cell.
    pub fn schedule(&self, seed: u64) -> (Schedule, f64) {
        let (schedule, rows) = if self.is_one_group {
            (self.places.whole_schedule(), 1)
        } else {
            self.places.schedule(seed)
        };
        let (mut tuples, mut most) = (rows as f64, 1.0);
        for (Layer { joins, operation, max_tuples }, pipeline) in &self.layers {
            // A list has no more elements than its group had tuples.
            tuples = if operation.is_unnest() { most } else { tuples } * pipeline.max_tuples(joins);
            (most, tuples) = (tuples.max(most), tuples.min(max_tuples.unwrap_or(f64::INFINITY)));
        }
        (schedule, tuples)
    }

    /// For each layer, the most tuples that it can be given of one group outside the head.
    pub fn group_tuples(&self) -> Vec<f64> {
        let mut tuples =
            if self.is_one_group { f64::INFINITY } else { self.places.schedule(0).1 as f64 };
        let of_layer = |(layer, pipeline): &(Layer, Pipeline)| {
            tuples *= pipeline.max_tuples(&layer.joins);
            tuples
        };
        self.layers.iter().map(of_layer).collect()
    }

    /// Comes before each wave of `parts` is run. The places of one long vector come in their order, and
    /// here go through the vector functions in turn. All else that they need is done in parallel.
    pub fn prepare<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a Selection>,
        interrupt: Interrupt,
    ) -> Result<()> {
        let Some(runs) = &self.runs else { return Ok(()) };
        let mut pieces: Vec<_> = parts
            .flat_map(|part| part.stretches.iter().cloned().flatten())
            .map(|place| (place, None))
            .collect();
        self.ready.clear();
        for (number, layer) in self.layers.iter().enumerate() {
            let begin = |(place, tuples): (u32, Option<Tuples>)| {
                let mut rows = Selection::default();
                if tuples.is_none() {
                    self.places.for_each_slice(
                        &(place..place + 1).into(),
                        layer.0.joins.streamed,
                        0,
                        |all| {
                            rows = all;
                            Ok(())
                        },
                    )?;
                }
                let joined = run_block(
                    layer,
                    &Part::Rows(rows),
                    tuples.as_ref(),
                    self.max_slice_tuples,
                    interrupt,
                )?;
                joined.map(|tuples| Ok((place, layer.0.operation.begin_piece(tuples)?))).transpose()
            };
            let mut ended = Vec::new();
            in_order(pieces.into_iter(), begin, |begun: Result<Option<_>>| {
                let Some((place, piece)) = begun? else { return Ok(()) };
                let runs = &mut runs.lock().unwrap_or_else(PoisonError::into_inner)[number];
                layer
                    .0
                    .operation
                    .end_piece(piece, runs)
                    .map(|tuples| ended.push((place, Some(tuples))))
            })?;
            pieces = ended;
        }
        self.ready.extend(pieces.into_iter().filter_map(|(place, tuples)| Some((place, tuples?))));
        Ok(())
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
        if self.runs.is_some() {
            let mut own = self
                .ready
                .iter()
                .filter(|(place, _)| places.stretches.iter().any(|places| places.contains(place)));
            return own.try_for_each(|(_, tuples)| emit(tuples.clone()));
        }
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
    for layer in layers {
        let Some(tuples) = run_block(layer, &rows, slice.as_ref(), max_tuples, interrupt)? else {
            return Ok(None);
        };
        slice = Some(layer.0.operation.apply(tuples, interrupt)?);
    }
    Ok(slice)
}

/// What a layer's joins make of the `tuples` of the layer before or, for the first, of the `rows`.
fn run_block(
    (Layer { joins, .. }, pipeline): &(Layer, Pipeline),
    rows: &Part,
    tuples: Option<&Tuples>,
    max_tuples: usize,
    interrupt: Interrupt,
) -> Result<Option<Tuples>> {
    let (mut pieces, mut len) = (Vec::new(), 0);
    let mut keep = |survivors: Survivors| {
        len += pieces.push_mut(survivors.selected()).len();
        if len > max_tuples {
            Err(Error::OutOfMemory("one of its groups is too large".into()))
        } else {
            Ok(())
        }
    };
    match tuples {
        None => pipeline.push(joins, rows, None, Sink::of(&mut keep), interrupt)?,
        Some(tuples) => pipeline.push_tuples(joins, tuples, Sink::of(&mut keep), interrupt)?,
    }
    Ok(Tuples::concat(pieces).filter(|tuples| !tuples.is_empty()))
}
