//! Running the stages of a groupwise query on slices of whole groups.

use std::sync::{Arc, Mutex};

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_storage::in_order;

use super::buffer::{Buffer, Buffered};
use super::large::Large;
use super::pieces::Limits;
use super::stream::StageStream;
use crate::expr::{Filter, Selection, Survivors, Tuples};
use crate::memory::{Budget, lock};
use crate::operator::{Joiner, Targets};
use crate::plan::{Fetch, GApply, GApplyKey, Stage};
use crate::profile::{Meter, Meters, Operator};
use crate::source::{
    KeyRanges, Part, Pass, SLICE_TUPLES, Schedule, Slice, Units, slice_rows, slice_tuples,
};

/// How many finished tuples fit in the memory of one tuple that a stage is working on.
const RESULTS_PER_INPUT: usize = 3;
/// A sole partition with more tuples than this is taken in pieces under any memory limit, because
/// pieces are sorted in parallel and a query can be cancelled between them.
const MAX_UNPARTITIONED_TUPLES: usize = 1 << 20;
/// Top-N candidates are sought before partitioning if that leaves at most this share of the rows.
const MAX_CANDIDATE_SHARE: f64 = 0.25;

/// The execution state of a [`GApply`]: its sampling units, and the hash tables of its stages.
pub(crate) struct GApplyState {
    plan: Arc<GApply>,
    pub units: Units,
    stages: Vec<StageState>,
    limits: Limits,
    /// Whether all tuples are one group, of which no sample can be taken.
    is_one_group: bool,
    /// What each stage carries from one range to the next, if all tuples are one long vector. It is
    /// empty before the first range of a pass.
    streams: Mutex<Vec<StageStream>>,
    /// The last stage's output for each range of this wave, if all tuples are one long vector.
    ready: Vec<(u32, Buffered)>,
}

/// The joins of one stage, with their hash tables, and the meter of its operation.
struct StageState {
    joiner: Joiner,
    meter: Meter,
}

impl GApplyState {
    /// Builds the hash tables of the stages, and finds or partitions the groups. With a `seed` the
    /// units are arranged so that they can be sampled.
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
        let input = stages[0].joiner.joins.streamed;
        let is_one_group = *is_ordered || exprs.is_empty();
        let mut limits = Limits::new(budget, plan.row_bytes);
        if is_one_group {
            limits.slice_tuples = limits.slice_tuples.min(MAX_UNPARTITIONED_TUPLES);
        }
        let seed = seed.filter(|_| !is_one_group);
        let candidate_share = plan.stages[0]
            .operation
            .top_n()
            .map_or(1.0, |kept| kept as f64 * groups / SLICE_TUPLES);
        let seeks_candidates = candidate_share <= MAX_CANDIDATE_SHARE;
        let mut filter = Filter::default();
        if matches!(fetch, Fetch::Partitions(..) | Fetch::Ranges(_)) && !seeks_candidates {
            std::mem::swap(&mut filter, &mut stages[0].joiner.joins.filters[input]);
        }
        let scan = |rows: &Selection, emit: &mut dyn FnMut(Tuples) -> Result<()>| {
            if !seeks_candidates {
                return filter.scan(input, rows, |survivors| {
                    interrupt.check().and_then(|()| emit(survivors.selected()))
                });
            }
            // A top tuple of a large group is also one among any of the group's rows that include
            // it.
            rows.split(slice_rows(stages[0].joiner.joins.final_tuples_per_row()))
                .into_iter()
                .try_for_each(|rows| {
                    let slice =
                        |visit: &mut dyn FnMut(Selection) -> Result<()>| visit(rows.clone());
                    let mut rows = Vec::new();
                    run_stages(
                        &plan.stages[..1],
                        &stages,
                        &slice,
                        &limits,
                        interrupt,
                        &mut |kept| {
                            rows.extend(kept.row_list(input));
                            Ok(())
                        },
                    )?;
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
            share: if seeks_candidates { candidate_share } else { filter.selectivity() },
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
                order.clone().map(|order| KeyRanges::new(order, false)).transpose()?.as_ref(),
                seed,
            )?,
            Fetch::InOrder { order, is_descending } => {
                Units::Ranges(KeyRanges::new(order.clone(), *is_descending)?)
            }
            Fetch::Ranges(keys) => Units::of_ranges(&pass, keys)?,
        };
        Ok(Self {
            plan: plan.clone(),
            units,
            stages,
            limits,
            is_one_group,
            streams: Mutex::default(),
            ready: Vec::new(),
        })
    }

