//! The values of an expression for many groups at once.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field};
use dbo_common::error::{Error, Result};

/// Where each group's vector starts, from 0, and where the last ends.
pub type Starts = Arc<[u32]>;

#[derive(Clone)]
pub enum Value {
    /// One value for each group.
    Scalars(ArrayRef),
    /// The elements of all the groups' vectors, end to end.
    Vectors(ArrayRef, Starts),
}

/// The positions of each vector's elements.
pub fn spans(starts: &[u32]) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    starts.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
}

pub(super) fn unequal_lengths(a: &[u32], b: &[u32]) -> Error {
    let (a, b) = spans(a)
        .zip(spans(b))
        .map(|(a, b)| (a.len(), b.len()))
        .find(|(a, b)| a != b)
        .unwrap_or_default();
    Error::Execution(format!("vectors of {a} and of {b} values cannot be put side by side"))
}

/// The type of the elements, if `data_type` is a list.
pub fn element_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

impl Value {
    /// Takes each list of a column as a vector, and a NULL list as an empty one. Any other column
    /// gives scalars.
    pub fn of_column(values: &ArrayRef) -> Result<Self> {
        let Some(element) = element_type(values.data_type()) else {
            return Ok(Self::Scalars(values.clone()));
        };
        let lists = cast(values, &DataType::new_list(element.clone(), true))?;
        let lists = lists.as_list::<i32>();
        let mut starts = vec![0];
        let mut elements = Vec::new();
        for (list, ends) in lists.offsets().windows(2).enumerate() {
            elements.extend((ends[0] as u32..ends[1] as u32).filter(|_| lists.is_valid(list)));
            starts.push(elements.len() as u32);
        }
        Ok(Self::Vectors(take(lists.values(), &UInt32Array::from(elements), None)?, starts.into()))
    }

    /// One value for each group, which for a vector is a list.
    pub fn into_column(self) -> Result<ArrayRef> {
        match self {
            Self::Scalars(values) => Ok(values),
            Self::Vectors(values, _) if values.len() > i32::MAX as usize => {
                Err(Error::Execution("vector fields pass the limit of 2,147,483,647 values".into()))
            }
            Self::Vectors(values, starts) => {
                let field = Field::new_list_field(values.data_type().clone(), true);
                let offsets = starts.iter().map(|&start| start as i32).collect();
                Ok(Arc::new(ListArray::try_new(
                    field.into(),
                    OffsetBuffer::new(offsets),
                    values,
                    None,
                )?))
            }
        }
    }

    pub fn starts(&self) -> Option<&Starts> {
        if let Self::Vectors(_, starts) = self { Some(starts) } else { None }
    }

    /// Calls [`Self::along`] on each of `values`.
    pub(super) fn all_along(values: &[Self], starts: &Starts) -> Result<Vec<ArrayRef>> {
        values.iter().map(|value| value.along(starts)).collect()
    }

    /// The elements of vectors that have these `starts`. A scalar repeats to fill its vector.
    pub fn along(&self, starts: &Starts) -> Result<ArrayRef> {
        match self {
            Self::Vectors(values, own) if Arc::ptr_eq(own, starts) || own == starts => {
                Ok(values.clone())
            }
            Self::Vectors(_, own) => Err(unequal_lengths(own, starts)),
            Self::Scalars(values) => Ok(take(values, &UInt32Array::from(groups_of(starts)), None)?),
        }
    }
}

/// The group of each value.
pub fn groups_of(starts: &[u32]) -> Vec<u32> {
    let mut groups = Vec::with_capacity(starts[starts.len() - 1] as usize);
    spans(starts).zip(0..).for_each(|(span, group)| groups.resize(span.end, group));
    groups
}
