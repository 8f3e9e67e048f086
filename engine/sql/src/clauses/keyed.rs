//! Rewriting a query over one group into one over all groups, in which each row carries its group's
//! keys.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::min_max::max;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::expr_rewriter::normalize_cols;
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, FetchType, Filter, Join, JoinConstraint, JoinType,
    LogicalPlan, LogicalPlanBuilder, SkipType, SortExpr, Subquery, WindowFrame, lit, when,
};
use dbo_common::error::{Error, Result};

use super::columns::{columns, hidden, hidden_all, named_as};
use super::markers::{self, SOURCE};
use crate::dialect::is_at_most_one;
use crate::exprs::{as_outer, inline, or_empty, rewriting, same};
use crate::inspect::obstacle;

/// A plan for all groups at once. It has all the columns of the plan for one group, and some hidden
/// ones.
#[derive(Clone)]
pub(super) struct Keyed {
    pub plan: LogicalPlan,
    pub keys: Vec<Expr>,
    /// The order of each group's rows, which a LIMIT above needs.
    pub order: Vec<SortExpr>,
    /// Whether a LIMIT has just put the rows in that order.
    pub is_ranked: bool,
    /// Whether every group has a row.
    is_total: bool,
}

impl Keyed {
    fn then(
        self,
        build: impl FnOnce(LogicalPlanBuilder) -> datafusion::common::Result<LogicalPlanBuilder>,
    ) -> Result<Self> {
        Ok(Self { plan: build(self.plan.into())?.build()?, ..self })
    }

    fn filtered(self, condition: Expr) -> Result<Self> {
        Ok(Self { is_total: false, ..self.then(|plan| plan.filter(condition))? })
    }

    fn project(self, columns: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let hidden: Vec<_> =
            self.keys.iter().chain(self.order.iter().map(|key| &key.expr)).cloned().collect();
        self.then(|plan| plan.project(columns.into_iter().chain(hidden)))
    }

    /// The keys, each with the name of the table that it is now a column of.
    fn qualified_keys(&self) -> Result<Vec<Expr>> {
        Ok(normalize_cols(self.keys.clone(), &self.plan)?)
    }

    /// The conditions that join these rows to those of the same group, whose keys are `other`.
    fn same_group(&self, other: &[Expr]) -> Result<Vec<Expr>> {
        self.qualified_keys()?
            .iter()
            .zip(other)
            .map(|(own, other)| same(own.clone(), other.clone(), self.plan.schema()))
            .collect()
    }

    fn left_join(self, other: Self) -> Result<Self> {
        let on = self.same_group(&other.qualified_keys()?)?;
        self.then(|plan| {
            plan.join_on(
                other.plan,
                if other.is_total { JoinType::Inner } else { JoinType::Left },
                on,
            )
        })
    }
}

/// The aggregate `call` as a window over all the rows with the same `keys`.
pub(super) fn over(call: &Expr, keys: &[Expr]) -> Option<Expr> {
    let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else { return None };
    let fun = call.func.into();
    let params = call.params;
    params.order_by.is_empty().then(|| {
        let params = WindowFunctionParams {
            args: params.args,
            partition_by: keys.to_vec(),
            order_by: Vec::new(),
            window_frame: WindowFrame::new(None),
            filter: params.filter,
            null_treatment: params.null_treatment,
            distinct: params.distinct,
        };
        WindowFunction { fun, params }.into()
    })
}

fn unsupported<T>(what: &str) -> Result<T> {
    Err(Error::refused(format!("{what} is not supported inside gapply")))
}

pub(super) struct Lowering<'a> {
    /// The number of the gapply, which its markers carry.
    pub number: i64,
    /// A plan that gives the keys of each row that the gapply partitions.
    pub key_rows: &'a LogicalPlan,
}

