//! The ranges that storage has recorded: of the words of columns, and of [`Measure`]s.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use dbo_estimator::Interval;
use dbo_executor::expr::Scalar;
use dbo_kernels::mask::WordRange;
use dbo_sql::ordered::Call;
use dbo_storage::{FieldPath, Measure, as_numbers};

use super::Ranges;
use super::arithmetic::{difference_range, hull, rounded_to};
use super::functions::text_of;

impl Ranges<'_, '_> {
    /// The range of a column with words, or of arithmetic or a lookup table on such columns.
    pub(crate) fn of_words(&mut self, expr: &Expr) -> Interval {
        // The words of a computed column know only the range of their type.
        if self.compiler.inputs.is_computed(expr) || Call::is_in(expr) {
            return Interval::EVERYTHING;
        }
        let scalar = self.compiler.infallible(expr).ok().flatten();
        let Some(scalar) = scalar.filter(|scalar| scalar.dictionary.is_none()) else {
            return Interval::EVERYTHING;
        };
        let words = match self.headless.and_then(|input| scalar.column_of(input)) {
            Some(column) => {
                column.body_range().map(|body| WordRange { low: *body.start(), high: *body.end() })
            }
            None => Some(scalar.range),
        };
        let in_play = self.in_zones_in_play(&scalar);
        let words = words
            .zip(in_play)
            .map(|(all, in_play)| all.intersection(in_play))
            .filter(|words| !words.is_empty());
        let words = words.map_or(Vec::new(), |words| vec![words.low, words.high]);
        let ends = scalar.decode(&words.into()).ok().and_then(|ends| as_numbers(&ends).ok());
        ends.map_or(Interval::EVERYTHING, |ends| hull(ends.values().iter().copied()))
    }

    /// The words of `scalar` in the zones that the streamed table's filter has not ruled out. It is
    /// `None` if the scalar is NULL in all of them.
    fn in_zones_in_play(&self, scalar: &Scalar) -> Option<WordRange> {
        let Some((input, filter)) = &self.origins.streamed else { return Some(scalar.range) };
        let zones = filter
            .zones_in_play()
            .filter(|(_, zone, _)| !zone.is_head || self.headless != Some(*input));
        let mut zones = zones.peekable();
        // With no zone to read, the ranges of other inputs must still be what they are.
        if zones.peek().is_none() {
            return Some(scalar.range);
        }
        let mut hull: Option<WordRange> = None;
        for (number, ..) in zones {
            let words = scalar.span(*input, number).map_or(Some(scalar.range), |span| span.words);
            hull = hull.into_iter().chain(words).reduce(WordRange::hull);
            if hull == Some(scalar.range) {
                break;
            }
        }
        hull
    }

    /// The range of a field of a struct, or of a column of numbers that has no words.
    pub(crate) fn of_stored(&self, expr: &Expr) -> Interval {
        self.path_of(expr).map_or(Interval::EVERYTHING, |(input, path)| {
            self.of_measure(input, Measure::Value(path))
        })
    }

    /// The range of the bytes of a stored text, or of the elements of a stored list.
    pub(crate) fn of_stored_length(&self, expr: &Expr) -> Interval {
        self.path_of(expr).map_or(Interval::EVERYTHING, |(input, path)| {
            self.of_measure(input, Measure::Length(path))
        })
    }

    /// The range of `end - start` in seconds, if both are times in one stored row.
    pub(crate) fn of_time_between(&self, start: &Expr, end: &Expr) -> Interval {
        let column_of = |expr| {
            let time = match self.without_casts(expr) {
                Expr::ScalarFunction(call)
                    if call.name() == "date_part"
                        && text_of(&call.args[0]).as_deref() == Some("epoch") =>
                {
                    self.without_casts(&call.args[1])
                }
                other => other,
            };
            let (input, path) = self.path_of(time)?;
            path.fields.is_empty().then_some((input, path.column))
        };
        match column_of(start).zip(column_of(end)) {
            Some(((input, from), (same, to))) if input == same => {
                let range = self.of_measure(
                    input,
                    Measure::Difference { from: from.min(to), to: from.max(to) },
                );
                if from < to { range } else { difference_range(hull([0.0]), range) }
            }
            _ => Interval::EVERYTHING,
        }
    }

    fn of_measure(&self, input: usize, measure: Measure) -> Interval {
        let range =
            self.compiler.inputs.list[input].table.range_of(&measure, self.headless == Some(input));
        rounded_to(hull(range.into_iter().flat_map(|(low, high)| [low, high])), &DataType::Float64)
    }

    /// The stored input that `expr` is read from, and the path to its column or struct field.
    fn path_of(&self, expr: &Expr) -> Option<(usize, FieldPath)> {
        let inputs = self.compiler.inputs;
        match expr {
            Expr::Column(_) if !inputs.is_computed(expr) => {
                let path = FieldPath { column: inputs.position_of(expr)?, fields: Vec::new() };
                Some((inputs.used_by(expr).trailing_zeros() as usize, path))
            }
            Expr::ScalarFunction(call) if call.name() == "get_field" => {
                let (input, mut path) = self.path_of(&call.args[0])?;
                for name in &call.args[1..] {
                    path.fields.push(name.as_literal()?.try_as_str()??.to_owned());
                }
                Some((input, path))
            }
            _ => None,
        }
    }
}
