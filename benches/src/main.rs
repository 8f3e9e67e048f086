//! Speed beside DuckDB, memory under a limit, and the coverage of bounds. `docs/benchmarks.md` gives the method.

mod coverage;
mod duckdb;
mod growth;
mod load;
mod memory;
mod parameters;
mod planning;
mod python;
mod rare;
mod rtree;
mod skewed;
mod skyline;
mod speed;
mod workload;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use dbo_engine::storage::LoadOptions;
use dbo_engine::{Database, Options, Resources};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    benchmark: Benchmark,
    /// Where data and DuckDB's environment are kept between runs
    #[arg(long, global = true, env = "DBO_BENCH_DATA", default_value = "bench-data")]
    data: PathBuf,
    /// Threads for each engine [default: every core]
    #[arg(long, global = true)]
    threads: Option<NonZeroUsize>,
    /// Megabytes of memory for each engine [default: its own choice]
    #[arg(long, global = true)]
    memory_mb: Option<usize>,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Time estimates and exact answers beside the newest DuckDB
    Speed {
        #[arg(long, default_value = "10")]
        scale: f64,
        /// Timed runs of each query, of which the median counts
        #[arg(long, default_value = "9")]
        runs: NonZeroUsize,
        /// Time the exact answers to the statements of this file instead
        #[arg(long)]
        file: Option<PathBuf>,
        /// Time the exact answers to all 22 TPC-H queries instead
        #[arg(long, conflicts_with = "file")]
        all: bool,
        /// Draw their parameters at random [default: those that the specification validates with]
        #[arg(long, requires = "all")]
        seed: Option<u64>,
        /// Time the exact answers to the demo's joins, Q5 and Q9 without indexes instead
        #[arg(long, conflicts_with_all = ["file", "all"])]
        no_index: bool,
    },
    /// Time a file of queries from benches/workloads beside the fastest peer
    Workload {
        file: PathBuf,
        /// The size of its tables
        #[arg(long, default_value = "10000000")]
        rows: u64,
        #[arg(long, default_value = "5")]
        runs: NonZeroUsize,
        /// Only the cases whose names hold this text
        #[arg(long)]
        only: Option<String>,
        /// A folder with further cases, each a file of SQL for both dbo and DuckDB
        #[arg(long)]
        queries: Option<PathBuf>,
    },
    /// Time static skylines beside moocore
    Skyline {
        #[arg(long, default_value = "1000000")]
        rows: usize,
        #[arg(long, default_value = "3")]
        runs: NonZeroUsize,
        #[arg(long, value_delimiter = ',', default_value = "2,3,5,8")]
        dimensions: Vec<usize>,
    },
    /// Time sliding skylines beside the same method on an R-tree
    Sliding {
        /// The largest window; twice as many elements arrive
        #[arg(long, default_value = "1000000")]
        rows: u64,
        /// Leave out the R-tree, which takes minutes
        #[arg(long)]
        alone: bool,
    },
    /// Time loads of lineitem from Parquet and CSV beside the newest DuckDB
    Load {
        #[arg(long, default_value = "1")]
        scale: f64,
        /// Timed loads of each file, of which the median counts
        #[arg(long, default_value = "5")]
        runs: NonZeroUsize,
    },
    /// Time changes of a few rows of TPC-H
    Changes {
        #[arg(long, value_delimiter = ',', default_value = "1,10")]
        scales: Vec<f64>,
    },
    /// Time the first estimate on narrow tables of growing size
    Growth {
        #[arg(long, value_delimiter = ',', default_value = "100000000,1000000000")]
        rows: Vec<u64>,
    },
    /// Measure the peak memory and the time of the dbo command on hard inputs, under small limits
    Memory {
        /// The scale of TPC-H, with which the other tables grow too
        #[arg(long, default_value = "1")]
        scale: f64,
        /// The command to measure [default: the one beside this program]
        #[arg(long)]
        dbo: Option<PathBuf>,
        /// Seconds after which a process is killed
        #[arg(long, default_value = "120")]
        timeout: u64,
        /// Only the cases whose names hold this text
        #[arg(long)]
        only: Option<String>,
    },
    /// Time the planning of deep, long and wide statements against their size
    Planning {
        /// Only the kinds of statement whose names hold this text
        #[arg(long)]
        only: Option<String>,
    },
    /// Count how often bounds hold the truth on skewed, sorted and real data
    Skewed {
        #[arg(long, default_value = "1000")]
        seeds: u64,
    },
    /// Count how often 95% bounds hold the truth where a few rows decide it, on logs, and on TPC-H
    Coverage {
        #[arg(long, default_value = "1")]
        scale: f64,
        #[arg(long, default_value = "400")]
        seeds: u64,
        /// Run just one of the three parts
        #[arg(long, value_parser = ["rare", "zones", "tpch"])]
        only: Option<String>,
    },
}

/// A query and its name in reports.
struct Named {
    name: String,
    sql: String,
}

fn demo_queries() -> Vec<Named> {
    let queries = dbo_tpch::DEMO_QUERIES.iter().zip(1..);
    queries
        .map(|((_, sql), number)| Named { name: format!("d{number}"), sql: (*sql).to_owned() })
        .collect()
}

