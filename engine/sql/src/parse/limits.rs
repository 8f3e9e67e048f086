//! Limits on a statement's shape, checked on its tokens before any recursive code sees it.

use dbo_common::error::{Error, MAX_NESTING, Result, too_deep};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub(crate) const MAX_TEXT_BYTES: usize = 16 << 20;
/// The parser recurses a few times for each level of nesting.
pub(crate) const PARSER_RECURSION: usize = 4 * MAX_NESTING;
/// Operators in one chain such as `a + b + c`, which becomes a tree of that depth.
const MAX_CHAIN: usize = 2000;
/// SELECTs and joins, which chain across commas.
const MAX_RELATIONS: usize = 1000;

/// One level of brackets.
#[derive(Default)]
struct Level {
    /// Operators since the last comma.
    chain: usize,
    /// The depth of the deepest bracket since the last comma.
    inner: usize,
    /// The depth of the deepest item so far.
    deepest: usize,
    /// Whether a comma here joins another table.
    is_in_from: bool,
}

pub(crate) fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut outer, mut level, mut relations) = (Vec::new(), Level::default(), 0);
    for token in tokens {
        let keyword = match &token.token {
            Token::Word(word) => Some(word.keyword),
            _ => None,
        };
        match keyword {
            Some(Keyword::FROM) => level.is_in_from = true,
            Some(Keyword::SELECT | Keyword::BY | Keyword::VALUES | Keyword::DISTINCT) => {
                level.is_in_from = false
            }
            _ => relations += usize::from(level.is_in_from && token.token == Token::Comma),
        }
        match (&token.token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Some(Keyword::CASE)) => {
                level.chain += usize::from(token.token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Some(Keyword::END)) => {
                if let Some(enclosing) = outer.pop() {
                    level = Level { inner: enclosing.inner.max(level.deepest), ..enclosing };
                }
            }
            (Token::Comma, _) | (_, Some(Keyword::WHEN)) => (level.chain, level.inner) = (0, 0),
            (_, Some(Keyword::SELECT | Keyword::JOIN | Keyword::VALUES)) => relations += 1,
            (Token::Number(..) | Token::SingleQuotedString(_) | Token::Period, _)
            | (_, Some(Keyword::NoKeyword)) => {}
            _ => level.chain += 1,
        }
        level.deepest = level.deepest.max(level.chain + level.inner);
        let passed = if outer.len() > MAX_NESTING {
            return Err(too_deep());
        } else if level.deepest > MAX_CHAIN {
            format!("{MAX_CHAIN} operators in one expression; a list after IN may be of any length")
        } else if relations > MAX_RELATIONS {
            format!("{MAX_RELATIONS} SELECTs and joins")
        } else {
            continue;
        };
        return Err(Error::sql(
            format!("the statement passes the limit of {passed}"),
            token.span.start,
        ));
    }
    Ok(())
}
