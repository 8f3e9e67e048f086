//! What the conditions of WHERE and of CASE say of a range, as `x > 0` does for `1 / x`.

use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use dbo_estimator::Interval;

use super::{Ranges, literal_range};

/// What is known of the values of one expression, unless they are NULL.
pub(crate) struct Fact {
    subject: Expr,
    range: Interval,
    excludes_zero: bool,
}

impl Ranges<'_, '_> {
    /// Records the facts that follow if `condition` is true or, without `is_true`, if it is false
    /// or NULL.
    pub(crate) fn assume(&mut self, condition: &Expr, is_true: bool) {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return };
        if *op == if is_true { Operator::And } else { Operator::Or } {
            self.assume(left, is_true);
            self.assume(right, is_true);
            return;
        }
        let operator = if is_true { Some(*op) } else { op.negate() };
        let (subject, operator, limit) = match (literal_range(left), literal_range(right)) {
            (_, Some(limit)) => (left, operator, limit),
            (Some(limit), _) => (right, operator.and_then(|operator| operator.swap()), limit),
            _ => return,
        };
        // The literal may be NULL or NaN.
        if limit.low != limit.high {
            return;
        }
        let limit = limit.low;
        let all = Interval::EVERYTHING;
        let range = match operator {
            Some(Operator::Eq) => Interval { low: limit, high: limit },
            Some(Operator::NotEq) => all,
            Some(Operator::Lt) => Interval { high: limit.next_down(), ..all },
            Some(Operator::LtEq) => Interval { high: limit, ..all },
            Some(Operator::Gt) => Interval { low: limit.next_up(), ..all },
            Some(Operator::GtEq) => Interval { low: limit, ..all },
            _ => return,
        };
        let excludes_zero = operator == Some(Operator::NotEq) && limit == 0.0;
        self.facts.push(Fact {
            subject: self.without_casts(subject).clone(),
            range,
            excludes_zero,
        });
    }

    fn facts_on<'s>(&'s self, expr: &'s Expr) -> impl Iterator<Item = &'s Fact> {
        let subject = self.without_casts(expr);
        self.facts.iter().filter(move |fact| fact.subject == *subject)
    }

    /// The range that the conditions leave to `expr`.
    pub(crate) fn allowed(&self, expr: &Expr) -> Interval {
        self.facts_on(expr).fold(Interval::EVERYTHING, |range, fact| range.intersection(fact.range))
    }

    /// Whether `expr`, which has this `range`, can be zero despite the conditions and any NULLIF.
    pub(crate) fn may_be_zero(&self, expr: &Expr, range: Interval) -> bool {
        let is_guarded = match self.without_casts(expr) {
            Expr::ScalarFunction(call) if call.name() == "nullif" => {
                literal_range(&call.args[1]) == Some(Interval { low: 0.0, high: 0.0 })
            }
            _ => false,
        };
        range.contains(0.0) && !is_guarded && !self.facts_on(expr).any(|fact| fact.excludes_zero)
    }

    /// The range of a CASE. Each branch assumes that its own condition holds and the earlier ones
    /// do not.
    pub(crate) fn of_case(&mut self, case: &Case) -> Interval {
        let outer_facts = self.facts.len();
        let mut range = Interval::EMPTY;
        for (when, then) in &case.when_then_expr {
            let earlier_facts = self.facts.len();
            // After `CASE x`, a WHEN has a value and not a condition.
            let condition = case.expr.is_none().then_some(when);
            condition.iter().for_each(|condition| self.assume(condition, true));
            range = range.hull(self.of(then));
            self.facts.truncate(earlier_facts);
            condition.iter().for_each(|condition| self.assume(condition, false));
        }
        range = range.hull(self.of_any(case.else_expr.as_deref()));
        self.facts.truncate(outer_facts);
        range
    }
}
