//! The rules that change a type or a name, and so must run while the plan is bound.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, Decimal128Array};
use arrow::compute::try_binary;
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Field, FieldRef, IntervalMonthDayNano,
    TimeUnit,
};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::datetime::to_timestamp_micros;
use datafusion::functions::math::expr_fn::log10;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawScalarExpr, RawWindowExpr, TypePlanner,
};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, Volatility, cast, lit};
use sqlparser::ast::{self, BinaryOperator, ExactNumberInfo, TimezoneInfo};

use super::calendar::{TIMESTAMP, timestamp_with_zone};
use super::coercion::{CHOOSERS, unify_early};
use super::depth::add_digest;
use super::functions::any_substring;
use super::internal;
use super::naming::{show_brackets, show_cast, show_truncation};

/// The binder has no hook for a cast or a negation, so each comes as the right operand of an
/// operator of this name.
pub const CAST: &str = "cast";
pub const NEGATION: &str = "negation";

const WHOLE: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);

#[derive(Debug)]
pub(super) struct Planner;

/// Where SQL leaves the details of a type open, we choose as DuckDB does.
impl TypePlanner for Planner {
    fn plan_type_field(&self, written: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType::{Blob, Datetime, Dec, Decimal, Numeric, Timestamp};
        let data_type = match written {
            Timestamp(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone)
            | Datetime(None) => TIMESTAMP,
            Timestamp(None, _) => timestamp_with_zone(),
            Decimal(ExactNumberInfo::None)
            | Dec(ExactNumberInfo::None)
            | Numeric(ExactNumberInfo::None) => DataType::Decimal128(18, 3),
            Blob(None) => DataType::BinaryView,
            _ => return Ok(None),
        };
        Ok(Some(Field::new("", data_type, true).into()))
    }
}

impl ExprPlanner for Planner {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        match &expr.op {
            BinaryOperator::Custom(name) if name == CAST => {
                return Ok(PlannerResult::Planned(show_cast(expr.right)));
            }
            BinaryOperator::Custom(name) if name == NEGATION => {
                return negated(expr.right, schema).map(PlannerResult::Planned);
            }
            written => {
                let operator = operator(written);
                show_brackets(&mut expr.left, operator, false);
                show_brackets(&mut expr.right, operator, true);
                // Conditions keep their form, as our own clauses look for their markers in them.
                if !matches!(operator, Some(Operator::And | Operator::Or | Operator::Gt)) {
                    add_digest(&mut expr.left);
                    add_digest(&mut expr.right);
                }
            }
        }
        let is = |side: &Expr, is_kind: fn(&DataType) -> bool| {
            side.get_type(schema).is_ok_and(|kind| is_kind(&kind) || kind.is_null())
        };
        // The type of the left side takes long to find in a long chain, so the right one is tested
        // first.
        let both_are = |is_kind| is(&expr.right, is_kind) && is(&expr.left, is_kind);
        match expr.op {
            // `/` divides as doubles, and leaves the truncating division to `//`.
            BinaryOperator::DuckIntegerDivide if both_are(DataType::is_integer) => {
                return Ok(PlannerResult::Planned(show_truncation(expr.left / expr.right)));
            }
            // The SUM of integers is a decimal with no places, and divides as an integer does.
            BinaryOperator::DuckIntegerDivide if both_are(is_whole) => {
                let arguments = [expr.left, expr.right].map(|side| cast(side, WHOLE)).into();
                return Ok(PlannerResult::Planned(internal::call(
                    "//",
                    None,
                    whole_quotient,
                    arguments,
                )));
            }
            BinaryOperator::Divide | BinaryOperator::DuckIntegerDivide
                if both_are(DataType::is_numeric) =>
            {
                let [left, right] =
                    [expr.left, expr.right].map(|side| cast(side, DataType::Float64));
                return Ok(PlannerResult::Planned(left / right));
            }
            // Beside a difference of times, a number counts seconds.
            BinaryOperator::Lt
            | BinaryOperator::LtEq
            | BinaryOperator::Gt
            | BinaryOperator::GtEq
            | BinaryOperator::Eq
            | BinaryOperator::NotEq
                if matches!(expr.right, Expr::Literal(ref value, _) if value.data_type().is_numeric())
                    && matches!(expr.left.get_type(schema), Ok(DataType::Duration(_))) =>
            {
                let microseconds =
                    cast(cast(expr.right, DataType::Float64) * lit(1e6), DataType::Int64);
                expr.right = cast(microseconds, DataType::Duration(TimeUnit::Microsecond));
            }
            // A date would drop the hours of an interval.
            BinaryOperator::Plus | BinaryOperator::Minus => {
                let may_have_hours = |side: &Expr| {
                    !is_whole_days(side)
                        && is(side, |kind| {
                            matches!(kind, DataType::Interval(_) | DataType::Duration(_))
                        })
                };
                let is_date =
                    |side: &Expr| side.get_type(schema).is_ok_and(|kind| kind == DataType::Date32);
                let as_instant = |side| cast(side, TIMESTAMP);
                if may_have_hours(&expr.right) && is_date(&expr.left) {
                    expr.left = as_instant(expr.left);
                } else if is_date(&expr.right) && may_have_hours(&expr.left) {
                    expr.right = as_instant(expr.right);
                }
            }
            _ => {}
        }
        Ok(PlannerResult::Original(expr))
    }

    fn plan_scalar(
        &self,
        mut call: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        if call.func.signature().volatility == Volatility::Immutable {
            call.args.iter_mut().for_each(add_digest);
        }
        let is = |argument: &Expr, test: fn(&DataType) -> bool| {
            argument.get_type(schema).is_ok_and(|own| test(&own))
        };
        let double = |argument: &Expr| cast(argument.clone(), DataType::Float64);
        let in_microseconds = |arguments| {
            cast(
                to_timestamp_micros(&ConfigOptions::default()).call(arguments),
                timestamp_with_zone(),
            )
        };
        Ok(PlannerResult::Planned(match (call.func.name(), &mut call.args[..]) {
            // A quotient of natural logarithms would make log(1000) a little less than 3.
            ("log", [number]) => log10(double(number)),
            ("log", [base, number]) => log10(double(number)) / log10(double(base)),
            ("now", []) => cast(call.func.call(Vec::new()), timestamp_with_zone()),
            ("to_timestamp", [seconds]) if is(seconds, DataType::is_numeric) => {
                in_microseconds(vec![cast(double(seconds) * lit(1e6), DataType::Int64)])
            }
            ("to_timestamp", [text, ..]) if is(text, DataType::is_string) => {
                in_microseconds(call.args)
            }
            // DataFusion would refuse some arguments that do have a common type.
            (name, arguments) if CHOOSERS.contains(&name) && !is_unit_open(arguments, schema) => {
                unify_early(arguments, schema)?;
                flattened(call)
            }
            ("date_bin", [_, subject, ..])
                if is(subject, |own| own.is_string() || *own == DataType::Date32) =>
            {
                *subject = cast(std::mem::take(subject), TIMESTAMP);
                call.func.call(call.args)
            }
            // DataFusion would give a call by a synonym an alias, whose text doubles at each level
            // of nesting.
            _ => call.func.call(call.args),
        }))
    }

    fn plan_substring(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(any_substring(&arguments)
            .map_or(PlannerResult::Original(arguments), PlannerResult::Planned))
    }

    fn plan_window(&self, call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        if !["row_number", "rank", "dense_rank", "ntile"].contains(&call.func_def.name()) {
            return Ok(PlannerResult::Original(call));
        }
        // These functions give an unsigned number, which few others take and none negates.
        let RawWindowExpr {
            func_def,
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        } = call;
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        };
        Ok(PlannerResult::Planned(cast(
            WindowFunction { fun: func_def, params }.into(),
            DataType::Int64,
        )))
    }
}

