//! Limits on a statement's shape, checked on its tokens before any recursive code sees it.

use dbo_common::error::{Error, MAX_NESTING, Result, too_deep};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub(crate) const MAX_TEXT_BYTES: usize = 16 << 20;
/// The parser recurses a few times for each level of nesting.
pub(crate) const PARSER_RECURSION: usize = 4 * MAX_NESTING;
/// The most operators in one chain such as `a + b + c`, which becomes a tree of that depth.
const MAX_CHAIN: usize = 2000;
/// The most SELECTs and joins in a statement, each of which can make its plan deeper.
const MAX_RELATIONS: usize = 1000;
/// The most SELECTs after UNION ALL. They are counted apart, as their chains are balanced.
const MAX_BRANCHES: usize = 10_000;

/// What has been counted within one pair of brackets.
#[derive(Default)]
struct Level {
    /// The operators since the last comma.
    chain: usize,
    /// The depth of the deepest bracket since the last comma.
    inner: usize,
    /// The depth of the deepest item so far.
    deepest: usize,
    /// Whether a comma here joins another table.
    is_in_from: bool,
}

fn keyword_of(token: &TokenWithSpan) -> Option<Keyword> {
    match &token.token {
        Token::Word(word) => Some(word.keyword),
        _ => None,
    }
}

/// Whether the tokens end in UNION ALL, and perhaps an opening bracket.
fn ends_in_union_all(tokens: &[TokenWithSpan]) -> bool {
    let has_bracket = tokens.last().is_some_and(|last| last.token == Token::LParen);
    let words = tokens.iter().rev().skip(usize::from(has_bracket)).take(2).map(keyword_of);
    words.eq([Some(Keyword::ALL), Some(Keyword::UNION)])
}

/// Whether a SELECT or VALUES comes next, after any brackets and words such as ALL. That counts
/// towards a limit.
fn starts_query(tokens: &[TokenWithSpan]) -> bool {
    use Keyword::{ALL, BY, DISTINCT, NAME, SELECT, VALUES};
    let is_before = |token: &&TokenWithSpan| {
        token.token == Token::LParen
            || matches!(keyword_of(token), Some(ALL | DISTINCT | BY | NAME))
    };
    matches!(
        tokens.iter().find(|token| !is_before(token)).and_then(keyword_of),
        Some(SELECT | VALUES)
    )
}

pub(crate) fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut outer = Vec::new();
    let mut level = Level::default();
    let mut relations = 0;
    let mut branches = 0;
    for (position, token) in tokens.iter().enumerate() {
        let keyword = keyword_of(token);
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
            (_, Some(Keyword::SELECT | Keyword::VALUES))
                if ends_in_union_all(&tokens[..position]) =>
            {
                branches += 1
            }
            (_, Some(Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT))
                if starts_query(&tokens[position + 1..]) =>
            {
                (level.chain, level.inner) = (0, 0)
            }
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
        } else if branches > MAX_BRANCHES {
            format!("{MAX_BRANCHES} branches of UNION ALL")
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
