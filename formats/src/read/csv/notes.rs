//! Notes that warn where a CSV file may have been misread, each with the option that settles it.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Arc, OnceLock};

use super::dialect::Dialect;
use super::sample::{Record, column};
use crate::read::source::Source;
use crate::read::text::{Evidence, Kinds, MISSING, ReadPlan, is_null};
use crate::read::{FileOptions, MAX_NOTED_FILES};

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];
const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];
const MAX_UNIT_LETTERS: usize = 3;
const MAX_NOTED_COLUMNS: usize = 5;

const STARTS_A_MARKER: [bool; 256] = {
    let mut starts = [false; 256];
    let mut marker = 0;
    while marker < MISSING.len() {
        starts[MISSING[marker].as_bytes()[0] as usize] = true;
        marker += 1;
    }
    starts
};

/// Makes the notes on the `header` and the first `rows` of a file. `text` is the start of the file.
pub(super) fn sample_notes(
    source: &Source,
    text: &[u8],
    header: Option<&Record>,
    rows: &[Record],
    names: &[String],
    kinds: Kinds,
    options: &FileOptions,
) -> Vec<String> {
    let file = source.name();
    let mut notes = Vec::new();
    if let Some(header) = header.filter(|header| header.is_comment() && options.header.is_none()) {
        let line = header.line(text);
        notes.push(format!(
            "{file}: line {line} starts with #, and was taken as the header. If it is a comment, give --skip {line}."
        ));
    }
    let is_typed = |value: &&str| Evidence::of([*value], kinds, options).is_typed();
    let is_value = |value: &&str| !is_null(value, options);
    // The note on a column's type names the value that made it text, unless that was its first.
    let odd_first_value = |(position, name): (usize, &String)| {
        let cells = rows.iter().map(|row| row.fields.get(position).map_or("", String::as_str));
        let (at, first) = cells.enumerate().find(|(_, value)| is_value(value))?;
        if is_typed(&first) || options.type_of(name).is_some() {
            return None;
        }
        let later: Vec<_> = column(&rows[at + 1..], position).filter(is_value).collect();
        let is_mostly_typed =
            2 * later.iter().copied().filter(is_typed).count() >= later.len().max(1);
        let has_unit = |value: &str| without_unit(value).is_some_and(|number| is_typed(&number));
        let is_all_measures = has_unit(first) && later.iter().all(|value| has_unit(value));
        let line = rows[at].line(text);
        let note =
            format!("The column {name} is text because of {first:?} in {file}, line {line}.");
        (is_mostly_typed || is_all_measures).then_some((note, at == 0 && is_mostly_typed))
    };
    let odd: Vec<_> =
        names.iter().enumerate().filter_map(odd_first_value).take(MAX_NOTED_COLUMNS).collect();
    let has_second_header = header.is_some()
        && odd.iter().any(|&(_, is_above_values)| is_above_values)
        && !rows[0].fields.iter().any(|value| is_typed(&value.as_str()));
    notes.extend(odd.into_iter().map(|(note, _)| note));
    if has_second_header {
        let line = rows[0].line(text);
        let header_lines = options.header_lines.unwrap_or(1);
        notes.push(format!(
            "If line {line} holds units, give --header-lines {}. If it holds the names, give --skip {}.",
            header_lines + 1,
            line - 1
        ));
    }
    notes
}

/// Strips the unit from a value such as `$5`, `5%` or `5 kg`.
fn without_unit(value: &str) -> Option<&str> {
    let is_unit =
        |word: &str| word.len() <= MAX_UNIT_LETTERS && word.chars().all(char::is_alphabetic);
    let before_word =
        value.rsplit_once(' ').filter(|(_, word)| is_unit(word)).map(|(number, _)| number);
    let signs = || value.strip_prefix(CURRENCIES).or(value.strip_suffix(CURRENCIES));
    before_word.or_else(signs).or(value.strip_suffix('%'))
}