    /// Begins a pass over all the units, and gives the order in which to sample them.
    pub fn begin_pass(&mut self, seed: u64) -> Schedule {
        lock(&self.streams).clear();
        if self.is_one_group { self.units.whole_schedule() } else { self.units.schedule(seed).0 }
    }

    /// The most tuples that one unit outside the head gives a cell.
    pub fn max_tuples_per_unit(&self) -> f64 {
        let rows = if self.is_one_group { 1 } else { self.units.schedule(0).1 };
        let mut tuples = rows as f64;
        let mut most = 1.0;
        for (Stage { operation, max_tuples, .. }, state) in
            self.plan.stages.iter().zip(&self.stages)
        {
            // A list has no more elements than its group had tuples.
            tuples = if operation.is_unnest() { most } else { tuples } * state.joiner.max_tuples();
            most = tuples.max(most);
            tuples = tuples.min(max_tuples.unwrap_or(f64::INFINITY));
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

    /// Must be called before each wave of `parts` is run. If all tuples are one long vector, this
    /// runs the wave's ranges through the window functions in order; the rest of their work is
    /// parallel.
    pub fn prepare<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a Selection>,
        interrupt: Interrupt,
    ) -> Result<()> {
        if !self.plan.key.is_ordered {
            return Ok(());
        }
        let streams = &mut *lock(&self.streams);
        for stage in &self.plan.stages[streams.len()..] {
            streams.push(StageStream::new(&stage.operation)?);
        }
        self.ready.clear();
        let units = parts.flat_map(|part| part.stretches.iter().cloned().flatten());
        let mut ranges: Vec<_> = units.map(|unit| (unit, None)).collect();
        for (number, stream) in streams.iter_mut().enumerate() {
            ranges = self.stream(number, stream, ranges, interrupt)?;
        }
        self.ready.extend(ranges.into_iter().filter_map(|(unit, tuples)| Some((unit, tuples?))));
        Ok(())
    }

    /// Runs consecutive ranges of one long vector through the stage with this `number`. Each range
    /// is a unit, and any tuples that the stage before made of it.
    fn stream(
        &self,
        number: usize,
        stream: &mut StageStream,
        ranges: Vec<(u32, Option<Buffered>)>,
        interrupt: Interrupt,
    ) -> Result<Vec<(u32, Option<Buffered>)>> {
        let operation = &self.plan.stages[number].operation;
        let stage = &self.stages[number];
        let limits = &self.limits;
        let prepare = |(unit, tuples): (u32, Option<Buffered>)| {
            let mut joined = Buffer::for_slice(limits);
            if number == 0 {
                let input = stage.joiner.joins.streamed;
                self.units.for_each_slice(&(unit..unit + 1).into(), input, 0, |slice| {
                    stage.join_rows(slice, &mut joined, interrupt)
                })?;
            } else if let Some(tuples) = tuples {
                tuples.read(limits.piece_tuples, |own| stage.join(&own, &mut joined, interrupt))?;
            }
            let prepare = |range| stage.meter.time(|| StageStream::prepare(operation, range));
            Ok((unit, joined.finish()?.map(prepare).transpose()?))
        };
        // The results of all the ranges are held at once.
        let max_held = RESULTS_PER_INPUT * limits.slice_tuples * rayon::current_num_threads()
            / ranges.len().max(1);
        let mut results = Vec::new();
        in_order(ranges.into_iter(), prepare, |prepared: Result<_>| {
            let (unit, range) = prepared?;
            let mut output = Buffer::new(max_held, &limits.budget);
            let mut emit = |tuples: Tuples| {
                stage.meter.count(|| tuples.len());
                output.push(tuples)
            };
            let mut push = |range| {
                stage.meter.time(|| stream.push(operation, range, limits, interrupt, &mut emit))
            };
            if range.is_some() {
                push(range)?;
            }
            if unit + 1 == self.units.len() {
                push(None)?;
            }
            output.finish().map(|tuples| results.push((unit, tuples)))
        })?;
        Ok(results)
    }

    /// The tuples that the joins of the first stage are expected to make of one unit.
    pub fn tuples_per_unit(&self) -> f64 {
        self.units.rows(&self.plan.table) as f64 / f64::from(self.units.len().max(1))
            * self.stages[0].joiner.joins.final_tuples_per_row()
    }

    /// Builds the runtime filters that are due, given the shares of the units that are `done` and
    /// `left`.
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

    /// Hands `emit` what the last stage makes of each slice of these units.
    pub fn run(
        &self,
        units: &Selection,
        interrupt: Interrupt,
        mut emit: impl FnMut(Tuples) -> Result<()>,
    ) -> Result<()> {
        if self.plan.key.is_ordered {
            let mut own = self
                .ready
                .iter()
                .filter(|(unit, _)| units.stretches.iter().any(|own| own.contains(unit)));
            return own
                .try_for_each(|(_, tuples)| tuples.read(self.limits.piece_tuples, &mut emit));
        }
        let first = &self.stages[0].joiner.joins;
        self.units.for_each_slice(
            units,
            first.streamed,
            slice_rows(
                first.final_tuples_per_row() * SLICE_TUPLES / slice_tuples(self.plan.row_bytes),
            ),
            |slice| {
                run_stages(
                    &self.plan.stages,
                    &self.stages,
                    slice,
                    &self.limits,
                    interrupt,
                    &mut emit,
                )
            },
        )
    }
}

impl StageState {
    /// Runs the rows of a slice through the joins of the first stage.
    fn join_rows(&self, slice: Slice, joined: &mut Buffer, interrupt: Interrupt) -> Result<()> {
        let mut keep = |survivors: Survivors| joined.push(survivors.selected());
        slice(&mut |rows| {
            self.joiner.push(&Part::Rows(rows), None, Targets::of(&mut keep), interrupt)
        })
    }

