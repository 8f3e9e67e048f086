//! Replacing each subquery by a constant or by a function of the outer row.

mod apply;
mod function;
mod reduction;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, NullEquality, ScalarValue};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery, exists,
    lit, when,
};
use dbo_common::error::{Result, too_many_rows};
use dbo_executor::plan::{Dependency, PlanError, Planned, unsupported};
use dbo_sql::dialect::rewrite_expressions;
use dbo_sql::exprs::{as_outer, rewriting, same};

pub(crate) use self::apply::PlannedApply;
use self::function::placeholder;
pub(crate) use self::reduction::Reduction;
use self::reduction::bare_rows;
use super::Planner;
use crate::gapply_key::largest_table;
use crate::materialise::FirstValues;
use crate::rewrite::unions::as_groups;

/// An IN subquery becomes a list of constants only if its tables have at most this many rows.
const MAX_LISTED_TABLE_ROWS: u32 = 1 << 17;
/// The most constants in the list that replaces an IN subquery.
const MAX_LISTED_VALUES: usize = 256;

impl Planner {
    /// Replaces the subqueries of `query`, and treats its semi and anti joins as EXISTS. A subquery
    /// that has dependencies stays until they have been run, and so does any subquery around it.
    pub(crate) fn remove_subqueries(&self, query: &mut LogicalPlan) -> Planned<()> {
        let mut pending = Vec::new();
        let of_node = |node: LogicalPlan| -> Planned<_> {
            let LogicalPlan::Join(join) = &node else {
                return self.replace_in_node(node, &mut pending);
            };
            if let Some(groups) = as_groups(join, &node)? {
                return Ok(Transformed::yes(groups));
            }
            let Some(filter) = as_filter(join)? else {
                return self.replace_in_node(node, &mut pending);
            };
            let replaced = self.replace_in_node(filter, &mut pending)?.data;
            // The sides of a join may have the same names, which DataFusion would confuse in a
            // subquery.
            Ok(if has_subquery(&replaced)? {
                Transformed::no(node)
            } else {
                Transformed::yes(replaced)
            })
        };
        *query = rewriting(of_node, |of_node| {
            query.clone().transform_up_with_subqueries(of_node).data()
        })?;
        if pending.is_empty() { Ok(()) } else { Err(PlanError::Needs(pending)) }
    }

    fn replace_in_node(
        &self,
        node: LogicalPlan,
        pending: &mut Vec<Dependency>,
    ) -> Planned<Transformed<LogicalPlan>> {
        if !has_subquery(&node)? {
            return Ok(Transformed::no(node));
        }
        let mut wanted_true = Vec::new();
        if let LogicalPlan::Filter(filter) = &node {
            wanted_true.extend(split_conjunction(&filter.predicate).into_iter().cloned());
        }
        let schema = merge_schema(&node.inputs());
        let of_part = |part: Expr| {
            let (Expr::ScalarSubquery(subquery)
            | Expr::Exists(Exists { subquery, .. })
            | Expr::InSubquery(InSubquery { subquery, .. })) = &part
            else {
                return Ok(Transformed::no(part));
            };
            self.check_interrupt()?;
            if !pending.is_empty() && awaits_other_subquery(&part, &subquery.subquery)? {
                return Ok(Transformed::no(part));
            }
            let is_null_false =
                wanted_true.contains(&part) && is_only_conjunct(&part, &wanted_true);
            match self.replace(is_null_false, part.clone(), &schema) {
                Err(PlanError::Needs(dependencies)) => {
                    pending.extend(dependencies);
                    Ok(Transformed::no(part))
                }
                outcome => outcome,
            }
        };
        rewriting(of_part, |of_part| {
            rewrite_expressions(node, |expr| expr.transform_up(&mut *of_part))
        })
    }

