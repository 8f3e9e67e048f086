//! The records and the encodings of zones, against the values that were loaded.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use dbo_storage::{LoadOptions, Rows, Table, ZoneTotals};
use rand::prelude::*;

use crate::{TIGHT, load, new_store, stored};

const ROWS: i64 = 300_000;

fn table_of(values: &[Option<i64>], options: LoadOptions) -> Arc<Table> {
    let (_directory, store) = new_store();
    let values: ArrayRef = Arc::new(Int64Array::from(values.to_vec()));
    load(&store, &RecordBatch::try_from_iter([("x", values)]).unwrap(), &[], options)
}

/// Columns whose lanes take each width, with steps, frames, heads, NULLs and few values.
fn columns() -> Vec<Vec<Option<i64>>> {
    let values: [fn(i64, &mut StdRng) -> Option<i64>; 9] = [
        |_, _| Some(-7),
        |row, _| Some(row / 50_000 * 3 + row % 2),
        |row, random| Some((1 << 50) + 1000 * (row * 90 + random.random_range(0..500))),
        |_, random| Some(random.random_range(-(1 << 23)..1 << 23) * 6 + 1),
        |row, random| Some(random.random_range(0..1 << (8 * (1 + row / 45_000)))),
        |row, _| Some(if row % 9973 == 5 { i64::MIN + row } else { row / 3 }),
        |row, random| (row / 40_000 % 3 != 1 && random.random_bool(0.9)).then_some(row * 7),
        |_, random| Some(random.random()),
        |_, _| None,
    ];
    let mut random = StdRng::seed_from_u64(1);
    values.map(|value| (0..ROWS).map(|row| value(row, &mut random)).collect()).into()
}

#[test]
fn every_value_is_found_under_its_rowid_by_scans_and_gathers() {
    for (values, memory_bytes) in
        columns().into_iter().zip([1 << 20, usize::MAX].into_iter().cycle())
    {
        let table = table_of(&values, LoadOptions { memory_bytes, ..TIGHT });
        let rowids = stored(&table, 1);
        let mut scattered: Vec<u32> = (0..table.rows()).collect();
        scattered.shuffle(&mut StdRng::seed_from_u64(2));
        for rows in
            [Rows::Range(0..table.rows()), Rows::Range(32_001..70_003), Rows::List(&scattered)]
        {
            let found = table.column(0).unwrap().read(&rows).unwrap();
            let expected =
                rows.to_vec().into_iter().map(|row| values[rowids[row as usize] as usize]);
            assert!(found.as_primitive::<Int64Type>().iter().eq(expected));
        }
        let mut sorted = rowids;
        sorted.sort_unstable();
        assert!(sorted.into_iter().eq(0..ROWS));
    }
}

#[test]
fn a_record_has_the_range_the_sum_and_the_values_of_its_zone() {
    for values in columns() {
        let table = table_of(&values, TIGHT);
        let rowids = stored(&table, 1);
        let records = table.column(0).unwrap().records().unwrap();
        assert!(records.len() >= 5 && records.len() == table.zones().len());
        for (zone, record) in table.zones().iter().zip(records) {
            let own = zone.rows.clone().filter_map(|row| values[rowids[row as usize] as usize]);
            let own: Vec<i64> = own.collect();
            assert_eq!(record.range, own.iter().copied().min().zip(own.iter().copied().max()));
            let sum = own.iter().copied().map(i128::from).sum();
            let nulls = (zone.rows.len() - own.len()) as u32;
            assert_eq!(record.totals, Some(ZoneTotals { nulls, sum }));
            assert!(own.iter().all(|&value| record.could_have(value, value)));
        }
    }
}

#[test]
fn a_zone_knows_which_of_a_few_values_it_lacks() {
    let values: Vec<_> =
        (0..ROWS).map(|row| Some(if row < 50_000 { row % 3 } else { row % 2 * 2 })).collect();
    let table = table_of(&values, TIGHT);
    let records = table.column(0).unwrap().records().unwrap();
    assert!(records[0].could_have(1, 1) && !records[2].could_have(1, 1));
}

#[test]
fn times_in_order_take_three_bytes_and_their_rowids_none() {
    let bytes_per_row = table_of(&columns()[2], TIGHT).bytes() as f64 / ROWS as f64;
    assert!((3.0..3.05).contains(&bytes_per_row), "{bytes_per_row}");
}
