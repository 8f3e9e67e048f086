//! Both engines on the same queries, turn by turn in one run.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use arrow::util::display::array_value_to_string;
use dbo_engine::{Database, Options, Snapshot, State};

use crate::Named;
use crate::duckdb::DuckDb;

const ERRORS: [f64; 2] = [0.05, 0.01];
/// A 95% bound reaches this many standard errors from the estimate.
const CRITICAL_VALUE: f64 = 1.96;

pub struct Race<'a> {
    database: &'a Database,
    peer: DuckDb,
    runs: usize,
}

/// The medians of one query's runs.
struct Timing {
    peer_ms: f64,
    own_ms: f64,
    progress: f64,
}

impl<'a> Race<'a> {
    pub fn new(database: &'a Database, mut peer: DuckDb, runs: usize, scale: f64) -> Result<Self> {
        let version = peer.query("SELECT version()")?.rows.concat().concat();
        let threads = database.resources().threads;
        println!(
            "TPC-H at scale {scale}, DuckDB {version}, {threads} threads each, median of {runs} warm runs"
        );
        Ok(Self { database, peer, runs })
    }

    pub fn estimates(&mut self, queries: &[Named]) -> Result<()> {
        let first = |database: &Database, sql: &str| {
            Ok(database.query(sql, &Options::default())?.next().context("no snapshot")??)
        };
        self.report("First snapshot", queries, first, |_, _| Ok(String::new()))?;
        for error in ERRORS {
            let options = Options { error: Some(error), ..Options::default() };
            let title = format!("Every cell within ±{}%", 100.0 * error);
            let limit = |peer: &mut DuckDb, sql: &str| {
                Ok(format!("limit {:.1}%", 100.0 * share_needed(peer, sql, error)?))
            };
            self.report(
                &title,
                queries,
                |database, sql| Ok(database.query(sql, &options)?.finish()?),
                limit,
            )?;
        }
        Ok(())
    }

    pub fn nested(&mut self, queries: &[Named]) -> Result<()> {
        let options = Options { error: Some(ERRORS[0]), ..Options::default() };
        let stopped =
            |database: &Database, sql: &str| Ok(database.query(sql, &options)?.finish()?);
        self.report("Nested queries, every cell within ±5%", queries, stopped, |_, _| {
            Ok(String::new())
        })
    }

    pub fn exact(&mut self, queries: &[Named]) -> Result<()> {
        self.exact_with(queries, &Options::default())
    }

    pub fn exact_with(&mut self, queries: &[Named], options: &Options) -> Result<()> {
        let exact = |database: &Database, sql: &str| Ok(database.query(sql, options)?.finish()?);
        self.report("Exact answer", queries, exact, |_, _| Ok("answers agree".to_owned()))
    }

    fn report(
        &mut self,
        title: &str,
        queries: &[Named],
        run: impl Fn(&Database, &str) -> Result<Snapshot>,
        remark: impl Fn(&mut DuckDb, &str) -> Result<String>,
    ) -> Result<()> {
        println!(
            "\n{title}\n{:<6}{:>11}{:>11}{:>9}{:>9}",
            "query", "DuckDB ms", "dbo ms", "ratio", "read"
        );
        let mut ratios = Vec::new();
        for Named { name, sql } in queries {
            let Timing { peer_ms, own_ms, progress } =
                self.time(sql, &run).with_context(|| name.clone())?;
            let ratio = peer_ms / own_ms;
            let remark = remark(&mut self.peer, sql)?;
            println!(
                "{name:<6}{peer_ms:>11.1}{own_ms:>11.2}{ratio:>8.1}x{:>8.2}%  {remark}",
                100.0 * progress
            );
            ratios.push(ratio);
        }
        print_mean(&ratios);
        Ok(())
    }

    fn time(
        &mut self,
        sql: &str,
        run: &impl Fn(&Database, &str) -> Result<Snapshot>,
    ) -> Result<Timing> {
        // These two runs also warm both engines.
        let truth = self.peer.query(sql)?.rows;
        check_agreement(&self.database.query(sql, &Options::default())?.finish()?, truth.clone())?;
        let (mut peer_ms, mut own_ms, mut progress) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..self.runs {
            peer_ms.push(self.peer.query(sql)?.elapsed_ms);
            let started = Instant::now();
            let last = run(self.database, sql)?;
            own_ms.push(started.elapsed().as_secs_f64() * 1e3);
            progress.push(last.progress);
            if last.state == State::Exact {
                check_agreement(&last, truth.clone())?;
            }
        }
        Ok(Timing { peer_ms: median(peer_ms), own_ms: median(own_ms), progress: median(progress) })
    }
}

pub fn print_mean(ratios: &[f64]) {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!(
        "geometric mean {mean:.1}x, worst {:.1}x",
        ratios.iter().copied().fold(f64::INFINITY, f64::min)
    );
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Checks that both engines gave the same rows, in any order. Only doubles may differ, by rounding.
fn check_agreement(own: &Snapshot, mut theirs: Vec<Vec<String>>) -> Result<()> {
    ensure!(own.state == State::Exact, "dbo did not run to the end");
    let columns = own.rows.columns();
    let row = |row| {
        columns
            .iter()
            .map(|values| array_value_to_string(values, row))
            .collect::<Result<Vec<_>, _>>()
    };
    let mut ours = (0..own.rows.num_rows()).map(row).collect::<Result<Vec<_>, _>>()?;
    ours.sort();
    theirs.sort();
    ensure!(ours.len() == theirs.len(), "dbo has {} rows and DuckDB {}", ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let agree = ours.iter().zip(theirs).zip(columns).all(|((ours, theirs), values)| {
            match (ours.parse::<f64>(), theirs.parse::<f64>()) {
                (Ok(a), Ok(b)) if values.data_type().is_floating() => {
                    (a - b).abs() <= 1e-9 * b.abs()
                }
                _ => ours == theirs,
            }
        });
        ensure!(
            agree && ours.len() == theirs.len(),
            "dbo has the row {ours:?} and DuckDB {theirs:?}"
        );
    }
    Ok(())
}

/// The share of the largest table that uniform sampling must read for every group of a demo query
/// to be within `error`, from each group's exact sum and sum of squares.
fn share_needed(peer: &mut DuckDb, sql: &str, error: f64) -> Result<f64> {
    let (select, rest) = sql.split_once("\nFROM").context("no FROM")?;
    let addend = select
        .rsplit_once("sum(")
        .and_then(|(_, call)| call.rsplit_once(") AS"))
        .map_or("1", |(addend, _)| addend);
    let moments = format!(
        "{select}, sum({addend})::DOUBLE AS total, sum(({addend})::DOUBLE ** 2) AS squares FROM {rest}"
    );
    let spread = format!(
        "SELECT max(squares / total ** 2) - 1 / (SELECT count(*) FROM lineitem) FROM ({moments})"
    );
    let spread =
        CRITICAL_VALUE.powi(2) * peer.query(&spread)?.rows.concat().concat().parse::<f64>()?;
    Ok(spread / (spread + error * error))
}
