//! Integer arithmetic that fails on overflow, where DataFusion's wraps around.

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr_common::datum::apply;

/// The operands and operator of `+`, `-`, `*` or `/`, checked or not.
pub(crate) fn arithmetic_parts(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    use Operator::{Divide, Minus, Multiply, Plus};
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Plus | Minus | Multiply | Divide), right }) => Some((left, *op, right)),
        Expr::ScalarFunction(call) => {
            let checked = call.func.inner().downcast_ref::<Checked>()?;
            Some((&call.args[0], checked.operator, &call.args[1]))
        }
        _ => None,
    }
}

/// Runs after coercion, when both operands have one type.
pub(super) fn check_overflow(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let integer_type = |operand: &Expr| operand.get_type(schema).ok().filter(DataType::is_integer);
    let checked = |left, operator, right| {
        let function = Checked { operator, signature: Signature::any(2, Volatility::Immutable) };
        Ok(Transformed::yes(ScalarUDF::from(function).call(vec![left, right])))
    };
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply), right })
            if integer_type(&right).is_some() && integer_type(&left).is_some() =>
        {
            checked(*left, op, *right)
        }
        Expr::Negative(operand) => match integer_type(&operand) {
            Some(data_type) => checked(lit(ScalarValue::new_zero(&data_type)?), Operator::Minus, *operand),
            None => Ok(Transformed::no(Expr::Negative(operand))),
        },
        other => Ok(Transformed::no(other)),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            _ => "multiply",
        }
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
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        apply(&call.args[0], &call.args[1], kernel)
    }
}
