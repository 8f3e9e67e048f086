//! One name and one type for a column that several files have.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use dbo_storage::{stored_type, supertype, type_name};

use crate::FileOptions;
use crate::error::{Error, Result};

/// Gives a name to each column that has none, and numbers those that repeat in any case.
pub(super) fn usable_names<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let given: HashSet<String> = names.clone().map(str::to_lowercase).collect();
    let mut repeats: HashMap<String, usize> = HashMap::new();
    let usable = |(name, number): (&str, usize)| {
        let base = if name.is_empty() { format!("column{number}") } else { name.to_owned() };
        let count = repeats.entry(base.to_lowercase()).or_insert(0);
        loop {
            let candidate = if *count == 0 { base.clone() } else { format!("{base}_{count}") };
            *count += 1;
            if candidate == name || !given.contains(&candidate.to_lowercase()) {
                return candidate;
            }
        }
    };
    names.zip(0..).map(usable).collect()
}

/// Merges the columns of all files by name. Each of `fields` comes with the name of its file.
pub(super) fn unite(
    fields: impl Iterator<Item = (Field, Arc<str>)>,
    options: &FileOptions,
) -> Result<Vec<Field>> {
    let mut united = Vec::<(Field, Arc<str>)>::new();
    let mut positions = HashMap::new();
    for (field, file) in fields {
        let position = *positions.entry(field.name().to_lowercase()).or_insert(united.len());
        let forced = options.type_of(field.name());
        united.extend(
            (position == united.len())
                .then(|| (Field::new(field.name(), DataType::Null, true), file.clone())),
        );
        let (known, known_file) = &mut united[position];
        let Some(both) =
            forced.cloned().or_else(|| supertype(known.data_type(), field.data_type()))
        else {
            let name = field.name();
            let earlier = type_name(known.data_type());
            let later = type_name(field.data_type());
            return Err(Error::Invalid(format!(
                "the column {name} is {earlier} in {known_file} and {later} in {file}. Choose its type, as in --type {name}=VARCHAR"
            )));
        };
        known.set_data_type(both);
    }
    if let Some((name, _)) =
        options.types.iter().find(|(name, _)| !positions.contains_key(&name.to_lowercase()))
    {
        return Err(Error::Invalid(format!(
            "a type is given for {name}, but there is no such column"
        )));
    }
    let finish = |(field, _): (Field, _)| match field.data_type() {
        // Text is the one type that whatever is appended later will fit.
        DataType::Null => field.with_data_type(DataType::Utf8View),
        other => field.clone().with_data_type(stored_type(other).unwrap_or(other.clone())),
    };
    Ok(united.into_iter().map(finish).collect())
}
