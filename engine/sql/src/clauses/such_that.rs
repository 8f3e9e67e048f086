//! `GROUP BY keys : r, s SUCH THAT ...`, the multi-feature queries of Chatziantoniou and Ross (VLDB
//! 1996).
//!
//! An aggregate over a variable is one with the variable's condition as its filter. The aggregates
//! inside a condition become windows over the group.

use std::ops::ControlFlow;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Aggregate, Expr, Filter, LogicalPlan, LogicalPlanBuilder, lit};
use dbo_common::error::{Error, Result};
use sqlparser::ast::{
    self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Spanned,
    VisitMut, VisitorMut,
};

use super::columns::{hidden, named_as};
use super::keyed::over;
use super::markers::{self, MEMBER, ROW_VALUE, SUCH_THAT};
use crate::exprs::inline;
use crate::parse::last_part;
use crate::rewrite::build::call;

const MAX_VARIABLES: usize = 32;

pub(super) fn and(first: Option<ast::Expr>, last: ast::Expr) -> ast::Expr {
    match first {
        Some(first) => ast::Expr::BinaryOp {
            left: ast::Expr::Nested(first.into()).into(),
            op: BinaryOperator::And,
            right: last.into(),
        },
        None => last,
    }
}

/// A walk that takes the variables off the columns that they qualify.
struct Resolver<'a> {
    variables: &'a [&'a Ident],
    state: &'a SessionState,
    is_in_condition: bool,
    /// The variables met outside any aggregate, and then in each aggregate that is open.
    met: Vec<Vec<usize>>,
    /// The last variable that an aggregate was over.
    last_aggregated: Option<usize>,
}

impl Resolver<'_> {
    fn variable(&self, name: &Ident) -> Option<usize> {
        self.variables.iter().position(|variable| variable.value.eq_ignore_ascii_case(&name.value))
    }

    fn is_aggregate(&self, function: &ast::Function) -> bool {
        function.over.is_none()
            && last_part(&function.name).is_some_and(|name| {
                self.state.aggregate_functions().contains_key(&name.value.to_lowercase())
            })
    }

    fn meet(&mut self, variable: usize) {
        self.met
            .last_mut()
            .into_iter()
            .filter(|met| !met.contains(&variable))
            .for_each(|met| met.push(variable));
    }
}

