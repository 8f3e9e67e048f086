//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use dbo_engine::export::VERBATIM_CSV;
use dbo_engine::formats::{self, FileOptions};
use dbo_engine::skyline::{Criteria, Window};
use dbo_engine::{MAX_THREADS, Options, Resources};
use encoding_rs::Encoding;

const MIN_MEMORY: ByteSize = ByteSize::b(dbo_engine::MIN_MEMORY_BYTES as u64);
const DETECTED: &str = "Detected unless given";

/// An analytic database that shows an estimate with confidence bounds within milliseconds, and
/// tightens them until the answer is exact. Without a command it starts the shell.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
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
    /// Load CSV, Parquet, JSON or Arrow files into a table
    Load(Box<Load>),
    /// Run SQL
    Query(Box<Query>),
    /// Type SQL, and watch its answers converge
    Shell,
    /// Serve a web page on which queries converge
    Serve(Serve),
    /// Follow the skylines of sliding windows over a stream
    Skyline(Box<Skyline>),
    /// Verify every stored byte
    Check,
    /// Print a script that has a shell complete this command
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Serve {
    /// The port on 127.0.0.1; 0 takes any that is free
    #[arg(long, default_value = "7326")]
    pub port: u16,
    /// Let SQL from the page change tables, and read and write your files
    #[arg(long)]
    pub allow_changes: bool,
    /// Temporary disk space for the large answers that are kept for paging and download
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize::b(dbo_server::DEFAULT_DISK_BYTES))]
    pub disk: ByteSize,
}

#[derive(Args)]
pub struct Skyline {
    /// CSV with a header, or JSON [default: standard input]
    pub file: Option<PathBuf>,
    /// The dimensions, as in 'price MIN, volume MAX'; DISTINCT may come first, and DIFF compares only equals
    #[arg(long, value_name = "DIMENSIONS")]
    pub of: Criteria,
    /// A window: 1000 rows, from the 200th to the 5000th last as 200..5000, or a time such as 5m. Give any number
    #[arg(long, required = true, value_name = "WINDOW", value_parser = window)]
    pub last: Vec<(String, Window)>,
    /// The column with each row's time: a date, a time, or seconds
    #[arg(long, value_name = "COLUMN")]
    pub by: Option<String>,
    /// Print only each window's skyline at the end
    #[arg(long = "final")]
    pub is_final: bool,
    #[command(flatten)]
    pub text: Text,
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
pub struct Load {
    /// Files, folders, zip archives or glob patterns, plain or with gzip or zstd; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub paths: Vec<PathBuf>,
    /// The table [default: named after the first file]
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,
    /// Add the rows to the table if it exists
    #[arg(long, conflicts_with = "replace")]
    pub append: bool,
    /// Replace the table if it exists
    #[arg(long)]
    pub replace: bool,
    /// Index this column, for joins and lookups [default: integer columns that look unique]
    #[arg(long = "key", value_name = "COLUMN")]
    pub keys: Vec<String>,
    /// Sort the rows by this column, so that conditions on it skip most of the table
    #[arg(long, value_name = "COLUMN")]
    pub order_by: Vec<String>,
    /// Repeat a shuffle
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    /// The type of a column, as in zip=VARCHAR
    #[arg(long = "type", value_name = "COLUMN=TYPE", help_heading = DETECTED, value_parser = |text: &str| text.rsplit_once('=').map(|(name, data_type)| (name.to_owned(), data_type.to_owned())).ok_or("expected COLUMN=TYPE"))]
    pub types: Vec<(String, String)>,
    /// The first line has the names of the columns
    #[arg(long, help_heading = DETECTED, conflicts_with = "no_header")]
    header: bool,
    /// The first line is data
    #[arg(long, help_heading = DETECTED)]
    no_header: bool,
    #[command(flatten)]
    text: Text,
}

/// The options that say how an input file is written.
#[derive(Args)]
pub struct Text {
    /// csv, parquet, json or arrow
    #[arg(long, help_heading = DETECTED, value_parser = |text: &str| formats::Format::named(text).ok_or("expected csv, parquet, json or arrow"))]
    format: Option<formats::Format>,
    /// What stands between fields; \t or tab for a tab
    #[arg(long, value_name = "CHARACTER", help_heading = DETECTED, value_parser = character)]
    delimiter: Option<u8>,
    /// Lines to skip at the start of each file
    #[arg(long, value_name = "N", help_heading = DETECTED)]
    skip: Option<usize>,
    /// Lines that the header takes; the first has the names, and the others, such as units, are dropped
    #[arg(long, value_name = "N", help_heading = "Text", value_parser = from_one_to(formats::MAX_HEADER_LINES))]
    header_lines: Option<usize>,
    /// The text that means NULL, in every column
    #[arg(long, value_name = "TEXT", help_heading = DETECTED, allow_hyphen_values = true)]
    null: Option<String>,
    /// How dates are written, as in %d/%m/%Y
    #[arg(long, value_name = "FORMAT", help_heading = DETECTED)]
    date_format: Option<String>,
    /// The mark before decimals
    #[arg(long, value_name = "MARK", help_heading = DETECTED, value_parser = [".", ","])]
    decimal: Option<String>,
    /// Such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, help_heading = "Text", value_parser = |text: &str| Encoding::for_label(text.as_bytes()).ok_or("expected a name such as utf-8, windows-1252 or utf-16le"))]
    encoding: Option<&'static Encoding>,
    /// What encloses a field; '' if nothing does
    #[arg(long, value_name = "CHARACTER", default_value = "\"", help_heading = "Text", value_parser = |text: &str| (!text.is_empty()).then(|| character(text)).transpose())]
    quote: std::option::Option<u8>,
    /// What stands before a quote within quotes [default: another quote]
    #[arg(long, value_name = "CHARACTER", help_heading = "Text", value_parser = character)]
    escape: Option<u8>,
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
    /// With anytime, wider bounds that hold at all snapshots at once
    #[arg(long, value_name = "KIND", default_value = "pointwise", value_parser = ["pointwise", "anytime"])]
    bounds: String,
    /// Where a value has no known range, bound it as if none were far larger than those seen
    #[arg(long)]
    assume_range: bool,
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
    /// CSV in which text that a spreadsheet would run as a formula gets no apostrophe
    #[value(name = VERBATIM_CSV)]
    VerbatimCsv,
    Json,
}

impl Arguments {
    /// Ends the program for wrong usage.
    pub fn refuse(problem: &str) -> ! {
        Self::command().error(ErrorKind::ArgumentConflict, problem).exit()
    }

