//! `dbo._native`: the engine's Rust API as Python classes. The package in `../dbo` is what users call.

mod batches;
mod database;
mod query;
mod skyline;
mod streams;
mod waiting;

use std::sync::{Mutex, MutexGuard, PoisonError};

use dbo_engine::Error as EngineError;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::create_exception!(dbo, Error, PyException, "Any failure of dbo, with the engine's message.");
pyo3::create_exception!(
    dbo,
    SqlError,
    Error,
    "The statement must be rewritten. It has a `line` and a `column`, or None."
);
pyo3::create_exception!(dbo, SettingError, Error, "An option has a value that it cannot take.");
pyo3::create_exception!(
    dbo,
    OutOfMemoryError,
    Error,
    "The query needs more memory than its limit allows."
);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Turns an error of the engine into the exception of its kind.
fn raised(error: impl Into<EngineError>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error {
        EngineError::Sql { location, .. } => Python::attach(|py| {
            let error = SqlError::new_err(message);
            let exception = error.value(py);
            let line = exception.setattr("line", location.map(|at| at.line));
            let column = exception.setattr("column", location.map(|at| at.column));
            line.and(column).err().unwrap_or(error)
        }),
        EngineError::Setting(_) => SettingError::new_err(message),
        EngineError::OutOfMemory(_) => OutOfMemoryError::new_err(message),
        _ => Error::new_err(message),
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Error, OutOfMemoryError, SettingError, SqlError,
        batches::{Batch, Batches},
        database::{Database, tpch_query},
        query::{Query, Snapshot},
        skyline::Skyline,
        streams::Rows,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
