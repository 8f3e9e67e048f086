//! A query whose result is its tuples, or some first of them, each of which is exact when it is found.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use dbo_common::error::Result;
use dbo_common::unplanned::Planned;

use super::{Groupwise, Joins, Source, Top, simplifier, simplify_all};
use crate::expr::{Compiler, Inputs, Scalar, Values};
use crate::groupwise::within;

pub(crate) struct RowPlan {
    pub inputs: Inputs,
    pub groupwise: Option<Groupwise>,
    pub joins: Joins,
    /// Those of the result, and then any that only the order needs.
    pub columns: Vec<Values>,
    pub order: Vec<(usize, SortOptions)>,
    /// With a limit, the first key of the order, if the streamed rows can be filtered on it. Its words are then the last column.
    pub leading_key: Option<Scalar>,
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
        let mut columns = simplify_all(&exprs, &simplifier)?
            .iter()
            .map(|expr| Values::new(expr, &mut compiler))
            .collect::<Result<Vec<_>>>()?;
        let leading_key = match order.first().filter(|_| top.fetch.is_some() && groupwise.is_none())
        {
            Some(&(key, options)) if inputs.used_by(&exprs[key]) == 1 << joins.streamed => {
                let scalar = compiler.infallible(&simplifier.simplify(exprs[key].clone())?)?;
                scalar.filter(|scalar| {
                    orders_by_words(scalar) && !(scalar.is_nullable && options.nulls_first)
                })
            }
            _ => None,
        };
        columns.extend(leading_key.clone().map(|key| Values::Words(key.into_words())));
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
            leading_key,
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

/// Apart from the two zeros. A NaN may have a word at either end.
fn orders_by_words(scalar: &Scalar) -> bool {
    match scalar.data_type {
        DataType::Float64 => [scalar.range.low, scalar.range.high]
            .iter()
            .all(|&word| !dbo_storage::float_from_word(word).is_nan()),
        ref other => {
            !other.is_floating()
                && (scalar.dictionary.is_none() || scalar.column_position().is_some())
        }
    }
}
