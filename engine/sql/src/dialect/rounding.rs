//! `ceil` and `floor` of decimals, which in DataFusion fail on a constant in a batch of no rows.

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::math::{ceil, floor};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF};

use super::internal;

pub(super) fn on_arrays(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &expr else { return Ok(Transformed::no(expr)) };
    let (name, kernel): (_, internal::Kernel) = match call.name() {
        "ceil" => ("ceil", |operands| apply(&ceil(), &operands[0])),
        "floor" => ("floor", |operands| apply(&floor(), &operands[0])),
        _ => return Ok(Transformed::no(expr)),
    };
    let result = expr.get_type(schema)?;
    if !result.is_decimal() {
        return Ok(Transformed::no(expr));
    }
    Ok(Transformed::yes(internal::call(name, Some(result), kernel, call.args.clone())))
}

fn apply(function: &ScalarUDF, values: &ArrayRef) -> Result<ArrayRef> {
    let own = values.data_type();
    let result = function.return_type(std::slice::from_ref(own))?;
    let call = ScalarFunctionArgs {
        args: vec![values.clone().into()],
        arg_fields: vec![Field::new("", own.clone(), true).into()],
        number_rows: values.len(),
        return_field: Field::new("", result, true).into(),
        config_options: Default::default(),
    };
    function.invoke_with_args(call)?.into_array(values.len())
}
