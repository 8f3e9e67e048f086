//! Pushing vectors of tuples through the joins, to the aggregate or to the next level.

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::mask;
use dbo_storage::{Index, Matches};

use super::hash_table::HashTable;
use crate::expr::{Inputs, NO_ROW, Survivors, Tuples};
use crate::levelwise::Tracer;
use crate::plan::Joins;
use crate::profile::Meter;
use crate::spill::Partitioner;

/// The build side of a join, borrowed for probing.
#[derive(Clone, Copy)]
pub(crate) enum Lookup<'a> {
    Index(&'a Index),
    /// All the rows that pass the input's filter.
    Table(&'a HashTable),
    /// A sample of the rows that pass the input's filter.
    Sample(&'a HashTable),
}

impl Lookup<'_> {
    fn is_unique(self) -> bool {
        match self {
            Self::Index(index) => index.max_fan_out() == 1,
            Self::Table(table) | Self::Sample(table) => table.max_fan_out(&[]) == 1,
        }
    }
}

/// Takes the tuples that have passed all the joins, a vector at a time.
pub(crate) type Consumer<'a> = &'a mut dyn FnMut(Survivors) -> Result<()>;

/// Where tuples end up.
pub(crate) struct Targets<'a, 'b> {
    /// Spills the tuples that reach one join, for the next level.
    pub partitioner: Option<&'a mut Partitioner<'b>>,
    /// Takes the tuples that pass all the joins.
    pub consumer: Option<Consumer<'a>>,
    /// Records the lineage of the consumer's tuples, if they are lucky tuples.
    pub tracer: Option<&'a mut Tracer<'b>>,
}

impl<'a> Targets<'a, '_> {
    pub fn of(consumer: Consumer<'a>) -> Self {
        Self { partitioner: None, consumer: Some(consumer), tracer: None }
    }
}

/// The tuples for which an outer join has found no row so far.
pub(crate) struct Unmatched<'a> {
    pub mask: &'a mut [u8],
    /// Whether no more rows will be offered to them.
    pub is_final: bool,
}

/// Pushes tuples through a chain of joins, depth first.
pub(crate) struct Push<'a, 'b, 'c> {
    pub joins: &'a Joins,
    pub lookups: &'a [Lookup<'a>],
    /// The meter of the scan, and then that of each join.
    pub meters: &'a [Meter],
    pub targets: &'a mut Targets<'b, 'c>,
    pub interrupt: Interrupt<'a>,
}

impl Push<'_, '_, '_> {
    /// Takes tuples that have passed the first `joins_done` joins, and runs them through the rest.
    pub fn push(&mut self, joins_done: usize, mut survivors: Survivors) -> Result<()> {
        self.interrupt.check()?;
        self.meters[joins_done].count(|| {
            survivors.mask.as_ref().map_or(survivors.tuples.len(), |mask| mask::count(mask))
        });
        let Targets { partitioner, consumer, tracer } = &mut *self.targets;
        if survivors.tuples.is_empty() {
            return Ok(());
        }
        if let Some(partitioner) =
            partitioner.as_mut().filter(|partitioner| partitioner.join == joins_done)
        {
            survivors = survivors.selected().into();
            partitioner.add(&survivors.tuples)?;
        }
        let is_awaited =
            partitioner.as_ref().is_some_and(|partitioner| partitioner.join > joins_done);
        let consumer = consumer
            .as_mut()
            .filter(|_| !tracer.as_ref().is_some_and(|tracer| tracer.has_overflowed()));
        match (self.joins.steps.get(joins_done), consumer) {
            (_, None) if !is_awaited => Ok(()),
            (Some(step), _) => {
                let tuples = survivors.selected();
                // Only an outer join tracks which tuples are unmatched.
                let mask = &mut vec![1; if step.is_optional { tuples.len() } else { 0 }];
                let meter = &self.meters[joins_done + 1];
                meter.time(|| self.join_any(joins_done, tuples, Unmatched { mask, is_final: true }))
            }
            (None, consumer) => {
                if let Some(tracer) = tracer {
                    survivors = survivors.selected().into();
                    (0..tracer.sets).try_for_each(|_| tracer.note_found(&survivors.tuples))?;
                }
                consumer.map_or(Ok(()), |consume| consume(survivors))
            }
        }
    }

    fn pass_on(&mut self, step: usize, tuples: Tuples) -> Result<()> {
        self.push(step + 1, self.joins.steps[step].after.apply(tuples)?.into())
    }

    /// Hands `emit` each tuple with each row that it matches.
    fn join(
        &mut self,
        number: usize,
        tuples: &Tuples,
        mut emit: impl FnMut(&mut Self, Tuples) -> Result<()>,
    ) -> Result<()> {
        let joins = self.joins;
        let lookup = self.lookups[number];
        let step = &joins.steps[number];
        let (keys, positions) = step.sought(tuples)?;
        if let (Lookup::Sample(_), Some(tracer)) = (lookup, &mut self.targets.tracer) {
            tracer.note_sought(number, &keys);
        }
        let on_matches = |Matches { probes, rows }| {
            let extended = match &positions {
                Some(positions) => tuples.take(&mask::gather(positions, &probes)),
                None if probes.len() == tuples.len() && lookup.is_unique() => tuples.clone(),
                None => tuples.take(&probes),
            };
            let mut candidates = extended.joined(step.input, rows);
            if matches!(lookup, Lookup::Index(_)) {
                candidates = joins.filters[step.input].apply(candidates)?;
            }
            emit(self, step.residual.apply(candidates)?)
        };
        match lookup {
            Lookup::Index(index) => index.probe(&keys, on_matches),
            Lookup::Table(table) | Lookup::Sample(table) => table.probe(&keys, on_matches),
        }
    }

    /// Runs an inner or outer join. The lookup may hold just one block of the input, so an outer
    /// join emits its `unmatched` tuples only with the final block.
    pub fn join_any(&mut self, number: usize, tuples: Tuples, unmatched: Unmatched) -> Result<()> {
        let input = self.joins.steps[number].input;
        if !self.joins.steps[number].is_optional {
            return self.join(number, &tuples, |push, tuples| push.pass_on(number, tuples));
        }
        // Each tuple carries its own position through the filters, as the row of a made-up input.
        let tag = Inputs::MAX_LEN + input;
        let positions = (0..tuples.len() as u32).collect();
        let tuples = tuples.joined(tag, positions);
        self.join(number, &tuples, |push, matched| {
            matched
                .row_list(tag)
                .into_iter()
                .for_each(|position| unmatched.mask[position as usize] = 0);
            push.pass_on(number, matched)
        })?;
        if !unmatched.is_final {
            return Ok(());
        }
        let unmatched = tuples.keep(unmatched.mask);
        let missing = vec![NO_ROW; unmatched.len()];
        self.pass_on(number, unmatched.joined(input, missing))
    }
}
