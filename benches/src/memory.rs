//! Whether the `dbo` command keeps to its memory limit, and stays responsive, on inputs that tempt
//! it not to.
//!
//! Each case runs in a child process, whose peak anonymous memory is polled. Anonymous memory leaves
//! out the mapped files of the tables, which the system can drop at any time.

mod cases;
mod process;
mod server;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

pub use self::process::Dbo;
use self::process::Measurement;

/// A process may pass its limit by this much, for its code's own data, stacks and buffers.
const ALLOWANCE_MB: u64 = 64;

/// The databases and files that the cases read.
struct Data<'a> {
    tpch: Dbo<'a>,
    /// A database that is made for one run, and that cases may change.
    scratch: Dbo<'a>,
    folder: &'a Path,
    scale: f64,
}

/// Runs a case under a limit in megabytes, and checks its answer.
type Run = Box<dyn Fn(&Data, u64) -> Result<Measurement>>;

struct Case {
    name: &'static str,
    limit_mb: u64,
    /// The time that it may take, if time is what the case is about.
    max_time: Option<Duration>,
    run: Run,
}

impl Case {
    fn new(
        name: &'static str,
        limit_mb: u64,
        run: impl Fn(&Data, u64) -> Result<Measurement> + 'static,
    ) -> Self {
        Self { name, limit_mb, max_time: None, run: Box::new(run) }
    }

    fn within_ms(self, milliseconds: u64) -> Self {
        Self { max_time: Some(Duration::from_millis(milliseconds)), ..self }
    }

    fn problem(&self, measured: &Measurement) -> Option<String> {
        if measured.problem.is_some() {
            measured.problem.clone()
        } else if measured.peak_mb > self.limit_mb + ALLOWANCE_MB {
            Some("too much memory".to_owned())
        } else {
            self.max_time.filter(|&most| measured.time > most).map(|most| format!("over {most:?}"))
        }
    }
}

/// Runs the cases whose names hold the text `only`. `tpch` is the command on TPC-H at this `scale`.
pub fn run(tpch: Dbo, data: &Path, scale: f64, only: Option<&str>) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "memory is read from /proc, which only Linux has");
    let folder = tempfile::tempdir_in(data)?;
    let scratch = folder.path().join("dbo");
    let scratch = Dbo { database: &scratch, ..tpch };
    let data = Data { tpch, scratch, folder: folder.path(), scale };
    cases::make_tables(&data)?;

    println!("| Case | Limit, MB | Peak, MB | Time, ms | Verdict |\n|---|--:|--:|--:|---|");
    let mut failures = 0;
    for case in cases::all().into_iter().chain(server::all()) {
        if only.is_some_and(|only| !case.name.contains(only)) {
            continue;
        }
        let Case { name, limit_mb, .. } = case;
        let (figures, problem) = match (case.run)(&data, limit_mb) {
            Ok(measured) => {
                let milliseconds = measured.time.as_secs_f64() * 1e3;
                (format!("{} | {milliseconds:.0}", measured.peak_mb), case.problem(&measured))
            }
            Err(error) => ("– | –".to_owned(), Some(format!("not run: {error:#}"))),
        };
        failures += usize::from(problem.is_some());
        println!("| {name} | {limit_mb} | {figures} | {} |", problem.as_deref().unwrap_or("ok"));
    }
    ensure!(failures == 0, "{failures} case(s) failed");
    Ok(())
}
