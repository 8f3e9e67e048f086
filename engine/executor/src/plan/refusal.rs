//! How any part of planning says that it cannot give a plan, or not yet.

use dbo_common::error::Error;

use super::Dependency;

/// Why planning gave no plan.
pub enum PlanError {
    /// The query is sound, but only the conventional engine can run it. The text completes "There
    /// is no estimate, because ...".
    Unsupported(String),
    /// Planning can go on once these dependencies have been run.
    Needs(Vec<Dependency>),
    Failed(Error),
}

pub type Planned<T> = Result<T, PlanError>;

impl<E: Into<Error>> From<E> for PlanError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl PlanError {
    /// Makes a plain error, for a caller that has no other engine to turn to.
    pub fn into_error(self) -> Error {
        match self {
            Self::Unsupported(reason) => Error::Execution(reason),
            Self::Needs(_) => Error::internal(),
            Self::Failed(error) => error,
        }
    }
}

/// Leaves the query to the conventional engine, for this `reason`.
pub fn unsupported<T>(reason: impl ToString) -> Planned<T> {
    Err(PlanError::Unsupported(reason.to_string()))
}
