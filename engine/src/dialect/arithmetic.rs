//! Integer arithmetic that fails on overflow, where DataFusion's wraps around.

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr_common::datum::apply;

/// DataFusion takes cubic time over nested calls, so a longer chain becomes one call.
const MAX_NESTED_CALLS: usize = 16;

/// The operands and operator of `+`, `-`, `*` or `/`, checked or not.
pub(crate) fn arithmetic_parts(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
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

fn checked_parts(expr: &Expr) -> Option<(&[Operator], &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((&call.func.inner().downcast_ref::<Checked>()?.operators, &call.args))
}

fn checked(left: Expr, operator: Operator, right: Expr) -> Expr {
    let mut chain =
        std::iter::successors(checked_parts(&left), |(_, operands)| checked_parts(&operands[0]));
    let is_long = chain.clone().count() >= MAX_NESTED_CALLS
        || chain.next().is_some_and(|(operators, _)| operators.len() > 1);
    let (mut operators, mut operands) = match checked_parts(&left).filter(|_| is_long) {
        Some((operators, operands)) => (operators.to_vec(), operands.to_vec()),
        None => (Vec::new(), vec![left]),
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

/// Runs after coercion, when both operands have one type.
pub(super) fn check_overflow(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let integer_type = |operand: &Expr| operand.get_type(schema).ok().filter(DataType::is_integer);
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if integer_type(&right).is_some()
            && (checked_parts(&left).is_some() || integer_type(&left).is_some()) =>
        {
            Ok(Transformed::yes(checked(*left, op, *right)))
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

/// Applies its operators from left to right.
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
        Ok(operands[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = call.arg_fields.iter().any(|operand| operand.is_nullable());
        Ok(Field::new(self.name(), call.arg_fields[0].data_type().clone(), is_nullable).into())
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
                apply(&left, right, kernel)
            },
        )
    }
}
