//! What can go wrong in a query, sorted by remedy.

use std::fmt::Display;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Location as TokenLocation;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A position in SQL text, counted in lines and characters from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    pub line: u64,
    pub column: u64,
}

/// What is wrong with a statement, for a caller that has advice of its own to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SqlErrorKind {
    /// The text cannot be parsed.
    Syntax,
    /// The statement names a table or a view that does not exist.
    UnknownTable,
    /// Any other fault, such as an unknown column, a wrong type or a clause that is not supported.
    Other,
}

/// An error of the engine. Its variant tells the caller what the remedy is.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The statement must be rewritten.
    #[error("{message}{}", location.map_or(String::new(), |at| format!(" (line {}, column {})", at.line, at.column)))]
    Sql { kind: SqlErrorKind, message: String, location: Option<Location> },

    /// An option has a value that it cannot take.
    #[error("{0}")]
    Setting(String),

    /// The statement failed on the data, as in an overflow.
    #[error("{0}")]
    Execution(String),

    #[error(
        "the query needs more memory than its limit allows; raise the limit, or ask for fewer rows ({0})"
    )]
    OutOfMemory(String),

    #[error("cancelled before there was any estimate")]
    Cancelled,

    #[error(transparent)]
    Storage(#[from] dbo_storage::Error),
}

impl Error {
    /// Makes an error that concerns the whole statement, and so has no location.
    pub fn refused(message: impl ToString) -> Self {
        Self::sql_error(SqlErrorKind::Other, message, None)
    }

    /// Makes an error that points into the statement. Line 0 is sqlparser's mark for an unknown
    /// location.
    pub fn sql(message: impl ToString, at: TokenLocation) -> Self {
        Self::sql_error(SqlErrorKind::Other, message, Location::of(at))
    }

    pub fn syntax(problem: impl Display, at: TokenLocation) -> Self {
        Self::sql_error(SqlErrorKind::Syntax, format!("syntax error: {problem}"), Location::of(at))
    }

    pub fn unknown_table(name: &str, at: TokenLocation) -> Self {
        Self::sql_error(
            SqlErrorKind::UnknownTable,
            format!("table '{name}' not found"),
            Location::of(at),
        )
    }

    /// Makes the error that stands for a panic or a broken invariant.
    pub fn internal() -> Self {
        Self::Execution(
            "the engine failed, which is a fault in dbo unless `dbo check` finds damage".into(),
        )
    }

    /// Makes the error for a database on which SQL may neither change tables nor use files.
    pub fn confined(what: &str) -> Self {
        Self::refused(format!(
            "{what} here; `dbo serve --allow-changes` lets SQL change tables and use files"
        ))
    }

    fn sql_error(kind: SqlErrorKind, message: impl ToString, location: Option<Location>) -> Self {
        Self::Sql { kind, message: message.to_string(), location }
    }

    /// Copies one of our errors that has come back inside one of DataFusion's, which only lends it.
    fn unwrapped(&self, outer: Option<Location>) -> Self {
        match self {
            Self::Sql { kind, message, location } => {
                Self::sql_error(*kind, message, location.or(outer))
            }
            Self::Cancelled => Self::Cancelled,
            Self::OutOfMemory(what) => Self::OutOfMemory(what.clone()),
            other => Self::Execution(other.to_string()),
        }
    }
}

impl Location {
    fn of(at: TokenLocation) -> Option<Self> {
        (at.line > 0).then_some(Self { line: at.line, column: at.column })
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Execution(error.to_string())
    }
}

impl From<dbo_skyline::Error> for Error {
    fn from(error: dbo_skyline::Error) -> Self {
        match error {
            dbo_skyline::Error::Setting(message) => Self::Setting(message),
            dbo_skyline::Error::Element(message) => Self::Execution(message),
        }
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        let text = match error {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => text,
            ParserError::RecursionLimitExceeded => return too_deep(),
        };
        let (problem, at) = read_foreign_message(&text);
        Self::syntax(problem, at)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let error = error.iter().next().unwrap_or(&error);
        let start =
            error.diagnostic().and_then(|diagnostic| diagnostic.span).map(|span| span.start);
        let location = start.map(|start| Location { line: start.line, column: start.column });
        match error.find_root() {
            DataFusionError::SQL(error, _) => (**error).clone().into(),
            DataFusionError::NotImplemented(what) => {
                Self::sql_error(SqlErrorKind::Other, format!("not supported: {what}"), location)
            }
            root @ (DataFusionError::Plan(_) | DataFusionError::SchemaError(..)) => {
                Self::sql_error(
                    SqlErrorKind::Other,
                    read_foreign_message(&root.message()).0,
                    location,
                )
            }
            DataFusionError::ResourcesExhausted(_) => {
                Self::OutOfMemory("the exact engine ran out".into())
            }
            DataFusionError::External(cause) if let Some(own) = cause.downcast_ref::<Self>() => {
                own.unwrapped(location)
            }
            DataFusionError::External(cause) if cause.is::<dbo_storage::Error>() => {
                Self::Execution(cause.to_string())
            }
            root => Self::Execution(root.message().into_owned()),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// Splits a message of sqlparser or DataFusion into what to show and where it points.
///
/// This is the only function that reads the text of an error, and it never decides the error's
/// kind. sqlparser gives the location only at the end of its message. DataFusion advises on a
/// setting of its own, which users cannot reach.
fn read_foreign_message(message: &str) -> (String, TokenLocation) {
    const ADVICE: &str =
        " or disable the datafusion.sql_parser.enable_ident_normalization configuration";
    let located = message.rsplit_once(" at Line: ").and_then(|(problem, position)| {
        let (line, column) = position.split_once(", Column: ")?;
        Some((problem, TokenLocation::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (problem, at) = located.unwrap_or((message, TokenLocation::empty()));
    (problem.replace(ADVICE, ""), at)
}

pub fn too_many_rows() -> Error {
    Error::Execution("a subquery that is used as a value gave more than one row".into())
}

pub fn unsupported_correlation() -> Error {
    Error::refused(
        "not supported: a subquery that refers to its outer query in this way; write it as a join, or with gapply",
    )
}

pub fn too_deep() -> Error {
    Error::refused(format!("the statement passes the limit of {MAX_NESTING} levels of nesting"))
}

/// The deepest that brackets, subqueries and CASE expressions may be nested.
pub const MAX_NESTING: usize = 100;
