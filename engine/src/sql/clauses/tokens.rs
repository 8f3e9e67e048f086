//! Replacing our clauses by marker calls, on the tokens. The parser would take `k : g` for JSON access.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::markers::{GAPPLY, SUCH_THAT, VARIABLES};
use crate::sql::script::is;

/// What is under way between one pair of brackets.
#[derive(Default)]
struct Level {
    is_in_group_by: bool,
    /// A marker's bracket is open, until the clause ends.
    is_in_marker: bool,
    is_gapply: bool,
}

struct Output {
    tokens: Vec<TokenWithSpan>,
    /// That of the token being read, which any that are added take too.
    span: Span,
}

impl Output {
    fn add(&mut self, tokens: impl IntoIterator<Item = Token>) {
        self.tokens.extend(tokens.into_iter().map(|token| TokenWithSpan::new(token, self.span)));
    }

    fn open(&mut self, marker: &str) {
        self.add([Token::make_word(marker, Some('"')), Token::LParen]);
    }

    fn close(&mut self, level: &mut Level) {
        self.add(std::mem::take(&mut level.is_in_marker).then_some(Token::RParen));
    }
}

fn ends_clause(token: &Token) -> bool {
    use Keyword::{EXCEPT, FETCH, HAVING, INTERSECT, LIMIT, OFFSET, ORDER, QUALIFY, UNION, WINDOW};
    matches!(token, Token::Word(word) if matches!(word.keyword, HAVING | ORDER | LIMIT | OFFSET | FETCH | UNION | INTERSECT | EXCEPT | WINDOW | QUALIFY))
}

pub(in crate::sql) fn disguise(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut out, mut rest) = (Output { tokens: Vec::new(), span: Span::empty() }, &tokens[..]);
    let (mut outer, mut level) = (Vec::new(), Level::default());
    while let [first, after @ ..] = rest {
        (out.span, rest) = (first.span, after);
        let next_is = |word: &str| after.first().is_some_and(|next| is(next, word));
        match &first.token {
            _ if is(first, "gapply")
                && after.first().is_some_and(|next| next.token == Token::LParen) =>
            {
                out.open(GAPPLY);
                out.add([Token::LParen]);
                outer.push(std::mem::replace(
                    &mut level,
                    Level { is_gapply: true, ..Level::default() },
                ));
                rest = &after[1..];
                continue;
            }
            Token::Colon if level.is_in_group_by => {
                out.add([Token::Comma]);
                out.open(VARIABLES);
                level = Level { is_in_group_by: false, is_in_marker: true, ..level };
                continue;
            }
            _ if level.is_in_marker && is(first, "such") && next_is("that") => {
                out.add([Token::RParen, Token::Comma]);
                out.open(SUCH_THAT);
                rest = &after[1..];
                continue;
            }
            Token::LParen | Token::LBracket | Token::LBrace => {
                outer.push(std::mem::take(&mut level))
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                out.close(&mut level);
                if std::mem::replace(&mut level, outer.pop().unwrap_or_default()).is_gapply {
                    out.add([Token::RParen]);
                    // The names after AS become further arguments.
                    if next_is("as") && after.get(1).is_some_and(|next| next.token == Token::LParen)
                    {
                        out.add([Token::Comma]);
                        outer.push(std::mem::take(&mut level));
                        rest = &after[2..];
                        continue;
                    }
                }
            }
            token if ends_clause(token) => {
                out.close(&mut level);
                level.is_in_group_by = false;
            }
            _ => level.is_in_group_by |= is(first, "group") && next_is("by"),
        }
        out.tokens.push(first.clone());
    }
    out.close(&mut level);
    out.tokens
}
