//! A conjunction of predicates, in the order that rejects tuples most cheaply.
//!
//! The filter of a stored table also knows which of its rows need not be read: those of the zones
//! that a predicate rules out, and those off its access path. The other zones are *in play*.

use std::ops::Range;
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::{VECTOR_LEN, mask};
use dbo_storage::{Rows, Table, Zone, sample_zones};
use rayon::prelude::*;

use super::{AccessPath, Compiler, Frame, Predicate, Selection, Tuples, Verdict, split};

/// A predicate's selectivity is measured on this many rows, from at most this many zones. Each zone
/// costs a new process a page fault.
const SAMPLE_ROWS: u32 = 1024;
const SAMPLE_ZONES: u32 = 16;
/// A scan tests this many consecutive rows at once. They can be more than a vector, as a mask takes
/// an eighth of the room of words.
const SCAN_ROWS: u32 = 4 * VECTOR_LEN as u32;
const TASK_ROWS: u32 = 1 << 16;
/// What it costs, in nanoseconds, to select a row and gather a value for it.
const GATHER_COST: f64 = 2.0;
/// With this share of rows passing, it is cheaper to work on all than to select them.
const DENSE_SHARE: f64 = 0.6;

/// The conjuncts of a condition, ordered by their cost and selectivity.
#[derive(Clone, Default)]
pub struct Filter {
    /// The conjuncts that can fail come last, in the user's order, so that the others can guard
    /// them.
    conjuncts: Vec<Conjunct>,
    /// The input whose rows are filtered, and its table. A filter on joined tuples has none.
    source: Option<(usize, Arc<Table>)>,
    /// For each zone of that table, which of its rows pass.
    verdicts: Vec<Verdict>,
    access_path: Option<AccessPath>,
}

#[derive(Clone)]
struct Conjunct {
    predicate: Predicate,
    cost: f64,
    /// The share that passes of the rows in the zones that the predicate does not rule out.
    selectivity: f64,
    /// For each zone, which of its rows pass. It is empty if the filter has no table.
    verdicts: Vec<Verdict>,
}

impl Conjunct {
    /// A conjunct that some zones pass whole costs nothing there, and so comes first. One that can
    /// fail comes last.
    fn rank(&self) -> f64 {
        match self.predicate.is_infallible() {
            true if self.passes_some_zone() => f64::NEG_INFINITY,
            true => (self.selectivity - 1.0) / self.cost,
            false => f64::INFINITY,
        }
    }

    fn passes_some_zone(&self) -> bool {
        self.verdicts.contains(&Verdict::All)
    }
}

/// The tuples that passed a filter. If there is a mask, those for which it is 0 are still in the
/// vector, but do not count.
pub struct Survivors {
    pub tuples: Tuples,
    pub mask: Option<Vec<u8>>,
}

impl From<Tuples> for Survivors {
    fn from(tuples: Tuples) -> Self {
        Self { tuples, mask: None }
    }
}

impl Survivors {
    /// Drops the tuples that the mask rejects.
    pub fn selected(self) -> Tuples {
        match self.mask {
            Some(mask) => self.tuples.keep(&mask),
            None => self.tuples,
        }
    }
}

impl Filter {
    /// The filter that passes all the rows of a `table` that are not deleted.
    pub fn of_table(input: usize, table: &Arc<Table>) -> Result<Self> {
        let verdicts = vec![Verdict::All; table.zones().len()];
        let mut filter = Self { source: Some((input, table.clone())), verdicts, ..Self::default() };
        if let Some(deletions) = table.deletions()? {
            filter.push(Predicate::Live(input, deletions.clone()))?;
        }
        Ok(filter)
    }

    /// Compiles the `conditions` on one input, and chooses their access path.
    pub fn of_input(
        input: usize,
        conditions: &[Expr],
        uses_indexes: bool,
        compiler: &mut Compiler,
    ) -> Result<Self> {
        let inputs = compiler.inputs;
        let table = &inputs.list[input].table;
        let mut filter = Self::of_table(input, table)?;
        for condition in conditions {
            filter.push(compiler.predicate(condition)?)?;
        }
        let mut max_rows = AccessPath::max_rows(filter.rows_in_play());
        let mut best = None;
        let mut consider = |find: &dyn Fn(usize) -> Result<Option<AccessPath>>| {
            if let Some(path) = (max_rows > 0).then(|| find(max_rows)).transpose()?.flatten() {
                max_rows = path.rows.len().saturating_sub(1);
                best = Some(path);
            }
            Result::<()>::Ok(())
        };
        for condition in conditions.iter().filter(|_| uses_indexes) {
            consider(&|max_rows| AccessPath::by_text(condition, inputs, table, max_rows))?;
        }
        for Conjunct { predicate, .. } in &filter.conjuncts {
            consider(&|max_rows| AccessPath::by_words(predicate, table, uses_indexes, max_rows))?;
        }
        filter.access_path = best;
        filter.update_verdicts();
        Ok(filter)
    }

