//! One running sum for each slot.

use dbo_common::error::{Error, Result};
use multiversion::multiversion;

use super::double_double::DoubleDouble;
use super::mask;

/// The sums of one total, in the cheapest type that can hold them.
#[derive(Clone, Debug)]
pub enum Sums {
    /// These are used only where the ranges of the values prove that 64 bits suffice.
    Narrow(Vec<i64>),
    Wide(Vec<i128>),
    Float(Vec<f64>),
    /// Sums of products, for statistics such as the variance.
    Precise(Vec<DoubleDouble>),
}

impl Sums {
    /// Empty sums of a kind that is wide enough to absorb any number of sums of this kind.
    pub fn widened(&self) -> Self {
        match self {
            Self::Narrow(_) | Self::Wide(_) => Self::Wide(Vec::new()),
            Self::Float(_) => Self::Float(Vec::new()),
            Self::Precise(_) => Self::Precise(Vec::new()),
        }
    }

    pub fn resize(&mut self, slots: usize) {
        match self {
            Self::Narrow(sums) => sums.resize(slots, 0),
            Self::Wide(sums) => sums.resize(slots, 0),
            Self::Float(sums) => sums.resize(slots, 0.0),
            Self::Precise(sums) => sums.resize(slots, DoubleDouble::default()),
        }
    }

    #[inline]
    pub fn approximate(&self, slot: usize) -> f64 {
        match self {
            Self::Narrow(sums) => sums[slot] as f64,
            // Converting 64 bits is one instruction, and converting 128 is a call.
            Self::Wide(sums) => {
                i64::try_from(sums[slot]).map_or_else(|_| sums[slot] as f64, |sum| sum as f64)
            }
            Self::Float(sums) => sums[slot],
            Self::Precise(sums) => sums[slot].high,
        }
    }

    /// Adds the sums of `other` at `sources` to `slots`, and gives the added sums as doubles, which
    /// are multiplied by `step` unless they are [`Self::Float`]. `self` must be of the
    /// [`Self::widened`] kind of `other`.
    pub fn absorb(
        &mut self,
        slots: &[u32],
        other: &Self,
        sources: &[u32],
        step: f64,
    ) -> Result<Vec<f64>> {
        let slots = slots.iter().map(|&slot| slot as usize);
        Ok(match (self, other) {
            (Self::Wide(sums), Self::Narrow(other)) => {
                // It would take 2^64 of these to overflow.
                let added = mask::gather(other, sources);
                slots.zip(&added).for_each(|(slot, &value)| sums[slot] += i128::from(value));
                added.into_iter().map(|value| value as f64 * step).collect()
            }
            (Self::Wide(sums), Self::Wide(other)) => {
                let added = mask::gather(other, sources);
                slots
                    .zip(&added)
                    .try_for_each(|(slot, &value)| add_checked(&mut sums[slot], value))?;
                added.into_iter().map(|value| value as f64 * step).collect()
            }
            (Self::Float(sums), Self::Float(other)) => {
                let added = mask::gather(other, sources);
                slots.zip(&added).for_each(|(slot, value)| sums[slot] += value);
                added
            }
            (Self::Precise(sums), Self::Precise(other)) => {
                let added = mask::gather(other, sources);
                slots.zip(&added).for_each(|(slot, &value)| sums[slot] += value);
                added.into_iter().map(|value| value.high * step).collect()
            }
            _ => unreachable!("sums are only added to their widened kind"),
        })
    }

    /// Adds the sum of many words to a slot. Float sums take the bits of a double.
    pub fn add_sum(&mut self, slot: usize, sum: i128) {
        match self {
            Self::Narrow(sums) => sums[slot] += sum as i64,
            Self::Wide(sums) => sums[slot] += sum,
            Self::Float(sums) => sums[slot] += f64::from_bits(sum as u64),
            Self::Precise(_) => unreachable!("no sum of products is recorded"),
        }
    }