    /// Replaces the subquery expression `part`. With `is_null_false`, it does not matter whether
    /// the result is NULL or false.
    fn replace(
        &self,
        is_null_false: bool,
        part: Expr,
        schema: &DFSchema,
    ) -> Planned<Transformed<Expr>> {
        let negated =
            |condition: Expr, is_negated: bool| if is_negated { !condition } else { condition };
        let replacement = match part {
            Expr::ScalarSubquery(subquery) if subquery.subquery.all_out_ref_exprs().is_empty() => {
                let data_type = subquery.subquery.schema().field(0).data_type();
                match self.first_values(&subquery.subquery, 2)? {
                    FirstValues::NotRun { name } => {
                        placeholder(name, data_type.clone(), Vec::new())
                    }
                    FirstValues::Known(values) => lit(match &values[..] {
                        [] => ScalarValue::try_from(data_type)?,
                        [only] => only.cast_to(data_type)?,
                        _ => return Err(too_many_rows().into()),
                    }),
                }
            }
            Expr::ScalarSubquery(subquery) => {
                self.apply(Reduction::of_scalar(&subquery.subquery)?)?
            }
            Expr::Exists(test) => {
                negated(self.exists(bare_rows(&test.subquery.subquery, None)?.0)?, test.negated)
            }
            Expr::InSubquery(test) if let Some(values) = self.few_values(&test.subquery)? => {
                test.expr.in_list(values, test.negated)
            }
            Expr::InSubquery(InSubquery { expr: sought, subquery, negated: is_negated }) => {
                let (rows, Some(value)) = bare_rows(&subquery.subquery, Some(0))? else {
                    unreachable!("a column was asked for")
                };
                if subquery.subquery.schema().fields().len() > 1 {
                    return unsupported("it seeks several values at once in a subquery");
                }
                let exists_where = |condition: Expr| {
                    self.exists(LogicalPlan::Filter(Filter::try_new(
                        condition,
                        Arc::new(rows.clone()),
                    )?))
                };
                let mut found =
                    exists_where(value.clone().eq(as_outer((*sought).clone(), schema)?))?;
                // Without a match, IN gives NULL if the subquery has a NULL, or if it has any row
                // and the value sought is NULL.
                let mut doubts = Vec::new();
                if is_negated || !is_null_false {
                    doubts.extend(
                        value
                            .nullable(rows.schema())?
                            .then(|| exists_where(value.is_null()))
                            .transpose()?,
                    );
                    doubts.extend(
                        sought
                            .nullable(schema)?
                            .then(|| self.exists(rows.clone()))
                            .transpose()?
                            .map(|any| sought.is_null().and(any)),
                    );
                }
                if let Some(doubt) = doubts.into_iter().reduce(Expr::or) {
                    found = when(found, lit(true))
                        .when(doubt, lit(ScalarValue::try_from(DataType::Boolean)?))
                        .otherwise(lit(false))?;
                }
                negated(found, is_negated)
            }
            other => return Ok(Transformed::no(other)),
        };
        // A reference to a query further out stays one.
        let to_column = |part| match part {
            Expr::OuterReferenceColumn(_, name) if schema.has_column(&name) => {
                Ok(Transformed::yes(Expr::Column(name)))
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(Transformed::yes(replacement.transform_up(to_column).data()?))
    }

    fn exists(&self, rows: LogicalPlan) -> Planned<Expr> {
        if !rows.all_out_ref_exprs().is_empty() {
            return self.apply(Reduction::of_exists(&rows)?);
        }
        let ones = LogicalPlanBuilder::from(rows).project([lit(1)])?.build()?;
        Ok(match self.first_values(&ones, 1)? {
            FirstValues::Known(values) => lit(!values.is_empty()),
            FirstValues::NotRun { name } => placeholder(name, DataType::Boolean, Vec::new()),
        })
    }

    /// Returns the values of an uncorrelated subquery, if they are few and quick to find. A list of
    /// constants makes an ordinary filter, whose selectivity can be sampled.
    fn few_values(&self, Subquery { subquery: plan, .. }: &Subquery) -> Planned<Option<Vec<Expr>>> {
        let is_cheap = (1..=MAX_LISTED_TABLE_ROWS).contains(&largest_table(plan)?);
        if !is_cheap || plan.schema().fields().len() > 1 || !plan.all_out_ref_exprs().is_empty() {
            return Ok(None);
        }
        let data_type = plan.schema().field(0).data_type();
        let values = match self.first_values(plan, MAX_LISTED_VALUES + 1)? {
            FirstValues::Known(values) => values,
            FirstValues::NotRun { name } => {
                return Ok(Some(vec![placeholder(name, data_type.clone(), Vec::new())]));
            }
        };
        let is_few = (1..=MAX_LISTED_VALUES).contains(&values.len());
        Ok(is_few
            .then(|| values.iter().map(|value| value.cast_to(data_type).map(lit)).collect())
            .transpose()?)
    }
}

fn has_subquery(node: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    node.apply_subqueries(|_| {
        found = true;
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Stop)
    })?;
    Ok(found)
}

/// Whether a subquery or a semi join is still left within the `plan` of the subquery `part`, or in
/// what it seeks.
fn awaits_other_subquery(part: &Expr, plan: &LogicalPlan) -> Result<bool> {
    let is_subquery = |inner: &Expr| {
        matches!(inner, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_))
    };
    let is_left = |node: &LogicalPlan| {
        use JoinType::{LeftAnti, LeftSemi, RightAnti, RightSemi};
        let is_semi = matches!(node, LogicalPlan::Join(join)
            if matches!(join.join_type, LeftSemi | LeftAnti | RightSemi | RightAnti));
        Ok(is_semi || has_subquery(node)?)
    };
    Ok(plan.exists(is_left)?
        || matches!(part, Expr::InSubquery(test)
            if test.expr.exists(|inner| Ok(is_subquery(inner)))?))
}

/// Whether `part` is not also inside another of the `conjuncts`.
fn is_only_conjunct(part: &Expr, conjuncts: &[Expr]) -> bool {
    conjuncts
        .iter()
        .all(|other| other == part || !other.exists(|inner| Ok(inner == part)).unwrap_or(true))
}

/// Rewrites a semi or anti join as a filter on EXISTS, and returns `None` for any other join.
fn as_filter(join: &Join) -> Result<Option<LogicalPlan>> {
    let (kept, tested) = match join.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti => (&join.left, &join.right),
        JoinType::RightSemi | JoinType::RightAnti => (&join.right, &join.left),
        _ => return Ok(None),
    };
    let mut conditions = Vec::new();
    for (left, right) in &join.on {
        // INTERSECT and EXCEPT have the same names on both sides, so each side is resolved by
        // itself.
        let (own, other) =
            if Arc::ptr_eq(kept, &join.left) { (left, right) } else { (right, left) };
        let (own, other) = (as_outer(own.clone(), kept.schema())?, other.clone());
        conditions.push(if join.null_equality == NullEquality::NullEqualsNull {
            same(other, own, tested.schema())?
        } else {
            other.eq(own)
        });
    }
    conditions
        .extend(join.filter.clone().map(|filter| as_outer(filter, kept.schema())).transpose()?);
    let rows = Filter::try_new(conjunction(conditions).unwrap_or(lit(true)), tested.clone())?;
    let found = exists(Arc::new(LogicalPlan::Filter(rows)));
    let is_anti = matches!(join.join_type, JoinType::LeftAnti | JoinType::RightAnti);
    Ok(Some(LogicalPlan::Filter(Filter::try_new(
        if is_anti { !found } else { found },
        kept.clone(),
    )?)))
}
