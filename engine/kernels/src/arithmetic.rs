//! Arithmetic on words. The caller has proved from their ranges that nothing overflows.

use multiversion::multiversion;

use super::mask::WordRange;
use super::vector::Vector;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    /// Both factors fit 32 bits, for which AVX2 needs one instruction instead of seven.
    MultiplyNarrow,
}

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Vector(&'a [i64]),
    Constant(i64),
}

impl Operation {
    /// The fastest form of the operation for these operands and the range of its result, unless
    /// that could overflow.
    pub fn prove(self, a: WordRange, b: WordRange) -> Option<(Self, WordRange)> {
        let corners = [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)];
        let results = corners.map(|(a, b)| match self {
            Self::Add => i128::from(a) + i128::from(b),
            Self::Subtract => i128::from(a) - i128::from(b),
            Self::Multiply | Self::MultiplyNarrow => i128::from(a) * i128::from(b),
        });
        let range = WordRange::checked(*results.iter().min()?, *results.iter().max()?)?;
        let is_narrow = self == Self::Multiply && a.hull(b).magnitude() <= i32::MAX as u64;
        Some((if is_narrow { Self::MultiplyNarrow } else { self }, range))
    }

    pub fn apply(self, a: Operand, b: Operand, len: usize) -> Vector {
        match self {
            Self::Add => combine(a, b, len, i64::wrapping_add),
            Self::Subtract => combine(a, b, len, i64::wrapping_sub),
            Self::Multiply => combine(a, b, len, i64::wrapping_mul),
            Self::MultiplyNarrow => {
                combine(a, b, len, |a, b| i64::from(a as i32) * i64::from(b as i32))
            }
        }
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn combine(a: Operand, b: Operand, len: usize, operate: impl Fn(i64, i64) -> i64) -> Vector {
    let mut results = Vector::unset(len);
    match (a, b) {
        (Operand::Vector(a), Operand::Vector(b)) => {
            for (result, (&a, &b)) in results.iter_mut().zip(a.iter().zip(b)) {
                *result = operate(a, b);
            }
        }
        (Operand::Vector(a), Operand::Constant(b)) => {
            results.iter_mut().zip(a).for_each(|(result, &a)| *result = operate(a, b));
        }
        (Operand::Constant(a), Operand::Vector(b)) => {
            results.iter_mut().zip(b).for_each(|(result, &b)| *result = operate(a, b));
        }
        (Operand::Constant(a), Operand::Constant(b)) => results.fill(operate(a, b)),
    }
    results
}

/// Overwrites the results with `chosen` where the mask passes.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn choose<T: Copy>(mask: &[u8], chosen: &[T], results: &mut [T]) {
    for (result, (&passes, &chosen)) in results.iter_mut().zip(mask.iter().zip(chosen)) {
        *result = std::hint::select_unpredictable(passes != 0, chosen, *result);
    }
}

/// Overwrites the values where the mask does not pass.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn replace_unless<T: Copy>(mask: &[u8], values: &mut [T], replacement: T) {
    for (value, &passes) in values.iter_mut().zip(mask) {
        *value = std::hint::select_unpredictable(passes != 0, *value, replacement);
    }
}

/// Adds one digit to numbers of mixed radix: `place_value` times each word's offset from `low`.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn add_digit(numbers: &mut [i64], words: &[i64], low: i64, place_value: i64) {
    for (number, word) in numbers.iter_mut().zip(words) {
        *number += word.wrapping_sub(low) * place_value;
    }
}
