//! `dbo load`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use crossbeam_channel::RecvTimeoutError;
use dbo_engine::display::numbers::{counted, duration};
use dbo_engine::display::printable;
use dbo_engine::formats::FileOptions;
use dbo_engine::storage::type_name;
use dbo_engine::{Database, Handle, Load, LoadMode, Loaded};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::arguments;
use crate::view::live::BAR_STEPS;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const MAX_LISTED_COLUMNS: usize = 40;

pub fn run(database: &Database, arguments: &arguments::Load) -> Result<()> {
    let types = arguments
        .types
        .iter()
        .map(|(name, data_type)| Ok((name.clone(), database.data_type(data_type)?)));
    let load = Load {
        paths: arguments.paths.clone(),
        table: arguments.table.clone(),
        mode: match arguments {
            arguments::Load { append: true, .. } => LoadMode::Append,
            arguments::Load { replace: true, .. } => LoadMode::Replace,
            _ => LoadMode::Create,
        },
        files: FileOptions { types: types.collect::<Result<_>>()?, ..arguments.file_options() },
        keys: arguments.keys.clone(),
        order_by: arguments.order_by.clone(),
        seed: arguments.seed,
    };
    let handle = Handle::default();
    let started = Instant::now();
    let style = ProgressStyle::with_template("Loading {bar:30} {percent:>3}%  {elapsed}")?;
    let loaded = std::thread::scope(|scope| {
        let (running, ended) = crossbeam_channel::bounded::<()>(0);
        let watched = handle.clone();
        scope.spawn(move || {
            let bar =
                ProgressBar::new(BAR_STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
            while ended.recv_timeout(REDRAW_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                bar.set_position((watched.progress() * BAR_STEPS as f64) as u64);
            }
        });
        // Dropping the sender, when the load ends, ends the thread that draws the bar.
        let _running = running;
        database.load(&load, &handle)
    })?;
    report(&loaded, started.elapsed())
}

fn report(Loaded { table, added_rows, files, notes }: &Loaded, elapsed: Duration) -> Result<()> {
    let mut out = io::stderr().lock();
    let fields = table.schema().fields();
    let in_all = if u64::from(table.live_rows()) == *added_rows {
        String::new()
    } else {
        format!("{} and ", counted(table.live_rows().into(), "row"))
    };
    writeln!(
        out,
        "Loaded {} from {} into {} in {}. It has {in_all}{}, and takes {}:",
        counted(*added_rows as f64, "row"),
        counted(*files as f64, "file"),
        printable(table.name()),
        duration(elapsed),
        counted(fields.len() as f64, "column"),
        ByteSize(table.bytes()).display().si(),
    )?;
    let names: Vec<_> =
        fields.iter().take(MAX_LISTED_COLUMNS).map(|field| printable(field.name())).collect();
    let width = names.iter().map(|name| console::measure_text_width(name)).max().unwrap_or(0);
    for (name, field) in names.iter().zip(fields) {
        writeln!(
            out,
            "  {}  {}",
            console::pad_str(name, width, console::Alignment::Left, None),
            printable(&type_name(field.data_type()))
        )?;
    }
    if fields.len() > names.len() {
        writeln!(out, "  … and {} more, which DESCRIBE shows", fields.len() - names.len())?;
    }
    Ok(notes.iter().try_for_each(|note| writeln!(out, "{}", printable(note)))?)
}
