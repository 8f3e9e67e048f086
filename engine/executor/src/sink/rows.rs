//! The sink of a row query. It computes the columns of each tuple, and sorts and limits the rows.
//!
//! A morsel cannot be paused, and a join can make it any number of tuples. So once the rows of a wave
//! fill their memory, its further tuples wait in a *backlog*, as row numbers and on disk if need be.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;
use dbo_kernels::batch::{batch_bytes, batch_of};
use dbo_kernels::sort::SortKeys;
use rayon::prelude::*;

use super::{Feed, Preview, Sorter, WaveSink};
use crate::context::QueryContext;
use crate::expr::{Predicate, Tuples};
use crate::memory::{Budget, MORSEL_BYTES, morsel_rows};
use crate::plan::{Pipeline, RowOutput};
use crate::profile::{Meter, Operator};
use crate::source::Morsel;
use crate::spill::Spill;

/// The columns of at most so many tuples are computed together.
const MAX_BATCH_TUPLES: usize = 1 << 15;
/// Storage knows only an upper limit of the size of compressed text, which may be several times too large.
const MAX_BATCH_BYTES: usize = 4 * MORSEL_BYTES;
/// The first batch is this small, as an expression can make rows of any size.
const FIRST_BATCH_TUPLES: usize = 64;
/// The rows of one wave take an eighth of the query's memory, within these limits.
const MIN_WAVE_BYTES: usize = 2 << 20;
const MAX_WAVE_BYTES: usize = 32 << 20;
/// What a tuple of the backlog is taken to cost in memory.
const BYTES_PER_TUPLE: usize = 16;

pub(crate) struct RowSink {
    pipeline: Arc<Pipeline>,
    output: Arc<RowOutput>,
    budget: Budget,
    sorter: Sorter,
    backlog: VecDeque<Piece>,
    /// The bytes of a row in the latest batch, or 0 before the first.
    row_bytes: AtomicUsize,
    max_wave_bytes: usize,
    /// The memory that the wave under way has taken.
    wave_bytes: AtomicUsize,
    last_wave_bytes: usize,
    meter: Meter,
}

/// Some of the output of a morsel.
pub(crate) enum Piece {
    Rows(RecordBatch),
    Tuples(Tuples),
    /// The tuples of a spill, from the chunk with this number on.
    Spilled(Box<Spill>, usize),
}

impl RowSink {
    pub fn new(pipeline: &Arc<Pipeline>, output: &Arc<RowOutput>, context: &QueryContext) -> Self {
        let budget = context.budget.clone();
        Self {
            pipeline: pipeline.clone(),
            output: output.clone(),
            sorter: Sorter::new(output.sort.clone(), output.column_schema.clone(), &budget),
            backlog: VecDeque::new(),
            row_bytes: 0.into(),
            max_wave_bytes: (budget.memory_bytes / 8).clamp(MIN_WAVE_BYTES, MAX_WAVE_BYTES),
            wave_bytes: 0.into(),
            last_wave_bytes: 0,
            meter: context.profile.meters(pipeline).of(Operator::Sink),
            budget,
        }
    }

