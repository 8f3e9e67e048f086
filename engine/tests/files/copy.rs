//! COPY TO: what it writes, and where.

use std::fs;
use std::io::Read;
use std::time::Duration;

use dbo_engine::Options;
use parquet::basic::{ConvertedType, LogicalType};
use parquet::file::metadata::ParquetMetaDataReader;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{Scratch, exact, run, small_tpch};

impl Scratch {
    /// Gives the notes.
    fn copy_with(&self, select: &str, name: &str, options: &str) -> dbo_engine::Result<String> {
        self.attempt(&format!("COPY ({select}) TO '{}' {options}", self.path(name).display()))
    }
}

#[test]
fn awkward_values_come_back_the_same() {
    let (database, mut random) = (Scratch::new(), StdRng::seed_from_u64(1));
    let texts = ["''", "'NA'", "' '", "' a'", "'a;b'", "'a, \"b\"'", "'# a'", "chr(10)", "'=1'"];
    let kinds: [(&str, &[&str]); 5] = [
        ("VARCHAR", &texts),
        ("BIGINT", &["1", "-2"]),
        ("DOUBLE", &["'NaN'::DOUBLE", "'-inf'::DOUBLE", "0.1::DOUBLE"]),
        ("BYTEA", &["X''", "X'00ff2c22'", "X'5c783431'", "X'4e41'", "X'20'"]),
        ("INTERVAL", &["INTERVAL '14 months 3 days 1.5 seconds'", "INTERVAL '0 days'"]),
    ];
    for round in 0..210 {
        let columns: Vec<_> =
            (0..1 + round % 3).map(|_| kinds.choose(&mut random).unwrap()).collect();
        let mut row = || {
            let cells = columns.iter().map(|(_, values)| match random.random_bool(0.5) {
                true => "NULL",
                false => values.choose(&mut random).unwrap(),
            });
            format!("({})", cells.collect::<Vec<_>>().join(", "))
        };
        let rows = [row(), row(), row()].join(", ");
        let columns = columns.iter().zip(0..).map(|((name, _), at)| format!("\"c {at}\" {name}"));
        let columns = columns.collect::<Vec<_>>().join(", ");
        let (name, options) = [
            ("f.csv", "(FORMAT verbatim_csv)"),
            ("f.csv", "(FORMAT verbatim_csv, NULL 'NA')"),
            ("f.tsv", "(FORMAT verbatim_csv)"),
            ("f.csv", "(FORMAT verbatim_csv, HEADER false)"),
            ("f.arrow", ""),
            ("f.jsonl", ""),
            ("f.parquet", ""),
        ][round % 7];
        let file = format!("'{}' {options}", database.path(name).display());
        for sql in [
            format!("CREATE OR REPLACE TABLE a ({columns})"),
            format!("CREATE OR REPLACE TABLE b ({columns})"),
            format!("INSERT INTO a VALUES {rows}"),
            format!("COPY a TO {file}"),
            format!("COPY b FROM {file}"),
        ] {
            database.attempt(&sql).unwrap_or_else(|error| panic!("{error}\n{sql}\n{rows}"));
        }
        let [a, b] = ["a", "b"]
            .map(|table| run(&database, &format!("SELECT * FROM {table}"), &exact()).rows);
        assert_eq!(a.columns(), b.columns(), "{rows} in {file}");
    }
}

#[test]
fn last_rows_of_nulls_come_back_without_declared_types() {
    let database = Scratch::new();
    for rows in
        ["(1, ''), (2, 'x'), (NULL, NULL), (NULL, NULL)", "(1), (NULL)", "(''), (NULL), (NULL)"]
    {
        let select = format!("SELECT * FROM (VALUES {rows})");
        database.copy(&select, "f.csv");
        let file = fs::read(database.path("f.csv")).unwrap();
        assert_eq!(database.read("f.csv", file), (database.show(&select), String::new()));
    }
}

#[test]
fn a_stop_rule_loses_no_rows() {
    let (tpch, database) = (small_tpch(2), Scratch::new());
    let file = format!("'{}'", database.path("f.csv").display());
    let rules = [
        Options { time: Some(Duration::from_nanos(1)), ..Options::default() },
        Options { fraction: Some(0.01), ..Options::default() },
    ];
    for select in [
        "SELECT o_orderkey FROM orders",
        "SELECT DISTINCT o_orderkey FROM lineitem, orders WHERE l_orderkey = o_orderkey",
    ] {
        for options in &rules {
            run(&tpch, &format!("COPY ({select}) TO {file}"), options);
            assert_eq!(
                database.show(&format!("SELECT count(*) AS n FROM {file}")),
                "n BIGINT / 150000"
            );
        }
    }
}

