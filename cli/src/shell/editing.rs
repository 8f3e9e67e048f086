//! What the line editor asks: whether a statement is whole, how it looks, and how a word could go on.

use std::borrow::Cow;
use std::collections::BTreeSet;

use console::style;
use dbo_engine::{Database, KEYWORDS, Lexeme, lexemes};
use rustyline::completion::Completer;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper, Hinter};

use super::COMMANDS;

/// A longer text is not coloured, as each keystroke would then take long.
const MAX_COLOURED_BYTES: usize = 1 << 16;

#[derive(Helper, Hinter)]
pub(super) struct Editing(pub Database);

/// Splits typed text into the lines that are commands, and the runs of SQL between them.
pub(super) fn parts(mut text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while !text.trim().is_empty() {
        let mut end = 0;
        // A dot begins a command only between statements.
        let mut is_between = true;
        for (kind, lexeme) in
            lexemes(text).into_iter().take_while(|_| !text.trim_start().starts_with('.'))
        {
            if is_between && lexeme.starts_with('.') {
                break;
            }
            end += lexeme.len();
            is_between =
                lexeme == ";" || is_between && matches!(kind, Lexeme::Space | Lexeme::Comment);
        }
        if end == 0 {
            text = text.trim_start();
            end = text.find('\n').unwrap_or(text.len());
        }
        parts.push(&text[..end]);
        text = &text[end..];
    }
    parts
}

impl Validator for Editing {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let text = parts(context.input()).pop().unwrap_or_default();
        let last = lexemes(text)
            .into_iter()
            .rfind(|(kind, _)| !matches!(kind, Lexeme::Space | Lexeme::Comment));
        let is_whole = text.trim_start().starts_with('.')
            || last.is_none_or(|last| last == (Lexeme::Other, ";"));
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for Editing {
    fn highlight<'a>(&self, text: &'a str, _: usize) -> Cow<'a, str> {
        if text.len() > MAX_COLOURED_BYTES {
            return text.into();
        }
        let coloured = |(kind, part)| match kind {
            Lexeme::Keyword => style(part).blue().bold().to_string(),
            Lexeme::Number => style(part).magenta().to_string(),
            Lexeme::Text | Lexeme::Unclosed => style(part).green().to_string(),
            Lexeme::Comment => style(part).dim().to_string(),
            Lexeme::Space | Lexeme::Other => String::from(part),
        };
        lexemes(text).into_iter().map(coloured).collect()
    }

    fn highlight_char(&self, _: &str, _: usize, cause: CmdKind) -> bool {
        cause == CmdKind::Other
    }
}

impl Completer for Editing {
    type Candidate = String;

    fn complete(
        &self,
        text: &str,
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
        let start = text[..cursor].trim_end_matches(is_in_name).len();
        let before = text[..start].trim().to_lowercase();
        let typed = &text[start..cursor];
        let mut words = BTreeSet::new();
        if before == "." {
            words.extend(COMMANDS.iter().map(|(name, ..)| name[1..].to_owned()));
        } else if let Ok(catalog) = self.0.store().catalog() {
            words.extend(catalog.table_names().chain(catalog.views().keys()).cloned());
            if !["from", "join", "into", "describe"].iter().any(|word| before.ends_with(word)) {
                // Offer the columns of the tables that the statement names, or of all while it names none.
                let named: Vec<_> = text
                    .split(|character| !is_in_name(character))
                    .filter_map(|word| catalog.table(&word.to_lowercase()))
                    .collect();
                let tables = if named.is_empty() { catalog.tables().collect() } else { named };
                words.extend(
                    tables
                        .iter()
                        .flat_map(|table| table.schema().fields())
                        .map(|field| field.name().clone()),
                );
                let is_lower = typed.starts_with(char::is_lowercase);
                words.extend(
                    KEYWORDS
                        .split_whitespace()
                        .map(|word| if is_lower { word.to_lowercase() } else { word.into() }),
                );
            }
        }
        let quoted_if_needed =
            |word: String| match word.chars().all(is_in_name) || before.ends_with('"') {
                true => word,
                false => format!("\"{}\"", word.replace('"', "\"\"")),
            };
        words.retain(|word| {
            word.to_lowercase().starts_with(&typed.to_lowercase())
                && !word.contains(char::is_control)
        });
        Ok((start, words.into_iter().map(quoted_if_needed).collect()))
    }
}
