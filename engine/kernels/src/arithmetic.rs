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
    /// Divides by a positive constant, and rounds down.
    FloorDivide,
}

/// A quotient that is smaller than this is off by less than a half when it is computed in doubles.
const MAX_QUOTIENT: u64 = 1 << 48;

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Vector(&'a [i64]),
    Constant(i64),
}

impl Operation {
    /// The fastest form of the operation for these operands and the range of its result, unless
    /// that could overflow.
    pub fn prove(self, a: WordRange, b: WordRange) -> Option<(Self, WordRange)> {
        if self == Self::FloorDivide {
            let divisor = Some(b.low).filter(|&divisor| divisor > 0 && divisor == b.high)?;
            let range =
                WordRange { low: a.low.div_euclid(divisor), high: a.high.div_euclid(divisor) };
            return (range.magnitude() < MAX_QUOTIENT).then_some((self, range));
        }
        let corners = [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)];
        let results = corners.map(|(a, b)| match self {
            Self::Add => i128::from(a) + i128::from(b),
            Self::Subtract => i128::from(a) - i128::from(b),
            _ => i128::from(a) * i128::from(b),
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
            Self::FloorDivide => combine(a, b, len, floor_divide),
        }
    }
}

/// Processors divide integers one at a time, but multiply doubles in vectors. The reciprocal of a
/// constant divisor is computed once for a loop.
#[inline(always)]
fn floor_divide(dividend: i64, divisor: i64) -> i64 {
    /// Adding this leaves a double's nearest integer in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let rounded = dividend as f64 * (divisor as f64).recip() + ROUNDER;
    let nearest = rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i64;
    nearest - i64::from(dividend.wrapping_sub(nearest.wrapping_mul(divisor)) < 0)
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

#[cfg(test)]
mod tests {
    use super::floor_divide;

    #[test]
    fn dividing_in_doubles_is_exact_around_every_multiple() {
        for divisor in [60, 86_400_000_000, 86_400_000_000_000] {
            let largest = (i64::MAX / divisor - 1).min(1 << 47);
            for quotient in [0, 1, -1, 19_723, -719_162, largest, -largest] {
                let Some(multiple) = quotient.checked_mul(divisor) else { continue };
                for dividend in [-1, 0, 1, divisor / 2].map(|offset| multiple + offset) {
                    assert_eq!(floor_divide(dividend, divisor), dividend.div_euclid(divisor));
                }
            }
        }
    }
}