/// The operator whose precedence `written` has. For `None`, the names of all operands show their
/// brackets.
fn operator(written: &BinaryOperator) -> Option<Operator> {
    use BinaryOperator::*;
    Some(match written {
        Or => Operator::Or,
        And => Operator::And,
        Eq | NotEq | Lt | LtEq | Gt | GtEq => Operator::Gt,
        Plus | Minus => Operator::Plus,
        Multiply | Divide | Modulo => Operator::Multiply,
        StringConcat => Operator::StringConcat,
        _ => return None,
    })
}

/// Makes one call of `coalesce(coalesce(a, b), c)` and its like, as DataFusion takes cubic time
/// over nested calls.
fn flattened(RawScalarExpr { func, args }: RawScalarExpr) -> Expr {
    let is_associative = ["coalesce", "greatest", "least"].contains(&func.name());
    let operands = args.into_iter().flat_map(|operand| match operand {
        Expr::ScalarFunction(inner) if is_associative && inner.func == func => inner.args,
        other => vec![other],
    });
    func.call(operands.collect())
}

fn negated(mut operand: Expr, schema: &DFSchema) -> Result<Expr> {
    let data_type = operand.get_type(schema)?;
    show_brackets(&mut operand, None, true);
    Ok(match &operand {
        Expr::Literal(value, _) if !data_type.is_null() => lit(value.arithmetic_negate()?),
        _ if data_type.is_unsigned_integer() => -cast(operand, DataType::Int64),
        _ => -operand,
    })
}

/// Whether all the `times` are dates, timestamps or durations, and one seems to count nanoseconds.
/// Its unit may yet change: DataFusion binds a column in which a date has met a timestamp in
/// nanoseconds, and only the analyser corrects that.
fn is_unit_open(times: &[Expr], schema: &DFSchema) -> bool {
    use DataType::{Date32, Duration, Timestamp};
    let mut types = times.iter().map(|time| time.get_type(schema));
    types.clone().all(|own| matches!(own, Ok(Date32 | Timestamp(_, None) | Duration(_))))
        && types.any(|own| {
            matches!(own, Ok(Timestamp(TimeUnit::Nanosecond, _) | Duration(TimeUnit::Nanosecond)))
        })
}

fn is_whole(data_type: &DataType) -> bool {
    data_type.is_integer()
        || matches!(data_type, DataType::Decimal128(_, 0) | DataType::Decimal256(_, 0))
}

fn whole_quotient(operands: &[ArrayRef]) -> Result<ArrayRef> {
    let [a, b] = [0, 1].map(|side| operands[side].as_primitive::<Decimal128Type>());
    let quotients: Decimal128Array = try_binary(a, b, ArrowNativeTypeOp::div_checked)?;
    Ok(Arc::new(quotients.with_data_type(WHOLE)))
}

fn is_whole_days(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Literal(
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano { nanoseconds: 0, .. })),
            _
        )
    )
}
