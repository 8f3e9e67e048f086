//! Snapshots as aligned text.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};
use dbo_engine::display::{cell_texts, printable};
use dbo_engine::{Comparison, Snapshot};

use dbo_engine::display::numbers::{counted, grouped, signed_percent};

/// On a terminal, a longer result is cut short.
const MAX_TERMINAL_ROWS: usize = 200;
/// A column that is named by a long expression must not push the others off the screen.
const MAX_HEADER_WIDTH: usize = 28;
/// Texts are not cut shorter than this, which a timestamp has, to make room for more columns.
const MIN_TEXT_WIDTH: usize = 19;
const GAP: &str = "  ";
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

pub fn write_snapshot(
    out: &mut impl Write,
    snapshot: &Snapshot,
    twin: Option<&Comparison>,
    is_terminal: bool,
) -> Result<()> {
    let shown =
        snapshot.rows.num_rows().min(if is_terminal { MAX_TERMINAL_ROWS } else { usize::MAX });
    for start in (0..shown.max(1)).step_by(ROWS_PER_PAGE) {
        let mut columns = columns(snapshot, twin, start..shown.min(start + ROWS_PER_PAGE))?;
        let dropped =
            if is_terminal { fit(&mut columns, Term::stdout().size().1.into()) } else { 0 };
        let header_lines = if start == 0 { 0 } else { 2 };
        lines(&columns).skip(header_lines).try_for_each(|line| writeln!(out, "{line}"))?;
        if dropped > 0 {
            writeln!(out, "… and {} too wide to show", counted(dropped as f64, "column"))?;
        }
    }
    if let Some(line) = rest(snapshot, shown) {
        writeln!(out, "{line}; the csv format has them all")?;
    }
    Ok(())
}

/// Says how many rows come after the first `shown`.
pub fn rest(snapshot: &Snapshot, shown: usize) -> Option<String> {
    let hidden = snapshot.rows.num_rows() - shown;
    (hidden > 0).then(|| format!("… and {} more rows", grouped(hidden as f64, 0)))
}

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
    let (len, widths) = (columns.len(), columns.iter().map(Column::width).collect::<Vec<_>>());
    let fits = |columns: &[Column], most: usize| {
        let cut = |(column, &own): (&Column, &usize)| {
            GAP.len() + if column.is_numeric { own } else { own.min(most) }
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

/// The header, a rule, and the rows.
pub fn lines(columns: &[Column]) -> impl Iterator<Item = String> {
    let widths: Vec<usize> = columns.iter().map(Column::width).collect();
    let rows = columns.first().map_or(0, |column| column.cells.len());
    (0..rows + 2).map(move |line| {
        let cells = columns.iter().zip(&widths).map(|(column, &width)| {
            let alignment = if column.is_numeric { Alignment::Right } else { Alignment::Left };
            match line {
                0 => pad_str(&column.name, width, alignment, None),
                1 => "─".repeat(width).into(),
                _ => pad_str(&column.cells[line - 2], width, alignment, None),
            }
        });
        cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    })
}
