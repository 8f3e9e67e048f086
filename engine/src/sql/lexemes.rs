//! SQL text in pieces, for editors to colour and complete.

use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

/// Those that queries use most, between white space. The parser also knows many that are common names.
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

/// The pieces make up the whole text.
pub fn lexemes(sql: &str) -> Vec<(Lexeme, &str)> {
    let (mut tokens, mut lexemes) = (Vec::new(), Vec::new());
    // On an error it has the tokens before that.
    let _ = Tokenizer::new(&GenericDialect, sql).tokenize_with_location_into_buf(&mut tokens);
    let (mut rest, mut place) = (sql, (1, 1));
    for token in tokens {
        let mut characters = rest.chars();
        while place < (token.span.end.line, token.span.end.column)
            && let Some(character) = characters.next()
        {
            place = if character == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
        }
        let part;
        (part, rest) = rest.split_at(rest.len() - characters.as_str().len());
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
    lexemes.extend((!rest.is_empty()).then_some((Lexeme::Unclosed, rest)));
    lexemes
}
