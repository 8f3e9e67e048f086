//! The task of a row query, whose rows are exact as soon as they are found: plain rows, or groups that
//! are read whole.

use std::sync::Arc;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_storage::MAX_HEAD_ROWS;

use super::dependencies::ApplyWatch;
use super::{Demand, Outcome, Task};
use crate::context::QueryContext;
use crate::expr::split;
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
    /// The units of the source, which are read in their order.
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
        Ok(Self {
            output: output.clone(),
            sink: RowSink::new(pipeline, output, context),
            applies: ApplyWatch::new(context),
            units: stream.units(),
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

        let usual_units = slice_rows(self.stream.tuples_per_unit());
        let first_units = usual_units.min(self.units.max(2 * MAX_HEAD_ROWS)) / FIRST_MORSEL_DIVISOR;
        let morsel_units = usual_units.min(self.read_units.max(first_units)).max(1);
        let end = (last_share * f64::from(self.units)).ceil() as u32;
        let ranges =
            split(self.read_units..end.clamp(self.read_units + 1, self.units), morsel_units);
        let mut morsels = Vec::new();
        for units in ranges.take(self.morsels_per_thread * rayon::current_num_threads()) {
            self.read_units = units.end;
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
            self.stream.joiner.filter_streamed(threshold);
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
