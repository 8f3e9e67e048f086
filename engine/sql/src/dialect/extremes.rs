//! MIN and MAX of structs and lists.
//!
//! DataFusion holds the extreme of each group as an array of one value, which keeps all the text of
//! its batch alive. Here an extreme is a string of bytes that compares as the value does.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow::compute::{SortOptions, cast, not, nullif, prep_null_mask_filter};
use arrow::datatypes::DataType;
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator, Signature,
    Volatility,
};

/// Takes over such calls when they are lowered.
pub(super) fn replace(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::AggregateFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let wanted = match call.func.name() {
        "min" => Ordering::Less,
        "max" => Ordering::Greater,
        _ => return Ok(Transformed::no(expr)),
    };
    let data_type = call.params.args[0].get_type(schema)?;
    if !data_type.is_nested() || !RowConverter::supports_fields(&[sort_field(data_type)]) {
        return Ok(Transformed::no(expr));
    }
    let signature = Signature::any(1, Volatility::Immutable);
    call.func = Arc::new(Extreme { wanted, signature }.into());
    Ok(Transformed::yes(expr))
}

/// A NULL inside a value is greater than anything else, as in a comparison.
fn sort_field(data_type: DataType) -> SortField {
    SortField::new_with_options(data_type, SortOptions::new(false, false))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme {
    /// How a value compares with the extreme that it replaces.
    wanted: Ordering,
    signature: Signature,
}

impl Extreme {
    fn start(&self, call: &AccumulatorArgs, groups: usize) -> Result<Box<Extremes>> {
        let data_type = call.return_field.data_type().clone();
        Ok(Box::new(Extremes {
            wanted: self.wanted,
            converter: RowConverter::new(vec![sort_field(data_type.clone())])?,
            data_type,
            groups: vec![None; groups],
            bytes: 0,
        }))
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        if self.wanted.is_lt() { "min" } else { "max" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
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

/// The extreme of each group. As the accumulator of one aggregate, it has just one group.
#[derive(Debug)]
struct Extremes {
    wanted: Ordering,
    data_type: DataType,
    converter: RowConverter,
    groups: Vec<Option<OwnedRow>>,
    /// The length of all the extremes together.
    bytes: usize,
}

fn length(extreme: &Option<OwnedRow>) -> usize {
    extreme.as_ref().map_or(0, |extreme| extreme.row().data().len())
}

/// Makes NULL of each value whose row the filter rejects.
fn passing(values: &ArrayRef, filter: Option<&BooleanArray>) -> Result<ArrayRef> {
    Ok(match filter {
        None => values.clone(),
        Some(filter) if filter.null_count() == 0 => nullif(values, &not(filter)?)?,
        Some(filter) => nullif(values, &not(&prep_null_mask_filter(filter))?)?,
    })
}

impl Extremes {
    fn decode(&self, extremes: &[Option<OwnedRow>]) -> Result<ArrayRef> {
        let null = self.converter.convert_columns(&[new_null_array(&self.data_type, 1)])?;
        let rows = extremes.iter().map(|own| own.as_ref().map_or(null.row(0), OwnedRow::row));
        Ok(cast(&self.converter.convert_rows(rows)?[0], &self.data_type)?)
    }
}

impl GroupsAccumulator for Extremes {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        ids: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Result<()> {
        self.groups.resize(groups, None);
        let values = passing(&arguments[0], filter)?;
        let rows = self.converter.convert_columns(std::slice::from_ref(&values))?;
        for (position, (row, &id)) in rows.iter().zip(ids).enumerate() {
            let extreme = &mut self.groups[id];
            if values.is_valid(position)
                && extreme.as_ref().is_none_or(|known| row.cmp(&known.row()) == self.wanted)
            {
                self.bytes = self.bytes + row.data().len() - length(extreme);
                *extreme = Some(row.owned());
            }
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(vec![passing(&arguments[0], filter)?])
    }

    fn state(&mut self, emitted: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![GroupsAccumulator::evaluate(self, emitted)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], ids: &[usize], groups: usize) -> Result<()> {
        GroupsAccumulator::update_batch(self, states, ids, None, groups)
    }

    fn evaluate(&mut self, emitted: EmitTo) -> Result<ArrayRef> {
        let extremes = emitted.take_needed(&mut self.groups);
        self.bytes -= extremes.iter().map(length).sum::<usize>();
        self.decode(&extremes)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Option<OwnedRow>>() + self.bytes
    }
}

impl Accumulator for Extremes {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, arguments, &vec![0; arguments[0].len()], None, 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![Accumulator::evaluate(self)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.decode(&self.groups)?, 0)
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
