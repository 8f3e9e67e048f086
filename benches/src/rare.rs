//! How bounds fare where a few rows, an unseen group, or the order of the rows decides the answer.

#[path = "../../engine/tests/rare_cases.rs"]
mod cases;

use std::path::Path;

use anyhow::{Result, ensure};
use dbo_engine::{Database, Resources};

pub use self::cases::{CASES, ZONED_CASES};
use self::cases::{Case, Outcome};

const ROWS: usize = 1_000_000;
/// Each case is also stopped at this fraction, as it shows no bounds if its own rule lets it run to the end.
const FIXED_FRACTION: f64 = 0.2;

pub fn run(cases: &[Case], data: &Path, resources: Resources, seeds: u64) -> Result<()> {
    let directory = tempfile::tempdir_in(data)?;
    let database = Database::open_with(directory.path(), resources)?;
    let mut strays = Vec::new();
    println!(
        "| Case | Rule | Read | Runs with bounds | Held | At 20%: runs with bounds | Held |\n|---|---|--:|--:|--:|--:|--:|"
    );
    for case in cases {
        let database = case.load(&database, ROWS)?;
        let by_rule = case.run(&database, case.fraction, seeds)?;
        let fixed = case.run(&database, Some(FIXED_FRACTION), seeds)?;
        let rule =
            case.fraction.map_or("±5%".to_owned(), |share| format!("at {:.0}%", 100.0 * share));
        let cells = |outcome: &Outcome| {
            let held =
                outcome.held.map_or("–".to_owned(), |held| format!("{:.1}%", 100.0 * held));
            format!("{:.0}% | {held}", 100.0 * outcome.bounded)
        };
        println!(
            "| {} | {rule} | {:.1}% | {} | {} |",
            case.name,
            100.0 * by_rule.read,
            cells(&by_rule),
            cells(&fixed)
        );
        if !by_rule.is_covered() || !fixed.is_covered() {
            strays.push(case.name);
        }
    }
    ensure!(strays.is_empty(), "bounds missed too often for {}", strays.join(", "));
    Ok(())
}
