//! Replacing our clauses by marker calls, on the tokens. The parser would take `k : g` for JSON
//! access.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::markers::{ASSUMING, FLATTEN, GAPPLY, SKYLINE, SUCH_THAT, VARIABLES};
use crate::parse::script::is;

/// The clause that is being read between one pair of brackets.
#[derive(Default)]
struct Level {
    is_in_from: bool,
    is_in_group_by: bool,
    is_in_qualify: bool,
    is_in_skyline: bool,
    /// So many brackets of a marker are open, until the clause ends.
    open_brackets: usize,
    /// ASC or DESC, which ASSUMING has before its key and ORDER BY after.
    direction: Option<Token>,
    /// Whether the brackets hold the query of a marker, which needs a pair of its own.
    is_doubled: bool,
    is_gapply: bool,
}

struct Output {
    tokens: Vec<TokenWithSpan>,
    /// The span of the token being read, which any added tokens take too.
    span: Span,
}

impl Output {
    fn add(&mut self, tokens: impl IntoIterator<Item = Token>) {
        self.tokens.extend(tokens.into_iter().map(|token| TokenWithSpan::new(token, self.span)));
    }

    fn words(&mut self, words: &str) {
        self.add(words.split(' ').map(Token::make_keyword));
    }

    fn open(&mut self, marker: &str) {
        self.add([Token::make_word(marker, Some('"')), Token::LParen]);
    }

    fn close(&mut self, level: &mut Level) {
        (level.is_in_qualify, level.is_in_skyline) = (false, false);
        self.add(level.direction.take().into_iter().chain(vec![
            Token::RParen;
            std::mem::take(
                &mut level.open_brackets
            )
        ]));
    }
}

fn ends_clause(token: &Token) -> bool {
    use Keyword::{
        EXCEPT, FETCH, GROUP, HAVING, INTERSECT, LIMIT, OFFSET, ORDER, QUALIFY, UNION, WHERE,
        WINDOW,
    };
    matches!(token, Token::Word(word) if matches!(word.keyword, WHERE | GROUP | HAVING | ORDER | LIMIT | OFFSET | FETCH | UNION | INTERSECT | EXCEPT | WINDOW | QUALIFY))
}

/// What stands for a keyword of SKYLINE OF among the marker's arguments, and how many tokens it
/// has.
fn skyline_keyword(
    before: &Token,
    word: &TokenWithSpan,
    after: &[TokenWithSpan],
) -> Option<(Vec<Token>, usize)> {
    let next_is = |word: &str| after.first().is_some_and(|next| is(next, word));
    let ends_item = after.first().is_none_or(|next| {
        matches!(next.token, Token::Comma | Token::RParen) || ends_clause(&next.token)
    }) || next_is("over")
        || next_is("emit");
    let (name, starts_item) =
        (word.to_string().to_lowercase(), matches!(before, Token::LParen | Token::Comma));
    let text = |text: &str| Token::SingleQuotedString(text.into());
    Some(match &*name {
        "distinct" if starts_item => (vec![text(&name), Token::Comma], 1),
        _ if starts_item || *before == Token::Period => return None,
        "min" | "max" | "diff" if ends_item => (vec![Token::Comma, text(&name)], 1),
        "row" | "rows" => (vec![Token::Comma, text("rows")], 1),
        "over" if next_is("last") => (vec![Token::Comma, text(&name), Token::Comma], 2),
        "to" if matches!(before, Token::Number(..)) => (vec![Token::Comma], 1),
        "emit" if next_is("changes") => (vec![Token::Comma, text(&name)], 2),
        _ => return None,
    })
}

/// Replaces each of our clauses in a statement by calls of markers.
pub(crate) fn rewrite_tokens(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut out = Output { tokens: Vec::new(), span: Span::empty() };
    let mut rest = &tokens[..];
    let mut outer = Vec::new();
    let mut level = Level::default();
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
                    Level { is_gapply: true, is_doubled: true, ..Level::default() },
                ));
                rest = &after[1..];
                continue;
            }
            _ if level.is_in_from
                && is(first, "flatten")
                && after.first().is_some_and(|next| next.token == Token::LParen)
                && out.tokens.last().is_some_and(|last| {
                    last.token == Token::Comma || is(last, "from") || is(last, "join")
                }) =>
            {
                out.open(FLATTEN);
                out.add([Token::LParen]);
                if !after.get(1).is_some_and(|next| {
                    next.token == Token::LParen
                        || ["select", "with", "from", "values"].iter().any(|word| is(next, word))
                }) {
                    out.add([
                        Token::make_keyword("SELECT"),
                        Token::Mul,
                        Token::make_keyword("FROM"),
                    ]);
                }
                outer.push(std::mem::replace(
                    &mut level,
                    Level { is_doubled: true, ..Level::default() },
                ));
                rest = &after[1..];
                continue;
            }
            _ if level.is_in_from
                && is(first, "assuming")
                && ["order", "asc", "desc"].into_iter().any(next_is) =>
            {
                out.add([Token::Comma]);
                out.open(ASSUMING);
                out.add([Token::LParen]);
                out.words("SELECT NULL ORDER BY");
                level = Level { is_in_from: false, open_brackets: 2, ..level };
                rest = &after[after
                    .iter()
                    .take(2)
                    .take_while(|next| is(next, "order") || is(next, "by"))
                    .count()..];
                continue;
            }
            _ if level.open_brackets == 2
                && (is(first, "asc") || is(first, "desc"))
                && out
                    .tokens
                    .last()
                    .is_some_and(|last| last.token == Token::Comma || is(last, "by")) =>
            {
                level.direction = Some(first.token.clone());
                continue;
            }
            _ if is(first, "skyline") && next_is("of") => {
                let joint = if level.is_in_qualify { "OR" } else { "QUALIFY" };
                out.close(&mut level);
                out.words(joint);
                out.open(SKYLINE);
                level = Level {
                    is_in_from: false,
                    is_in_group_by: false,
                    is_in_skyline: true,
                    open_brackets: 1,
                    ..level
                };
                rest = &after[1..];
                continue;
            }
            _ if level.is_in_skyline
                && let Some((tokens, len)) =
                    skyline_keyword(&out.tokens[out.tokens.len() - 1].token, first, after) =>
            {
                out.add(tokens);
                rest = &after[len - 1..];
                continue;
            }
            Token::Comma => out.add(level.direction.take()),
            Token::Colon if level.is_in_group_by => {
                out.add([Token::Comma]);
                out.open(VARIABLES);
                level = Level { is_in_group_by: false, open_brackets: 1, ..level };
                continue;
            }
            _ if level.open_brackets == 1 && is(first, "such") && next_is("that") => {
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
                let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                if closed.is_doubled {
                    out.add([Token::RParen]);
                    // The names after AS become further arguments.
                    if closed.is_gapply
                        && next_is("as")
                        && after.get(1).is_some_and(|next| next.token == Token::LParen)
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
                (level.is_in_from, level.is_in_group_by) =
                    (false, is(first, "group") && next_is("by"));
                level.is_in_qualify = is(first, "qualify");
            }
            _ => level.is_in_from = (level.is_in_from || is(first, "from")) && !is(first, "select"),
        }
        out.tokens.push(first.clone());
    }
    out.close(&mut level);
    out.tokens
}
