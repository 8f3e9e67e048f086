//! Running a query whose rows are exact as soon as they are found: plain rows, or groups that are read whole.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array, new_empty_array,
};
use arrow::compute::{concat, take};
use arrow::datatypes::Int64Type;
use dbo_common::error::{Error, Result};
use dbo_common::handle::{Handle, Interrupt};
use dbo_kernels::sort::SortKeys;
use dbo_storage::MAX_HEAD_ROWS;
use rayon::prelude::*;

use super::Conditions;
use super::flow::Sink;
use super::gathering::Gathering;
use super::pipeline::Pipeline;
use super::places::SLICE_TUPLES;
use super::report::compact;
use super::schedule::Part;
use super::slicer::{Slicer, slice_rows};
use super::work::MIN_GROUP_BYTES;
use crate::expr::{Filter, Predicate, Selection, Survivors, Tuples, split};
use crate::plan::RowPlan;
use crate::snapshot::{Snapshot, State};

const MAX_WAVE_PARTS_PER_THREAD: usize = 16;
/// A snapshot before the last has at most so many rows, so that it costs little however many were found.
const MAX_RUNNING_ROWS: usize = 1000;
/// The work between two snapshots doubles, up to this share of it all.
const MAX_STEP: f64 = 0.1;
/// So many rows tell how many there will be, within this factor.
const MIN_GATHERED_ROWS: usize = 1 << 18;
const ROOM_FOR_MORE: f64 = 1.25;

pub(crate) struct Finding {
    plan: RowPlan,
    conditions: Conditions,
    slicer: Option<Slicer>,
    pipeline: Pipeline,
    /// How many places there are, and how many of them have been read.
    places: u32,
    done: u32,
    waves: u32,
    found: Vec<Piece>,
    /// Those that came before them, once the result is known to be large and no part of it will be shown.
    gathering: Option<Gathering>,
    /// The rows that have been handed out before the end.
    taken: usize,
}

/// Rows, with all the plan's columns.
#[derive(Clone)]
struct Piece {
    columns: Vec<ArrayRef>,
    len: usize,
    bytes: usize,
}

impl Piece {
    fn new(columns: Vec<ArrayRef>, len: usize) -> Self {
        Self {
            bytes: columns.iter().map(|values| values.get_array_memory_size()).sum(),
            columns,
            len,
        }
    }
}

impl Finding {
    pub fn new(mut plan: RowPlan, conditions: Conditions, interrupt: Interrupt) -> Result<Self> {
        let (budget, free_bytes) = (&conditions.budget, &mut conditions.budget.table_bytes());
        let slicer = plan
            .groupwise
            .take()
            .map(|groupwise| Slicer::new(groupwise, None, budget, free_bytes, interrupt))
            .transpose()?;
        let pipeline = Pipeline::whole(&mut plan.joins, free_bytes, interrupt)?;
        let places =
            slicer.as_ref().map_or(plan.inputs.list[plan.joins.streamed].table.rows(), |slicer| {
                slicer.places.len()
            });
        Ok(Self {
            plan,
            conditions,
            slicer,
            pipeline,
            places,
            done: 0,
            waves: 0,
            found: Vec::new(),
            gathering: None,
            taken: 0,
        })
    }

    /// Runs to the next snapshot, or with `to_the_end` to the last one.
    pub fn advance(&mut self, handle: &Handle, to_the_end: bool) -> Result<Snapshot> {
        let (before, options) = (self.progress(), self.conditions.options.clone());
        while !self.is_complete() {
            if self.done > 0 && options.fraction.is_some_and(|fraction| self.progress() >= fraction)
            {
                return self.snapshot(State::Stopped);
            } else if !to_the_end && self.progress() > before + before.min(MAX_STEP) {
                return self.snapshot(State::Running);
            }
            match self.read_wave(
                handle,
                handle.interrupt(self.conditions.deadline().filter(|_| self.done > 0)),
                MAX_WAVE_PARTS_PER_THREAD,
            ) {
                Err(Error::Cancelled) if self.done > 0 => return self.snapshot(State::Stopped),
                outcome => outcome?,
            }
            if to_the_end {
                self.gather()?;
            }
        }
        self.snapshot(State::Exact)
    }

