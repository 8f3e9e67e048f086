//! The estimator against enumeration, the textbook formula and seeded simulation.

use dbo_estimator::{Cell, Estimator, Formula, Group, Interval, Layout, Sample, Sampling, Step};
use rand::prelude::*;
use rand_distr::{Exp, LogNormal};
use statrs::distribution::{ContinuousCDF, StudentsT};

const SUM: Formula = Formula::Total(0);
const COUNT: Formula = Formula::Total(1);

fn mean() -> Formula {
    Formula::Divide(Box::new(SUM), Box::new(COUNT))
}

/// Estimates `formula` from `units` of values, where `None` is a row that the filter drops.
fn estimate(formula: &Formula, units: &[&[Option<f64>]], rows: usize, range: Interval) -> Cell {
    let layout = Layout::new(2, [formula]);
    let mut sample = Sample::of(rows as u64);
    let mut state = vec![0.0; layout.state_len()];
    for unit in units {
        let totals = [unit.iter().flatten().sum(), unit.iter().flatten().count() as f64];
        sample.add_unit(unit.len() as u64);
        layout.add_units(&mut state, &[0], &totals.map(|total| vec![total]), unit.len() as u64);
    }
    let ranges = [range, Interval { low: 1.0, high: 1.0 }].map(Into::into);
    let steps = [Step::new(1, Sampling::Units(sample), 1.0)];
    Estimator::new(&layout, &steps, &[1.0], &ranges, 0.95).cell(
        formula,
        &[Group::new(&[state], 0)],
        0,
    )
}

fn range_of(values: &[Option<f64>]) -> Interval {
    let values = || values.iter().flatten().copied();
    Interval { low: values().fold(f64::MAX, f64::min), high: values().fold(f64::MIN, f64::max) }
}

/// The share of 1,000 samples, in units that grow as they do in a query, that hold `truth`.
fn coverage(formula: &Formula, mut values: Vec<Option<f64>>, truth: f64) -> f64 {
    let rows = values.len();
    let range = range_of(&values);
    let mut random = StdRng::seed_from_u64(1);
    let held = (0..1000).filter(|_| {
        let (drawn, _) = values.partial_shuffle(&mut random, 6000);
        let (small, large) = drawn.split_at(2000);
        let units: Vec<_> = small.chunks(20).chain(large.chunks(100)).collect();
        estimate(formula, &units, rows, range).bounds.unwrap().contains(truth)
    });
    held.count() as f64 / 1000.0
}

#[test]
fn every_possible_sample_averages_to_the_total() {
    let values = [Some(3.0), None, Some(-7.5), Some(100.0), Some(1.0), None];
    let samples = (0u32..1 << 6).filter(|members| members.count_ones() == 3);
    let estimates: Vec<f64> = samples
        .map(|members| {
            let drawn = (0..6).filter(|row| members >> row & 1 == 1);
            let units: Vec<_> = drawn.map(|row| &values[row..=row]).collect();
            estimate(&SUM, &units, 6, range_of(&values)).estimate
        })
        .collect();
    assert!((estimates.iter().sum::<f64>() / 20.0 - 96.5).abs() < 1e-9);
}

#[test]
fn single_row_units_give_the_textbook_interval_plus_the_pad() {
    let values: Vec<_> = (1..=50).map(|value| Some(f64::from(value))).collect();
    let units: Vec<_> = values.chunks(1).collect();
    let cell = estimate(&SUM, &units, 500, Interval { low: 0.0, high: 60.0 });
    let sum = 1275.0;
    let squares = 42925.0;
    let n = 50.0;
    let p = 0.1_f64;
    let variance = (1.0 - p) / (p * p) * (n / (n - 1.0) * (squares - sum * sum / n) + 3600.0);
    let reach = StudentsT::new(0.0, 1.0, 49.0).unwrap().inverse_cdf(0.975) * variance.sqrt();
    assert_eq!(cell.estimate, 12750.0);
    assert!((cell.bounds.unwrap().high - 12750.0 - reach).abs() < 1e-6 * reach);
}