/// What reading all rows of a file has shown. The threads that parse its chunks fill it in.
pub(super) struct RowObservations {
    file: Arc<str>,
    /// For each column, a bit for each of the [`MISSING`] words that it has.
    markers: Vec<AtomicU8>,
    dropped_rows: AtomicUsize,
    /// The label and the line of a last row that looks like a total.
    total: OnceLock<(String, u64)>,
}

impl RowObservations {
    pub fn new(file: Arc<str>, columns: usize) -> Self {
        let markers = (0..columns).map(|_| AtomicU8::new(0)).collect();
        Self { file, markers, dropped_rows: AtomicUsize::new(0), total: OnceLock::new() }
    }

    /// Records the words for NULL in the fields of whole rows, which lie between `bounds` in
    /// `text`.
    pub fn add_markers(&self, text: &str, bounds: &[u32]) {
        let text = text.as_bytes();
        for (field, span) in bounds.windows(2).enumerate() {
            let (start, end) = (span[0] as usize, span[1] as usize);
            // This runs for every field, and the first test turns nearly all of them away.
            if text.get(start).is_some_and(|&first| STARTS_A_MARKER[usize::from(first)])
                && let Some(marker) =
                    MISSING.iter().position(|own| own.as_bytes() == &text[start..end])
            {
                let seen = &self.markers[field % self.markers.len()];
                if seen.load(Relaxed) >> marker & 1 == 0 {
                    seen.fetch_or(1 << marker, Relaxed);
                }
            }
        }
    }

    pub fn set_dropped_rows(&self, rows: usize) {
        self.dropped_rows.store(rows, Relaxed);
    }

    pub fn check_last_row<'a>(&self, cells: impl Iterator<Item = &'a str>, line: u64) {
        let label = cells.map(str::trim).find(|cell| !cell.is_empty()).unwrap_or_default();
        if TOTALS.iter().any(|total| label.trim_end_matches(':').eq_ignore_ascii_case(total)) {
            self.total.get_or_init(|| (label.to_owned(), line));
        }
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let file = &self.file;
        let rows = self.dropped_rows.load(Relaxed);
        let dropped = (rows > 0).then(|| {
            format!("{file}: dropped {rows} row(s) of bare delimiters at its end. To keep them as NULLs, give --null ''.")
        });
        let total = self.total.get().map(|(label, line)| {
            format!("{file}: its last row, on line {line}, is labelled {label:?}. If it is a total, delete it, or sums will count it too.")
        });
        dropped.into_iter().chain(total)
    }
}

/// Makes the notes on all rows of these files, once they have been read. `read_plans` are keyed by
/// the columns' names in lower case.
pub(in crate::read) fn row_notes<'a>(
    files: impl Iterator<Item = &'a Dialect> + Clone,
    read_plans: &HashMap<String, ReadPlan>,
) -> Vec<String> {
    let mut as_null = 0;
    let mut as_text = BTreeMap::<&str, u8>::new();
    for dialect in files.clone() {
        for (name, markers) in dialect.names.iter().zip(&dialect.observations.markers) {
            match read_plans.get(&name.to_lowercase()) {
                Some(ReadPlan::Scalar(converter)) if converter.is_textual() => {
                    *as_text.entry(name).or_default() |= markers.load(Relaxed)
                }
                _ => as_null |= markers.load(Relaxed),
            }
        }
    }
    let mixed = as_text.into_iter().filter_map(|(name, markers)| {
        let marker = MISSING.get((markers & as_null).trailing_zeros() as usize)?;
        Some(format!(
            "The column {name} keeps {marker} as text, though other columns take it for NULL. To make it NULL in all, give --null '{marker}'."
        ))
    });
    let of_files = files.flat_map(|dialect| dialect.observations.notes());
    mixed.take(MAX_NOTED_COLUMNS).chain(of_files.take(MAX_NOTED_FILES)).collect()
}
