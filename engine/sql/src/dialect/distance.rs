//! `distance(a, b)`, which is Euclidean, on two numbers or two lists of them.

use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use datafusion::functions::math::expr_fn::abs;
use datafusion::functions_nested::distance::array_distance_udf;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub(super) fn function() -> ScalarUDF {
    Distance(Signature::user_defined(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Distance(Signature);

impl ScalarUDFImpl for Distance {
    fn name(&self) -> &str {
        "distance"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let has_list = arguments.iter().any(DataType::is_nested);
        Ok(vec![
            if has_list {
                DataType::new_list(DataType::Float64, true)
            } else {
                DataType::Float64
            };
            2
        ])
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    /// The distance of two numbers is simplified to arithmetic, in which a band join can find its
    /// range.
    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let [a, b] = &arguments[..] else { return Ok(ExprSimplifyResult::Original(arguments)) };
        Ok(ExprSimplifyResult::Simplified(if context.get_data_type(a)?.is_nested() {
            array_distance_udf().call(arguments)
        } else {
            abs(a.clone() - b.clone())
        }))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("distance was not simplified")
    }
}
