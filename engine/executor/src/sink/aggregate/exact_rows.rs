//! From exact groups to the rows of the result: HAVING, windows, the order and the limit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;
use dbo_kernels::batch::{batch_bytes, batch_of, concat_columns};

use super::{AggregateState, Groups};
use crate::memory::Budget;
use crate::plan::{Aggregation, Sort};
use crate::profile::Meter;
use crate::sink::Sorter;
use crate::snapshot::{exact_candidates, output_columns, qualified_rows, sort_keys, take_rows};

/// Turns finished groups, which may come in several lots, into the rows of the result.
pub(crate) struct ExactRows {
    aggregation: Arc<Aggregation>,
    budget: Budget,
    /// Whether groups that tie in the order go by their keys, as they did in the estimates.
    is_tidy: bool,
    /// Windows need all the groups at once, so those wait here.
    windowed: Vec<RecordBatch>,
    /// Sorts rows that have the columns of the groups and then the keys of the order. It is made
    /// when the first groups come.
    sorter: Option<Sorter>,
    meter: Meter,
}

impl ExactRows {
    pub fn new(state: &AggregateState, is_tidy: bool) -> Self {
        Self {
            aggregation: state.aggregation.clone(),
            budget: state.budget.clone(),
            is_tidy,
            windowed: Vec::new(),
            sorter: None,
            meter: state.stream.sink_meter.clone(),
        }
    }

    /// Takes groups to which no more tuples will come, and gives any rows of the result that are
    /// ready.
    pub fn push(&mut self, groups: &Groups, interrupt: Interrupt) -> Result<Vec<RecordBatch>> {
        self.meter.clone().time(|| {
            let aggregation = self.aggregation.clone();
            let mut candidates = exact_candidates(&aggregation, groups, self.is_tidy, interrupt)?;
            if groups.are_few() {
                candidates = vec![concat_columns(&aggregation.outputs.group_schema, &candidates)?];
            }
            if aggregation.outputs.windows.is_empty() {
                let rows =
                    candidates.iter().filter_map(|groups| self.sort(groups, interrupt).transpose());
                return rows.collect();
            }
            self.windowed.extend(candidates);
            match self.windowed.iter().map(batch_bytes).sum::<usize>() {
                bytes if self.budget.reservation().try_resize(2 * bytes) => Ok(Vec::new()),
                _ => {
                    Err(Error::OutOfMemory("it has a window function over too many groups".into()))
                }
            }
        })
    }

    /// The next rows of the result, after the last groups were pushed.
    pub fn next(&mut self, interrupt: Interrupt) -> Result<Option<RecordBatch>> {
        self.meter.clone().time(|| {
            if !self.windowed.is_empty() {
                let outputs = &self.aggregation.outputs;
                let groups =
                    concat_columns(&outputs.group_schema, &std::mem::take(&mut self.windowed))?;
                let (rows, qualified, _) = qualified_rows(outputs, &groups, false)?;
                if let ready @ Some(_) = self.sort(&take_rows(&rows, &qualified)?, interrupt)? {
                    return Ok(ready);
                }
            }
            let sorted = self.sorter.as_mut().map_or(Ok(None), |sorter| sorter.next(interrupt))?;
            sorted.map(|rows| self.output(&rows)).transpose()
        })
    }

    /// Hands `rows` to the sorter. If the result has no order, their output comes back at once.
    fn sort(&mut self, rows: &RecordBatch, interrupt: Interrupt) -> Result<Option<RecordBatch>> {
        let outputs = &self.aggregation.outputs;
        let (keys, options): (Vec<_>, Vec<_>) =
            sort_keys(&self.aggregation, rows, self.is_tidy)?.into_iter().unzip();
        let sorter = self.sorter.get_or_insert_with(|| {
            let key_fields =
                keys.iter().map(|key| Arc::new(Field::new("", key.data_type().clone(), true)));
            let fields: Vec<_> =
                rows.schema_ref().fields().iter().cloned().chain(key_fields).collect();
            let keys = (rows.num_columns()..).zip(options).collect();
            let sort = Sort { keys, skip: outputs.skip, fetch: outputs.fetch };
            Sorter::new(sort, Schema::new(fields).into(), &self.budget)
        });
        let columns = rows.columns().iter().cloned().chain(keys).collect();
        let ready = sorter.push(batch_of(sorter.schema(), columns, rows.num_rows())?, interrupt)?;
        sorter.keep_top_candidates()?;
        ready.map(|rows| self.output(&rows)).transpose()
    }

    /// The columns of the result are computed last, as a group outside the limit could make them
    /// fail.
    fn output(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        self.meter.count(|| rows.num_rows());
        output_columns(&self.aggregation.outputs, rows)
    }
}