    /// Whether the limit is reached, so that no further tuple can be in the result.
    pub fn is_full(&self) -> bool {
        self.sorter.is_full()
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn has_room_for_larger_waves(&self) -> bool {
        2 * self.last_wave_bytes <= self.max_wave_bytes
    }

    /// Hands the sorter a wave's worth of the backlog, and gives the rows of the result that are ready.
    pub fn drain(&mut self, interrupt: Interrupt) -> Result<Vec<RecordBatch>> {
        // The number of batches that may still be computed.
        let mut room = (self.max_wave_bytes / MORSEL_BYTES).max(rayon::current_num_threads());
        let mut pieces = Vec::new();
        while let Some(piece) =
            self.backlog.pop_front_if(|next| room > 0 || matches!(next, Piece::Rows(_)))
        {
            match piece {
                Piece::Spilled(spill, chunk) => {
                    if let Some(tuples) = spill.read_chunk(chunk)? {
                        self.backlog.push_front(Piece::Spilled(spill, chunk + 1));
                        self.backlog.push_front(Piece::Tuples(tuples));
                    }
                }
                Piece::Tuples(tuples) => {
                    let batch = self.batch_at(&tuples, 0)?;
                    if batch.len() < tuples.len() {
                        self.backlog.push_front(Piece::Tuples(
                            tuples.slice(batch.len() as u32..tuples.len() as u32),
                        ));
                    }
                    pieces.push(Piece::Tuples(batch));
                    room -= 1;
                }
                Piece::Rows(_) => pieces.push(piece),
            }
        }
        let is_computed = pieces.iter().all(|piece| matches!(piece, Piece::Rows(_)));
        let pieces =
            pieces.into_par_iter().with_min_len(if is_computed { usize::MAX / 2 } else { 1 });
        let batches = pieces.map(|piece| match piece {
            Piece::Rows(rows) => Ok(rows),
            Piece::Tuples(tuples) => self.meter.time(|| self.evaluate(tuples)),
            Piece::Spilled(..) => unreachable!("spilled tuples were read above"),
        });
        let mut ready = Vec::new();
        for batch in batches.collect::<Result<Vec<_>>>()? {
            if let Some(rows) = self.meter.time(|| self.sorter.push(batch, interrupt))? {
                ready.push(self.emit(&rows)?);
            }
        }
        Ok(ready)
    }

    /// Drops the rows that cannot be within the limit. It may then give a condition that the streamed
    /// rows must meet: none whose first key comes after that of the last candidate can be in the result.
    pub fn keep_top_candidates(&mut self) -> Result<Option<Predicate>> {
        let candidates = self.meter.time(|| self.sorter.keep_top_candidates())?;
        let (Some(candidates), Some(key)) = (candidates, &self.output.threshold_key) else {
            return Ok(None);
        };
        let words = candidates.column(candidates.num_columns() - 1).as_primitive::<Int64Type>();
        let Some(Some(last)) = words.iter().next_back() else { return Ok(None) };
        // Widen the range by one word, as 0.0 and -0.0 are equal but have neighbouring words.
        let slack = key.data_type.is_floating().into();
        let mut range = key.range;
        match self.output.sort.keys[0].1.descending {
            true => range.low = range.low.max(last.saturating_sub(slack)),
            false => range.high = range.high.min(last.saturating_add(slack)),
        }
        Ok(Some(Predicate::Range(key.clone(), range)))
    }

    /// The next rows of an ordered result, after the last tuples were drained.
    pub fn next_sorted(&mut self, interrupt: Interrupt) -> Result<Option<RecordBatch>> {
        let sorted = self.meter.time(|| self.sorter.next(interrupt))?;
        sorted.map(|rows| self.emit(&rows)).transpose()
    }

    pub fn preview(&self, max_rows: usize) -> Result<Preview> {
        let preview = self.sorter.preview(max_rows)?;
        Ok(Preview { rows: self.result_columns(&preview.rows)?, ..preview })
    }

    fn emit(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        self.meter.count(|| rows.num_rows());
        self.result_columns(rows)
    }

    fn result_columns(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let schema = &self.output.schema;
        Ok(batch_of(schema, rows.columns()[..schema.fields().len()].to_vec(), rows.num_rows())?)
    }

    /// The `tuples` from `start` on that make a batch of a good size.
    fn batch_at(&self, tuples: &Tuples, start: usize) -> Result<Tuples> {
        let Pipeline { inputs, sink_columns, row_bytes, .. } = &*self.pipeline;
        let measured = self.row_bytes.load(Relaxed);
        let most = if measured == 0 { FIRST_BATCH_TUPLES } else { MAX_BATCH_TUPLES };
        let len = morsel_rows(measured.max(*row_bytes)).min(most).min(tuples.len() - start);
        let batch = tuples.slice(start as u32..(start + len) as u32);
        let fitting = inputs.tuples_within(sink_columns, &batch, MAX_BATCH_BYTES)?;
        Ok(if fitting < len { batch.slice(0..fitting as u32) } else { batch })
    }

    /// Other columns than the keys are read only for the tuples that could be within the limit.
    fn evaluate(&self, mut tuples: Tuples) -> Result<RecordBatch> {
        let RowOutput { columns, column_schema, sort, .. } = &*self.output;
        if tuples.len() > sort.candidates() {
            let keys = sort
                .keys
                .iter()
                .map(|&(column, options)| Ok((columns[column].evaluate(&tuples)?, options)));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            tuples =
                tuples.take(&SortKeys::first_positions(&keys, tuples.len(), sort.candidates())?);
        }
        let columns = columns.iter().map(|column| column.evaluate(&tuples));
        let rows = batch_of(column_schema, columns.collect::<Result<_>>()?, tuples.len())?;
        let bytes = batch_bytes(&rows);
        self.wave_bytes.fetch_add(bytes, Relaxed);
        self.row_bytes.store(1 + bytes / tuples.len().max(1), Relaxed);
        Ok(rows)
    }

    /// Makes pieces of the `waiting` tuples, which are rows for as long as the wave has memory for them.
    fn flush(&self, waiting: &mut Vec<Tuples>, pieces: &mut Vec<Piece>) -> Result<()> {
        let Some(tuples) = Tuples::concat(std::mem::take(waiting)) else { return Ok(()) };
        let mut start = 0;
        while start < tuples.len() && self.wave_bytes.load(Relaxed) < self.max_wave_bytes {
            let batch = self.batch_at(&tuples, start)?;
            start += batch.len();
            pieces.push(Piece::Rows(self.evaluate(batch)?));
        }
        if start == tuples.len() {
            return Ok(());
        }
        let rest =
            tuples.slice(start as u32..tuples.len() as u32).retaining(&self.pipeline.sink_columns);
        if self.wave_bytes.fetch_add(rest.len() * BYTES_PER_TUPLE, Relaxed)
            < 2 * self.max_wave_bytes
        {
            pieces.push(Piece::Tuples(rest));
            return Ok(());
        }
        if !matches!(pieces.last(), Some(Piece::Spilled(..))) {
            pieces.push(Piece::Spilled(Spill::new(1, &self.budget, 0).into(), 0));
        }
        let Some(Piece::Spilled(spill, _)) = pieces.last() else {
            unreachable!("it was just pushed")
        };
        let mut writer = spill.writer(0);
        writer.push(&rest, &vec![0; rest.len()])?;
        writer.flush()
    }
}

impl WaveSink for RowSink {
    type Partial = Vec<Piece>;

