//! Functions of dates and times. DataFusion's count in nanoseconds, which span only the years 1677
//! to 2262.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use chrono::{Datelike, NaiveDate};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::functions::datetime::expr_fn::date_part;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast, lit, when,
};
use dbo_kernels::canonical::{DAYS_PER_MONTH, NANOSECONDS_PER_DAY};
use dbo_storage::{array_to_words, words_to_array};

use super::coercion::INTERVAL;
use super::internal;

pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// The type of TIMESTAMPTZ. Every zoned timestamp is in UTC, unless `arrow_cast` says otherwise.
pub fn timestamp_with_zone() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(dbo_storage::UTC.into()))
}

pub(super) fn nanoseconds_per(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Replaces a call of `date_part` whose result is not DuckDB's. `extract` and `year` are such calls
/// too. It runs before coercion.
pub(super) fn replace_date_part(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let (true, [part, subject]) = (call.func.name() == "date_part", &mut call.args[..]) else {
        return Ok(Transformed::no(expr));
    };
    let name = part.as_literal().and_then(|name| name.try_as_str()?).unwrap_or_default();
    let name = name.trim_matches(['\'', '"']).to_lowercase();
    let data_type = subject.get_type(schema)?;
    let is_span = matches!(data_type, DataType::Duration(_) | DataType::Interval(_));
    let typed = match data_type {
        // A difference of times has days, and then hours below 24.
        DataType::Duration(_) if name != "epoch" => cast(subject.clone(), INTERVAL),
        DataType::Interval(_) if name == "epoch" => {
            let arguments = vec![cast(subject.clone(), INTERVAL)];
            let seconds = internal::call("seconds_of", Some(DataType::Float64), seconds, arguments);
            return Ok(Transformed::yes(seconds));
        }
        _ if data_type.is_string() => cast(subject.clone(), TIMESTAMP),
        _ => subject.clone(),
    };
    let Some(Period::Years(years @ 10..)) = Period::named(&name) else {
        let has_changed = typed != *subject;
        *subject = typed;
        return Ok(Transformed::new_transformed(expr, has_changed));
    };
    // Decades count from the year 0, but centuries and millennia from the year 1.
    let year = date_part(lit("year"), typed);
    Ok(Transformed::yes(if years == 10 || is_span {
        year / lit(years)
    } else {
        when(year.clone().gt(lit(0)), (year.clone() + lit(years - 1)) / lit(years))
            .otherwise(year / lit(years) - lit(1))?
    }))
}

/// Makes the result of AT TIME ZONE an instant in UTC like any other. DataFusion would keep the
/// zone in its type.
pub(super) fn replace_time_zone(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let (true, [_, local]) = (call.func.name() == "timezone", &mut call.args[..]) else {
        return Ok(Transformed::no(expr));
    };
    let unit = match local.get_type(schema)? {
        DataType::Timestamp(_, Some(_)) => return Ok(Transformed::no(expr)),
        DataType::Timestamp(unit, None) => unit,
        _ => TimeUnit::Microsecond,
    };
    *local = std::mem::take(local).cast_to(&DataType::Timestamp(unit, None), schema)?;
    Ok(Transformed::yes(cast(expr, DataType::Timestamp(unit, Some(dbo_storage::UTC.into())))))
}

/// The seconds of intervals, in which a year has 365.25 days and any other month 30.
fn seconds(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let of_one = |IntervalMonthDayNano { months, days, nanoseconds }| {
        let days = f64::from(months / 12) * 365.25
            + f64::from(months % 12 * DAYS_PER_MONTH)
            + f64::from(days);
        days * 86_400.0 + nanoseconds as f64 / 1e9
    };
    Ok(Arc::new(
        arguments[0].as_primitive::<IntervalMonthDayNanoType>().unary::<_, Float64Type>(of_one),
    ))
}

#[derive(Clone, Copy)]
enum Period {
    Nanoseconds(i64),
    Week,
    Months(u32),
    Years(i32),
}

impl Period {
    fn named(name: &str) -> Option<Self> {
        Some(match name.strip_suffix('s').filter(|stem| stem.len() > 1).unwrap_or(name) {
            "microsecond" | "us" => Self::Nanoseconds(1_000),
            "millisecond" | "ms" => Self::Nanoseconds(1_000_000),
            "second" | "sec" | "s" => Self::Nanoseconds(1_000_000_000),
            "minute" | "min" | "m" => Self::Nanoseconds(60_000_000_000),
            "hour" | "hr" | "h" => Self::Nanoseconds(3_600_000_000_000),
            "day" | "d" => Self::Nanoseconds(NANOSECONDS_PER_DAY),
            "week" | "w" => Self::Week,
            "month" | "mon" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" | "yr" | "y" => Self::Years(1),
            "decade" => Self::Years(10),
            "century" | "centurie" => Self::Years(100),
            "millennium" | "millennia" => Self::Years(1000),
            _ => return None,
        })
    }

    /// The start of the period in which a time lies. Both count ticks of so many `nanoseconds`
    /// since 1970.
    #[inline]
    fn start(self, ticks: i64, nanoseconds: i64) -> Option<i64> {
        let per_day = NANOSECONDS_PER_DAY / nanoseconds;
        let day = ticks.div_euclid(per_day);
        let date = || NaiveDate::from_epoch_days(day.try_into().ok()?);
        let first_of = |year, month| {
            NaiveDate::from_ymd_opt(year, month, 1).map(|date| i64::from(date.to_epoch_days()))
        };
        let first_day = match self {
            Self::Nanoseconds(len) => {
                return ticks.checked_sub(ticks.rem_euclid((len / nanoseconds).max(1)));
            }
            // The first day of 1970 was a Thursday.
            Self::Week => day - (day + 3).rem_euclid(7),
            Self::Months(len) => {
                date().and_then(|date| first_of(date.year(), date.month0() / len * len + 1))?
            }
            Self::Years(len) => first_of(date()?.year() / len * len, 1)?,
        };
        first_day.checked_mul(per_day)
    }
}

pub(super) fn date_trunc() -> ScalarUDF {
    DateTrunc {
        signature: Signature::user_defined(Volatility::Immutable),
        aliases: ["datetrunc".into()],
    }
    .into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateTrunc {
    signature: Signature,
    aliases: [String; 1],
}

impl ScalarUDFImpl for DateTrunc {
    fn name(&self) -> &str {
        "date_trunc"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        use DataType::*;
        let subject = match arguments {
            [_, own @ (Timestamp(..) | Time32(_) | Time64(_))] => own.clone(),
            [_, Date32 | Date64 | Null | Utf8 | Utf8View | LargeUtf8] => TIMESTAMP,
            _ => return plan_err!("date_trunc takes a unit such as 'month', and a date or a time"),
        };
        Ok(vec![Utf8, subject])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[1].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let ColumnarValue::Scalar(ScalarValue::Utf8(Some(name))) = &call.args[0] else {
            return exec_err!("the unit of date_trunc must be a constant, such as 'month'");
        };
        let Some(period) = Period::named(&name.to_lowercase()) else {
            return exec_err!(
                "date_trunc has no unit '{name}'; it has those from 'microsecond' to 'millennium'"
            );
        };
        internal::invoke(&call.args[1..], |arguments| {
            let data_type = arguments[0].data_type();
            let (DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit)) =
                data_type
            else {
                return exec_err!("date_trunc was given no time");
            };
            let nanoseconds = nanoseconds_per(*unit);
            let starts = array_to_words(&arguments[0])
                .map_err(dbo_common::error::Error::from)?
                .try_unary(|ticks| {
                    period
                        .start(ticks, nanoseconds)
                        .ok_or_else(|| exec_datafusion_err!("a timestamp is out of range"))
                })?;
            Ok(words_to_array(&starts, data_type).map_err(dbo_common::error::Error::from)?)
        })
    }
}
