//! The sink that keeps the rows of a subquery for the queries that depend on it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use dbo_common::error::Result;
use dbo_kernels::batch::batch_bytes;
use dbo_storage::{LoadOptions, ScratchTable};

use crate::context::{QueryContext, Resolved};
use crate::memory::Reservation;
use crate::plan::{Form, Materialise};
use crate::profile::{Meter, Operator};
use crate::snapshot::cast_to;

pub(crate) struct MaterialiseSink<'a> {
    node: &'a Materialise,
    /// It is made when the form is a table.
    table: Option<ScratchTable>,
    values: Vec<ScalarValue>,
    /// The table shuffles its rows on disk once it has so many bytes of them.
    max_bytes: usize,
    reservation: Reservation,
    meter: Meter,
}

impl<'a> MaterialiseSink<'a> {
    pub fn new(node: &'a Arc<Materialise>, context: &QueryContext) -> Self {
        let budget = &context.budget;
        let max_bytes = budget.partition_bytes();
        let table = match &node.form {
            Form::Table { empty, .. } => {
                let options = LoadOptions { seed: 0, memory_bytes: max_bytes };
                Some(ScratchTable::new(&budget.spill_directory, empty.schema().clone(), options))
            }
            Form::Values => None,
        };
        let meter = context.profile.meters(node).of(Operator::Sink);
        Self {
            node,
            table,
            values: Vec::new(),
            max_bytes,
            reservation: budget.reservation(),
            meter,
        }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        self.meter.count(|| batch.num_rows());
        let (Some(table), Form::Table { empty, .. }) = (&mut self.table, &self.node.form) else {
            for row in 0..batch.num_rows() {
                self.values.push(ScalarValue::try_from_array(batch.column(0), row)?);
            }
            return Ok(());
        };
        self.reservation.resize(self.max_bytes.min(self.reservation.bytes() + batch_bytes(batch)));
        self.meter.time(|| Ok(table.push(&cast_to(empty.schema(), batch)?)?))
    }

    pub fn finish(self) -> Result<Resolved> {
        let (Some(table), Form::Table { empty, key }) = (self.table, &self.node.form) else {
            return Ok(Resolved::Values(self.values));
        };
        self.meter.time(|| Ok(Resolved::Table(table.finish(empty.name(), *key)?.into())))
    }
}
