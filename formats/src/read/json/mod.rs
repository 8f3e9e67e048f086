//! The rows of a JSON file: one object on each line, or an array of objects.
//!
//! `serde_json` splits each value into the raw text of its members, which then gets types as CSV
//! does. Arrow's inference would round large integers and decimals to doubles.

mod framing;
mod split;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};

pub(super) use self::framing::{Framing, starts};
pub(super) use self::split::{members, with_nonfinite_quoted};
use super::lines::{Chunk, Chunks, Syntax, excerpt};
use super::source::{NOT_UTF8, Source};
use super::text::{Evidence, Kinds, Profile, ReadPlan, Shape};
use super::{FileOptions, Job, Jobs};
use crate::error::Result;

/// Values that lie deeper are kept as their JSON text.
const MAX_DEPTH: usize = 32;

/// Strict writers, dbo among them, put these numbers in quotes, as JSON has no other way to write them.
const QUOTED_NUMBERS: [&str; 5] =
    [r#""NaN""#, r#""inf""#, r#""-inf""#, r#""Infinity""#, r#""-Infinity""#];

/// The text of a value other than `null`, and the line that it is on.
type Value<'a> = Option<(&'a str, u64)>;

struct Parser<'a> {
    source: &'a Source,
    options: &'a FileOptions,
}

impl Parser<'_> {
    fn parse<'t, T>(
        &self,
        (text, line): (&'t str, u64),
        split: fn(&'t str) -> serde_json::Result<T>,
    ) -> Result<T> {
        split(text).map_err(|error| {
            let error = error.to_string();
            let problem = error.rsplit_once(" at line ").map_or(&*error, |(problem, _)| problem);
            let forms = "A file is JSON Lines, with one whole object on each line, or an array of objects; --skip drops lines above them";
            self.source.error_at(line, format!("{problem} in {}. {forms}", excerpt(text.as_bytes())))
        })
    }

    fn lines<'t>(&self, chunk: &'t Chunk) -> Result<Vec<Value<'t>>> {
        let failure = |error: std::str::Utf8Error| {
            self.source.error_at(chunk.line_at(error.valid_up_to()), NOT_UTF8)
        };
        let lines =
            str::from_utf8(&chunk.bytes).map_err(failure)?.split('\n').zip(chunk.line_at(0)..);
        let records = lines
            .flat_map(|(line, number)| line.split('\r').map(move |text| (text.trim(), number)));
        Ok(records.filter(|(text, _)| !text.is_empty()).map(Some).collect())
    }

    /// The text of a scalar: a string without its quotes, and anything else as it is written.
    fn scalar<'t>(&self, value: (&'t str, u64)) -> Result<Cow<'t, str>> {
        Ok(if value.0.starts_with('"') {
            self.parse(value, split::string)?
        } else {
            value.0.into()
        })
    }

    fn observe_members(
        &self,
        profile: &mut Profile,
        object: (&str, u64),
        depth: usize,
    ) -> Result<()> {
        let mut seen = Vec::new();
        for (name, value) in self.parse(object, split::members)? {
            let position =
                profile.position(&name).map_err(|error| self.source.error_at(object.1, error))?;
            seen.push(position);
            self.observe(profile.shape(position), (value, object.1), depth + 1)?;
        }
        seen.sort_unstable();
        if seen.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(self.source.error_at(
                object.1,
                "an object has two members of one name, or of names that differ only in case",
            ));
        }
        Ok(())
    }

    fn observe(&self, shape: &mut Shape, value: (&str, u64), depth: usize) -> Result<()> {
        let first = value.0.as_bytes()[0];
        if let Shape::Null = shape {
            *shape = match first {
                b'n' => Shape::Null,
                b'{' | b'[' if depth > MAX_DEPTH => Shape::Mixed,
                b'{' => Shape::Struct(Profile::default()),
                b'[' => Shape::List(Shape::Null.into()),
                _ => Shape::Scalar(Evidence::default().into()),
            };
        }
        match (&mut *shape, first) {
            (_, b'n') => {}
            (Shape::Struct(members), b'{') if !members.is_like_a_map() => {
                self.observe_members(members, value, depth)?
            }
            (Shape::List(items), b'[') => {
                self.parse(value, split::items)?
                    .into_iter()
                    .try_for_each(|item| self.observe(items, (item, value.1), depth + 1))?;
            }
            (Shape::Scalar(evidence), _) if !b"{[".contains(&first) => {
                evidence.add(
                    &self.scalar(value)?,
                    Kinds::in_json(
                        first == b'"' && !QUOTED_NUMBERS.contains(&value.0),
                        self.options,
                    ),
                    self.options,
                    || (self.source.name(), value.1),
                );
            }
            _ => *shape = Shape::Mixed,
        }
        Ok(())
    }

    fn members(&self, objects: &[Value], wanted: &[(&str, &ReadPlan)]) -> Result<Vec<ArrayRef>> {
        let mut positions: HashMap<Cow<str>, Option<usize>> = wanted
            .iter()
            .zip(0..)
            .map(|((name, _), position)| (name.to_lowercase().into(), Some(position)))
            .collect();
        let mut members = vec![vec![None; objects.len()]; wanted.len()];
        for (row, object) in
            objects.iter().enumerate().filter_map(|(row, object)| Some((row, (*object)?)))
        {
            for (name, value) in self.parse(object, split::members)? {
                let position = positions.get(&name).copied().unwrap_or_else(|| {
                    let position = positions.get(name.to_lowercase().as_str()).copied().flatten();
                    *positions.entry(name).or_insert(position)
                });
                if let Some(position) = position {
                    members[position][row] = present(value, object.1);
                }
            }
        }
        members
            .iter()
            .zip(wanted)
            .map(|(values, (name, read_plan))| self.array(values, name, read_plan))
            .collect()
    }

    fn array(&self, values: &[Value], name: &str, read_plan: &ReadPlan) -> Result<ArrayRef> {
        let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
        Ok(match (read_plan, read_plan.data_type()) {
            (ReadPlan::Struct(members), DataType::Struct(fields)) => {
                let wanted: Vec<_> =
                    members.iter().map(|(name, read_plan)| (name.as_str(), read_plan)).collect();
                Arc::new(StructArray::try_new(fields, self.members(values, &wanted)?, nulls())?)
            }
            (ReadPlan::List(item), _) => {
                let mut items = Vec::new();
                let mut lengths = Vec::new();
                for &list in values {
                    let own = list
                        .map(|list| self.parse(list, split::items))
                        .transpose()?
                        .unwrap_or_default();
                    lengths.push(own.len());
                    items.extend(own.into_iter().map(|item| present(item, list?.1)));
                }
                let field = Field::new_list_field(item.data_type(), true);
                Arc::new(ListArray::try_new(
                    field.into(),
                    OffsetBuffer::from_lengths(lengths),
                    self.array(&items, name, item)?,
                    nulls(),
                )?)
            }
            (ReadPlan::Scalar(converter), _) => {
                let texts =
                    values.iter().map(|value| value.map(|value| self.scalar(value)).transpose());
                let texts = texts.collect::<Result<Vec<_>>>()?;
                converter.convert(texts.iter().map(Option::as_deref), self.options).map_err(
                    |row| {
                        let (value, line) = values[row].unwrap_or_default();
                        converter.mismatch(name, value, self.source, line)
                    },
                )?
            }
            (ReadPlan::Struct(_), _) => unreachable!("a struct has its type"),
        })
    }
}

