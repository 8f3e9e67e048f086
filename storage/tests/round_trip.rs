//! What is loaded comes back identical in `rowid` order.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Field, IntervalDayTime, IntervalMonthDayNano, TimeUnit, UnionMode, i256,
};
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

/// The values of a flat column, also in lists of up to three, in structs, and in maps.
fn any_column() -> impl Strategy<Value = ArrayRef> {
    let nulls = |len| Some((0..len).map(|row| row % 5 != 3).collect());
    let offsets = |len: usize| OffsetBuffer::from_lengths((0..len / 2).map(|row| row % 4));
    let field =
        |name, values: &ArrayRef| Arc::new(Field::new(name, values.data_type().clone(), true));
    flat_column().prop_recursive(2, 4, 1, move |inner| {
        (inner, 0..3).prop_map(move |(values, kind)| -> ArrayRef {
            let (len, keys): (_, ArrayRef) =
                (values.len(), Arc::new(Int32Array::from_iter_values(0..values.len() as i32)));
            let members = vec![
                Arc::new(Field::new("key", DataType::Int32, false)),
                field(if kind == 2 { "value" } else { "a \"b\"" }, &values),
            ];
            let pairs = |nulls| StructArray::new(members.into(), vec![keys, values.clone()], nulls);
            match kind {
                0 => Arc::new(ListArray::new(
                    field("item", &values),
                    offsets(len),
                    values,
                    nulls(len / 2),
                )),
                1 => Arc::new(pairs(nulls(len))),
                _ => {
                    let entries = pairs(None);
                    let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
                    Arc::new(MapArray::new(entry, offsets(len), entries, nulls(len / 2), false))
                }
            }
        })
    })
}

fn flat_column() -> impl Strategy<Value = ArrayRef> {
    let retyped = |values: BoxedStrategy<ArrayRef>, types: Vec<DataType>| {
        (values, prop::sample::select(types)).prop_map(|(values, to)| cast(&values, &to).unwrap())
    };
    let extremes =
        || column::<_, Int64Array>(prop_oneof![Just(i64::MIN), Just(i64::MAX), any::<i64>()]);
    let codes = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let wide = i256::from_string(&"9".repeat(76)).unwrap();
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
        extremes(),
        retyped(
            extremes(),
            vec![
                DataType::Date64,
                DataType::Duration(TimeUnit::Second),
                DataType::Time64(TimeUnit::Nanosecond),
                DataType::Timestamp(TimeUnit::Nanosecond, None)
            ]
        ),
        retyped(
            column::<_, Float32Array>(-7e4f32..7e4),
            vec![
                DataType::Float16,
                DataType::Decimal32(9, 3),
                DataType::Decimal64(12, -2),
                DataType::Int16,
                DataType::UInt8
            ]
        ),
        retyped(
            column::<_, StringArray>("[a-z]{4}"),
            vec![DataType::LargeUtf8, DataType::Utf8View, codes]
        ),
        retyped(
            column::<_, BinaryArray>(any::<[u8; 5]>()),
            vec![DataType::FixedSizeBinary(5), DataType::LargeBinary]
        ),
        column::<_, UInt32Array>(prop_oneof![Just(u32::MAX), any::<u32>()]),
        column::<_, Decimal256Array>(prop_oneof![
            Just(wide),
            Just(-wide),
            any::<i128>().prop_map(i256::from_i128)
        ]),
        column::<_, IntervalYearMonthArray>(any::<i32>()),
        column::<_, IntervalDayTimeArray>(
            any::<(i32, i32)>().prop_map(|(days, time)| IntervalDayTime::new(days, time))
        ),
        column::<_, IntervalMonthDayNanoArray>(
            any::<(i32, i32, i64)>()
                .prop_map(|(months, days, time)| IntervalMonthDayNano::new(months, days, time))
        ),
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
        cases: 400,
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
    let members = [(0, Arc::new(Field::new("x", DataType::Int32, true)))].into_iter().collect();
    let lists = new_null_array(&DataType::Union(members, UnionMode::Sparse), 1);
    let schema = RecordBatch::try_from_iter([("tags", lists)]).unwrap().schema();
    let definition =
        TableDefinition { name: "t".into(), schema, key_columns: vec![], origin: None };
    let error = store.begin().unwrap().load(definition, TIGHT).err();
    assert!(matches!(error, Some(Error::Invalid(message)) if message.contains("tags")));
}
