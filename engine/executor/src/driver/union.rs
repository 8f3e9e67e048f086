//! The task of a UNION ALL. Its branches take turns while they have estimates, and are otherwise run
//! one after the other.

use std::sync::Arc;

use arrow::array::RecordBatch;
use dbo_common::error::Result;
use dbo_kernels::batch::{batch_bytes, concat_columns};

use super::{Demand, Outcome, Snapshots, Task, start_task};
use crate::context::QueryContext;
use crate::memory::MIN_OPERATOR_BYTES;
use crate::plan::{Plan, Union};
use crate::sink::{Preview, Sorter};
use crate::snapshot::{Snapshot, State, cast_to, result_columns, unite};

pub(super) struct UnionTask {
    union: Arc<Union>,
    context: Arc<QueryContext>,
    branches: Vec<Branch>,
    /// Whether the branches are still taking turns.
    is_estimating: bool,
    /// So many branches have given the sorter all their rows.
    emitted: usize,
    sorter: Sorter,
}

struct Branch {
    plan: Plan,
    seed: u64,
    /// It is present from the first turn until the branch is done.
    task: Option<Box<dyn Task>>,
    /// The latest estimate, or the heading once the branch is done.
    latest: Option<Snapshot>,
    /// The exact rows that have not gone to the sorter yet.
    rows: Vec<RecordBatch>,
}

impl Branch {
    fn state(&self) -> State {
        self.latest.as_ref().map_or(State::Running, |latest| latest.state)
    }

    /// Works up to the next checkpoint, and returns whether that gave a snapshot.
    fn advance(&mut self, context: &Arc<QueryContext>, demand: Demand) -> Result<bool> {
        let task = match &mut self.task {
            Some(task) => task,
            none => none.insert(start_task(&self.plan, self.seed, context, demand)?),
        };
        match task.advance(demand)? {
            Outcome::Worked => return Ok(false),
            Outcome::Rows(rows) => {
                self.rows.extend(rows);
                return Ok(false);
            }
            Outcome::Estimate(estimate) => self.latest = Some(*estimate),
            Outcome::Done => {
                self.latest = Some(task.heading());
                self.task = None;
            }
        }
        Ok(true)
    }

    /// The latest snapshot, with the exact rows if the branch is done.
    fn snapshot(&self) -> Option<Snapshot> {
        let mut latest = self.latest.clone()?;
        if latest.state == State::Exact {
            latest.rows = concat_columns(latest.rows.schema_ref(), &self.rows).ok()?;
        }
        Some(latest)
    }
}

impl UnionTask {
    pub fn new(union: &Arc<Union>, seed: u64, context: &Arc<QueryContext>) -> Self {
        let branches = union.branches.iter().zip(0u64..).map(|(plan, number)| Branch {
            plan: plan.clone(),
            seed: seed.wrapping_add(number << 32),
            task: None,
            latest: None,
            rows: Vec::new(),
        });
        Self {
            branches: branches.collect(),
            is_estimating: union.is_estimated,
            emitted: 0,
            sorter: Sorter::new(union.sort.clone(), union.branch_schema.clone(), &context.budget),
            union: union.clone(),
            context: context.clone(),
        }
    }

    /// Gives each branch a turn, unless it has met a stop rule by itself.
    fn take_turns(&mut self, mut demand: Demand) -> Result<Outcome> {
        // Under a time limit the branches must share the time.
        if demand.rules.has_time_limit() {
            demand.snapshots = Snapshots::Each;
        }
        for branch in self.branches.iter_mut().filter(|branch| branch.state() == State::Running) {
            while !branch.advance(&self.context, demand)? {
                // Every snapshot would have to repeat the rows of a branch that is done.
                if branch.rows.iter().map(batch_bytes).sum::<usize>() > MIN_OPERATOR_BYTES {
                    self.is_estimating = false;
                    return Ok(Outcome::Worked);
                }
            }
        }
        if self.branches.iter().all(|branch| branch.state() == State::Exact) {
            self.is_estimating = false;
            return Ok(Outcome::Worked);
        }
        let parts: Vec<_> = self.branches.iter().filter_map(Branch::snapshot).collect();
        Ok(Outcome::Estimate(unite(&self.union, &parts)?.into()))
    }

    /// Works on the first branch that still has rows to give.
    fn emit(&mut self, demand: Demand) -> Result<Outcome> {
        let union = &self.union;
        let Some(branch) = self.branches.get_mut(self.emitted).filter(|_| !self.sorter.is_full())
        else {
            let Some(rows) = self.sorter.next(demand.interrupt)? else { return Ok(Outcome::Done) };
            return Ok(Outcome::Rows(vec![result_columns(union, &rows)?]));
        };
        if branch.state() != State::Exact {
            branch.advance(&self.context, Demand::exact(demand.interrupt))?;
        }
        let mut ready = Vec::new();
        for rows in std::mem::take(&mut branch.rows) {
            if let Some(rows) =
                self.sorter.push(cast_to(&union.branch_schema, &rows)?, demand.interrupt)?
            {
                ready.push(result_columns(union, &rows)?);
            }
        }
        self.sorter.keep_top_candidates()?;
        self.emitted += usize::from(branch.state() == State::Exact);
        Ok(Outcome::Rows(ready))
    }
}

impl Task for UnionTask {
    fn advance(&mut self, demand: Demand) -> Result<Outcome> {
        self.is_estimating &= demand.snapshots != Snapshots::ExactOnly;
        if self.is_estimating { self.take_turns(demand) } else { self.emit(demand) }
    }

    fn progress(&self) -> f64 {
        let of_branch = |branch: &Branch| match &branch.task {
            Some(task) => task.progress(),
            None => f64::from(branch.state() == State::Exact || self.sorter.is_full()),
        };
        self.branches.iter().map(of_branch).sum::<f64>() / self.branches.len() as f64
    }

    fn heading(&self) -> Snapshot {
        let latest = || self.branches.iter().filter_map(|branch| branch.latest.as_ref());
        let is_estimated = |&column: &usize| latest().any(|part| part.is_estimated[column]);
        Snapshot {
            is_estimated: self.union.columns.iter().map(is_estimated).collect(),
            lucky: latest().map(|part| part.lucky).sum(),
            ..Snapshot::online(self.union.schema.clone())
        }
    }

    fn estimate(&self) -> Option<Snapshot> {
        let fresh = |branch: &Branch| {
            branch.task.as_ref().and_then(|task| task.estimate()).or_else(|| branch.snapshot())
        };
        let parts = self.branches.iter().map(fresh).collect::<Option<Vec<_>>>()?;
        self.is_estimating.then(|| unite(&self.union, &parts).ok())?
    }

    fn preview(&self, max_rows: usize) -> Result<Option<Preview>> {
        if self.union.is_estimated {
            return Ok(None);
        }
        let preview = self.sorter.preview(max_rows)?;
        Ok(Some(Preview { rows: result_columns(&self.union, &preview.rows)?, ..preview }))
    }
}
