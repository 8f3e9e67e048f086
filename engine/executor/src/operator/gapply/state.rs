//! Running the stages of a groupwise query on slices of whole groups.

use std::sync::{Arc, Mutex};

use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;
use dbo_sql::ordered::Run;
use dbo_storage::in_order;

use crate::expr::{Filter, Selection, Survivors, Tuples};
use crate::memory::{Budget, lock};
use crate::operator::{Joiner, Targets};
use crate::plan::{Fetch, GApply, GApplyKey, Stage};
use crate::profile::{Meter, Meters, Operator};
use crate::source::{
    IndexRanges, Part, Pass, SLICE_TUPLES, Schedule, Units, slice_rows, slice_tuples,
};

/// About what a tuple of a slice takes, with its keys, its order and its results.
const BYTES_PER_TUPLE: usize = 96;
/// Leaders are sought before partitioning if that leaves at most this share of the rows.
const MAX_LEADING_SHARE: f64 = 0.25;

pub(crate) struct GApplyState {
    plan: Arc<GApply>,
    pub units: Units,
    stages: Vec<StageState>,
    max_slice_tuples: usize,
    /// Whether all tuples are one group, of which no sample can be taken.
    is_one_group: bool,
    /// For one long vector: what each stage carries from one place to the next, and the places that are ready.
    runs: Option<Mutex<Vec<Vec<Run>>>>,
    ready: Vec<(u32, Tuples)>,
}

/// The joins of one stage, with their hash tables, and the meter of its operation.
struct StageState {
    joiner: Joiner,
    meter: Meter,
}

impl GApplyState {
    /// With a `seed` the groups are fit to be sampled.
    pub fn new(
        plan: &Arc<GApply>,
        seed: Option<u64>,
        budget: &Budget,
        meters: &Meters,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let GApply { table, fetch, key: GApplyKey { groups, is_ordered, exprs, .. }, .. } = &**plan;
        let mut stages = Vec::new();
        for stage in &plan.stages {
            let mut joiner = Joiner::new(&stage.joins, budget, meters);
            joiner.build_all(interrupt)?;
            stages.push(StageState {
                joiner,
                meter: meters.of(Operator::Stage(stage.operation.output)),
            });
        }
        let max_slice_tuples =
            (budget.table_bytes() / rayon::current_num_threads() / BYTES_PER_TUPLE)
                .max(8 * SLICE_TUPLES as usize);
        let (input, is_one_group) =
            (stages[0].joiner.joins.streamed, *is_ordered || exprs.is_empty());
        let seed = seed.filter(|_| !is_one_group);
        let leading_share = plan.stages[0]
            .operation
            .leaders()
            .map_or(1.0, |kept| kept as f64 * groups / SLICE_TUPLES);
        let seeks_leaders = leading_share <= MAX_LEADING_SHARE;
        let mut filter = Filter::default();
        if matches!(fetch, Fetch::Partitions(..) | Fetch::Ranges(_)) && !seeks_leaders {
            std::mem::swap(&mut filter, &mut stages[0].joiner.joins.filters[input]);
        }
        let scan = |rows: &Selection, emit: &mut dyn FnMut(Tuples) -> Result<()>| {
            if !seeks_leaders {
                return filter.scan(input, rows, |survivors| {
                    interrupt.check().and_then(|()| emit(survivors.selected()))
                });
            }
            // The leaders of a few large groups are among the leaders of any rows that hold them.
            rows.split(slice_rows(stages[0].joiner.joins.final_tuples_per_row()))
                .into_iter()
                .try_for_each(|rows| {
                    let mut rows =
                        run_stages(&plan.stages[..1], &stages, rows, max_slice_tuples, interrupt)?
                            .map_or(Vec::new(), |leaders| leaders.row_list(input));
                    rows.sort_unstable();
                    rows.dedup();
                    emit(Tuples::list(input, rows))
                })
        };
        let pass = Pass {
            table,
            slice_tuples: slice_tuples(plan.row_bytes),
            input,
            scan: &scan,
            share: if seeks_leaders { leading_share } else { filter.selectivity() },
            budget,
        };
        let units = match fetch {
            Fetch::Rows => Units::Rows(table.clone()),
            Fetch::Index((index, column)) => {
                Units::of_index(table, index.clone(), column.clone(), seed)?
            }
            Fetch::Partitions(key, order) => Units::of_partitions(
                &pass,
                key,
                order
                    .clone()
                    .map(|(index, column)| IndexRanges::new(index, column, false))
                    .transpose()?
                    .as_ref(),
                seed,
            )?,
            Fetch::IndexOrder((index, column), is_descending) => {
                Units::Ranges(IndexRanges::new(index.clone(), column.clone(), *is_descending)?)
            }
            Fetch::Ranges(keys) => Units::of_ranges(&pass, keys)?,
        };
        let runs = is_ordered.then(|| Mutex::new(stages.iter().map(|_| Vec::new()).collect()));
        Ok(Self {
            plan: plan.clone(),
            units,
            stages,
            max_slice_tuples,
            is_one_group,
            runs,
            ready: Vec::new(),
        })
    }

