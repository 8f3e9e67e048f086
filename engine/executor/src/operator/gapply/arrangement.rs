//! Putting the tuples of a slice in order, group by group.

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_kernels::mask::gather;
use dbo_kernels::sort::{SortKeys, by_group, keep_ends};
use dbo_sql::ordered::spans;

use crate::expr::{Compiler, Inputs, Tuples, Values};

pub type Order = Vec<(Expr, SortOptions)>;

pub struct Arrangement {
    /// Without repeats, and without the keys that each group shares.
    pub order: Order,
    keys: Vec<(Values, SortOptions)>,
    /// The keys from here on are `rowid`s, which are read only where the others are equal.
    ties: usize,
    /// Whether the tuples of each group come in this order already.
    pub is_given: bool,
    /// How many first and last tuples of each group are needed, unless that may be all.
    pub ends: Option<[usize; 2]>,
}

pub struct Arranged {
    pub places: Vec<u32>,
    /// Where each group starts among them, and the end.
    pub starts: Vec<u32>,
}

/// What is left of an `order` among tuples that have the same `keys`.
pub fn within(order: &[(Expr, SortOptions)], keys: &[Expr]) -> Order {
    let is_new = |&(place, (key, _)): &(usize, &(Expr, _))| {
        (key.any_column_refs() || key.is_volatile())
            && !keys.contains(key)
            && order[..place].iter().all(|(earlier, _)| earlier != key)
    };
    order.iter().enumerate().filter(is_new).map(|(_, key)| key.clone()).collect()
}

pub fn is_rowid(expr: &Expr, inputs: &Inputs) -> bool {
    inputs.position_of(expr).is_some_and(|position| {
        position
            == inputs.list[inputs.used_by(expr).trailing_zeros() as usize].table.rowid_position()
    })
}

impl Arrangement {
    pub fn new(
        order: &[(Expr, SortOptions)],
        group_keys: &[Expr],
        ends: Option<[usize; 2]>,
        compiler: &mut Compiler,
    ) -> Result<Self> {
        let order = within(order, group_keys);
        let rowids = order
            .iter()
            .skip(1)
            .rev()
            .take_while(|(key, _)| is_rowid(key, compiler.inputs))
            .count();
        let keys = order
            .iter()
            .map(|(key, options)| Ok((Values::for_sorting(key, compiler)?, *options)))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self {
            ties: keys.len() - if ends.is_some() { 0 } else { rowids },
            keys,
            order,
            is_given: false,
            ends,
        })
    }

    /// By all keys.
    pub fn sort_keys(&self, tuples: &Tuples) -> Result<SortKeys> {
        sort_keys(&self.keys, tuples)
    }

    /// For tuples whose groups have these `ids`.
    pub fn arrange(&self, tuples: &Tuples, ids: &[u32], groups: usize) -> Result<Arranged> {
        let (mut places, mut starts) = by_group(ids, groups);
        if self.is_given || self.keys.is_empty() {
            self.ends.into_iter().for_each(|ends| keep_ends(&mut places, &mut starts, ends));
            return Ok(Arranged { places, starts });
        }
        let (first, ties) = self.keys.split_at(self.ties);
        let first = sort_keys(first, tuples)?;
        first.sort_ends(&mut places, &mut starts, self.ends);

        let (mut tied, mut runs) = (Vec::new(), vec![0]);
        for span in spans(&starts).filter(|_| !ties.is_empty()) {
            let mut start = span.start as u32;
            for run in places[span].chunk_by(|&a, &b| first.are_equal(a, b)) {
                if run.len() > 1 {
                    tied.extend(start..start + run.len() as u32);
                    runs.push(tied.len() as u32);
                }
                start += run.len() as u32;
            }
        }
        if !tied.is_empty() {
            let (unsorted, mut order) = (gather(&places, &tied), (0..tied.len() as u32).collect());
            sort_keys(ties, &tuples.take(&unsorted))?.sort_ends(&mut order, &mut runs, None);
            tied.into_iter()
                .zip(order)
                .for_each(|(target, source)| places[target as usize] = unsorted[source as usize]);
        }
        Ok(Arranged { places, starts })
    }
}

fn sort_keys(keys: &[(Values, SortOptions)], tuples: &Tuples) -> Result<SortKeys> {
    let keys = keys.iter().map(|(key, options)| Ok((key.evaluate(tuples)?, *options)));
    SortKeys::new(&keys.collect::<Result<Vec<(ArrayRef, _)>>>()?, tuples.len())
}
