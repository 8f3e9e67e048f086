//! The functions that the dialect puts into plans for its own use, each of which is one kernel on
//! arrays.

use std::hash::{Hash, Hasher};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

pub(super) type Kernel = fn(&[ArrayRef]) -> Result<ArrayRef>;

/// A call of `kernel`, whose result is NULL only where an argument is. It has the type `result`, or
/// else that of the first argument. Calls of one name must have one kernel.
pub(super) fn call(
    name: &'static str,
    result: Option<DataType>,
    kernel: Kernel,
    arguments: Vec<Expr>,
) -> Expr {
    let signature = Signature::variadic_any(Volatility::Immutable);
    ScalarUDF::from(Function { name, result, kernel, signature }).call(arguments)
}

/// Runs a kernel on arrays. Its result is a constant if all of its arguments are.
pub(super) fn invoke(
    arguments: &[ColumnarValue],
    kernel: impl FnOnce(&[ArrayRef]) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    let values = kernel(&ColumnarValue::values_to_arrays(arguments)?)?;
    if arguments.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
        return ScalarValue::try_from_array(&values, 0).map(ColumnarValue::Scalar);
    }
    Ok(values.into())
}

#[derive(Debug)]
struct Function {
    name: &'static str,
    result: Option<DataType>,
    kernel: Kernel,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed by its fields", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let data_type = self.result.as_ref().unwrap_or(call.arg_fields[0].data_type());
        let is_nullable = call.arg_fields.iter().any(|argument| argument.is_nullable());
        Ok(Field::new(self.name, data_type.clone(), is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // The optimiser tries conditions on a NULL of no type, and takes a failure for "cannot
        // tell".
        if call.args.iter().any(|argument| argument.data_type().is_null()) {
            return internal_err!("{} takes typed arguments", self.name);
        }
        invoke(&call.args, self.kernel)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
