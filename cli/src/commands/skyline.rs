//! `dbo skyline`.

use std::io::{self, BufWriter, Read, Stdout, Write};
use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use dbo_engine::formats::{Cell, Stream};
use dbo_engine::skyline::{Goal, Scalar, SlidingSkyline, Window};

use crate::arguments::{Arguments, Skyline};
use crate::script;

/// Standard output, shared between the loop that prints and the [`Input`] that flushes.
#[derive(Clone)]
struct Output(Arc<Mutex<BufWriter<Stdout>>>);

impl Output {
    fn lock(&self) -> MutexGuard<'_, BufWriter<Stdout>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A reader that flushes the output before each read, as a read of a live stream may wait for long.
struct Input(Box<dyn Read + Send>, Output);

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // If the output has failed, end the input. The flush at the end of `run` reports the failure.
        if self.1.lock().flush().is_err() { Ok(0) } else { self.0.read(buffer) }
    }
}

pub fn run(arguments: &Skyline) -> Result<()> {
    if arguments.last.iter().any(|(_, window)| matches!(window, Window::Within(_)))
        && arguments.by.is_none()
    {
        Arguments::refuse("a window of time needs --by, to name the column with the times");
    }
    let out = Output(Arc::new(BufWriter::new(io::stdout()).into()));
    let outcome = follow(arguments, &out);
    out.lock().flush()?;
    outcome
}

fn follow(Skyline { file, of, last, by, is_final, text }: &Skyline, out: &Output) -> Result<()> {
    let (bytes, name) = script::open(file.as_deref())?;
    let wanted = of.dimensions.iter().map(|(name, _)| name).chain(by).cloned().collect();
    let mut stream = Stream::new(&name, Input(bytes, out.clone()), wanted, text.file_options())?;
    let (labels, windows): (Vec<_>, Vec<_>) = last
        .iter()
        .map(|(label, window)| (serde_json::Value::from(label.as_str()), *window))
        .unzip();
    let mut skyline = SlidingSkyline::new(of, &windows)?;
    for &window in windows.iter().filter(|_| !is_final) {
        skyline.subscribe(window)?;
    }
    let mut firsts = vec![None; of.dimensions.len()];
    let mut values = Vec::new();
    while stream.advance()? {
        values.clear();
        for (column, (name, goal)) in of.dimensions.iter().enumerate() {
            let (text, cell) = stream.cell(column)?;
            let value = scalar(text, cell, *goal, &mut firsts[column]);
            values.push(value.map_err(|problem| stream.error(format!("{name} {problem}")))?);
        }
        let time = by.as_ref().map(|_| time(&mut stream, values.len())).transpose()?;
        skyline
            .push_at(time.unwrap_or(0), &values, stream.object())
            .map_err(|error| stream.error(error))?;
        for change in skyline.changes() {
            let label = &labels[change.subscription];
            let arrival = skyline.arrivals();
            let sign = if change.is_added { '+' } else { '-' };
            writeln!(
                out.lock(),
                r#"{{"last":{label},"arrival":{arrival},"change":"{sign}","row":{}}}"#,
                change.row
            )?;
        }
    }
    for (label, &window) in labels.iter().zip(&windows).filter(|_| *is_final) {
        let rows: Vec<_> =
            skyline.skyline(window)?.into_iter().map(|(_, row)| row.as_str()).collect();
        writeln!(out.lock(), r#"{{"last":{label},"rows":[{}]}}"#, rows.join(","))?;
    }
    Ok(())
}

/// Reads the value of one dimension. All its values must be of the same kind as the `first`: numbers,
/// times or text. A DIFF dimension may mix them, as it is only tested for equality.
fn scalar(
    text: &str,
    cell: Cell,
    goal: Goal,
    first: &mut Option<(Discriminant<Cell<'static>>, String)>,
) -> Result<Scalar, String> {
    // A code such as 007 must not equal 7.
    let is_code = text.starts_with('0') && text[1..].starts_with(char::is_numeric);
    let (own_kind, value) = match cell {
        Cell::Null if goal != Goal::Diff || text.is_empty() => return Ok(Scalar::NULL),
        Cell::Number(number) if goal != Goal::Diff || !is_code => {
            (Cell::Number("".into()), Scalar::number(&number))
        }
        Cell::Moment(time) if goal != Goal::Diff => {
            (Cell::Moment(0), Scalar::number(&time.to_string()))
        }
        Cell::Text(_)
            if goal != Goal::Diff
                && text
                    .trim_start_matches(|character: char| !character.is_alphanumeric())
                    .starts_with(char::is_numeric) =>
        {
            return Err(format!(
                "is {text:?}, which would be compared as text; write a plain number, date or time"
            ));
        }
        _ => (Cell::Text(""), Some(Scalar::text(text))),
    };
    let (kind, first) = first.get_or_insert_with(|| (discriminant(&own_kind), text.to_owned()));
    value.filter(|_| goal == Goal::Diff || *kind == discriminant(&own_kind)).ok_or_else(|| {
        format!("is {text:?}, which cannot be compared with its first value, {first:?}; all must be numbers, all times or all text")
    })
}

/// Reads the time of the current row, in nanoseconds.
fn time(stream: &mut Stream, column: usize) -> Result<i128> {
    let (text, cell) = stream.cell(column)?;
    let time = match cell {
        Cell::Moment(time) => Some(time),
        Cell::Number(seconds) => arrow::compute::kernels::cast_utils::parse_decimal::<
            arrow::datatypes::Decimal128Type,
        >(&seconds, 38, 9)
        .ok(),
        Cell::Null | Cell::Text(_) => None,
    };
    let problem = time.ok_or_else(|| format!("{text:?} is no date, time or number of seconds"));
    Ok(problem.map_err(|problem| stream.error(problem))?)
}
