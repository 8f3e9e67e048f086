//! The values that one key could have: from a small joined table, from the few values of its
//! column, from the periods that a timestamp spans, or from its range.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampSecondArray};
use arrow::compute::{cast, filter_record_batch, or_kleene};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use dbo_executor::expr::{Columns, Tuples, calls_subquery};
use dbo_sql::dialect::{arithmetic_parts, physical};
use dbo_sql::evaluate::evaluate;
use dbo_sql::inspect::constant;
use dbo_storage::{SECONDS_PER_DAY, array_to_words, words_to_array};

use super::{Combinations, Lister, MAX_VALUES};
use crate::ranges::{is_utc, period_seconds, text_of};

/// Whether `condition` keeps the values of a column on one side of a constant.
fn is_limit(condition: &Expr) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};
    matches!(condition, Expr::BinaryExpr(BinaryExpr { left, op: Lt | LtEq | Gt | GtEq, right })
        if matches!((&**left, &**right), (Expr::Column(_), Expr::Literal(..))))
}

impl Lister<'_, '_> {
    /// Lists the values of the key at `first`, together with those of any keys on the same table or
    /// column.
    pub(super) fn combinations(&mut self, first: usize, keys: &[Expr]) -> Option<Combinations> {
        self.of_joined_rows(first, keys).or_else(|| self.of_column(first, keys)).or_else(|| {
            let values = self.of_branches(&keys[first]).or_else(|| self.of_range(&keys[first]))?;
            Some(Combinations { positions: vec![first], columns: vec![values] })
        })
    }

    /// Lists the values that the keys on a small joined table have in the rows that pass its
    /// filter.
    fn of_joined_rows(&self, first: usize, keys: &[Expr]) -> Option<Combinations> {
        let compiler = &self.ranges.compiler;
        let used = self.ranges.compiler.inputs.used_by(&keys[first]);
        let step =
            self.joins.steps.iter().find(|step| used == 1 << step.input && !step.is_optional)?;
        let is_cheap = step.table.rows() as usize <= MAX_VALUES
            && !self.joins.filter_exprs[step.input].iter().chain(keys).any(calls_subquery);
        let all = is_cheap.then(|| Tuples::range(step.input, 0..step.table.rows()))?;
        let rows = self.joins.filters[step.input].apply(all).ok()?;
        let positions: Vec<_> =
            (0..keys.len()).filter(|&key| compiler.inputs.used_by(&keys[key]) == used).collect();
        let columns =
            positions.iter().map(|&key| compiler.fallback(&keys[key]).ok()?.evaluate(&rows).ok());
        Some(Combinations { columns: columns.collect::<Option<_>>()?, positions })
    }

