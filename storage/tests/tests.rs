//! Storage against trivial models, through its public interface.

mod changes;
mod commits;
mod forged;
mod indexes;
mod measures;
mod round_trip;
mod shuffle;
mod sizes;
mod zones;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use dbo_storage::{LoadOptions, Loader, Rows, Store, Table, TableDefinition, Transaction};
use tempfile::TempDir;

/// So little memory that a load of a few thousand rows takes several runs and index passes.
const TIGHT: LoadOptions = LoadOptions { seed: 1, memory_bytes: 50_000 };

fn new_store() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = Store::new(directory.path());
    (directory, store)
}

fn integers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
    RecordBatch::try_from_iter([("x", values)]).unwrap()
}

/// Loads `batch` as table `t`, a thousand rows at a time, without committing.
fn stage(store: &Store, batch: &RecordBatch, keys: &[&str], options: LoadOptions) -> Transaction {
    let definition = TableDefinition {
        name: "t".into(),
        schema: batch.schema(),
        key_columns: keys.iter().map(ToString::to_string).collect(),
        origin: None,
    };
    let mut transaction = store.begin().unwrap();
    let mut loader = transaction.load(definition, options).unwrap();
    for start in (0..batch.num_rows()).step_by(1000) {
        loader.push(&batch.slice(start, 1000.min(batch.num_rows() - start))).unwrap();
    }
    loader.finish(|_| {}).unwrap();
    transaction
}

fn load(store: &Store, batch: &RecordBatch, keys: &[&str], options: LoadOptions) -> Arc<Table> {
    stage(store, batch, keys, options).commit().unwrap();
    store.catalog().unwrap().table("t").unwrap().clone()
}

/// Commits a change to table `t`, and gives its new version.
fn change(store: &Store, apply: impl FnOnce(&mut Loader)) -> Arc<Table> {
    let mut transaction = store.begin().unwrap();
    let mut loader = transaction.change("t", TIGHT).unwrap();
    apply(&mut loader);
    loader.finish(|_| {}).unwrap();
    transaction.commit().unwrap();
    store.catalog().unwrap().table("t").unwrap().clone()
}

/// An integer column in stored order.
fn stored(table: &Table, position: usize) -> Vec<i64> {
    let values = table.column(position).unwrap().read(&Rows::Range(0..table.rows())).unwrap();
    values.as_primitive::<Int64Type>().values().to_vec()
}
