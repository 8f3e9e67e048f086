//! Dates and times as people write them.

use arrow::datatypes::TimeUnit;
use chrono::format::{Parsed, StrftimeItems};
use chrono::{Month, NaiveDate, NaiveTime, Timelike};

pub(super) const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;
pub(super) const SECONDS_PER_DAY: i64 = 86_400;

/// How to read a date that starts with two small numbers. Any other date shows its own order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Only dates that show their own order are taken.
    Evident,
    MonthFirst,
    DayFirst,
    /// Dates are read as the user's format says.
    Given,
}

#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// The days since 1970.
    pub days: i32,
    /// The nanoseconds since midnight, if there is a time of day.
    pub nanoseconds: Option<i64>,
    /// The seconds east of UTC, if it has a zone.
    pub offset: Option<i32>,
}

impl Moment {
    /// The nanoseconds since 1970, in UTC if the moment has a zone.
    pub fn epoch_nanoseconds(self) -> i128 {
        let seconds = i64::from(self.days) * SECONDS_PER_DAY - i64::from(self.offset.unwrap_or(0));
        i128::from(seconds) * i128::from(NANOSECONDS_PER_SECOND)
            + i128::from(self.nanoseconds.unwrap_or(0))
    }
}

/// The range and the precision that the times of a column need of their unit.
#[derive(Clone, Copy, Default)]
pub(in crate::read) struct Precision {
    has_nanoseconds: bool,
    /// Whether some time lies outside the years 1677 to 2262, which are all that nanoseconds span.
    is_far: bool,
}

impl Precision {
    /// Takes a time, in nanoseconds since 1970 or since midnight.
    pub fn add(&mut self, nanoseconds: i128) {
        self.has_nanoseconds |= nanoseconds % 1000 != 0;
        self.is_far |= i64::try_from(nanoseconds).is_err();
    }

    pub fn merge(&mut self, other: Self) {
        self.has_nanoseconds |= other.has_nanoseconds;
        self.is_far |= other.is_far;
    }

    pub fn unit(self) -> TimeUnit {
        if self.has_nanoseconds && !self.is_far {
            TimeUnit::Nanosecond
        } else {
            TimeUnit::Microsecond
        }
    }

    /// Whether no unit holds all the times, as with SQL Server's `9999-12-31 23:59:59.9999999`.
    pub fn cuts_digits(self) -> bool {
        self.has_nanoseconds && self.is_far
    }

    pub fn note(self, column: &str) -> Option<String> {
        self.cuts_digits().then(|| format!(
            "The column {column} is cut to microseconds, as nanoseconds span only the years 1677 to 2262."
        ))
    }
}

struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn take_while(&mut self, is_taken: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| is_taken(byte)).count());
        taken
    }

    /// A number and the count of its digits, which must be in `lengths`.
    fn number(&mut self, lengths: std::ops::RangeInclusive<usize>) -> Option<(u32, usize)> {
        let digits = self.take_while(u8::is_ascii_digit);
        lengths.contains(&digits.len()).then(|| (value(digits), digits.len()))
    }

    fn eat(&mut self, text: &str) -> bool {
        let rest = self
            .0
            .split_at_checked(text.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(text.as_bytes()));
        rest.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    fn date(&mut self, order: Order) -> Option<NaiveDate> {
        let first = self.take_while(u8::is_ascii_alphanumeric);
        let separator = self.take_while(|byte| b"-/. ".contains(byte));
        let second = self.take_while(u8::is_ascii_alphanumeric);
        let is_named = month_named(first).or(month_named(second)).is_some();
        let again = self.take_while(|byte| b"-/., ".contains(byte));
        let third = self.take_while(u8::is_ascii_digit);
        if !is_named && (separator != again || !matches!(separator, b"-" | b"/" | b"." | b". ")) {
            return None;
        }
        let (year, month, day) = match order {
            _ if first.len() == 4 && first[0].is_ascii_digit() => (first, second, third),
            _ if month_named(first).is_some() => (third, first, second),
            _ if is_named || separator[0] == b'.' => (third, second, first),
            Order::MonthFirst => (third, first, second),
            Order::DayFirst => (third, second, first),
            Order::Evident | Order::Given => return None,
        };
        let small = |part: &[u8]| {
            (matches!(part.len(), 1 | 2) && part.iter().all(u8::is_ascii_digit))
                .then(|| value(part))
        };
        let year = (year.len() == 4 && year.iter().all(u8::is_ascii_digit)).then(|| value(year))?;
        NaiveDate::from_ymd_opt(
            year as i32,
            small(month).or_else(|| month_named(month))?,
            small(day)?,
        )
    }

    fn time(&mut self) -> Option<i64> {
        let (mut hour, _) = self.number(1..=2)?;
        let (minute, _) = self.eat(":").then(|| self.number(2..=2))??;
        let (second, _) = if self.eat(":") { self.number(2..=2)? } else { (0, 0) };
        let (fraction, digits) = if self.eat(".") { self.number(1..=9)? } else { (0, 0) };
        for (suffix, afternoon) in [(" AM", 0), ("AM", 0), (" PM", 12), ("PM", 12)] {
            if self.eat(suffix) {
                hour = (1..=12).contains(&hour).then_some(hour % 12 + afternoon)?;
            }
        }
        let seconds = (hour < 24 && minute < 60 && second < 60)
            .then_some(hour * 3600 + minute * 60 + second)?;
        Some(
            i64::from(seconds) * NANOSECONDS_PER_SECOND
                + i64::from(fraction) * 10i64.pow(9 - digits as u32),
        )
    }

    fn offset(&mut self) -> Option<i32> {
        self.eat(" ");
        if self.eat("Z") || self.eat("UTC") {
            return Some(0);
        }
        let sign = if self.eat("-") { -1 } else { self.eat("+").then_some(1)? };
        let (hours, minutes) = match self.number(2..=4)? {
            (hours, 2) => (hours, if self.eat(":") { self.number(2..=2)?.0 } else { 0 }),
            (both, _) => (both / 100, both % 100),
        };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }
}

