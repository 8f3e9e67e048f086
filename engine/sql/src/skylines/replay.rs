//! EMIT CHANGES: the rows of a partition go through a sliding skyline, in one piece or in many.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Builder, ListArray, ListBuilder};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_skyline::{Criteria, Goal, SlidingSkyline, Value, Window};
use dbo_storage::{array_to_words, is_word_type};

use super::keys::comparable;

/// About what the sliding skyline takes for each element that it needs, and for each of its keys.
const ELEMENT_BYTES: usize = 160;
const KEY_BYTES: usize = 32;

/// A replay under way.
pub struct Replay {
    goals: Vec<Goal>,
    stream: Stream,
    /// The arrivals of the earlier rows that the caller still holds.
    held: Vec<u64>,
}

enum Stream {
    Words(SlidingSkyline<Word, ()>),
    Bytes(SlidingSkyline<Bytes, ()>),
}

impl Replay {
    pub(super) fn new(criteria: &Criteria, window: Window, types: &[DataType]) -> Result<Self> {
        fn subscribed<V: Value>(of: &Criteria, window: Window) -> Result<SlidingSkyline<V, ()>> {
            let mut stream = SlidingSkyline::new(of, &[window])?;
            stream.subscribe(window)?;
            Ok(stream)
        }
        let goals: Vec<_> = criteria.goals().collect();
        let stream = if types[..goals.len()].iter().all(is_word_type) {
            Stream::Words(subscribed(criteria, window)?)
        } else {
            Stream::Bytes(subscribed(criteria, window)?)
        };
        Ok(Self { goals, stream, held: Vec::new() })
    }

    pub fn bytes(&self) -> usize {
        self.held.len() * (ELEMENT_BYTES + self.goals.len() * KEY_BYTES)
    }

    /// Replays the next rows. Gives a list for each row that is held and then for each new one, with
    /// any of these arrivals that added the row, and the negative of any that removed it.
    pub fn push(&mut self, arguments: &[ArrayRef], interrupt: Interrupt) -> Result<ListArray> {
        let (dimensions, times) = arguments.split_at(self.goals.len());
        let dimensions = dimensions.iter().zip(&self.goals);
        let dimensions = dimensions.map(|(values, &goal)| comparable(values, goal));
        let dimensions = dimensions.collect::<Result<Vec<_>>>()?;
        let held = &mut self.held;
        let events = match &mut self.stream {
            Stream::Words(stream) => replay(stream, held, &dimensions, times.first(), interrupt)?,
            Stream::Bytes(stream) => replay(stream, held, &dimensions, times.first(), interrupt)?,
        };
        let mut lists = ListBuilder::new(Int64Builder::new());
        for [removed, added] in events {
            let arrivals = [added, -removed].into_iter().filter(|&arrival| arrival != 0);
            lists.append_value(arrivals.map(Some));
        }
        Ok(lists.finish())
    }

    /// Forgets the rows that can have no more changes. Gives the positions of the others among the
    /// lists of the last [`Self::push`]; the caller must hold those rows.
    pub fn prune(&mut self) -> Vec<u32> {
        let kept: Vec<_> = match &self.stream {
            Stream::Words(stream) => stream.kept_arrivals().collect(),
            Stream::Bytes(stream) => stream.kept_arrivals().collect(),
        };
        let mut next = kept.iter().peekable();
        let held = (0..).zip(&self.held).filter(|(_, arrival)| next.next_if_eq(arrival).is_some());
        let positions = held.map(|(position, _)| position).collect();
        self.held = kept;
        positions
    }
}

/// Adds the new rows to `held`, and gives the arrivals that removed and added each of those, or 0.
fn replay<V: Dimension>(
    stream: &mut SlidingSkyline<V, ()>,
    held: &mut Vec<u64>,
    dimensions: &[ArrayRef],
    times: Option<&ArrayRef>,
    interrupt: Interrupt,
) -> Result<Vec<[i64; 2]>> {
    let len = dimensions[0].len();
    let times = times.map(|times| times.as_primitive::<Int64Type>());
    let columns = dimensions.iter().map(|values| V::read(values).map(Vec::into_iter));
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    let earlier = held.len();
    let first = stream.arrivals() + 1;
    held.extend((first..).take(len));
    let mut events = vec![[0; 2]; held.len()];
    let mut point = Vec::new();
    for row in 0..len {
        interrupt.check()?;
        point.clear();
        point.extend(columns.iter_mut().filter_map(Iterator::next));
        stream.push_at(times.map_or(0, |times| times.value(row).into()), &point, ())?;
        for change in stream.changes() {
            let position = match change.element.checked_sub(first) {
                Some(row) => earlier + row as usize,
                None => held[..earlier].partition_point(|&arrival| arrival < change.element),
            };
            events[position][usize::from(change.is_added)] = stream.arrivals() as i64;
        }
    }
    Ok(events)
}

/// A value whose key does not depend on the other values of its piece.
trait Dimension: Value + Sized {
    fn read(values: &ArrayRef) -> Result<Vec<Self>>;
}

struct Word(Option<i64>);

impl Value for Word {
    /// NULL needs a key beyond every word.
    type Key = i128;

    fn ordered(&self, is_reversed: bool) -> i128 {
        let key = self.0.map_or(i128::MAX, i128::from);
        if is_reversed { !key } else { key }
    }

    fn is_missing(&self) -> bool {
        self.0.is_none()
    }
}

impl Dimension for Word {
    fn read(values: &ArrayRef) -> Result<Vec<Self>> {
        Ok(array_to_words(values)?.iter().map(Self).collect())
    }
}

/// A value in Arrow's row format. No such value begins with another, so inverting the bits reverses
/// their order.
struct Bytes {
    bytes: Box<[u8]>,
    is_null: bool,
}

impl Value for Bytes {
    /// The first 16 bytes, which decide most comparisons, and any that are left.
    type Key = (u128, Option<Arc<[u8]>>);

    fn ordered(&self, is_reversed: bool) -> Self::Key {
        let inversion = if is_reversed { u8::MAX } else { 0 };
        let mut bytes = self.bytes.iter().map(|&byte| byte ^ inversion);
        let first = std::array::from_fn(|_| bytes.next().unwrap_or(0));
        (u128::from_be_bytes(first), (bytes.len() > 0).then(|| bytes.collect()))
    }

    fn is_missing(&self) -> bool {
        self.is_null
    }
}

impl Dimension for Bytes {
    fn read(values: &ArrayRef) -> Result<Vec<Self>> {
        let nulls_last = SortOptions::new(false, false);
        let field = SortField::new_with_options(values.data_type().clone(), nulls_last);
        let rows = RowConverter::new(vec![field])?.convert_columns(std::slice::from_ref(values))?;
        let nulls = values.logical_nulls();
        let is_null = |position| nulls.as_ref().is_some_and(|nulls| nulls.is_null(position));
        let rows = rows.iter().enumerate();
        Ok(rows.map(|(at, row)| Self { bytes: row.data().into(), is_null: is_null(at) }).collect())
    }
}