    fn gather(&mut self) -> Result<()> {
        let is_plain = self.plan.order.is_empty()
            && self.plan.fetch.is_none()
            && !self.plan.columns.is_empty();
        if self.gathering.is_none()
            && is_plain
            && self.len() >= MIN_GATHERED_ROWS
            && self.progress() < 0.5
        {
            let (expected, affordable) = (
                self.len() as f64 / self.progress() * ROOM_FOR_MORE,
                self.conditions.budget.memory_bytes / size_of::<u128>(),
            );
            self.gathering = Some(Gathering::new(
                &self.found[0].columns,
                (expected as usize).min(affordable / self.plan.columns.len()),
            ));
        }
        let Some(gathering) = &mut self.gathering else { return Ok(()) };
        let pieces = std::mem::take(&mut self.found);
        gathering.len += pieces.iter().map(|piece| piece.len).sum::<usize>();
        gathering.bytes += pieces.iter().map(|piece| piece.bytes).sum::<usize>();
        gathering.add(&pieces.iter().map(|piece| &piece.columns[..]).collect::<Vec<_>>())
    }

    /// Whether [`Self::next_batches`] holds only a part of the result at a time.
    pub fn can_stream(plan: &RowPlan) -> bool {
        plan.order.is_empty() && plan.skip == 0
    }

    /// More rows of the result, until there are none.
    pub fn next_batches(&mut self, handle: &Handle) -> Result<Option<Vec<RecordBatch>>> {
        if self.is_complete() {
            return Ok(None);
        }
        self.read_wave(handle, handle.interrupt(None), 2)?;
        let batches = std::mem::take(&mut self.found).into_iter().map(|piece| {
            let len = piece.len.min(self.plan.leaders() - self.taken);
            self.taken += len;
            Ok(self.batch(piece)?.slice(0, len))
        });
        batches.collect::<Result<_>>().map(Some)
    }

    fn progress(&self) -> f64 {
        f64::from(self.done) / f64::from(self.places.max(1))
    }

    fn len(&self) -> usize {
        self.found
            .iter()
            .map(|piece| piece.len)
            .chain(self.gathering.iter().map(|earlier| earlier.len))
            .sum()
    }

    fn is_complete(&self) -> bool {
        self.done == self.places
            || self.plan.order.is_empty() && self.taken + self.len() >= self.plan.leaders()
    }

    fn read_wave(
        &mut self,
        handle: &Handle,
        interrupt: Interrupt,
        max_parts_per_thread: usize,
    ) -> Result<()> {
        let (progress, fraction) =
            (self.progress(), self.conditions.options.fraction.unwrap_or(1.0));
        (self.conditions.on_checkpoint)(progress, fraction - progress)?;
        let tuples_per_place = match &mut self.slicer {
            Some(slicer) => slicer
                .build_due_sieves(progress, fraction - progress, interrupt)
                .map(|()| slicer.tuples_per_place())?,
            None => {
                let joins = &mut self.plan.joins;
                joins.build_due_sieves(
                    self.done.into(),
                    (self.places - self.done).into(),
                    interrupt,
                )?;
                joins.tuples_per_row().into_iter().fold(0.0, f64::max)
            }
        };
        // The first parts are small, so that rows show at once.
        let first = slice_rows(tuples_per_place).min(self.places.max(MAX_HEAD_ROWS * 2)) / 16;
        let part_places = slice_rows(tuples_per_place).min(self.done.max(first)).max(1);
        let parts =
            rayon::current_num_threads() * max_parts_per_thread.min(1 << self.waves.min(u16::BITS));
        let end =
            ((fraction * f64::from(self.places)).ceil() as u32).clamp(self.done + 1, self.places);
        let parts: Vec<_> = split(self.done..end, part_places).take(parts).collect();
        let (done, parts) = (
            parts[parts.len() - 1].end,
            parts.into_iter().map(Selection::from).collect::<Vec<_>>(),
        );
        self.slicer.iter_mut().try_for_each(|slicer| slicer.prepare(parts.iter(), interrupt))?;
        let bytes = AtomicUsize::new(
            self.found
                .iter()
                .map(|piece| piece.bytes)
                .chain(self.gathering.iter().map(|earlier| earlier.bytes))
                .sum(),
        );
        let pieces = parts
            .into_par_iter()
            .with_max_len(1)
            .map(|places| self.read(places, &bytes, interrupt));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        self.found.extend(pieces.into_iter().flatten());
        (self.done, self.waves) = (done, self.waves + 1);
        handle.set_progress(self.progress());
        if !self.plan.order.is_empty() && self.len() / 2 > self.plan.leaders() {
            let Piece { columns, len, .. } = self.first_rows(self.plan.leaders())?;
            self.found = vec![Piece::new(columns.iter().map(compact).collect(), len)];
            self.filter_by_last_leader();
        }
        Ok(())
    }

