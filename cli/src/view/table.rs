//! Snapshots as aligned text.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};
use dbo_engine::display::numbers::{counted, grouped, signed_percent};
use dbo_engine::display::{cell_texts, printable};
use dbo_engine::export::with_exact_rows;
use dbo_engine::{Comparison, Snapshot};

/// On a terminal, a longer result is cut short.
const MAX_TERMINAL_ROWS: usize = 200;
/// A column that is named by a long expression must not push the others off the screen.
const MAX_HEADER_WIDTH: usize = 28;
/// To make room for more columns, texts are cut down to the width of a timestamp, but no further.
const MIN_TEXT_WIDTH: usize = 19;
const GAP: &str = "  ";
/// The header is a line of names and a rule.
const HEADER_LINES: usize = 2;
/// A result is aligned this many rows at a time, so that its text is never all in memory.
const ROWS_PER_PAGE: usize = 10_000;

pub struct Column {
    pub name: String,
    pub is_numeric: bool,
    pub cells: Vec<String>,
}

impl Column {
    fn width(&self) -> usize {
        self.cells
            .iter()
            .chain([&self.name])
            .map(|text| measure_text_width(text))
            .fold(0, usize::max)
    }
}

/// Writes one result as a table. In a pipe or a file, each part is written at once. A terminal
/// gets only the first rows, at the end.
pub struct TableOutput<W> {
    out: W,
    is_terminal: bool,
    /// The number of rows that have come so far.
    row_count: usize,
    /// For a terminal, the first rows of the parts.
    first_rows: Vec<RecordBatch>,
}

impl<W: Write> TableOutput<W> {
    pub fn new(out: W, is_terminal: bool) -> Self {
        Self { out, is_terminal, row_count: 0, first_rows: Vec::new() }
    }

    pub fn write_part(&mut self, part: &Snapshot) -> Result<()> {
        let len = part.rows.num_rows();
        if !self.is_terminal {
            self.write_rows(part, None, len, self.row_count == 0)?;
        } else if self.row_count < MAX_TERMINAL_ROWS {
            self.first_rows.push(part.rows.slice(0, len.min(MAX_TERMINAL_ROWS - self.row_count)));
        }
        self.row_count += len;
        Ok(())
    }

    /// Writes the last rows, with the true error of each estimate if there is a `twin`.
    pub fn finish(mut self, last: &Snapshot, twin: Option<&Comparison>) -> Result<()> {
        if self.row_count == 0 {
            return self.write_table(last, twin, last.rows.num_rows());
        }
        if last.rows.num_rows() > 0 {
            self.write_part(&with_exact_rows(last, last.rows.clone()))?;
        }
        if let Some(first) = self.first_rows.first() {
            let rows = concat_batches(first.schema_ref(), &self.first_rows)?;
            self.write_table(&with_exact_rows(last, rows), None, self.row_count)?;
        }
        Ok(())
    }

    /// Writes a table whose result has `row_count` rows, of which the snapshot holds the first.
    fn write_table(
        &mut self,
        snapshot: &Snapshot,
        twin: Option<&Comparison>,
        row_count: usize,
    ) -> Result<()> {
        let shown = if self.is_terminal { row_count.min(MAX_TERMINAL_ROWS) } else { row_count };
        self.write_rows(snapshot, twin, shown, true)?;
        if let Some(line) = more_rows(row_count - shown) {
            writeln!(self.out, "{line}; the csv format has them all")?;
        }
        Ok(())
    }

    /// Writes the first `len` rows of a snapshot.
    fn write_rows(
        &mut self,
        snapshot: &Snapshot,
        twin: Option<&Comparison>,
        len: usize,
        has_header: bool,
    ) -> Result<()> {
        for start in (0..len.max(1)).step_by(ROWS_PER_PAGE) {
            let mut columns = columns(snapshot, twin, start..len.min(start + ROWS_PER_PAGE))?;
            let dropped = if self.is_terminal {
                fit(&mut columns, Term::stdout().size().1.into())
            } else {
                0
            };
            let skipped_lines = if has_header && start == 0 { 0 } else { HEADER_LINES };
            for line in lines(&columns).skip(skipped_lines) {
                writeln!(self.out, "{line}")?;
            }
            if dropped > 0 {
                writeln!(self.out, "… and {} too wide to show", counted(dropped as f64, "column"))?;
            }
        }
        Ok(())
    }
}

