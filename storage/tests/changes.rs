//! Deletes, updates, appends and compactions, against a map from `rowid` to value.

use std::collections::BTreeMap;

use arrow::array::Int64Array;
use dbo_storage::{Error, Table};
use rand::prelude::*;

use crate::{TIGHT, change, integers, load, new_store, stored};

/// The value of each live row, by its `rowid`.
fn live(table: &Table) -> BTreeMap<i64, i64> {
    let deletions = table.deletions().unwrap();
    let rows = stored(table, 1).into_iter().zip(stored(table, 0)).zip(0..);
    let live: Vec<_> =
        rows.filter(|&(_, row)| deletions.is_none_or(|deleted| !deleted.contains(row))).collect();
    assert_eq!(live.len(), table.live_rows() as usize);
    live.into_iter().map(|(pair, _)| pair).collect()
}

#[test]
fn any_series_of_changes_leaves_the_rows_of_a_model() {
    let mut random = StdRng::seed_from_u64(1);
    let (_directory, store) = new_store();
    let mut next = 100_000;
    let mut model: BTreeMap<i64, i64> = (0..next).map(|rowid| (rowid, rowid)).collect();
    load(&store, &integers(0..next), &["x"], TIGHT);
    for round in 0..60 {
        let len = *[1, 3, 40, 2000, 9000, 30_000].choose(&mut random).unwrap();
        let mut rowids = model.keys().copied().sample(&mut random, len);
        rowids.sort_unstable();
        let table = change(&store, |loader| match random.random_range(0..10) {
            0..3 => {
                model.retain(|rowid, _| rowids.binary_search(rowid).is_err());
                loader.delete(&rowids.into()).unwrap();
            }
            3..6 => {
                let values: Vec<i64> =
                    rowids.iter().map(|rowid| rowid + ((round % 2) << 30)).collect();
                model.extend(rowids.iter().copied().zip(values.iter().copied()));
                loader.update(&integers(values), &Int64Array::from(rowids)).unwrap();
            }
            6..9 => {
                let added = next..next + len as i64;
                next = added.end;
                model.extend(added.clone().map(|rowid| (rowid, rowid)));
                loader.push(&integers(added)).unwrap();
            }
            _ => loader.compact(),
        });
        assert!(live(&table) == model, "round {round}");
        assert!(table.segments().len() <= 12 && table.rows() / 4 * 3 <= table.live_rows() + 3);

        // Every value is there once, so the index must know that, and find no deleted row.
        let index = table.index(0).unwrap().unwrap();
        let keys: Vec<i64> = (0..next).step_by(7).flat_map(|key| [key, key + (1 << 30)]).collect();
        let mut found = 0;
        index
            .probe(&keys, |matches| {
                found += matches.rows.len();
                Ok::<_, Error>(())
            })
            .unwrap();
        assert_eq!(
            (found, index.max_fan_out()),
            (model.keys().filter(|&rowid| rowid % 7 == 0).count(), 1)
        );
    }
}

#[test]
fn a_small_change_writes_little_and_a_compaction_restores_load_order() {
    let (_directory, store) = new_store();
    let whole = load(&store, &integers((0..400_000).map(|row| row * row)), &[], TIGHT);
    change(&store, |loader| loader.delete(&vec![5, 300_000].into()).unwrap());
    let changed = change(&store, |loader| {
        loader.update(&integers([70_000i64.pow(2)]), &vec![70_000].into()).unwrap()
    });
    assert_eq!((changed.segments().len(), changed.segments()[0].rows()), (2, 0..400_000));
    assert!(changed.bytes() - whole.bytes() < 32 << 10);

    let compacted = change(&store, |loader| loader.compact());
    assert!(compacted.is_compact() && compacted.rows() == 399_998);
    assert!(compacted.load_order(0).unwrap().is_some());
    assert!(live(&compacted) == live(&changed));
}
