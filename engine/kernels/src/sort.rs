//! Sorting by any keys. Where their ranges allow it, a row's keys and its position become one
//! integer.

use std::cmp::Ordering;
use std::ops::{BitOr, Shl};

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::compute::{SortOptions, max, min};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use dbo_common::error::Result;
use dbo_storage::{array_to_words, is_word_type};
use rayon::prelude::*;

use super::canonical::canonical;

const MIN_PARALLEL_ROWS: usize = 1 << 17;

/// The keys of some rows, in a form that is quick to compare. An integer has the keys above the
/// row's position, which takes the low 32 bits.
pub enum SortKeys {
    Narrow(Vec<u64>),
    Wide(Vec<u128>),
    Bytes(Rows),
}

/// One key, as numbers from zero.
struct Digits {
    words: Int64Array,
    least: i64,
    span: u64,
    options: SortOptions,
}

impl Digits {
    fn new(values: &dyn Array, options: SortOptions) -> Option<Self> {
        let has_words = is_word_type(values.data_type())
            || matches!(values.data_type(), DataType::Decimal128(..));
        let words = has_words.then(|| array_to_words(values).ok())??;
        let (least, most) = min(&words).zip(max(&words)).unwrap_or_default();
        Some(Self { words, least, span: most.abs_diff(least), options })
            .filter(|digits| digits.span < u64::MAX)
    }

    fn bits(&self) -> u32 {
        u64::BITS - (self.span + u64::from(self.words.null_count() > 0)).leading_zeros()
    }

    /// Writes the digit of each row above the `shift` bits that `packed` already holds.
    fn add_to<T: Copy + From<u64> + Shl<u32, Output = T> + BitOr<Output = T>>(
        &self,
        packed: &mut [T],
        shift: u32,
    ) {
        let nulls = self.words.nulls().filter(|nulls| nulls.null_count() > 0);
        let SortOptions { descending, nulls_first } = self.options;
        let first = u64::from(nulls.is_some() && nulls_first);
        for (position, (packed, word)) in packed.iter_mut().zip(self.words.values()).enumerate() {
            let offset = word.wrapping_sub(self.least) as u64;
            let digit = match nulls {
                Some(nulls) if nulls.is_null(position) => {
                    if nulls_first {
                        0
                    } else {
                        self.span + 1
                    }
                }
                _ => first + if descending { self.span - offset } else { offset },
            };
            *packed = *packed | T::from(digit) << shift;
        }
    }
}

fn pack<T: Copy + From<u64> + Shl<u32, Output = T> + BitOr<Output = T>>(
    keys: &[Digits],
    len: usize,
) -> Vec<T> {
    let mut packed: Vec<T> = (0..len as u64).map(T::from).collect();
    let mut shift = u32::BITS;
    for key in keys.iter().rev().filter(|key| key.bits() > 0) {
        key.add_to(&mut packed, shift);
        shift += key.bits();
    }
    packed
}

impl SortKeys {
    /// Encodes the `keys` of `len` rows in the narrowest form that holds them.
    pub fn new(keys: &[(ArrayRef, SortOptions)], len: usize) -> Result<Self> {
        let values: Vec<_> = keys.iter().map(|(values, _)| canonical(values)).collect();
        let digits =
            values.iter().zip(keys).map(|(values, (_, options))| Digits::new(values, *options));
        let digits = digits.collect::<Option<Vec<_>>>();
        Ok(
            match digits
                .map(|digits| (u32::BITS + digits.iter().map(Digits::bits).sum::<u32>(), digits))
            {
                Some((..=64, digits)) => Self::Narrow(pack(&digits, len)),
                Some((..=128, digits)) => Self::Wide(pack(&digits, len)),
                _ => {
                    let fields = keys.iter().map(|(values, options)| {
                        SortField::new_with_options(values.data_type().clone(), *options)
                    });
                    Self::Bytes(RowConverter::new(fields.collect())?.convert_columns(&values)?)
                }
            },
        )
    }

    /// The positions of the `first` rows in sorted order. Tied rows keep their order.
    pub fn first_positions(
        keys: &[(ArrayRef, SortOptions)],
        len: usize,
        first: usize,
    ) -> Result<Vec<u32>> {
        let mut positions: Vec<u32> = (0..len as u32).collect();
        Self::new(keys, len)?.sort_ends(&mut positions, &mut [0, len as u32], Some([first, 0]));
        Ok(positions)
    }

    /// Sorts the `positions` of each group, which lies between two of `starts`. Ties go by
    /// position. With `ends`, only so many first and last positions of each group are kept.
    pub fn sort_ends(
        &self,
        positions: &mut Vec<u32>,
        starts: &mut [u32],
        ends: Option<[usize; 2]>,
    ) {
        self.sort(positions, starts, ends.unwrap_or([usize::MAX, 0]));
        ends.into_iter().for_each(|ends| keep_ends(positions, starts, ends));
    }

