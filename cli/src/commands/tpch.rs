//! `dbo tpch`.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use dbo_engine::Database;
use dbo_engine::display::numbers::{duration, grouped};
use dbo_engine::storage::LoadOptions;
use dbo_tpch::TABLES;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::arguments::Tpch;
use crate::view::live::BAR_STEPS;

pub fn run(database: &Database, &Tpch { scale, replace, seed }: &Tpch) -> Result<()> {
    let store = database.store();
    let started = Instant::now();
    if !replace && let Some(name) = dbo_tpch::foreign_table(store)? {
        bail!(
            "{} already has a table named {name}; choose another --db, or run `dbo tpch --replace`",
            store.directory().display(),
        );
    }

    let style =
        ProgressStyle::with_template("Generating TPC-H {bar:30} {percent:>3}%  {elapsed}  {msg}")?;
    let bar = ProgressBar::new(BAR_STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
    let defaults = LoadOptions::default();
    let options = LoadOptions {
        seed: seed.unwrap_or(defaults.seed),
        memory_bytes: database.resources().memory_bytes,
    };
    database.with_threads(|| {
        dbo_tpch::load_watched(store, scale, options, |table, share| {
            bar.set_message(table.to_owned());
            bar.set_position((share * BAR_STEPS as f64) as u64);
            anyhow::Ok(())
        })
    })?;
    drop(bar);

    let catalog = store.catalog()?;
    let loaded = || TABLES.iter().filter_map(|table| catalog.table(table.name));
    writeln!(
        io::stderr(),
        "Loaded TPC-H at scale {scale} into {}: {} rows, {}, in {}",
        store.directory().display(),
        grouped(loaded().map(|table| f64::from(table.rows())).sum(), 0),
        ByteSize(loaded().map(|table| table.bytes()).sum()).display().si(),
        duration(started.elapsed()),
    )?;
    Ok(())
}
