//! What should not cost more as a table grows: its first estimate, and a change of a few rows.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, Int32Array, RecordBatch, RecordBatchIterator};
use dbo_engine::storage::LoadOptions;
use dbo_engine::{Database, Handle, Load, Options, Resources, State};

use crate::speed::median;

const BATCH_ROWS: u64 = 1 << 16;
const RUNS: usize = 9;
const ESTIMATED: &str = "SELECT kind, avg(amount) FROM narrow GROUP BY 1";

/// Each statement is run with `KEY` standing for another order's key.
const CHANGES: [(&str, &str); 4] = [
    ("update an order", "UPDATE orders SET o_totalprice = o_totalprice + 1 WHERE o_orderkey = KEY"),
    ("update its lines", "UPDATE lineitem SET l_tax = 0 WHERE l_orderkey = KEY"),
    (
        "insert a copy of its lines",
        "INSERT INTO lineitem SELECT * FROM lineitem WHERE l_orderkey = KEY",
    ),
    ("delete its lines", "DELETE FROM lineitem WHERE l_orderkey = KEY"),
];

fn milliseconds_of(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64() * 1e3)
}

/// Times changes of a few rows, in a fresh copy of TPC-H at each of these `scales`.
pub fn changes(data: &Path, resources: Resources, scales: &[f64]) -> Result<()> {
    println!("| Scale | Change | Median, ms | Slowest, ms |\n|--:|---|--:|--:|");
    for &scale in scales {
        let directory = tempfile::tempdir_in(data)?;
        let database = Database::open_with(directory.path(), resources)?;
        dbo_tpch::load(database.store(), scale, LoadOptions::default())?;
        for (name, sql) in CHANGES {
            // The generator uses the first eight of every 32 keys.
            let keys = (0..RUNS).map(|run| (scale * 20_000.0) as usize * run * 32 + 1);
            let change = |key: usize| {
                let sql = sql.replace("KEY", &key.to_string());
                milliseconds_of(|| {
                    let notes = database.query(&sql, &Options::default())?.finish()?.notes;
                    ensure!(!notes[0].contains(" 0 rows"), "{sql} changed nothing");
                    Ok(())
                })
            };
            let times = keys.map(change).collect::<Result<Vec<_>>>()?;
            let slowest = times.iter().copied().fold(0.0, f64::max);
            println!("| {scale} | {name} | {:.1} | {slowest:.1} |", median(times));
        }
    }
    Ok(())
}

/// Times the first estimate on tables of three small numbers with each of these numbers of `rows`.
pub fn first_estimates(data: &Path, resources: Resources, rows: &[u64]) -> Result<()> {
    println!("| Rows | Zones | Warm, ms | Newly opened, ms | Cold, ms |\n|--:|--:|--:|--:|--:|");
    for &rows in rows {
        let directory = tempfile::tempdir_in(data)?;
        let open = || Database::open_with(directory.path(), resources);
        let zones = load_narrow(&open()?, rows)?;
        let first_estimate = |database: &Database| {
            milliseconds_of(|| {
                let options = Options { time: Some(Duration::ZERO), ..Options::default() };
                let first = database.query(ESTIMATED, &options)?.finish()?;
                ensure!(
                    first.state == State::Stopped && first.relative_error().is_some(),
                    "there are no bounds"
                );
                Ok(())
            })
        };
        let median_of = |run: &dyn Fn() -> Result<f64>| {
            (0..RUNS).map(|_| run()).collect::<Result<_>>().map(median)
        };
        let database = open()?;
        database.query(ESTIMATED, &Options::default())?.finish()?;
        let warm = median_of(&|| first_estimate(&database))?;
        drop(database);
        let opened = median_of(&|| first_estimate(&open()?))?;
        let cold = median_of(&|| evict(directory.path()).and_then(|()| first_estimate(&open()?)))?;
        println!("| {rows} | {zones} | {warm:.1} | {opened:.1} | {cold:.0} |");
    }
    Ok(())
}

/// Loads the table `narrow`, and gives its number of zones.
fn load_narrow(database: &Database, rows: u64) -> Result<usize> {
    let batch = move |start: u64| {
        let column = |value: &dyn Fn(u64) -> u64| -> ArrayRef {
            let own = start..rows.min(start + BATCH_ROWS);
            Arc::new(Int32Array::from_iter_values(own.map(|row| value(row) as i32)))
        };
        let noise = |row: u64| row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        RecordBatch::try_from_iter([
            ("day", column(&|row| row * 1000 / rows)),
            ("kind", column(&|row| noise(row) % 5)),
            ("amount", column(&|row| noise(row) % 150 + row * 100 / rows)),
        ])
    };
    let schema = batch(0)?.schema();
    let batches =
        RecordBatchIterator::new((0..rows).step_by(BATCH_ROWS as usize).map(batch), schema);
    let load = Load { table: Some("narrow".into()), ..Load::default() };
    Ok(database.load_batches(&load, Box::new(batches), &Handle::default())?.table.zones().len())
}

/// Drops the files of a folder from the page cache, by GNU `dd`.
fn evict(directory: &Path) -> Result<()> {
    // A query's state is freed in the background, and its pages stay while they are mapped.
    std::thread::sleep(Duration::from_millis(200));
    for entry in std::fs::read_dir(directory)? {
        let input = format!("if={}", entry?.path().display());
        let arguments = [&input, "iflag=nocache", "count=0", "status=none"];
        ensure!(std::process::Command::new("dd").args(arguments).status()?.success(), "dd failed");
    }
    Ok(())
}
