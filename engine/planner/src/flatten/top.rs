//! What a query does last, as lists of expressions: HAVING, windows, order, limit and result
//! columns.

use arrow::compute::SortOptions;
use datafusion::common::Column;
use datafusion::logical_expr::{Aggregate, Expr, FetchType, LogicalPlan, SkipType, SortExpr};
use dbo_executor::operator::gapply::Order;
use dbo_executor::plan::{Planned, unsupported, windows};

use super::Body;
use super::substitute::substitute;

/// The last steps of a query. Their expressions are in terms of the columns of `base`.
pub(crate) struct Top<'a> {
    pub base: &'a LogicalPlan,
    pub columns: Vec<Expr>,
    pub having: Vec<Expr>,
    /// The window calls, each of which adds a column. `having` filters before them, and `qualify`
    /// after them.
    pub windows: Vec<Expr>,
    pub qualify: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub skip: usize,
    pub fetch: Option<usize>,
}

/// Returns the input of `plan`, if `plan` is a node that a [`Top`] can take in.
fn below(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    use LogicalPlan::{Filter, Limit, Projection, Sort, SubqueryAlias, Window};
    matches!(plan, Projection(_) | SubqueryAlias(_) | Filter(_) | Sort(_) | Window(_) | Limit(_))
        .then(|| plan.inputs()[0])
}

fn downwards(plan: &LogicalPlan) -> impl Iterator<Item = &LogicalPlan> {
    std::iter::successors(Some(plan), |plan| below(plan))
}

impl<'a> Top<'a> {
    /// Splits `plan` into an aggregate and the steps above it, if a `Top` can express all those
    /// steps.
    pub fn of_aggregate(plan: &'a LogicalPlan) -> Option<(Self, &'a Aggregate)> {
        let base @ LogicalPlan::Aggregate(aggregate) = downwards(plan).last()? else { return None };
        Some((top(plan, base).ok()?, aggregate))
    }

    /// Takes the order and the limit of a row query, and the steps above them.
    pub fn of_rows(plan: &'a LogicalPlan) -> Planned<Self> {
        let is_selection = |plan: &&LogicalPlan| !matches!(plan, LogicalPlan::Window(_));
        let cuts = downwards(plan)
            .take_while(is_selection)
            .filter(|plan| matches!(plan, LogicalPlan::Sort(_) | LogicalPlan::Limit(_)));
        top(plan, cuts.last().and_then(below).unwrap_or(plan))
    }

    /// Returns the order in terms of the inputs of `body`, which must be the flattened `base`.
    pub fn order_in(&self, body: &Body) -> Planned<Order> {
        self.order
            .iter()
            .map(|key| Ok((body.resolve(&key.expr)?, SortOptions::new(!key.asc, key.nulls_first))))
            .collect()
    }

    pub fn is_limited(&self) -> bool {
        self.skip > 0 || self.fetch.is_some()
    }
}

/// Collects the steps from `base` up to `plan`.
fn top<'a>(plan: &'a LogicalPlan, base: &'a LogicalPlan) -> Planned<Top<'a>> {
    let Some(input) = below(plan).filter(|_| !std::ptr::eq(plan, base)) else {
        let columns = base.schema().iter().map(Expr::from).collect();
        return Ok(Top {
            base,
            columns,
            having: Vec::new(),
            windows: Vec::new(),
            qualify: Vec::new(),
            order: Vec::new(),
            skip: 0,
            fetch: None,
        });
    };
    let mut top = top(input, base)?;
    let is_limited = top.is_limited();
    let resolve = |expr: &Expr| substitute(expr, input.schema(), &top.columns);
    match plan {
        LogicalPlan::Projection(projection) => {
            top.columns = projection.expr.iter().map(resolve).collect::<Planned<_>>()?
        }
        LogicalPlan::SubqueryAlias(_) => {}
        _ if is_limited => return unsupported("it works on the result of a LIMIT"),
        LogicalPlan::Filter(filter) if top.windows.is_empty() => {
            top.having.push(resolve(&filter.predicate)?)
        }
        LogicalPlan::Filter(filter) => top.qualify.push(resolve(&filter.predicate)?),
        LogicalPlan::Window(_) if !top.qualify.is_empty() => {
            return unsupported("it has a window function on rows that another has filtered");
        }
        LogicalPlan::Window(window) => {
            for call in window.window_expr.iter().map(resolve).collect::<Planned<Vec<_>>>()? {
                top.columns.push(Expr::Column(Column::new_unqualified(windows::column_name(
                    top.windows.len(),
                ))));
                top.windows.push(call);
            }
        }
        LogicalPlan::Sort(sort) => {
            top.order = sort
                .expr
                .iter()
                .map(|key| Ok(key.with_expr(resolve(&key.expr)?)))
                .collect::<Planned<_>>()?;
            top.fetch = sort.fetch;
        }
        LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
            (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                (top.skip, top.fetch) = (skip, fetch)
            }
            _ => return unsupported("its LIMIT or OFFSET is not a plain number"),
        },
        _ => unreachable!("no other node has one below it"),
    }
    Ok(top)
}