    /// Lists the values of the keys that are functions of one stored column, by evaluating them on
    /// every value of that column.
    fn of_column(&mut self, first: usize, keys: &[Expr]) -> Option<Combinations> {
        let inputs = self.ranges.compiler.inputs;
        let names = keys[first].column_refs();
        let column = Expr::Column((*names.iter().next()?).clone());
        let is_of_column = |expr: &Expr| expr.column_refs() == names && !calls_subquery(expr);
        if names.len() > 1 || inputs.is_computed(&column) || !is_of_column(&keys[first]) {
            return None;
        }
        let positions: Vec<_> = (0..keys.len()).filter(|&key| is_of_column(&keys[key])).collect();
        let schema = Columns::of(&column, inputs).ok()?.schema;
        let properties = self.ranges.compiler.properties;
        let batch = |values| RecordBatch::try_new(schema.inner().clone(), vec![values]).ok();
        let values_of = |expr, rows: &RecordBatch| {
            evaluate(&physical(expr, &schema, properties).ok()?, rows).ok()
        };
        let conditions =
            self.ranges.origins.conditions.iter().filter(|condition| is_of_column(condition));
        let mut conditions: Vec<_> = conditions.cloned().collect();
        // Each row stands for all the values from its entry in `firsts` to its entry in `lasts`.
        let [firsts, lasts] = match self.values_of(&column) {
            Some(values) => [values.clone(), values],
            None => {
                // If a comparison with a constant holds anywhere in a period, it holds at one of
                // the period's ends.
                conditions.retain(|condition| {
                    is_limit(condition) || self.period_of(condition, &column) > 0.0
                });
                let periodic = positions
                    .iter()
                    .map(|&key| &keys[key])
                    .chain(conditions.iter().filter(|condition| !is_limit(condition)));
                let period = periodic
                    .map(|expr| self.period_of(expr, &column))
                    .fold(SECONDS_PER_DAY, f64::min);
                self.periods_of(&column, period as i64)?
            }
        };
        let [mut rows, mut lasts] = [batch(firsts)?, batch(lasts)?];
        for condition in &conditions {
            let [first, last] = [values_of(condition, &rows)?, values_of(condition, &lasts)?];
            let passes = or_kleene(first.as_boolean_opt()?, last.as_boolean_opt()?).ok()?;
            (rows, lasts) = (
                filter_record_batch(&rows, &passes).ok()?,
                filter_record_batch(&lasts, &passes).ok()?,
            );
        }
        let columns = positions.iter().map(|&key| values_of(&keys[key], &rows));
        Some(Combinations { columns: columns.collect::<Option<_>>()?, positions })
    }

    /// Lists the values that `column` could have outside the head, if they are few.
    fn values_of(&mut self, column: &Expr) -> Option<ArrayRef> {
        let scalar = self.ranges.compiler.infallible(column).ok()??;
        let sampled = scalar.column_of(self.sampled);
        let words = sampled
            .and_then(|stored| stored.body_range())
            .unwrap_or(scalar.range.low..=scalar.range.high);
        if words.end().abs_diff(*words.start()) >= MAX_VALUES as u64 {
            return None;
        }
        let words = words.map(Some).chain(scalar.is_nullable.then_some(None));
        scalar
            .decode(
                &words
                    .filter(|&word| !sampled.is_some_and(|stored| stored.is_only_in_head(word)))
                    .collect(),
            )
            .ok()
    }

    /// The length in seconds of the period, such as an hour or a day, throughout which `expr` has
    /// one value. It is 0 if `expr` uses the timestamps in `column` in any other way.
    fn period_of(&self, expr: &Expr, column: &Expr) -> f64 {
        let is_column = |time| self.ranges.without_casts(time) == column;
        match expr {
            Expr::Column(_) => 0.0,
            Expr::Cast(cast)
                if is_column(&cast.expr) && *cast.field.data_type() == DataType::Date32 =>
            {
                SECONDS_PER_DAY
            }
            Expr::ScalarFunction(call)
                if let ("date_trunc" | "date_part", [part, time]) =
                    (call.name(), &call.args[..])
                    && is_column(time) =>
            {
                text_of(part).and_then(|part| period_seconds(&part)).unwrap_or(0.0)
            }
            Expr::ScalarFunction(call)
                if let ("to_char", [time, format]) = (call.name(), &call.args[..])
                    && is_column(time) =>
            {
                let is_of_date = |format: &str| {
                    format.split('%').skip(1).all(|field| {
                        field.starts_with(['Y', 'y', 'm', 'b', 'B', 'd', 'a', 'A', 'F'])
                    })
                };
                if format
                    .as_literal()
                    .and_then(|format| format.try_as_str()?)
                    .is_some_and(is_of_date)
                {
                    SECONDS_PER_DAY
                } else {
                    0.0
                }
            }
            _ => {
                let mut period = f64::INFINITY;
                let _ = expr.apply_children(|child| {
                    period = period.min(self.period_of(child, column));
                    Ok(TreeNodeRecursion::Continue)
                });
                period
            }
        }
    }

