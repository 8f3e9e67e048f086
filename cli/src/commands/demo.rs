//! `dbo demo`.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use bytesize::ByteSize;
use console::style;
use dbo_engine::display::cell_text;
use dbo_engine::display::numbers::{duration, estimate, grouped, percent, signed_percent};
use dbo_engine::{Comparison, Database, Interval, Options, Output, Query, Resources, Snapshot};

use crate::arguments::{Demo, Tpch};
use crate::interrupt;
use crate::view::table::{self, Column, TableOutput};
use crate::watch::{Estimates, Outcome, watch};

const DEFAULT_SCALE: f64 = 1.0;
/// The history shows the first snapshot, and then the first to pass each of these shares.
const MILESTONES: [f64; 7] = [0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 0.7];

/// The last query has this much memory for each unit of scale, so that neither of its joins fits.
const CRAMPED_BYTES_PER_SCALE: f64 = 16e6;
const CRAMPED_QUERY: &str = "\
SELECT sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity) AS profit
FROM lineitem, orders, partsupp
WHERE o_orderkey = l_orderkey AND ps_partkey = l_partkey AND ps_suppkey = l_suppkey
  AND o_orderpriority <> '5-LOW'
";

pub fn run(database: &Database, arguments: &Demo) -> Result<()> {
    let loaded = dbo_tpch::loaded_scale(database.store())?;
    let scale = arguments.scale.or(loaded).unwrap_or(DEFAULT_SCALE);
    if loaded != Some(scale) {
        writeln!(io::stderr(), "Making TPC-H data at scale {scale}. This happens once.")?;
        super::tpch::run(database, &Tpch { scale, replace: false, seed: arguments.seed })?;
    }
    let options = Options { twin: true, seed: arguments.seed, ..Options::default() };
    let mut out = io::stdout();
    for ((title, sql), number) in dbo_tpch::DEMO_QUERIES.iter().zip(1..) {
        writeln!(out, "\n{}\n\n{}", style(format!("d{number}. {title}")).bold(), style(sql).dim())?;
        let (outcome, mut history) = watch_with_history(database.query(sql, &options)?)?;
        TableOutput::new(&mut out, io::stdout().is_terminal()).finish(&outcome.last, None)?;
        if let Some((exact, _)) = &outcome.twin {
            history.push(outcome.last.clone());
            write_history(&mut out, &history, exact)?;
        }
        writeln!(out, "{}", outcome.summary())?;
        if interrupt::was_pressed() {
            return Ok(());
        }
    }
    run_levelwise(database, (CRAMPED_BYTES_PER_SCALE * scale) as usize, arguments.seed)?;
    writeln!(
        out,
        "\nNow stop one as soon as it is good enough: dbo query --demo 2 --error 5% --twin"
    )?;
    Ok(())
}

/// Runs a query with a small result, and gives all its estimates too.
fn watch_with_history(query: Query) -> Result<(Outcome, Vec<Snapshot>)> {
    let estimates = if io::stdout().is_terminal() { Estimates::Drawn } else { Estimates::Observed };
    let mut history = Vec::new();
    let outcome = watch(query, estimates, |output| {
        if let Output::Snapshot(running) = output {
            history.push(running.clone());
        }
        Ok(())
    })?;
    Ok((outcome, history))
}