#[test]
fn the_name_or_the_format_chooses_the_delimiter_and_the_compression() {
    let database = Scratch::new();
    for (name, options, delimiter) in [
        ("f.txt", "(FORMAT tsv)", '\t'),
        ("f.txt", "(DELIMITER ';', FORMAT tsv)", ';'),
        ("F.TSV", "", '\t'),
        ("a.tsv/f.csv", "", ','),
        ("F.CSV.GZ", "", ','),
    ] {
        database.copy_with("SELECT 1 AS a, 2 AS b", name, options).unwrap();
        let (mut file, mut text) = (fs::File::open(database.path(name)).unwrap(), String::new());
        match name.ends_with("GZ") {
            true => flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap(),
            false => file.read_to_string(&mut text).unwrap(),
        };
        assert_eq!(text, format!("a{delimiter}b\n1{delimiter}2\n"));
    }
    for (name, options) in [("f.csv.xz", "(FORMAT csv)"), ("f.csv", "(NULL 'a,b')")] {
        assert!(database.copy_with("SELECT 1", name, options).is_err());
    }
    let notes = database.copy_with("SELECT 1 AS \"=a\"", "f.csv", "").unwrap();
    assert!(notes.contains("FORMAT verbatim_csv"), "{notes}");
}

#[test]
fn parquet_gets_types_that_need_no_hint_from_arrow() {
    let database = Scratch::new();
    let select = "SELECT [INTERVAL '14 months 3 days'] AS i, arrow_cast(86400, 'Timestamp(Second, None)') AS t";
    database.copy(select, "f.parquet");
    let file = fs::File::open(database.path("f.parquet")).unwrap();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    let columns = footer.file_metadata().schema_descr().columns();
    assert_eq!(columns[0].converted_type(), ConvertedType::INTERVAL);
    assert!(matches!(columns[1].logical_type_ref(), Some(LogicalType::Timestamp { .. })));
    let bytes = fs::read(database.path("f.parquet")).unwrap();
    assert_eq!(database.read("f.parquet", bytes).0, database.show(select));
    for interval in ["-1 day", "1 microsecond"] {
        let error = database.copy_with(&format!("SELECT INTERVAL '{interval}'"), "f.parquet", "");
        assert!(error.unwrap_err().to_string().contains("VARCHAR"));
    }
}

#[cfg(unix)]
#[test]
fn links_are_followed_but_never_into_a_database() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (database, other) = (Scratch::new(), Scratch::new());
    symlink("target.csv", database.path("link.csv")).unwrap();
    for number in [1, 2] {
        database.copy(&format!("SELECT {number} AS n"), "link.csv");
        let target = database.path("target.csv");
        assert_eq!(fs::read_to_string(&target).unwrap(), format!("n\n{number}\n"));
        assert!(number == 1 || target.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
        fs::set_permissions(target, PermissionsExt::from_mode(0o640)).unwrap();
    }
    assert!(database.path("link.csv").is_symlink());
    assert!(database.copy_with("SELECT 'x'::INTEGER", "link.csv", "").is_err());
    assert_eq!(fs::read_dir(database.path("x").parent().unwrap()).unwrap().count(), 2);

    for victim in [&database, &other] {
        victim.attempt("CREATE TABLE t AS SELECT 1 AS n").unwrap();
        let entries = fs::read_dir(victim.store().directory()).unwrap();
        let files: Vec<_> =
            entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
        // These are the manifest, the lock and the table's data.
        assert!(files.len() >= 3);
        for file in files {
            let link = database.path("trap.csv");
            symlink(&file, &link).unwrap();
            for target in [&file, &link] {
                let sql = format!("COPY (SELECT 2) TO '{}' (FORMAT csv)", target.display());
                assert!(database.attempt(&sql).unwrap_err().to_string().contains("belongs to"));
            }
            fs::remove_file(link).unwrap();
        }
        assert_eq!(victim.show("SELECT * FROM t"), "n BIGINT / 1");
    }
}