/// Gives the line that says how many rows are `hidden`, if any are.
pub fn more_rows(hidden: usize) -> Option<String> {
    (hidden > 0).then(|| format!("… and {} more rows", grouped(hidden as f64, 0)))
}

/// Gives the texts of these `rows`, with further columns for true errors and undecided rows.
pub fn columns(
    snapshot: &Snapshot,
    twin: Option<&Comparison>,
    rows: Range<usize>,
) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for (position, field) in snapshot.rows.schema_ref().fields().iter().enumerate() {
        let name = truncate_str(&printable(field.name()), MAX_HEADER_WIDTH, "…").into_owned();
        let is_numeric = field.data_type().is_numeric();
        columns.push(Column {
            name,
            is_numeric,
            cells: cell_texts(snapshot, rows.clone(), position)?,
        });
        if let Some(twin) = twin.filter(|_| snapshot.is_estimated[position]) {
            let mut cells = vec![String::new(); rows.len()];
            for cell in
                twin.cells.iter().filter(|cell| cell.column == position && rows.contains(&cell.row))
            {
                let verdict =
                    cell.holds.map_or("      ", |holds| if holds { "  held" } else { "missed" });
                cells[cell.row - rows.start] =
                    format!("{} {verdict}", signed_percent(cell.relative_error()));
            }
            columns.push(Column { name: "true error".to_owned(), is_numeric: true, cells });
        }
    }
    if !snapshot.undecided.is_empty() {
        let mark = |row| {
            if snapshot.undecided.binary_search(&row).is_ok() { "undecided" } else { "" }.to_owned()
        };
        columns.push(Column {
            name: String::new(),
            is_numeric: false,
            cells: rows.map(mark).collect(),
        });
    }
    Ok(columns)
}

/// Cuts texts short, and then drops columns, until the lines have at most this `width`. Half a number
/// would mislead, so numbers stay whole. Gives the number of columns dropped.
pub fn fit(columns: &mut Vec<Column>, width: usize) -> usize {
    let len = columns.len();
    let widths: Vec<usize> = columns.iter().map(Column::width).collect();
    let fits = |columns: &[Column], most: usize| {
        let cut = |(column, &full): (&Column, &usize)| {
            GAP.len() + if column.is_numeric { full } else { full.min(most) }
        };
        columns.iter().zip(&widths).map(cut).sum::<usize>() <= width + GAP.len()
    };
    columns.truncate(
        (1..=len).take_while(|&kept| fits(&columns[..kept], MIN_TEXT_WIDTH)).count().max(1),
    );
    let most = (1..=width).rfind(|&most| fits(columns, most)).unwrap_or(width);
    for column in columns.iter_mut().filter(|column| !column.is_numeric) {
        for text in column
            .cells
            .iter_mut()
            .chain([&mut column.name])
            .filter(|text| measure_text_width(text) > most)
        {
            *text = truncate_str(text, most, "…").into_owned();
        }
    }
    len - columns.len()
}

/// Gives the lines of a table: its header, and then its rows.
pub fn lines(columns: &[Column]) -> impl Iterator<Item = String> {
    let widths: Vec<usize> = columns.iter().map(Column::width).collect();
    let rows = columns.first().map_or(0, |column| column.cells.len());
    (0..HEADER_LINES + rows).map(move |line| {
        let cells = columns.iter().zip(&widths).map(|(column, &width)| {
            let alignment = if column.is_numeric { Alignment::Right } else { Alignment::Left };
            match line {
                0 => pad_str(&column.name, width, alignment, None),
                1 => "─".repeat(width).into(),
                _ => pad_str(&column.cells[line - HEADER_LINES], width, alignment, None),
            }
        });
        cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    })
}