    /// Begins a pass over all the units, and gives the order in which to sample them.
    pub fn begin_pass(&mut self, seed: u64) -> Schedule {
        if let Some(runs) = &self.runs {
            lock(runs).iter_mut().for_each(Vec::clear);
        }
        if self.is_one_group { self.units.whole_schedule() } else { self.units.schedule(seed).0 }
    }

    /// The most tuples that one unit outside the head gives a cell.
    pub fn max_tuples_per_unit(&self) -> f64 {
        let rows = if self.is_one_group { 1 } else { self.units.schedule(0).1 };
        let (mut tuples, mut most) = (rows as f64, 1.0);
        for (Stage { operation, max_tuples, .. }, state) in
            self.plan.stages.iter().zip(&self.stages)
        {
            // A list has no more elements than its group had tuples.
            tuples = if operation.is_unnest() { most } else { tuples } * state.joiner.max_tuples();
            (most, tuples) = (tuples.max(most), tuples.min(max_tuples.unwrap_or(f64::INFINITY)));
        }
        tuples
    }

    /// For each stage, the most tuples that it can be given of one group outside the head.
    pub fn group_tuples(&self) -> Vec<f64> {
        let mut tuples =
            if self.is_one_group { f64::INFINITY } else { self.units.schedule(0).1 as f64 };
        let of_stage = |stage: &StageState| {
            tuples *= stage.joiner.max_tuples();
            tuples
        };
        self.stages.iter().map(of_stage).collect()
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
        for (number, stage) in self.stages.iter().enumerate() {
            let operation = &self.plan.stages[number].operation;
            let begin = |(place, tuples): (u32, Option<Tuples>)| {
                let mut rows = Selection::default();
                if tuples.is_none() {
                    self.units.for_each_slice(
                        &(place..place + 1).into(),
                        stage.joiner.joins.streamed,
                        0,
                        |all| {
                            rows = all;
                            Ok(())
                        },
                    )?;
                }
                let joined = run_block(
                    stage,
                    &Part::Rows(rows),
                    tuples.as_ref(),
                    self.max_slice_tuples,
                    interrupt,
                )?;
                joined
                    .map(|tuples| Ok((place, stage.meter.time(|| operation.begin_piece(tuples))?)))
                    .transpose()
            };
            let mut ended = Vec::new();
            in_order(pieces.into_iter(), begin, |begun: Result<Option<_>>| -> Result<()> {
                let Some((place, piece)) = begun? else { return Ok(()) };
                let runs = &mut lock(runs)[number];
                let tuples = stage.meter.time(|| operation.end_piece(piece, runs))?;
                stage.meter.count(|| tuples.len());
                ended.push((place, Some(tuples)));
                Ok(())
            })?;
            pieces = ended;
        }
        self.ready.extend(pieces.into_iter().filter_map(|(place, tuples)| Some((place, tuples?))));
        Ok(())
    }

    /// The tuples that the first block is expected to make of one place.
    pub fn tuples_per_place(&self) -> f64 {
        self.units.rows(&self.plan.table) as f64 / f64::from(self.units.len().max(1))
            * self.stages[0].joiner.joins.final_tuples_per_row()
    }

    /// After one share of the places, and with another still to come.
    pub fn build_due_runtime_filters(
        &mut self,
        done: f64,
        left: f64,
        interrupt: Interrupt,
    ) -> Result<()> {
        let rows = self.units.rows(&self.plan.table) as f64;
        self.stages[0].joiner.build_due_runtime_filters(
            (done * rows) as u64,
            (left * rows) as u64,
            interrupt,
        )
    }

    /// Hands `emit` what the last stage makes of each slice of these places.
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
        let first = &self.stages[0].joiner.joins;
        self.units.for_each_slice(
            places,
            first.streamed,
            slice_rows(
                first.final_tuples_per_row() * SLICE_TUPLES / slice_tuples(self.plan.row_bytes),
            ),
            |rows| {
                run_stages(&self.plan.stages, &self.stages, rows, self.max_slice_tuples, interrupt)?
                    .map_or(Ok(()), &mut emit)
            },
        )
    }
}

/// `None` if no tuple is left.
fn run_stages(
    plans: &[Stage],
    stages: &[StageState],
    rows: Selection,
    max_tuples: usize,
    interrupt: Interrupt,
) -> Result<Option<Tuples>> {
    let (rows, mut slice) = (Part::Rows(rows), None);
    for (plan, stage) in plans.iter().zip(stages) {
        let Some(tuples) = run_block(stage, &rows, slice.as_ref(), max_tuples, interrupt)? else {
            return Ok(None);
        };
        let tuples = stage.meter.time(|| plan.operation.apply(tuples, interrupt))?;
        stage.meter.count(|| tuples.len());
        slice = Some(tuples);
    }
    Ok(slice)
}

/// What a stage's joins make of the `tuples` of the stage before or, for the first, of the `rows`.
fn run_block(
    StageState { joiner, .. }: &StageState,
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
        None => joiner.push(rows, None, Targets::of(&mut keep), interrupt)?,
        Some(tuples) => joiner.push_tuples(tuples, Targets::of(&mut keep), interrupt)?,
    }
    Ok(Tuples::concat(pieces).filter(|tuples| !tuples.is_empty()))
}
