//! Finishing a query whose groups do not fit in memory. Its last stage is run again, with the tuples
//! going to disk by a hash of their group, and each partition is then added up on its own.
//!
//! So many groups have too few rows each for any bounds, so the last estimate stands meanwhile.

use std::hash::BuildHasher;

use arrow::array::RecordBatch;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;
use dbo_kernels::VECTOR_LEN;
use foldhash::quality::FixedState;
use rayon::prelude::*;

use super::flow::Sink;
use super::groups::Groups;
use super::levelwise::{Level, MAX_PARTITIONS, PARTITIONS_AT_ONCE, Partitioner, Spill, bucket_of};
use super::partial::Aggregator;
use super::report::Leaders;
use super::schedule::{Part, Unit};
use super::work::{MIN_GROUP_BYTES, Work};
use crate::expr::{Selection, Tuples};

/// The rows that one task partitions, enough to fill its chunks.
const TASK_ROWS: u32 = 1 << 20;
const MORSEL_TUPLES: usize = 4 * VECTOR_LEN;

/// The exact result. All the groups would take about `group_bytes`. The tuples are those of `level`,
/// or else of the streamed table. `on_progress` is told the share that is done.
pub(super) fn finish(
    work: &mut Work,
    level: Option<&Level>,
    group_bytes: f64,
    interrupt: Interrupt,
    on_progress: impl Fn(f64),
) -> Result<RecordBatch> {
    work.groups = Groups::new(&work.plan);
    let (mut leaders, sets) = (Leaders::default(), work.plan.grouping.set_count());
    for set in 0..sets {
        add_set(work, level, set, group_bytes, &mut leaders, interrupt, |share| {
            on_progress((set as f64 + share) / sets as f64)
        })?;
    }
    leaders.into_result(&work.plan)
}

fn add_set(
    work: &Work,
    level: Option<&Level>,
    set: usize,
    group_bytes: f64,
    leaders: &mut Leaders,
    interrupt: Interrupt,
    on_progress: impl Fn(f64),
) -> Result<()> {
    let (plan, max_bytes) = (&work.plan, work.max_group_bytes());
    // The partitions in a wave share half the memory, and the result has the other half.
    let partitions = (2.0 * group_bytes / max_bytes as f64) as usize * PARTITIONS_AT_ONCE;
    let (joins, partitions) =
        (plan.joins.steps.len(), partitions.clamp(PARTITIONS_AT_ONCE, MAX_PARTITIONS));
    let spill = Spill::new(plan.joins.inputs_before(joins), partitions, &work.budget, 0);
    let parts: Vec<_> = match level {
        Some(level) => level.morsels().into_iter().map(|morsel| morsel.part).collect(),
        None => Selection::all(plan.streamed_table().rows())
            .split(TASK_ROWS)
            .into_iter()
            .map(Part::Rows)
            .collect(),
    };
    let partitions_of = |tuples: &Tuples| {
        let hashes = plan
            .grouping
            .words(tuples, set)?
            .into_iter()
            .map(|word| FixedState::default().hash_one(word));
        Ok(hashes.map(|hash| bucket_of(hash, partitions)).collect())
    };
    parts
        .par_iter()
        .with_min_len(parts.len().div_ceil(PARTITIONS_AT_ONCE).max(1))
        .enumerate()
        .try_for_each(|(task, part)| {
            let mut partitioner = Partitioner::new(joins, spill.writer(task), partitions_of);
            let sink = Sink { partitioner: Some(&mut partitioner), consumer: None, tracer: None };
            work.pipeline.push(&plan.joins, part, level, sink, interrupt)?;
            partitioner.finish()
        })?;

    let add_up = |&partition: &usize| {
        let mut groups = Groups::new(plan);
        spill.read(partition, MORSEL_TUPLES, |tuples| {
            interrupt.check()?;
            let mut aggregator = Aggregator::new(plan, 0, Unit::Row, 1.0, 0);
            aggregator.add_to_sets(tuples.into(), set..set + 1)?;
            groups.merge_exactly(plan, &aggregator.finish())?;
            if groups.bytes() > max_bytes {
                return Err(Error::OutOfMemory(
                    "its groups, or the values for its quantiles, are too many".into(),
                ));
            }
            Ok(())
        })?;
        Leaders::of(plan, &groups)
    };
    for wave in (0..partitions).collect::<Vec<_>>().chunks(PARTITIONS_AT_ONCE) {
        on_progress((1.0 + wave[0] as f64 / partitions as f64) / 2.0);
        for more in wave.par_iter().map(add_up).collect::<Result<Vec<_>>>()? {
            leaders.append(more, plan)?;
        }
        if leaders.bytes() > (work.budget.memory_bytes / 2).max(MIN_GROUP_BYTES) {
            return Err(Error::OutOfMemory(format!(
                "its result has more than {} rows",
                leaders.len()
            )));
        }
    }
    Ok(())
}
