//! A file of queries, each beside its best formulation for any peer.
//!
//! The file has sections that start with a line `-- kind [name]`. A `tables` section has statements that
//! make the data, in which `ROWS_` is the size. Before that, a `files` section may have shell commands that
//! make files to load, with the packages from PyPI that it names. A `dbo` section starts a case, and the `duckdb`,
//! `polars` and `moocore` sections after it are that case for the peers. With none, DuckDB gets the same SQL.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use dbo_engine::{Database, Handle, Load, Options, Resources, Statement};

use crate::python::{self, Peer};
use crate::speed::{median, print_mean};

const SCRIPT: &str = include_str!("../workload_peer.py");

pub struct Case {
    pub name: String,
    pub sql: String,
    /// The name of each peer, and the query as it is written for that peer.
    pub rivals: Vec<(String, String)>,
}

pub fn run_file(
    file: &Path,
    queries: Option<&Path>,
    data: &Path,
    resources: Resources,
    rows: u64,
    runs: usize,
    only: Option<&str>,
) -> Result<()> {
    let text = std::fs::read_to_string(file)
        .with_context(|| file.display().to_string())?
        .replace("ROWS_", &rows.to_string());
    let mut files = None;
    let mut tables = "";
    let mut cases = Vec::<Case>::new();
    for section in text.split("\n-- ").skip(1) {
        let (heading, body) = section.split_once('\n').context("a section is empty")?;
        match (heading.split_once(' ').unwrap_or((heading, "")), cases.last_mut()) {
            (("files", packages), _) => files = Some((packages, body)),
            (("tables", _), _) => tables = body,
            (("dbo", name), _) => {
                cases.push(Case { name: name.into(), sql: body.into(), rivals: Vec::new() })
            }
            ((peer, _), Some(case)) => case.rivals.push((peer.into(), body.into())),
            _ => bail!("the section {heading} belongs to no case"),
        }
    }
    let mut paths = queries.map_or(Ok(Vec::new()), files_in)?;
    paths.sort();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().display().to_string();
        cases.push(Case { name, sql: std::fs::read_to_string(path)?, rivals: Vec::new() });
    }
    for case in cases.iter_mut().filter(|case| case.rivals.is_empty()) {
        case.rivals.push(("duckdb".into(), case.sql.clone()));
    }
    cases.retain(|case| only.is_none_or(|only| case.name.contains(only)));
    let folder = data.join(format!("{}-{rows}", file.file_stem().context("no name")?.display()));
    let make = |database: &Database| {
        if let Some((packages, commands)) = files {
            let made = tempfile::tempdir_in(data)?;
            python::run_script(
                data,
                &packages.split(' ').collect::<Vec<_>>(),
                commands,
                made.path(),
            )?;
            for path in files_in(made.path())? {
                database
                    .load(&Load { paths: vec![path], ..Load::default() }, &Handle::default())?;
            }
        }
        for statement in Statement::split(tables)? {
            if let Some(query) = database.execute(&statement, &mut Options::default())? {
                query.finish()?;
            }
        }
        Ok(())
    };
    run(&cases, make, &folder, data, resources, runs)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Times the cases. `make` fills the database, unless `folder` has it from an earlier run. The peers get its rows in load order.
