//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use dbo_engine::{MAX_THREADS, Options, Resources};

const MIN_MEMORY: ByteSize = ByteSize::mb(16);

/// An analytic database that shows an estimate with confidence bounds within milliseconds, and
/// tightens them until the answer is exact.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// The database's directory
    #[arg(
        long,
        global = true,
        env = "DBO_DB",
        default_value = "dbo-data",
        value_name = "DIR",
        help_heading = "Database"
    )]
    pub db: PathBuf,
    /// Threads to use [default: every core]
    #[arg(long, global = true, value_name = "N", help_heading = "Database", value_parser = from_one_to(MAX_THREADS))]
    threads: Option<usize>,
    /// Memory to use, such as 512MB [default: half of what the machine or container has]
    #[arg(long, global = true, value_name = "SIZE", help_heading = "Database", value_parser = memory)]
    memory: Option<usize>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch five TPC-H queries converge beside their exact twins
    Demo(Demo),
    /// Generate and load the eight TPC-H tables
    Tpch(Tpch),
    /// Run SQL
    Query(Box<Query>),
    /// Verify every stored byte
    Check,
}

#[derive(Args)]
pub struct Demo {
    /// The TPC-H scale [default: that of the data already there, or 1]
    #[arg(long, value_parser = scale)]
    pub scale: Option<f64>,
    /// Repeat a run
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
pub struct Tpch {
    /// The TPC-H scale: 1 makes six million line items
    #[arg(long, default_value = "1", value_parser = scale)]
    pub scale: f64,
    /// Also replace tables of the same names that this command did not make
    #[arg(long)]
    pub replace: bool,
    /// Repeat a shuffle
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    pub source: Source,

    /// Stop once every estimate has bounds within this share of it, such as 1%
    #[arg(long, value_name = "SHARE", help_heading = "Stopping", value_parser = |text: &str| setting("error", text, |set| set.error))]
    error: Option<f64>,
    /// Stop after this long, such as 500ms
    #[arg(long, help_heading = "Stopping", value_parser = |text: &str| setting("time", text, |set| set.time))]
    time: Option<Duration>,
    /// Stop once this share of the work is done, such as 5%
    #[arg(long, value_name = "SHARE", help_heading = "Stopping", value_parser = |text: &str| setting("fraction", text, |set| set.fraction))]
    fraction: Option<f64>,

    /// How often each cell's bounds hold its true value
    #[arg(long, value_name = "SHARE", default_value = "95%", value_parser = |text: &str| setting("confidence", text, |set| Some(set.confidence)))]
    confidence: f64,
    /// Repeat a run [default: a fresh seed for each statement]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run the conventional engine alone
    #[arg(long, conflicts_with = "twin")]
    exact: bool,
    /// Run the conventional engine alongside, and compare the estimate with its answer
    #[arg(long)]
    twin: bool,
    /// Join without key indexes, sampling every large table at first
    #[arg(long)]
    no_index: bool,

    /// How to print results
    #[arg(long, default_value = "table")]
    pub format: Format,
    /// Print every snapshot, and not just the last; needs --format json
    #[arg(long)]
    pub snapshots: bool,
}

#[derive(Args)]
#[group(multiple = false)]
pub struct Source {
    /// Statements, separated by semicolons [default: standard input]
    pub sql: Option<String>,
    /// Read the statements from a file
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// Run a TPC-H query
    #[arg(long, value_name = "1..22", value_parser = from_one_to(dbo_tpch::QUERY_COUNT))]
    pub tpch: Option<usize>,
    /// Run a query of the demo
    #[arg(long, value_name = "1..5", value_parser = from_one_to(dbo_tpch::DEMO_QUERIES.len()))]
    pub demo: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

impl Arguments {
    pub fn resources(&self) -> Resources {
        let default = Resources::default();
        Resources {
            threads: self.threads.and_then(NonZeroUsize::new).unwrap_or(default.threads),
            memory_bytes: self.memory.unwrap_or(default.memory_bytes),
        }
    }
}

impl Query {
    pub fn options(&self) -> Options {
        let Self { error, time, fraction, confidence, seed, exact, twin, no_index, .. } = *self;
        Options { error, time, fraction, confidence, seed, exact, twin, no_index }
    }
}

/// Reads a value just as SET does.
fn setting<T>(name: &str, text: &str, get: impl Fn(Options) -> Option<T>) -> Result<T, String> {
    let mut options = Options::default();
    options.set(name, text).map_err(|error| error.to_string())?;
    get(options).ok_or_else(|| "leave the option out instead".to_owned())
}

fn from_one_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

fn scale(text: &str) -> Result<f64, String> {
    let (least, most) = dbo_tpch::SCALES.into_inner();
    text.parse()
        .ok()
        .filter(|scale| dbo_tpch::SCALES.contains(scale))
        .ok_or(format!("expected a number from {least} to {most}"))
}

fn memory(text: &str) -> Result<usize, String> {
    let size = text.parse::<ByteSize>().ok().filter(|size| *size >= MIN_MEMORY);
    let size = size.ok_or_else(|| {
        format!("expected a size of at least {}, such as 512MB or 4GB", MIN_MEMORY.display().si())
    })?;
    Ok(usize::try_from(size.as_u64()).unwrap_or(usize::MAX))
}