fn tpch_queries(numbers: impl IntoIterator<Item = usize>, scale: f64) -> Vec<Named> {
    let named =
        |number| Some(Named { name: format!("Q{number}"), sql: dbo_tpch::query(number, scale)? });
    numbers.into_iter().filter_map(named).collect()
}

/// With a `seed`, the parameters are drawn at random.
fn all_tpch_queries(scale: f64, seed: Option<u64>) -> Vec<Named> {
    let mut queries = tpch_queries(1..=dbo_tpch::QUERY_COUNT, scale);
    for (query, number) in queries.iter_mut().zip(1..) {
        if let Some(sql) = seed.and_then(|seed| parameters::query(number, scale, seed)) {
            query.sql = sql;
        }
    }
    queries
}

/// Reads the statements of a file, and names them by their numbers.
fn queries_in(file: &Path) -> Result<Vec<Named>> {
    let text = std::fs::read_to_string(file).with_context(|| file.display().to_string())?;
    let statements = text.split(';').filter(|sql| !sql.trim().is_empty()).zip(1..);
    Ok(statements
        .map(|(sql, number)| Named { name: format!("{number}"), sql: sql.to_owned() })
        .collect())
}

/// Opens the TPC-H database of this scale, and generates it if no earlier run has.
fn open_tpch(data: &Path, scale: f64, resources: Resources) -> Result<Database> {
    let database = Database::open_with(data.join(format!("dbo-{scale}")), resources)?;
    if dbo_tpch::loaded_scale(database.store())? != Some(scale) {
        eprintln!("Loading TPC-H at scale {scale} into dbo");
        dbo_tpch::load(database.store(), scale, LoadOptions::default())?;
    }
    Ok(database)
}

fn main() -> Result<()> {
    let Arguments { benchmark, data, threads, memory_mb } = Arguments::parse();
    std::fs::create_dir_all(&data)?;
    let mut resources = Resources::default();
    resources.threads = threads.unwrap_or(resources.threads);
    resources.memory_bytes =
        memory_mb.map_or(resources.memory_bytes, |megabytes| megabytes * 1_000_000);
    let tpch = |scale| open_tpch(&data, scale, resources);
    match benchmark {
        Benchmark::Speed { scale, runs, file, all, seed, no_index } => {
            let database = tpch(scale)?;
            let mut peer = duckdb::DuckDb::start(&data, scale, resources.threads.get())?;
            if let Some(megabytes) = memory_mb {
                peer.query(&format!("SET memory_limit = '{megabytes}MB'"))?;
            }
            let mut race = speed::Race::new(&database, peer, runs.get(), scale)?;
            match file {
                Some(file) => race.exact(&queries_in(&file)?),
                None if no_index => {
                    let mut joins = demo_queries().split_off(1);
                    joins.extend(tpch_queries([5, 9], scale));
                    race.exact_with(&joins, &Options { no_index, ..Options::default() })
                }
                None if all => race.exact(&all_tpch_queries(scale, seed)),
                None => {
                    let mut queries = demo_queries();
                    race.estimates(&queries)?;
                    race.nested(&tpch_queries([4, 13, 17, 22], scale))?;
                    queries.extend(tpch_queries([1, 5, 6, 12, 14], scale));
                    race.exact(&queries)
                }
            }
        }
        Benchmark::Workload { file, rows, runs, only, queries } => {
            let (queries, only) = (queries.as_deref(), only.as_deref());
            workload::run_file(&file, queries, &data, resources, rows, runs.get(), only)
        }
        Benchmark::Skyline { rows, runs, dimensions } => {
            skyline::fixed(&data, resources, rows, runs.get(), &dimensions)
        }
        Benchmark::Sliding { rows, alone } => skyline::sliding(rows, alone),
        Benchmark::Load { scale, runs } => load::run(&tpch(scale)?, &data, scale, runs.get()),
        Benchmark::Changes { scales } => growth::changes(&data, resources, &scales),
        Benchmark::Growth { rows } => growth::first_estimates(&data, resources, &rows),
        Benchmark::Memory { scale, dbo, timeout, only } => {
            let database = tpch(scale)?;
            let dbo = memory::Dbo {
                binary: &dbo.unwrap_or(std::env::current_exe()?.with_file_name("dbo")),
                database: database.store().directory(),
                threads: resources.threads,
                timeout: Duration::from_secs(timeout),
            };
            memory::run(dbo, &data, scale, only.as_deref())
        }
        Benchmark::Planning { only } => planning::run(&data, resources, only.as_deref()),
        Benchmark::Skewed { seeds } => skewed::run(&data, resources, seeds),
        Benchmark::Coverage { scale, seeds, only } => {
            let is_wanted = |part: &str| only.as_deref().is_none_or(|only| only == part);
            if is_wanted("rare") {
                rare::run(&rare::CASES, &data, resources, seeds)?;
            }
            if is_wanted("zones") {
                rare::run(&rare::ZONED_CASES, &data, resources, seeds)?;
            }
            if is_wanted("tpch") {
                coverage::run(&tpch(scale)?, scale, seeds)?;
            }
            Ok(())
        }
    }
}
