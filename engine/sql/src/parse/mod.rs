//! Parsing: from SQL text to a syntax tree.
//!
//! [`script`] splits the text into statements, [`parameters`] fills in placeholders, and [`limits`]
//! checks each statement's shape. [`parse`] then rewrites the tokens that sqlparser cannot read,
//! and calls it.

mod in_lists;
pub(crate) mod lexemes;
pub(crate) mod limits;
pub(crate) mod parameters;
pub(crate) mod script;

use dbo_common::error::{Error, Result};
use sqlparser::ast::{self, DescribeAlias, ObjectName};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use self::limits::PARSER_RECURSION;
use self::script::Statement;
use crate::rewrite::growth::balance_unions;

/// The kind of EXPLAIN that stands before a statement.
#[derive(Clone, Copy, PartialEq)]
pub enum Explain {
    No,
    Plan,
    Analyze,
}

/// Runs `parse`, which must use up all the tokens.
fn parse_all<T>(
    tokens: Vec<TokenWithSpan>,
    parse: impl FnOnce(&mut Parser) -> Result<T>,
) -> Result<T> {
    let mut parser = Parser::new(&GenericDialect)
        .with_recursion_limit(PARSER_RECURSION)
        .with_tokens_with_locations(tokens);
    let parsed = parse(&mut parser)?;
    match parser.peek_token() {
        rest if rest.token == Token::EOF => Ok(parsed),
        rest => Err(Error::syntax(
            format!("expected the end of the statement, found {rest}"),
            rest.span.start,
        )),
    }
}

/// Parses the tokens of one statement, and takes off any EXPLAIN.
pub fn parse(tokens: Vec<TokenWithSpan>) -> Result<(ast::Statement, Explain)> {
    let tokens = crate::clauses::rewrite_tokens(self::in_lists::mark_first_subqueries(tokens));
    let mut statement = parse_all(tokens, |parser| Ok(parser.parse_statement()?))?;
    balance_unions(&mut statement);
    Ok(match statement {
        ast::Statement::Explain {
            describe_alias: DescribeAlias::Explain,
            analyze,
            statement,
            format: None,
            options: None,
            ..
        } => (*statement, if analyze { Explain::Analyze } else { Explain::Plan }),
        other => (other, Explain::No),
    })
}

fn tokens_of(text: &str) -> Result<Vec<TokenWithSpan>> {
    let [statement] = Statement::split(text)?
        .try_into()
        .map_err(|_| Error::refused("expected exactly one statement"))?;
    statement.without_clauses(&mut Default::default())
}

/// Parses the text of one statement, such as the stored definition of a view.
pub fn parse_text(text: &str) -> Result<ast::Statement> {
    Ok(parse(tokens_of(text)?)?.0)
}

/// Parses the name of a type.
pub fn data_type(text: &str) -> Result<ast::DataType> {
    parse_all(tokens_of(text)?, |parser| Ok(parser.parse_data_type()?))
}

/// The last part of a name such as `main.t`.
pub(crate) fn last_part(name: &ObjectName) -> Option<&ast::Ident> {
    name.0.last()?.as_ident()
}

/// The name of a table in lower case, without those of the one schema and the one database.
pub fn table_name(name: &ObjectName) -> Result<String> {
    let parts: Vec<_> = name
        .0
        .iter()
        .map(|part| part.as_ident().map(|part| part.value.to_lowercase()).unwrap_or_default())
        .collect();
    match &parts.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [table] | ["main", table] | ["dbo", "main", table] => Ok((*table).to_owned()),
        _ => Err(Error::refused(format!("{name} names a schema, but there is only main"))),
    }
}
