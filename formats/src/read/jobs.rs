//! Decoding the parts of files in parallel, in order, and in bounded memory.

use arrow::array::ArrayRef;
use dbo_storage::in_order_within;

use crate::error::{Error, Result};

/// Each thread is given about this much input at a time, however long the rows are.
const WAVE_BYTES_PER_THREAD: usize = 1 << 20;

/// A number of rows, and their values in the columns that were asked for.
pub(super) type Decoded = (usize, Vec<ArrayRef>);

/// Work on some rows of one file, which any thread may do.
pub(super) struct Job<'a, T = Decoded> {
    /// The size of the rows that it holds.
    bytes: usize,
    work: Box<dyn FnOnce() -> Result<T> + Send + 'a>,
}

pub(super) type Jobs<'a, T = Decoded> = Box<dyn Iterator<Item = Result<Job<'a, T>>> + Send + 'a>;

impl<'a, T: 'a> Job<'a, T> {
    pub fn new(bytes: usize, work: impl FnOnce() -> Result<T> + Send + 'a) -> Self {
        Self { bytes, work: Box::new(work) }
    }

    /// Adds a step, which is given the outcome of the work so far.
    pub fn map<U: 'a>(self, step: impl FnOnce(Result<T>) -> Result<U> + Send + 'a) -> Job<'a, U> {
        Job::new(self.bytes, move || step((self.work)()))
    }
}

/// Turns a failure to start into a first job that fails, so that errors come in the order of the files.
pub(super) fn or_failure<'a, T: 'a>(jobs: Result<Jobs<'a, T>>) -> Jobs<'a, T> {
    jobs.unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
}

/// Runs the jobs on all threads, and hands their results to `consume` in order. The jobs that run
/// side by side hold about `max_wave_bytes` of input, or less.
pub(super) fn run<'a, T: Send, E: From<Error> + Send>(
    jobs: impl Iterator<Item = Result<Job<'a, T>>> + Send,
    max_wave_bytes: usize,
    mut consume: impl FnMut(T) -> Result<(), E> + Send,
) -> Result<(), E> {
    let with_bytes = jobs.map(|job| {
        let bytes = job.as_ref().map_or(0, |job| job.bytes);
        (job, bytes)
    });
    let wave_bytes = max_wave_bytes.min(WAVE_BYTES_PER_THREAD * rayon::current_num_threads());
    in_order_within(wave_bytes, with_bytes, |job| (job?.work)(), |done| consume(done?))
}
