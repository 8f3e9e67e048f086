//! Parsing one statement, and binding it to the tables.

use std::collections::HashSet;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{DFParserBuilder, Statement as Parsed};
use dbo_storage::Catalog;
use sqlparser::ast::{self, Ident, SelectItem};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::limits::PARSER_RECURSION;
use super::mender::mend;
use super::rowid::Rowid;
use crate::error::{Error, Result};
use crate::exact::register_tables;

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
    mend(&mut statement, rowid)?;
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
