//! What a layer does with the groups of a slice.

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;

use super::Aggregates;
use super::window::{Windows, as_aggregate};
use crate::error::Result;
use crate::expr::{Compiler, Tuples};
use crate::online::{Grouping, dense_ids};
use crate::plan::{Planned, list};

pub(crate) struct Operation {
    grouping: Grouping,
    /// A computed input that has a row for each of the same groups already.
    pub grouped_as: Option<usize>,
    kind: Kind,
    /// The computed input that gets the results, and its columns.
    output: usize,
    schema: SchemaRef,
    /// For EXPLAIN.
    pub text: String,
}

enum Kind {
    /// One tuple is left of each group.
    Reduce(Aggregates),
    /// Each tuple gets the aggregates of its group.
    Annotate(Aggregates),
    Windows(Windows),
}

impl Operation {
    /// The tuples that come out must pass the `later` conditions.
    pub fn new(
        keys: &[Expr],
        calls: &[Expr],
        is_aggregate: bool,
        output: usize,
        later: &[Expr],
        compiler: &mut Compiler,
    ) -> Planned<Self> {
        let kind = match calls.iter().map(as_aggregate).collect::<Option<Vec<_>>>() {
            _ if is_aggregate => Kind::Reduce(Aggregates::new(calls, compiler)?),
            Some(aggregates) => Kind::Annotate(Aggregates::new(&aggregates, compiler)?),
            None => Kind::Windows(Windows::new(calls, output, later, compiler)?),
        };
        let input = &compiler.inputs.list[output];
        let text = match (is_aggregate, calls) {
            (true, []) => format!("{}: one tuple for each {}", input.name, list(keys, ", ")),
            (true, _) => {
                format!("{}: {} for each {}", input.name, list(calls, ", "), list(keys, ", "))
            }
            (false, _) => format!("{}: {}", input.name, list(calls, ", ")),
        };
        Ok(Self {
            schema: input.table.schema().clone(),
            grouping: Grouping::new(keys, Vec::new(), compiler)?,
            grouped_as: None,
            kind,
            output,
            text,
        })
    }

    /// Whether its output has one row for each group.
    pub fn has_row_per_group(&self) -> bool {
        !matches!(self.kind, Kind::Windows(_))
    }

    /// If it keeps only so many first tuples of each group: no others are needed of any part of one.
    pub fn kept(&self) -> Option<usize> {
        if let Kind::Windows(windows) = &self.kind { windows.kept } else { None }
    }

    /// The most tuples that it leaves of one of its groups.
    pub fn max_tuples(&self) -> Option<f64> {
        if matches!(self.kind, Kind::Reduce(_)) {
            Some(1.0)
        } else {
            self.kept().map(|kept| kept.max(1) as f64)
        }
    }

    pub fn apply(&self, tuples: Tuples) -> Result<Tuples> {
        let (ids, firsts) = match self.grouped_as.map(|input| tuples.row_list(input)) {
            Some(rows) => dense_ids(
                rows.iter().map(|&row| row as usize),
                rows.iter().max().map_or(0, |&last| last as usize + 1),
            ),
            None => self.grouping.ids(&tuples)?,
        };
        Ok(match &self.kind {
            Kind::Reduce(aggregates) => tuples.take(&firsts).extended(
                self.output,
                self.typed(aggregates.of_groups(&tuples, &ids, firsts.len())?)?,
            ),
            Kind::Annotate(aggregates) => {
                let columns = self.typed(aggregates.of_groups(&tuples, &ids, firsts.len())?)?;
                tuples.joined(self.output, ids).with_columns(self.output, columns)
            }
            Kind::Windows(windows) => {
                let (tuples, columns) = windows.apply(&tuples, &ids, firsts.len())?;
                tuples.extended(self.output, self.typed(columns)?)
            }
        })
    }

    fn typed(&self, columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        columns
            .iter()
            .zip(self.schema.fields())
            .map(|(values, field)| Ok(cast(values, field.data_type())?))
            .collect()
    }
}