fn value(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

fn month_named(name: &[u8]) -> Option<u32> {
    let name = str::from_utf8(name).ok().filter(|name| name.starts_with(char::is_alphabetic))?;
    Some(name.parse::<Month>().ok()?.number_from_month())
}

/// The days since 1970 of a date such as `2024-01-31`, as most are written.
#[inline]
pub(super) fn parse_iso_date(text: &str) -> Option<i32> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text.as_bytes() else { return None };
    let digits = [a, b, c, d, e, f, g, h];
    let date = digits.iter().all(u8::is_ascii_digit).then(|| {
        NaiveDate::from_ymd_opt(
            value(&digits[..4]) as i32,
            value(&digits[4..6]),
            value(&digits[6..]),
        )
    });
    Some(date??.to_epoch_days())
}

/// Parses a date, with any time of day and zone. `format` is the user's, for [`Order::Given`].
pub(super) fn parse(text: &str, order: Order, format: Option<&str>) -> Option<Moment> {
    if order == Order::Given
        && let Some(moment) = format.and_then(|format| parse_as(text, format))
    {
        return Some(moment);
    }
    let (days, mut scanner) = match text
        .split_at_checked(10)
        .and_then(|(date, rest)| Some((parse_iso_date(date)?, rest)))
    {
        Some((days, rest)) => (days, Scanner(rest.as_bytes())),
        None => {
            let mut scanner = Scanner(text.as_bytes());
            (scanner.date(order)?.to_epoch_days(), scanner)
        }
    };
    rest_of_moment(days, &mut scanner)
}

/// Parses any time of day and zone that follow a date.
fn rest_of_moment(days: i32, scanner: &mut Scanner) -> Option<Moment> {
    let nanoseconds = if scanner.eat("T") || scanner.eat(" ") || scanner.eat(", ") {
        Some(scanner.time()?)
    } else {
        None
    };
    let offset =
        if nanoseconds.is_none() || scanner.0.is_empty() { None } else { Some(scanner.offset()?) };
    scanner.0.is_empty().then_some(Moment { days, nanoseconds, offset })
}

fn parse_as(text: &str, format: &str) -> Option<Moment> {
    let mut parsed = Parsed::new();
    let rest =
        chrono::format::parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let days = parsed.to_naive_date().ok()?.to_epoch_days();
    if parsed.hour_mod_12().is_none() {
        return rest_of_moment(days, &mut Scanner(rest.as_bytes()));
    }
    let since_midnight = |time: NaiveTime| {
        i64::from(time.num_seconds_from_midnight()) * NANOSECONDS_PER_SECOND
            + i64::from(time.nanosecond())
    };
    let nanoseconds = Some(since_midnight(parsed.to_naive_time().ok()?));
    rest.is_empty().then_some(Moment { days, nanoseconds, offset: parsed.offset() })
}

/// Parses a time of day as nanoseconds since midnight. It refuses `12:30` alone, which could as
/// well be a score or a duration.
pub(super) fn parse_time(text: &str) -> Option<i64> {
    let mut scanner = Scanner(text.as_bytes());
    scanner.time().filter(|_| scanner.0.is_empty() && text.len() > "12:30".len())
}