    pub fn resources(&self) -> Resources {
        let default = Resources::default();
        Resources {
            threads: self.threads.and_then(NonZeroUsize::new).unwrap_or(default.threads),
            memory_bytes: self.memory.unwrap_or(default.memory_bytes),
        }
    }
}

impl Load {
    /// Gives all options for reading files but the types, which only a database can resolve.
    pub fn file_options(&self) -> FileOptions {
        FileOptions {
            header: (self.header || self.no_header).then_some(self.header),
            ..self.text.file_options()
        }
    }
}

impl Text {
    pub fn file_options(&self) -> FileOptions {
        let Self { format, delimiter, skip, header_lines, encoding, quote, escape, .. } = *self;
        FileOptions {
            null: self.null.clone(),
            date_format: self.date_format.clone(),
            decimal_mark: self.decimal.as_ref().and_then(|mark| mark.bytes().next()),
            quote: Some(quote),
            escape: escape.filter(|&escape| Some(escape) != quote),
            format,
            delimiter,
            skip,
            header_lines,
            encoding,
            ..FileOptions::default()
        }
    }
}

impl Query {
    pub fn options(&self) -> Options {
        let Self { error, time, fraction, confidence, seed, exact, twin, no_index, .. } = *self;
        Options {
            error,
            time,
            fraction,
            confidence,
            anytime: self.bounds == "anytime",
            assume_range: self.assume_range,
            seed,
            exact,
            twin,
            no_index,
        }
    }
}

/// Reads a value just as SET does.
fn setting<T>(name: &str, text: &str, get: impl Fn(Options) -> Option<T>) -> Result<T, String> {
    let mut options = Options::default();
    options.set(name, text).map_err(|error| error.to_string())?;
    get(options).ok_or_else(|| "leave the option out instead".to_owned())
}

/// Reads a window, and keeps its text as its label in the output. A time is in nanoseconds.
fn window(text: &str) -> Result<(String, Window), String> {
    let window = match text.split_once("..") {
        Some((n1, n2)) => {
            n1.parse().ok().zip(n2.parse().ok()).map(|(n1, n2)| Window::Between(n1, n2))
        }
        None => text
            .parse()
            .map(Window::Last)
            .or(humantime::parse_duration(text).map(|time| Window::Within(time.as_nanos())))
            .ok(),
    };
    let window = window.ok_or("expected rows such as 1000 or 200..5000, or a time such as 5m")?;
    window.validate().map(|()| (text.to_owned(), window)).map_err(|error| error.to_string())
}

fn character(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        &[byte] if byte != b'\n' && byte != b'\r' => Ok(byte),
        _ => Err("expected one ASCII character"),
    }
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
