//! Tables of long values are written within their memory, and hold what was put in them.

mod peak;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, DictionaryArray, Int32Array, Int64Array, ListArray,
    RecordBatch, StringArray,
};
use arrow::compute::cast;
use arrow::datatypes::{Int64Type, Schema};
use dbo_storage::{LoadOptions, Rows, ScratchTable, Store, Table, TableDefinition, stored_type};
use tempfile::TempDir;

use self::peak::{Meter, noise};

const MB: usize = 1 << 20;
const OPTIONS: LoadOptions = LoadOptions { seed: 1, memory_bytes: 16 * MB };
/// The test's own batches are counted too, and so is room that vectors have reserved but not touched.
const MAX_BYTES: usize = OPTIONS.memory_bytes + 6 * MB;

/// Makes the values of a column for a range of `rowid`s.
type Values<'a> = &'a (dyn Fn(Range<usize>) -> ArrayRef + Sync);

fn texts(rows: Range<usize>, text: impl Fn(usize) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(rows.map(text)))
}

fn batch(rows: Range<usize>, values: Values) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.clone().map(|id| id as i64)));
    RecordBatch::try_from_iter([("id", ids), ("x", values(rows))]).unwrap()
}

fn batches(rows: usize, step: usize, values: Values) -> impl Iterator<Item = RecordBatch> {
    (0..rows).step_by(step).map(move |start| batch(start..rows.min(start + step), values))
}

fn load(store: &Store, batches: impl Iterator<Item = RecordBatch>) -> Arc<Table> {
    let mut batches = batches.peekable();
    let schema = batches.peek().unwrap().schema();
    let definition =
        TableDefinition { name: "t".into(), schema, key_columns: vec![], origin: None };
    let mut transaction = store.begin().unwrap();
    let mut loader = transaction.load(definition, OPTIONS).unwrap();
    batches.for_each(|batch| loader.push(&batch).unwrap());
    loader.finish(|_| {}).unwrap();
    transaction.commit().unwrap();
    store.catalog().unwrap().table("t").unwrap().clone()
}

/// Checks that each row has the value of its `id`, and returns the `id`s in stored order.
fn checked_ids(table: &Table, values: Values) -> Vec<usize> {
    let read = |column, rows| table.column(column).unwrap().read(&Rows::Range(rows)).unwrap();
    let ids = read(0, 0..table.rows());
    let ids: Vec<_> =
        ids.as_primitive::<Int64Type>().values().iter().map(|&id| id as usize).collect();
    for (row, &id) in (0..).zip(&ids) {
        let stored = read(1, row..row + 1);
        assert!(*stored == *cast(&values(id..id + 1), stored.data_type()).unwrap(), "id {id}");
    }
    ids
}

fn is_every_id(mut ids: Vec<usize>, expected: impl Iterator<Item = usize>) -> bool {
    ids.sort_unstable();
    ids.into_iter().eq(expected)
}

/// Loads `rows` in batches of `step`, and then deletes one and compacts the table.
fn assert_loads_and_rewrites(rows: usize, step: usize, values: Values) -> Vec<usize> {
    let meter = Meter::take_turn();
    let directory = TempDir::new().unwrap();
    let store = Store::new(directory.path());
    let table = meter.assert_within(MAX_BYTES, || load(&store, batches(rows, step, values)));
    assert!(is_every_id(checked_ids(&table, values), 0..rows));
    meter.assert_within(MAX_BYTES, || {
        let mut transaction = store.begin().unwrap();
        let mut loader = transaction.change("t", OPTIONS).unwrap();
        loader.delete(&vec![0].into()).unwrap();
        loader.compact();
        loader.finish(|_| {}).unwrap();
        transaction.commit().unwrap();
    });
    let ids = checked_ids(store.catalog().unwrap().table("t").unwrap(), values);
    assert!(is_every_id(ids.clone(), 1..rows));
    ids
}

#[test]
fn many_long_texts() {
    assert_loads_and_rewrites(6000, 50, &|rows| texts(rows, |id| noise(id, 10_000)));
}

