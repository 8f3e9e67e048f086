//! `x IN ((SELECT ...), y)`, whose first item the parser would take for the whole of a subquery.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Wraps such a first item in `coalesce`, so that the parser sees an expression.
pub(crate) fn mark_first_subqueries(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is = |token: &Token, keywords: &[Keyword]| matches!(token, Token::Word(word) if keywords.contains(&word.keyword));
    let (mut marked, mut opened): (Vec<TokenWithSpan>, _) =
        (Vec::with_capacity(tokens.len()), Vec::new());
    let mut rest = tokens.into_iter().peekable();
    while let Some(token) = rest.next() {
        if token.token == Token::LParen {
            opened.push(marked.len());
        }
        let start = if token.token == Token::RParen { opened.pop() } else { None };
        marked.push(token);
        if let Some(start @ 2..) = start
            && rest.peek().is_some_and(|next| {
                !matches!(next.token, Token::RParen) && !is(&next.token, &QUERY_GOES_ON)
            })
            && is(&marked[start - 2].token, &[Keyword::IN])
            && marked[start - 1].token == Token::LParen
            && is(&marked[start + 1].token, &[Keyword::SELECT, Keyword::WITH])
        {
            let span = marked[start].span;
            marked.splice(
                start..start,
                [Token::make_keyword("coalesce"), Token::LParen]
                    .map(|token| TokenWithSpan::new(token, span)),
            );
            marked.push(TokenWithSpan::new(Token::RParen, span));
        }
    }
    marked
}

/// The keywords after which a bracketed query is part of a longer one.
const QUERY_GOES_ON: [Keyword; 7] = {
    use Keyword::{EXCEPT, FETCH, INTERSECT, LIMIT, OFFSET, ORDER, UNION};
    [UNION, INTERSECT, EXCEPT, ORDER, LIMIT, OFFSET, FETCH]
};