    /// No row whose first key comes after that of the last one kept can be within the limit.
    fn filter_by_last_leader(&mut self) {
        let (plan, Some(key)) = (&self.plan, self.plan.leading_key.clone()) else { return };
        let words = self.found[0].columns[plan.columns.len() - 1].as_primitive::<Int64Type>();
        let Some(Some(last)) = words.iter().next_back() else { return };
        // One more word takes in the other zero.
        let mut range = key.range;
        match plan.order[0].1.descending {
            true => {
                range.low = range.low.max(last.saturating_sub(key.data_type.is_floating().into()))
            }
            false => {
                range.high = range.high.min(last.saturating_add(key.data_type.is_floating().into()))
            }
        }
        let streamed = plan.joins.streamed;
        let sample = Filter::sample(streamed, &plan.inputs.list[streamed].table);
        self.plan.joins.filters[streamed].push(Predicate::Range(key, range), Some(&sample));
    }

    /// `bytes` counts those of all the rows that are held.
    fn read(
        &self,
        places: Selection,
        bytes: &AtomicUsize,
        interrupt: Interrupt,
    ) -> Result<Vec<Piece>> {
        let (joins, mut pieces, mut len) = (&self.plan.joins, Vec::new(), 0);
        let is_enough = |len: usize| self.plan.order.is_empty() && len >= self.plan.leaders();
        let mut flush = |waiting: &mut Vec<Tuples>| {
            let Some(tuples) = Tuples::concat(std::mem::take(waiting)) else { return Ok(()) };
            let piece: &Piece = pieces.push_mut(self.evaluate(tuples)?);
            // Joining the pieces copies them.
            if bytes.fetch_add(piece.bytes, Relaxed)
                > (self.conditions.budget.memory_bytes / 2).max(MIN_GROUP_BYTES)
            {
                return Err(Error::OutOfMemory(
                    "its result is too large; COPY can write it to a file".into(),
                ));
            }
            Ok(())
        };
        let mut collect = |run: &dyn Fn(Sink) -> Result<()>| {
            let (mut waiting, mut flushed) = (Vec::new(), len);
            let mut keep = |survivors: Survivors| {
                len += waiting.push_mut(survivors.selected()).len();
                if len - flushed > 2 * SLICE_TUPLES as usize {
                    flushed = len;
                    flush(&mut waiting)?;
                }
                // This ends the joins early.
                if is_enough(len) { Err(Error::Cancelled) } else { Ok(()) }
            };
            match run(Sink::of(&mut keep)) {
                Err(Error::Cancelled) if is_enough(len) => {}
                outcome => outcome?,
            }
            flush(&mut waiting)
        };
        match &self.slicer {
            Some(slicer) => slicer.run(&places, interrupt, |tuples| {
                collect(&|sink| self.pipeline.push_tuples(joins, &tuples, sink, interrupt))
            })?,
            None => {
                let part = Part::Rows(places);
                collect(&|sink| self.pipeline.push(joins, &part, None, sink, interrupt))?
            }
        }
        Ok(pieces)
    }

