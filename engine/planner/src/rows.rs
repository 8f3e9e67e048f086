//! Compiling a row query, whose result is its tuples or the first few of them. Each row is exact as
//! soon as it is found.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use dbo_common::error::Result;
use dbo_executor::expr::{Compiler, Inputs, Scalar, Values};
use dbo_executor::operator::gapply::within;
use dbo_executor::plan::{Pipeline, Planned, RowOutput, Sink, Sort};

use crate::flatten::{Top, simplifier, simplify_all};
use crate::source::{SourceSpec, pipeline};

/// Compiles the pipeline of a row query. The caller has already added the filters of `top` to the
/// `source`.
pub(crate) fn row_pipeline(source: &SourceSpec, top: &Top, result: &DFSchema) -> Planned<Pipeline> {
    let inputs = Arc::new(Inputs::new(source.body.inputs.clone())?);
    let simplifier = simplifier(&inputs.schema, source.state);
    let mut compiler = Compiler::new(&inputs, source.state.execution_props());
    let (gapply, joins) = source.compile(&[], &simplifier, &mut compiler)?;

    let mut exprs = source.body.resolve_all(&top.columns)?;
    let mut order = Vec::new();
    let wanted = within(&top.order_in(&source.body)?, &[]);
    // No sort is needed if the last stage leaves the wanted order and no join follows it. A join
    // may hand its tuples on in any order.
    let is_presorted = gapply.as_ref().is_some_and(|gapply| gapply.key.is_ordered)
        && joins.steps.is_empty()
        && source
            .body
            .stages
            .last()
            .is_some_and(|last| within(&last.order, &[]).starts_with(&wanted));
    for (expr, options) in wanted.into_iter().filter(|_| !is_presorted) {
        let position = exprs.iter().position(|column| *column == expr).unwrap_or(exprs.len());
        exprs.extend((position == exprs.len()).then_some(expr));
        order.push((position, options));
    }
    let mut columns = simplify_all(&exprs, &simplifier)?
        .iter()
        .map(|expr| Values::new(expr, &mut compiler))
        .collect::<Result<Vec<_>>>()?;
    let threshold_key = match order.first().filter(|_| top.fetch.is_some() && gapply.is_none()) {
        Some(&(key, options)) if inputs.used_by(&exprs[key]) == 1 << joins.streamed => {
            let scalar = compiler.infallible(&simplifier.simplify(exprs[key].clone())?)?;
            scalar.filter(|scalar| {
                orders_by_words(scalar) && !(scalar.is_nullable && options.nulls_first)
            })
        }
        _ => None,
    };
    columns.extend(threshold_key.clone().map(|key| Values::Words(key.into_words())));
    let names =
        result.fields().iter().map(|field| field.name().as_str()).chain(std::iter::repeat(""));
    let fields = columns
        .iter()
        .zip(names)
        .map(|(column, name)| Ok(Field::new(name, column.data_type()?, true)));
    let fields = fields.collect::<Result<Vec<_>>>()?;
    let output = RowOutput {
        schema: Arc::new(Schema::new(fields[..result.fields().len()].to_vec())),
        column_schema: Arc::new(Schema::new(fields)),
        sort: Sort { keys: order, skip: top.skip, fetch: top.fetch },
        threshold_key,
        columns,
    };
    let sink_columns = inputs.columns_of(&exprs);
    Ok(pipeline(inputs, gapply, joins, Sink::Rows(output.into()), sink_columns)?)
}

/// Whether the words of `scalar` order as its values do, except that 0.0 and -0.0 have different
/// words. A range that reaches NaN fails, as a NaN may have a word at either end.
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
