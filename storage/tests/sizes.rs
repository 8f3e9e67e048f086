//! The sizes that a column reports, against the lengths of the values that were loaded.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use dbo_storage::{LoadOptions, Rows, Table, split_rows};
use rand::distr::{Alphanumeric, SampleString};
use rand::prelude::*;

use crate::{integers, load, new_store};

const VIEW_BYTES: usize = 16;

fn table_of(values: ArrayRef) -> Arc<Table> {
    let (_directory, store) = new_store();
    let batch = RecordBatch::try_from_iter([("x", values)]).unwrap();
    load(&store, &batch, &[], LoadOptions { seed: 1, ..LoadOptions::default() })
}

/// Texts that get a dictionary, that compress well, that do not, and that have a few long ones.
fn kinds_of_text() -> [Vec<String>; 4] {
    let mut random = SmallRng::seed_from_u64(1);
    let mut noise = |len| Alphanumeric.sample_string(&mut random, len);
    [
        (0..20_000)
            .map(|row| if row % 2 == 0 { "x".repeat(900) } else { format!("{row}") })
            .collect(),
        (0..6000).map(|row| format!("{row} {}", "the same again ".repeat(60))).collect(),
        (0..6000).map(|_| noise(900)).collect(),
        (0..20_000).map(|row| noise(if row % 200 == 0 { 50_000 } else { 10 })).collect(),
    ]
}

#[test]
fn the_mean_and_the_greatest_size_match_the_texts() {
    for texts in kinds_of_text() {
        let lengths = || texts.iter().map(|text| VIEW_BYTES + text.len());
        let table = table_of(Arc::new(StringArray::from(texts.clone())));
        let column = table.column(0).unwrap();
        assert_eq!(column.max_value_bytes(), lengths().max());
        let ratio =
            (column.mean_value_bytes() * texts.len()) as f64 / lengths().sum::<usize>() as f64;
        assert!((0.75..1.33).contains(&ratio), "{ratio}");
    }
}

#[test]
fn words_have_their_width_and_lists_an_estimate() {
    let table = table_of(integers(0..10).column(0).clone());
    let column = table.column(0).unwrap();
    assert_eq!((column.mean_value_bytes(), column.max_value_bytes()), (8, Some(8)));

    let lists = (0..100).map(|row| Some((0..1000).map(move |item| Some(row * item))));
    let table = table_of(Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)));
    let column = table.column(0).unwrap();
    assert!((8000..16_000).contains(&column.mean_value_bytes()));
    assert_eq!(column.max_value_bytes(), None);
}

#[test]
fn split_rows_gives_every_row_once_in_batches_that_fit() {
    const MAX_BYTES: usize = 200_000;
    for texts in kinds_of_text() {
        let table = table_of(Arc::new(StringArray::from(texts.clone())));
        let column = table.column(0).unwrap();
        let backwards: Vec<_> = (0..table.rows()).rev().collect();
        for rows in [Rows::Range(0..table.rows()), Rows::List(&backwards)] {
            let batches = split_rows([column.as_ref()], &rows, MAX_BYTES).unwrap();
            assert!(batches.iter().cloned().flatten().eq(0..rows.len()));
            let total: usize = texts.iter().map(|text| VIEW_BYTES + text.len()).sum();
            assert!(batches.len() <= 10 * total / MAX_BYTES, "{} batches", batches.len());
            for batch in batches {
                let values = column.read(&rows.slice(batch)).unwrap();
                let lengths = values.as_string_view().lengths();
                assert!(lengths.map(|len| VIEW_BYTES + len as usize).sum::<usize>() <= MAX_BYTES);
            }
        }
    }
}
