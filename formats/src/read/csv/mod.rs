//! The rows of a CSV file.
//!
//! `csv-core` splits the fields. Arrow's reader, which is built on it, fixes its types beforehand,
//! takes `02139` for a number, and knows neither decimal commas nor the line of a bad value.

mod dialect;
mod fields;
mod header;
mod notes;
mod records;
mod sample;

use std::sync::Arc;

pub use self::dialect::DELIMITERS;
pub(super) use self::dialect::Dialect;
pub(super) use self::fields::{MAX_PADDED_QUOTE_BYTES, Opening, Quoting, Splitter};
pub(super) use self::notes::row_notes;
use self::records::Records;
pub(super) use self::sample::MAX_FIELDS;
use super::lines::{Chunks, Syntax};
use super::source::Source;
use super::text::{Evidence, Kinds, Profile, ReadPlan, Shape, is_null};
use super::{FileOptions, Job, Jobs};
use crate::error::Result;

fn jobs<'a, T: 'a>(
    source: &'a Source,
    dialect: &'a Dialect,
    options: &'a FileOptions,
    work: impl Fn(Records) -> Result<T> + Send + Sync + 'a,
) -> Result<Jobs<'a, T>> {
    let work = Arc::new(work);
    let syntax = Syntax::Csv { quoting: dialect.quoting, title_bytes: dialect.title_bytes };
    let chunks = Chunks::new(source, source.text(options)?, syntax)
        .take_while(|_| !dialect.names.is_empty());
    Ok(Box::new(chunks.map(move |chunk| {
        let chunk = chunk?;
        let work = work.clone();
        Ok(Job::new(chunk.bytes.len(), move || {
            work(Records::parse(chunk, source, dialect, options)?)
        }))
    })))
}

pub(super) fn profiles<'a>(
    source: &'a Source,
    dialect: &'a Dialect,
    options: &'a FileOptions,
) -> Result<Jobs<'a, Profile>> {
    let kinds = Kinds::in_csv(dialect.quoting.delimiter, options);
    jobs(source, dialect, options, move |records| {
        let shape = |position| {
            let mut evidence = Evidence::default();
            for (row, value) in
                records.column(position).enumerate().filter(|(_, value)| !is_null(value, options))
            {
                evidence.add(value, kinds, options, || (source.name(), records.line_of(row)));
                if evidence.is_text() {
                    break;
                }
            }
            Shape::Scalar(evidence.into())
        };
        Ok(dialect.names.iter().cloned().zip((0..dialect.names.len()).map(shape)).collect())
    })
}

/// Makes the jobs that read the `wanted` columns, each given by its position, its name and how to
/// read it.
pub(super) fn columns<'a>(
    source: &'a Source,
    dialect: &'a Dialect,
    wanted: Vec<(usize, &'a str, &'a ReadPlan)>,
    options: &'a FileOptions,
) -> Result<Jobs<'a>> {
    jobs(source, dialect, options, move |records| {
        let columns = wanted.iter().map(|&(position, name, read_plan)| {
            let ReadPlan::Scalar(converter) = read_plan else {
                return Err(source.error(format!("{name} is nested in another file")));
            };
            let is_quoted_text = |row| converter.is_textual() && records.is_quoted(row, position);
            let values = records.column(position).enumerate().map(|(row, value)| {
                (!converter.is_null(value, options) || is_quoted_text(row)).then_some(value)
            });
            converter.convert(values, options).map_err(|row| {
                let value = records.column(position).nth(row).unwrap_or_default();
                converter.mismatch(name, value, source, records.line_of(row))
            })
        });
        Ok((records.len(), columns.collect::<Result<_>>()?))
    })
}
