//! How any part of planning says that a statement is not for the online pipeline.

use datafusion::common::tree_node::Transformed;

use crate::error::Error;

/// Why there is no plan.
pub enum Unplanned {
    /// The statement is sound. The text completes "There is no estimate, because ...".
    NoEstimate(String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Unplanned {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Unplanned {
    /// Whether DataFusion may yet give the answer. It spills what our nested queries cannot.
    pub fn is_for_exact_engine(&self) -> bool {
        matches!(self, Self::NoEstimate(_) | Self::Failed(Error::OutOfMemory(_)))
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::NoEstimate(reason) => Error::Execution(reason),
            Self::Failed(error) => error,
        }
    }
}

pub type Planned<T> = Result<T, Unplanned>;

/// Runs a rewrite of DataFusion's kind with a `step` that may refuse.
pub fn rewriting<T, Done>(
    mut step: impl FnMut(T) -> Planned<Transformed<T>>,
    rewrite: impl FnOnce(
        &mut dyn FnMut(T) -> datafusion::common::Result<Transformed<T>>,
    ) -> datafusion::common::Result<Done>,
) -> Planned<Done> {
    let mut refusal = None;
    let done = rewrite(&mut |node| {
        step(node).map_err(|reason| {
            refusal = Some(reason);
            Error::Cancelled.into()
        })
    });
    refusal.map_or_else(|| Ok(done?), Err)
}

pub fn no_estimate<T>(reason: impl ToString) -> Planned<T> {
    Err(Unplanned::NoEstimate(reason.to_string()))
}
