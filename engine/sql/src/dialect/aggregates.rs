//! SUM that cannot wrap around, and AVG and MEDIAN that do not truncate.
//!
//! Each is DataFusion's own function on a wider argument, or an exact [mean](super::mean). A
//! stand-in asks for the wider type while the plan is bound, and then gives way to the real
//! function.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::median::median_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, Signature, Volatility,
    WindowFunctionDefinition,
};

/// Every 64-bit integer has at most this many digits.
const INTEGER_DIGITS: u8 = 20;
/// SUM adds ten digits, so a 128-bit sum is safe for values of up to this many.
const MAX_NARROW_SUM_DIGITS: u8 = 28;

pub(super) fn widening() -> [AggregateUDF; 3] {
    [sum_udaf(), avg_udaf(), median_udaf()].map(|real| {
        Widening { real, signature: Signature::user_defined(Volatility::Immutable) }.into()
    })
}

/// The parts of a call of an aggregate, with or without OVER.
pub(super) fn function_and_arguments(call: &mut Expr) -> Option<(&mut Arc<AggregateUDF>, &[Expr])> {
    match call {
        Expr::AggregateFunction(call) => Some((&mut call.func, &call.params.args)),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => Some((function, &call.params.args)),
            WindowFunctionDefinition::WindowUDF(_) => None,
        },
        _ => None,
    }
}

pub(super) fn unwrap(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::AggregateFunction(call) = &mut expr
        && super::quantile::absorb_order(call)
    {
        return Ok(Transformed::yes(expr));
    }
    let unwrapped = function_and_arguments(&mut expr).and_then(|(function, arguments)| {
        *function = function.inner().downcast_ref::<Widening>()?.real.clone();
        if function.name() == "avg" && arguments[0].get_type(schema).ok()?.is_decimal() {
            *function = Arc::new(super::mean::function());
        }
        Some(())
    });
    Ok(Transformed::new_transformed(expr, unwrapped.is_some()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Widening {
    real: Arc<AggregateUDF>,
    signature: Signature,
}

impl AggregateUDFImpl for Widening {
    fn name(&self) -> &str {
        self.real.name()
    }

    fn aliases(&self) -> &[String] {
        self.real.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        use DataType::*;
        let [argument] = arguments else { return plan_err!("{} takes one argument", self.name()) };
        Ok(vec![match argument {
            Interval(_) if self.name() == "avg" => Duration(TimeUnit::Microsecond),
            Duration(_) | Interval(_) => argument.clone(),
            _ if !argument.is_numeric() && !matches!(argument, Boolean | Null) => {
                return plan_err!("{} takes a number, not {argument}", self.name());
            }
            Boolean if self.name() == "sum" => Int64,
            _ if self.name() == "median" || argument.is_floating() => Float64,
            Decimal128(digits, scale) if *digits > MAX_NARROW_SUM_DIGITS => {
                Decimal256(*digits, *scale)
            }
            Boolean => Float64,
            _ if argument.is_decimal() => argument.clone(),
            _ => Decimal128(INTEGER_DIGITS, 0),
        }])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match self.name() {
            "avg" if arguments[0].is_decimal() => Ok(DataType::Float64),
            _ => self.real.return_type(arguments),
        }
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.real.accumulator(arguments)
    }
}
