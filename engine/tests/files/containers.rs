//! Archives, compressed files and folders.

use std::fs;

use dbo_engine::LoadMode;
use dbo_engine::formats::FileOptions;

use crate::support::Scratch;

/// An archive of uncompressed members. It is built by hand, as libraries refuse to repeat a name.
fn zip(members: &[(String, String)]) -> Vec<u8> {
    let (mut archive, mut directory) = (Vec::new(), Vec::new());
    let long = |value: usize| (value as u32).to_le_bytes();
    let short = |value: usize| (value as u16).to_le_bytes();
    for (name, text) in members {
        let mut checksum = flate2::Crc::new();
        checksum.update(text.as_bytes());
        let (checksum, size) = (checksum.sum().to_le_bytes(), long(text.len()));
        let (name, date) = (name.as_bytes(), short(0x21));
        let header =
            [&short(20)[..], &[0; 6], &date, &checksum, &size, &size, &short(name.len()), &[0; 2]]
                .concat();
        let offset = long(archive.len());
        directory.extend([&b"PK\x01\x02\x14\0"[..], &header, &[0; 10], &offset, name].concat());
        archive.extend([&b"PK\x03\x04"[..], &header, name, text.as_bytes()].concat());
    }
    let (count, size, offset) = (short(members.len()), long(directory.len()), long(archive.len()));
    [&archive[..], &directory, b"PK\x05\x06\0\0\0\0", &count, &count, &size, &offset, &[0; 2]]
        .concat()
}

#[test]
fn each_member_of_an_archive_is_read_once() {
    let database = Scratch::new();
    let member = |name: &str, number: usize| (format!("{name}.csv"), format!("n\n{number}"));
    let members: Vec<_> = (0..40).map(|number| member(&number.to_string(), number)).collect();
    let expected: String = (0..40).map(|number| format!(" / {number}")).collect();
    assert_eq!(database.read("f.zip", zip(&members)).0, format!("n BIGINT{expected}"));
    database.assert_bytes_refused("f.zip", zip(&[member("a", 1), member("a", 2)]), &["one name"]);
}

#[test]
fn zstd_may_start_with_a_skippable_frame() {
    let frames = ["n\n1\n", "2\n"].map(|text| {
        let frame = zstd::encode_all(text.as_bytes(), 0).unwrap();
        [[0x50, 0x2a, 0x4d, 0x18], [4, 0, 0, 0], (frame.len() as u32).to_le_bytes()]
            .into_iter()
            .flatten()
            .chain(frame)
            .collect::<Vec<u8>>()
    });
    assert_eq!(Scratch::new().read("f.csv.zst", frames.concat()).0, "n BIGINT / 1 / 2");
}

#[test]
fn a_table_whose_log_says_which_files_are_live_is_refused() {
    for (log, kind) in [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ] {
        let database = Scratch::new();
        database.copy("SELECT 1 AS n", "lake/t/y=1/a.parquet");
        fs::write(database.path(&format!("lake/t/{log}")), "{}").unwrap();
        for name in ["lake", "lake/t", "lake/t/y=1", "lake/t/y=1/*.parquet"] {
            database.assert_refused(&database.path(name), &[kind]);
        }
        let members = [("t/a.csv".into(), "n\n1\n".into()), (format!("t/{log}"), "{}".into())];
        database.assert_bytes_refused("f.zip", zip(&members), &[kind]);
        let file = database.path("lake/t/y=1/a.parquet");
        let loaded = database.load_path(&file, LoadMode::Create, FileOptions::default()).unwrap();
        assert_eq!(loaded.added_rows, 1);
    }
}