#[test]
fn sums_counts_and_means_are_covered_at_the_stated_rate() {
    let mut random = StdRng::seed_from_u64(2);
    let values: Vec<_> = (0..20_000)
        .map(|_| random.random_bool(0.3).then(|| random.sample(Exp::new(0.1).unwrap())))
        .collect();
    let sum: f64 = values.iter().flatten().sum();
    let count = values.iter().flatten().count() as f64;
    for (formula, truth) in [(SUM, sum), (COUNT, count), (mean(), sum / count)] {
        let rate = coverage(&formula, values.clone(), truth);
        assert!((0.93..=0.98).contains(&rate), "{formula:?} is covered at {rate}");
    }
}

#[test]
fn the_pad_covers_a_heavy_tail() {
    let mut random = StdRng::seed_from_u64(3);
    let tail = LogNormal::new(0.0, 3.0).unwrap();
    let values: Vec<_> = (0..100_000).map(|_| Some(random.sample(tail))).collect();
    let truth = values.iter().flatten().sum();
    assert!(coverage(&SUM, values, truth) >= 0.95);
}

#[test]
fn a_mean_far_larger_than_its_spread_is_still_covered() {
    let values: Vec<_> = (0..20_000).map(|row| Some(1e15 + f64::from(row % 100))).collect();
    assert!(coverage(&mean(), values, 1e15 + 49.5) >= 0.95);
}

#[test]
fn bounds_wait_for_thirty_contributing_units() {
    let bounds_with = |matches: usize| {
        let values: Vec<_> = (0..200).map(|row| (row < matches).then_some(1.0)).collect();
        let units: Vec<_> = values.chunks(1).collect();
        estimate(&COUNT, &units, 10_000, Interval { low: 1.0, high: 1.0 }).bounds
    };
    assert_eq!(bounds_with(0), None);
    assert_eq!(bounds_with(29), None);
    assert!(bounds_with(30).is_some());
}

#[test]
fn a_count_is_at_least_the_rows_seen() {
    let values: Vec<_> = (0..999).map(|row| (row % 20 == 0).then_some(1.0)).collect();
    let units: Vec<_> = values.chunks(1).collect();
    let cell = estimate(&COUNT, &units, 1000, range_of(&values));
    assert_eq!(cell.bounds.unwrap().low, 50.0);
}

#[test]
fn a_divisor_that_could_be_zero_gives_no_bounds() {
    let values: Vec<_> = (0..101).map(|row| Some(if row % 2 == 0 { 1.0 } else { -1.0 })).collect();
    let units: Vec<_> = values.chunks(1).collect();
    let inverse_mean = Formula::Divide(Box::new(COUNT), Box::new(SUM));
    assert_eq!(estimate(&inverse_mean, &units, 10_000, range_of(&values)).bounds, None);
}

#[test]
fn steps_weigh_by_their_odds_and_only_the_best_of_a_level_counts() {
    let lucky = |level, rounds, tuples_per_unit| {
        Step::new(level, Sampling::Lucky { rounds, share: 0.1 }, tuples_per_unit)
    };
    // Their odds are 1/9, 1/4, and 1 for units of four tuples.
    let mut steps = vec![lucky(1, 1, 1.0), lucky(1, 2, 1.0), lucky(2, 5, 4.0)];
    assert_eq!(Step::weights(&steps), [0.0, 0.5, 0.5]);

    let mut few_units = Sample::of(100);
    few_units.add_unit(90);
    steps.push(Step::new(3, Sampling::Units(few_units), 1.0));
    assert_eq!(Step::weights(&steps), [0.0, 0.5, 0.5, 0.0]);
    assert_eq!(Step::weights(&steps[3..]), [1.0]);
}
