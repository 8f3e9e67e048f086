//! The clauses that are dbo's own. Neither the parser nor the binder has a hook for them, so each
//! crosses both in another form:
//!
//! 1. [`tokens`] replaces it by calls of *marker* functions, which any SQL parser takes.
//! 2. [`syntax`] arranges the tree so that DataFusion binds each part in its right scope.
//! 3. The markers give way to relational operators: while they are bound if they change a type, as
//!    in [`ordered`], and otherwise in [`lower`].

mod arrival;
mod assuming;
mod calls;
mod columns;
mod gapply;
mod keyed;
mod markers;
mod ordered;
mod skyline;
mod such_that;
mod tokens;

use std::ops::ControlFlow;
use std::sync::Arc;

pub(super) use arrival::Arriving;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::LogicalPlan;
use dbo_common::error::{Error, Result};
use sqlparser::ast::{self, VisitMut, VisitorMut};
pub(super) use tokens::rewrite_tokens;

use crate::exprs::rewriting;
use crate::ordered::Analysis;

/// Teaches DataFusion's binder the markers.
pub(super) fn register(state: &mut SessionState) -> datafusion::common::Result<()> {
    for marker in markers::functions() {
        state.register_udf(Arc::new(marker))?;
    }
    let analysis = Arc::new(Analysis { options: state.config_options().clone() });
    state.register_expr_planner(Arc::new(calls::OwnCalls {
        aggregates: state.aggregate_functions().clone(),
        analysis: analysis.clone(),
    }))?;
    state.register_relation_planner(Arc::new(ordered::OwnRelations(analysis)))
}

/// How the names of a table function's columns follow from those of its query.
pub(super) struct ResultColumns {
    added: &'static [&'static str],
    dropped: usize,
}

impl ResultColumns {
    pub fn names(&self, mut of_query: Vec<String>) -> Vec<String> {
        of_query.retain(|name| assuming::Part::named(name).is_none());
        of_query.truncate(of_query.len().saturating_sub(self.dropped));
        self.added.iter().map(ToString::to_string).chain(of_query).collect()
    }
}

/// The query in the table function that an ordered query, FLATTEN or a skyline has become.
pub(super) fn query_in_table_function(
    factor: &mut ast::TableFactor,
) -> Option<(&mut ast::Query, ResultColumns)> {
    let marker = [markers::ORDERED, markers::FLATTEN, markers::SKYLINE]
        .into_iter()
        .find(|marker| markers::query_in(factor, marker).is_some())?;
    let (added, dropped) = skyline::added_and_dropped(factor)
        .filter(|_| marker == markers::SKYLINE)
        .unwrap_or_default();
    Some((markers::query_in(factor, marker)?, ResultColumns { added, dropped }))
}

/// Arranges the clauses in the syntax tree, and says whether the plan will need [`lower`].
pub(super) fn syntax(query: &mut ast::Query, state: &SessionState) -> Result<bool> {
    let mut arranger = Arranger { state, arranged: 0 };
    query.visit(&mut arranger).break_value().map_or(Ok(()), Err)?;
    calls::refuse_strays(query).map(|()| arranger.arranged > 0)
}

/// The walk of [`syntax`], which arranges inner queries before outer ones.
struct Arranger<'a> {
    state: &'a SessionState,
    arranged: usize,
}

impl Arranger<'_> {
    fn arrange(&mut self, body: &mut ast::SetExpr, order: &mut Option<ast::OrderBy>) -> Result<()> {
        let select = match body {
            ast::SetExpr::Select(select) => select,
            ast::SetExpr::SetOperation { left, right, .. } => {
                return [left, right]
                    .into_iter()
                    .try_for_each(|side| self.arrange(side, &mut None));
            }
            _ => return Ok(()),
        };
        match skyline::take(select) {
            Some(clause) => skyline::arrange(select, clause, order.as_mut(), |rest| {
                self.arrange_select(rest, &mut None)
            }),
            None => self.arrange_select(select, order),
        }
    }

    fn arrange_select(
        &mut self,
        select: &mut ast::Select,
        order: &mut Option<ast::OrderBy>,
    ) -> Result<()> {
        let conditions = markers::take_from_group_by(select, markers::SUCH_THAT);
        let variables = markers::take_from_group_by(select, markers::VARIABLES);
        if let Some(assumed) = assuming::take_order(select) {
            if variables.is_some() || gapply::is_called(select) {
                return Err(Error::sql(
                    "ASSUMING ORDER belongs in the inner query of gapply, and does not go with SUCH THAT",
                    select.select_token.0.span.start,
                ));
            }
            return assuming::arrange(
                select,
                assumed,
                order.take(),
                self.state.aggregate_functions(),
            );
        }
        match (variables, conditions) {
            (Some(variables), Some(conditions)) => {
                such_that::arrange(select, order.as_mut(), &variables, conditions, self.state)?
            }
            (None, None) if !gapply::is_called(select) => return Ok(()),
            (variables, _) => gapply::arrange(
                select,
                order.as_mut(),
                &variables.unwrap_or_default(),
                self.arranged,
            )?,
        }
        self.arranged += 1;
        Ok(())
    }
}

impl VisitorMut for Arranger<'_> {
    type Break = Error;

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        calls::arrange_each(expr, self.state.aggregate_functions());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        self.arrange(&mut query.body, &mut query.order_by)
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

/// Replaces the markers of `gapply` and SUCH THAT in a bound plan by relational operators.
pub(super) fn lower(plan: LogicalPlan) -> Result<LogicalPlan> {
    let of_node = |node: LogicalPlan| {
        let lowered = match &node {
            LogicalPlan::Join(join) => gapply::lower(join)?,
            LogicalPlan::Filter(filter) => such_that::lower(filter)?,
            _ => None,
        };
        Ok(lowered.map_or(Transformed::no(node), Transformed::yes))
    };
    rewriting(of_node, |of_node| plan.transform_up_with_subqueries(of_node).data())
}
