//! The values of dimensions, and the keys by which they are compared.

use std::sync::Arc;

pub trait Value {
    type Key: Ord + Clone + Send + Sync;

    /// Makes a key that orders as the values do, with a missing value last. `is_reversed` turns
    /// that whole order round.
    fn ordered(&self, is_reversed: bool) -> Self::Key;

    fn is_missing(&self) -> bool {
        false
    }

    /// Makes a key of which less is better. A missing value is the worst in both directions.
    fn key(&self, is_more_better: bool) -> Self::Key {
        self.ordered(is_more_better && !self.is_missing())
    }
}

impl Value for i64 {
    type Key = i64;

    fn ordered(&self, is_reversed: bool) -> i64 {
        if is_reversed { !self } else { *self }
    }
}

impl Value for f64 {
    type Key = i64;

    fn ordered(&self, is_reversed: bool) -> i64 {
        // Adding zero turns -0.0 into 0.0.
        let bits = (self + 0.0).to_bits() as i64;
        if self.is_nan() { i64::MAX } else { bits ^ (bits >> 63 & i64::MAX) }.ordered(is_reversed)
    }

    fn is_missing(&self) -> bool {
        self.is_nan()
    }
}

/// A number of any precision, a text, or nothing. Numbers come before texts.
///
/// It is held as bytes that order as the values do. No value's bytes are a prefix of another's.
#[derive(Clone, Debug, PartialEq)]
pub struct Scalar(Vec<u8>);

/// The first byte of a [`Scalar`], which orders the kinds of value.
#[repr(u8)]
enum Class {
    MinusInfinity = 1,
    Negative,
    Zero,
    Positive,
    Infinity,
    Text,
}

impl Scalar {
    pub const NULL: Self = Self(Vec::new());

    pub fn text(text: &str) -> Self {
        // UTF-8 has no byte 255, so adding 1 to each byte frees 0 to end the text.
        Self(
            [Class::Text as u8]
                .into_iter()
                .chain(text.bytes().map(|byte| byte + 1))
                .chain([0])
                .collect(),
        )
    }

    /// Parses a text such as `-12.5`, `1e30`, `inf` or `NaN`, and keeps every digit.
    pub fn number(text: &str) -> Option<Self> {
        let is_negative = text.starts_with('-');
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        if unsigned.starts_with(char::is_alphabetic) {
            let class = if is_negative { Class::MinusInfinity } else { Class::Infinity };
            return Some(if text.parse::<f64>().ok()?.is_nan() {
                Self::NULL
            } else {
                Self(vec![class as u8])
            });
        }
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        let exponent = exponent.parse::<i32>().ok()?;
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let from_first = digits.trim_start_matches('0');
        if from_first.is_empty() {
            return Some(Self(vec![Class::Zero as u8]));
        }
        let magnitude = i64::from(exponent) + from_first.len() as i64 - fraction.len() as i64;
        let magnitude = (i32::try_from(magnitude).ok()? ^ i32::MIN).to_be_bytes();
        let pairs = from_first.trim_end_matches('0').as_bytes().chunks(2);
        let pairs = pairs
            .map(|pair| 1 + 10 * (pair[0] - b'0') + pair.get(1).map_or(0, |digit| digit - b'0'));
        let (class, inversion) =
            if is_negative { (Class::Negative, u8::MAX) } else { (Class::Positive, 0) };
        let size = magnitude.into_iter().chain(pairs).chain([0]).map(|byte| byte ^ inversion);
        Some(Self([class as u8].into_iter().chain(size).collect()))
    }
}

impl Value for Scalar {
    /// A key is the first 16 bytes, and any that are left.
    type Key = (u128, Option<Arc<[u8]>>);

    fn ordered(&self, is_reversed: bool) -> Self::Key {
        let inversion = if is_reversed { u8::MAX } else { 0 };
        let mut bytes = self.0.iter().map(|&byte| byte ^ inversion);
        let first = std::array::from_fn(|_| bytes.next().unwrap_or(!inversion));
        (u128::from_be_bytes(first), (bytes.len() > 0).then(|| bytes.collect()))
    }

    fn is_missing(&self) -> bool {
        self.0.is_empty()
    }
}
