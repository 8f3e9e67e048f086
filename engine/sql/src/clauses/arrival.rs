//! The order in which the rows of any plan arrive: load order, table by table, or that of an
//! ordered subquery.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, JoinConstraint, JoinType, LogicalPlan,
    LogicalPlanBuilder, SortExpr, WindowFrame, lit,
};
use dbo_common::error::Result;

use super::columns::{columns, hidden, hidden_all};
use crate::ordered::is_flatten;
use crate::tables::{provider, stored_table};

/// A plan whose rows have a total order. It has all the columns of the original, and hidden ones by
/// which no two rows tie.
pub(crate) struct Arriving {
    pub rows: LogicalPlanBuilder,
    pub order: Vec<SortExpr>,
}

fn ascending(keys: Vec<Expr>) -> Vec<SortExpr> {
    keys.into_iter().map(|key| key.sort(true, false)).collect()
}

/// The row number in an `order`, among the rows with the same `keys`.
pub(super) fn place(keys: Vec<Expr>, order: Vec<SortExpr>) -> Result<Expr> {
    Ok(row_number()
        .partition_by(keys)
        .order_by(order)
        .window_frame(WindowFrame::new(Some(true)))
        .build()?)
}

impl Arriving {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        Self::with_ties_broken(plan, true)
    }

    /// Whether the rows of `plan` come in the order of some ORDER BY.
    pub fn is_sorted(plan: &LogicalPlan) -> bool {
        use LogicalPlan::{Filter, Limit, Projection, Sort, SubqueryAlias, Window};
        match plan {
            Sort(sort) => sort.fetch.is_none(),
            Projection(_) | Filter(_) | SubqueryAlias(_) | Window(_) | Limit(_) => {
                Self::is_sorted(plan.inputs()[0])
            }
            _ => false,
        }
    }

    /// The order of a plan that [is sorted](Self::is_sorted). Rows that tie in its ORDER BY come in
    /// any order.
    pub fn of_sorted(plan: &LogicalPlan) -> Result<Self> {
        Self::with_ties_broken(plan, false)
    }

    fn with_ties_broken(plan: &LogicalPlan, breaks_ties: bool) -> Result<Self> {
        let all = columns(plan.schema());
        let inputs = plan.inputs();
        let input = || Self::with_ties_broken(inputs[0], breaks_ties);
        match plan {
            LogicalPlan::Sort(sort) if !breaks_ties => {
                Self { rows: inputs[0].clone().into(), order: Vec::new() }
                    .first_by(all, sort.expr.clone())
            }
            LogicalPlan::TableScan(scan) if let Some(table) = stored_table(scan) => {
                let rows = LogicalPlanBuilder::scan(
                    scan.table_name.clone(),
                    provider_as_source(provider(&table, true)),
                    None,
                )?;
                let rowid = Expr::from(rows.schema().qualified_field(table.rowid_position()));
                Self { rows, order: Vec::new() }.first_by(all, ascending(vec![rowid]))
            }
            LogicalPlan::Projection(projection) => {
                input()?.first_by(projection.expr.clone(), Vec::new())
            }
            LogicalPlan::Filter(filter) => {
                input()?.then(|rows| rows.filter(filter.predicate.clone()))
            }
            LogicalPlan::SubqueryAlias(named) => input()?
                .first_by(columns(inputs[0].schema()), Vec::new())?
                .then(|rows| rows.alias(named.alias.clone())),
            LogicalPlan::Window(window) => {
                input()?.then(|rows| rows.window(window.window_expr.clone()))
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                input()?.first_by(all, sort.expr.clone())
            }
            LogicalPlan::Limit(limit) => {
                let Self { rows, order } = input()?;
                Ok(Self {
                    rows: rows.sort(order.clone())?.limit_by_expr(
                        limit.skip.as_deref().cloned(),
                        limit.fetch.as_deref().cloned(),
                    )?,
                    order,
                })
            }
            LogicalPlan::Aggregate(aggregate) => {
                Self { rows: plan.clone().into(), order: Vec::new() }.first_by(
                    all.clone(),
                    ascending(all[..all.len() - aggregate.aggr_expr.len()].to_vec()),
                )
            }
            LogicalPlan::Distinct(Distinct::All(_)) => {
                Self { rows: plan.clone().into(), order: Vec::new() }
                    .first_by(all.clone(), ascending(all))
            }
            // FLATTEN has put its own order above.
            LogicalPlan::Unnest(unnest) if is_flatten(unnest) => {
                Ok(Self { rows: plan.clone().into(), order: Vec::new() })
            }
            LogicalPlan::Join(join) => {
                let (left, right) = (Self::of(&join.left)?, Self::of(&join.right)?);
                let order = match join.join_type {
                    JoinType::LeftSemi | JoinType::LeftAnti => left.order,
                    JoinType::RightSemi | JoinType::RightAnti => right.order,
                    _ => [left.order, right.order].concat(),
                };
                let sides = [left.rows.build()?, right.rows.build()?].map(Arc::new);
                let joined = Join::try_new(
                    sides[0].clone(),
                    sides[1].clone(),
                    join.on.clone(),
                    join.filter.clone(),
                    join.join_type,
                    JoinConstraint::On,
                    join.null_equality,
                    join.null_aware,
                )?;
                Ok(Self { rows: LogicalPlan::Join(joined).into(), order })
            }
            LogicalPlan::Union(_) => {
                let (named, keys) = hidden_all([lit(0), lit(0)]);
                let name = |expr: Expr, position: usize| {
                    expr.alias(named[position].schema_name().to_string())
                };
                let branch = |(input, number): (&&LogicalPlan, i64)| -> Result<_> {
                    let Self { rows, order } = Self::of(input)?;
                    let (numbered, place) = hidden(place(Vec::new(), order)?);
                    Ok(rows.window([numbered])?.project(
                        columns(input.schema())
                            .into_iter()
                            .chain([name(lit(number), 0), name(place, 1)]),
                    )?)
                };
                let mut branches = inputs.iter().zip(0..).map(branch);
                let first = branches.next().expect("a union has branches")?;
                Ok(Self {
                    rows: branches.try_fold(first, |all, next| -> Result<_> {
                        Ok(all.union(next?.build()?)?)
                    })?,
                    order: ascending(keys),
                })
            }
            // Files and lists of values come in their own order.
            _ => {
                let (numbered, place) = hidden(place(Vec::new(), Vec::new())?);
                Ok(Self {
                    rows: LogicalPlanBuilder::from(plan.clone()).window([numbered])?,
                    order: ascending(vec![place]),
                })
            }
        }
    }

    pub fn then(
        self,
        build: impl FnOnce(LogicalPlanBuilder) -> datafusion::common::Result<LogicalPlanBuilder>,
    ) -> Result<Self> {
        Ok(Self { rows: build(self.rows)?, ..self })
    }

    /// Projects the `columns`, and makes the order so far break the ties of `keys`.
    pub fn first_by(self, columns: Vec<Expr>, keys: Vec<SortExpr>) -> Result<Self> {
        let (named, own) = hidden_all(keys.iter().map(|key| key.expr.clone()));
        let rows = self.rows.project(
            columns.into_iter().chain(named).chain(self.order.iter().map(|key| key.expr.clone())),
        )?;
        Ok(Self {
            rows,
            order: keys
                .iter()
                .zip(own)
                .map(|(key, own)| key.with_expr(own))
                .chain(self.order)
                .collect(),
        })
    }
}
