//! Arithmetic that fails on overflow, where DataFusion's wraps around or passes 38 digits.

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::compute::kernels::numeric;
use arrow::compute::{CastOptions, cast, cast_with_options, try_binary};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr_common::datum::apply;

use super::internal;

/// DataFusion takes cubic time over nested calls, so a longer chain becomes one call.
const MAX_NESTED_CALLS: usize = 16;

/// The operands and operator of `+`, `-`, `*` or `/`, checked or not.
pub fn arithmetic_parts(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    use Operator::{Divide, Minus, Multiply, Plus};
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Plus | Minus | Multiply | Divide),
            right,
        }) => Some((left, *op, right)),
        other => match checked_parts(other)? {
            (&[operator], [left, right]) => Some((left, operator, right)),
            _ => None,
        },
    }
}

/// The operators and operands of a chain of checked arithmetic.
pub fn checked_parts(expr: &Expr) -> Option<(&[Operator], &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((&call.func.inner().downcast_ref::<Checked>()?.operators, &call.args))
}

fn checked(left: Expr, operator: Operator, right: Expr) -> Expr {
    let mut chain =
        std::iter::successors(checked_parts(&left), |(_, operands)| checked_parts(&operands[0]));
    let is_long = chain.clone().count() >= MAX_NESTED_CALLS
        || chain.next().is_some_and(|(operators, _)| operators.len() > 1);
    let inner_operators = checked_parts(&left).filter(|_| is_long).map(|(own, _)| own.to_vec());
    let (mut operators, mut operands) = match (inner_operators, left) {
        (Some(operators), Expr::ScalarFunction(call)) => (operators, call.args),
        (_, left) => (Vec::new(), vec![left]),
    };
    operators.push(operator);
    operands.push(right);
    let name = operators.iter().map(ToString::to_string).collect();
    ScalarUDF::from(Checked {
        name,
        operators,
        signature: Signature::variadic_any(Volatility::Immutable),
    })
    .call(operands)
}

/// Replaces arithmetic that could overflow by a call that checks. It runs after coercion, when both
/// operands have one type.
pub(super) fn check_overflow(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let integer_type = |operand: &Expr| operand.get_type(schema).ok().filter(DataType::is_integer);
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if can_overflow(&left, op, &right, schema) => {
            Ok(Transformed::yes(checked(*left, op, *right)))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::BitwiseShiftLeft, right }) => {
            Ok(Transformed::yes(internal::call("<<", None, shift_left, vec![*left, *right])))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::BitwiseShiftRight, right }) => {
            Ok(Transformed::yes(internal::call(">>", None, shift_right, vec![*left, *right])))
        }
        Expr::Negative(operand) => match integer_type(&operand) {
            Some(data_type) => Ok(Transformed::yes(checked(
                lit(ScalarValue::new_zero(&data_type)?),
                Operator::Minus,
                *operand,
            ))),
            None => Ok(Transformed::no(Expr::Negative(operand))),
        },
        other => Ok(Transformed::no(other)),
    }
}

/// Whether the result may not fit its type. Decimals grow to hold every result, until they reach 38
/// digits.
fn can_overflow(left: &Expr, operator: Operator, right: &Expr, schema: &DFSchema) -> bool {
    let Some(right) = right
        .get_type(schema)
        .ok()
        .filter(|own| own.is_integer() || matches!(own, DataType::Decimal128(..)))
    else {
        return false;
    };
    // The type of a long chain takes long to find.
    checked_parts(left).is_some()
        || left.get_type(schema).and_then(|left| result_type(&left, operator, &right)).is_ok_and(
            |result| {
                result.is_integer() && right.is_integer()
                    || matches!(result, DataType::Decimal128(DECIMAL128_MAX_PRECISION, _))
            },
        )
}

fn result_type(left: &DataType, operator: Operator, right: &DataType) -> Result<DataType> {
    if left.is_integer() {
        return Ok(left.clone());
    }
    BinaryTypeCoercer::new(left, &operator, right).get_result_type()
}

/// Fails on a decimal with more digits than its type allows. Arrow checks only that it fits 128
/// bits.
fn within_precision(values: ArrayRef) -> Result<ArrayRef, ArrowError> {
    match values.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) if decimals.validate_decimal_precision(decimals.precision()).is_err() => {
            Err(ArrowError::ArithmeticOverflow(format!(
                "a decimal has more than {} digits",
                decimals.precision()
            )))
        }
        _ => Ok(values),
    }
}

fn shift_left(operands: &[ArrayRef]) -> Result<ArrayRef> {
    shift(operands, |value, bits| match bits {
        0..64 => value.checked_mul(1 << bits),
        _ => (value == 0 && bits > 0).then_some(0),
    })
}

fn shift_right(operands: &[ArrayRef]) -> Result<ArrayRef> {
    let width = 8 * operands[0].data_type().primitive_width().unwrap_or_default() as i128;
    shift(operands, |value, bits| Some(if (0..width).contains(&bits) { value >> bits } else { 0 }))
}

/// Shifts integers of any type as numbers of 128 bits, and fails unless the results fit that type.
fn shift(operands: &[ArrayRef], shifted: impl Fn(i128, i128) -> Option<i128>) -> Result<ArrayRef> {
    const WIDE: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);
    let overflow =
        || ArrowError::ArithmeticOverflow("the result of a shift does not fit its type".into());
    let (values, bits) = (cast(&operands[0], &WIDE)?, cast(&operands[1], &WIDE)?);
    let results: Decimal128Array = try_binary(
        values.as_primitive::<Decimal128Type>(),
        bits.as_primitive::<Decimal128Type>(),
        |value, bits| shifted(value, bits).ok_or_else(overflow),
    )?;
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(&results.with_data_type(WIDE), operands[0].data_type(), &strict)
        .map_err(|_| overflow())?)
}

/// A chain of checked arithmetic, which applies its operators from left to right.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    name: String,
    operators: Vec<Operator>,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        self.operators
            .iter()
            .zip(&operands[1..])
            .try_fold(operands[0].clone(), |left, (operator, right)| {
                result_type(&left, *operator, right)
            })
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = call.arg_fields.iter().any(|operand| operand.is_nullable());
        let types: Vec<_> =
            call.arg_fields.iter().map(|operand| operand.data_type().clone()).collect();
        Ok(Field::new(self.name(), self.return_type(&types)?, is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.operators.iter().zip(&call.args[1..]).try_fold(
            call.args[0].clone(),
            |left, (operator, right)| {
                let kernel = match operator {
                    Operator::Plus => numeric::add,
                    Operator::Minus => numeric::sub,
                    _ => numeric::mul,
                };
                apply(&left, right, |left, right| within_precision(kernel(left, right)?))
            },
        )
    }
}