    /// Random rows of an input, in proportion from all its zones.
    pub fn sample(input: usize, table: &Table) -> Tuples {
        Self::sample_of(input, table, SAMPLE_ROWS)
    }

    /// About `len` random rows of an input, or the first rows of a table that is all head.
    pub fn sample_of(input: usize, table: &Table, len: u32) -> Tuples {
        Tuples::list(input, table.sample(len, len).into_iter().flatten().collect())
    }

    /// Adds a predicate, and measures it on a sample of the filter's table. Without a table it is
    /// taken to pass half the tuples.
    pub fn push(&mut self, predicate: Predicate) -> Result<()> {
        let predicate = match predicate {
            Predicate::And(parts) => return parts.into_iter().try_for_each(|part| self.push(part)),
            Predicate::Range(scalar, mut range) => {
                self.conjuncts.retain(|other| match &other.predicate {
                    Predicate::Range(same, more) if same.is_same(&scalar) => {
                        range = range.intersection(*more);
                        false
                    }
                    _ => true,
                });
                Predicate::Range(scalar, range)
            }
            other => other,
        };
        let Some((input, table)) = self.source.as_ref().filter(|(_, table)| table.rows() > 0)
        else {
            self.push_unmeasured(predicate);
            return Ok(());
        };
        let verdicts = (0..table.zones().len()).map(|zone| predicate.verdict(*input, zone));
        let verdicts = verdicts.collect::<Result<Vec<_>>>()?;
        let selectivity = measure(&predicate, *input, table.zones(), &verdicts);
        self.insert(Conjunct { cost: predicate.cost(), predicate, selectivity, verdicts });
        Ok(())
    }

    /// Adds a predicate that is too costly to measure. It is taken to pass half the tuples.
    pub fn push_unmeasured(&mut self, predicate: Predicate) {
        let verdicts = vec![Verdict::Some; self.verdicts.len()];
        self.insert(Conjunct { cost: predicate.cost(), predicate, selectivity: 0.5, verdicts });
    }

    fn insert(&mut self, conjunct: Conjunct) {
        self.conjuncts.push(conjunct);
        self.conjuncts.sort_by(|a, b| a.rank().total_cmp(&b.rank()));
        self.update_verdicts();
    }

    fn update_verdicts(&mut self) {
        let Some((_, table)) = &self.source else { return };
        for (number, (verdict, zone)) in
            self.verdicts.iter_mut().zip(table.zones().iter()).enumerate()
        {
            let is_off_path = self
                .access_path
                .as_ref()
                .is_some_and(|path| within(&path.rows, &zone.rows).is_empty());
            let of_conjuncts = self.conjuncts.iter().map(|conjunct| conjunct.verdicts[number]);
            *verdict = if is_off_path {
                Verdict::None
            } else {
                of_conjuncts.min().unwrap_or(Verdict::All)
            };
        }
    }

    /// Whether every tuple passes.
    pub fn is_empty(&self) -> bool {
        self.conjuncts.is_empty()
    }

    pub fn is_infallible(&self) -> bool {
        self.conjuncts.iter().all(|conjunct| conjunct.predicate.is_infallible())
    }

    pub fn access_path(&self) -> Option<&AccessPath> {
        self.access_path.as_ref()
    }

    /// The zones that are in play, each with its number and its verdict.
    pub fn zones_in_play(&self) -> impl Iterator<Item = (usize, &Zone, Verdict)> {
        let zones = self.source.iter().flat_map(|(_, table)| table.zones().iter()).enumerate();
        let zones =
            zones.zip(&self.verdicts).map(|((number, zone), &verdict)| (number, zone, verdict));
        zones.filter(|&(.., verdict)| verdict != Verdict::None)
    }

    pub fn is_in_play(&self, zone: usize) -> bool {
        self.verdicts[zone] != Verdict::None
    }

    /// The rows that a scan of the whole table would read.
    fn rows_in_play(&self) -> u64 {
        match &self.access_path {
            Some(path) => path.rows.len() as u64,
            None => self.zones_in_play().map(|(_, zone, _)| zone.rows.len() as u64).sum(),
        }
    }

