//! The database in `format1/`, which every version of dbo must open whole.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Scratch, exact, run, seeded, texts};
use crate::transcripts::replay;

fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into(), fs::read(entry.path()).unwrap())).collect()
}

fn fixture() -> BTreeMap<PathBuf, Vec<u8>> {
    files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format1/database"))
}

fn copy() -> Scratch {
    let database = Scratch::new();
    for (name, bytes) in fixture() {
        fs::write(database.store().directory().join(name), bytes).unwrap();
    }
    database
}

/// Reads every byte, as `dbo check` does.
fn verify(database: &Scratch) {
    let catalog = database.store().catalog().unwrap();
    for name in catalog.table_names() {
        catalog.find(name).unwrap().unwrap().verify().unwrap();
    }
}

#[test]
fn it_gives_its_answers_without_any_write() {
    let database = copy();
    for options in [seeded(1), exact()] {
        replay("format1", &database.confined(), &options);
    }
    verify(&database);
    assert!(files(database.store().directory()) == fixture());

    let catalog = database.store().catalog().unwrap();
    let segments = catalog.table("sales").unwrap().segments().iter();
    let parts = segments.map(|own| (!own.head().is_empty(), !own.body().is_empty()));
    assert_eq!(parts.collect::<Vec<_>>(), [(true, true), (true, true), (true, false)]);
}

#[test]
fn it_gives_the_same_answers_once_its_manifest_has_been_rewritten() {
    let database = copy();
    database.store().begin().unwrap().commit().unwrap();
    replay("format1", &database, &seeded(1));
}

#[test]
fn it_takes_appends_updates_and_deletes() {
    for options in [seeded(1), exact()] {
        let database = copy();
        replay("format1_changes", &database, &options);
        verify(&database);
    }
}

#[test]
fn its_views_become_statements_in_our_own_clauses() {
    let catalog = copy().store().catalog().unwrap();
    for (name, query) in [
        (
            "applied_named",
            "SELECT gapply(SELECT min(price), count(*) FROM g) AS (least, \"Rows\") FROM ticks GROUP BY symbol : g",
        ),
        (
            "best_between",
            "SELECT id FROM hotels SKYLINE OF price MIN, distance MIN OVER LAST 4 TO 6 ROWS",
        ),
    ] {
        assert_eq!(catalog.views()[name], format!("CREATE VIEW \"{name}\" AS {query}"));
    }
    let markers = [
        "gapply query",
        "group variables",
        "such that",
        "assuming order",
        "flatten rows",
        "skyline of",
    ];
    // That view has the markers' names in its texts, where they must stay.
    for (_, view) in catalog.views().iter().filter(|(name, _)| *name != "quotes") {
        assert!(!markers.iter().any(|marker| view.contains(marker)), "{view}");
    }
}

/// Format 1 showed the key of this join last, as `orders` comes before `users`.
#[test]
fn a_view_that_names_its_columns_by_position_keeps_their_order() {
    let database = copy();
    let path = database.store().directory().join("manifest");
    let manifest = fs::read_to_string(&path).unwrap();
    let mut body: serde_json::Value =
        serde_json::from_str(manifest.split_once('\n').unwrap().1).unwrap();
    body["views"]["listed"] = r#"SELECT "a" AS "a", "b" AS "b", "c" AS "c" FROM (SELECT * FROM (SELECT 1 AS id, 'x' AS name) AS users JOIN (SELECT 50 AS total, 1 AS id) AS orders USING(id)) AS "listed" ("a", "b", "c")"#.into();
    let (body, mut checksum) = (body.to_string(), flate2::Crc::new());
    checksum.update(body.as_bytes());
    fs::write(&path, format!("dbo 1 {:08x}\n{body}", checksum.sum())).unwrap();
    for _ in 0..2 {
        assert_eq!(texts(&run(&database, "FROM listed", &seeded(1)).rows), [["x", "50", "1"]]);
        database.store().begin().unwrap().commit().unwrap();
    }
}
