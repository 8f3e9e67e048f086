//! The changes to a plan that let two runs of it be compared. Hidden columns come after those of
//! the result.

use std::sync::Arc;

use arrow::datatypes::{Field, Metadata};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    Expr, ExprSchemable, FetchType, Limit, LogicalPlan, Projection, SkipType, Union, lit,
};
use dbo_executor::plan::Planned;
use dbo_planner::Planner;
use dbo_sql::exprs::rewriting;
use dbo_sql::tables::stored_table;

/// A subquery with a LIMIT and no order may give any of its rows. Each is run here, so that both
/// engines go on from the same ones.
pub(crate) fn with_inner_limits_chosen(
    plan: &LogicalPlan,
    planner: &Planner,
) -> Planned<LogicalPlan> {
    let choose = |node: LogicalPlan| {
        if !matches!(node, LogicalPlan::Limit(_)) || node == *top(plan) || !can_be_stored(&node)? {
            return Ok(Transformed::no(node));
        }
        Ok(Transformed::new(planner.materialised("limited", &node)?, true, TreeNodeRecursion::Jump))
    };
    rewriting(choose, |choose| plan.clone().transform_down_with_subqueries(choose).data())
}

/// Whether a subquery stands alone, on stored tables, and has no order that storing its rows would
/// lose.
fn can_be_stored(subquery: &LogicalPlan) -> Result<bool> {
    let is_obstacle = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => Ok(stored_table(scan).is_none()),
        other => Ok(matches!(other, LogicalPlan::Sort(_))),
    };
    Ok(subquery.all_out_ref_exprs().is_empty() && !subquery.exists(is_obstacle)?)
}

/// Appends the group keys to the plan's columns, and gives their number. For a UNION ALL they are
/// the branch's number and then the keys of all branches, which are NULL in the rows of any other
/// branch.
pub(crate) fn with_group_keys(plan: &LogicalPlan) -> Result<(LogicalPlan, usize)> {
    let mut bases = Vec::new();
    plan.apply(|node| {
        if keeps_groups(node) {
            return Ok(TreeNodeRecursion::Continue);
        }
        bases.push(node);
        Ok(TreeNodeRecursion::Jump)
    })?;
    let mut keys = Vec::new();
    for (branch, base) in bases.iter().enumerate() {
        let LogicalPlan::Aggregate(aggregate) = base else { continue };
        let count = aggregate.schema.fields().len() - aggregate.aggr_expr.len();
        for key in columns(&aggregate.schema).into_iter().take(count) {
            keys.push((branch, lit(ScalarValue::try_from(key.get_type(&aggregate.schema)?)?), key));
        }
    }
    let mut branches = 0..;
    let mut source = |node: &LogicalPlan| {
        let branch = (!keeps_groups(node)).then(|| branches.next())??;
        let keys = keys.iter().map(|(own, null, key)| if *own == branch { key } else { null });
        let number = (bases.len() > 1).then(|| lit(branch as u64));
        Some(number.into_iter().chain(keys.cloned()).collect())
    };
    match keys.len() + usize::from(bases.len() > 1) {
        0 => Ok((plan.clone(), 0)),
        count => Ok((Carrier { label: "group key", source: &mut source }.appended(plan)?, count)),
    }
}

/// Whether each row of `node` stands for one row of an input.
fn keeps_groups(node: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Limit, Projection, Sort, SubqueryAlias, Union, Window};
    matches!(
        node,
        Projection(_) | SubqueryAlias(_) | Filter(_) | Sort(_) | Window(_) | Limit(_) | Union(_)
    )
}

/// Two variants of a plan that ends in a LIMIT or an OFFSET. Both have the keys of any order as
/// further columns.
pub(super) struct Limited {
    pub skip: usize,
    pub fetch: usize,
    /// The plan with one more row, which shows whether the last is tied with any that is left out.
    pub with_next_row: LogicalPlan,
    /// All the rows that the limit chooses from, in no order.
    pub unlimited: LogicalPlan,
}