    /// Adds each word to its slot, or all to the first if there are no slots. Float sums take the
    /// words of doubles.
    pub fn add_words(&mut self, slots: Option<&[i64]>, words: &[i64]) {
        match self {
            Self::Narrow(sums) => add_narrow(sums, slots, words, |word| word),
            Self::Wide(sums) => add(sums, slots, words, i128::from),
            Self::Float(sums) => add(sums, slots, words, dbo_storage::float_from_word),
            Self::Precise(_) => unreachable!("precise sums are of products"),
        }
    }

    /// Adds the product of each two numbers, without rounding it.
    pub fn add_products(&mut self, slots: Option<&[i64]>, a: &[f64], b: &[f64]) {
        #[multiversion(targets("x86_64+avx2+fma"))]
        fn add(sums: &mut [DoubleDouble], slots: Option<&[i64]>, a: &[f64], b: &[f64]) {
            let products = a.iter().zip(b).map(|(&a, &b)| DoubleDouble::product(a, b));
            match slots {
                Some(slots) => {
                    for (product, &slot) in products.zip(slots) {
                        sums[slot as usize] += product;
                    }
                }
                None => {
                    let mut sum = DoubleDouble::default();
                    for product in products {
                        sum += product;
                    }
                    sums[0] += sum;
                }
            }
        }
        let Self::Precise(sums) = self else { unreachable!("sums of products are precise") };
        add(sums, slots, a, b);
    }

    /// Adds 1 for each of `len` tuples, or for each of them that passes the mask.
    pub fn count(&mut self, slots: Option<&[i64]>, mask: Option<&[u8]>, len: usize) {
        let Self::Narrow(counts) = self else { unreachable!("counts are narrow") };
        match (slots, mask) {
            (None, _) => counts[0] += mask.map_or(len, mask::count) as i64,
            (Some(slots), None) => add_narrow(counts, Some(slots), slots, |_| 1),
            (Some(slots), Some(mask)) => {
                slots
                    .iter()
                    .zip(mask)
                    .for_each(|(&slot, &passes)| counts[slot as usize] += i64::from(passes));
            }
        }
    }

    pub fn add_decimals(
        &mut self,
        slots: Option<&[i64]>,
        values: impl Iterator<Item = i128>,
    ) -> Result<()> {
        let Self::Wide(sums) = self else { unreachable!("sums of wide decimals are wide") };
        values.enumerate().try_for_each(|(tuple, value)| {
            add_checked(&mut sums[slots.map_or(0, |slots| slots[tuple] as usize)], value)
        })
    }
}

/// With few slots, one tuple after another would wait for the store to the same one. It is faster
/// to keep them all in registers, and to offer every tuple to each.
fn add_narrow(sums: &mut [i64], slots: Option<&[i64]>, words: &[i64], value: impl Fn(i64) -> i64) {
    #[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
    fn in_registers<const SLOTS: usize>(
        sums: &mut [i64],
        slots: &[i64],
        words: &[i64],
        value: impl Fn(i64) -> i64,
    ) {
        let mut added = [0; SLOTS];
        for (&slot, &word) in slots.iter().zip(words) {
            for (candidate, sum) in added.iter_mut().enumerate() {
                *sum += if slot == candidate as i64 { value(word) } else { 0 };
            }
        }
        sums.iter_mut().zip(added).for_each(|(sum, added)| *sum += added);
    }
    match (slots, sums.len()) {
        (Some(slots), ..=4) => in_registers::<4>(sums, slots, words, value),
        (Some(slots), ..=8) => in_registers::<8>(sums, slots, words, value),
        _ => add(sums, slots, words, value),
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn add<T: Copy + std::ops::AddAssign>(
    sums: &mut [T],
    slots: Option<&[i64]>,
    words: &[i64],
    value: impl Fn(i64) -> T,
) {
    match slots {
        Some(slots) => {
            for (&slot, &word) in slots.iter().zip(words) {
                sums[slot as usize] += value(word);
            }
        }
        None => {
            let mut sum = sums[0];
            words.iter().for_each(|&word| sum += value(word));
            sums[0] = sum;
        }
    }
}

#[inline]
fn add_checked(sum: &mut i128, value: i128) -> Result<()> {
    let overflow = || Error::Execution("overflow: a sum has more than 38 digits".into());
    *sum = sum.checked_add(value).ok_or_else(overflow)?;
    Ok(())
}
