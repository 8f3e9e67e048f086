//! The stored order is uniformly random, however many runs the load took.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use dbo_storage::{LoadOptions, MAX_HEAD_ROWS};
use statrs::distribution::{ChiSquared, ContinuousCDF};

use crate::{TIGHT, integers, load, new_store, stored};

const ROWS: usize = 40_000;
const BINS: usize = 20;

/// Tests that pairs of numbers below `ROWS` are independent. Too even a spread fails as well.
fn assert_independent(pairs: impl Iterator<Item = (i64, i64)>) {
    let mut counts = [[0.0; BINS]; BINS];
    pairs.for_each(|(a, b)| counts[a as usize * BINS / ROWS][b as usize * BINS / ROWS] += 1.0);
    let expected = ROWS as f64 / (BINS * BINS) as f64;
    let statistic = counts.as_flattened().iter().map(|count| (count - expected).powi(2) / expected);
    let quantile = ChiSquared::new(((BINS - 1) * (BINS - 1)) as f64).unwrap().cdf(statistic.sum());
    assert!((0.0005..0.9995).contains(&quantile), "{quantile}");
}

#[test]
fn a_place_says_nothing_of_its_row_nor_a_row_of_its_neighbour() {
    for (seed, memory_bytes) in (0..6).zip([TIGHT.memory_bytes, usize::MAX].into_iter().cycle()) {
        let (_directory, store) = new_store();
        let table =
            load(&store, &integers(0..ROWS as i64), &[], LoadOptions { seed, memory_bytes });
        let order = stored(&table, 0);
        assert_independent(order.iter().copied().zip(0..));
        assert_independent(order.windows(2).map(|pair| (pair[0], pair[1])));
    }
}

#[test]
fn a_small_table_is_a_head_in_load_order() {
    let (_directory, store) = new_store();
    let values = 0..i64::from(MAX_HEAD_ROWS);
    let table =
        load(&store, &integers(values.clone()), &[], LoadOptions { seed: 1, memory_bytes: 1 });
    assert_eq!(table.segments()[0].head(), 0..MAX_HEAD_ROWS);
    assert_eq!(stored(&table, 0), values.collect::<Vec<_>>());
}

#[test]
fn the_head_has_the_tails_and_the_rare_values_and_the_rest_is_shuffled() {
    let (_directory, store) = new_store();
    let column = |value: fn(i64) -> i64| {
        Arc::new(Int64Array::from_iter_values((0..ROWS as i64 + 30).map(value))) as ArrayRef
    };
    let tails = column(|row| match row - ROWS as i64 {
        ..0 | 20.. => row % 5000,
        far => 1_000_000 * (far * 2 - 19),
    });
    let kinds = column(|row| if row < ROWS as i64 + 20 { row % 3 * 2 } else { 1 });
    let batch = RecordBatch::try_from_iter([("tails", tails), ("kind", kinds)]).unwrap();
    let table = load(&store, &batch, &[], TIGHT);
    let rowids = stored(&table, 2);
    assert!(
        table.segments()[0].head() == (0..30)
            && rowids[..30].iter().all(|&rowid| rowid >= ROWS as i64)
    );
    assert_independent(rowids[30..].iter().copied().zip(0..));
    assert_eq!(table.column(0).unwrap().body_range(), Some(0..=4999));
    assert_eq!(
        [0, 1, 2].map(|kind| table.column(1).unwrap().is_only_in_head(Some(kind))),
        [false, true, false]
    );
}
