//! `quantile_disc` and `percentile_disc`, which DataFusion lacks: the first value at or past a
//! share of the sorted values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::compute::{SortOptions, concat, filter, is_not_null, sort_to_indices};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use dbo_kernels::canonical::canonical;

/// The rank, from 1, of the quantile at `share` among so many sorted `values`.
pub fn discrete_rank(values: usize, share: f64) -> usize {
    // The share was written in decimal: 0.07 of 100 values is 7, not 7.000000000000001.
    (values as f64 * share * (1.0 - 2.0 * f64::EPSILON)).ceil().max(1.0) as usize
}

pub(super) fn share_of(argument: &Arc<dyn PhysicalExpr>) -> Result<f64> {
    match argument.downcast_ref::<Literal>().map(Literal::value) {
        Some(&ScalarValue::Float64(Some(share))) if (0.0..=1.0).contains(&share) => Ok(share),
        _ => plan_err!("the share of a quantile must be a constant from 0 to 1"),
    }
}

pub fn is_descending(function: &AggregateUDF) -> bool {
    function.inner().downcast_ref::<Discrete>().is_some_and(|discrete| discrete.descending)
}

pub(super) fn discrete() -> AggregateUDF {
    Discrete::new(false).into()
}

/// Moves the direction of WITHIN GROUP into the function, so that DataFusion does not sort the
/// input for it.
pub(super) fn absorb_order(call: &mut AggregateFunction) -> bool {
    let order = call.params.order_by.pop_if(|_| call.func.inner().is::<Discrete>());
    order.map(|order| call.func = Arc::new(Discrete::new(!order.asc).into())).is_some()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Discrete {
    descending: bool,
    signature: Signature,
    aliases: [String; 2],
}

impl Discrete {
    fn new(descending: bool) -> Self {
        let aliases = ["quantile_disc", "quantile"].map(str::to_owned);
        Self { descending, signature: Signature::user_defined(Volatility::Immutable), aliases }
    }
}

impl AggregateUDFImpl for Discrete {
    fn name(&self) -> &str {
        "percentile_disc"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn supports_within_group_clause(&self) -> bool {
        true
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match arguments {
            [value, share] if share.is_numeric() => Ok(vec![value.clone(), DataType::Float64]),
            _ => plan_err!("a quantile takes a value and a share from 0 to 1"),
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let values = DataType::new_list(call.return_type().clone(), true);
        Ok(vec![Field::new(format!("{}[values]", call.name), values, true).into()])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let share = share_of(&call.exprs[1])?;
        if call.is_distinct {
            return plan_err!("DISTINCT in a discrete quantile is not supported");
        }
        Ok(Box::new(Values {
            share,
            descending: self.descending,
            parts: vec![new_empty_array(call.return_type())],
            bytes: 0,
        }))
    }
}

#[derive(Debug)]
struct Values {
    share: f64,
    descending: bool,
    parts: Vec<ArrayRef>,
    bytes: usize,
}

impl Values {
    fn push(&mut self, values: &dyn Array) -> Result<()> {
        let present = filter(values, &is_not_null(values)?)?;
        self.bytes += present.to_data().get_slice_memory_size()?;
        self.parts.push(present);
        Ok(())
    }

    fn all(&self) -> Result<ArrayRef> {
        Ok(concat(&self.parts.iter().map(Arc::as_ref).collect::<Vec<_>>())?)
    }
}

impl Accumulator for Values {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.push(&arguments[0])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.push(&values))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![SingleRowListArrayBuilder::new(self.all()?).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let values = self.all()?;
        if values.is_empty() {
            return values.data_type().try_into();
        }
        let rank = discrete_rank(values.len(), self.share);
        let order = SortOptions { descending: self.descending, nulls_first: false };
        let sorted = sort_to_indices(&canonical(&values), Some(order), Some(rank))?;
        ScalarValue::try_from_array(&values, sorted.value(rank - 1) as usize)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes
    }
}
