//! Numbers as people write them.

use std::borrow::Cow;

/// The most digits that are kept exactly.
pub(super) const MAX_EXACT_DIGITS: u32 = 38;
/// After a plus sign, this many digits are taken for a telephone number.
const TELEPHONE_DIGITS: u32 = 8;

#[derive(Clone, Copy, Default)]
pub(super) struct Number {
    /// All its digits as an integer, with the sign, unless they are too many.
    pub digits: i128,
    /// The digits before the decimal mark, without leading zeros, and those after it.
    pub whole: u32,
    pub scale: u32,
    pub significant: u32,
    /// Whether it has an exponent, or is infinite or NaN.
    pub is_floating: bool,
    pub is_grouped: bool,
    /// Whether it would lose something as a number, as `02139` would.
    pub is_code: bool,
}

impl Number {
    /// Whether it is a whole number that a double would change.
    pub fn outgrows_doubles(self) -> bool {
        let is_large =
            !self.is_floating && self.scale == 0 && (16..=MAX_EXACT_DIGITS).contains(&self.whole);
        is_large && (self.digits as f64).to_string() != self.digits.to_string()
    }
}

/// The fast path for most numbers: up to 18 plain digits, with exactly `scale` of them after the
/// `mark`. Returns the digits as an integer.
#[inline]
pub(super) fn parse_plain(text: &str, mark: u8, scale: u32) -> Option<i64> {
    let (is_negative, bytes) =
        text.as_bytes().strip_prefix(b"-").map_or((false, text.as_bytes()), |rest| (true, rest));
    let (whole, fraction) = match scale {
        0 => (bytes, &[][..]),
        _ => bytes
            .split_at_checked(bytes.len().checked_sub(scale as usize + 1)?)
            .and_then(|(whole, rest)| Some((whole, rest.strip_prefix(&[mark])?)))?,
    };
    if matches!(whole, [] | [b'0', _, ..]) || whole.len() + fraction.len() > 18 {
        return None;
    }
    let mut digits = 0i64;
    let mut largest = 0;
    for part in [whole, fraction] {
        for digit in part.iter().map(|byte| byte.wrapping_sub(b'0')) {
            digits = digits.wrapping_mul(10).wrapping_add(digit.into());
            largest = largest.max(digit);
        }
    }
    (largest < 10).then_some(if is_negative { digits.wrapping_neg() } else { digits })
}

fn group_mark(mark: u8) -> char {
    if mark == b'.' { ',' } else { '.' }
}

/// Replaces the true minus sign that spreadsheets write, and the fixed blanks that some languages
/// put between thousands. Returns `None` if another character is not ASCII.
fn in_ascii(text: &str, mark: u8) -> Option<String> {
    let plain = |character: char| match character {
        '\u{2212}' => Some('-'),
        '\u{a0}' | '\u{202f}' => Some(group_mark(mark)),
        _ => character.is_ascii().then_some(character),
    };
    text.chars().map(plain).collect()
}

/// Parses a number. `mark` is the decimal mark, `.` or `,`, and the other of the two may group
/// thousands.
pub(super) fn parse(text: &str, mark: u8) -> Option<Number> {
    if !text.is_ascii() {
        // A fixed blank cannot be a decimal mark, so grouping by blanks is not ambiguous.
        return parse(&in_ascii(text, mark)?, mark).map(|number| Number {
            is_grouped: number.is_grouped && text.contains(group_mark(mark)),
            ..number
        });
    }
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if ["inf", "infinity", "nan"].iter().any(|word| unsigned.eq_ignore_ascii_case(word)) {
        return Some(Number { is_floating: true, ..Number::default() });
    }
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (mantissa, exponent) = unsigned
        .split_once(['e', 'E'])
        .map_or((unsigned, None), |(mantissa, exponent)| (mantissa, Some(exponent)));
    // No double has an exponent past 308, but identifiers such as 12E4567 do.
    if exponent.is_some_and(|exponent| {
        !exponent.parse::<i32>().is_ok_and(|power| (-324..=308).contains(&power))
    }) {
        return None;
    }
    let (whole, fraction) = mantissa.split_once(char::from(mark)).unwrap_or((mantissa, ""));
    let mut groups = whole.split(group_mark(mark));
    let first = groups.next()?;
    let is_grouped = first.len() < whole.len();
    let is_valid = is_digits(first)
        && is_digits(fraction)
        && whole.len() + fraction.len() > 0
        && (!is_grouped || (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && is_digits(group));
    if !is_valid {
        return None;
    }
    let mut number = Number {
        scale: fraction.len() as u32,
        is_floating: exponent.is_some(),
        is_grouped,
        ..Number::default()
    };
    for digit in mantissa.bytes().filter(u8::is_ascii_digit) {
        number.digits = number.digits.wrapping_mul(10).wrapping_add((digit - b'0').into());
        number.significant += u32::from(number.significant > 0 || digit != b'0');
    }
    number.whole = number.significant.saturating_sub(number.scale);
    number.is_code = first.len() > 1 && first.starts_with('0')
        || text.starts_with('+') && whole == unsigned && number.whole >= TELEPHONE_DIGITS;
    if text.starts_with('-') {
        number.digits = number.digits.wrapping_neg();
    }
    Some(number)
}

/// Rewrites a text that [`parse`] takes in ASCII, with a decimal point and without marks between
/// thousands.
pub(super) fn plain(text: &str, mark: u8) -> Option<Cow<'_, str>> {
    Some(match text.contains(',') || mark == b',' || !text.is_ascii() {
        true => in_ascii(text, mark)?.replace(group_mark(mark), "").replace(',', ".").into(),
        false => text.into(),
    })
}

/// The nearest double to a text that [`parse`] takes.
pub(super) fn parse_double(text: &str, mark: u8) -> Option<f64> {
    plain(text, mark)?.parse().ok()
}
