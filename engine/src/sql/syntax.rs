//! Parsing and binding, with the mends that need the syntax tree.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{DFParserBuilder, Statement as Parsed};
use dbo_storage::Catalog;
use sqlparser::ast::{self, Ident, SelectItem, Spanned, TableFactor, VisitMut, VisitorMut};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::limits::PARSER_RECURSION;
use super::rowid::Rowid;
use crate::error::{Error, Result};
use crate::exact::register_tables;

/// The most digits of a decimal literal. A longer number is a double.
const MAX_DECIMAL_DIGITS: usize = 38;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Explain {
    No,
    Plan,
    Analyze,
}

/// Parses one statement, and gives its plan with names resolved and types coerced.
pub(crate) fn bind(
    tokens: Vec<TokenWithSpan>,
    catalog: &Catalog,
    state: &mut SessionState,
) -> Result<(LogicalPlan, Explain)> {
    let rowid = Rowid::new(&tokens, catalog);
    register_tables(state, catalog, rowid.is_some())?;
    let (mut statement, explain) = parse(tokens)?;
    if let ast::Statement::Query(query) = &mut statement {
        name_outputs(&mut query.body);
    }
    if let ControlFlow::Break(error) = statement.visit(&mut Mender { rowid }) {
        return Err(error);
    }
    let plan = futures::executor::block_on(
        state.statement_to_plan(Parsed::Statement(Box::new(statement))),
    )?;
    Ok((state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?, explain))
}

fn parse(tokens: Vec<TokenWithSpan>) -> Result<(ast::Statement, Explain)> {
    let start = tokens[0].span.start;
    let mut parser = DFParserBuilder::new(tokens)
        .with_dialect(&GenericDialect)
        .with_recursion_limit(PARSER_RECURSION)
        .build()?;
    let (parsed, explain) = match parser.parse_statement()? {
        Parsed::Explain(explain) if explain.options.analyze => {
            (*explain.statement, Explain::Analyze)
        }
        Parsed::Explain(explain) => (*explain.statement, Explain::Plan),
        other => (other, Explain::No),
    };
    let rest = parser.parser.peek_token();
    if rest.token != Token::EOF {
        return Err(Error::sql(
            format!("syntax error: expected the end of the statement, found {rest}"),
            rest.span.start,
        ));
    }
    use ast::Statement::{ExplainTable, Query, ShowColumns, ShowFunctions, ShowTables};
    match parsed {
        Parsed::Statement(statement)
            if matches!(
                *statement,
                Query(_)
                    | ExplainTable { .. }
                    | ShowTables { .. }
                    | ShowColumns { .. }
                    | ShowFunctions { .. }
            ) =>
        {
            Ok((*statement, explain))
        }
        _ => Err(Error::sql(
            "this kind of statement is not supported; dbo runs queries, EXPLAIN, DESCRIBE, SHOW TABLES and SET",
            start,
        )),
    }
}

/// Names each unnamed result column by its own text, and numbers those that repeat.
fn name_outputs(body: &mut ast::SetExpr) {
    let select = match body {
        ast::SetExpr::Select(select) => select,
        ast::SetExpr::SetOperation { left, .. } => return name_outputs(left),
        ast::SetExpr::Query(query) => return name_outputs(&mut query.body),
        _ => return,
    };
    let mut taken = HashSet::new();
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let text = expr.to_string();
        let mut names =
            std::iter::once(text.clone()).chain((1..).map(|repeat| format!("{text}_{repeat}")));
        let name = names.find(|name| taken.insert(name.clone())).unwrap_or_default();
        if name != text
            || !matches!(expr, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_))
        {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::with_quote('"', name),
            };
        }
    }
}

/// Refuses the clauses that DataFusion would pass over in silence, and mends the rest.
struct Mender<'a> {
    rowid: Option<Rowid<'a>>,
}

fn refuse(clauses: &[(bool, &str)], at: impl FnOnce() -> Location) -> ControlFlow<Error> {
    match clauses.iter().find(|(is_present, _)| *is_present) {
        Some((_, clause)) => {
            ControlFlow::Break(Error::sql(format!("{clause} is not supported"), at()))
        }
        None => ControlFlow::Continue(()),
    }
}

impl VisitorMut for Mender<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        self.rowid.iter_mut().for_each(|rowid| rowid.enter(query));
        let fetch = query.fetch.as_ref();
        let clauses = [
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

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        self.rowid.iter_mut().for_each(Rowid::leave);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        if select.flavor == ast::SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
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
        let start = select.select_token.0.span.start;
        refuse(&clauses, || start)?;
        let is_hidden = self.rowid.as_ref().is_none_or(|rowid| rowid.hide_from_wildcards(select));
        refuse(
            &[(!is_hidden, "in a statement that names rowid, NATURAL JOIN or this * over a join")],
            || start,
        )
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        const SAMPLE: &str =
            "TABLESAMPLE, for which a stop rule such as ERROR WITHIN 1% stands in,";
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
            ast::Expr::Function(call) => {
                let has_parameters = !matches!(call.parameters, ast::FunctionArguments::None);
                return refuse(&[(has_parameters, "a second list of arguments")], || {
                    call.name.span().start
                });
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
