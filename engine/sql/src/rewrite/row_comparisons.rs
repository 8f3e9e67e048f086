//! Comparisons of rows such as `(a, b) < (2, 30)`, spelled out field by field. As in standard SQL,
//! one is NULL if its outcome hangs on a NULL; Arrow would put NULLs in an order.

use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, visit_expressions};

/// The most parts in one field of a row that is compared. Fields are copied when a comparison is
/// spelled out, so comparisons that are nested in fields double at each level.
pub(super) const MAX_FIELD_PARTS: usize = 1000;

/// Whether `expr` compares a row with a field of more than [`MAX_FIELD_PARTS`].
pub(super) fn has_large_field(expr: &Expr) -> bool {
    let rows = match expr {
        Expr::BinaryOp { left, right, .. } => [fields(left), fields(right)],
        Expr::InList { expr: sought, .. } => [fields(sought), None],
        _ => return false,
    };
    rows.into_iter().flatten().flatten().any(|field| {
        let mut parts = 0;
        let counted = visit_expressions(field, |_| {
            parts += 1;
            if parts > MAX_FIELD_PARTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        counted.is_break()
    })
}

/// The comparison field by field, if `expr` compares rows of the same length.
pub(crate) fn spelled_out(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::BinaryOp { left, op, right } => compare(fields(left)?, op, fields(right)?),
        Expr::InList { expr: sought, list, negated } => {
            let sought = fields(sought)?;
            let tests = list.iter().map(|row| compare(sought, &BinaryOperator::Eq, fields(row)?));
            let any = balanced(&tests.collect::<Option<Vec<_>>>()?, &BinaryOperator::Or)?;
            Some(if *negated {
                Expr::UnaryOp { op: UnaryOperator::Not, expr: any.into() }
            } else {
                any
            })
        }
        _ => None,
    }
}

fn fields(row: &Expr) -> Option<&[Expr]> {
    match row {
        Expr::Tuple(fields) => Some(fields),
        Expr::Nested(inner) => fields(inner),
        _ => None,
    }
}

fn binary(left: Expr, op: &BinaryOperator, right: Expr) -> Expr {
    let plain = Expr::BinaryOp { left: left.into(), op: op.clone(), right: right.into() };
    spelled_out(&plain).unwrap_or(plain)
}

/// Joins the `terms` in a tree that is no deeper than it must be.
fn balanced(terms: &[Expr], op: &BinaryOperator) -> Option<Expr> {
    if terms.len() < 2 {
        return terms.first().cloned();
    }
    let (first, second) = terms.split_at(terms.len() / 2);
    Some(binary(balanced(first, op)?, op, balanced(second, op)?))
}

fn compare(left: &[Expr], op: &BinaryOperator, right: &[Expr]) -> Option<Expr> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    if left.len() != right.len() {
        return None;
    }
    let mut pairs = left.iter().zip(right).map(|(a, b)| move |op| binary(a.clone(), op, b.clone()));
    let strict = match op {
        Eq | NotEq => {
            return balanced(
                &pairs.map(|pair| pair(op)).collect::<Vec<_>>(),
                if *op == Eq { &And } else { &Or },
            );
        }
        Lt | LtEq => &Lt,
        Gt | GtEq => &Gt,
        _ => return None,
    };
    let last = pairs.next_back()?(op);
    Some(pairs.rfold(last, |later, pair| binary(pair(strict), &Or, binary(pair(&Eq), &And, later))))
}