impl Limited {
    pub fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        let cut @ LogicalPlan::Limit(limit) = top(plan) else { return Ok(None) };
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Ok(None);
        };
        let mut source = |node: &LogicalPlan| match node {
            LogicalPlan::Sort(sort) => Some(sort.expr.iter().map(|key| key.expr.clone()).collect()),
            _ => (!keeps_rows(node) && !std::ptr::eq(node, cut)).then(Vec::new),
        };
        let ranked = Carrier { label: "order key", source: &mut source }.appended(plan)?;
        let longer = fetch.map(|fetch| lit((fetch as i64).saturating_add(1)).into());
        let with_next_row = with_top(ranked.clone(), &|node| match node {
            LogicalPlan::Limit(limit) => {
                Ok(LogicalPlan::Limit(Limit { fetch: longer.clone(), ..limit }))
            }
            other => Ok(other),
        })?;
        let unlimited = with_top(ranked, &|limit| {
            with_top(limit.inputs()[0].clone(), &|node| match node {
                LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                    Ok(Arc::unwrap_or_clone(sort.input))
                }
                other => Ok(other),
            })
        })?;
        Ok(Some(Self { skip, fetch: fetch.unwrap_or(usize::MAX), with_next_row, unlimited }))
    }
}

/// Whether `node` has all the rows of its input, in their order.
fn keeps_rows(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_))
}

/// The first node from the root that does not just keep the rows of its input.
fn top(plan: &LogicalPlan) -> &LogicalPlan {
    if keeps_rows(plan) { top(plan.inputs()[0]) } else { plan }
}

/// The plan with its [`top`] replaced.
fn with_top(
    plan: LogicalPlan,
    replace: &dyn Fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    match keeps_rows(&plan) {
        true => plan.map_children(|input| with_top(input, replace).map(Transformed::yes)).data(),
        false => replace(plan),
    }
}

fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.iter().map(Expr::from).collect()
}

/// Carries values from nodes inside a plan up to its result.
struct Carrier<'a> {
    /// The names of their columns start with this.
    label: &'a str,
    /// The values in terms of a node's columns, or `None` if they come from its inputs.
    source: &'a mut dyn FnMut(&LogicalPlan) -> Option<Vec<Expr>>,
}

impl Carrier<'_> {
    /// The plan with the values after its own columns.
    fn appended(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let (carrying, values) = self.carried(plan)?;
        let own = columns(plan.schema());
        match columns(carrying.schema()) == [&own[..], &values].concat() {
            true => Ok(carrying),
            false => self.projected(carrying, own, values),
        }
    }

    /// The plan with all that the values need among its columns, and the values in terms of those.
    fn carried(&mut self, plan: &LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
        if let Some(values) = (self.source)(plan) {
            return Ok((plan.clone(), values));
        }
        let width = plan.schema().fields().len();
        let carrying = match plan {
            LogicalPlan::Projection(projection) => {
                let (input, values) = self.carried(&projection.input)?;
                self.projected(input, projection.expr.clone(), values)?
            }
            LogicalPlan::SubqueryAlias(named) => {
                plan.with_new_exprs(Vec::new(), vec![self.appended(&named.input)?])?
            }
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.appended(input).map(Arc::new));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let hidden = inputs[0].schema().fields()[width..].iter();
                let hidden = hidden.map(|field| Field::clone(field).with_nullable(true));
                let hidden =
                    DFSchema::from_unqualified_fields(hidden.collect(), Metadata::default())?;
                LogicalPlan::Union(Union { schema: union.schema.join(&hidden)?.into(), inputs })
            }
            _ => {
                let (input, values) = self.carried(plan.inputs()[0])?;
                return Ok((plan.with_new_exprs(plan.expressions(), vec![input])?, values));
            }
        };
        let values = columns(carrying.schema()).split_off(width);
        Ok((carrying, values))
    }

    fn projected(
        &self,
        input: LogicalPlan,
        mut own: Vec<Expr>,
        values: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        // Users' names are bound in lower case, so none is like these.
        let name = |number: usize| format!("Twin's {} {number}", self.label);
        own.extend(values.into_iter().enumerate().map(|(number, value)| value.alias(name(number))));
        Projection::try_new(own, input.into()).map(LogicalPlan::Projection)
    }
}
