//! Fails each I/O call of a change in turn, and sees that the table is whole afterwards.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;

use crate::manifest::Manifest;
use crate::{LoadOptions, Result, Rows, Store, TableDefinition, Transaction};

/// For each directory, the number of I/O calls that are left before one fails.
static COUNTDOWNS: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());

const OLD_ROWS: i64 = 5000;
const TIGHT: LoadOptions = LoadOptions { seed: 1, memory_bytes: 100_000 };

/// Every I/O call reports here. A call that is made to fail has already had its effect, which is
/// the harder case.
pub(crate) fn inject(path: &Path) -> io::Result<()> {
    let mut countdowns = COUNTDOWNS.lock().unwrap();
    let Some((directory, left)) =
        countdowns.iter_mut().find(|(directory, _)| path.starts_with(directory))
    else {
        return Ok(());
    };
    if *left > 0 {
        *left -= 1;
        return Ok(());
    }
    let directory = directory.clone();
    countdowns.remove(&directory);
    Err(io::Error::other("injected"))
}

fn batch(numbers: std::ops::Range<i64>) -> RecordBatch {
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(
        numbers.clone().map(|number| format!("row {number}")),
    ));
    RecordBatch::try_from_iter([
        ("x", Arc::new(Int64Array::from_iter_values(numbers)) as ArrayRef),
        ("text", texts),
    ])
    .unwrap()
}

fn load(transaction: &mut Transaction, rows: i64) -> Result<()> {
    let definition = TableDefinition {
        name: "t".into(),
        schema: batch(0..0).schema(),
        key_columns: vec![],
        origin: None,
    };
    let mut loader = transaction.load(definition, TIGHT)?;
    [0..rows / 2, rows / 2..rows]
        .into_iter()
        .try_for_each(|numbers| loader.push(&batch(numbers)))?;
    loader.finish(|_| {}).map(drop)
}

fn append(transaction: &mut Transaction, numbers: std::ops::Range<i64>) -> Result<()> {
    let mut loader = transaction.change("t", TIGHT)?;
    loader.push(&batch(numbers))?;
    loader.finish(|_| {}).map(drop)
}

/// Deletes the rows from `first` on, and writes the one before them again.
fn delete_and_update(transaction: &mut Transaction, first: i64, compacts: bool) -> Result<()> {
    let mut loader = transaction.change("t", TIGHT)?;
    loader.delete(&Int64Array::from_iter_values(first..OLD_ROWS))?;
    loader.update(&batch(first - 1..first), &vec![first - 1].into())?;
    if compacts {
        loader.compact();
    }
    loader.finish(|_| {}).map(drop)
}

/// Checks that the table holds the numbers from 0, and returns how many there are.
fn whole_rows(directory: &Path) -> Option<i64> {
    let catalog = Store::new(directory).catalog().unwrap();
    let table = catalog.table("t")?;
    table.verify().unwrap();
    let deletions = table.deletions().unwrap();
    let is_live = |&row: &u32| deletions.is_none_or(|deleted| !deleted.contains(row));
    let live: Vec<u32> = (0..table.rows()).filter(is_live).collect();
    let values = table.column(0).unwrap().read(&Rows::List(&live)).unwrap();
    let mut numbers = values.as_primitive::<Int64Type>().values().to_vec();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..table.live_rows().into()));
    Some(table.live_rows().into())
}

fn fail_each_call(change: impl Fn(&mut Transaction) -> Result<()>, new_rows: Option<i64>) {
    for calls in 0.. {
        let directory = tempfile::tempdir().unwrap();
        let (directory, store) = (directory.path(), Store::new(directory.path()));
        let run = |change: &dyn Fn(&mut Transaction) -> Result<()>| {
            let mut transaction = store.begin()?;
            change(&mut transaction)?;
            transaction.commit()
        };
        run(&|transaction| load(transaction, OLD_ROWS)).unwrap();
        COUNTDOWNS.lock().unwrap().insert(directory.to_owned(), calls);
        let outcome = run(&change);
        let has_failed_a_call = COUNTDOWNS.lock().unwrap().remove(directory).is_none();

        let rows = whole_rows(directory);
        assert!(
            rows == new_rows || outcome.is_err() && rows == Some(OLD_ROWS),
            "{rows:?} after call {calls}"
        );
        run(&|_| Ok(())).unwrap();
        let manifest =
            Manifest::parse(directory, Manifest::read_bytes(directory).unwrap().as_deref())
                .unwrap();
        assert_eq!(
            fs::read_dir(directory).unwrap().count(),
            manifest.file_names().count() + ["lock", "manifest"].len()
        );
        if !has_failed_a_call {
            return assert!(calls > 10 && outcome.is_ok());
        }
    }
}

#[test]
fn a_failed_load_leaves_the_old_table_or_the_new() {
    fail_each_call(|transaction| load(transaction, 9000), Some(9000));
}

#[test]
fn a_failed_append_leaves_the_old_table_or_the_new() {
    fail_each_call(|transaction| append(transaction, 5000..5010), Some(5010));
}

#[test]
fn a_failed_merge_leaves_the_old_table_or_the_new() {
    fail_each_call(|transaction| append(transaction, 5000..9500), Some(9500));
}

#[test]
fn a_failed_delete_leaves_the_old_table_or_the_new() {
    fail_each_call(|transaction| delete_and_update(transaction, 4990, false), Some(4990));
}

#[test]
fn a_failed_compaction_leaves_the_old_table_or_the_new() {
    fail_each_call(|transaction| delete_and_update(transaction, 4990, true), Some(4990));
    fail_each_call(|transaction| delete_and_update(transaction, 3000, false), Some(3000));
}

#[test]
fn a_failed_drop_leaves_the_old_table_or_none() {
    fail_each_call(
        |transaction| {
            assert!(transaction.drop_table("t"));
            Ok(())
        },
        None,
    );
}
