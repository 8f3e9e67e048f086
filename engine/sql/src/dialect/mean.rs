//! AVG of integers and decimals, as their exact sum divided by their count. A sum of doubles would
//! lose the small values among huge ones.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::cast;
use arrow::compute::kernels::numeric::div;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

pub(super) fn function() -> AggregateUDF {
    Mean(Signature::any(1, Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Mean(Signature);

/// Calls a function once for SUM and once for COUNT, each with the field of its result.
fn of_parts<T>(
    arguments: &[FieldRef],
    make: impl Fn(&AggregateUDF, FieldRef) -> Result<T>,
) -> Result<Parts<T>> {
    let part = |function: &AggregateUDF| {
        let data_type = function.return_field(arguments)?.data_type().clone();
        make(function, Field::new(function.name(), data_type, true).into())
    };
    Ok(Parts { sum: part(&sum_udaf())?, count: part(&count_udaf())? })
}

impl AggregateUDFImpl for Mean {
    fn name(&self) -> &str {
        "avg"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let Parts { sum, count } = of_parts(call.input_fields, |part, return_field| {
            part.state_fields(StateFieldsArgs { return_field, ..call })
        })?;
        Ok([sum, count].concat())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(of_parts(call.expr_fields, |part, return_field| {
            part.accumulator(AccumulatorArgs { return_field, ..call })
        })?))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(of_parts(call.expr_fields, |part, return_field| {
            part.create_sliding_accumulator(AccumulatorArgs { return_field, ..call })
        })?))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(of_parts(call.expr_fields, |part, return_field| {
            part.create_groups_accumulator(AccumulatorArgs { return_field, ..call })
        })?))
    }
}

/// One value for the sum and one for the count. The state of each is one column.
#[derive(Debug)]
struct Parts<T> {
    sum: T,
    count: T,
}

fn quotients(sums: &ArrayRef, counts: &ArrayRef) -> Result<ArrayRef> {
    Ok(div(&cast(sums, &DataType::Float64)?, &cast(counts, &DataType::Float64)?)?)
}

impl Accumulator for Parts<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum.update_batch(values)?;
        self.count.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum.retract_batch(values)?;
        self.count.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.sum.supports_retract_batch() && self.count.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok([self.sum.state()?, self.count.state()?].concat())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.sum.merge_batch(&states[..1])?;
        self.count.merge_batch(&states[1..])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let means =
            quotients(&self.sum.evaluate()?.to_array()?, &self.count.evaluate()?.to_array()?)?;
        ScalarValue::try_from_array(&means, 0)
    }

    fn size(&self) -> usize {
        self.sum.size() + self.count.size()
    }
}

impl GroupsAccumulator for Parts<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        ids: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Result<()> {
        self.sum.update_batch(values, ids, filter, groups)?;
        self.count.update_batch(values, ids, filter, groups)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok([
            self.sum.convert_to_state(values, filter)?,
            self.count.convert_to_state(values, filter)?,
        ]
        .concat())
    }

    fn state(&mut self, emitted: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok([self.sum.state(emitted)?, self.count.state(emitted)?].concat())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], ids: &[usize], groups: usize) -> Result<()> {
        self.sum.merge_batch(&states[..1], ids, groups)?;
        self.count.merge_batch(&states[1..], ids, groups)
    }

    fn evaluate(&mut self, emitted: EmitTo) -> Result<ArrayRef> {
        quotients(&self.sum.evaluate(emitted)?, &self.count.evaluate(emitted)?)
    }

    fn size(&self) -> usize {
        self.sum.size() + self.count.size()
    }
}
