//! From what a user names to the files behind it.

use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use walkdir::WalkDir;
use zip::ZipArchive;

use super::Format;
use super::source::Source;
use crate::error::{Error, Result};

const ZIP: &[u8] = b"PK\x03\x04";
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

pub(super) struct Found {
    pub source: Source,
    pub partitions: Vec<(String, Option<String>)>,
}

/// At least one for each of `paths`.
pub(super) fn all(paths: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<Found>> {
    let (mut found, mut skipped) = (Vec::new(), Vec::new());
    for path in paths {
        let before = found.len();
        if path == Path::new("-") {
            add(
                Source::copy_of("standard input", io::stdin().lock())?,
                path,
                &mut found,
                &mut skipped,
            )?;
        } else {
            for file in matches(path)?
                .iter()
                .map(|path| files_in(path, &mut skipped))
                .collect::<Result<Vec<_>>>()?
                .concat()
            {
                add(Source::of_path(&file)?, &file, &mut found, &mut skipped)?;
            }
        }
        if found.len() == before {
            return Err(Error::Invalid(format!(
                "found no CSV, JSON Lines, Parquet or Arrow file in {}",
                path.display()
            )));
        }
    }
    if let Some(first) = skipped.first() {
        notes.push(format!(
            "Skipped {} file(s) whose names are not those of data, such as {}.",
            skipped.len(),
            first.display()
        ));
    }
    if found.is_empty() { Err(Error::Invalid("no file was named".into())) } else { Ok(found) }
}

fn matches(path: &Path) -> Result<Vec<PathBuf>> {
    let Some(pattern) =
        path.to_str().filter(|text| text.contains(['*', '?', '[']) && !path.exists())
    else {
        return Ok(vec![path.to_owned()]);
    };
    let failure = |error: &dyn std::error::Error| Error::Invalid(format!("{pattern}: {error}"));
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths = glob::glob_with(pattern, options).map_err(|error| failure(&error))?;
    let mut paths = paths.collect::<Result<Vec<_>, _>>().map_err(|error| failure(&error))?;
    // A folder is read whole, so a match within another would count twice.
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    Ok(paths)
}

/// Writers such as Spark leave markers and checksums beside their data, under such names.
fn is_hidden(name: &std::ffi::OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b".") || name.starts_with(b"_") && !name.contains(&b'=')
}

fn files_in(path: &Path, skipped: &mut Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let (mut files, walk) =
        (Vec::new(), WalkDir::new(path).min_depth(1).follow_links(true).sort_by_file_name());
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry.file_name())) {
        let entry = entry.map_err(|error| Error::Invalid(error.to_string()))?;
        if entry.file_type().is_file() {
            if is_data(entry.path()) { &mut files } else { &mut *skipped }.push(entry.into_path());
        }
    }
    Ok(files)
}

/// Among other files, a text file is more likely a README.
fn is_data(path: &Path) -> bool {
    Format::of_path(path).is_some() && path.extension().is_some_and(|extension| extension != "txt")
}

fn add(
    source: Source,
    path: &Path,
    found: &mut Vec<Found>,
    skipped: &mut Vec<PathBuf>,
) -> Result<()> {
    if !source.first_bytes(source.stored()?)?.starts_with(ZIP) {
        found.push(Found { source, partitions: partitions(path) });
        return Ok(());
    }
    let mut archive = ZipArchive::new(source.stored()?).map_err(|error| source.error(error))?;
    for number in 0..archive.len() {
        let is_alone = archive.len() == 1;
        let member = archive.by_index(number).map_err(|error| source.error(error))?;
        let name = member.mangled_name().map_err(|error| source.error(error))?;
        if member.is_dir() || name.iter().any(is_hidden) {
            continue;
        }
        let (is_wanted, path) = (is_alone || is_data(&name), path.join(name));
        if is_wanted {
            found.push(Found {
                source: Source::copy_of(&path.display().to_string(), member)?,
                partitions: partitions(&path),
            });
        } else {
            skipped.push(path);
        }
    }
    Ok(())
}

fn partitions(file: &Path) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs =
        file.parent().into_iter().flatten().filter_map(|folder| folder.to_str()?.split_once('='));
    pairs
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (decode(name), (value != HIVE_NULL).then(|| decode(value))))
        .collect()
}