    fn sort(&self, positions: &mut [u32], starts: &[u32], ends: [usize; 2]) {
        fn by_number<T: Copy + Ord + Send + Into<u128>>(
            keys: &[T],
            positions: &mut [u32],
            starts: &[u32],
            ends: [usize; 2],
        ) {
            let mut packed = super::mask::gather(keys, positions);
            sort_groups(&mut packed, starts, ends, T::cmp);
            positions
                .iter_mut()
                .zip(packed)
                .for_each(|(position, packed)| *position = packed.into() as u32);
        }
        match self {
            Self::Narrow(keys) => by_number(keys, positions, starts, ends),
            Self::Wide(keys) => by_number(keys, positions, starts, ends),
            Self::Bytes(rows) => {
                // Most comparisons end within a prefix that is at hand.
                let prefixed = positions.iter().map(|&position| {
                    let bytes = rows.row(position as usize).data();
                    let mut prefix = [0; 16];
                    prefix.iter_mut().zip(bytes).for_each(|(copy, byte)| *copy = *byte);
                    (
                        prefix
                            .as_chunks()
                            .0
                            .iter()
                            .fold([0; 2], |[_, high], half| [high, u64::from_be_bytes(*half)]),
                        position,
                    )
                });
                let mut prefixed: Vec<_> = prefixed.collect();
                let full_key = |position: u32| (rows.row(position as usize), position);
                sort_groups(&mut prefixed, starts, ends, |a, b| {
                    a.0.cmp(&b.0).then_with(|| full_key(a.1).cmp(&full_key(b.1)))
                });
                positions
                    .iter_mut()
                    .zip(prefixed)
                    .for_each(|(position, (_, sorted))| *position = sorted);
            }
        }
    }

    /// Whether the rows at two positions have equal keys.
    pub fn are_equal(&self, a: u32, b: u32) -> bool {
        let (a, b) = (a as usize, b as usize);
        match self {
            Self::Narrow(keys) => (keys[a] ^ keys[b]) >> u32::BITS == 0,
            Self::Wide(keys) => (keys[a] ^ keys[b]) >> u32::BITS == 0,
            Self::Bytes(rows) => rows.row(a) == rows.row(b),
        }
    }
}

/// Sorts each group just enough that its `ends`, so many first and last items, are in order.
fn sort_groups<T: Send>(
    items: &mut [T],
    starts: &[u32],
    ends: [usize; 2],
    compare: impl Fn(&T, &T) -> Ordering + Sync,
) {
    let sort = |part: &mut [T]| {
        if part.len() < MIN_PARALLEL_ROWS {
            part.sort_unstable_by(&compare)
        } else {
            part.par_sort_unstable_by(&compare)
        }
    };
    for span in starts.windows(2) {
        let group = &mut items[span[0] as usize..span[1] as usize];
        let [first, last] = ends;
        if first.saturating_add(last) >= group.len() {
            sort(group);
            continue;
        }
        let middle = group.len() - first - last;
        if first > 0 {
            sort(group.select_nth_unstable_by(first, &compare).0);
        }
        if last > 0 {
            sort(group[first..].select_nth_unstable_by(middle - 1, &compare).2);
        }
    }
}

/// Keeps so many first and last positions of each group, and moves `starts` to match.
pub fn keep_ends(positions: &mut Vec<u32>, starts: &mut [u32], [first, last]: [usize; 2]) {
    let mut kept = Vec::new();
    let mut start = 0;
    for end in &mut starts[1..] {
        let (firsts, rest) =
            positions[start..*end as usize].split_at(first.min(*end as usize - start));
        kept.extend(firsts.iter().chain(&rest[rest.len().saturating_sub(last)..]));
        start = std::mem::replace(end, kept.len() as u32) as usize;
    }
    *positions = kept;
}

/// A number for each row, which two rows share just if all their keys are equal. It gives `None` if
/// that takes more than 63 bits.
pub fn numbers(keys: &[Int64Array], len: usize) -> Option<Vec<i64>> {
    let mut numbers = vec![0u64; len];
    let mut shift = 0;
    for key in keys {
        let digits = Digits::new(key, SortOptions::default())
            .filter(|digits| shift + digits.bits() < u64::BITS)?;
        digits.add_to(&mut numbers, shift);
        shift += digits.bits();
    }
    Some(numbers.into_iter().map(|number| number as i64).collect())
}

/// Sorts positions by their `ids`, which are below `count`, with a stable counting sort. It gives
/// the positions, and where those of each id start.
pub fn by_group(ids: &[u32], count: usize) -> (Vec<u32>, Vec<u32>) {
    let mut starts = vec![0; count + 1];
    if ids.is_sorted() {
        ids.iter().zip(1..).for_each(|(&id, end)| starts[id as usize + 1] = end);
        (1..=count).for_each(|id| starts[id] = starts[id].max(starts[id - 1]));
        return ((0..ids.len() as u32).collect(), starts);
    }
    ids.iter().for_each(|&id| starts[id as usize + 1] += 1);
    (1..=count).for_each(|id| starts[id] += starts[id - 1]);
    let mut positions = vec![0; ids.len()];
    let mut next = starts.clone();
    for (&id, position) in ids.iter().zip(0..) {
        positions[next[id as usize] as usize] = position;
        next[id as usize] += 1;
    }
    (positions, starts)
}
