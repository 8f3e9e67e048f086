//! Inferring the type of a column of text, by ruling out each kind of value that some text does not
//! fit.

use std::sync::Arc;

use arrow::datatypes::DataType;
use dbo_storage::UTC;

use super::converter::{Converter, parse_boolean};
use super::moment::{self, Order, Precision};
use super::number::{self, MAX_EXACT_DIGITS};
use crate::FileOptions;
use crate::error::{Error, Result};

/// What programs write for a missing number or date. In a column of text these are text.
pub(in crate::read) const MISSING: [&str; 8] =
    ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N"];
const WORD_DIGITS: u32 = dbo_storage::WORD_DIGITS as u32;
/// With more decimal places, a number was most likely printed from a double, which takes at most 17
/// digits.
const MAX_DECIMAL_PLACES: u32 = 9;
pub(super) const DOUBLE_DIGITS: u32 = 17;
const MAX_QUOTED_CHARACTERS: usize = 60;

/// Whether `text` is NULL in a column that is not text.
#[inline(always)]
pub(in crate::read) fn is_null(text: &str, options: &FileOptions) -> bool {
    let is_plainly_a_value =
        options.null.is_none() && text.as_bytes().first().is_some_and(u8::is_ascii_digit);
    !is_plainly_a_value && is_marked_null(text, options)
}

fn is_marked_null(text: &str, options: &FileOptions) -> bool {
    let trimmed = text.trim_ascii();
    trimmed.is_empty()
        || options.null.as_ref().map_or(MISSING.contains(&trimmed), |null| text == null)
}

#[derive(Clone, Copy)]
enum Kind {
    Boolean,
    /// A number with this decimal mark.
    Number(u8),
    Moment(Order),
    Time,
}

/// All kinds. Where several fit, the first is preferred.
const KINDS: [Kind; 8] = [
    Kind::Boolean,
    Kind::Moment(Order::Given),
    Kind::Number(b'.'),
    Kind::Number(b','),
    Kind::Moment(Order::Evident),
    Kind::Moment(Order::MonthFirst),
    Kind::Moment(Order::DayFirst),
    Kind::Time,
];
const POINT: usize = 2;
const COMMA: usize = 3;
const MONTH_FIRST: usize = 5;
const DAY_FIRST: usize = 6;

/// The kinds that a value may have, given its file's format and the user's options.
#[derive(Clone, Copy)]
pub(in crate::read) struct Kinds {
    allowed: [bool; KINDS.len()],
    /// Whether `1.234` could well mean more than a thousand.
    groups_by_points: bool,
    /// In JSON, whether the value is a string.
    is_string: Option<bool>,
}

impl Kinds {
    pub fn in_csv(delimiter: u8, options: &FileOptions) -> Self {
        let allows = |kind| match kind {
            Kind::Number(mark) => options
                .decimal_mark
                .map_or(mark == b'.' || delimiter != b',', |given| given == mark),
            Kind::Moment(Order::Given) => options.date_format.is_some(),
            Kind::Moment(_) => options.date_format.is_none(),
            Kind::Boolean | Kind::Time => true,
        };
        Self { allowed: KINDS.map(allows), groups_by_points: delimiter == b';', is_string: None }
    }

    pub fn in_json(is_string: bool, options: &FileOptions) -> Self {
        let mut kinds = Self { is_string: Some(is_string), ..Self::in_csv(b',', options) };
        for (is_allowed, kind) in kinds.allowed.iter_mut().zip(KINDS) {
            *is_allowed = match kind {
                Kind::Boolean | Kind::Number(b'.') => !is_string,
                Kind::Number(_) => false,
                Kind::Moment(_) | Kind::Time => *is_allowed && is_string,
            };
        }
        kinds
    }
}

/// A value that rules out a kind, and where it stands.
#[derive(Clone)]
struct Counterexample {
    text: String,
    file: Arc<str>,
    line: u64,
    /// The number of values before it in its column.
    rank: u64,
}

