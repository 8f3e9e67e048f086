//! Reading the views of format 1.
//!
//! Format 1 kept just the query of a view, printed from its syntax tree, in which each of dbo's own
//! clauses is a call of a *marker* function. Format 2 keeps the CREATE VIEW statement as users write it.

use sqlparser::ast::Value;
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

/// A statement may have 100 levels of brackets, and a marker call adds up to two to each.
const MAX_DEPTH: usize = 400;

/// It ends a view in which `*` shows the key of a USING as format 1 did: in the place of the column
/// whose table has the first name.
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

/// `None` if the brackets are left open, or are deeper than any query's.
fn nested(tokens: Vec<Token>) -> Option<Vec<Piece>> {
    let (mut outer, mut pieces) = (Vec::new(), Vec::new());
    for token in tokens {
        let text = match token {
            // The tokenizer unescapes this kind in any case.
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

/// The text of the `pieces`, with a clause in the place of each marker call.
fn with_clauses(mut pieces: &[Piece]) -> String {
    let mut text = String::new();
    while let Some(piece) = pieces.split_off_first() {
        match (piece, pieces) {
            (Piece::Word(marker), [Piece::Brackets(_, arguments, _), rest @ ..])
                if let Some((joints, clause)) = clause(marker, arguments) =>
            {
                let before = joints.iter().find_map(|joint| text.strip_suffix(joint));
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

/// For a marker call: the texts that may join it to what comes before it, and the clause that replaces both.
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

/// The keywords of SKYLINE OF stood as texts among the arguments, as in `x, 'min', 'over', 2, 6, 'rows'`.
fn skyline(arguments: &[Piece]) -> String {
    let mut clause = " SKYLINE OF".to_owned();
    // What goes before the next argument that is no keyword.
    let mut joint = " ";
    for argument in arguments.split(|piece| matches!(piece, Piece::Word(word) if word == ",")) {
        let argument = with_clauses(argument);
        let (text, next_joint) = match argument.trim_start() {
            "'distinct'" => (" DISTINCT".to_owned(), " "),
            "'min'" => (" MIN".to_owned(), ", "),
            "'max'" => (" MAX".to_owned(), ", "),
            "'diff'" => (" DIFF".to_owned(), ", "),
            "'over'" => (" OVER LAST".to_owned(), " "),
            "'rows'" => (" ROWS".to_owned(), ""),
            "'emit'" => (" EMIT CHANGES".to_owned(), ""),
            other => (format!("{joint}{other}"), " TO "),
        };
        clause += &text;
        joint = next_joint;
    }
    clause
}
