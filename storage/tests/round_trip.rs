//! What is loaded comes back identical in `rowid` order.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use dbo_storage::{Error, LoadOptions, Rows, TableDefinition};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{TIGHT, load, new_store, stored};

fn assert_round_trip(values: ArrayRef, options: LoadOptions) {
    let (_directory, store) = new_store();
    let table =
        load(&store, &RecordBatch::try_from_iter([("x", values.clone())]).unwrap(), &[], options);
    let rowids = stored(&table, table.rowid_position());
    let mut rows: Vec<u32> = (0..table.rows()).collect();
    rows.sort_by_key(|&row| rowids[row as usize]);
    let found = table.column(0).unwrap().read(&Rows::List(&rows)).unwrap();
    assert_eq!(&cast(&found, values.data_type()).unwrap(), &values);
}

/// Columns of up to 12,000 rows that repeat a few values, the later ones appearing late.
fn column<T, A>(value: impl Strategy<Value = T> + 'static) -> BoxedStrategy<ArrayRef>
where
    T: Clone + Debug,
    A: Array + FromIterator<Option<T>> + 'static,
{
    let pool = prop::collection::vec(prop::option::weighted(0.9, value), 1..20);
    let rows = prop_oneof![0..3usize, 4090..4100usize, 0..12_000usize];
    (pool, rows)
        .prop_map(|(pool, rows)| {
            let values = (0..rows).map(|row| pool[row % (1 + row * pool.len() / rows)].clone());
            Arc::new(A::from_iter(values)) as ArrayRef
        })
        .boxed()
}

fn any_column() -> impl Strategy<Value = ArrayRef> {
    let decimals = |digits: u8| {
        let limit = 10i128.pow(digits.into()) - 1;
        column::<_, Decimal128Array>(prop_oneof![Just(limit), Just(-limit), -limit..=limit])
            .prop_map(move |values| {
                let values: Decimal128Array = values.as_primitive().clone();
                Arc::new(values.with_precision_and_scale(digits, 2).unwrap()) as ArrayRef
            })
    };
    let instants = column::<_, TimestampMicrosecondArray>(any::<i64>()).prop_map(|values| {
        let values: TimestampMicrosecondArray = values.as_primitive().clone();
        Arc::new(values.with_timezone("+02:00")) as ArrayRef
    });
    let times = column::<_, Int32Array>(0..86_400)
        .prop_map(|values| cast(&values, &DataType::Time32(TimeUnit::Second)).unwrap());
    prop_oneof![
        column::<_, BooleanArray>(any::<bool>()),
        column::<_, Int8Array>(any::<i8>()),
        column::<_, Int64Array>(prop_oneof![Just(i64::MIN), Just(i64::MAX), any::<i64>()]),
        column::<_, Int64Array>(-40_000i64..40_000),
        column::<_, UInt64Array>(prop_oneof![Just(u64::MAX), Just(0), any::<u64>()]),
        column::<_, Float32Array>(prop::num::f32::ANY),
        column::<_, Float64Array>(prop::num::f64::ANY),
        column::<_, Date32Array>(any::<i32>()),
        column::<_, StringArray>(".{0,30}"),
        column::<_, BinaryArray>(prop::collection::vec(any::<u8>(), 0..30)),
        decimals(18),
        decimals(38),
        instants,
        times,
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_type_survives(values in any_column(), in_one_run: bool) {
        let memory_bytes = if in_one_run { usize::MAX } else { TIGHT.memory_bytes };
        assert_round_trip(values, LoadOptions { memory_bytes, ..TIGHT });
    }
}

#[test]
fn text_that_outgrows_a_dictionary_survives() {
    let text = |row: usize| match row {
        _ if row.is_multiple_of(97) => None,
        0..50_000 => Some("early rows repeat".to_owned()),
        _ => Some(format!("{row} naïve {}", "ab".repeat(row % 9))),
    };
    let values: ArrayRef = Arc::new((0..200_000).map(text).collect::<StringArray>());
    for memory_bytes in [1 << 20, 6 << 20, usize::MAX] {
        assert_round_trip(values.clone(), LoadOptions { seed: 2, memory_bytes });
    }
}

#[test]
fn a_column_of_nulls_survives() {
    for data_type in [DataType::Utf8, DataType::Int32, DataType::Decimal128(30, 2)] {
        assert_round_trip(new_null_array(&data_type, 9000), TIGHT);
    }
}

#[test]
fn a_type_that_cannot_be_stored_is_refused() {
    let (_directory, store) = new_store();
    let lists = new_null_array(&DataType::new_list(DataType::Int32, true), 1);
    let schema = RecordBatch::try_from_iter([("tags", lists)]).unwrap().schema();
    let definition =
        TableDefinition { name: "t".into(), schema, key_columns: vec![], origin: None };
    let error = store.begin().unwrap().load(definition, TIGHT).err();
    assert!(matches!(error, Some(Error::Invalid(message)) if message.contains("tags")));
}
