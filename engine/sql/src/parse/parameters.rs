//! Values for the placeholders of a statement. They become tokens, and so are never read as SQL.

use std::collections::{BTreeMap, BTreeSet};

use dbo_common::error::{Error, Result};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::lexemes::Cursor;
use super::script::Statement;

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Null,
    Boolean(bool),
    /// An integer or a decimal, in digits with any minus sign and point.
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
    /// A text that is cast to the type with this name, such as `DATE`.
    Typed(&'static str, String),
    List(Vec<Parameter>),
}

/// The values by the name after `$`. That is `1` for `$1`, and for the first `?`.
pub type Parameters = BTreeMap<String, Parameter>;

impl Parameter {
    fn tokens(&self) -> Result<Vec<Token>> {
        let (word, text) =
            (Token::make_keyword, |text: &str| Token::SingleQuotedString(text.into()));
        Ok(match self {
            Self::Null => vec![word("NULL")],
            Self::Boolean(value) => vec![word(if *value { "TRUE" } else { "FALSE" })],
            Self::Number(number) => match number.strip_prefix('-') {
                Some(size) => [
                    vec![Token::LParen, Token::Minus],
                    Self::Number(size.into()).tokens()?,
                    vec![Token::RParen],
                ]
                .concat(),
                None if number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => {
                    vec![Token::Number(number.clone(), false)]
                }
                None => {
                    return Err(Error::Setting(format!(
                        "the parameter {number} is no plain number"
                    )));
                }
            },
            Self::Text(value) => vec![text(value)],
            Self::Bytes(bytes) => vec![Token::HexStringLiteral(
                bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
            )],
            Self::Typed(name, value) => vec![
                word("CAST"),
                Token::LParen,
                text(value),
                word("AS"),
                word(name),
                Token::RParen,
            ],
            Self::List(items) => {
                let items = items.iter().map(Self::tokens).collect::<Result<Vec<_>>>()?;
                [vec![Token::LBracket], items.join(&Token::Comma), vec![Token::RBracket]].concat()
            }
        })
    }
}

/// The text of a value's tokens. The blanks keep it from merging with its neighbours.
fn text_of(tokens: &[Token]) -> String {
    let texts = tokens.iter().map(|token| match token {
        Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
        other => other.to_string(),
    });
    format!(" {} ", texts.collect::<Vec<_>>().join(" "))
}

impl Statement {
    /// The statements of a script, with values for its placeholders. A list after IN gives its
    /// items.
    pub fn split_with(sql: &str, parameters: &Parameters) -> Result<Vec<Self>> {
        let mut statements = Self::split(sql)?;
        let mut used = BTreeSet::new();
        let mut marks = 0;
        for Self { tokens, text } in &mut statements {
            let written = std::mem::take(text);
            let mut cursor = Cursor::new(&written, tokens[0].span.start);
            for given in std::mem::take(tokens) {
                let name = match &given.token {
                    Token::Placeholder(name) if name == "?" => {
                        marks += 1;
                        marks.to_string()
                    }
                    Token::Placeholder(name) => name[1..].to_owned(),
                    _ => {
                        tokens.push(given);
                        continue;
                    }
                };
                let value = parameters.get(&name).ok_or_else(|| {
                    Error::sql(format!("the parameter {name} has no value"), given.span.start)
                })?;
                let mut own = value.tokens()?;
                if let ([open @ Token::LBracket, .., close], true) =
                    (&mut own[..], tokens.last().is_some_and(|last| super::script::is(last, "in")))
                {
                    (*open, *close) = (Token::LParen, Token::RParen);
                }
                if own == [Token::LParen, Token::RParen] {
                    own.splice(1..1, ["SELECT", "NULL", "WHERE", "FALSE"].map(Token::make_keyword));
                }
                *text += cursor.take_until(given.span.start);
                cursor.take_until(given.span.end);
                *text += &text_of(&own);
                tokens.extend(own.into_iter().map(|token| TokenWithSpan::new(token, given.span)));
                used.insert(name);
            }
            *text += cursor.rest;
        }
        match parameters.keys().find(|name| !used.contains(*name)) {
            Some(name) => Err(Error::refused(format!("the parameter {name} has no placeholder"))),
            None => Ok(statements),
        }
    }
}