    /// Cuts the range of `column` into periods of `period` seconds, and returns the first and last
    /// timestamp of each.
    fn periods_of(&mut self, column: &Expr, period: i64) -> Option<[ArrayRef; 2]> {
        let data_type = self.ranges.compiler.data_type(column).ok()?;
        let is_fit =
            matches!(data_type, DataType::Timestamp(..)) && is_utc(&data_type) && period > 0;
        let range = is_fit.then(|| self.ranges.of_tuples(column, self.sampled).body)?;
        let [first, last] =
            [range.low, range.high].map(|seconds| (seconds.floor() as i64).div_euclid(period));
        let starts_of = |later: i64| {
            let numbers =
                self.listed(first.checked_add(later)?, last.checked_add(later)?, column)?;
            let seconds: TimestampSecondArray =
                numbers.map(|number| Some(number? * period)).collect();
            cast(&seconds, &data_type).ok()
        };
        let lasts = array_to_words(&starts_of(1)?).ok()?.unary(|next| next.saturating_sub(1));
        Some([starts_of(0)?, words_to_array(&lasts, &data_type).ok()?])
    }

    /// Lists the values of a key that is a constant, or a CASE that chooses among constants.
    fn of_branches(&self, key: &Expr) -> Option<ArrayRef> {
        let null = ScalarValue::try_from(self.ranges.compiler.data_type(key).ok()?).ok()?;
        let branches = match key {
            Expr::Case(case) => case
                .when_then_expr
                .iter()
                .map(|(_, then)| Some(&**then))
                .chain([case.else_expr.as_deref()])
                .collect(),
            _ => vec![Some(key)],
        };
        let values = branches
            .into_iter()
            .map(|branch| branch.map_or(Some(&null), Expr::as_literal).cloned());
        ScalarValue::iter_to_array(values.collect::<Option<Vec<_>>>()?).ok()
    }

    /// Lists every value in the range of a key that gives whole numbers or booleans.
    fn of_range(&mut self, key: &Expr) -> Option<ArrayRef> {
        let data_type = self.ranges.compiler.data_type(key).ok()?;
        let is_integral = data_type.is_integer()
            || data_type == DataType::Boolean
            || matches!(key, Expr::ScalarFunction(call)
                if matches!((call.name(), call.args.len()),
                    ("floor" | "ceil" | "round" | "trunc", 1)));
        let range = is_integral.then(|| self.ranges.of_tuples(key, self.sampled).body)?;
        let values: Int64Array =
            self.listed(range.low.ceil() as i64, range.high.floor() as i64, key)?.collect();
        Some(Arc::new(values))
    }

    /// Lists the numbers from `first` to `last` if they are few, and then NULL if `expr` can be
    /// NULL.
    fn listed(
        &self,
        first: i64,
        last: i64,
        expr: &Expr,
    ) -> Option<impl Iterator<Item = Option<i64>> + use<>> {
        (last.saturating_sub(first) < MAX_VALUES as i64)
            .then(|| (first..=last).map(Some).chain(self.may_be_null(expr).then_some(None)))
    }

    /// Whether `expr` can be NULL. DataFusion's answer is too cautious, as it takes most functions
    /// to be nullable whatever their arguments.
    fn may_be_null(&self, expr: &Expr) -> bool {
        match expr {
            _ if let Some((left, operator, right)) = arithmetic_parts(expr) => {
                self.may_be_null(left)
                    || self.may_be_null(right)
                    || operator == Operator::Divide
                        && constant(right).is_none_or(|divisor| divisor == 0.0)
            }
            Expr::Cast(cast) => self.may_be_null(&cast.expr),
            Expr::ScalarFunction(call)
                if ["floor", "ceil", "round", "trunc", "abs", "date_part"]
                    .contains(&call.name()) =>
            {
                call.args.iter().any(|argument| self.may_be_null(argument))
            }
            _ => expr.nullable(&self.ranges.compiler.inputs.schema).unwrap_or(true),
        }
    }
}
