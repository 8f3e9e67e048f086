//! The one order and equality of each type.
//!
//! Arrow compares, sorts and hashes bits, but some equal values have several bit patterns. Whatever
//! compares values, in either engine, first gives them their canonical form:
//!
//! - -0.0 is 0.0.
//! - Every NaN is one value, which is above all numbers.
//! - An interval is its length, with 30 days to a month and 24 hours to a day.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type, IntervalDayTime,
    IntervalDayTimeType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};

pub const NANOSECONDS_PER_DAY: i64 = 86_400_000_000_000;
pub const DAYS_PER_MONTH: i32 = 30;

/// Whether the type, or any type inside it, passes `test`.
pub fn has_leaf(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            has_leaf(item.data_type(), test)
        }
        Struct(members) => members.iter().any(|member| has_leaf(member.data_type(), test)),
        leaf => test(leaf),
    }
}

/// Whether equal values of this type can differ in their bits.
pub fn has_several_forms(data_type: &DataType) -> bool {
    has_leaf(data_type, |leaf| leaf.is_floating() || matches!(leaf, DataType::Interval(_)))
}

/// Equal values of the same type, whose bits compare as the values do. Nothing is copied if all
/// have their canonical form already.
pub fn canonical(values: &ArrayRef) -> ArrayRef {
    match values.data_type() {
        // Adding zero turns -0.0 into 0.0, and leaves every other number as it is.
        DataType::Float64 => {
            mapped::<Float64Type>(
                values,
                |value| if value.is_nan() { f64::NAN } else { value + 0.0 },
            )
        }
        DataType::Float32 => {
            mapped::<Float32Type>(
                values,
                |value| if value.is_nan() { f32::NAN } else { value + 0.0 },
            )
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            mapped::<IntervalMonthDayNanoType>(values, |interval| {
                let (days, nanoseconds) = split_days(length(interval));
                IntervalMonthDayNano::new(0, days, nanoseconds)
            })
        }
        DataType::Interval(IntervalUnit::DayTime) => {
            mapped::<IntervalDayTimeType>(values, |IntervalDayTime { days, milliseconds }| {
                let interval =
                    IntervalMonthDayNano::new(0, days, i64::from(milliseconds) * 1_000_000);
                let (days, nanoseconds) = split_days(length(interval));
                IntervalDayTime::new(days, (nanoseconds / 1_000_000) as i32)
            })
        }
        nested if nested.is_nested() && has_several_forms(nested) => {
            let data = values.to_data();
            let children = data
                .child_data()
                .iter()
                .map(|child| canonical(&make_array(child.clone())).to_data());
            let rebuilt = data.clone().into_builder().child_data(children.collect()).build();
            make_array(rebuilt.expect("the children keep their types and lengths"))
        }
        _ => values.clone(),
    }
}

/// The length of an interval in nanoseconds.
pub fn length(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> i128 {
    let days = i128::from(months) * i128::from(DAYS_PER_MONTH) + i128::from(days);
    days * i128::from(NANOSECONDS_PER_DAY) + i128::from(nanoseconds)
}

/// Splits a length into whole days and the rest, which is never negative. The days saturate past
/// five million years.
fn split_days(nanoseconds: i128) -> (i32, i64) {
    let day = i128::from(NANOSECONDS_PER_DAY);
    let days = nanoseconds.div_euclid(day).clamp(i32::MIN.into(), i32::MAX.into());
    (days as i32, nanoseconds.rem_euclid(day) as i64)
}

/// Applies `canonical` to each value, and copies the array only if that changes one.
fn mapped<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    canonical: impl Fn(T::Native) -> T::Native,
) -> ArrayRef {
    let typed = values.as_primitive::<T>();
    // A fold with no early exit is vectorised.
    if typed.values().iter().fold(true, |all, &value| all & canonical(value).is_eq(value)) {
        return values.clone();
    }
    Arc::new(typed.unary::<_, T>(canonical))
}
