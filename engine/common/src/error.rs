//! What can go wrong in a query, sorted by remedy.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use sqlparser::parser::ParserError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A place in SQL text, counted in lines and characters from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    pub line: u64,
    pub column: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The statement must be rewritten.
    #[error("{message}{}", location.map_or(String::new(), |at| format!(" (line {}, column {})", at.line, at.column)))]
    Sql { message: String, location: Option<Location> },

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
    /// An error in the statement as a whole.
    pub fn refused(message: impl ToString) -> Self {
        Self::Sql { message: message.to_string(), location: None }
    }

    pub fn internal() -> Self {
        Self::Execution(
            "the engine failed, which is a fault in dbo unless `dbo check` finds damage".into(),
        )
    }

    pub fn confined(what: &str) -> Self {
        Self::refused(format!(
            "{what} here; `dbo serve --allow-changes` lets SQL change tables and use files"
        ))
    }

    pub fn sql(message: impl ToString, at: sqlparser::tokenizer::Location) -> Self {
        let location = (at.line > 0).then_some(Location { line: at.line, column: at.column });
        Self::Sql { message: message.to_string(), location }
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
        // sqlparser gives the place only as the end of its message.
        let located = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location { line: line.parse().ok()?, column: column.parse().ok()? }))
        });
        let message = format!("syntax error: {}", located.map_or(&*text, |(message, _)| message));
        Self::Sql { message, location: located.map(|(_, location)| location) }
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
                Self::Sql { message: format!("not supported: {what}"), location }
            }
            root @ (DataFusionError::Plan(_) | DataFusionError::SchemaError(..)) => {
                Self::Sql { message: without_settings(&root.message()), location }
            }
            DataFusionError::ResourcesExhausted(_) => {
                Self::OutOfMemory("the exact engine ran out".into())
            }
            DataFusionError::External(cause)
                if let Some(Self::Sql { message, location: own }) = cause.downcast_ref() =>
            {
                Self::Sql { message: message.clone(), location: own.or(location) }
            }
            DataFusionError::External(cause)
                if let Some(Self::Cancelled) = cause.downcast_ref() =>
            {
                Self::Cancelled
            }
            DataFusionError::External(cause)
                if let Some(Self::OutOfMemory(what)) = cause.downcast_ref() =>
            {
                Self::OutOfMemory(what.clone())
            }
            DataFusionError::External(cause)
                if cause.is::<dbo_storage::Error>() || cause.is::<Error>() =>
            {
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

/// Drops DataFusion's advice to change its own settings, which users cannot reach.
fn without_settings(message: &str) -> String {
    message.replace(
        " or disable the datafusion.sql_parser.enable_ident_normalization configuration",
        "",
    )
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
    Error::Sql {
        message: format!("the statement passes the limit of {MAX_NESTING} levels of nesting"),
        location: None,
    }
}

/// Brackets, subqueries and CASE inside one another.
pub const MAX_NESTING: usize = 100;
