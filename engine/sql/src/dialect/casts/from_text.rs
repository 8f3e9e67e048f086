//! Reading text as a number, a truth value, a date or a time, by DuckDB's rules.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int64Array, IntervalMonthDayNanoArray,
};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, IntervalMonthDayNano};
use chrono::{Datelike, NaiveDate, NaiveTime, Offset, TimeDelta, TimeZone};
use dbo_common::error::Result;
use dbo_kernels::canonical::NANOSECONDS_PER_DAY;
use dbo_storage::words_to_array;

use super::{INTERVAL, nanoseconds_per};

const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;

pub(super) fn can_read(to: &DataType) -> bool {
    use DataType::*;
    to.is_integer()
        || matches!(
            to,
            Boolean
                | Float32
                | Float64
                | Decimal128(_, 0..)
                | Date32
                | Timestamp(..)
                | Time64(_)
                | &INTERVAL
        )
}

/// Reads `texts` as values of the type `to`. A text that is no such value gives NULL.
pub(super) fn read(texts: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let texts = cast(texts, &DataType::Utf8View)?;
    let texts = texts.as_string_view().iter();
    let trimmed = texts.clone().map(|text| text.map(str::trim_ascii));
    Ok(match *to {
        DataType::Boolean => Arc::new(BooleanArray::from_iter(texts.map(|text| truth(text?)))),
        DataType::Float64 => {
            Arc::new(Float64Array::from_iter(trimmed.map(|text| float::<f64>(text?))))
        }
        DataType::Float32 => {
            Arc::new(Float32Array::from_iter(trimmed.map(|text| float::<f32>(text?))))
        }
        DataType::Decimal128(digits, scale) => {
            let values =
                Decimal128Array::from_iter(trimmed.map(|text| decimal(text?, scale.into())));
            Arc::new(values.null_if_overflow_precision(digits).with_data_type(to.clone()))
        }
        DataType::Date32 => Arc::new(Date32Array::from_iter(
            trimmed.map(|text| Some(Moment::read(text?)?.date.to_epoch_days())),
        )),
        DataType::Timestamp(unit, ref zone) => {
            let tick = nanoseconds_per(unit);
            let zone = zone.as_deref().map(Tz::from_str).transpose()?;
            words_to_array(
                &trimmed.map(|text| Moment::read(text?)?.ticks(tick, zone)).collect(),
                to,
            )?
        }
        DataType::Time64(unit) => {
            let ticks = trimmed.map(|text| Some(time_of_day(text?)? / nanoseconds_per(unit)));
            words_to_array(&Int64Array::from_iter(ticks), to)?
        }
        INTERVAL => {
            Arc::new(IntervalMonthDayNanoArray::from_iter(trimmed.map(|text| interval(text?))))
        }
        _ => {
            let whole = Decimal128Array::from_iter(trimmed.map(|text| integer(text?)));
            cast(&whole.with_precision_and_scale(DECIMAL128_MAX_PRECISION, 0)?, to)?
        }
    })
}

/// The year of the date with which `text` starts.
pub(in crate::dialect) fn year_of(text: &str) -> Option<i32> {
    Some(Moment::read(text.trim_ascii())?.date.year())
}

fn truth(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["true", "t", "yes", "y", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

/// A number without the underscores between its digits, or `None` if one stands anywhere else.
fn without_underscores(text: &str) -> Option<Cow<'_, str>> {
    if !text.contains('_') {
        return Some(text.into());
    }
    let is_digit = |letter: Option<char>| letter.is_some_and(|letter| letter.is_ascii_digit());
    let is_between = |(at, _)| {
        is_digit(text[..at].chars().next_back()) && is_digit(text[at + 1..].chars().next())
    };
    text.match_indices('_').all(is_between).then(|| text.replace('_', "").into())
}

fn float<T: FromStr>(text: &str) -> Option<T> {
    without_underscores(text)?.parse().ok()
}

fn integer(text: &str) -> Option<i128> {
    let in_base = |digits: &str, base| u64::from_str_radix(digits, base).ok().map(i128::from);
    match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => in_base(digits, 16),
        Some(("0b" | "0B", digits)) => in_base(digits, 2),
        _ => text.parse::<i64>().ok().map(i128::from).or_else(|| decimal(text, 0)),
    }
}

/// The digits of a number with `scale` places. A half is rounded away from zero.
fn decimal(text: &str, scale: i64) -> Option<i128> {
    let text = without_underscores(text)?;
    let (number, exponent) = match text.split_once(['e', 'E']) {
        Some((number, exponent)) => (number, exponent.parse::<i32>().ok()?),
        None => (&*text, 0),
    };
    let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    let len = (whole.len() + fraction.len()) as i64;
    if len == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent) + scale;
    let mut value: i128 = 0;
    for (digit, place) in digits.zip(0..=kept) {
        value = match place == kept {
            true => value.checked_add((digit >= b'5').into())?,
            false => value.checked_mul(10)?.checked_add((digit - b'0').into())?,
        };
    }
    if value != 0 && kept > len {
        value = value.checked_mul(10i128.checked_pow((kept - len).try_into().ok()?)?)?;
    }
    Some(if number.starts_with('-') { -value } else { value })
}

/// Takes from 1 to `most` digits off the front of `text`.
fn take_number(text: &mut &str, most: usize) -> Option<i64> {
    let len = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(len);
    *text = rest;
    digits.parse().ok()
}

