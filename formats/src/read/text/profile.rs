//! The evidence of all the columns of some text, nested ones included.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use dbo_storage::MAX_COLUMNS;

use super::{Converter, Evidence, Kinds};
use crate::FileOptions;
use crate::error::{Error, Result};

/// A JSON object with more names than this most likely has data for names, and is kept as text.
const MAX_STRUCT_MEMBERS: usize = 500;

/// The shapes of some columns, or of the members of objects. Names that differ only in case are the
/// same.
#[derive(Default)]
pub(in crate::read) struct Profile {
    columns: Vec<(String, Shape)>,
    positions: HashMap<String, usize>,
    /// The number of columns at the end that occur only in the names of folders.
    folder_columns: usize,
    is_of_folders: bool,
}

pub(in crate::read) enum Shape {
    /// There has been no value.
    Null,
    Scalar(Box<Evidence>),
    List(Box<Shape>),
    Struct(Profile),
    /// Values of several shapes, which are kept as their JSON text.
    Mixed,
}

/// How to read a column.
pub(in crate::read) enum ReadPlan {
    Scalar(Converter),
    List(Box<ReadPlan>),
    Struct(Vec<(String, ReadPlan)>),
}

impl FromIterator<(String, Shape)> for Profile {
    /// Makes a profile that cannot look up names, and serves only as the argument of
    /// [`Profile::merge`].
    fn from_iter<I: IntoIterator<Item = (String, Shape)>>(columns: I) -> Self {
        Self { columns: columns.into_iter().collect(), ..Self::default() }
    }
}

impl Profile {
    /// The profile of the `name=value` folders in a file's path. It must be merged after those of
    /// all files' contents.
    pub fn of_folders(
        folders: &[(String, Option<String>)],
        file: Arc<str>,
        options: &FileOptions,
    ) -> Self {
        let column = |(name, value): &(String, Option<String>)| {
            let mut evidence = Evidence::default();
            if let Some(value) = value {
                evidence.add(value, Kinds::in_csv(b',', options), options, || (file.clone(), 0));
            }
            (name.clone(), Shape::Scalar(evidence.into()))
        };
        Self { is_of_folders: true, ..folders.iter().map(column).collect() }
    }

    /// The position of a column, which is added if it is new.
    pub fn position(&mut self, name: &str) -> Result<usize> {
        if let Some(&position) = self.positions.get(name) {
            return Ok(position);
        } else if self.columns.len() == MAX_COLUMNS {
            return Err(Error::Invalid(format!(
                "the input passes the limit of {MAX_COLUMNS} columns"
            )));
        }
        let position = *self.positions.entry(name.to_lowercase()).or_insert(self.columns.len());
        self.positions.insert(name.to_owned(), position);
        self.columns
            .extend((position == self.columns.len()).then(|| (name.to_owned(), Shape::Null)));
        Ok(position)
    }

    pub fn shape(&mut self, position: usize) -> &mut Shape {
        &mut self.columns[position].1
    }

    pub fn is_like_a_map(&self) -> bool {
        self.columns.len() > MAX_STRUCT_MEMBERS
    }

    pub fn names_in_files(&self) -> impl Iterator<Item = &str> {
        self.columns[..self.columns.len() - self.folder_columns]
            .iter()
            .map(|(name, _)| name.as_str())
    }

    /// Takes in the evidence of the text that follows.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        let before = self.columns.len();
        for (name, shape) in later.columns {
            let position = self.position(&name)?;
            self.shape(position).merge(shape)?;
        }
        self.folder_columns += if later.is_of_folders { self.columns.len() - before } else { 0 };
        Ok(())
    }

    /// Whether there is a column of which nothing can be guessed.
    pub fn has_blank_column(&self, options: &FileOptions) -> bool {
        let is_blank = |(name, shape): &(String, Shape)| {
            matches!(shape, Shape::Scalar(evidence) if evidence.is_blank())
                && options.type_of(name).is_none()
        };
        self.columns.iter().any(is_blank)
    }

    pub fn read_plans(
        &self,
        options: &FileOptions,
        is_settled: bool,
        notes: &mut Vec<String>,
    ) -> Result<Vec<(String, ReadPlan)>> {
        let mut marks = self.columns.iter().filter_map(|(_, shape)| {
            if let Shape::Scalar(evidence) = shape { evidence.proven_mark() } else { None }
        });
        let usual_mark = marks.next().filter(|&first| marks.all(|mark| mark == first));
        let mut chooser = Chooser { usual_mark, is_settled, notes };
        let read_plan = |(name, shape): &(String, Shape)| {
            let is_blank = matches!(shape, Shape::Null)
                || matches!(shape, Shape::Scalar(evidence) if evidence.is_blank());
            let of_table = options.table_type(name).filter(|own| is_blank && !own.is_nested());
            let forced = options.type_of(name).or(of_table);
            Ok((name.clone(), chooser.read_plan(name, shape, forced)?))
        };
        self.columns.iter().map(read_plan).collect()
    }
}

struct Chooser<'a> {
    usual_mark: Option<u8>,
    is_settled: bool,
    notes: &'a mut Vec<String>,
}

impl Chooser<'_> {
    fn read_plan(
        &mut self,
        name: &str,
        shape: &Shape,
        forced: Option<&DataType>,
    ) -> Result<ReadPlan> {
        let is_nested = forced.is_none_or(DataType::is_nested);
        Ok(match shape {
            Shape::List(items) if is_nested => {
                let item = if let Some(DataType::List(item)) = forced { Some(item) } else { None };
                ReadPlan::List(
                    self.read_plan(name, items, item.map(|item| item.data_type()))?.into(),
                )
            }
            Shape::Struct(members)
                if is_nested && !members.columns.is_empty() && !members.is_like_a_map() =>
            {
                let read_plans = members.columns.iter().map(|(member, shape)| {
                    let own = if let Some(DataType::Struct(own)) = forced {
                        own.find(member)
                    } else {
                        None
                    };
                    let forced = own.map(|(_, field)| field.data_type());
                    Ok((
                        member.clone(),
                        self.read_plan(&format!("{name}.{member}"), shape, forced)?,
                    ))
                });
                ReadPlan::Struct(read_plans.collect::<Result<_>>()?)
            }
            Shape::Scalar(evidence) => {
                self.notes.extend(evidence.note(name).filter(|_| forced.is_none()));
                ReadPlan::Scalar(evidence.converter(
                    name,
                    self.usual_mark,
                    forced,
                    self.is_settled,
                )?)
            }
            _ => ReadPlan::Scalar(Evidence::default().converter(name, None, forced, true)?),
        })
    }
}

impl Shape {
    fn merge(&mut self, later: Self) -> Result<()> {
        match (&mut *self, later) {
            (_, Self::Null) => {}
            (Self::Null, later) => *self = later,
            (Self::Scalar(own), Self::Scalar(later)) => own.merge(&later),
            (Self::List(own), Self::List(later)) => own.merge(*later)?,
            (Self::Struct(own), Self::Struct(later)) if !own.is_like_a_map() => own.merge(later)?,
            _ => *self = Self::Mixed,
        }
        Ok(())
    }
}

impl ReadPlan {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(converter) => converter.data_type.clone(),
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Struct(members) => DataType::Struct(
                members
                    .iter()
                    .map(|(name, read_plan)| Field::new(name, read_plan.data_type(), true))
                    .collect(),
            ),
        }
    }
}
