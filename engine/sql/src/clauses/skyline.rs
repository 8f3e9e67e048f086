//! `SKYLINE OF`, which filters the rows of its query's result. The dimensions become further result
//! columns, so that they may be aliases, aggregates or vector expressions.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::functions::math::expr_fn::abs;
use datafusion::functions_aggregate::min_max::max;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, SortExpr, cast, lit, when,
};
use dbo_common::error::{Error, Result};
use dbo_skyline::{Criteria, Goal, Window};
use sqlparser::ast::{self, Ident, SelectItem, Spanned, TableFactor};

use super::arrival::Arriving;
use super::assuming::resolve_aliases;
use super::columns::{columns, hidden};
use super::keyed::over;
use super::markers::{self, ASSUMING, SKYLINE};
use super::ordered::unnest;
use crate::ordered::reach_in_words;
use crate::rewrite::names::name_items;
use crate::skylines::Skyline;

/// The columns that lead each row of EMIT CHANGES.
const ARRIVAL: &str = "arrival";
const CHANGE: &str = "change";

/// The clause, as read from its marker's arguments, among which the keywords stand as texts.
struct Clause<'a> {
    is_distinct: bool,
    dimensions: Vec<(&'a ast::Expr, Goal)>,
    last: Option<Last<'a>>,
    emits_changes: bool,
    /// Whether the query assumes an order, which its rows then keep.
    is_ordered: bool,
}

/// The window after OVER LAST.
#[derive(Clone, Copy)]
enum Last<'a> {
    /// From the n1-th youngest row to the n2-th.
    Rows(u64, u64),
    Time(&'a ast::Expr),
}

fn text(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan {
            value: ast::Value::SingleQuotedString(text),
            ..
        }) => Some(text),
        _ => None,
    }
}

impl<'a> Clause<'a> {
    fn parse(mut rest: &'a [ast::Expr]) -> Option<Self> {
        let starts = |rest: &mut &[ast::Expr], word| {
            rest.first().and_then(text) == Some(word) && rest.split_off_first().is_some()
        };
        let ends = |rest: &mut &[ast::Expr], word| {
            rest.last().and_then(text) == Some(word) && rest.split_off_last().is_some()
        };
        let is_distinct = starts(&mut rest, "distinct");
        let mut dimensions = Vec::new();
        while let [expr, goal, after @ ..] = rest
            && let Some(goal) = text(goal).and_then(Goal::named)
        {
            dimensions.push((expr, goal));
            rest = after;
        }
        let is_ordered = ends(&mut rest, ASSUMING);
        let emits_changes = ends(&mut rest, "emit");
        let count = |expr: &ast::Expr| expr.to_string().parse().ok();
        let last = match (starts(&mut rest, "over"), ends(&mut rest, "rows"), rest) {
            (false, false, []) => None,
            (true, true, [n]) => Some(Last::Rows(1, count(n)?)),
            (true, true, [n1, n2]) => Some(Last::Rows(count(n1)?, count(n2)?)),
            (true, false, [time @ ast::Expr::Interval(_)]) => Some(Last::Time(time)),
            _ => return None,
        };
        Some(Self { is_distinct, dimensions, last, emits_changes, is_ordered })
    }

    fn criteria(&self, is_kept: impl Fn(Goal) -> bool) -> Criteria {
        let goals = self.dimensions.iter().map(|(_, goal)| *goal).filter(|&goal| is_kept(goal));
        Criteria {
            dimensions: goals.map(|goal| (String::new(), goal)).collect(),
            is_distinct: self.is_distinct,
        }
    }
}

/// Takes the clause's marker off a query, and gives its arguments. `None` if there is no such clause.
pub(super) fn take(select: &mut ast::Select) -> Option<Vec<ast::Expr>> {
    let (before, marker) = match select.qualify.as_ref()? {
        ast::Expr::BinaryOp { left, op: ast::BinaryOperator::Or, right } => {
            (Some(&**left), &**right)
        }
        marker => (None, marker),
    };
    let arguments = markers::written(marker, SKYLINE)?;
    select.qualify = before.cloned();
    Some(arguments)
}

