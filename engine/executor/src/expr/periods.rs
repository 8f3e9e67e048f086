//! Expressions that depend on a timestamp only through its day, hour or minute.
//!
//! Such periods are few, so the expression can be a lookup table over them. It then runs on words,
//! and a zone's range of times gives the range of its values.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use dbo_storage::UTC;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

/// The words in a second, for a timestamp whose days begin at multiples of a day.
pub(super) fn words_per_second(data_type: &DataType) -> Option<i64> {
    let DataType::Timestamp(unit, zone) = data_type else { return None };
    zone.as_deref().is_none_or(|zone| zone == UTC).then_some(match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    })
}

/// The seconds of the longest period within which `expr` is the same for all values of `column`.
pub(super) fn period_seconds(expr: &Expr, column: &Column) -> Option<i64> {
    let is_column = |expr: &Expr| expr.try_as_col() == Some(column);
    let mut shortest = Some(DAY);
    let visit = |node: &Expr| {
        let period = match node {
            Expr::Cast(cast) if is_column(&cast.expr) => {
                (*cast.field.data_type() == DataType::Date32).then_some(DAY)
            }
            Expr::ScalarFunction(call) if call.args.iter().any(is_column) => {
                match (call.name(), call.args[0].as_literal().and_then(|part| part.try_as_str()?)) {
                    ("date_trunc" | "date_part", Some(part)) => period_of_part(part),
                    _ => None,
                }
            }
            _ if is_column(node) => None,
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        shortest = shortest.zip(period).map(|(a, b)| a.min(b));
        Ok(TreeNodeRecursion::Jump)
    };
    expr.apply(visit).ok().and(shortest)
}

/// The period within which a part of a time does not change.
fn period_of_part(part: &str) -> Option<i64> {
    match part.trim_matches(['\'', '"']).to_lowercase().as_str() {
        "year" | "isoyear" | "quarter" | "month" | "week" | "day" | "dow" | "isodow" | "doy" => {
            Some(DAY)
        }
        "hour" => Some(HOUR),
        "minute" => Some(MINUTE),
        _ => None,
    }
}