pub fn run(
    cases: &[Case],
    make: impl FnOnce(&Database) -> Result<()>,
    folder: &Path,
    data: &Path,
    resources: Resources,
    runs: usize,
) -> Result<()> {
    if !folder.exists() {
        let draft = tempfile::tempdir_in(data)?;
        let database = Database::open_with(draft.path().join("dbo"), resources)?;
        make(&database)?;
        for table in database.store().catalog()?.tables() {
            let file = draft
                .path()
                .join(format!("{}.parquet", table.name()))
                .display()
                .to_string()
                .replace('\'', "''");
            database
                .query(
                    &format!("COPY (SELECT * FROM {} ORDER BY rowid) TO '{file}'", table.name()),
                    &Options::default(),
                )?
                .finish()?;
        }
        std::fs::rename(draft.keep(), folder)?;
    }
    let database = Database::open_with(folder.join("dbo"), resources)?;
    let mut command =
        Command::new(python::with(data, &["--upgrade", "duckdb", "moocore", "polars", "pyarrow"])?);
    command.args(["-c", SCRIPT]).arg(folder).arg(resources.threads.to_string());
    let mut peers = Peer(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);

    println!("| Query | dbo, ms | Fastest peer | Its ms | Ratio |\n|---|--:|---|--:|--:|");
    let mut ratios = Vec::new();
    let mut versions = BTreeSet::new();
    let mut race = |Case { name, sql, rivals }: &Case| {
        let statements = Statement::split(sql)?;
        let mut options = Options::default();
        let (query, settings) = statements.split_last().context("a case has no query")?;
        settings
            .iter()
            .try_for_each(|setting| database.execute(setting, &mut options).map(drop))?;
        let mut times = vec![Vec::new(); rivals.len() + 1];
        // The first turn is not timed, and only warms the engines.
        for turn in 0..=runs {
            let started = Instant::now();
            let rows = database
                .execute(query, &mut options)?
                .context("a case ends in SET")?
                .finish()?
                .rows;
            times[0].extend((turn > 0).then(|| started.elapsed().as_secs_f64() * 1e3));
            let own = digest(&rows)?;
            drop(rows);
            for (number, rival) in rivals.iter().enumerate() {
                // A peer that took twice as long as another is not timed again.
                let first = |times: &Vec<f64>| times.first().copied().unwrap_or(0.0);
                if times[1..].iter().any(|other| {
                    first(&times[number + 1]) > 2.0 * first(other) && !other.is_empty()
                }) {
                    continue;
                }
                let (elapsed_ms, theirs, version): (f64, Vec<f64>, String) = peers.ask(rival)?;
                let agrees = own.len() == theirs.len()
                    && own
                        .iter()
                        .zip(&theirs)
                        .all(|(a, b)| (a - b).abs() <= 1e-7 * b.abs().max(1.0));
                ensure!(
                    agrees,
                    "dbo's rows add up to {own:?}, and those of {} to {theirs:?}",
                    rival.0
                );
                times[number + 1].extend((turn > 0).then_some(elapsed_ms));
                versions.insert(format!("{} {version}", rival.0));
            }
        }
        let times: Vec<f64> = times.into_iter().map(median).collect();
        let (peer_ms, peer) = times[1..]
            .iter()
            .zip(rivals)
            .map(|(&time, (peer, _))| (time, peer.as_str()))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap_or((f64::NAN, "none"));
        println!(
            "| {name} | {:.1} | {peer} | {peer_ms:.1} | {:.1}x |",
            times[0],
            peer_ms / times[0]
        );
        ratios.push(peer_ms / times[0]);
        Ok(())
    };
    let failures: Vec<_> = cases
        .iter()
        .filter_map(|case| race(case).with_context(|| case.name.clone()).err())
        .collect();
    failures.iter().for_each(|failure| println!("failed: {failure:#}"));
    print_mean(&ratios);
    if let Ok(theirs) = folder.join("duck.db").metadata() {
        let ours: u64 = database.store().catalog()?.tables().map(|table| table.bytes()).sum();
        println!("dbo takes {} MB, and DuckDB {} MB", ours / 1_000_000, theirs.len() / 1_000_000);
    }
    println!(
        "{} threads, median of {runs} warm runs, {}",
        resources.threads,
        Vec::from_iter(versions).join(", ")
    );
    ensure!(failures.is_empty(), "{} case(s) failed", failures.len());
    Ok(())
}

/// Gives the number of rows, and for each column the sum of its numbers or of the lengths of its texts.
fn digest(rows: &RecordBatch) -> Result<Vec<f64>> {
    let mut sums = vec![rows.num_rows() as f64];
    for values in rows.columns() {
        let values = values.as_list_opt::<i32>().map_or(values, |lists| lists.values());
        if values.data_type().is_numeric() {
            sums.push(
                cast(values, &DataType::Float64)?
                    .as_primitive::<Float64Type>()
                    .iter()
                    .flatten()
                    .filter(|value| !value.is_nan())
                    .sum(),
            );
        } else if values.data_type().is_string() {
            sums.push(
                cast(values, &DataType::Utf8View)?
                    .as_string_view()
                    .iter()
                    .flatten()
                    .map(str::len)
                    .sum::<usize>() as f64,
            );
        }
    }
    Ok(sums)
}
