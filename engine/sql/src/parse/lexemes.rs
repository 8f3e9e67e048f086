//! SQL text in pieces, for editors to colour and complete.

use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer, Whitespace};

/// The keywords that queries use most, separated by white space. The parser knows many more, which
/// are also common names.
pub const KEYWORDS: &str = "ALL ANALYZE AND AS ASC ASSUMING AT AVG BETWEEN BY CASE CAST CHANGES CONFIDENCE COPY \
    COUNT CREATE CROSS CUBE DATE DELETE DESC DESCRIBE DIFF DISTINCT DROP EACH ELSE EMIT END ERROR EXCEPT EXISTS \
    EXPLAIN EXTRACT FALSE FILTER FLATTEN FROM FULL GAPPLY GROUP HAVING ILIKE IN INDEX INNER INSERT INTERSECT \
    INTERVAL INTO IS JOIN LAST LEFT LIKE LIMIT MAX MEDIAN MIN NOT NULL NULLS OF OFFSET ON OR ORDER OUTER OVER \
    PARTITION QUALIFY RESET RIGHT ROLLUP ROWS SELECT SET SHOW SKYLINE SUCH SUM SUMMARIZE TABLE TABLES THAT THEN \
    TIMESTAMP TO TRUE UNION UPDATE USING VALUES VIEW WHEN WHERE WITH WITHIN";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lexeme {
    Keyword,
    Number,
    Text,
    Comment,
    Space,
    /// A quote or a comment that does not end, with all after it.
    Unclosed,
    Other,
}

/// Cuts a text at the locations of its tokens, which are counted in lines and characters.
pub(crate) struct Cursor<'a> {
    pub rest: &'a str,
    location: Location,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, start: Location) -> Self {
        Self { rest: text, location: start }
    }

    /// Moves on to `end`, and gives the text that it has passed.
    pub fn take_until(&mut self, end: Location) -> &'a str {
        let mut characters = self.rest.chars();
        while self.location < end
            && let Some(character) = characters.next()
        {
            let Location { line, column } = self.location;
            self.location = match character {
                '\n' => Location::new(line + 1, 1),
                _ => Location::new(line, column + 1),
            };
        }
        let passed;
        (passed, self.rest) = self.rest.split_at(self.rest.len() - characters.as_str().len());
        passed
    }
}

/// Cuts `sql` into pieces, which together make up the whole text.
pub fn lexemes(sql: &str) -> Vec<(Lexeme, &str)> {
    let mut tokens = Vec::new();
    let mut lexemes = Vec::new();
    // After an error, `tokens` still holds those before it.
    let _ = Tokenizer::new(&GenericDialect, sql).tokenize_with_location_into_buf(&mut tokens);
    let mut cursor = Cursor::new(sql, Location::new(1, 1));
    for token in tokens {
        let part = cursor.take_until(token.span.end);
        let kind = match token.token {
            Token::Word(_)
                if KEYWORDS.split_whitespace().any(|word| word.eq_ignore_ascii_case(part)) =>
            {
                Lexeme::Keyword
            }
            Token::Number(..) => Lexeme::Number,
            Token::SingleQuotedString(_) => Lexeme::Text,
            Token::Whitespace(
                Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_),
            ) => Lexeme::Comment,
            Token::Whitespace(_) => Lexeme::Space,
            _ => Lexeme::Other,
        };
        lexemes.push((kind, part));
    }
    lexemes.extend((!cursor.rest.is_empty()).then_some((Lexeme::Unclosed, cursor.rest)));
    lexemes
}
