//! The clauses that are dbo's own. Neither the parser nor the binder has a hook for them, so each
//! crosses both in disguise:
//!
//! 1. [`tokens`] replaces it by calls of *marker* functions, which any SQL parser takes.
//! 2. [`syntax`] arranges the tree so that DataFusion binds each part in its right scope.
//! 3. [`lower`] replaces the markers in the bound plan by relational operators.

mod gapply;
mod keyed;
mod markers;
mod such_that;
mod tokens;

use std::ops::ControlFlow;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast::{self, VisitMut, VisitorMut};

pub(super) use markers::functions;
pub(super) use tokens::disguise;

use crate::error::{Error, Result};
use crate::plan::{Unplanned, rewriting};

/// False if the query has none of the clauses.
pub(super) fn syntax(query: &mut ast::Query, state: &SessionState) -> Result<bool> {
    let mut arranger = Arranger { state, arranged: 0 };
    query.visit(&mut arranger).break_value().map_or(Ok(arranger.arranged > 0), Err)
}

struct Arranger<'a> {
    state: &'a SessionState,
    arranged: usize,
}

impl Arranger<'_> {
    fn arrange(&mut self, body: &mut ast::SetExpr, order: Option<&mut ast::OrderBy>) -> Result<()> {
        let select = match body {
            ast::SetExpr::Select(select) => select,
            ast::SetExpr::SetOperation { left, right, .. } => {
                return [left, right].into_iter().try_for_each(|side| self.arrange(side, None));
            }
            _ => return Ok(()),
        };
        let conditions = markers::take_from_group_by(select, markers::SUCH_THAT);
        let variables = markers::take_from_group_by(select, markers::VARIABLES);
        match (variables, conditions) {
            (Some(variables), Some(conditions)) => {
                such_that::arrange(select, order, &variables, conditions, self.state)?
            }
            (None, None) if !gapply::is_called(select) => return Ok(()),
            (variables, _) => {
                gapply::arrange(select, order, &variables.unwrap_or_default(), self.arranged)?
            }
        }
        self.arranged += 1;
        Ok(())
    }
}

impl VisitorMut for Arranger<'_> {
    type Break = Error;

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        self.arrange(&mut query.body, query.order_by.as_mut())
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

pub(super) fn lower(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = keyed::Names::default();
    let of_node = |node: LogicalPlan| {
        let lowered = match &node {
            LogicalPlan::Join(join) => gapply::lower(join, &mut names)?,
            LogicalPlan::Filter(filter) => such_that::lower(filter, &mut names)?,
            _ => None,
        };
        Ok(lowered.map_or(Transformed::no(node), Transformed::yes))
    };
    rewriting(of_node, |of_node| plan.transform_up_with_subqueries(of_node).data())
        .map_err(Unplanned::into_error)
}