/// The columns that the table function puts before those of its query, and how many it takes off their end.
pub(super) fn added_and_dropped(
    function: &TableFactor,
) -> Option<(&'static [&'static str], usize)> {
    let TableFactor::Table { args: Some(arguments), .. } = function else { return None };
    let arguments = markers::plain(arguments.args.get(1..)?)?;
    let clause = Clause::parse(&arguments)?;
    Some((if clause.emits_changes { &[ARRIVAL, CHANGE] } else { &[] }, clause.dimensions.len()))
}

/// Makes the query the argument of a table function, after `arrange_rest` has seen to any other clause.
pub(super) fn arrange(
    select: &mut ast::Select,
    mut arguments: Vec<ast::Expr>,
    order: Option<&mut ast::OrderBy>,
    arrange_rest: impl FnOnce(&mut ast::Select) -> Result<()>,
) -> Result<()> {
    let start = arguments.first().map_or(select.select_token.0.span, Spanned::span).start;
    if select
        .from
        .last_mut()
        .and_then(|last| markers::query_in(&mut last.relation, ASSUMING))
        .is_some()
    {
        arguments.push(ast::Expr::value(ast::Value::SingleQuotedString(ASSUMING.into())));
    }
    let form = "write SKYLINE OF [DISTINCT] x MIN, y MAX, z DIFF [OVER LAST [n1 TO] n ROWS | OVER LAST INTERVAL '5 minutes'] [EMIT CHANGES]";
    let clause = Clause::parse(&arguments).ok_or_else(|| Error::sql(form, start))?;
    let rows = if let Some(Last::Rows(n1, n2)) = clause.last {
        Window::Between(n1, n2).validate()
    } else {
        Ok(())
    };
    rows.and(clause.criteria(|_| true).validate()).map_err(|error| Error::sql(error, start))?;
    if let Some((constant, _)) =
        clause.dimensions.iter().find(|(expr, _)| matches!(expr, ast::Expr::Value(_)))
    {
        return Err(Error::sql(
            "a dimension is a column or an expression, and no constant",
            constant.span().start,
        ));
    }

    name_items(select);
    let distinct = select.distinct.take();
    let mut items = Vec::new();
    let mut excluded = Vec::new();
    let mut add = |mut expr: ast::Expr| {
        resolve_aliases(&mut expr, &select.projection);
        let alias = Ident::with_quote('"', format!("{SKYLINE} {}", items.len()));
        items.push(SelectItem::ExprWithAlias { expr, alias: alias.clone() });
        alias
    };
    // The keys of an ORDER BY need not be in the result.
    if let Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), .. }) =
        order.filter(|_| distinct.is_none())
    {
        for key in keys {
            let is_own = |name: &str| {
                clause.emits_changes && [ARRIVAL, CHANGE].contains(&&*name.to_lowercase())
            };
            if !matches!(key.expr, ast::Expr::Value(_)) && !is_own(&key.expr.to_string()) {
                let name = add(key.expr.clone());
                excluded.push(name.clone());
                key.expr = ast::Expr::Identifier(name);
            }
        }
    }
    for &(expr, _) in &clause.dimensions {
        add(expr.clone());
    }
    select.projection.extend(items);
    arrange_rest(select)?;

    // The dimensions are columns of the query now, and could not be bound as arguments.
    let first = usize::from(clause.is_distinct);
    let count = clause.dimensions.len();
    arguments[first..]
        .iter_mut()
        .step_by(2)
        .take(count)
        .for_each(|expr| *expr = ast::Expr::value(ast::Value::Null));
    markers::wrap(select, excluded, SKYLINE);
    select.distinct = distinct;
    if let TableFactor::Table { args: Some(call), .. } = &mut select.from[0].relation {
        call.args.extend(arguments.into_iter().map(|expr| ast::FunctionArg::Unnamed(expr.into())));
    }
    Ok(())
}