    fn consume(&self, _: usize, _: &Morsel, feed: Feed) -> Result<Vec<Piece>> {
        let sort = &self.output.sort;
        let wanted = if sort.keys.is_empty() { sort.candidates() } else { usize::MAX };
        let mut pieces = Vec::new();
        let mut waiting: Vec<Tuples> = Vec::new();
        let mut waiting_len = 0;
        let mut found = 0;
        let fed = feed(&mut |survivors| {
            let tuples = survivors.selected();
            let can_join = waiting.last().is_none_or(|last| last.has_computed_columns_of(&tuples));
            if !can_join || waiting_len >= MAX_BATCH_TUPLES {
                self.flush(&mut waiting, &mut pieces)?;
                waiting_len = 0;
            }
            waiting_len += tuples.len();
            found += tuples.len();
            waiting.push(tuples);
            // An error is the one way to end the joins of a morsel early.
            if found >= wanted { Err(Error::Cancelled) } else { Ok(()) }
        });
        match fed {
            Err(Error::Cancelled) if found >= wanted => {}
            outcome => outcome?,
        }
        self.flush(&mut waiting, &mut pieces)?;
        Ok(pieces)
    }

    fn merge(&mut self, _: &[Morsel], partials: Vec<Vec<Piece>>, _: Interrupt) -> Result<()> {
        self.backlog.extend(partials.into_iter().flatten());
        self.last_wave_bytes = std::mem::take(self.wave_bytes.get_mut());
        Ok(())
    }
}
