//! Questions about a bound expression that need no data.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Volatility};
use dbo_kernels::doubles;

/// The deepest expression that our kernels take. Compiling takes time in proportion to size times
/// depth.
const MAX_DEPTH: usize = 200;

/// Why our own kernels must leave `expr` to DataFusion's operators, if they must.
pub fn obstacle(expr: &Expr) -> Option<&'static str> {
    fn at_depth(expr: &Expr, depth: usize) -> Option<&'static str> {
        let depth = match expr {
            _ if depth > MAX_DEPTH => return Some("one of its expressions is too deep"),
            Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::SetComparison(_)
            | Expr::OuterReferenceColumn(..) => {
                return Some("it has a kind of subquery that only the exact engine runs");
            }
            Expr::GroupingSet(_) => return Some("it has ROLLUP, CUBE or GROUPING SETS"),
            Expr::HigherOrderFunction(_) | Expr::Placeholder(_) => {
                return Some("it has a lambda or a placeholder");
            }
            Expr::ScalarFunction(call)
                if call.func.signature().volatility == Volatility::Volatile =>
            {
                return Some("it calls a function whose value changes, such as random()");
            }
            // Chains of AND and OR are compiled as lists.
            Expr::BinaryExpr(binary) if binary.op.is_logic_operator() => depth,
            _ => depth + 1,
        };
        let mut found = None;
        let visited = expr.apply_children(|child| {
            found = found.or_else(|| at_depth(child, depth));
            Ok(TreeNodeRecursion::Continue)
        });
        visited.ok().and(found)
    }
    at_depth(expr, 0)
}

/// The value of a numeric literal, under any casts.
pub fn constant(expr: &Expr) -> Option<f64> {
    match expr {
        Expr::Literal(value, _) => doubles(&value.to_array().ok()?)?.iter().next()?,
        Expr::Cast(cast) if cast.field.data_type().is_floating() => constant(&cast.expr),
        _ => None,
    }
}

/// The `exprs` as SQL, for showing to a user.
pub fn list(exprs: &[Expr], separator: &str) -> String {
    let as_sql = |expr| {
        datafusion::sql::unparser::expr_to_sql(expr)
            .map_or_else(|_| expr.to_string(), |sql| sql.to_string())
    };
    exprs.iter().map(as_sql).collect::<Vec<_>>().join(separator)
}
