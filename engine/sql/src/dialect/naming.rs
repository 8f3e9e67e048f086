//! Names that tell expressions apart while a query is bound.
//!
//! DataFusion names the columns of keys, aggregates and windows by their text, but leaves out
//! brackets and casts. So `(a + b) * c` and `a + b * c` would be one column. Each such part gets an
//! alias that shows them, which is taken off again once the columns have their names.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, Operator, TryCast};

/// This character starts each such alias, and takes no room where a name is shown.
const MARK: &str = "\u{2060}";

/// Shows the brackets that an operand of `operator` needs.
pub(super) fn show_brackets(operand: &mut Expr, operator: Option<Operator>, is_right: bool) {
    let needs_them = match (&*operand, operator) {
        (Expr::BinaryExpr(inner), Some(outer)) => {
            inner.op.precedence() < outer.precedence() + u8::from(is_right)
        }
        (Expr::BinaryExpr(_), None) | (Expr::Not(_), _) => true,
        _ => false,
    };
    if needs_them {
        let name = format!("{MARK}({})", operand.schema_name());
        *operand = std::mem::take(operand).alias(name);
    }
}

/// Tells a division of integers from one of doubles, whose casts are not shown.
pub(super) fn show_truncation(quotient: Expr) -> Expr {
    let name = format!("{MARK}trunc({})", quotient.schema_name());
    quotient.alias(name)
}

pub(super) fn show_cast(cast: Expr) -> Expr {
    let (kind, operand, field) = match &cast {
        Expr::Cast(Cast { expr, field }) => ("CAST", expr, field),
        Expr::TryCast(TryCast { expr, field }) => ("TRY_CAST", expr, field),
        _ => return cast,
    };
    let name = format!("{MARK}{kind}({} AS {})", operand.schema_name(), field.data_type());
    cast.alias(name)
}

pub(super) fn take_off(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::Alias(alias) if alias.name.starts_with(MARK) => Transformed::yes(*alias.expr),
        other => Transformed::no(other),
    })
}