    /// The share of the table's rows that a scan would read.
    fn share_in_play(&self) -> f64 {
        match &self.source {
            Some((_, table)) if table.rows() > 0 => {
                (self.rows_in_play() as f64).max(0.5) / f64::from(table.rows())
            }
            _ => 1.0,
        }
    }

    /// The share of the table's rows that lie in the zones in play, on an access path or not.
    pub fn share_of_zones_in_play(&self) -> f64 {
        let in_play: usize = self.zones_in_play().map(|(_, zone, _)| zone.rows.len()).sum();
        match &self.source {
            Some((_, table)) if in_play > 0 => in_play as f64 / f64::from(table.rows()),
            _ => 1.0,
        }
    }

    /// The share that passes of the rows in the zones in play, were the conjuncts independent.
    fn density(&self) -> f64 {
        self.conjuncts.iter().map(|conjunct| conjunct.selectivity).product()
    }

    /// The share of all tuples that pass.
    pub fn selectivity(&self) -> f64 {
        self.share_in_play() * if self.access_path.is_some() { 1.0 } else { self.density() }
    }

    /// About how many nanoseconds a scan of the whole table takes for each of its rows.
    pub fn cost(&self) -> f64 {
        let conjuncts = self.conjuncts.iter().rev();
        self.share_in_play()
            * conjuncts.fold(0.0, |later, conjunct| conjunct.cost + conjunct.selectivity * later)
    }

    pub fn apply(&self, mut tuples: Tuples) -> Result<Tuples> {
        for conjunct in &self.conjuncts {
            if !tuples.is_empty() {
                let mask = conjunct.predicate.mask(&mut Frame::new(&tuples))?;
                tuples = tuples.keep(&mask);
            }
        }
        Ok(tuples)
    }

    /// Hands `emit` those of an input's `rows` that pass, in order and in vectors of a good size.
    pub fn scan(
        &self,
        input: usize,
        rows: &Selection,
        mut emit: impl FnMut(Survivors) -> Result<()>,
    ) -> Result<()> {
        let mut listed = Vec::new();
        match &self.access_path {
            Some(path) => {
                rows.stretches.iter().for_each(|rows| listed.extend(within(&path.rows, rows)))
            }
            None => self.scan_stretches(input, &rows.stretches, &mut emit)?,
        }
        let mut vectors = listed.chunks(VECTOR_LEN).chain(rows.rows.chunks(VECTOR_LEN));
        vectors.try_for_each(|rows| emit(self.apply(Tuples::list(input, rows.to_vec()))?.into()))
    }

    fn scan_stretches(
        &self,
        input: usize,
        stretches: &[Range<u32>],
        emit: &mut impl FnMut(Survivors) -> Result<()>,
    ) -> Result<()> {
        let (dense, sparse) = self.conjuncts.split_at(self.dense_len());
        let keeps_masks = sparse.is_empty() && self.density() >= DENSE_SHARE;
        let step = if keeps_masks { VECTOR_LEN as u32 } else { SCAN_ROWS };
        let parts = stretches.iter().flat_map(|rows| self.parts_in_play(rows));
        let mut stretches = parts
            .flat_map(|(zone, rows)| split(rows, step).map(move |rows| (zone, rows)))
            .peekable();
        // Rows wait before each sparse conjunct, and after the last, until they fill a vector.
        let mut waiting = vec![Vec::new(); sparse.len() + 1];
        while let Some((zone, stretch)) = stretches.next() {
            let upcoming = stretches.peek().map_or(0..0, |(_, rows)| rows.clone());
            let tuples = Tuples::scanned(input, stretch.clone(), upcoming);
            let mut frame = Frame::new(&tuples);
            let mut mask = None;
            for Conjunct { predicate, .. } in
                dense.iter().filter(|own| own.verdicts.get(zone) != Some(&Verdict::All))
            {
                predicate.keep(&mut frame, mask.get_or_insert_with(|| vec![1; tuples.len()]))?;
            }
            if keeps_masks {
                emit(Survivors { tuples, mask })?;
                continue;
            }
            match mask {
                Some(mask) => mask::select(&mask, stretch.start, &mut waiting[0]),
                None => waiting[0].extend(stretch),
            }
            for stage in 0..waiting.len() {
                if waiting[stage].len() < if stretches.peek().is_some() { VECTOR_LEN } else { 1 } {
                    continue;
                }
                let tuples = Tuples::list(
                    input,
                    std::mem::replace(
                        &mut waiting[stage],
                        Vec::with_capacity(VECTOR_LEN + SCAN_ROWS as usize),
                    ),
                );
                match (sparse.get(stage), tuples.rows(input)) {
                    (Some(conjunct), Rows::List(rows)) => {
                        let mask = conjunct.predicate.mask(&mut Frame::new(&tuples))?;
                        mask::select_from(&mask, rows, &mut waiting[stage + 1]);
                    }
                    _ => emit(tuples.into())?,
                }
            }
        }
        Ok(())
    }

