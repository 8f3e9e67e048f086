//! Reading one value of a stream, where there is no column of later values to settle its type.

use std::borrow::Cow;

use super::moment::{self, Order};
use super::{is_null, number};
use crate::FileOptions;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// A number in ASCII, with a decimal point and without marks between thousands.
    Number(Cow<'a, str>),
    /// Nanoseconds since 1970 or, without a date, since midnight.
    Moment(i128),
    Text(&'a str),
}

/// How a stream writes its numbers, as far as that is known.
pub(in crate::read) struct Notation {
    pub decimal_mark: Option<u8>,
    /// Whether `1,234` and `1.234` are taken as in English while nothing says otherwise.
    pub presumes_point: bool,
}

impl Notation {
    /// Reads one value. The error says what is ambiguous in it.
    pub fn read<'a>(&mut self, text: &'a str, options: &FileOptions) -> Result<Cell<'a>, String> {
        let trimmed = text.trim_ascii();
        if is_null(text, options) {
            return Ok(Cell::Null);
        } else if let Some(number) = self.number(trimmed)? {
            return Ok(Cell::Number(number));
        }
        let in_order = |order| moment::parse(trimmed, order, options.date_format.as_deref());
        match in_order(Order::Given) {
            Some(moment) => Ok(Cell::Moment(moment.epoch_nanoseconds())),
            None if in_order(Order::DayFirst).or(in_order(Order::MonthFirst)).is_some() => {
                Err(format!(
                    "the day or the month may come first in {trimmed}; give --date-format, as in %d/%m/%Y"
                ))
            }
            None => Ok(moment::parse_time(trimmed)
                .map_or(Cell::Text(text), |time| Cell::Moment(time.into()))),
        }
    }

    fn number<'a>(&mut self, text: &'a str) -> Result<Option<Cow<'a, str>>, String> {
        let with = |mark| number::parse(text, mark).and_then(|_| number::plain(text, mark));
        if self.decimal_mark.is_none() && text.contains(['.', ',']) {
            self.decimal_mark = match (with(b'.'), with(b',')) {
                (Some(_), Some(_)) if !self.presumes_point => {
                    return Err(format!(
                        "the mark in {text} may stand before decimals or thousands; give --decimal"
                    ));
                }
                (Some(_), _) => Some(b'.'),
                (None, comma) => comma.map(|_| b','),
            };
        }
        Ok(with(self.decimal_mark.unwrap_or(b'.')))
    }
}
