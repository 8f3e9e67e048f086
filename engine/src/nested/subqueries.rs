//! Replacing each subquery by a constant or by a function of the outer row.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, NullEquality, ScalarValue};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery, exists,
    lit, when,
};
use dbo_common::error::{Result, too_many_rows};
use dbo_common::unplanned::{Planned, no_estimate, rewriting};
use dbo_sql::dialect::rewrite_expressions;
use dbo_sql::exprs::{as_outer, same};

use super::Planner;
use super::correlated::Correlated;
use super::reduction::{Reduction, bare_rows};
use crate::plan::recognise::largest_table;

const MAX_LISTED_TABLE_ROWS: u32 = 1 << 17;
const MAX_LISTED_VALUES: usize = 256;

impl Planner {
    /// Semi and anti joins go too, as the EXISTS that they are.
    pub(super) fn without_subqueries(self: &Arc<Self>, plan: LogicalPlan) -> Planned<LogicalPlan> {
        let of_node = |node: LogicalPlan| {
            let node = match &node {
                LogicalPlan::Join(join)
                    if let Some(groups) = super::unions::as_groups(join, &node)? =>
                {
                    Transformed::yes(groups)
                }
                LogicalPlan::Join(join) if let Some(filter) = as_filter(join)? => {
                    Transformed::yes(filter)
                }
                _ => Transformed::no(node),
            };
            if !has_subquery(&node.data)? {
                return Ok(node);
            }
            let (node, mut wanted_true) = (node.data, Vec::new());
            if let LogicalPlan::Filter(filter) = &node {
                wanted_true.extend(split_conjunction(&filter.predicate).into_iter().cloned());
            }
            let schema = merge_schema(&node.inputs());
            let of_part = |part: Expr| {
                self.replace(
                    wanted_true.contains(&part) && is_only_conjunct(&part, &wanted_true),
                    part,
                    &schema,
                )
            };
            rewriting(of_part, |of_part| {
                rewrite_expressions(node, |expr| expr.transform_up(&mut *of_part))
            })
        };
        rewriting(of_node, |of_node| plan.transform_up_with_subqueries(of_node).data())
    }

    /// With `is_null_false` it does not matter whether the result is NULL or false.
    fn replace(
        self: &Arc<Self>,
        is_null_false: bool,
        part: Expr,
        schema: &DFSchema,
    ) -> Planned<Transformed<Expr>> {
        let negated =
            |condition: Expr, is_negated: bool| if is_negated { !condition } else { condition };
        let replacement = match part {
            Expr::ScalarSubquery(subquery) if subquery.subquery.all_out_ref_exprs().is_empty() => {
                let data_type = subquery.subquery.schema().field(0).data_type();
                let value = match &self.first_values(&subquery.subquery, 2)?[..] {
                    [] => ScalarValue::try_from(data_type)?,
                    [only] => only.cast_to(data_type)?,
                    _ => return Err(too_many_rows().into()),
                };
                self.made()
                    .lines
                    .push(format!("A subquery is computed beforehand, and gives {value}"));
                lit(value)
            }
            Expr::ScalarSubquery(subquery) => {
                Correlated::call(Reduction::of_scalar(&subquery.subquery)?, self)?
            }
            Expr::Exists(test) => {
                negated(self.exists(bare_rows(&test.subquery.subquery, None)?.0)?, test.negated)
            }
            Expr::InSubquery(test) if let Some(values) = self.few_values(&test.subquery)? => {
                test.expr.in_list(values.into_iter().map(lit).collect(), test.negated)
            }
            Expr::InSubquery(InSubquery { expr: sought, subquery, negated: is_negated }) => {
                let (rows, Some(value)) = bare_rows(&subquery.subquery, Some(0))? else {
                    unreachable!("a column was asked for")
                };
                if subquery.subquery.schema().fields().len() > 1 {
                    return no_estimate("it seeks several values at once in a subquery");
                }
                let exists_where = |condition: Expr| {
                    self.exists(LogicalPlan::Filter(Filter::try_new(
                        condition,
                        Arc::new(rows.clone()),
                    )?))
                };
                let mut found =
                    exists_where(value.clone().eq(as_outer((*sought).clone(), schema)?))?;
                // Among some values, a NULL could be any that is sought, and a NULL that is sought could be any.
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

    fn exists(self: &Arc<Self>, rows: LogicalPlan) -> Planned<Expr> {
        if !rows.all_out_ref_exprs().is_empty() {
            return Correlated::call(Reduction::of_exists(&rows)?, self);
        }
        let ones = LogicalPlanBuilder::from(rows).project([lit(1)])?.build()?;
        Ok(lit(!self.first_values(&ones, 1)?.is_empty()))
    }

    /// Those of an uncorrelated subquery, if they are few and soon found. A list of them makes a
    /// filter like any other, which can be sampled and sieved.
    fn few_values(
        self: &Arc<Self>,
        Subquery { subquery: plan, .. }: &Subquery,
    ) -> Result<Option<Vec<ScalarValue>>> {
        let is_cheap = (1..=MAX_LISTED_TABLE_ROWS).contains(&largest_table(plan)?);
        if !is_cheap || plan.schema().fields().len() > 1 || !plan.all_out_ref_exprs().is_empty() {
            return Ok(None);
        }
        let values = self.first_values(plan, MAX_LISTED_VALUES + 1)?;
        let data_type = plan.schema().field(0).data_type();
        let is_few = (1..=MAX_LISTED_VALUES).contains(&values.len());
        Ok(is_few
            .then(|| values.iter().map(|value| value.cast_to(data_type)).collect())
            .transpose()?)
    }

    fn first_values(
        self: &Arc<Self>,
        plan: &LogicalPlan,
        count: usize,
    ) -> Result<Vec<ScalarValue>> {
        let (mut first, mut values) = (plan.clone(), Vec::new());
        if plan.max_rows().is_none_or(|rows| rows > count) {
            first = LogicalPlanBuilder::from(first).limit(0, Some(count))?.build()?;
        }
        self.for_each_batch(&first, |batch| {
            let found =
                (0..batch.num_rows()).map(|row| ScalarValue::try_from_array(batch.column(0), row));
            values.extend(found.collect::<Result<Vec<_>, _>>()?);
            Ok(())
        })?;
        Ok(values)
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

/// Whether `part` is not also inside another of the `conjuncts`.
fn is_only_conjunct(part: &Expr, conjuncts: &[Expr]) -> bool {
    conjuncts
        .iter()
        .all(|other| other == part || !other.exists(|inner| Ok(inner == part)).unwrap_or(true))
}

fn as_filter(join: &Join) -> Result<Option<LogicalPlan>> {
    let (kept, tested) = match join.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti => (&join.left, &join.right),
        JoinType::RightSemi | JoinType::RightAnti => (&join.right, &join.left),
        _ => return Ok(None),
    };
    let mut conditions = Vec::new();
    for (left, right) in &join.on {
        // INTERSECT and EXCEPT have the same names on both sides, so each side is resolved by itself.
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
