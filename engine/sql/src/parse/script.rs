//! Splitting text into statements, and taking our own clauses off their tokens.
//!
//! The parser has no hook for these clauses, and would read `ERROR` as a table alias.

use dbo_common::error::{Error, Result};
use dbo_common::options::Options;
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::lexemes::Cursor;
use super::limits::{self, MAX_TEXT_BYTES};

/// One statement of a script, not yet parsed.
#[derive(Clone, Debug)]
pub struct Statement {
    /// The tokens, without white space and comments.
    pub(crate) tokens: Vec<TokenWithSpan>,
    /// The text as it was written, from the first token up to any semicolon. A view is stored as
    /// this.
    pub text: String,
}

/// What a statement asks for, as far as its tokens tell.
pub enum Command {
    /// The statement was SET or RESET, and has changed the options.
    Set,
    /// The tokens to parse, and the options with the statement's own clauses applied.
    Run(Vec<TokenWithSpan>, Options),
}

impl Statement {
    /// The statements of a script, which semicolons separate.
    pub fn split(sql: &str) -> Result<Vec<Self>> {
        if sql.len() > MAX_TEXT_BYTES {
            let message = format!("the SQL text passes the limit of {} MiB", MAX_TEXT_BYTES >> 20);
            return Err(Error::refused(message));
        }
        let mut tokens = Tokenizer::new(&GenericDialect, sql)
            .tokenize_with_location()
            .map_err(ParserError::from)?;
        // With bare carriage returns, the tokenizer would take the rest of the text for part of the
        // first comment.
        if let Some(comment) = tokens.iter().find(|token| hides_a_line(&token.token)) {
            let message =
                "a line ends in a bare carriage return; save the SQL with LF or CRLF line ends";
            return Err(Error::sql(message, comment.span.start));
        }
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let mut cursor = Cursor::new(sql, Location::new(1, 1));
        let mut statements = Vec::new();
        for tokens in tokens.split_inclusive(|token| token.token == Token::SemiColon) {
            cursor.take_until(tokens[0].span.start);
            let (tokens, text) = match tokens {
                [own @ .., end] if end.token == Token::SemiColon => {
                    (own, cursor.take_until(end.span.start))
                }
                _ => (tokens, cursor.rest),
            };
            if !tokens.is_empty() {
                statements.push(Self { tokens: tokens.to_vec(), text: text.trim_end().to_owned() });
            }
        }
        Ok(statements)
    }

    /// Applies a SET or RESET to `options`. For any other statement, checks its limits and gives
    /// what is needed to run it.
    pub fn command(&self, options: &mut Options) -> Result<Command> {
        let start = self.tokens[0].span.start;
        match &self.tokens[..] {
            [set, name, equals, value @ ..]
                if is(set, "set") && (equals.token == Token::Eq || is(equals, "to")) =>
            {
                options.set(&text(name), &value.iter().map(text).collect::<String>())
            }
            [reset, name] if is(reset, "reset") => options.set(&text(name), "default"),
            [first, ..] if is(first, "set") || is(first, "reset") => {
                Err(Error::Setting("write SET name = 'value', or RESET name".into()))
            }
            _ => {
                let mut options = options.clone();
                return Ok(Command::Run(self.without_clauses(&mut options)?, options));
            }
        }
        .map_err(|error| Error::sql(error, start))?;
        Ok(Command::Set)
    }

    /// The tokens to parse. The clauses that end the statement are applied to `options` instead.
    pub(crate) fn without_clauses(&self, options: &mut Options) -> Result<Vec<TokenWithSpan>> {
        let mut tokens = &self.tokens[..];
        while let Some((start, name, value)) = last_clause(tokens) {
            options
                .set(name, &value)
                .map_err(|error| Error::sql(error, tokens[start].span.start))?;
            tokens = &tokens[..start];
        }
        options.validate()?;
        limits::check(tokens)?;
        Ok(tokens.to_vec())
    }
}

fn hides_a_line(token: &Token) -> bool {
    matches!(token, Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) if comment.trim_end().contains('\r'))
}

/// Where the clause that ends `tokens` starts, the option that it sets, and to what.
fn last_clause(tokens: &[TokenWithSpan]) -> Option<(usize, &'static str, String)> {
    const CLAUSES: [(&[&str], &str); 3] = [
        (&["error", "within"], "error"),
        (&["at", "confidence"], "confidence"),
        (&["within"], "time"),
    ];
    let is_number = |token: &TokenWithSpan| matches!(token.token, Token::Number(..));
    let is_unit = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) => {
            humantime::parse_duration(&format!("1{}", time_unit(&word.value))).is_ok()
        }
        other => *other == Token::Mod,
    };
    let (before, value) = match tokens {
        [before @ .., number] if is_number(number) => (before, text(number)),
        [before @ .., number, unit] if is_number(number) && is_unit(unit) => {
            (before, text(number) + &time_unit(&text(unit)))
        }
        _ => return None,
    };
    CLAUSES.iter().find_map(|(words, name)| {
        let start = before.len().checked_sub(words.len()).filter(|&start| start > 0)?;
        let matches = before[start..].iter().zip(*words).all(|(token, word)| is(token, word));
        matches.then(|| (start, *name, value.clone()))
    })
}

/// A unit of time as `humantime` knows it.
fn time_unit(word: &str) -> String {
    let word = word.to_lowercase();
    if word.starts_with("millisecond") { "ms".into() } else { word }
}

/// Whether `token` is this word, in any case and without quotes.
pub(crate) fn is(token: &TokenWithSpan, keyword: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
}

fn text(token: &TokenWithSpan) -> String {
    match &token.token {
        Token::SingleQuotedString(text) => text.clone(),
        Token::Word(word) => word.value.clone(),
        other => other.to_string(),
    }
}
