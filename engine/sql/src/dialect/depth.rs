//! Keeping deep expressions cheap for DataFusion.
//!
//! It keeps neither the name nor the type of a part, and works both out from the leaves each time
//! that it needs them. Binding and coercion need them for every part, which takes cubic time in the
//! depth. So every few levels an operand gets a *digest*, an alias with a short name, and then a
//! cast to its own type. Both are gone after coercion.

use std::hash::{DefaultHasher, Hash, Hasher};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

/// This starts the name of each digest. Its first character takes no room where a name is shown.
const DIGEST: &str = "\u{2061}...";
const LEVELS_PER_DIGEST: usize = 16;

fn is_digest(alias: &Alias) -> bool {
    alias.name.starts_with(DIGEST)
}

/// Whether `expr` goes down so many `levels` without a digest.
fn is_deep(expr: &Expr, levels: usize) -> bool {
    if matches!(expr, Expr::Alias(alias) if is_digest(alias)) {
        return false;
    }
    let stop_if_deep = |operand: &Expr| match is_deep(operand, levels - 1) {
        true => Ok(TreeNodeRecursion::Stop),
        false => Ok(TreeNodeRecursion::Continue),
    };
    levels == 0 || matches!(expr.apply_children(stop_if_deep), Ok(TreeNodeRecursion::Stop))
}

/// Gives a deep operand a digest while it is bound. Equal operands get equal names.
pub(super) fn add_digest(operand: &mut Expr) {
    if is_deep(operand, LEVELS_PER_DIGEST) {
        let mut hasher = DefaultHasher::new();
        operand.schema_name().to_string().hash(&mut hasher);
        *operand = std::mem::take(operand).alias(format!("{DIGEST}{:x}", hasher.finish()));
    }
}

/// Casts a chain of operators under a digest to its own type, where coercion can then read that
/// off.
pub(super) fn note_type(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::Alias(alias) = &mut expr
        && is_digest(alias)
        && matches!(*alias.expr, Expr::BinaryExpr(_))
        && let Ok(data_type) = alias.expr.get_type(schema)
    {
        *alias.expr = cast(std::mem::take(&mut *alias.expr), data_type);
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

/// Takes off a digest, and the cast of [`note_type`] under it.
pub(super) fn remove_digest(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::Alias(alias) if is_digest(&alias) => Transformed::yes(match *alias.expr {
            Expr::Cast(own) if own.expr.get_type(schema)? == *own.field.data_type() => *own.expr,
            other => other,
        }),
        other => Transformed::no(other),
    })
}
