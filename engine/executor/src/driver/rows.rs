//! The task of a row query, whose rows are exact as soon as they are found: plain rows, or groups that
//! are read whole.

use std::ops::Range;
use std::sync::Arc;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_storage::MAX_HEAD_ROWS;

use super::dependencies::ApplyWatch;
use super::{Demand, Outcome, Task};
use crate::context::QueryContext;
use crate::plan::{Pipeline, RowOutput};
use crate::sink::{Preview, RowSink};
use crate::snapshot::Snapshot;
use crate::source::{Morsel, Part, Stream, Unit, slice_rows};

const MAX_WAVE_MORSELS_PER_THREAD: usize = 16;
/// The first morsels are so many times smaller than the later ones, so that rows show at once.
const FIRST_MORSEL_DIVISOR: u32 = 16;

pub(super) struct RowTask {
    output: Arc<RowOutput>,
    stream: Stream,
    sink: RowSink,
    applies: ApplyWatch,
    /// The units that are still to be read, last first. Those of a table come with their zones.
    unread: Vec<(Option<usize>, Range<u32>)>,
    /// The number of all the units that had to be read at the start.
    units: u32,
    read_units: u32,
    /// The units all of whose rows have left the backlog of the sink.
    done_units: u32,
    /// It doubles from wave to wave.
    morsels_per_thread: usize,
}

impl RowTask {
    pub fn new(
        pipeline: &Arc<Pipeline>,
        output: &Arc<RowOutput>,
        context: &Arc<QueryContext>,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let mut stream = Stream::new(pipeline, None, context, interrupt)?;
        stream.joiner.build_all(interrupt)?;
        let unread = reading_order(&stream, output)?;
        Ok(Self {
            output: output.clone(),
            sink: RowSink::new(pipeline, output, context),
            applies: ApplyWatch::new(context),
            units: unread.iter().map(|(_, units)| units.len() as u32).sum(),
            unread,
            read_units: 0,
            done_units: 0,
            morsels_per_thread: 1,
            stream,
        })
    }

    fn has_read_all(&self) -> bool {
        self.done_units == self.units || self.sink.is_full()
    }

    fn read_wave(&mut self, demand: Demand) -> Result<()> {
        let done = self.progress();
        let last_share = demand.rules.last_share();
        self.applies.decorrelate_if_due(done, last_share - done, demand.interrupt)?;
        self.stream.build_due_runtime_filters(done, last_share - done, demand.interrupt)?;

        let filter = self.stream.table_filter();
        let usual_units = slice_rows(self.stream.tuples_per_unit());
        let first_units = usual_units.min(self.units.max(2 * MAX_HEAD_ROWS)) / FIRST_MORSEL_DIVISOR;
        let morsel_units = usual_units.min(self.read_units.max(first_units)).max(1);
        // Where few rows are read in all, a morsel may as well be a whole zone.
        let morsel_units = if self.stream.few_rows().is_some() { u32::MAX } else { morsel_units };
        let end = (last_share * f64::from(self.units)).ceil() as u32;
        let max_morsels = self.morsels_per_thread * rayon::current_num_threads();
        let mut morsels = Vec::new();
        while (morsels.is_empty() || morsels.len() < max_morsels && self.read_units < end)
            && let Some((zone, mut units)) = self.unread.pop()
        {
            if zone.zip(filter).is_some_and(|(zone, filter)| !filter.is_in_play(zone)) {
                self.read_units += units.len() as u32;
                continue;
            }
            let len = morsel_units.min(end.saturating_sub(self.read_units).max(1));
            if units.len() as u32 > len {
                self.unread.push((zone, units.start + len..units.end));
                units.end = units.start + len;
            }
            self.read_units += units.len() as u32;
            morsels.push(Morsel {
                rows: units.len() as u64,
                part: Part::Rows(units.into()),
                unit: Unit::Head,
            });
        }
        self.stream.run_wave(&morsels, &mut self.sink, demand.interrupt)?;
        if self.sink.has_room_for_larger_waves() {
            self.morsels_per_thread = MAX_WAVE_MORSELS_PER_THREAD.min(2 * self.morsels_per_thread);
        }
        Ok(())
    }
}

/// The units that a row query must read, last first. Under ORDER BY with a limit, the zones whose
/// keys come first are read first, so that the limit soon rules out the others.
fn reading_order(stream: &Stream, output: &RowOutput) -> Result<Vec<(Option<usize>, Range<u32>)>> {
    let Some(filter) = stream.table_filter() else {
        return Ok(stream
            .gapply()
            .map(|gapply| (None, 0..gapply.units.len()))
            .into_iter()
            .collect());
    };
    let mut zones = Vec::new();
    for (number, zone, _) in filter.zones_in_play() {
        let span =
            output.threshold_key.as_ref().map(|key| key.span(stream.joiner.joins.streamed, number));
        let first_key = span.transpose()?.map(|span| {
            let is_descending = output.sort.keys[0].1.descending;
            span.words.map_or(i64::MAX, |words| if is_descending { !words.high } else { words.low })
        });
        zones.push((first_key, number, zone.rows.clone()));
    }
    zones.sort_by_key(|&(first_key, ..)| first_key);
    Ok(zones.into_iter().rev().map(|(_, number, rows)| (Some(number), rows)).collect())
}

impl Task for RowTask {
    fn advance(&mut self, demand: Demand) -> Result<Outcome> {
        if self.has_read_all() {
            let sorted = self.sink.next_sorted(demand.interrupt)?;
            return Ok(sorted.map_or(Outcome::Done, |rows| Outcome::Rows(vec![rows])));
        }
        demand.interrupt.check()?;
        if !self.sink.has_backlog() {
            self.read_wave(demand)?;
        }
        let rows = self.sink.drain(demand.interrupt)?;
        if !self.sink.has_backlog() {
            self.done_units = self.read_units;
        }
        if let Some(threshold) = self.sink.keep_top_candidates()? {
            self.stream.joiner.filter_streamed(threshold)?;
        }
        Ok(Outcome::Rows(rows))
    }

    fn progress(&self) -> f64 {
        if self.has_read_all() { 1.0 } else { f64::from(self.done_units) / f64::from(self.units) }
    }

    fn heading(&self) -> Snapshot {
        Snapshot::online(self.output.schema.clone())
    }

    fn preview(&self, max_rows: usize) -> Result<Option<Preview>> {
        self.sink.preview(max_rows).map(Some)
    }
}