impl Lowering<'_> {
    /// The keys and the other conditions, if `filter` is the one that marks the partitioned rows.
    fn source(&self, filter: &Filter) -> Option<(Vec<Expr>, Vec<Expr>)> {
        let mut conditions = split_conjunction(&filter.predicate);
        let keys = markers::bound(conditions.pop()?, SOURCE)
            .filter(|(number, _)| *number == self.number)?
            .1;
        Some((keys.to_vec(), conditions.into_iter().cloned().collect()))
    }

    fn uses_group(&self, plan: &LogicalPlan) -> Result<bool> {
        let is_source = |node: &LogicalPlan| matches!(node, LogicalPlan::Filter(filter) if self.source(filter).is_some());
        Ok(plan.apply_with_subqueries(|node| {
            Ok(if is_source(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })? == TreeNodeRecursion::Stop)
    }

    /// A plan with one row for each group.
    fn groups(&self) -> Result<Keyed> {
        let rows = self.keyed(self.key_rows)?;
        Ok(Keyed {
            plan: LogicalPlanBuilder::from(rows.plan)
                .aggregate(rows.keys.clone(), Vec::<Expr>::new())?
                .build()?,
            ..rows
        })
    }

    pub fn keyed(&self, plan: &LogicalPlan) -> Result<Keyed> {
        if !self.uses_group(plan)? {
            let is_total =
                matches!(plan, LogicalPlan::EmptyRelation(empty) if empty.produce_one_row);
            return Ok(Keyed {
                is_total,
                ..self.groups()?.then(|groups| {
                    if is_total { Ok(groups) } else { groups.cross_join(plan.clone()) }
                })?
            });
        }
        match plan {
            LogicalPlan::Filter(filter) if let Some((keys, conditions)) = self.source(filter) => {
                let (named, keys) = hidden_all(keys);
                let rows = Keyed {
                    plan: (*filter.input).clone(),
                    keys,
                    order: Vec::new(),
                    is_ranked: false,
                    is_total: true,
                };
                rows.then(|rows| {
                    conjunction(conditions)
                        .into_iter()
                        .try_fold(rows, LogicalPlanBuilder::filter)?
                        .project(columns(plan.schema()).into_iter().chain(named))
                })
            }
            LogicalPlan::Filter(filter) => {
                let (input, mut exprs) =
                    self.input_for(&filter.input, vec![filter.predicate.clone()])?;
                input.filtered(exprs.remove(0))
            }
            LogicalPlan::Projection(projection) => {
                let (input, exprs) = self.input_for(&projection.input, projection.expr.clone())?;
                input.project(named_as(exprs, plan.schema(), 0))
            }
            LogicalPlan::SubqueryAlias(named) => self
                .keyed(&named.input)?
                .project(columns(named.input.schema()))?
                .then(|input| input.alias(named.alias.clone())),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => {
                let (input, mut calls) = self.input_for(
                    &window.input,
                    window
                        .window_expr
                        .iter()
                        .map(|call| call.clone().unalias_nested().data)
                        .collect(),
                )?;
                for call in &mut calls {
                    let Expr::WindowFunction(call) = call else {
                        return unsupported("this window");
                    };
                    call.params.partition_by.splice(..0, input.keys.clone());
                }
                input.then(|input| {
                    input.window(named_as(
                        calls,
                        plan.schema(),
                        window.input.schema().fields().len(),
                    ))
                })
            }
            LogicalPlan::Sort(sort) => {
                let (input, exprs) = self.input_for(
                    &sort.input,
                    sort.expr.iter().map(|key| key.expr.clone()).collect(),
                )?;
                let (named, keys) = hidden_all(exprs);
                let input = Keyed { order: Vec::new(), ..input }
                    .project(columns(plan.schema()).into_iter().chain(named))?;
                let sorted = Keyed {
                    is_ranked: false,
                    order: sort
                        .expr
                        .iter()
                        .zip(keys)
                        .map(|(key, own)| key.with_expr(own))
                        .collect(),
                    ..input
                };
                if sort.fetch.is_some() {
                    self.limit(sorted, &[], 0, sort.fetch)
                } else {
                    Ok(sorted)
                }
            }
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                    let input = self.keyed(&limit.input)?;
                    self.limit(input, &[], skip, fetch)
                }
                _ => unsupported("a LIMIT that is not a plain number"),
            },
            LogicalPlan::Distinct(Distinct::All(input)) => {
                Keyed { order: Vec::new(), ..self.keyed(input)? }
                    .project(columns(plan.schema()))?
                    .then(LogicalPlanBuilder::distinct)
            }
            LogicalPlan::Distinct(Distinct::On(on)) => {
                let input = Keyed {
                    order: on.sort_expr.clone().unwrap_or_default(),
                    ..self.keyed(&on.input)?
                };
                Keyed { order: Vec::new(), ..self.limit(input, &on.on_expr, 0, Some(1))? }
                    .project(named_as(on.select_expr.clone(), plan.schema(), 0))
            }
            LogicalPlan::Union(union) => {
                let branch = |input: &Arc<LogicalPlan>| {
                    Keyed { order: Vec::new(), ..self.keyed(input)? }
                        .project(columns(input.schema()))
                };
                let mut branches = union.inputs.iter().map(branch).collect::<Result<Vec<_>>>()?;
                let first = branches.remove(0);
                branches.into_iter().try_fold(first, |all, next| {
                    Keyed { is_total: all.is_total || next.is_total, ..all }
                        .then(|all| all.union(next.plan))
                })
            }
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Unnest(unnest) => Keyed { is_total: false, ..self.keyed(&unnest.input)? }
                .then(|input| {
                    input.unnest_columns_with_options(
                        unnest.exec_columns.clone(),
                        unnest.options.clone(),
                    )
                }),
            _ => unsupported("a LATERAL or recursive use of the group"),
        }
    }

    /// Keeps some first rows of each group, or of each part of it with the same `values`.
    fn limit(
        &self,
        input: Keyed,
        values: &[Expr],
        skip: usize,
        fetch: Option<usize>,
    ) -> Result<Keyed> {
        let numbered = row_number()
            .partition_by([&input.keys, values].concat())
            .order_by(input.order.clone())
            .window_frame(WindowFrame::new(Some(true)))
            .build()?;
        let (named, number) = hidden(numbered);
        let is_total = input.is_total && skip == 0 && fetch != Some(0);
        let ends = [
            (skip > 0).then(|| number.clone().gt(lit(skip as u64))),
            fetch.map(|fetch| number.lt_eq(lit(fetch.saturating_add(skip) as u64))),
        ];
        let kept = input
            .then(|input| input.window([named]))?
            .filtered(conjunction(ends.into_iter().flatten()).unwrap_or(lit(true)))?;
        Ok(Keyed { is_total, is_ranked: true, ..kept })
    }

    fn aggregate(&self, aggregate: &Aggregate) -> Result<Keyed> {
        let (input, mut own_keys) = self.input_for(
            &aggregate.input,
            [&aggregate.group_expr[..], &aggregate.aggr_expr].concat(),
        )?;
        let calls = own_keys.split_off(aggregate.group_expr.len());
        let calls = named_as(
            calls,
            &aggregate.schema,
            aggregate.schema.fields().len() - aggregate.aggr_expr.len(),
        );
        let keys = match &own_keys[..] {
            [Expr::GroupingSet(_)] if !input.is_total => {
                return unsupported("ROLLUP, CUBE or GROUPING SETS after a filter");
            }
            [Expr::GroupingSet(_)] => [own_keys, input.keys.clone()].concat(),
            _ => [named_as(own_keys, &aggregate.schema, 0), input.keys.clone()].concat(),
        };
        let grouped =
            Keyed { order: Vec::new(), ..input }.then(|input| input.aggregate(keys, calls))?;
        if grouped.is_total || !aggregate.group_expr.is_empty() {
            return Ok(grouped);
        }
        // An aggregate of no rows still gives one.
        let results = aggregate
            .aggr_expr
            .iter()
            .zip(columns(&aggregate.schema))
            .map(|(call, column)| or_empty(column, call, &aggregate.schema));
        let results = results.collect::<Result<_>>()?;
        self.groups()?.left_join(grouped)?.project(named_as(results, &aggregate.schema, 0))
    }

    fn join(&self, join: &Join) -> Result<Keyed> {
        use JoinType::{Full, Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
        let (keeps_left, keeps_right) = (
            matches!(join.join_type, Left | LeftSemi | LeftAnti | Full),
            matches!(join.join_type, Right | RightSemi | RightAnti | Full),
        );
        let side = |plan: &LogicalPlan, is_needed: bool| {
            (is_needed || self.uses_group(plan)?).then(|| self.keyed(plan)).transpose()
        };
        let (left, right) = (side(&join.left, keeps_left)?, side(&join.right, keeps_right)?);
        if join.filter.iter().any(|condition| {
            condition
                .exists(|part| {
                    Ok(subquery_of(&mut part.clone()).is_some_and(|subquery| {
                        self.uses_group(&subquery.subquery).unwrap_or(true)
                    }))
                })
                .unwrap_or(true)
        }) {
            return unsupported("a subquery over the group in ON (move it to WHERE)");
        }
        let mut on: Vec<_> = join.filter.iter().cloned().collect();
        if let (Some(left), Some(right)) = (&left, &right) {
            on.extend(left.same_group(&right.qualified_keys()?)?);
        }
        let plans = [(&left, &join.left), (&right, &join.right)].map(|(keyed, plain)| {
            keyed.as_ref().map_or(plain.clone(), |keyed| keyed.plan.clone().into())
        });
        let [left_plan, right_plan] = plans;
        let plan = LogicalPlan::Join(Join::try_new(
            left_plan,
            right_plan,
            join.on.clone(),
            conjunction(on),
            join.join_type,
            JoinConstraint::On,
            join.null_equality,
            join.null_aware,
        )?);
        let keyed =
            |keys, is_total| Keyed { plan, keys, order: Vec::new(), is_ranked: false, is_total };
        Ok(match (left, right) {
            (Some(left), Some(right)) if join.join_type == Full => {
                let either = left
                    .keys
                    .into_iter()
                    .zip(right.keys)
                    .map(|(left, right)| when(left.clone().is_null(), right).otherwise(left));
                let (named, keys) = hidden_all(either.collect::<Result<Vec<_>, _>>()?);
                keyed(keys, left.is_total || right.is_total)
                    .then(|plan| plan.project(columns(&join.schema).into_iter().chain(named)))?
            }
            (Some(left), _) if !keeps_right => {
                keyed(left.keys, left.is_total && join.join_type == Left)
            }
            (_, Some(right)) if keeps_right || join.join_type == Inner => {
                keyed(right.keys, right.is_total && join.join_type == Right)
            }
            _ => return unsupported("this join"),
        })
    }

    /// Gives `input` with its keys, and `exprs` with their subqueries confined to the group of each
    /// row.
    fn input_for(&self, input: &LogicalPlan, exprs: Vec<Expr>) -> Result<(Keyed, Vec<Expr>)> {
        let mut keyed = self.keyed(input)?;
        let of_part = |mut part: Expr| {
            let is_scalar = matches!(part, Expr::ScalarSubquery(_));
            let Some(subquery) = subquery_of(&mut part) else { return Ok(Transformed::no(part)) };
            if !self.uses_group(&subquery.subquery)? {
                return Ok(Transformed::no(part));
            } else if is_scalar && subquery.outer_ref_columns.is_empty() {
                return Ok(Transformed::yes(self.attach(&subquery.subquery, input, &mut keyed)?));
            }
            let plan = self.correlated(subquery, &keyed)?;
            (subquery.outer_ref_columns, subquery.subquery) =
                (plan.all_out_ref_exprs(), plan.into());
            Ok(Transformed::yes(part))
        };
        let exprs: Result<_> = rewriting(of_part, |of_part| {
            exprs.into_iter().map(|expr| expr.transform_up(&mut *of_part).data()).collect()
        });
        Ok((keyed, exprs?))
    }

    /// Confines `subquery` to the group of the row of `outer` that evaluates it.
    fn correlated(&self, subquery: &Subquery, outer: &Keyed) -> Result<LogicalPlan> {
        let outer_keys = outer
            .keys
            .iter()
            .map(|key| as_outer(key.clone(), outer.plan.schema()))
            .collect::<Result<Vec<_>>>()?;
        let restrict = |node: LogicalPlan| {
            if matches!(node, LogicalPlan::Subquery(_))
                || !node.all_out_ref_exprs().is_empty()
                || !self.uses_group(&node)?
            {
                return Ok(Transformed::no(node));
            }
            // DataFusion can correlate a subquery only by its plain columns.
            let inner = self.keyed(&node)?;
            let conditions =
                inner.same_group(&outer_keys)?.into_iter().flat_map(split_conjunction_owned);
            let sides = conditions.filter_map(|condition| {
                if let Expr::BinaryExpr(equality) = condition {
                    Some((*equality.left, *equality.right))
                } else {
                    None
                }
            });
            let (own, outer): (Vec<_>, Vec<_>) = sides.unzip();
            let (named, own) = hidden_all(own);
            let condition =
                conjunction(own.into_iter().zip(outer).map(|(own, outer)| own.eq(outer)))
                    .unwrap_or(lit(true));
            let restricted = inner.then(|inner| {
                inner.project(columns(node.schema()).into_iter().chain(named))?.filter(condition)
            })?;
            Ok(Transformed::new(restricted.plan, true, TreeNodeRecursion::Jump))
        };
        let with_hidden = |node: LogicalPlan| node.recompute_schema().map(Transformed::yes);
        let plan = rewriting::<_, _, Error>(restrict, |restrict| {
            (*subquery.subquery).clone().transform_down_with_subqueries(restrict).data()
        })?;
        let plan = plan.transform_up_with_subqueries(with_hidden).data()?;
        if plan.schema().fields().len() == subquery.subquery.schema().fields().len() {
            return Ok(plan);
        }
        Ok(LogicalPlanBuilder::from(plan).project(columns(subquery.subquery.schema()))?.build()?)
    }

    /// Gives each row of `keyed`, which stands for `input`, the value that `subquery` has for its
    /// group.
    fn attach(
        &self,
        subquery: &LogicalPlan,
        input: &LogicalPlan,
        keyed: &mut Keyed,
    ) -> Result<Expr> {
        // An aggregate of the very same rows needs no second reading of them.
        if let LogicalPlan::Projection(projection) = subquery
            && let LogicalPlan::Aggregate(aggregate) = &*projection.input
            && aggregate.group_expr.is_empty()
            && *aggregate.input == *input
            && subquery
                .expressions()
                .iter()
                .chain(&aggregate.aggr_expr)
                .all(|expr| obstacle(expr).is_none())
            && let Some(calls) = aggregate
                .aggr_expr
                .iter()
                .map(|call| over(call, &keyed.keys))
                .collect::<Option<Vec<_>>>()
        {
            let (named, results) = hidden_all(calls);
            *keyed = keyed.clone().then(|rows| rows.window(named))?;
            return inline(&projection.expr[0], &aggregate.schema, &results);
        }
        let mut inner = Keyed { order: Vec::new(), ..self.keyed(subquery)? };
        let own = Expr::from(subquery.schema().qualified_field(0));
        let value = if subquery.max_rows().is_some_and(|rows| rows <= 1) {
            let (named, value) = hidden(own);
            inner = inner.project([named])?;
            value
        } else {
            let (named, results) = hidden_all([count(lit(1)), max(own)]);
            let keys = inner.keys.clone();
            inner = inner.then(|rows| rows.aggregate(keys, named))?;
            when(is_at_most_one(results[0].clone()), results[1].clone()).end()?
        };
        *keyed = keyed.clone().left_join(inner)?;
        Ok(value)
    }
}

fn subquery_of(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&mut test.subquery),
        Expr::InSubquery(test) => Some(&mut test.subquery),
        Expr::SetComparison(test) => Some(&mut test.subquery),
        _ => None,
    }
}
