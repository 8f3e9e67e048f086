//! SUMMARIZE, which is a UNION ALL of one aggregate query for each column.

use arrow::datatypes::{Field, Schema};
use dbo_common::error::{Error, Result};
use dbo_storage::type_name;
use sqlparser::ast::{self, BinaryOperator, Expr, SelectItem, SetExpr, SetQuantifier};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::build::{self, binary, call, cast, count, item, null, number, text};
use super::growth::united;
use crate::parse::script::is;

/// The most columns to profile, each of which is one scan.
const MAX_COLUMNS: usize = 300;
/// The name of the WITH query for the rows that are profiled.
const SUBJECT: &str = "summarized rows";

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
    if schema.fields().is_empty() {
        return Err(Error::refused("there is no column to summarize"));
    }
    if schema.fields().len() > MAX_COLUMNS {
        return Err(Error::refused(format!(
            "SUMMARIZE has a limit of {MAX_COLUMNS} columns; give it a query for some of them"
        )));
    }
    // The subject's columns go by position, as they may have no names, or the same.
    let columns: Vec<_> = (0..schema.fields().len()).map(|number| format!("c{number}")).collect();
    let branches = schema.fields().iter().zip(&columns).map(|(field, column)| {
        let from = build::from(build::table(build::name(SUBJECT).into(), None));
        let select = build::select(statistics(field, &build::column(column)), from);
        Box::new(SetExpr::Select(select.into()))
    });
    let mut profile = build::query_of(*united(branches.collect(), SetQuantifier::All));
    let alias = build::alias(build::name(SUBJECT), columns.iter().map(|name| build::name(name)));
    build::define(&mut profile, alias, subject.into());
    Ok(profile)
}

/// The select list that profiles one column. A statistic that its type does not have is NULL.
fn statistics(field: &Field, column: &Expr) -> Vec<SelectItem> {
    let data_type = field.data_type();
    let aggregate = |function| call(function, [column.clone()]);
    let quantile = |share| call("quantile_disc", [column.clone(), number(share)]);
    let extreme = |function| {
        let is_ordered = !data_type.is_nested() && !data_type.is_binary();
        cast(if is_ordered { aggregate(function) } else { null() }, ast::DataType::Varchar(None))
    };
    let of_numbers = |value| {
        cast(if data_type.is_numeric() { value } else { null() }, ast::DataType::DoublePrecision)
    };
    let nulls = count(Some(Expr::IsNull(column.clone().into())));
    let null_percentage = binary(
        binary(number(100), BinaryOperator::Multiply, nulls),
        BinaryOperator::Divide,
        call("nullif", [count(None), number(0)]),
    );
    vec![
        item(text(field.name()), "column_name"),
        item(text(&type_name(data_type)), "column_type"),
        item(extreme("min"), "min"),
        item(extreme("max"), "max"),
        item(of_numbers(aggregate("avg")), "avg"),
        item(of_numbers(aggregate("stddev")), "std"),
        item(of_numbers(quantile(0.25)), "q25"),
        item(of_numbers(quantile(0.5)), "q50"),
        item(of_numbers(quantile(0.75)), "q75"),
        item(count(None), "count"),
        item(null_percentage, "null_percentage"),
    ]
}
