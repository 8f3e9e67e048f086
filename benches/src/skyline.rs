//! Skylines on the three distributions of Börzsönyi, Kossmann and Stocker (ICDE 2001).

use std::convert::Infallible;
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, Float64Array, RecordBatch, RecordBatchIterator};
use dbo_engine::skyline::{Criteria, Goal, SlidingSkyline, Value, Window, mark_skyline};
use dbo_engine::{Database, Handle, Load, Resources};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rtree::Baseline;
use crate::workload::{self, Case};

const DISTRIBUTIONS: [&str; 3] = ["correlated", "independent", "anticorrelated"];
/// So many sizes of window are asked for, evenly spaced up to the largest.
const ASKED_WINDOWS: u64 = 10;
/// Each size is asked for this many times.
const REPEATS: u32 = 100;

/// Draws points in the unit cube, and gives their coordinates point after point.
fn points(distribution: &str, dimensions: usize, count: usize) -> Vec<f64> {
    let mut random = StdRng::seed_from_u64(dimensions as u64);
    let mut points = Vec::new();
    let mut mean =
        |draws: usize| (0..draws).map(|_| random.random::<f64>()).sum::<f64>() / draws as f64;
    while points.len() < count * dimensions {
        let (start, draws) = match distribution {
            "correlated" => (mean(dimensions), 12),
            "anticorrelated" => (0.25 + mean(12) / 2.0, 1),
            _ => {
                points.push(mean(1));
                continue;
            }
        };
        let mut point = vec![start; dimensions];
        for dimension in 0..dimensions {
            let moved = (2.0 * mean(draws) - 1.0) * start.min(1.0 - start);
            point[dimension] += moved;
            point[(dimension + 1) % dimensions] -= moved;
        }
        if point.iter().all(|coordinate| (0.0..=1.0).contains(coordinate)) {
            points.extend(point);
        }
    }
    points
}

pub fn fixed(
    data: &Path,
    resources: Resources,
    rows: usize,
    runs: usize,
    dimensions: &[usize],
) -> Result<()> {
    let tables = || {
        dimensions
            .iter()
            .flat_map(|&count| DISTRIBUTIONS.map(|kind| (format!("{kind}_{count}"), kind, count)))
    };
    let make = |database: &Database| {
        tables().try_for_each(|(name, kind, count)| {
            let all = points(kind, count, rows);
            let column = |first: usize| {
                Arc::new(Float64Array::from_iter_values(
                    all[first..].iter().step_by(count).copied(),
                )) as ArrayRef
            };
            let batch = RecordBatch::try_from_iter(
                (0..count).map(|dimension| (format!("x{dimension}"), column(dimension))),
            )?;
            let schema = batch.schema();
            let load = Load { table: Some(name), ..Load::default() };
            database.load_batches(
                &load,
                Box::new(RecordBatchIterator::new([Ok(batch)], schema)),
                &Handle::default(),
            )?;
            Ok(())
        })
    };
    let case = |(name, _, count): (String, _, usize)| {
        let criteria: Vec<_> = (0..count).map(|dimension| format!("x{dimension} MIN")).collect();
        let rival = format!(
            "points('{name}')[moocore.is_nondominated(points('{name}'), keep_weakly=True)]"
        );
        Case {
            sql: format!("SELECT * FROM {name} SKYLINE OF {}", criteria.join(", ")),
            rivals: vec![("moocore".into(), rival)],
            name,
        }
    };
    let folder =
        dimensions.iter().fold(format!("skyline-{rows}"), |name, count| format!("{name}-{count}"));
    workload::run(
        &tables().map(case).collect::<Vec<_>>(),
        make,
        &data.join(folder),
        data,
        resources,
        runs,
    )
}

pub fn sliding(window: u64, is_alone: bool) -> Result<()> {
    println!(
        "| Data | Dimensions | Arrivals a second | On the R-tree | Ratio | Kept | Query, µs | Recomputing, µs | Ratio |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    for race in [race::<2>, race::<3>, race::<4>, race::<5>] {
        DISTRIBUTIONS
            .into_iter()
            .try_for_each(|distribution| race(distribution, window, is_alone))?;
    }
    println!(
        "\n| Stream | Arrivals a second, in a window of {} | Of {window} |\n|---|--:|--:|",
        window / 10
    );
    for (name, slopes) in [
        ("equal", [0.0, 0.0]),
        ("worsening", [1.0, 1.0]),
        ("improving", [-1.0, -1.0]),
        ("incomparable", [1.0, -1.0]),
    ] {
        let rate = |window: u64| {
            let points: Vec<_> =
                (0..2 * window).map(|arrival| slopes.map(|slope| slope * arrival as f64)).collect();
            feed(&points, window).map(|(_, rate)| rate)
        };
        println!("| {name} | {:.0} | {:.0} |", rate(window / 10)?, rate(window)?);
    }
    Ok(())
}

/// Pushes the points into a new sliding skyline. Gives it, and the arrivals that it took in a second.
fn feed<const D: usize>(
    points: &[[f64; D]],
    window: u64,
) -> Result<(SlidingSkyline<f64, ()>, f64)> {
    let criteria = Criteria { dimensions: vec![(String::new(), Goal::Min); D], is_distinct: false };
    let mut stream = SlidingSkyline::new(&criteria, &[Window::Last(window)])?;
    let started = Instant::now();
    points.iter().try_for_each(|point| stream.push(point, ()))?;
    Ok((stream, points.len() as f64 / started.elapsed().as_secs_f64()))
}

fn race<const D: usize>(distribution: &str, window: u64, is_alone: bool) -> Result<()> {
    let all = points(distribution, D, 2 * window as usize);
    let (stream, rate) = feed::<D>(all.as_chunks().0, window)?;
    let mut baseline = Baseline::<D>::default();
    let started = Instant::now();
    if !is_alone {
        for &point in all.as_chunks().0 {
            baseline.push(point, window);
        }
    }
    let baseline_rate =
        if is_alone { f64::NAN } else { 2.0 * window as f64 / started.elapsed().as_secs_f64() };

    let keys: Vec<_> = all.iter().map(|coordinate| coordinate.key(false)).collect();
    let (mut query_us, mut recomputing_us) = (0.0, 0.0);
    for n in (1..=ASKED_WINDOWS).map(|step| step * window / ASKED_WINDOWS) {
        let mean_us =
            |started: Instant| started.elapsed().as_secs_f64() * 1e6 / ASKED_WINDOWS as f64;
        let started = Instant::now();
        (0..REPEATS).for_each(|_| drop(black_box(stream.skyline(black_box(Window::Last(n))))));
        query_us += mean_us(started) / f64::from(REPEATS);
        let mut marks = vec![false; n as usize];
        let started = Instant::now();
        mark_skyline(&keys[keys.len() - D * n as usize..], false, &mut marks, &|| {
            Ok::<_, Infallible>(())
        })?;
        recomputing_us += mean_us(started);

        let answer: Vec<_> =
            stream.skyline(Window::Last(n))?.into_iter().map(|(arrival, _)| arrival).collect();
        let marked =
            (2 * window - n + 1..).zip(marks).filter_map(|(arrival, mark)| mark.then_some(arrival));
        ensure!(
            marked.eq(answer.iter().copied()) && (is_alone || answer == baseline.skyline(n)),
            "the answers for {n} differ"
        );
    }
    println!(
        "| {distribution} | {D} | {rate:.0} | {baseline_rate:.0} | {:.1}x | {} | {query_us:.2} | {recomputing_us:.0} | {:.0}x |",
        rate / baseline_rate,
        stream.kept(),
        recomputing_us / query_us
    );
    Ok(())
}
