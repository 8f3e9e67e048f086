//! The casts in which Arrow differs from DuckDB: from text, to text, and between intervals and
//! differences of times.

mod from_text;
mod to_text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use arrow::datatypes::{
    DataType, Field, FieldRef, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use arrow::util::display::array_value_to_string;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TryCast, Volatility, lit,
};
use dbo_common::error::Error;
use dbo_kernels::canonical::{NANOSECONDS_PER_DAY, length};
use dbo_storage::{array_to_words, type_name, words_to_array};

pub(super) use self::from_text::year_of;
use super::calendar::nanoseconds_per;
use super::coercion::INTERVAL;
use super::internal;

/// A cast of an array, which gives NULL for each value that has no counterpart in the type.
type Kernel = fn(&ArrayRef, &DataType) -> Result<ArrayRef, Error>;

fn kernel(from: &DataType, to: &DataType) -> Option<Kernel> {
    match (from, to) {
        _ if from.is_string() && from_text::can_read(to) => Some(from_text::read),
        _ if to.is_string() && to_text::can_write(from) => Some(to_text::write),
        (DataType::Duration(_), &INTERVAL) => Some(|values, _| Ok(Arc::new(as_intervals(values)?))),
        (&INTERVAL, DataType::Duration(_)) => Some(as_durations),
        _ => None,
    }
}

/// Replaces a cast by ours, if we have a kernel for it. It runs after coercion, so that implicit
/// casts are replaced too.
pub(super) fn replace(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_try = matches!(expr, Expr::TryCast(_));
    let (Expr::Cast(Cast { expr: operand, field })
    | Expr::TryCast(TryCast { expr: operand, field })) = &mut expr
    else {
        return Ok(Transformed::no(expr));
    };
    let to = field.data_type().clone();
    if !operand.get_type(schema).is_ok_and(|from| kernel(&from, &to).is_some()) {
        return Ok(Transformed::no(expr));
    }
    let name = format!("{}_{}", if is_try { "try_as" } else { "as" }, type_name(&to));
    let cast = Conversion { name, to, is_try, signature: Signature::any(1, Volatility::Immutable) };
    // A literal such as 1e3 or DATE '2020-01-01' is bound as a cast of its text.
    if let Expr::Literal(value, _) = &**operand
        && let Ok(converted) = cast.apply(&value.to_array()?)
    {
        return Ok(Transformed::yes(lit(ScalarValue::try_from_array(&converted, 0)?)));
    }
    Ok(Transformed::yes(ScalarUDF::from(cast).call(vec![std::mem::take(operand)])))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Conversion {
    name: String,
    to: DataType,
    is_try: bool,
    signature: Signature,
}

impl Conversion {
    fn apply(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let Some(kernel) = kernel(values.data_type(), &self.to) else {
            return Ok(arrow::compute::cast(values, &self.to)?);
        };
        let converted = kernel(values, &self.to)?;
        if !self.is_try
            && converted.null_count() > values.null_count()
            && let Some(row) =
                (0..values.len()).find(|&row| converted.is_null(row) && values.is_valid(row))
        {
            return exec_err!(
                "cannot cast '{}' to {}",
                array_value_to_string(values, row)?,
                type_name(&self.to)
            );
        }
        Ok(converted)
    }
}

impl ScalarUDFImpl for Conversion {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(&self.name, self.to.clone(), self.is_try || call.arg_fields[0].is_nullable())
            .into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal::invoke(&call.args, |arguments| self.apply(&arguments[0]))
    }
}

fn unit_of(data_type: &DataType) -> TimeUnit {
    use DataType::*;
    match data_type {
        Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => *unit,
        _ => TimeUnit::Millisecond,
    }
}

/// Durations as whole days and the rest, both of one sign.
fn as_intervals(durations: &ArrayRef) -> Result<IntervalMonthDayNanoArray, Error> {
    let tick = nanoseconds_per(unit_of(durations.data_type()));
    let per_day = NANOSECONDS_PER_DAY / tick;
    Ok(array_to_words(durations)?.unary_opt(|ticks| {
        Some(IntervalMonthDayNano::new(
            0,
            (ticks / per_day).try_into().ok()?,
            ticks % per_day * tick,
        ))
    }))
}

fn as_durations(intervals: &ArrayRef, to: &DataType) -> Result<ArrayRef, Error> {
    let tick = i128::from(nanoseconds_per(unit_of(to)));
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    let ticks: Int64Array =
        intervals.unary_opt(|interval| (length(interval) / tick).try_into().ok());
    Ok(words_to_array(&ticks, to)?)
}
