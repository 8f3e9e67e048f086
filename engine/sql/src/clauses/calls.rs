//! Vector functions and EACH, from the text to bound expressions.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{DFSchema, Result as DataFusionResult, plan_err};
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable};
use dbo_common::error::{Error, Result};
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, DuplicateTreatment, FunctionArg, FunctionArgExpr,
    FunctionArguments, Spanned, Subscript, VisitMut, VisitorMut,
};

use super::markers::{self, ARGUMENTS, own_call};
use crate::ordered::udfs::VectorFunction;
use crate::ordered::{Analysis, Function, Program, element_type};
use crate::parse::last_part;

pub(super) type Aggregates = HashMap<String, Arc<AggregateUDF>>;

const EACH: &str = "each";
const AT: &str = "at";
const ELEMENTS: &str = "elements";
const DISTINCT: &str = "distinct ";

/// The name, the arguments and whether there is DISTINCT, for a call with no OVER or other clause.
/// The argument `*` becomes 1.
fn plain(function: &ast::Function) -> Option<(String, Vec<ast::Expr>, bool)> {
    let FunctionArguments::List(list) = &function.args else { return None };
    let argument = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {
            Some(ast::Expr::value(ast::Value::Number("1".into(), false)))
        }
        _ => None,
    };
    let is_plain = function.over.is_none()
        && function.within_group.is_empty()
        && function.null_treatment.is_none()
        && list.clauses.is_empty();
    let name = last_part(&function.name).filter(|_| is_plain)?.value.to_lowercase();
    let all = [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)];
    let arguments = if name == "count" && list.args.is_empty() { &all } else { &list.args[..] };
    Some((
        name,
        arguments.iter().map(argument).collect::<Option<_>>()?,
        list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
    ))
}

/// A walk that turns all vector functions, subscripts and aggregates of one query into calls of our
/// own.
pub(super) struct Vectoriser<'a> {
    aggregates: &'a Aggregates,
    is_in_each: bool,
    /// How many subqueries deep the visit is.
    depth: usize,
}

impl<'a> Vectoriser<'a> {
    pub fn visit(part: &mut impl VisitMut, aggregates: &'a Aggregates, is_in_each: bool) {
        let _ = part.visit(&mut Self { aggregates, is_in_each, depth: 0 });
    }
}

impl VisitorMut for Vectoriser<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        if let ast::Expr::CompoundFieldAccess { root, access_chain } = expr
            && let [before @ .., AccessExpr::Subscript(Subscript::Index { index })] =
                &access_chain[..]
            && self.depth == 0
            && !matches!(index, ast::Expr::Value(value) if value.value.clone().into_string().is_some())
        {
            let name = |part: &ast::Expr| {
                if let ast::Expr::Identifier(name) = part { Some(name.clone()) } else { None }
            };
            let names = before
                .iter()
                .map(|access| if let AccessExpr::Dot(part) = access { name(part) } else { None });
            let vector = match [name(root)].into_iter().chain(names).collect() {
                _ if before.is_empty() => (**root).clone(),
                Some(names) => ast::Expr::CompoundIdentifier(names),
                None => ast::Expr::CompoundFieldAccess {
                    root: root.clone(),
                    access_chain: before.to_vec(),
                },
            };
            *expr = own_call(AT, [vector, index.clone()]);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        match expr {
            _ if self.depth > 0 => {}
            ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) if self.is_in_each => {
                *expr = own_call(ELEMENTS, [expr.clone()])
            }
            ast::Expr::Function(function) => match plain(function) {
                Some((name, arguments, is_distinct)) if self.aggregates.contains_key(&name) => {
                    let filter = function
                        .filter
                        .take()
                        .map_or(ast::Expr::value(ast::Value::Boolean(true)), |filter| *filter);
                    *expr = own_call(
                        &if is_distinct { format!("{DISTINCT}{name}") } else { name },
                        arguments.into_iter().chain([filter]),
                    );
                }
                Some((name, arguments, false))
                    if Function::named(&name)
                        .is_some_and(|own| own != Function::Range || arguments.len() == 2)
                        && function.filter.is_none() =>
                {
                    *expr = own_call(&name, arguments)
                }
                _ => {}
            },
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

pub(super) fn arrange_each(expr: &mut ast::Expr, aggregates: &Aggregates) {
    let ast::Expr::Function(function) = expr else { return };
    let Some((_, mut arguments, _)) = last_part(&function.name)
        .filter(|name| name.value.eq_ignore_ascii_case(EACH))
        .and_then(|_| plain(function))
    else {
        return;
    };
    Vectoriser::visit(&mut arguments, aggregates, true);
    *expr = own_call(EACH, arguments);
}

/// Refuses any vector function that is left once all ordered queries have been arranged.
pub(super) fn refuse_strays(query: &ast::Query) -> Result<()> {
    let stray = ast::visit_expressions(query, |expr| match expr {
        ast::Expr::Function(function)
            if let Some(own) = last_part(&function.name)
                .and_then(|name| Function::named(&name.value.to_lowercase()))
                .filter(|own| *own != Function::Range) =>
        {
            let message = format!(
                "{} is a vector function, which takes no OVER, FILTER or DISTINCT and needs an order: put ASSUMING ORDER after FROM, or use it in EACH on a vector field",
                own.name()
            );
            ControlFlow::Break(Error::sql(message, function.name.span().start))
        }
        _ => ControlFlow::Continue(()),
    });
    stray.break_value().map_or(Ok(()), Err)
}

#[derive(Debug)]
pub(super) struct OwnCalls {
    pub aggregates: Aggregates,
    pub analysis: Arc<Analysis>,
}

impl ExprPlanner for OwnCalls {
    fn plan_binary_op(
        &self,
        call: RawBinaryExpr,
        schema: &DFSchema,
    ) -> DataFusionResult<PlannerResult<RawBinaryExpr>> {
        let (BinaryOperator::Custom(name), Some((_, arguments))) =
            (&call.op, markers::bound(&call.left, ARGUMENTS))
        else {
            return Ok(PlannerResult::Original(call));
        };
        let is_list = |expr: &Expr| {
            expr.get_type(schema).is_ok_and(|data_type| element_type(&data_type).is_some())
        };
        let function = match (name.as_str(), arguments) {
            (EACH, [expr]) => {
                let scalars: Vec<_> = expr
                    .column_refs()
                    .into_iter()
                    .cloned()
                    .map(Expr::Column)
                    .filter(|column| !is_list(column))
                    .collect();
                return Ok(PlannerResult::Planned(VectorFunction::each(Program::new(
                    expr,
                    &scalars,
                    &self.analysis,
                )?)));
            }
            (EACH, _) => return plan_err!("write EACH(an expression of vector fields)"),
            (ELEMENTS, [column]) if !is_list(column) => {
                return Ok(PlannerResult::Planned(column.clone()));
            }
            (ELEMENTS, _) => Function::Elements,
            (AT, [list, position]) if is_list(list) => {
                return Ok(PlannerResult::Planned(array_element(list.clone(), position.clone())));
            }
            (AT, _) => Function::At,
            (name, _) => match (
                self.aggregates.get(name.trim_start_matches(DISTINCT)),
                Function::named(name),
            ) {
                (Some(function), _) => Function::Aggregate {
                    function: function.clone(),
                    is_distinct: name.starts_with(DISTINCT),
                },
                (_, Some(function)) => function,
                _ => return Ok(PlannerResult::Original(call)),
            },
        };
        function.call(arguments.to_vec()).map(PlannerResult::Planned)
    }
}
