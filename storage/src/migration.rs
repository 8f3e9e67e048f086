//! Reading the views of format 1.
//!
//! Format 1 kept just the query of a view, printed from its syntax tree, in which each of dbo's own
//! clauses is a call of a *marker* function. Format 2 keeps the CREATE VIEW statement as users write it.

use sqlparser::ast::Value;
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

/// A statement may have 100 levels of brackets, and a marker call adds up to two to each.
const MAX_DEPTH: usize = 400;

/// This comment ends a view in which `*` shows the key of a USING as format 1 did: at the position
/// of the column whose table has the first name. Stored views hold it, so its text cannot change.
pub const OLD_KEY_ORDER: &str = " /* the keys of USING have their places of format 1 */";

/// A token as it was written, or a pair of brackets with all that is between them.
enum Piece {
    Word(String),
    Brackets(String, Vec<Piece>, String),
}

/// The statement that makes the view which format 1 kept as this `query`.
pub(crate) fn view_statement(name: &str, query: &str) -> String {
    // A damaged query is passed on as it is, and fails when the view is used.
    let tokens = Tokenizer::new(&GenericDialect, query).with_unescape(false).tokenize();
    let pieces = tokens.ok().and_then(nested);
    let query = pieces.map_or(query.to_owned(), |pieces| with_clauses(&pieces));
    let name = format!("\"{}\"", name.replace('"', "\"\""));
    // A list of column names was kept as an alias, whose names go by position.
    let is_by_position = query.contains(&format!(") AS {name} ("))
        && [" USING", " NATURAL "].iter().any(|join| query.contains(join));
    format!("CREATE VIEW {name} AS {query}{}", if is_by_position { OLD_KEY_ORDER } else { "" })
}

/// Nests the tokens by their brackets. Returns `None` if a bracket is left open, or if they are
/// deeper than any query's.
fn nested(tokens: Vec<Token>) -> Option<Vec<Piece>> {
    let mut outer = Vec::new();
    let mut pieces = Vec::new();
    for token in tokens {
        let text = match token {
            // The tokenizer unescapes this kind of string despite its setting, so it is escaped
            // again.
            Token::EscapedStringLiteral(text) => Value::EscapedStringLiteral(text).to_string(),
            other => other.to_string(),
        };
        match &*text {
            _ if outer.len() > MAX_DEPTH => return None,
            "(" | "[" | "{" => outer.push((std::mem::take(&mut pieces), text)),
            ")" | "]" | "}" if let Some((before, open)) = outer.pop() => {
                let inner = std::mem::replace(&mut pieces, before);
                pieces.push(Piece::Brackets(open, inner, text));
            }
            _ => pieces.push(Piece::Word(text)),
        }
    }
    outer.is_empty().then_some(pieces)
}

/// The text of the `pieces`, with each marker call replaced by its clause.
fn with_clauses(mut pieces: &[Piece]) -> String {
    let mut text = String::new();
    while let Some(piece) = pieces.split_off_first() {
        match (piece, pieces) {
            (Piece::Word(marker), [Piece::Brackets(_, arguments, _), rest @ ..])
                if let Some((separators, clause)) = clause(marker, arguments) =>
            {
                let before = separators.iter().find_map(|separator| text.strip_suffix(separator));
                text.truncate(before.map_or(text.len(), str::len));
                text += &clause;
                pieces = rest;
            }
            (Piece::Word(word), _) => text += word,
            (Piece::Brackets(open, inner, close), _) => {
                text += &format!("{open}{}{close}", with_clauses(inner))
            }
        }
    }
    text
}

/// Translates a marker call. Returns the separators that may stand before the call, and the clause
/// that replaces both the separator and the call.
fn clause(marker: &str, arguments: &[Piece]) -> Option<(&'static [&'static str], String)> {
    Some(match (marker, arguments) {
        ("\"gapply query\"", [Piece::Brackets(_, query, _), names @ ..]) => {
            let names = with_clauses(names);
            let names = names.strip_prefix(", ").map(|names| format!(" AS ({names})"));
            (&[], format!("gapply({}){}", with_clauses(query), names.unwrap_or_default()))
        }
        ("\"flatten rows\"", [Piece::Brackets(_, query, _)]) => {
            (&[], format!("FLATTEN({})", with_clauses(query)))
        }
        ("\"assuming order\"", [Piece::Brackets(_, query, _)]) => {
            (&[", "], with_clauses(query).replacen("SELECT NULL ORDER BY", " ASSUMING ORDER", 1))
        }
        ("\"group variables\"", _) => (&[", "], format!(" : {}", with_clauses(arguments))),
        ("\"such that\"", _) => (&[", "], format!(" SUCH THAT {}", with_clauses(arguments))),
        ("\"skyline of\"", _) => (&[" QUALIFY ", " OR "], skyline(arguments)),
        _ => return None,
    })
}

/// Rebuilds SKYLINE OF, whose keywords stood as texts among the arguments, as in `x, 'min', 'over',
/// 2, 6, 'rows'`.
fn skyline(arguments: &[Piece]) -> String {
    let mut clause = " SKYLINE OF".to_owned();
    // The separator goes before the next argument that is no keyword.
    let mut separator = " ";
    for argument in arguments.split(|piece| matches!(piece, Piece::Word(word) if word == ",")) {
        let argument = with_clauses(argument);
        let (text, next_separator) = match argument.trim_start() {
            "'distinct'" => (" DISTINCT".to_owned(), " "),
            "'min'" => (" MIN".to_owned(), ", "),
            "'max'" => (" MAX".to_owned(), ", "),
            "'diff'" => (" DIFF".to_owned(), ", "),
            "'over'" => (" OVER LAST".to_owned(), " "),
            "'rows'" => (" ROWS".to_owned(), ""),
            "'emit'" => (" EMIT CHANGES".to_owned(), ""),
            other => (format!("{separator}{other}"), " TO "),
        };
        clause += &text;
        separator = next_separator;
    }
    clause
}