fn present(value: &str, line: u64) -> Value<'_> {
    (value != "null").then_some((value, line))
}

fn jobs<'a, T: 'a>(
    source: &'a Source,
    options: &'a FileOptions,
    work: impl Fn(&Parser, &[Value]) -> Result<T> + Send + Sync + 'a,
) -> Result<Jobs<'a, T>> {
    let work = Arc::new(work);
    let text = Framing::new(source.text(options)?, options);
    Ok(Box::new(Chunks::new(source, Box::new(text), Syntax::Json).map(move |chunk| {
        let chunk = chunk?;
        let work = work.clone();
        let parser = Parser { source, options };
        Ok(Job::new(chunk.bytes.len(), move || work(&parser, &parser.lines(&chunk)?)))
    })))
}

pub(super) fn profiles<'a>(
    source: &'a Source,
    options: &'a FileOptions,
) -> Result<Jobs<'a, Profile>> {
    jobs(source, options, |parser, lines| {
        let mut profile = Profile::default();
        lines
            .iter()
            .flatten()
            .try_for_each(|&line| parser.observe_members(&mut profile, line, 0))?;
        Ok(profile)
    })
}

/// Makes the jobs that read the `wanted` columns, each given by its position, its name and how to
/// read it.
pub(super) fn columns<'a>(
    source: &'a Source,
    wanted: Vec<(usize, &'a str, &'a ReadPlan)>,
    options: &'a FileOptions,
) -> Result<Jobs<'a>> {
    let wanted: Vec<_> = wanted.into_iter().map(|(_, name, read_plan)| (name, read_plan)).collect();
    jobs(source, options, move |parser, lines| Ok((lines.len(), parser.members(lines, &wanted)?)))
}
