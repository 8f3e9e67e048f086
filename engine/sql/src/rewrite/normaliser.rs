//! The normaliser: one walk over the syntax tree, which refuses what DataFusion would ignore or get
//! wrong, and rewrites what it can.

use std::ops::ControlFlow;

use dbo_common::error::{Error, Result};
use sqlparser::ast::{self, Ident, Spanned, TableFactor, VisitMut, VisitorMut};
use sqlparser::tokenizer::Location;

use super::misreadings::{
    lift_concatenation, reclaim_null_treatment, sort_by_shadowed_columns, spell_out_positions,
};
use super::{build, growth, row_comparisons};
use crate::bind::values;
use crate::dialect::{CAST, NEGATION};

/// The most digits of a decimal literal. A longer number is a double.
const MAX_DECIMAL_DIGITS: usize = 38;
/// Functions that stand for `date_part` with their own name.
const DATE_PARTS: [&str; 8] =
    ["year", "quarter", "month", "week", "day", "hour", "minute", "second"];

pub(crate) fn normalise(statement: &mut ast::Statement) -> Result<()> {
    statement.visit(&mut Normaliser::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Normaliser {
    /// For each enclosing query and table, whether it is a table function. The arguments of one
    /// take no alias, so a cast there is left as it is.
    is_table_function: Vec<bool>,
    cases: growth::NestedCases,
}

/// Fails on the first of the `clauses` that is present.
fn refuse(clauses: &[(bool, &str)], at: impl FnOnce() -> Location) -> ControlFlow<Error> {
    match clauses.iter().find(|(is_present, _)| *is_present) {
        Some((_, clause)) => {
            ControlFlow::Break(Error::sql(format!("{clause} is not supported"), at()))
        }
        None => ControlFlow::Continue(()),
    }
}

impl VisitorMut for Normaliser {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        self.is_table_function.push(false);
        super::names::order_distinct_by_names(query);
        let fetch = query.fetch.as_ref();
        let clauses = [
            (keeps_duplicates(&query.body), "INTERSECT ALL or EXCEPT ALL"),
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
            (
                fetch.is_some_and(|fetch| fetch.with_ties || fetch.percent),
                "FETCH with PERCENT or WITH TIES",
            ),
            (
                query.order_by.as_ref().is_some_and(|order| order.interpolate.is_some()),
                "INTERPOLATE",
            ),
        ];
        refuse(&clauses, || query.span().start)
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        self.is_table_function.pop();
        values::move_into_from(&mut query.body);
        sort_by_shadowed_columns(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        super::names::name_repeats(select);
        spell_out_positions(select);
        let (ast::GroupByExpr::All(modifiers) | ast::GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        let mut joins = select.from.iter().flat_map(|from| &from.joins);
        let clauses = [
            (select.projection.is_empty(), "SELECT of no columns"),
            (select.into.is_some(), "SELECT INTO"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.exclude.is_some(), "EXCLUDE after the select list"),
            (select.value_table_mode.is_some(), "SELECT AS"),
            (!modifiers.is_empty(), "GROUP BY ... WITH"),
            (joins.any(|join| join.global), "GLOBAL JOIN"),
        ];
        refuse(&clauses, || select.select_token.0.span.start)
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        const SAMPLE: &str =
            "TABLESAMPLE, for which a stop rule such as ERROR WITHIN 1% stands in,";
        self.is_table_function
            .push(matches!(factor, TableFactor::Table { .. } | TableFactor::Function { .. }));
        let clauses = match &*factor {
            TableFactor::Table {
                sample,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                index_hints,
                ..
            } => vec![
                (sample.is_some(), SAMPLE),
                (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                (version.is_some(), "AS OF"),
                (*with_ordinality, "WITH ORDINALITY"),
                (!partitions.is_empty(), "PARTITION"),
                (json_path.is_some(), "a JSON path on a table"),
            ],
            TableFactor::Derived { sample, .. } => vec![(sample.is_some(), SAMPLE)],
            _ => Vec::new(),
        };
        refuse(&clauses, || factor.span().start)
    }

    fn post_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<Error> {
        self.is_table_function.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        self.cases.enter(expr);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        match expr {
            ast::Expr::Value(ast::ValueWithSpan {
                value: ast::Value::Number(digits, _), ..
            }) if digits.contains(['e', 'E'])
                || digits.bytes().filter(u8::is_ascii_digit).count() > MAX_DECIMAL_DIGITS =>
            {
                *expr = ast::Expr::TypedString(ast::TypedString {
                    data_type: ast::DataType::DoublePrecision,
                    value: ast::Value::SingleQuotedString(digits.clone()).into(),
                    uses_odbc_syntax: false,
                });
            }
            _ if row_comparisons::has_large_field(expr) => {
                let limit = row_comparisons::MAX_FIELD_PARTS;
                let message = format!(
                    "the statement passes the limit of {limit} operators and operands in one field of a row that is compared"
                );
                return ControlFlow::Break(Error::sql(message, expr.span().start));
            }
            _ if let Some(fields) = row_comparisons::spelled_out(expr) => *expr = fields,
            // After a subscript, DataFusion takes the name of a member only as text.
            ast::Expr::CompoundFieldAccess { access_chain, .. } => {
                for access in access_chain
                    .iter_mut()
                    .skip_while(|access| matches!(access, ast::AccessExpr::Dot(_)))
                {
                    if let ast::AccessExpr::Dot(ast::Expr::Identifier(name)) = access {
                        *access = ast::AccessExpr::Dot(ast::Expr::value(
                            ast::Value::SingleQuotedString(name.value.clone()),
                        ));
                    }
                }
            }
            // DataFusion reads `^` as XOR, which binds more loosely than the power that DuckDB
            // means by it.
            ast::Expr::BinaryOp { op: ast::BinaryOperator::BitwiseXor, right, .. } => {
                return refuse(&[(true, "the operator ^ (write power(x, y) instead)")], || {
                    right.span().start
                });
            }
            ast::Expr::Case { .. } => self.cases.leave(expr),
            ast::Expr::BinaryOp { .. } => lift_concatenation(expr),
            ast::Expr::Cast { .. } | ast::Expr::TypedString(_)
                if self.is_table_function.last() != Some(&true) =>
            {
                *expr = hooked(CAST, expr)
            }
            // The sign of a number is part of the literal, as the least BIGINT has no opposite.
            ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr: operand }
                if !matches!(**operand, ast::Expr::Value(_)) =>
            {
                *expr = hooked(NEGATION, operand)
            }
            ast::Expr::Function(function) => {
                let has_parameters = !matches!(function.parameters, ast::FunctionArguments::None);
                refuse(&[(has_parameters, "a second list of arguments")], || {
                    function.name.span().start
                })?;
                let name = function.name.to_string().to_lowercase();
                reclaim_null_treatment(function);
                if let (true, ast::FunctionArguments::List(list)) =
                    (DATE_PARTS.contains(&&*name), &mut function.args)
                {
                    list.args.insert(0, build::argument(build::text(&name)));
                    function.name = Ident::new("date_part").into();
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// Moves `operand` to the right of a custom operator, which the dialect's planner is called for
/// once it is bound.
fn hooked(operator: &str, operand: &mut ast::Expr) -> ast::Expr {
    let operator = ast::BinaryOperator::Custom(operator.into());
    ast::Expr::Nested(build::binary(build::null(), operator, build::take(operand)).into())
}

/// Whether `body` has INTERSECT ALL or EXCEPT ALL. DataFusion runs these as if each row were there
/// once on the right.
fn keeps_duplicates(body: &ast::SetExpr) -> bool {
    let ast::SetExpr::SetOperation { op, set_quantifier, left, right } = body else { return false };
    let is_all = *op != ast::SetOperator::Union && *set_quantifier == ast::SetQuantifier::All;
    is_all || keeps_duplicates(left) || keeps_duplicates(right)
}
