//! How often bounds hold the truth, over many seeds.

use anyhow::{Result, ensure};
use dbo_engine::{Comparison, Database, Options, State};

use crate::{Named, demo_queries, tpch_queries};

/// The share of cells that 95% bounds must cover.
const ACCEPTED: std::ops::RangeInclusive<f64> = 0.93..=0.99;
/// With fewer cells than this, chance alone would often leave the accepted range.
const MIN_JUDGED_CELLS: usize = 1000;

pub fn run(database: &Database, scale: f64, seeds: u64) -> Result<()> {
    let fraction = |share| {
        (format!("at {}%", 100.0 * share), Options { fraction: Some(share), ..Options::default() })
    };
    let error = |share| {
        (format!("stop ±{}%", 100.0 * share), Options { error: Some(share), ..Options::default() })
    };
    let rules = [fraction(0.01), fraction(0.1), fraction(0.5), error(0.2), error(0.05)];
    println!(
        "TPC-H at scale {scale}, {seeds} seeds: the share of 95% bounds that hold (cells with bounds)"
    );
    println!("query{}", rules.iter().map(|(name, _)| format!("{name:>18}")).collect::<String>());

    let mut totals = vec![(0, 0); rules.len()];
    let mut strays = Vec::new();
    for Named { name, sql } in demo_queries()
        .into_iter()
        .chain(tpch_queries([1, 4, 5, 6, 7, 8, 9, 12, 13, 14, 17, 19, 22], scale))
    {
        let truth =
            database.query(&sql, &Options { exact: true, ..Options::default() })?.finish()?;
        print!("{name:<5}");
        for ((rule, options), total) in rules.iter().zip(&mut totals) {
            let (mut held, mut cells) = (0, 0);
            for seed in 0..seeds {
                let last = database
                    .query(&sql, &Options { seed: Some(seed), ..options.clone() })?
                    .finish()?;
                if last.state == State::Stopped {
                    let coverage = Comparison::new(&last, &truth)?.coverage();
                    held += coverage.0;
                    cells += coverage.1;
                }
            }
            print!("{:>18}", share(held, cells));
            *total = (total.0 + held, total.1 + cells);
            if cells >= MIN_JUDGED_CELLS && !ACCEPTED.contains(&(held as f64 / cells as f64)) {
                strays.push(format!("{name} {rule}"));
            }
        }
        println!();
    }
    println!(
        "all  {}",
        totals
            .iter()
            .map(|&(held, cells)| format!("{:>18}", share(held, cells)))
            .collect::<String>()
    );
    ensure!(strays.is_empty(), "coverage is outside {ACCEPTED:?} for {}", strays.join(", "));
    Ok(())
}

fn share(held: usize, cells: usize) -> String {
    if cells == 0 {
        "-".to_owned()
    } else {
        format!("{:.1}% ({cells})", 100.0 * held as f64 / cells as f64)
    }
}
