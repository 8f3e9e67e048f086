//! Writing floats, dates, times and intervals as text, as DuckDB does.

use std::fmt::{Debug, Write};

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use chrono::{Datelike, NaiveDate};
use dbo_common::error::Result;
use dbo_kernels::canonical::NANOSECONDS_PER_DAY;
use dbo_storage::array_to_words;

use super::{INTERVAL, as_intervals, nanoseconds_per};

pub(super) fn can_write(from: &DataType) -> bool {
    use DataType::*;
    matches!(from, Float32 | Float64 | Date32 | Timestamp(..) | Time64(_) | Duration(_) | &INTERVAL)
}

/// Writes `values` as text. A date past the year 262,142 gives NULL.
pub(super) fn write(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match *values.data_type() {
        DataType::Float64 => each(values.as_primitive::<Float64Type>(), to, float),
        DataType::Float32 => each(values.as_primitive::<Float32Type>(), to, float),
        DataType::Date32 => each(&array_to_words(values)?, to, date),
        DataType::Time64(unit) => each(&array_to_words(values)?, to, |out, ticks| {
            clock(out, ticks.checked_mul(nanoseconds_per(unit))?)
        }),
        DataType::Timestamp(unit, ref zone) => each(&array_to_words(values)?, to, |out, ticks| {
            let per_day = NANOSECONDS_PER_DAY / nanoseconds_per(unit);
            date(out, ticks.div_euclid(per_day))?;
            out.push(' ');
            clock(out, ticks.rem_euclid(per_day) * nanoseconds_per(unit))?;
            out.write_str(if zone.is_some() { "+00" } else { "" }).ok()
        }),
        DataType::Duration(_) => each(&as_intervals(values)?, to, interval),
        _ => each(values.as_primitive::<IntervalMonthDayNanoType>(), to, interval),
    }
}

fn each<T>(
    values: impl IntoIterator<Item = Option<T>>,
    to: &DataType,
    write: impl Fn(&mut String, T) -> Option<()>,
) -> Result<ArrayRef> {
    let mut texts = StringViewBuilder::new();
    let mut text = String::new();
    for value in values {
        text.clear();
        texts.append_option(value.and_then(|value| write(&mut text, value)).map(|()| &text));
    }
    Ok(cast(&texts.finish(), to)?)
}

/// Writes a float. Rust chooses the same shortest digits as DuckDB, and turns to an exponent at the
/// same sizes.
fn float(out: &mut String, value: impl Debug) -> Option<()> {
    write!(out, "{value:?}").ok()?;
    if let Some(at) = out.find('e') {
        let exponent: i32 = out.split_off(at)[1..].parse().ok()?;
        write!(out, "e{exponent:+03}").ok()?;
    }
    out.make_ascii_lowercase();
    Some(())
}

fn date(out: &mut String, days: i64) -> Option<()> {
    let date = NaiveDate::from_epoch_days(days.try_into().ok()?)?;
    let (is_common_era, year) = date.year_ce();
    let era = if is_common_era { "" } else { " (BC)" };
    write!(out, "{year:04}-{:02}-{:02}{era}", date.month(), date.day()).ok()
}

fn clock(out: &mut String, nanoseconds: i64) -> Option<()> {
    let seconds = nanoseconds.unsigned_abs() / 1_000_000_000;
    let fraction = nanoseconds.unsigned_abs() % 1_000_000_000;
    let sign = if nanoseconds < 0 { "-" } else { "" };
    write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60).ok()?;
    if fraction > 0 {
        write!(out, ".{fraction:09}").ok()?;
        out.truncate(out.trim_end_matches('0').len());
    }
    Some(())
}

fn interval(
    out: &mut String,
    IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano,
) -> Option<()> {
    for (count, unit) in [(months / 12, "year"), (months % 12, "month"), (days, "day")] {
        if count != 0 {
            write!(out, "{count} {unit}{} ", if count.unsigned_abs() == 1 { "" } else { "s" })
                .ok()?;
        }
    }
    if nanoseconds != 0 || out.is_empty() { clock(out, nanoseconds) } else { out.pop().map(drop) }
}