#[test]
fn a_few_huge_blobs_stay_in_load_order() {
    let blobs = |rows: Range<usize>| -> ArrayRef {
        Arc::new(rows.map(|id| (id % 7 != 3).then(|| noise(id, MB))).collect::<BinaryArray>())
    };
    assert!(assert_loads_and_rewrites(50, 1, &blobs).is_sorted());
}

#[test]
fn long_lists() {
    assert_loads_and_rewrites(1000, 10, &|rows| {
        let list = |id| Some((0..5000).map(move |item| Some((id * item) as i64)));
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(rows.map(list)))
    });
}

#[test]
fn the_longest_texts_gather_in_the_head() {
    let text = |id| noise(id, if id % 200 == 0 { 200_000 } else { 10 });
    assert_loads_and_rewrites(50_000, 500, &|rows| texts(rows, text));
}

#[test]
fn repeats_become_long_again_when_their_dictionary_is_given_up() {
    let text = |id: usize| noise(id.max(5000), 10_000);
    assert_loads_and_rewrites(6000, 50, &|rows| texts(rows, text));
}

#[test]
fn one_batch_may_stand_for_more_than_the_memory() {
    const DISTINCT: usize = 400;
    let values = |rows| texts(rows, |id| noise(id % DISTINCT, 10_000));
    let meter = Meter::take_turn();
    let directory = TempDir::new().unwrap();
    let store = Store::new(directory.path());
    let repeated = batch(0..6000, &|rows| {
        let keys = Int32Array::from_iter_values(rows.map(|id| (id % DISTINCT) as i32));
        Arc::new(DictionaryArray::new(keys, values(0..DISTINCT)))
    });
    let table = meter.assert_within(MAX_BYTES, || load(&store, [repeated].into_iter()));
    assert!(is_every_id(checked_ids(&table, &values), 0..6000));
}

#[test]
fn many_columns_share_the_memory_for_dictionaries() {
    const COLUMNS: usize = 20;
    let wide_batch = |start: usize| {
        let column = |number: usize| {
            let text = |id| if number == 0 { noise(id % 3, 5) } else { noise(id + number, 1000) };
            (format!("c{number}"), texts(start..start + 20, text))
        };
        RecordBatch::try_from_iter((0..COLUMNS).map(column)).unwrap()
    };
    let meter = Meter::take_turn();
    let directory = TempDir::new().unwrap();
    let store = Store::new(directory.path());
    // Each column also has a compressor and a file buffer.
    let limit = MAX_BYTES + COLUMNS * MB / 2;
    let table = meter.assert_within(limit, || load(&store, (0..3000).step_by(20).map(wide_batch)));
    assert!(table.column(0).unwrap().dictionary().is_some());
    let last = table.column(COLUMNS - 1).unwrap().read(&Rows::Range(2999..3000)).unwrap();
    assert_eq!(last.as_string_view().value(0), noise(2999 + COLUMNS - 1, 1000));
}

#[test]
fn a_scratch_table_and_its_index_need_little_more_than_a_tiny_budget() {
    let meter = Meter::take_turn();
    let directory = TempDir::new().unwrap();
    let options = LoadOptions { memory_bytes: 4 * MB, ..OPTIONS };
    for (rows, len, step) in [(6000, 10_000, 50), (2_000_000, 0, 8192)] {
        let values = |rows| texts(rows, |id| noise(id, len));
        let schema = batch(0..0, &values).schema();
        let stored = schema.fields().iter().map(|field| {
            field.as_ref().clone().with_data_type(stored_type(field.data_type()).unwrap())
        });
        let schema = Arc::new(Schema::new(stored.collect::<Vec<_>>()));
        let table = meter.assert_within(16 * MB, || {
            let mut table = ScratchTable::new(directory.path(), schema, options);
            batches(rows, step, &values).for_each(|batch| table.push(&batch).unwrap());
            table.finish("t", Some(0)).unwrap()
        });
        let index = table.index(0).unwrap().unwrap();
        assert_eq!(index.counts(&[0, rows as i64 - 1, rows as i64]).unwrap(), [1, 1, 0]);
        if len > 0 {
            assert!(is_every_id(checked_ids(&table, &values), 0..rows));
        }
    }
}