fn take_prefix(text: &mut &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

/// Takes `H:M[:S[.fraction]]` off the front of `text`, and gives its nanoseconds.
fn take_clock(text: &mut &str) -> Option<i64> {
    let hours = take_number(text, 6)?;
    let sixtieths = |text: &mut &str| take_number(text, 2).filter(|number| *number < 60);
    let minutes = take_prefix(text, ":").then(|| sixtieths(text))??;
    let seconds = if take_prefix(text, ":") { sixtieths(text)? } else { 0 };
    let mut fraction = 0;
    if take_prefix(text, ".") {
        let before = text.len();
        fraction = take_number(text, 9).unwrap_or(0);
        fraction *= 10i64.pow(9 - (before - text.len()) as u32);
        *text = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    }
    Some(((hours * 60 + minutes) * 60 + seconds) * NANOSECONDS_PER_SECOND + fraction)
}

fn time_of_day(text: &str) -> Option<i64> {
    let mut rest = text;
    match take_clock(&mut rest) {
        Some(clock) => Zone::read(rest).map(|_| clock),
        None => Moment::read(text).map(|moment| moment.clock),
    }
    .filter(|clock| *clock < NANOSECONDS_PER_DAY)
}

/// Reads an interval: a number of seconds, or units such as `2 days` and then perhaps a clock such
/// as `-03:00:00`.
fn interval(text: &str) -> Option<IntervalMonthDayNano> {
    if let Some(nanoseconds) = decimal(text, 9) {
        return Some(IntervalMonthDayNano::new(0, 0, nanoseconds.try_into().ok()?));
    } else if !text.contains(':') {
        return parse_interval_month_day_nano(text).ok().filter(|_| !text.is_empty());
    }
    let (units, mut clock) = text.rsplit_once(' ').unwrap_or(("0 days", text));
    let sign = if take_prefix(&mut clock, "-") { -1 } else { 1 };
    let nanoseconds = take_clock(&mut clock).filter(|_| clock.is_empty())?;
    parse_interval_month_day_nano(units).ok()?.checked_add(IntervalMonthDayNano::new(
        0,
        0,
        sign * nanoseconds,
    ))
}

#[derive(Clone, Copy)]
enum Zone {
    Unsaid,
    /// The zone is so many seconds ahead of UTC.
    Offset(i64),
    Named(Tz),
}

impl Zone {
    /// Reads all that follows a clock.
    fn read(mut text: &str) -> Option<Self> {
        if let Some(name) =
            text.strip_prefix(' ').filter(|name| name.starts_with(char::is_alphabetic))
        {
            return name.parse().ok().map(Self::Named);
        }
        text = text.trim_start();
        let sign = match text {
            "" => return Some(Self::Unsaid),
            "Z" => return Some(Self::Offset(0)),
            _ if text.starts_with('+') => 1,
            _ => text.starts_with('-').then_some(-1)?,
        };
        text = &text[1..];
        let mut seconds = take_number(&mut text, 2)? * 3600;
        for per_unit in [60, 1] {
            take_prefix(&mut text, ":");
            seconds += take_number(&mut text, 2).unwrap_or(0) * per_unit;
        }
        text.is_empty().then_some(Self::Offset(sign * seconds))
    }
}

/// A date, with any time and zone that were written after it.
struct Moment {
    date: NaiveDate,
    /// The time of day, in nanoseconds since midnight.
    clock: i64,
    zone: Zone,
}

impl Moment {
    fn read(mut text: &str) -> Option<Self> {
        let midnight = |date| Self { date, clock: 0, zone: Zone::Unsaid };
        if text.eq_ignore_ascii_case("epoch") {
            return NaiveDate::from_epoch_days(0).map(midnight);
        }
        let sign = if take_prefix(&mut text, "-") { -1 } else { 1 };
        let mut year = sign * take_number(&mut text, 6)?;
        let separator =
            ["-", "/", " ", "\\"].into_iter().find(|separator| text.starts_with(separator))?;
        let mut part = || take_prefix(&mut text, separator).then(|| take_number(&mut text, 2))?;
        let (month, day) = (part()?, part()?);
        if take_prefix(&mut text, " (BC)") {
            year = 1 - year;
        }
        let date = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?;
        if text.is_empty() {
            return Some(midnight(date));
        }
        text = text.strip_prefix(['T', ' '])?.trim_start();
        let clock = take_clock(&mut text).filter(|clock| *clock <= NANOSECONDS_PER_DAY)?;
        Some(Self { date, clock, zone: Zone::read(text)? })
    }

    /// The time since 1970, in ticks of so many `nanoseconds`. A type with no zone takes the clock
    /// as it was written, and a zoned type takes its own zone for a text that has none.
    fn ticks(&self, nanoseconds: i64, own_zone: Option<Tz>) -> Option<i64> {
        let seconds_ahead = match (own_zone, self.zone) {
            (None, _) => 0,
            (_, Zone::Offset(seconds)) => seconds,
            (_, Zone::Named(zone)) | (Some(zone), Zone::Unsaid) => {
                let local = self
                    .date
                    .and_time(NaiveTime::MIN)
                    .checked_add_signed(TimeDelta::nanoseconds(self.clock))?;
                // A time that the change to summer time skips has the offset of the day before.
                let offset = zone.offset_from_local_datetime(&local).latest();
                let day_before =
                    || {
                        Some(zone.offset_from_utc_datetime(
                            &local.checked_sub_signed(TimeDelta::days(1))?,
                        ))
                    };
                offset.or_else(day_before)?.fix().local_minus_utc().into()
            }
        };
        let whole_days = i128::from(self.date.to_epoch_days()) * i128::from(NANOSECONDS_PER_DAY);
        let all = whole_days + i128::from(self.clock - seconds_ahead * NANOSECONDS_PER_SECOND);
        all.div_euclid(nanoseconds.into()).try_into().ok()
    }
}