    /// Runs the tuples of the stage before through the joins of this one.
    fn join(&self, tuples: &Tuples, joined: &mut Buffer, interrupt: Interrupt) -> Result<()> {
        let mut keep = |survivors: Survivors| joined.push(survivors.selected());
        self.joiner.push_tuples(tuples, Targets::of(&mut keep), interrupt)
    }
}

/// Runs one slice through the stages in `plans`, and hands `emit` the tuples that are left.
fn run_stages(
    plans: &[Stage],
    stages: &[StageState],
    slice: Slice,
    limits: &Limits,
    interrupt: Interrupt,
    emit: &mut dyn FnMut(Tuples) -> Result<()>,
) -> Result<()> {
    let mut joined = Buffer::for_slice(limits);
    stages[0].join_rows(slice, &mut joined, interrupt)?;
    // A spill renumbers the rows of computed inputs, which then no longer number the groups.
    let mut has_spilled = false;
    for (number, (Stage { operation, .. }, stage)) in plans.iter().zip(stages).enumerate() {
        let input = std::mem::replace(&mut joined, Buffer::for_slice(limits)).finish()?;
        let mut pass_on = |tuples: Tuples| {
            stage.meter.count(|| tuples.len());
            match stages[..plans.len()].get(number + 1) {
                Some(next) => next.join(&tuples, &mut joined, interrupt),
                None => emit(tuples),
            }
        };
        match input {
            None => operation.of_nothing()?.map_or(Ok(()), pass_on)?,
            Some(Buffered::InMemory(tuples)) => {
                let grouped_as = operation.grouped_as.filter(|_| !has_spilled);
                pass_on(stage.meter.time(|| operation.apply(tuples, grouped_as, interrupt))?)?;
            }
            Some(Buffered::Spilled(tuples)) => {
                has_spilled = true;
                let slice = Large { tuples: &tuples, limits, interrupt };
                stage.meter.time(|| operation.apply_in_pieces(slice, &mut pass_on))?;
            }
        }
    }
    Ok(())
}
