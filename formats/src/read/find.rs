//! Finding the files behind the paths, patterns, folders and archives that a user names.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use walkdir::WalkDir;
use zip::ZipArchive;

use super::Format;
use super::source::{Source, Spool};
use crate::error::{At, Error, Result};

const ZIP: &[u8] = b"PK\x03\x04";
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

pub(super) struct FoundFile {
    pub source: Source,
    pub partitions: Vec<(String, Option<String>)>,
}

#[derive(Default)]
struct Search {
    found: Vec<FoundFile>,
    skipped: Vec<PathBuf>,
    spool: Spool,
    /// The folders that are known not to be a Delta, Hudi or Iceberg table.
    plain_folders: HashSet<PathBuf>,
}

/// Finds the files of all `paths`. A path that has none is an error.
pub(super) fn all(paths: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<FoundFile>> {
    let mut search = Search::default();
    for path in paths {
        let before = search.found.len();
        search.add_path(path)?;
        if search.found.len() == before {
            return Err(Error::Invalid(format!(
                "found no CSV, JSON, Parquet or Arrow file in {}",
                path.display()
            )));
        }
    }
    let Search { found, skipped, .. } = search;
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

/// Whether a name is like those of the markers and checksums that writers such as Spark leave
/// beside their data.
fn is_hidden(name: &std::ffi::OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b".") || name.starts_with(b"_") && !name.contains(&b'=')
}

fn files_in(path: &Path, skipped: &mut Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    let walk = WalkDir::new(path).min_depth(1).follow_links(true).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry.file_name())) {
        let entry = entry.map_err(|error| Error::Invalid(error.to_string()))?;
        if entry.file_type().is_file() {
            if is_data(entry.path()) { &mut files } else { &mut *skipped }.push(entry.into_path());
        }
    }
    Ok(files)
}

/// Whether a file in a folder or archive is named like data. There, a `.txt` file is more likely a
/// README.
fn is_data(path: &Path) -> bool {
    Format::of_path(path).is_some()
        && path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("txt"))
}

/// Fails if one of `files` belongs to the log of a lakehouse table. Such a table keeps the files of
/// deleted and replaced rows beside the live ones, and only its log tells them apart.
fn refuse_logged_table<'a>(
    location: &Path,
    files: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let kind_of = |file: &Path| {
        let in_folder = |name: &str| file.iter().any(|part| part == name);
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let is_iceberg = in_folder("metadata")
            && name.ends_with(".metadata.json")
            && name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
        let kinds = [
            (in_folder("_delta_log"), "a Delta"),
            (in_folder(".hoodie"), "a Hudi"),
            (is_iceberg, "an Iceberg"),
        ];
        kinds.into_iter().find_map(|(is_it, kind)| is_it.then_some(kind))
    };
    files.into_iter().find_map(kind_of).map_or(Ok(()), |kind| {
        Err(Error::Invalid(format!(
            "{} holds {kind} table, whose files include deleted rows, and dbo does not read its log. Export the table to Parquet, or name its live files one by one",
            location.display()
        )))
    })
}

impl Search {
    fn add_path(&mut self, path: &Path) -> Result<()> {
        if path == Path::new("-") {
            let source = self.spool.copy("standard input", io::stdin().lock())?;
            return self.add_source(source, path);
        }
        for matched in matches(path)? {
            for file in files_in(&matched, &mut self.skipped)? {
                if file != path {
                    self.check_folders_above(&file)?;
                }
                let source = Source::of_path(&file, &mut self.spool)?;
                self.add_source(source, &file)?;
            }
        }
        Ok(())
    }

    /// Looks for a table's log in the folders above `file`, as a pattern or a partition's folder
    /// can reach into a table from below its log.
    fn check_folders_above(&mut self, file: &Path) -> Result<()> {
        let file = std::path::absolute(file).at(file)?;
        for folder in file.ancestors().skip(1) {
            if !self.plain_folders.insert(folder.to_owned()) {
                break;
            }
            let logs = ["_delta_log", ".hoodie"].map(PathBuf::from);
            let metadata = folder.join("metadata").read_dir().into_iter().flatten().flatten();
            let own: Vec<_> = logs
                .into_iter()
                .filter(|log| folder.join(log).is_dir())
                .chain(metadata.map(|entry| Path::new("metadata").join(entry.file_name())))
                .collect();
            refuse_logged_table(folder, own.iter().map(PathBuf::as_path))?;
        }
        Ok(())
    }

    fn add_source(&mut self, source: Source, path: &Path) -> Result<()> {
        if !source.first_bytes(source.stored()?)?.starts_with(ZIP) {
            self.found.push(FoundFile { source, partitions: partitions(path) });
            return Ok(());
        }
        let mut archive = ZipArchive::new(source.stored()?).map_err(|error| source.error(error))?;
        if archive.has_duplicate_names() {
            return Err(source.error(
                "it has several members of one name. Unpack it, and keep those that you mean",
            ));
        }
        // An archive may lie in `self.spool`, which is locked while a copy is written to it.
        let mut own_spool = Spool::default();
        let spool = if source.is_copy() { &mut own_spool } else { &mut self.spool };
        let is_alone = archive.len() == 1;
        for number in 0..archive.len() {
            let member = archive.by_index(number).map_err(|error| source.error(error))?;
            let name = member.mangled_name().map_err(|error| source.error(error))?;
            refuse_logged_table(path, [name.as_path()])?;
            if member.is_dir() || name.iter().any(is_hidden) {
                continue;
            }
            let is_wanted = is_alone || is_data(&name);
            let path = path.join(name);
            if is_wanted {
                let source = spool.copy(&path.display().to_string(), member)?;
                self.found.push(FoundFile { source, partitions: partitions(&path) });
            } else {
                self.skipped.push(path);
            }
        }
        Ok(())
    }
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
