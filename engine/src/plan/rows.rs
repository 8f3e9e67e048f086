//! A query whose result is its tuples, or some first of them, each of which is exact when it is found.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::DFSchema;

use super::{Groupwise, Joins, Planned, Source, Top, simplifier, simplify_all};
use crate::error::Result;
use crate::expr::{Compiler, Inputs, Values};
use crate::groupwise::within;

pub(crate) struct RowPlan {
    pub inputs: Inputs,
    pub groupwise: Option<Groupwise>,
    pub joins: Joins,
    /// Those of the result, and then any that only the order needs.
    pub columns: Vec<Values>,
    pub order: Vec<(usize, SortOptions)>,
    pub skip: usize,
    pub fetch: Option<usize>,
    pub schema: SchemaRef,
}

impl RowPlan {
    /// The source has the conditions of `top` already.
    pub fn new(source: &Source, top: &Top, result: &DFSchema) -> Planned<Self> {
        let inputs = Inputs::new(source.body.inputs.clone())?;
        let simplifier = simplifier(&inputs.schema, source.state);
        let mut compiler = Compiler::new(&inputs, source.state.execution_props());
        let (groupwise, joins) = source.compile(&[], &simplifier, &mut compiler)?;

        let (mut exprs, mut order) = (source.body.resolve_all(&top.columns)?, Vec::new());
        let wanted = within(&top.order_in(&source.body)?, &[]);
        // Joins may hand their tuples on in any order.
        let is_given = groupwise.as_ref().is_some_and(|groupwise| groupwise.key.is_ordered)
            && joins.steps.is_empty()
            && source
                .body
                .layers
                .last()
                .is_some_and(|last| within(&last.order, &[]).starts_with(&wanted));
        for (expr, options) in wanted.into_iter().filter(|_| !is_given) {
            let position = exprs.iter().position(|column| *column == expr).unwrap_or(exprs.len());
            exprs.extend((position == exprs.len()).then_some(expr));
            order.push((position, options));
        }
        let columns = simplify_all(&exprs, &simplifier)?
            .iter()
            .map(|expr| Values::new(expr, &mut compiler))
            .collect::<Result<Vec<_>>>()?;
        let fields = columns
            .iter()
            .zip(result.fields())
            .map(|(column, field)| Ok(Field::new(field.name(), column.data_type()?, true)));
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        Ok(Self {
            groupwise,
            joins,
            columns,
            order,
            skip: top.skip,
            fetch: top.fetch,
            schema,
            inputs,
        })
    }

    /// How many of the first rows the result can take from.
    pub fn leaders(&self) -> usize {
        self.fetch.map_or(usize::MAX, |fetch| fetch.saturating_add(self.skip))
    }
}
