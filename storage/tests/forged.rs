//! Files that were changed and given fresh checksums. They may read as other data, but must never cause a panic.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int32Type;
use dbo_storage::{LoadOptions, Result, Rows, Store};
use rand::prelude::*;

use crate::{change, load, new_store};

const PAGE_BYTES: usize = 4096;
const ROWS: i64 = 5000;

fn rows() -> RecordBatch {
    let integers = |value: fn(i64) -> Option<i64>| {
        Arc::new((0..ROWS).map(value).collect::<Int64Array>()) as ArrayRef
    };
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>(
        (0..ROWS as i32).map(|row| Some([Some(row), None])),
    );
    RecordBatch::try_from_iter([
        ("dense", integers(Some)),
        ("bitmap", integers(|row| (row % 9 > 0).then_some(row / 2 * 5))),
        ("sorted", integers(|row| Some(row * row * 1000))),
        (
            "text",
            Arc::new(StringArray::from_iter_values(
                (0..ROWS).map(|row| format!("é {}", row % 300)),
            )),
        ),
        (
            "wide",
            Arc::new(Decimal128Array::from_iter_values((0..ROWS).map(|row| i128::from(row) << 70))),
        ),
        ("lists", Arc::new(lists)),
        ("framed", integers(|row| Some(if row % 1000 == 7 { row << 40 } else { row % 100 }))),
    ])
    .unwrap()
}

fn read_all(directory: &Path) -> Result<()> {
    for table in Store::new(directory).catalog()?.tables() {
        for position in 0..=table.rowid_position() {
            table.column(position)?.read(&Rows::Range(0..table.rows()))?;
            table.column(position)?.read(&Rows::List(&[table.rows() - 1, 0]))?;
            if table.column(position)?.word_range().is_some() {
                table.column(position)?.records()?;
            }
            let Some(index) = table.index(position)? else { continue };
            index.probe(
                &(0..ROWS).flat_map(|key| [key, key * key * 1000]).collect::<Vec<_>>(),
                |matches| table.column(0)?.read(&Rows::List(&matches.rows)).map(drop),
            )?;
        }
    }
    Ok(())
}

/// Changes one of the numbers in a manifest.
fn forged_manifest(text: &str, random: &mut StdRng) -> Vec<u8> {
    let body = text.split_once('\n').unwrap().1;
    let is_start = |&(offset, _): &(usize, &str)| body[..offset].ends_with([':', '[', ',']);
    let start = body.match_indices(char::is_numeric).filter(is_start).choose(random).unwrap().0;
    let (number, rest) = body[start..].split_at(body[start..].find([',', '}', ']']).unwrap());
    let old: i128 = number.split(['.', 'e']).next().unwrap().parse().unwrap();
    let new =
        *[0, 1, -1, old + 1, old - 1, old * 2, old + 64, 1 << 31, i64::MAX.into(), u64::MAX.into()]
            .choose(random)
            .unwrap();
    let body = format!("{}{new}{rest}", &body[..start]);
    format!("dbo 2 {:08x}\n{body}", crc32fast::hash(body.as_bytes())).into_bytes()
}

fn forged_page(mut bytes: Vec<u8>, random: &mut StdRng) -> Vec<u8> {
    let pages = bytes.len() / (PAGE_BYTES + size_of::<u32>());
    let page = random.random_range(0..pages);
    let (data, checksums) = bytes.split_at_mut(pages * PAGE_BYTES);
    let data = &mut data[page * PAGE_BYTES..][..PAGE_BYTES];
    (0..4).for_each(|_| data[random.random_range(0..PAGE_BYTES)] = random.random());
    checksums.as_chunks_mut().0[page] = crc32fast::hash(data).to_le_bytes();
    bytes
}

#[test]
fn forged_files_never_cause_a_panic() {
    let (directory, store) = new_store();
    load(
        &store,
        &rows(),
        &["dense", "bitmap", "sorted"],
        LoadOptions { seed: 1, ..LoadOptions::default() },
    );
    change(&store, |loader| loader.delete(&vec![3, 4000].into()).unwrap());
    read_all(directory.path()).unwrap();
    let mut files: Vec<_> = fs::read_dir(directory.path())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some())
        .collect();
    // The index of a sorted column of consecutive keys has an empty file.
    files.retain(|path| path.metadata().unwrap().len() > 0);
    files.sort_by_key(|path| fs::read(path).unwrap());
    let rounds = std::env::var("DBO_RANDOM_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let mut refusals = 0;
    let panics = |&seed: &u64| {
        let random = &mut StdRng::seed_from_u64(seed);
        let path = if seed % 2 == 0 {
            directory.path().join("manifest")
        } else {
            files.choose(random).unwrap().clone()
        };
        let intact = fs::read(&path).unwrap();
        let forged = if seed % 2 == 0 {
            forged_manifest(str::from_utf8(&intact).unwrap(), random)
        } else {
            forged_page(intact.clone(), random)
        };
        fs::write(&path, forged).unwrap();
        let outcome = catch_unwind(AssertUnwindSafe(|| read_all(directory.path())));
        fs::write(&path, intact).unwrap();
        outcome.map(|outcome| refusals += usize::from(outcome.is_err())).is_err()
    };
    assert_eq!((0..2000 * rounds).filter(panics).collect::<Vec<_>>(), [0u64; 0]);
    assert!(refusals > 100, "{refusals}");
}
