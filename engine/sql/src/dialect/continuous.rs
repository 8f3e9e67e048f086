//! MEDIAN and `quantile_cont` of doubles. DataFusion's cut the weight of the two nearest values to
//! six places, and make NaN of two equal infinities.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, ListArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator, Signature,
    Volatility,
};

use super::aggregates::function_and_arguments;
use super::quantile::share_of;

/// The value that lies a `fraction` of the way from `low` to `high`.
pub fn interpolate(low: f64, high: f64, fraction: f64) -> f64 {
    if low == high || fraction == 0.0 { low } else { low * (1.0 - fraction) + high * fraction }
}

/// Replaces a call of MEDIAN or `quantile_cont` by ours. It runs in lowering, when the values are
/// canonical.
pub(super) fn replace(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_descending = matches!(&expr, Expr::AggregateFunction(call)
        if call.func.name() != "median" && call.params.order_by.first().is_some_and(|key| !key.asc));
    match function_and_arguments(&mut expr) {
        Some((function, [values, ..]))
            if matches!(function.name(), "median" | "percentile_cont")
                && values.get_type(schema)? == DataType::Float64 =>
        {
            *function = Arc::new(
                Continuous {
                    is_descending,
                    signature: Signature::variadic_any(Volatility::Immutable),
                }
                .into(),
            );
            Ok(Transformed::yes(expr))
        }
        _ => Ok(Transformed::no(expr)),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Continuous {
    is_descending: bool,
    signature: Signature,
}

impl Continuous {
    fn start(&self, call: &AccumulatorArgs, groups: usize) -> Result<Box<Values>> {
        let share = call.exprs.get(1).map_or(Ok(0.5), share_of)?;
        let share = if self.is_descending { 1.0 - share } else { share };
        Ok(Box::new(Values {
            share,
            is_distinct: call.is_distinct,
            groups: vec![Vec::new(); groups],
            len: 0,
        }))
    }
}

impl AggregateUDFImpl for Continuous {
    fn name(&self) -> &str {
        "percentile_cont"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let values = DataType::new_list(DataType::Float64, true);
        Ok(vec![Field::new(format!("{}[values]", call.name), values, true).into()])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.start(&call, 1)?)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.start(&call, 0)?)
    }
}

/// The values of each group. As the accumulator of one aggregate, it has just one group.
#[derive(Debug)]
struct Values {
    share: f64,
    is_distinct: bool,
    groups: Vec<Vec<f64>>,
    /// The number of values in all groups together.
    len: usize,
}

impl Values {
    fn add(&mut self, group: usize, values: impl IntoIterator<Item = Option<f64>>) {
        let own = &mut self.groups[group];
        self.len -= own.len();
        own.extend(values.into_iter().flatten());
        self.len += own.len();
    }

    fn take(&mut self, emitted: EmitTo) -> Vec<Vec<f64>> {
        let groups = emitted.take_needed(&mut self.groups);
        self.len -= groups.iter().map(Vec::len).sum::<usize>();
        groups
    }

    fn quantile(&self, mut values: Vec<f64>) -> Option<f64> {
        if self.is_distinct {
            values.sort_unstable_by(f64::total_cmp);
            values.dedup_by_key(|value| value.to_bits());
        }
        let position = self.share * values.len().checked_sub(1)? as f64;
        let (_, &mut low, above) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
        let high = above.iter().copied().min_by(f64::total_cmp).unwrap_or(low);
        Some(interpolate(low, high, position.fract()))
    }
}

fn doubles(values: &dyn Array) -> &Float64Array {
    values.as_primitive()
}

fn lists(groups: impl IntoIterator<Item = impl IntoIterator<Item = f64>>) -> ArrayRef {
    let lists = groups.into_iter().map(|values| Some(values.into_iter().map(Some)));
    Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(lists))
}

/// Each value, or `None` if the filter rejects its row.
fn passing<'a>(
    values: &'a ArrayRef,
    filter: Option<&'a BooleanArray>,
) -> impl Iterator<Item = Option<f64>> {
    let passes = move |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
    doubles(values).iter().enumerate().map(move |(row, value)| value.filter(|_| passes(row)))
}

impl GroupsAccumulator for Values {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        ids: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Result<()> {
        self.groups.resize(groups, Vec::new());
        ids.iter()
            .zip(passing(&arguments[0], filter))
            .for_each(|(&id, value)| self.add(id, [value]));
        Ok(())
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(vec![lists(passing(&arguments[0], filter))])
    }

    fn state(&mut self, emitted: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![lists(self.take(emitted))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], ids: &[usize], groups: usize) -> Result<()> {
        self.groups.resize(groups, Vec::new());
        for (&id, values) in ids.iter().zip(states[0].as_list::<i32>().iter()) {
            values.iter().for_each(|values| self.add(id, doubles(values)));
        }
        Ok(())
    }

    fn evaluate(&mut self, emitted: EmitTo) -> Result<ArrayRef> {
        let groups = self.take(emitted);
        Ok(Arc::new(
            groups.into_iter().map(|values| self.quantile(values)).collect::<Float64Array>(),
        ))
    }

    fn size(&self) -> usize {
        // A vector that grows by doubling has half as much room again, on average.
        self.groups.capacity() * size_of::<Vec<f64>>() + self.len * size_of::<f64>() * 3 / 2
    }
}

impl Accumulator for Values {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.add(0, doubles(&arguments[0]));
        Ok(())
    }

    /// Drops the rows that leave a frame, which are always its oldest.
    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.len -= self.groups[0].drain(..arguments[0].len() - arguments[0].null_count()).len();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&lists([self.groups[0].iter().copied()]), 0)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.quantile(self.groups[0].clone()).into())
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
