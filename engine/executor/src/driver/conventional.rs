//! The task that waits for the rows of DataFusion.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use dbo_common::error::Result;

use super::dependencies::ApplyWatch;
use super::{Demand, Outcome, Snapshots, Task};
use crate::context::QueryContext;
use crate::conventional::{ConventionalRun, Polled};
use crate::plan::Conventional;
use crate::profile::{Meter, Operator};
use crate::snapshot::{Engine, Snapshot};

pub(super) struct ConventionalTask {
    run: ConventionalRun,
    /// The schema of the logical plan, until a batch has brought the one that DataFusion gives.
    schema: SchemaRef,
    applies: ApplyWatch,
    meter: Meter,
}

impl ConventionalTask {
    pub fn new(
        node: &Arc<Conventional>,
        snapshots: Snapshots,
        context: &Arc<QueryContext>,
    ) -> Result<Self> {
        // Rows that are stored or written keep the order of their file or list.
        let keeps_order = snapshots == Snapshots::ExactOnly;
        Ok(Self {
            run: ConventionalRun::start(node.query.clone(), keeps_order, context)?,
            schema: node.query.schema().inner().clone(),
            applies: ApplyWatch::new(context),
            meter: context.profile.meters(node).of(Operator::Sink),
        })
    }
}

impl Task for ConventionalTask {
    fn advance(&mut self, demand: Demand) -> Result<Outcome> {
        demand.interrupt.check()?;
        // DataFusion tells no progress, so as much is taken to be left as was done.
        self.applies.decorrelate_if_due(0.5, 0.5, demand.interrupt)?;
        Ok(match self.meter.time(|| self.run.poll())? {
            Polled::Pending => Outcome::Worked,
            Polled::Rows(batch) => {
                self.meter.count(|| batch.num_rows());
                self.schema = batch.schema();
                Outcome::Rows(vec![batch])
            }
            Polled::Done => Outcome::Done,
        })
    }

    fn progress(&self) -> f64 {
        0.0
    }

    fn heading(&self) -> Snapshot {
        Snapshot { engine: Engine::Exact, ..Snapshot::online(self.schema.clone()) }
    }
}
