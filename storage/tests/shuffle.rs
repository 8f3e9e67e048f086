//! Zones keep load order among themselves, and the order within each looks uniformly random.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use dbo_storage::{LoadOptions, MAX_HEAD_ROWS, Zone};
use statrs::distribution::{ChiSquared, ContinuousCDF};

use crate::{TIGHT, integers, load, new_store, stored};

/// These rows make one zone.
const ROWS: usize = 30_000;
const BINS: usize = 20;

/// Tests that pairs of numbers below `ROWS` are independent. Too even a spread fails as well.
fn assert_independent(pairs: impl Iterator<Item = (i64, i64)>) {
    let mut counts = [[0.0; BINS]; BINS];
    pairs.for_each(|(a, b)| counts[a as usize * BINS / ROWS][b as usize * BINS / ROWS] += 1.0);
    let expected = counts.as_flattened().iter().sum::<f64>() / (BINS * BINS) as f64;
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
fn each_zone_has_its_own_rows_in_an_order_of_its_own() {
    let (_directory, store) = new_store();
    let table = load(&store, &integers(0..200_000), &[], TIGHT);
    let order = stored(&table, 0);
    let offsets = |zone: &Zone| {
        let own = &order[zone.rows.start as usize..zone.rows.end as usize];
        own.iter().map(|&value| value - i64::from(zone.rows.start)).collect::<Vec<_>>()
    };
    assert_eq!(table.zones().len(), 7);
    for zone in table.zones().iter() {
        let mut sorted = offsets(zone);
        sorted.sort_unstable();
        assert!(sorted.into_iter().eq(0..zone.rows.len() as i64));
    }
    // Were two zones shuffled alike, a value that repeats with their length would be sampled alike.
    let scaled = |offset: i64| offset * ROWS as i64 / table.zones()[0].rows.len() as i64;
    for pair in table.zones()[..6].windows(2) {
        let [a, b] = [&pair[0], &pair[1]].map(|zone| offsets(zone).into_iter().map(scaled));
        assert_independent(a.zip(b));
    }
}

#[test]
fn any_stretch_of_a_zone_samples_a_periodic_value_as_chance_would() {
    const STRETCH: usize = 64;
    let (_directory, store) = new_store();
    let order = stored(&load(&store, &integers(0..1 << 18), &[], TIGHT), 0);
    for period in [2, 3, 16, 256, 1000, 4096, 32_768] {
        let is_high = |value: &&i64| **value % period < period / 2;
        let share = order.iter().filter(is_high).count() as f64 / order.len() as f64;
        let (mean, variance) = (STRETCH as f64 * share, STRETCH as f64 * share * (1.0 - share));
        let counts = order.chunks(STRETCH).map(|stretch| stretch.iter().filter(is_high).count());
        let squares: f64 = counts.map(|count| (count as f64 - mean).powi(2) / variance).sum();
        let ratio = squares / (order.len() / STRETCH) as f64;
        assert!((0.92..1.08).contains(&ratio), "{ratio} for {period}");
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
