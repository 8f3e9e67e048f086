//! Sinks: what becomes of the tuples at the end of a pipeline. Each goes to disk past its memory.

pub(crate) mod aggregate;
mod materialise;
mod rows;
mod sort;
mod sorted_runs;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;

pub(crate) use self::materialise::MaterialiseSink;
pub(crate) use self::rows::RowSink;
pub(crate) use self::sort::{MAX_PREVIEW_ROWS, Preview, Sorter};
use crate::operator::Consumer;
use crate::source::Morsel;

/// Pushes the tuples of one morsel through the operators, and on to a consumer.
pub(crate) type Feed<'a> = &'a dyn Fn(Consumer) -> Result<()>;

/// A sink that takes the morsels of a wave in parallel, and then their partial results in order. The
/// result thus depends on neither the threads nor their timing.
pub(crate) trait WaveSink: Sync {
    type Partial: Send;

    /// Takes the tuples of the morsel with this number in its wave.
    fn consume(&self, number: usize, morsel: &Morsel, feed: Feed) -> Result<Self::Partial>;

    fn merge(
        &mut self,
        morsels: &[Morsel],
        partials: Vec<Self::Partial>,
        interrupt: Interrupt,
    ) -> Result<()>;
}
