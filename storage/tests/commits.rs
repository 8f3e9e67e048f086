//! Commits are all or nothing, and damage is reported, never read.

use std::fs;
use std::path::{Path, PathBuf};

use dbo_storage::{Error, Result, Rows, Store};

use crate::{TIGHT, change, integers, load, new_store, stage, stored};

fn files(directory: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn a_reader_keeps_its_version_while_the_files_are_replaced() {
    let (directory, store) = new_store();
    let old = load(&store, &integers([1, 2]), &[], TIGHT);
    let file_count = files(directory.path()).len();
    load(&Store::new(directory.path()), &integers([3]), &[], TIGHT);
    assert_eq!(stored(&old, 0), [1, 2]);
    assert_eq!(stored(store.catalog().unwrap().table("t").unwrap(), 0), [3]);
    assert_eq!(files(directory.path()).len(), file_count);
}

#[test]
fn an_abandoned_transaction_leaves_no_trace_and_spares_other_files() {
    let (directory, store) = new_store();
    load(&store, &integers([1, 2]), &[], TIGHT);
    fs::write(directory.path().join("notes.dbo"), "mine").unwrap();
    let before = files(directory.path());
    let transaction = stage(&store, &integers(0..9000), &[], TIGHT);
    assert_eq!(store.catalog().unwrap().table("t").unwrap().rows(), 2);
    assert!(matches!(store.begin_within(Default::default()).err(), Some(Error::Locked(_))));
    drop(transaction);
    assert_eq!(files(directory.path()), before);
}

#[test]
fn a_lost_manifest_does_not_cost_the_data_files() {
    let (directory, store) = new_store();
    load(&store, &integers([1, 2]), &[], TIGHT);
    fs::remove_file(directory.path().join("manifest")).unwrap();
    let before = files(directory.path());
    assert!(matches!(store.begin().err(), Some(Error::Damaged { .. })));
    for reader in [&store, &Store::new(directory.path())] {
        let message = reader.catalog().err().unwrap().to_string();
        assert!(message.contains("data files but no manifest"), "{message}");
    }
    assert_eq!(files(directory.path()), before);
}

#[test]
fn a_flipped_or_missing_byte_is_an_error_that_names_the_file() {
    let (directory, store) = new_store();
    load(&store, &integers((0..70_000).map(|row| row * 3)), &[], TIGHT);
    change(&store, |loader| loader.delete(&vec![7, 40_000].into()).unwrap());
    drop(store);
    let verify = || Store::new(directory.path()).catalog()?.find("t")?.unwrap().verify();
    for path in files(directory.path()).iter().filter(|path| !path.ends_with("lock")) {
        let whole = fs::read(path).unwrap();
        let flipped =
            (0..whole.len()).step_by(whole.len() / 40).chain([whole.len() - 1]).map(|offset| {
                let mut bytes = whole.clone();
                bytes[offset] ^= 1;
                bytes
            });
        for bytes in flipped.chain([whole[..whole.len() - 1].to_vec(), Vec::new()]) {
            fs::write(path, bytes).unwrap();
            let message = verify().unwrap_err().to_string();
            assert!(message.contains(path.to_str().unwrap()), "{message}");
        }
        fs::write(path, whole).unwrap();
    }
    verify().unwrap();
}

#[test]
fn a_read_verifies_just_the_pages_that_it_touches() {
    let (directory, store) = new_store();
    load(&store, &integers((0..9000).map(|row| row % 4500)), &[], TIGHT);
    drop(store);
    let path = files(directory.path()).into_iter().find(|path| path.extension().is_some()).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    bytes[0] ^= 1;
    fs::write(&path, bytes).unwrap();
    let read = |rows| -> Result<_> {
        Store::new(directory.path()).catalog()?.table("t").unwrap().column(0)?.read(&rows)
    };
    assert!(read(Rows::Range(8000..9000)).is_ok());
    assert!(matches!(read(Rows::Range(0..9000)), Err(Error::Damaged { .. })));
    assert!(matches!(read(Rows::List(&[8000, 7])), Err(Error::Damaged { .. })));
}

#[test]
fn a_newer_format_is_refused() {
    let (directory, store) = new_store();
    fs::write(directory.path().join("manifest"), "dbo 3 anything\nelse").unwrap();
    assert!(matches!(store.catalog().err(), Some(Error::NewerFormat { found: 3, .. })));
    assert!(matches!(store.begin().err(), Some(Error::NewerFormat { .. })));
}
