//! SUMMARIZE, which is a UNION ALL of one aggregate query for each column.

use arrow::datatypes::Schema;
use dbo_common::error::{Error, Result};
use dbo_storage::type_name;
use sqlparser::ast;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::build::around;
use crate::parse::literal;
use crate::parse::script::is;

const MAX_COLUMNS: usize = 300;
const SUBJECT: &str = "\"summarized rows\"";

/// For a SUMMARIZE, the tokens of a query for all of what it profiles.
pub fn subject(tokens: &[TokenWithSpan]) -> Option<Vec<TokenWithSpan>> {
    let (first, rest) = tokens.split_first()?;
    if !is(first, "summarize") {
        return None;
    }
    let is_query = rest
        .first()
        .is_some_and(|next| ["select", "with", "from"].iter().any(|word| is(next, word)));
    let start = [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
        .map(|token| TokenWithSpan::new(token, first.span));
    Some([if is_query { &[] } else { &start[..] }, rest].concat())
}

/// The query for the profile of a `subject` with this schema.
pub fn profile(subject: ast::Query, schema: &Schema) -> Result<Box<ast::Query>> {
    if schema.fields().len() > MAX_COLUMNS {
        return Err(Error::refused(format!(
            "SUMMARIZE has a limit of {MAX_COLUMNS} columns; give it a query for some of them"
        )));
    }
    // The subject's columns go by position, as they may have no names, or the same.
    let columns: Vec<_> = (0..schema.fields().len()).map(|number| format!("c{number}")).collect();
    let branches = schema.fields().iter().zip(&columns).map(|(field, column)| {
        let data_type = field.data_type();
        let provided = |applies: bool, call: String, to: &str| format!("CAST({} AS {to})", if applies { &call } else { "NULL" });
        let is_ordered = !data_type.is_nested() && !data_type.is_binary();
        let ends = ["min", "max"].map(|name| format!("{} AS {name}", provided(is_ordered, format!("{name}({column})"), "VARCHAR")));
        let quantile = |share| format!("quantile_disc({column}, {share})");
        let numbers = [("avg", format!("avg({column})")), ("std", format!("stddev({column})")), ("q25", quantile(0.25)), ("q50", quantile(0.5)), ("q75", quantile(0.75))];
        let numbers = numbers.map(|(name, call)| format!("{} AS {name}", provided(data_type.is_numeric(), call, "DOUBLE")));
        format!(
            "SELECT {} AS column_name, {} AS column_type, {}, {}, count(*) AS count,
                    100 * count(*) FILTER (WHERE {column} IS NULL) / nullif(count(*), 0) AS null_percentage FROM {SUBJECT}",
            literal(field.name()),
            literal(&type_name(data_type)),
            ends.join(", "),
            numbers.join(", ")
        )
    });
    let branches = branches.collect::<Vec<_>>().join(" UNION ALL ");
    around(&format!("WITH {SUBJECT} ({}) AS (SELECT 1) {branches}", columns.join(", ")), subject)
}