    /// Other columns are read only for the tuples that could be within the limit.
    fn evaluate(&self, mut tuples: Tuples) -> Result<Piece> {
        if tuples.len() > self.plan.leaders() {
            let keys = self.plan.order.iter().map(|&(column, options)| {
                Ok((self.plan.columns[column].evaluate(&tuples)?, options))
            });
            tuples = tuples.take(&SortKeys::first_places(
                &keys.collect::<Result<Vec<_>>>()?,
                tuples.len(),
                self.plan.leaders(),
            )?);
        }
        Ok(Piece::new(
            self.plan
                .columns
                .iter()
                .map(|column| column.evaluate(&tuples))
                .collect::<Result<_>>()?,
            tuples.len(),
        ))
    }

    /// At most so many of the rows found, in order.
    fn first_rows(&self, count: usize) -> Result<Piece> {
        let (mut pieces, mut len) = (Vec::new(), 0);
        for piece in &self.found {
            if len < count || !self.plan.order.is_empty() {
                len += pieces.push_mut(piece).len;
            }
        }
        let whole = |column: usize| -> Result<ArrayRef> {
            let parts: Vec<&dyn Array> =
                pieces.iter().map(|piece| piece.columns[column].as_ref()).collect();
            Ok(if parts.is_empty() {
                new_empty_array(&self.plan.columns[column].data_type()?)
            } else {
                concat(&parts)?
            })
        };
        let keys = self
            .plan
            .order
            .iter()
            .map(|&(column, options)| Ok((whole(column)?, options)))
            .collect::<Result<Vec<_>>>()?;
        let places = (!keys.is_empty())
            .then(|| SortKeys::first_places(&keys, len, count).map(UInt32Array::from))
            .transpose()?;
        let columns = (0..self.plan.columns.len()).into_par_iter().map(|column| match &places {
            Some(places) => Ok(take(&whole(column)?, places, None)?),
            None => Ok(whole(column)?.slice(0, len.min(count))),
        });
        Ok(Piece::new(columns.collect::<Result<_>>()?, len.min(count)))
    }

    fn batch(&self, Piece { mut columns, len, .. }: Piece) -> Result<RecordBatch> {
        columns.truncate(self.plan.schema.fields().len());
        Ok(RecordBatch::try_new_with_options(
            self.plan.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(len)),
        )?)
    }

    fn snapshot(&mut self, state: State) -> Result<Snapshot> {
        let gathered = self.gathering.take().map_or(Ok(Vec::new()), Gathering::finish)?;
        self.found.splice(
            ..0,
            gathered.into_iter().map(|columns| Piece::new(columns.clone(), columns[0].len())),
        );
        let (plan, Conditions { options, seed, started, .. }) = (&self.plan, &self.conditions);
        let shown = plan.leaders().min(if state == State::Running {
            plan.skip.saturating_add(MAX_RUNNING_ROWS)
        } else {
            usize::MAX
        });
        let rows = self.batch(self.first_rows(shown)?)?;
        let skipped = plan.skip.min(rows.num_rows());
        let rows = rows.slice(skipped, rows.num_rows() - skipped);
        let exact = Snapshot::exact(rows, *seed, options.confidence, started.elapsed());
        if state == State::Exact {
            return Ok(exact);
        }
        let (len, is_cut) = (
            exact.rows.num_rows(),
            !plan.order.is_empty() && (plan.fetch.is_some() || plan.skip > 0),
        );
        let rule =
            if options.error.is_some() { " The error rule cannot stop such a query." } else { "" };
        let cut = if shown < plan.leaders().min(self.len()) {
            format!("the first {len} of the {} rows", self.len())
        } else {
            "the rows".into()
        };
        Ok(Snapshot {
            state,
            progress: self.progress(),
            lucky: self.len() as u64,
            bounds: Some(vec![vec![None; len]; exact.rows.num_columns()]),
            undecided: (0..len).filter(|_| is_cut).collect(),
            notes: vec![format!(
                "These are {cut} found so far. Each is exact, and there may be more.{rule}"
            )],
            ..exact
        })
    }
}
