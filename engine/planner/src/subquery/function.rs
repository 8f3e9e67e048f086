//! The scalar function by which an expression calls a subquery.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result as DataFusionResult;
use datafusion::logical_expr::interval_arithmetic::Interval as Bounds;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use dbo_common::error::Error;
use dbo_estimator::Interval;
use dbo_executor::operator::ApplyState;

/// Makes a call of a correlated subquery whose values lie in `range`.
pub(super) fn call(
    name: String,
    data_type: DataType,
    arguments: Vec<Expr>,
    state: Option<Arc<ApplyState>>,
    range: Option<Interval>,
) -> Expr {
    let signature = match arguments.len() {
        0 => Signature::nullary(Volatility::Immutable),
        count => Signature::any(count, Volatility::Immutable),
    };
    ScalarUDF::from(Function { name, signature, data_type, state, range }).call(arguments)
}

/// Makes a call that stands for a subquery which has not been run. To evaluate it is an error, so
/// it is never simplified away.
pub(super) fn placeholder(name: String, data_type: DataType, arguments: Vec<Expr>) -> Expr {
    call(name, data_type, arguments, None, None)
}

struct Function {
    name: String,
    signature: Signature,
    data_type: DataType,
    /// The state of the Apply. It is absent under EXPLAIN, where no subquery is run.
    state: Option<Arc<ApplyState>>,
    /// The range of the subquery's values, if that is known.
    range: Option<Interval>,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.data_type.clone())
    }

    /// The bounds are doubles, and size the pad of a sum over the subquery.
    fn evaluate_bounds(&self, _: &[&Bounds]) -> DataFusionResult<Bounds> {
        let range = self.range;
        Bounds::make(range.map(|range| range.low), range.map(|range| range.high))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let state = self.state.as_ref().ok_or_else(Error::internal)?;
        let fields = state.plan.strategy.schema.fields();
        let columns = call.args.into_iter().zip(fields).map(|(values, field)| {
            values.cast_to(field.data_type(), None)?.into_array(call.number_rows)
        });
        Ok(state.run(columns.collect::<DataFusionResult<_>>()?, call.number_rows)?.into())
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Eq for Function {}
