//! Building and rewriting logical expressions, as both the binder and the planner do.

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DataFusionError, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, binary_expr, lit, when};
use dbo_common::error::{Error, Result};

/// Replaces each column of `schema` by the expression at its position. Outer references stay.
pub fn inline(expr: &Expr, schema: &DFSchema, columns: &[Expr]) -> Result<Expr> {
    let replace = |part| match part {
        Expr::Column(name) => Ok(Transformed::yes(
            columns[schema.index_of_column(&name)?].clone().unalias_nested().data,
        )),
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        other => Ok(Transformed::no(other)),
    };
    Ok(expr.clone().transform_up(replace).data()?)
}

/// The type of `expr`, in time that is linear in its size. DataFusion writes out the name of each
/// argument of a function to find its type, so here a typed variable stands in for the argument.
pub fn type_of(expr: &Expr, schema: &DFSchema) -> Result<DataType> {
    let stand_in = |operand: &Expr| -> Result<Expr> {
        Ok(match operand {
            Expr::Literal(..) | Expr::Column(_) => operand.clone(),
            _ => {
                let field = Field::new("", type_of(operand, schema)?, true);
                Expr::ScalarVariable(field.into(), Vec::new())
            }
        })
    };
    let shallow = match expr {
        Expr::ScalarFunction(call) => {
            call.func.call(call.args.iter().map(stand_in).collect::<Result<_>>()?)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            binary_expr(stand_in(left)?, *op, stand_in(right)?)
        }
        Expr::Case(case) => {
            let results = case.when_then_expr.iter();
            let branches =
                results.map(|(_, result)| Ok((lit(true).into(), stand_in(result)?.into())));
            let otherwise = case.else_expr.as_deref().map(stand_in).transpose()?;
            Expr::Case(Case::new(None, branches.collect::<Result<_>>()?, otherwise.map(Box::new)))
        }
        _ => return Ok(expr.get_type(schema)?),
    };
    Ok(shallow.get_type(schema)?)
}

/// The expression as a subquery would write it. Columns that are not of `schema` stay as they are.
pub fn as_outer(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let to_outer = |part| match &part {
        Expr::Column(name) if let Ok(field) = schema.qualified_field_from_column(name) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field.1.clone(), field.into())))
        }
        _ => Ok(Transformed::no(part)),
    };
    Ok(expr.transform_up(to_outer).data()?)
}

/// Replaces NULL in `column`, which holds the results of the aggregate `call`, by the result of
/// that call on no rows.
pub fn or_empty(column: Expr, call: &Expr, schema: &DFSchema) -> Result<Expr> {
    let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
        return Ok(column);
    };
    let empty = call.func.default_value(&column.get_type(schema)?)?;
    Ok(if empty.is_null() {
        column
    } else {
        when(column.clone().is_null(), lit(empty)).otherwise(column)?
    })
}

/// IS NOT DISTINCT FROM, as equalities that can be the keys of any join. `a` is of `schema`.
pub fn same(a: Expr, b: Expr, schema: &DFSchema) -> Result<Expr> {
    let data_type = a.get_type(schema)?;
    let is_nullable = a.nullable(schema)?;
    if !is_nullable {
        return Ok(a.eq(b));
    }
    let filler = lit(ScalarValue::new_default(&data_type)?);
    let filled = |side: &Expr| when(side.clone().is_null(), filler.clone()).otherwise(side.clone());
    Ok(filled(&a)?.eq(filled(&b)?).and(a.is_null().eq(b.is_null())))
}

/// Runs a rewrite of DataFusion's kind with a `step` whose errors are of our own.
pub fn rewriting<T, Done, E: From<DataFusionError>>(
    mut step: impl FnMut(T) -> Result<Transformed<T>, E>,
    rewrite: impl FnOnce(
        &mut dyn FnMut(T) -> Result<Transformed<T>, DataFusionError>,
    ) -> Result<Done, DataFusionError>,
) -> Result<Done, E> {
    let mut failure = None;
    let done = rewrite(&mut |node| {
        step(node).map_err(|error| {
            failure = Some(error);
            Error::Cancelled.into()
        })
    });
    failure.map_or_else(|| Ok(done?), Err)
}