#[derive(Clone, Copy, Default)]
struct Digits {
    whole: u32,
    scale: u32,
    significant: u32,
    outgrows_integers: bool,
    outgrows_doubles: bool,
    is_floating: bool,
    is_grouped: bool,
}

#[derive(Clone, Copy, Default)]
struct Times {
    has_time: bool,
    precision: Precision,
    has_zone: bool,
    lacks_zone: bool,
}

/// What the values of one column have shown about its type.
#[derive(Clone, Default)]
pub(in crate::read) struct Evidence {
    /// The number of values seen. It stops growing once all kinds are ruled out.
    values: u64,
    /// For each kind, the first value that is not of it.
    counterexamples: [Option<Counterexample>; KINDS.len()],
    /// The digits of the numbers as read with a decimal point, and as read with a decimal comma.
    digits: [Digits; 2],
    times: Times,
    groups_by_points: bool,
    /// Whether JSON had a number or a boolean here.
    has_literal: bool,
    /// Whether every JSON string here holds a number. It is `None` if there was no string.
    has_only_numerals: Option<bool>,
}

impl Digits {
    fn merge(&mut self, other: Self) {
        self.whole = self.whole.max(other.whole);
        self.scale = self.scale.max(other.scale);
        self.significant = self.significant.max(other.significant);
        self.outgrows_integers |= other.outgrows_integers;
        self.outgrows_doubles |= other.outgrows_doubles;
        self.is_floating |= other.is_floating;
        self.is_grouped |= other.is_grouped;
    }

    fn data_type(self) -> DataType {
        let Self { whole, scale, significant, .. } = self;
        match whole + scale {
            _ if self.is_floating && self.outgrows_doubles => DataType::Utf8View,
            _ if self.is_floating => DataType::Float64,
            _ if scale == 0 && !self.outgrows_integers => DataType::Int64,
            ..=WORD_DIGITS if scale <= MAX_DECIMAL_PLACES => {
                DataType::Decimal128(WORD_DIGITS as u8, scale as i8)
            }
            _ if scale > MAX_DECIMAL_PLACES
                && significant <= DOUBLE_DIGITS
                && !self.outgrows_doubles =>
            {
                DataType::Float64
            }
            ..=MAX_EXACT_DIGITS => DataType::Decimal128(MAX_EXACT_DIGITS as u8, scale as i8),
            _ if scale > 0 && !self.outgrows_doubles => DataType::Float64,
            _ => DataType::Utf8View,
        }
    }
}

impl Times {
    fn merge(&mut self, other: Self) {
        self.has_time |= other.has_time;
        self.precision.merge(other.precision);
        self.has_zone |= other.has_zone;
        self.lacks_zone |= other.lacks_zone;
    }
}

