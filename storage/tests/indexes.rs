//! Indexes find what a search of the loaded values finds.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use dbo_storage::{Error, Matches};
use rand::prelude::*;

use crate::{TIGHT, integers, load, new_store, stored};

fn assert_index_matches_model(keys: Vec<Option<i64>>) {
    let (_directory, store) = new_store();
    let values: ArrayRef = Arc::new(Int64Array::from(keys.clone()));
    let table = load(&store, &RecordBatch::try_from_iter([("x", values)]).unwrap(), &["x"], TIGHT);
    let mut model: HashMap<i64, Vec<i64>> = HashMap::new();
    for (key, rowid) in keys.iter().zip(0..) {
        key.iter().for_each(|&key| model.entry(key).or_default().push(rowid));
    }
    let near = model.keys().flat_map(|key| [key.wrapping_sub(1), *key, key.wrapping_add(1)]);
    let sought: Vec<i64> = near.chain([i64::MIN, 0, i64::MAX]).collect();

    let index = table.index(0).unwrap().unwrap();
    let rowids = stored(&table, 1);
    let mut found = vec![Vec::new(); sought.len()];
    for (keys, found) in sought.chunks(1000).zip(found.chunks_mut(1000)) {
        let collect = |matches: Matches| {
            assert!(matches.rows.len() <= Matches::MAX_LEN);
            for (probe, row) in matches.probes.into_iter().zip(matches.rows) {
                found[probe as usize].push(rowids[row as usize]);
            }
            Ok::<_, Error>(())
        };
        index.probe(keys, collect).unwrap();
    }
    for (key, found) in sought.iter().zip(found) {
        assert_eq!(found, model.get(key).cloned().unwrap_or_default(), "key {key}");
    }
    assert_eq!(index.distinct_keys(), model.len() as u64);
    assert_eq!(index.max_fan_out(), model.values().map(Vec::len).max().unwrap_or(0) as u64);
}

#[test]
fn keys_of_any_spread_are_found() {
    let mut random = StdRng::seed_from_u64(1);
    for spread in [1, 50, 10_000, 200_000, 1 << 40, i64::MAX] {
        let key = |_| random.random_bool(0.95).then(|| random.random_range(-spread..spread));
        assert_index_matches_model((0..20_000).map(key).collect());
    }
    assert_index_matches_model((-5..9000).map(Some).collect());
    assert_index_matches_model((0..9000).map(|key| Some(key * 4)).collect());
    assert_index_matches_model(
        (0..90_000).map(|row| Some(row / 7 + ((row / 89_990) << 40))).collect(),
    );
    assert_index_matches_model(vec![Some(i64::MIN), Some(i64::MAX)]);
    assert_index_matches_model(vec![None; 10]);
}

#[test]
fn only_unique_or_sorted_integers_are_indexed_unasked() {
    let (_directory, store) = new_store();
    assert!(load(&store, &integers(0..9000), &[], TIGHT).index(0).unwrap().is_some());
    let sorted = integers((0..9000).map(|row| row / 2));
    assert!(load(&store, &sorted, &[], TIGHT).index(0).unwrap().is_some());
    let repeating = integers((0..9000).map(|row| row % 4500));
    assert!(load(&store, &repeating, &[], TIGHT).index(0).unwrap().is_none());
}

#[test]
fn a_pair_of_keys_is_unique_only_if_no_two_rows_share_it() {
    let (_directory, store) = new_store();
    let column = |value: fn(i64) -> i64| {
        Arc::new(Int64Array::from_iter_values((0..9000).map(value))) as ArrayRef
    };
    let columns = [
        ("a", column(|row| row / 3)),
        ("b", column(|row| row % 3)),
        ("c", column(|row| row.min(8998))),
    ];
    let table =
        load(&store, &RecordBatch::try_from_iter(columns).unwrap(), &["a", "b", "c"], TIGHT);
    let index = table.index(0).unwrap().unwrap();
    assert!(index.is_unique_with(1) && !index.is_unique_with(2));
}
