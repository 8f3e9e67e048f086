//! Telling a CSV file's titles, header and data apart, among its first records.

use super::sample::{Record, column, usual_width};
use crate::FileOptions;
use crate::read::text::{Evidence, Kinds};

/// Consecutive numbers in this range make a header, as columns are often named after years.
const YEARS: std::ops::Range<u16> = 1900..2100;
const MAX_TITLE_RECORDS: usize = 20;

/// The number of records above the header.
pub(super) fn title_records(records: &[Record], kinds: Kinds, options: &FileOptions) -> usize {
    let (width, _) = usual_width(records);
    if width == 1 || is_word_above_text(records, kinds, options) {
        return 0;
    }
    let leading = |is_title: &dyn Fn(&Record) -> bool| {
        records.iter().take(MAX_TITLE_RECORDS).take_while(|record| is_title(record)).count()
    };
    let is_name = |field: &String| !Evidence::of([field.as_str()], kinds, options).is_typed();

    // Too few fields, or one value and then padding, are enough to make a title.
    let is_plainly_a_title = |record: &Record| {
        record.filled() <= usize::from(!record.fields[0].is_empty())
            || record.fields.len() + 1 < width
    };
    let plain = leading(&is_plainly_a_title);

    // A comment, or a title with delimiters in its text, could as well be the header. It counts as
    // a title only if the record below it is clearly the header.
    let doubtful = leading(&|record| {
        is_plainly_a_title(record)
            || record.is_comment()
            || record.fields.len() < width
            || record.used_width() > width
    });
    if doubtful > plain
        && let [header, rest @ ..] = &records[doubtful..]
        && header.filled() == header.used_width()
        && header.fields.iter().all(is_name)
    {
        let is_typed = |at| Evidence::of(column(rest, at), kinds, options).is_typed();
        let is_prose = |record: &Record| {
            is_plainly_a_title(record)
                || record.is_comment() && record.fields.len() != width
                || record.has_blank_after_delimiter && !header.has_blank_after_delimiter
        };
        let names_typed_values = header.fields.iter().enumerate().any(|(at, name)| {
            is_typed(at) && !Evidence::of([name.as_str()], kinds, options).is_blank()
        });
        if names_typed_values || records[..doubtful].iter().all(is_prose) {
            return doubtful;
        }
    }

    let is_header =
        |record: &Record| match records[..plain].iter().all(|title| title.fields.len() < width) {
            true => {
                is_name(&record.fields[0])
                    && !is_data(record, &records[plain + 1..], kinds, options)
            }
            false => record.fields.iter().all(is_name),
        };
    if records.get(plain).is_some_and(is_header) { plain } else { 0 }
}

/// Whether the first record is one word above nothing but text. That is as likely the name of the
/// only column as a title.
pub(super) fn is_word_above_text(records: &[Record], kinds: Kinds, options: &FileOptions) -> bool {
    let [first, second, rest @ ..] = records else { return false };
    let is_typed = |at| Evidence::of(column(rest, at), kinds, options).is_typed();
    matches!(&first.fields[..], [word] if !word.contains([' ', '=']))
        && second.fields.len() > 1
        && !(0..second.fields.len()).any(is_typed)
}

/// Whether some columns have a type other than text, and the first record keeps to all of those.
pub(super) fn is_data(
    first: &Record,
    rest: &[Record],
    kinds: Kinds,
    options: &FileOptions,
) -> bool {
    let years: Vec<u16> = first
        .fields
        .iter()
        .filter_map(|field| field.parse().ok())
        .filter(|year| YEARS.contains(year))
        .collect();
    if years.len() > 1
        && years.is_sorted_by(|a, b| a + 1 == *b)
        && rest.first().is_some_and(|next| {
            !next.fields.iter().any(|field| field.parse().is_ok_and(|year| YEARS.contains(&year)))
        })
    {
        return false;
    }
    let mut is_any_typed = false;
    for (at, field) in first.fields.iter().enumerate() {
        let below = || column(rest, at);
        if rest.is_empty() {
            is_any_typed |= Evidence::of([field.as_str()], kinds, options).is_typed();
        } else if Evidence::of(below(), kinds, options).is_typed() {
            if !Evidence::of(below().chain([field.as_str()]), kinds, options).is_typed() {
                return false;
            }
            is_any_typed |= Evidence::of([field.as_str()], kinds, options).is_typed();
        }
    }
    is_any_typed
}