/// Shows the estimates of the levels taking over from one another.
fn run_levelwise(database: &Database, memory_bytes: usize, seed: Option<u64>) -> Result<()> {
    let mut out = io::stdout();
    let title = format!(
        "Last, a join with no indexes and only {} of memory",
        ByteSize(memory_bytes as u64).display().si()
    );
    writeln!(out, "\n{}\n\n{}", style(title).bold(), style(CRAMPED_QUERY).dim())?;
    let database = Database::open_with(
        database.store().directory(),
        Resources { memory_bytes, ..database.resources() },
    )?;
    let query =
        database.query(CRAMPED_QUERY, &Options { no_index: true, seed, ..Options::default() })?;
    let (outcome, history) = watch_with_history(query)?;

    let levels = outcome.last.levels;
    let names = ["time", "level", "lucky tuples", "estimate"]
        .map(str::to_owned)
        .into_iter()
        .chain((1..=levels).map(|level| format!("N{level} (weight)")));
    let mut columns: Vec<_> =
        names.map(|name| Column { name, is_numeric: true, cells: Vec::new() }).collect();
    let of_levels = history.chunk_by(|a, b| a.level == b.level);
    // Show up to three snapshots of each level, its last among them.
    let shown = of_levels
        .flat_map(|of_level| of_level.iter().rev().step_by(of_level.len().div_ceil(3)).rev());
    for snapshot in shown.chain([&outcome.last]) {
        let of_step = |level| {
            let step = snapshot.steps.iter().find(|step| step.level == level)?;
            let cell = step.cells[0][0]?;
            Some(format!(
                "{} ({})",
                estimate(cell.estimate / 1e6, cell.bounds.map(in_millions), false),
                percent(step.weight)
            ))
        };
        let first_texts = [
            duration(snapshot.elapsed),
            snapshot.level.to_string(),
            grouped(snapshot.lucky as f64, 0),
            cell_text(snapshot, 0, 0)?,
        ];
        let texts = first_texts
            .into_iter()
            .chain((1..=levels).map(|level| of_step(level).unwrap_or_default()));
        push_row(&mut columns, texts);
    }
    writeln!(
        out,
        "Each level has an estimate of its own, here in millions, and you see their weighted mean:"
    )?;
    writeln!(out, "{}\n", table::lines(&columns).collect::<Vec<_>>().join("\n"))?;
    Ok(writeln!(out, "{}", outcome.summary())?)
}

fn push_row(columns: &mut [Column], texts: impl IntoIterator<Item = String>) {
    for (column, text) in columns.iter_mut().zip(texts) {
        column.cells.push(text);
    }
}

fn in_millions(bounds: Interval) -> Interval {
    Interval { low: bounds.low / 1e6, high: bounds.high / 1e6 }
}

/// Follows the first cell of the answer through some of the snapshots.
fn write_history(out: &mut impl Write, history: &[Snapshot], exact: &Snapshot) -> Result<()> {
    let passing = MILESTONES
        .iter()
        .filter_map(|share| history.iter().position(|snapshot| snapshot.progress >= *share));
    let mut shown: Vec<usize> = passing.chain([history.len() - 1]).collect();
    shown.dedup();
    let last = &history[history.len() - 1];
    let Some(followed) = Comparison::new(last, exact)?.cells.first().copied() else {
        return Ok(());
    };

    let names = ["time", "read", "estimate", "true error", "widest bounds", "bounds that hold"];
    let mut columns =
        names.map(|name| Column { name: name.to_owned(), is_numeric: true, cells: Vec::new() });
    for snapshot in shown.into_iter().map(|position| &history[position]) {
        let comparison = Comparison::new(snapshot, exact)?;
        let cell = comparison
            .cells
            .iter()
            .find(|cell| (cell.exact_row, cell.column) == (followed.exact_row, followed.column));
        let (held, bounded) = comparison.coverage();
        let is_estimate = snapshot.bounds.is_some();
        let texts = [
            duration(snapshot.elapsed),
            percent(snapshot.progress),
            cell.map_or(Ok("not seen yet".to_owned()), |cell| {
                cell_text(snapshot, cell.row, cell.column)
            })?,
            cell.map(|cell| signed_percent(cell.relative_error())).unwrap_or_default(),
            snapshot.relative_error().map_or("none yet".to_owned(), |error| {
                if is_estimate { format!("±{}", percent(error)) } else { "exact".to_owned() }
            }),
            if is_estimate && bounded > 0 { format!("{held} of {bounded}") } else { String::new() },
        ];
        push_row(&mut columns, texts);
    }
    let keys = (0..last.rows.num_columns()).filter(|&column| !last.is_estimated[column]);
    let keys =
        keys.map(|column| cell_text(last, followed.row, column)).collect::<Result<Vec<_>, _>>()?;
    writeln!(
        out,
        "\nHow {} for {} converged:",
        last.rows.schema_ref().field(followed.column).name(),
        keys.join(", ")
    )?;
    writeln!(out, "{}\n", table::lines(&columns).collect::<Vec<_>>().join("\n"))?;
    Ok(())
}
