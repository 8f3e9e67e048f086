//! Questions about a bound expression that need no data.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;

use super::{Compiler, decimal_scale};

/// Strips a cast that only makes room for a sum, as our sums are exact without it.
pub fn without_widening<'a>(
    expr: &'a Expr,
    gives_double: bool,
    compiler: &Compiler,
) -> Result<&'a Expr> {
    let Expr::Cast(widening) = expr else { return Ok(expr) };
    let source = compiler.data_type(&widening.expr)?;
    let is_needless = match (&source, widening.field.data_type()) {
        (DataType::Decimal128(digits, scale), DataType::Decimal256(wider, same)) => {
            wider >= digits && same == scale
        }
        (_, DataType::Decimal128(20.., 0)) => {
            source.is_integer() && decimal_scale(&source).is_some()
        }
        (_, DataType::Float64) => gives_double && decimal_scale(&source).is_some(),
        _ => false,
    };
    Ok(if is_needless { &widening.expr } else { expr })
}