/// Builds the plan of the clause. The dimensions are the last columns of `plan`, and are left out of
/// the result.
pub(super) fn lower(
    plan: &LogicalPlan,
    call: &TableFactor,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let mut results = columns(plan.schema());
    let arguments = if let TableFactor::Table { args: Some(call), .. } = call {
        markers::plain(&call.args[1..])
    } else {
        None
    };
    let clause = arguments
        .as_deref()
        .and_then(Clause::parse)
        .filter(|clause| clause.dimensions.len() < results.len())
        .ok_or_else(|| Error::refused("this SKYLINE OF is malformed"))?;
    let mut dimensions = results.split_off(results.len() - clause.dimensions.len());
    let is_sorted = clause.is_ordered || clause.last.is_some();
    let Arriving { mut rows, mut order } =
        match is_sorted || clause.is_distinct || clause.emits_changes {
            true => Arriving::of(plan)?,
            false => Arriving { rows: plan.clone().into(), order: Vec::new() },
        };
    let (window, time) = match clause.last {
        None => (Window::Last(u64::MAX), None),
        Some(Last::Rows(1, n)) => (Window::Last(n), None),
        Some(Last::Rows(n1, n2)) => (Window::Between(n1, n2), None),
        Some(Last::Time(interval)) => {
            let interval = context.sql_to_expr(interval.clone(), &DFSchema::empty())?;
            let (time, reach) = time_and_reach(order.first(), &interval, rows.schema())?;
            rows = rows.filter(time.clone().is_not_null())?;
            (Window::Within(reach.into()), Some(time))
        }
    };
    if clause.emits_changes {
        dimensions.extend(time);
        let (named, events) = hidden(Skyline::call(
            clause.criteria(|_| true),
            Some(window),
            dimensions,
            Vec::new(),
            order.clone(),
        ));
        let arrival = abs(events.clone());
        let is_added = events.clone().gt(lit(0i64));
        let change = when(is_added.clone(), lit("+")).otherwise(lit("-"))?;
        order.splice(..0, [arrival.clone().sort(true, false), is_added.sort(true, false)]);
        if plan.schema().iter().any(|(table, field)| {
            table.is_none() && [ARRIVAL, CHANGE].contains(&field.name().as_str())
        }) {
            return Err(Error::refused(
                "EMIT CHANGES adds the columns arrival and change; give yours other names",
            ));
        }
        let leading = [(arrival, ARRIVAL), (change, CHANGE)]
            .map(|(expr, name)| expr.alias_qualified(Some("changes"), name));
        let rows = unnest(rows.window([named])?, &[events])?;
        return Ok(rows.sort(order)?.project(leading.into_iter().chain(results))?.build()?);
    }

    // No earlier row bears on the answer, so it is the skyline of a fixed set.
    rows = match (clause.last, window, time) {
        (Some(Last::Rows(n1, n2)), ..) => {
            let [skip, fetch] =
                [n1 - 1, n2 - n1 + 1].map(|rows| rows.min(u32::MAX.into()) as usize);
            rows.sort(order.iter().map(SortExpr::reverse))?.limit(skip, Some(fetch))?
        }
        (_, Window::Within(reach), Some(time)) => {
            let (named, latest) = hidden(over(&max(time.clone()), &[]).expect("MAX has no order"));
            rows.window([named])?.filter(time.gt_eq(latest - lit(reach.min(1 << 62) as i64)))?
        }
        _ => rows,
    };
    let with_goal = |is_diff: bool| {
        let all = dimensions.iter().zip(&clause.dimensions);
        all.filter(|(_, (_, goal))| (*goal == Goal::Diff) == is_diff)
            .map(|(column, _)| column.clone())
            .collect()
    };
    let criteria = clause.criteria(|goal| goal != Goal::Diff);
    let ties = if clause.is_distinct { order.clone() } else { Vec::new() };
    let (named, is_member) =
        hidden(Skyline::call(criteria, None, with_goal(false), with_goal(true), ties));
    let rows: LogicalPlanBuilder = rows.window([named])?.filter(is_member)?;
    Ok(if is_sorted { rows.sort(order)? } else { rows }.project(results)?.build()?)
}

/// The first key of the order as an integer, and the `interval` in its unit.
fn time_and_reach(
    key: Option<&SortExpr>,
    interval: &Expr,
    schema: &DFSchema,
) -> Result<(Expr, u64)> {
    let typed = key
        .filter(|key| key.asc)
        .and_then(|key| Some((key.expr.clone(), key.expr.get_type(schema).ok()?)));
    let (time, data_type) = typed
        .filter(|(_, data_type)| data_type.is_temporal() && !matches!(data_type, DataType::Interval(_)))
        .ok_or_else(|| Error::refused("OVER LAST INTERVAL needs ASSUMING ORDER with a rising date or time as its first key"))?;
    let reach = interval.as_literal().and_then(|interval| reach_in_words(interval, &data_type));
    let reach = reach.ok_or_else(|| {
        Error::refused("the interval after OVER LAST must be a constant from 0, without months")
    })?;
    Ok((cast(time, DataType::Int64), reach))
}