    /// Cuts `rows` where zones end, and leaves out those that are not in play. Each part comes with
    /// the number of its zone. Without a table, the rows are one part.
    fn parts_in_play(&self, rows: &Range<u32>) -> impl Iterator<Item = (usize, Range<u32>)> {
        let zones = self.source.as_ref().map_or(&[][..], |(_, table)| table.zones());
        let first = zones.partition_point(|zone| zone.rows.end <= rows.start);
        let touched =
            (first..).zip(&zones[first..]).take_while(|(_, zone)| zone.rows.start < rows.end);
        let parts = touched.filter(|&(number, _)| self.is_in_play(number)).map(|(number, zone)| {
            (number, rows.start.max(zone.rows.start)..rows.end.min(zone.rows.end))
        });
        parts.chain(self.source.is_none().then(|| (0, rows.clone())))
    }

    /// Scans in parallel tasks. Each task starts from an `empty` state, and has `add` put the rows
    /// that pass into it. The states come back in the order of the rows.
    pub fn scan_in_parallel<T: Send>(
        &self,
        input: usize,
        rows: &Selection,
        interrupt: Interrupt,
        empty: impl Fn() -> T + Sync,
        add: impl Fn(&mut T, Tuples) -> Result<()> + Sync,
    ) -> Result<Vec<T>> {
        let scan = |rows: Selection| {
            let mut state = empty();
            interrupt.check()?;
            self.scan(input, &rows, |survivors| add(&mut state, survivors.selected()))?;
            Ok(state)
        };
        rows.split(TASK_ROWS).into_par_iter().map(scan).collect()
    }

    /// The number of leading conjuncts that are *dense*: cheaper to test on every row than to
    /// select and gather the rows that are left. The rest are *sparse*.
    fn dense_len(&self) -> usize {
        let mut left = 1.0;
        let dense = self.conjuncts.iter().enumerate().take_while(|(position, conjunct)| {
            let is_cheaper = conjunct.cost <= left * (conjunct.cost + GATHER_COST);
            left *= conjunct.selectivity;
            *position == 0
                || conjunct.passes_some_zone()
                || is_cheaper && conjunct.predicate.is_infallible()
        });
        dense.count()
    }
}

/// Those of the `sorted` rows that are in this `range`.
fn within<'a>(sorted: &'a [u32], range: &Range<u32>) -> &'a [u32] {
    let position = |row: u32| sorted.partition_point(|&own| own < row);
    &sorted[position(range.start)..position(range.end)]
}

/// The share that passes `predicate` of the rows in the zones that it does not rule out.
fn measure(predicate: &Predicate, input: usize, zones: &[Zone], verdicts: &[Verdict]) -> f64 {
    let with = |wanted: Verdict| {
        zones
            .iter()
            .zip(verdicts)
            .filter(move |(_, verdict)| **verdict == wanted)
            .map(|(zone, _)| zone)
    };
    let [open, passing] = [Verdict::Some, Verdict::All]
        .map(|verdict| with(verdict).map(|zone| zone.rows.len() as f64).sum::<f64>());
    if open == 0.0 {
        return 1.0;
    }
    // A head is unlike the other rows, and is sampled only for want of any.
    let has_body = with(Verdict::Some).any(|zone| !zone.is_head);
    let sampled =
        with(Verdict::Some).filter(|zone| !zone.is_head || !has_body).map(|zone| zone.rows.clone());
    let rows = sample_zones(sampled.collect(), SAMPLE_ROWS, SAMPLE_ZONES).into_iter().flatten();
    // An error here may come from a row that the query never reaches.
    let share = predicate
        .mask(&mut Frame::new(&Tuples::list(input, rows.collect())))
        .map_or(0.5, |mask| (mask::count(&mask) as f64).max(0.5) / mask.len() as f64);
    (share * open + passing) / (open + passing)
}
