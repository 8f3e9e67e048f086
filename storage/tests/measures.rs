//! The recorded ranges of measures, against the stored rows themselves.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, RecordBatch, StringViewArray, StructArray,
    TimestampSecondArray,
};
use arrow::datatypes::{Float64Type, TimestampSecondType};
use dbo_storage::{FieldPath, Measure, Rows};
use rand::prelude::*;

use crate::{TIGHT, load, new_store};

const ROWS: usize = 40_000;

#[test]
fn ranges_are_those_of_the_rows_and_tails_are_in_the_head() {
    let mut random = StdRng::seed_from_u64(1);
    let mut draws = || -> Vec<i64> {
        (0..ROWS)
            .map(|_| random.random_range(1..100) + if random.random_bool(0.001) { 5000 } else { 0 })
            .collect()
    };
    let amounts: Float64Array =
        draws().iter().map(|&draw| (draw != 7).then_some(-draw as f64)).collect();
    let sales = StructArray::try_from(vec![("amount", Arc::new(amounts) as ArrayRef)]).unwrap();
    let texts = StringViewArray::from_iter_values(
        draws().iter().enumerate().map(|(row, &draw)| format!("{row:.<0$}", 5 + draw as usize)),
    );
    let starts = TimestampSecondArray::from_iter_values((0..ROWS as i64).map(|row| 1000 * row));
    let ends = TimestampSecondArray::from_iter_values(
        starts.values().iter().zip(draws()).map(|(start, draw)| start + draw),
    );
    let columns: [(_, ArrayRef); 4] = [
        ("sale", Arc::new(sales)),
        ("text", Arc::new(texts)),
        ("start", Arc::new(starts)),
        ("end", Arc::new(ends)),
    ];
    let (_directory, store) = new_store();
    let table = load(&store, &RecordBatch::try_from_iter(columns).unwrap(), &[], TIGHT);

    let segment = &table.segments()[0];
    for (rows, skips_head) in [(segment.rows(), false), (segment.body(), true)] {
        let [sales, texts, starts, ends] = [0, 1, 2, 3].map(|position| {
            table.column(position).unwrap().read(&Rows::Range(rows.clone())).unwrap()
        });
        let seconds =
            |times: &dyn Array, row| times.as_primitive::<TimestampSecondType>().value(row);
        let cases: [(_, Vec<f64>); 3] = [
            (
                Measure::Value(FieldPath { column: 0, fields: vec!["amount".into()] }),
                sales
                    .as_struct()
                    .column(0)
                    .as_primitive::<Float64Type>()
                    .iter()
                    .flatten()
                    .collect(),
            ),
            (
                Measure::Length(FieldPath { column: 1, fields: Vec::new() }),
                texts.as_string_view().iter().flatten().map(|text| text.len() as f64).collect(),
            ),
            (
                Measure::Difference { from: 2, to: 3 },
                (0..rows.len())
                    .map(|row| (seconds(&ends, row) - seconds(&starts, row)) as f64)
                    .collect(),
            ),
        ];
        for (measure, mut values) in cases {
            values.sort_by(f64::total_cmp);
            let (low, high) = (values[0], values[values.len() - 1]);
            assert_eq!(table.range_of(&measure, skips_head), Some((low, high)), "{measure:?}");
            assert_eq!(high - low < 100.0, skips_head, "{measure:?}");
        }
    }
}
