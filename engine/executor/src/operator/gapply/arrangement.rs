//! Putting the tuples of a slice in order, group by group.

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_kernels::mask::gather;
use dbo_kernels::sort::{SortKeys, by_group, keep_ends};
use dbo_sql::ordered::spans;

use crate::expr::{Compiler, Inputs, Tuples, Values};

/// The keys of an ORDER BY, the most significant first.
pub type Order = Vec<(Expr, SortOptions)>;

/// How a stage sorts the tuples within each of its groups.
pub struct Arrangement {
    /// The order within a group: no key is repeated, and none is the same throughout a group.
    pub order: Order,
    pub(super) keys: Vec<(Values, SortOptions)>,
    /// The keys from here on are `rowid`s, which are read only where the others are equal.
    first_rowid: usize,
    /// Whether the tuples of each group come in this order already.
    pub is_given: bool,
    /// How many first and last tuples of each group are needed. It is `None` if all may be needed.
    pub ends: Option<[usize; 2]>,
}

pub(super) struct Arranged {
    /// The positions of the tuples, group after group and in order.
    pub positions: Vec<u32>,
    /// Where each group starts among the positions, and where the last ends.
    pub starts: Vec<u32>,
}

/// What is left of an `order` among tuples that have the same `keys`.
pub fn within(order: &[(Expr, SortOptions)], keys: &[Expr]) -> Order {
    let is_new = |&(position, (key, _)): &(usize, &(Expr, _))| {
        (key.any_column_refs() || key.is_volatile())
            && !keys.contains(key)
            && order[..position].iter().all(|(earlier, _)| earlier != key)
    };
    order.iter().enumerate().filter(is_new).map(|(_, key)| key.clone()).collect()
}

/// Whether `expr` is the `rowid` column of an input.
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
            first_rowid: keys.len() - if ends.is_some() { 0 } else { rowids },
            keys,
            order,
            is_given: false,
            ends,
        })
    }

    /// Whether each of the `sorted` tuples is a *peer* of the one before: whether their keys are
    /// equal.
    pub(super) fn ties(&self, sorted: &Tuples) -> Result<Vec<bool>> {
        let keys = sort_keys(&self.keys, sorted)?;
        let positions = 0..sorted.len() as u32;
        Ok(positions
            .map(|position| position > 0 && keys.are_equal(position - 1, position))
            .collect())
    }

    /// Whether the first tuple of a `piece` is a peer of the one tuple `before` it.
    pub(super) fn continues(&self, before: &Tuples, piece: &Tuples) -> Result<bool> {
        let pair = Tuples::concat(vec![before.clone(), piece.take(&[0])]);
        Ok(self.ties(&pair.expect("there are two tuples"))?[1])
    }

    /// Puts all the tuples of one group, or of a range of one, in order.
    pub(super) fn sorted(&self, tuples: Tuples) -> Result<Tuples> {
        if self.is_given {
            return Ok(tuples);
        }
        Ok(tuples.take(&self.arrange_ends(&tuples, &vec![0; tuples.len()], 1, None)?.positions))
    }

    /// Orders tuples by their groups, which have these `ids`, and within each by the keys.
    pub(super) fn arrange(&self, tuples: &Tuples, ids: &[u32], groups: usize) -> Result<Arranged> {
        self.arrange_ends(tuples, ids, groups, self.ends)
    }

    /// As [`Self::arrange`], but keeps only these `ends` of each group, or all its tuples for
    /// `None`.
    fn arrange_ends(
        &self,
        tuples: &Tuples,
        ids: &[u32],
        groups: usize,
        ends: Option<[usize; 2]>,
    ) -> Result<Arranged> {
        let (mut positions, mut starts) = by_group(ids, groups);
        if self.is_given || self.keys.is_empty() {
            if let Some(ends) = ends {
                keep_ends(&mut positions, &mut starts, ends);
            }
            return Ok(Arranged { positions, starts });
        }
        let (first, ties) = self.keys.split_at(self.first_rowid);
        let first = sort_keys(first, tuples)?;
        first.sort_ends(&mut positions, &mut starts, ends);

        let mut tied = Vec::new();
        let mut runs = vec![0];
        for span in spans(&starts).filter(|_| !ties.is_empty()) {
            let mut start = span.start as u32;
            for run in positions[span].chunk_by(|&a, &b| first.are_equal(a, b)) {
                if run.len() > 1 {
                    tied.extend(start..start + run.len() as u32);
                    runs.push(tied.len() as u32);
                }
                start += run.len() as u32;
            }
        }
        if !tied.is_empty() {
            let unsorted = gather(&positions, &tied);
            let mut order = (0..tied.len() as u32).collect();
            sort_keys(ties, &tuples.take(&unsorted))?.sort_ends(&mut order, &mut runs, None);
            tied.into_iter().zip(order).for_each(|(target, source)| {
                positions[target as usize] = unsorted[source as usize]
            });
        }
        Ok(Arranged { positions, starts })
    }
}

fn sort_keys(keys: &[(Values, SortOptions)], tuples: &Tuples) -> Result<SortKeys> {
    let keys = keys.iter().map(|(key, options)| Ok((key.evaluate(tuples)?, *options)));
    SortKeys::new(&keys.collect::<Result<Vec<(ArrayRef, _)>>>()?, tuples.len())
}