impl Evidence {
    pub fn of<'a>(
        values: impl IntoIterator<Item = &'a str>,
        kinds: Kinds,
        options: &FileOptions,
    ) -> Self {
        let mut evidence = Self::default();
        let present = values.into_iter().filter(|value| !is_null(value, options));
        present.for_each(|value| evidence.add(value, kinds, options, || ("".into(), 0)));
        evidence
    }

    /// Takes a value that is not NULL. `location` gives its file and line.
    pub fn add(
        &mut self,
        text: &str,
        kinds: Kinds,
        options: &FileOptions,
        location: impl Fn() -> (Arc<str>, u64),
    ) {
        let mut counterexample = None;
        let trimmed = text.trim_ascii();
        for (position, kind) in KINDS.into_iter().enumerate() {
            if self.counterexamples[position].is_none()
                && !(kinds.allowed[position] && self.fits(trimmed, kind, options))
            {
                let counterexample = counterexample.get_or_insert_with(|| {
                    let (file, line) = location();
                    Counterexample {
                        text: text.chars().take(MAX_QUOTED_CHARACTERS).collect(),
                        file,
                        line,
                        rank: self.values,
                    }
                });
                self.counterexamples[position] = Some(counterexample.clone());
            }
        }
        self.groups_by_points |= kinds.groups_by_points;
        self.has_literal |= kinds.is_string == Some(false);
        if kinds.is_string == Some(true) && self.has_only_numerals != Some(false) {
            self.has_only_numerals =
                Some(number::parse(text, b'.').is_some_and(|own| !own.is_code));
        }
        self.values += 1;
    }

    fn fits(&mut self, text: &str, kind: Kind, options: &FileOptions) -> bool {
        match kind {
            Kind::Boolean => parse_boolean(text).is_some(),
            Kind::Number(mark) => {
                number::parse(text, mark).filter(|number| !number.is_code).is_some_and(|number| {
                    let number::Number {
                        whole, scale, significant, is_floating, is_grouped, ..
                    } = number;
                    let outgrows_integers =
                        whole > MAX_EXACT_DIGITS || i64::try_from(number.digits).is_err();
                    self.digits[usize::from(mark == b',')].merge(Digits {
                        whole,
                        scale,
                        significant,
                        outgrows_integers,
                        outgrows_doubles: number.outgrows_doubles(),
                        is_floating,
                        is_grouped,
                    });
                    true
                })
            }
            Kind::Moment(order) => moment::parse(text, order, options.date_format.as_deref())
                .is_some_and(|moment| {
                    self.times.has_time |= moment.nanoseconds.is_some();
                    self.times.precision.add(moment.epoch_nanoseconds());
                    self.times.has_zone |= moment.offset.is_some();
                    self.times.lacks_zone |= moment.offset.is_none();
                    true
                }),
            Kind::Time => moment::parse_time(text)
                .inspect(|&time| self.times.precision.add(time.into()))
                .is_some(),
        }
    }

    /// Takes in the evidence of the values that follow.
    pub fn merge(&mut self, later: &Self) {
        for (own, other) in self
            .counterexamples
            .iter_mut()
            .zip(&later.counterexamples)
            .filter(|(own, _)| own.is_none())
        {
            *own = other.clone().map(|counterexample| Counterexample {
                rank: self.values + counterexample.rank,
                ..counterexample
            });
        }
        self.digits.iter_mut().zip(later.digits).for_each(|(own, other)| own.merge(other));
        self.times.merge(later.times);
        self.groups_by_points |= later.groups_by_points;
        self.has_literal |= later.has_literal;
        self.has_only_numerals =
            self.has_only_numerals.into_iter().chain(later.has_only_numerals).min();
        self.values += later.values;
    }

    pub fn is_blank(&self) -> bool {
        self.values == 0
    }

    pub fn is_text(&self) -> bool {
        self.counterexamples.iter().all(Option::is_some)
    }

    pub fn is_typed(&self) -> bool {
        !self.is_blank() && !self.is_text()
    }

    fn could_be(&self, position: usize) -> bool {
        self.counterexamples[position].is_none()
    }

    /// The decimal mark that this column proves its file to use.
    pub(super) fn proven_mark(&self) -> Option<u8> {
        match (self.could_be(POINT), self.could_be(COMMA)) {
            (true, false) if self.digits[0].scale > 0 => Some(b'.'),
            (false, true) => Some(b','),
            _ => None,
        }
    }

    /// Explains why a column that began with numbers or dates is text, or why its times lose
    /// digits.
    pub(super) fn note(&self, name: &str) -> Option<String> {
        if self.could_be(POINT)
            && !self.is_blank()
            && self.digits[0].data_type() == DataType::Utf8View
        {
            return Some(format!(
                "The column {name} is text because no type of number holds all its values."
            ));
        }
        if !self.is_text() {
            return self.times.precision.note(name);
        } else if self.has_only_numerals == Some(true) {
            return Some(format!(
                "The column {name} is text because its numbers are in quotes. --type can make them numbers."
            ));
        }
        let last =
            self.counterexamples.iter().flatten().max_by_key(|counterexample| counterexample.rank);
        let Counterexample { text, file, line, .. } =
            last.filter(|counterexample| counterexample.rank > 0 || self.has_literal)?;
        Some(format!("The column {name} is text because of {text:?} in {file}, line {line}."))
    }

    /// Chooses the column's type, and how to convert its text. `usual_mark` is the decimal mark of
    /// the other columns, if they agree. `forced` is a type that the column must have.
    pub(super) fn converter(
        &self,
        name: &str,
        usual_mark: Option<u8>,
        forced: Option<&DataType>,
        is_settled: bool,
    ) -> Result<Converter> {
        let ambiguous = |problem: &str| {
            Err(Error::Invalid(format!("the column {name} is ambiguous: {problem}")))
        };
        let wants = |kind: &Kind| match (kind, forced) {
            (_, None) => !self.is_blank(),
            (Kind::Number(_), Some(forced)) => forced.is_numeric(),
            (Kind::Moment(_), Some(forced)) => {
                matches!(forced, DataType::Date32 | DataType::Timestamp(..))
            }
            _ => false,
        };
        // A forced type is read as the kind that fits the most values before it fails, so that the
        // error names the odd value.
        let values_that_fit = |position: usize| {
            self.counterexamples[position]
                .as_ref()
                .map_or(u64::MAX, |counterexample| counterexample.rank)
        };
        let candidates = (0..KINDS.len()).filter(|&position| {
            wants(&KINDS[position]) && (forced.is_some() || self.could_be(position))
        });
        let best = candidates.min_by_key(|&position| std::cmp::Reverse(values_that_fit(position)));
        let mut converter = Converter::of_text(forced.is_some(), is_settled);
        converter.data_type = match best.map(|position| (position, KINDS[position])) {
            None => DataType::Utf8View,
            Some((_, Kind::Boolean)) => DataType::Boolean,
            Some((_, Kind::Time)) => DataType::Time64(self.times.precision.unit()),
            Some((position, Kind::Number(mark))) => {
                let [by_point, by_comma] = self.digits;
                let is_mark_ambiguous = position == POINT
                    && self.could_be(COMMA)
                    && (by_point.is_grouped
                        || by_comma.is_grouped && (self.groups_by_points || usual_mark.is_some()));
                converter.mark = match (is_mark_ambiguous, usual_mark) {
                    (false, _) => mark,
                    (true, Some(usual)) => usual,
                    (true, None) => {
                        return ambiguous(
                            "its marks could stand before decimals or between thousands. Give --decimal . or --decimal ,",
                        );
                    }
                };
                let digits = self.digits[usize::from(converter.mark == b',')];
                converter.allows_groups = digits.is_grouped;
                digits.data_type()
            }
            Some((MONTH_FIRST, _)) if self.could_be(DAY_FIRST) => {
                return ambiguous(
                    "its dates could start with the day or with the month. Give --date-format '%d/%m/%Y' or '%m/%d/%Y'",
                );
            }
            Some(_) if self.times.has_zone && self.times.lacks_zone && forced.is_none() => {
                return ambiguous(&format!(
                    "some of its times have a zone and some do not. Give --type {name}=TIMESTAMPTZ to take those as UTC"
                ));
            }
            Some((_, Kind::Moment(order))) => {
                converter.order = order;
                converter.cuts_digits = forced.is_none() && self.times.precision.cuts_digits();
                let zone = self.times.has_zone.then(|| UTC.into());
                if self.times.has_time {
                    DataType::Timestamp(self.times.precision.unit(), zone)
                } else {
                    DataType::Date32
                }
            }
        };
        converter.data_type = forced.cloned().unwrap_or(converter.data_type);
        Ok(converter)
    }
}
