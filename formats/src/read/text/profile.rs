//! The evidence of all the columns of some text, nested ones included.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use dbo_storage::MAX_COLUMNS;

use super::{Evidence, Kinds, Reading};
use crate::error::{Error, Result};
use crate::read::FileOptions;

/// A JSON object with more names than this most likely has data for names, and is kept as text.
const MAX_STRUCT_MEMBERS: usize = 500;

/// Columns, or the members of objects. Names are the same in any case.
#[derive(Default)]
pub(in crate::read) struct Profile {
    columns: Vec<(String, Shape)>,
    positions: HashMap<String, usize>,
    /// So many of the last columns are only in the names of folders.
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
pub(in crate::read) enum Form {
    Scalar(Reading),
    List(Box<Form>),
    Struct(Vec<(String, Form)>),
}

impl FromIterator<(String, Shape)> for Profile {
    /// Only for [`Profile::merge`] to take in.
    fn from_iter<I: IntoIterator<Item = (String, Shape)>>(columns: I) -> Self {
        Self { columns: columns.into_iter().collect(), ..Self::default() }
    }
}

impl Profile {
    /// They must be merged last.
    pub fn of_folders(
        folders: &[(String, Option<String>)],
        file: Arc<str>,
        options: &FileOptions,
    ) -> Self {
        let column = |(name, value): &(String, Option<String>)| {
            let mut evidence = Evidence::default();
            value.iter().for_each(|value| {
                evidence.add(value, Kinds::in_csv(b',', options), options, || (file.clone(), 0))
            });
            (name.clone(), Shape::Scalar(evidence.into()))
        };
        Self { is_of_folders: true, ..folders.iter().map(column).collect() }
    }

    /// Adds the column if it is new.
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

    pub fn forms(
        &self,
        options: &FileOptions,
        is_settled: bool,
        notes: &mut Vec<String>,
    ) -> Result<Vec<(String, Form)>> {
        let mut marks = self.columns.iter().filter_map(|(_, shape)| {
            if let Shape::Scalar(evidence) = shape { evidence.proven_mark() } else { None }
        });
        let usual_mark = marks.next().filter(|&first| marks.all(|mark| mark == first));
        let mut chooser = Chooser { usual_mark, is_settled, notes };
        let form = |(name, shape): &(String, Shape)| {
            let is_blank = matches!(shape, Shape::Null)
                || matches!(shape, Shape::Scalar(evidence) if evidence.is_blank());
            let of_table = options.table_type(name).filter(|own| is_blank && !own.is_nested());
            let forced = options.type_of(name).or(of_table);
            Ok((name.clone(), chooser.form(name, shape, forced)?))
        };
        self.columns.iter().map(form).collect()
    }
}

struct Chooser<'a> {
    usual_mark: Option<u8>,
    is_settled: bool,
    notes: &'a mut Vec<String>,
}

impl Chooser<'_> {
    fn form(&mut self, name: &str, shape: &Shape, forced: Option<&DataType>) -> Result<Form> {
        let is_nested = forced.is_none_or(DataType::is_nested);
        Ok(match shape {
            Shape::List(items) if is_nested => {
                let item = if let Some(DataType::List(item)) = forced { Some(item) } else { None };
                Form::List(self.form(name, items, item.map(|item| item.data_type()))?.into())
            }
            Shape::Struct(members)
                if is_nested && !members.columns.is_empty() && !members.is_like_a_map() =>
            {
                let forms = members.columns.iter().map(|(member, shape)| {
                    let own = if let Some(DataType::Struct(own)) = forced {
                        own.find(member)
                    } else {
                        None
                    };
                    let forced = own.map(|(_, field)| field.data_type());
                    Ok((member.clone(), self.form(&format!("{name}.{member}"), shape, forced)?))
                });
                Form::Struct(forms.collect::<Result<_>>()?)
            }
            Shape::Scalar(evidence) => {
                self.notes.extend(evidence.surprise(name).filter(|_| forced.is_none()));
                Form::Scalar(evidence.reading(name, self.usual_mark, forced, self.is_settled)?)
            }
            _ => Form::Scalar(Evidence::default().reading(name, None, forced, true)?),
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

impl Form {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(reading) => reading.data_type.clone(),
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Struct(members) => DataType::Struct(
                members
                    .iter()
                    .map(|(name, form)| Field::new(name, form.data_type(), true))
                    .collect(),
            ),
        }
    }
}