impl VisitorMut for Resolver<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        if let ast::Expr::Function(function) = expr
            && self.is_aggregate(function)
        {
            self.met.push(Vec::new());
            if let FunctionArguments::List(list) = &mut function.args
                && let [FunctionArg::Unnamed(argument)] = &mut list.args[..]
                && let FunctionArgExpr::QualifiedWildcard(name) = argument
                && let Some(variable) = last_part(name).and_then(|name| self.variable(name))
            {
                *argument = FunctionArgExpr::Wildcard;
                self.meet(variable);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        let refuse = |message: &str, expr: &ast::Expr| {
            ControlFlow::Break(Error::sql(message, expr.span().start))
        };
        match expr {
            ast::Expr::CompoundIdentifier(parts)
                if let Some(variable) = self.variable(&parts[0]) =>
            {
                let column = if let [_, only] = &parts[..] {
                    ast::Expr::Identifier(only.clone())
                } else {
                    ast::Expr::CompoundIdentifier(parts[1..].to_vec())
                };
                self.meet(variable);
                *expr = match (self.met.len(), call("min", [column.clone()])) {
                    (1, _) if !self.is_in_condition => {
                        return refuse(
                            "a variable stands for many rows, so its columns must be inside an aggregate",
                            expr,
                        );
                    }
                    (1, ast::Expr::Function(stand_in)) => ast::Expr::Function(ast::Function {
                        filter: Some(markers::call(ROW_VALUE, 0, []).into()),
                        ..stand_in
                    }),
                    _ => column,
                };
            }
            ast::Expr::Function(function) if self.is_aggregate(function) => {
                match self.met.pop().unwrap_or_default()[..] {
                    [] => {}
                    [variable] => {
                        function.filter = Some(
                            and(
                                function.filter.take().map(|filter| *filter),
                                markers::call(MEMBER, variable, []),
                            )
                            .into(),
                        );
                        self.last_aggregated = self.last_aggregated.max(Some(variable));
                    }
                    _ => return refuse("an aggregate can be over one variable only", expr),
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// Puts the conditions in HAVING, where they can use aggregates.
pub(super) fn arrange(
    select: &mut ast::Select,
    order: Option<&mut ast::OrderBy>,
    variables: &[ast::Expr],
    mut conditions: Vec<ast::Expr>,
    state: &SessionState,
) -> Result<()> {
    let start = select.select_token.0.span.start;
    let names = variables
        .iter()
        .map(|variable| if let ast::Expr::Identifier(name) = variable { Some(name) } else { None })
        .collect::<Option<Vec<_>>>();
    let Some(variables) = names.filter(|names| names.len() <= MAX_VARIABLES) else {
        return Err(Error::sql(
            format!("the colon must be followed by the names of up to {MAX_VARIABLES} variables"),
            start,
        ));
    };
    let resolver = |is_in_condition| Resolver {
        variables: &variables,
        state,
        is_in_condition,
        met: vec![Vec::new()],
        last_aggregated: None,
    };
    let results =
        [select.projection.visit(&mut resolver(false)), select.having.visit(&mut resolver(false))]
            .into_iter()
            .chain(order.map(|order| order.visit(&mut resolver(false))));
    results.filter_map(ControlFlow::break_value).next().map_or(Ok(()), Err)?;

    conditions.reverse();
    while let Some(mut condition) = conditions.pop() {
        if let ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } = condition {
            conditions.extend([*right, *left]);
            continue;
        }
        let mut resolver = resolver(true);
        let start = condition.span().start;
        condition.visit(&mut resolver).break_value().map_or(Ok(()), Err)?;
        match resolver.met[0][..] {
            [variable] if resolver.last_aggregated < Some(variable) => {
                select.having =
                    Some(and(select.having.take(), markers::call(SUCH_THAT, variable, [condition])))
            }
            _ => {
                return Err(Error::sql(
                    "each condition of SUCH THAT must test the rows of one variable, against aggregates of the group or of earlier variables",
                    start,
                ));
            }
        }
    }
    Ok(())
}

pub(super) fn lower(having: &Filter) -> Result<Option<LogicalPlan>> {
    let mut conditions = Vec::new();
    let mut others = Vec::new();
    for conjunct in split_conjunction(&having.predicate) {
        match markers::bound(conjunct, SUCH_THAT) {
            Some((variable, [condition])) => conditions.push((variable, condition)),
            _ => others.push(conjunct.clone()),
        }
    }
    let (LogicalPlan::Aggregate(aggregate), false) = (&*having.input, conditions.is_empty()) else {
        return Ok(None);
    };
    let keys = &aggregate.group_expr;
    if matches!(keys[..], [Expr::GroupingSet(_)]) {
        return Err(Error::refused(
            "SUCH THAT is not supported with ROLLUP, CUBE or GROUPING SETS",
        ));
    }
    conditions.sort_by_key(|&(variable, _)| variable);

    // What each column of the aggregate is for a single row, once a condition has needed it.
    let mut of_row: Vec<Option<Expr>> =
        keys.iter().cloned().map(Some).chain(aggregate.aggr_expr.iter().map(row_value)).collect();
    let mut rows = LogicalPlanBuilder::from(aggregate.input.clone());
    let mut tests = Vec::new();
    for own in conditions.chunk_by(|a, b| a.0 == b.0) {
        let mut windows = Vec::new();
        let mut used = own
            .iter()
            .flat_map(|(_, condition)| condition.column_refs())
            .map(|name| aggregate.schema.index_of_column(name))
            .collect::<Result<Vec<_>, _>>()?;
        used.sort_unstable();
        for position in used {
            if of_row[position].is_none() {
                let call = with_tests(&aggregate.aggr_expr[position - keys.len()], &tests)?;
                let (named, value) = hidden(over(&call, keys).ok_or_else(|| {
                    Error::refused("an aggregate in SUCH THAT cannot have an ORDER BY")
                })?);
                windows.push(named);
                of_row[position] = Some(value);
            }
        }
        if !windows.is_empty() {
            rows = rows.window(windows)?;
        }
        let columns: Vec<_> =
            of_row.iter().map(|value| value.clone().unwrap_or_default()).collect();
        for &(variable, condition) in own {
            tests.push((variable, inline(condition, &aggregate.schema, &columns)?));
        }
    }
    let calls =
        aggregate.aggr_expr.iter().map(|call| with_tests(call, &tests)).collect::<Result<_>>()?;
    let calls = named_as(calls, &aggregate.schema, keys.len())
        .into_iter()
        .zip(&aggregate.aggr_expr)
        .filter(|(_, call)| row_value(call).is_none());
    let grouped = LogicalPlan::Aggregate(Aggregate::try_new(
        rows.build()?.into(),
        keys.clone(),
        calls.map(|(call, _)| call).collect(),
    )?);
    Ok(Some(
        conjunction(others)
            .into_iter()
            .try_fold(LogicalPlanBuilder::from(grouped), LogicalPlanBuilder::filter)?
            .build()?,
    ))
}

/// The column that `call` stands for, if it is the marker for the value of a single row.
fn row_value(call: &Expr) -> Option<Expr> {
    let Expr::AggregateFunction(call) = call else { return None };
    markers::bound(call.params.filter.as_ref()?, ROW_VALUE).and(call.params.args.first().cloned())
}

/// Gives an aggregate over a variable all the `tests` of that variable as its filter.
fn with_tests(call: &Expr, tests: &[(i64, Expr)]) -> Result<Expr> {
    let replace = |part: Expr| {
        let Some((variable, _)) = markers::bound(&part, MEMBER) else {
            return Ok(Transformed::no(part));
        };
        let own =
            tests.iter().filter(|(tested, _)| *tested == variable).map(|(_, test)| test.clone());
        Ok(Transformed::yes(conjunction(own).unwrap_or(lit(true))))
    };
    Ok(call.clone().transform_up(replace).data()?)
}
