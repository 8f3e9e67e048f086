//! Files as people save them, loaded and read in place.

mod columnar;
mod containers;
mod copy;
mod text;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use dbo_engine::formats::FileOptions;
use dbo_engine::storage::type_name;
use dbo_engine::{Handle, Load, LoadMode, Loaded, Options, Result};

use crate::support::{Scratch, exact, run, seeded, small_tpch, texts};

impl Scratch {
    fn path(&self, name: &str) -> PathBuf {
        let path = self.store().directory().join("input").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn load_path(&self, path: &Path, mode: LoadMode, files: FileOptions) -> Result<Loaded> {
        let load = Load {
            paths: vec![path.into()],
            table: Some("t".into()),
            mode,
            files,
            ..Load::default()
        };
        (**self).load(&load, &Handle::default())
    }

    fn load_bytes(
        &self,
        bytes: impl AsRef<[u8]>,
        mode: LoadMode,
        files: FileOptions,
    ) -> Result<Loaded> {
        fs::write(self.path("data"), bytes).unwrap();
        self.load_path(&self.path("data"), mode, files)
    }

    fn replace(&self, bytes: impl AsRef<[u8]>) -> Result<Loaded> {
        self.load_bytes(bytes, LoadMode::Replace, FileOptions::default())
    }

    fn copy(&self, select: &str, name: &str) {
        run(self, &format!("COPY ({select}) TO '{}'", self.path(name).display()), &exact());
    }

    /// What [`Self::show`] gives for a file, and the notes, both of which must be the same in place and
    /// once loaded.
    fn read(&self, name: &str, bytes: impl AsRef<[u8]>) -> (String, String) {
        let path = self.path(name);
        fs::write(&path, bytes).unwrap();
        let loaded = self.load_path(&path, LoadMode::Replace, FileOptions::default());
        let (notes, rows) = (loaded.unwrap().notes, self.show("SELECT * FROM t"));
        let sql = format!("SELECT * FROM '{}'", path.display());
        assert_eq!(self.show(&sql), rows);
        assert_eq!(run(self, &sql, &exact()).notes, notes);
        (rows, notes.join(" "))
    }

    /// Checks that loading a path and reading it in place both fail with all of these words.
    fn assert_refused(&self, path: &Path, words: &[&str]) {
        let loaded = self.load_path(path, LoadMode::Replace, FileOptions::default()).map(drop);
        let in_place = self.attempt(&format!("SELECT * FROM '{}'", path.display())).map(drop);
        for outcome in [loaded, in_place] {
            let error = outcome.expect_err(words[0]).to_string();
            assert!(words.iter().all(|word| error.contains(word)), "{error}");
        }
    }

    fn assert_bytes_refused(&self, name: &str, bytes: impl AsRef<[u8]>, words: &[&str]) {
        fs::write(self.path(name), bytes).unwrap();
        self.assert_refused(&self.path(name), words);
    }

    /// Runs a statement, and gives its notes.
    fn attempt(&self, sql: &str) -> Result<String> {
        Ok(self.query(sql, &exact())?.finish()?.notes.join(" "))
    }

    /// The columns and then the rows, as in `x BIGINT / 1 / 2`.
    fn show(&self, sql: &str) -> String {
        let rows = run(self, sql, &Options::default()).rows;
        let columns = rows
            .schema_ref()
            .fields()
            .iter()
            .map(|field| format!("{} {}", field.name(), type_name(field.data_type())));
        let lines = [columns.collect()].into_iter().chain(texts(&rows));
        lines.map(|cells: Vec<_>| cells.join("|")).collect::<Vec<_>>().join(" / ")
    }
}

fn lines(text: &str) -> String {
    text.replace(" / ", "\n") + "\n"
}

#[test]
fn text_gets_the_types_that_lose_nothing() {
    let database = Scratch::new();
    for (input, expected) in [
        ("zip / 60614 / 02139", "zip VARCHAR / 60614 / 02139"),
        ("code / 3E5 / ABC", "code VARCHAR / 3E5 / ABC"),
        ("n / 9223372036854775808", "n DECIMAL(38,0) / 9223372036854775808"),
        ("n / -9223372036854775808", "n BIGINT / -9223372036854775808"),
        ("amount / 19.99 / .5", "amount DECIMAL(18,2) / 19.99 / 0.50"),
        ("x / 0.30000000000000004 / 2", "x DOUBLE / 0.30000000000000004 / 2.0"),
        ("x / 1e3 / -inf", "x DOUBLE / 1000.0 / -inf"),
        ("delay / 4 / NA /  / 6 / ", "delay BIGINT / 4 / NULL / NULL / 6"),
        ("country,n / NA, / US, 2", "country VARCHAR|n BIGINT / NA|NULL / US|2"),
        ("d / 03/04/2021 / 03/25/2021", "d DATE / 2021-03-04 / 2021-03-25"),
        ("d / 03/04/2021 / 25/3/2021", "d DATE / 2021-04-03 / 2021-03-25"),
        (
            "d / 03.04.2021 / 5 Jan 2020 / \"March 7, 2022\"",
            "d DATE / 2021-04-03 / 2020-01-05 / 2022-03-07",
        ),
        (
            "t / 2025-06-01T10:15:00+02:00 / 2025-06-01T08:15Z",
            "t TIMESTAMPTZ / 2025-06-01T08:15:00Z / 2025-06-01T08:15:00Z",
        ),
        (
            "t,at,ok / 1/31/2020 1:05 PM,23:59:01,TRUE",
            "t TIMESTAMP|at TIME|ok BOOLEAN / 2020-01-31T13:05:00|23:59:01|true",
        ),
        (
            "item;price / tea;3,50 / jam;1.012,25",
            "item VARCHAR|price DECIMAL(18,2) / tea|3.50 / jam|1012.25",
        ),
        ("a,b / x,\"1,234.5\"", "a VARCHAR|b DECIMAL(18,1) / x|1234.5"),
        ("a;b / \u{2212}1\u{a0}200;x", "a BIGINT|b VARCHAR / -1200|x"),
        ("path / a|b / c|d / e|f", "path VARCHAR / a|b / c|d / e|f"),
        ("id / 1234567890123456789 / NaN", "id VARCHAR / 1234567890123456789 / NaN"),
        ("land,2019,2020 / US,1,2", "land VARCHAR|2019 BIGINT|2020 BIGINT / US|1|2"),
        ("word / one / two;three", "word VARCHAR / one / two;three"),
        ("a,b / \"x,\"\"y\"\"\nz\",5\" pipe", "a VARCHAR|b VARCHAR / x,\"y\"\nz|5\" pipe"),
        ("1|a| / 2|b|", "column0 BIGINT|column1 VARCHAR / 1|a / 2|b"),
        ("a,b", "a VARCHAR|b VARCHAR"),
        (
            "Order ID,userId,2B,x,X,,x_1 / 1,2,3,4,5,6,7",
            "Order ID BIGINT|userId BIGINT|2B BIGINT|x BIGINT|X_2 BIGINT|column5 BIGINT|x_1 BIGINT / 1|2|3|4|5|6|7",
        ),
        (
            r#"{"z": 18446744073709551616, "on": "2020-01-02", "id": "7", "who": {"Tags": [1.5]}, "any": 1} / {"who": {}, "any": [2], "new": true}"#,
            "z DECIMAL(38,0)|on DATE|id VARCHAR|who STRUCT(Tags DECIMAL(18,1)[])|any VARCHAR|new BOOLEAN / 18446744073709551616|2020-01-02|7|{Tags: [1.5]}|1|NULL / NULL|NULL|NULL|{Tags: NULL}|[2]|true",
        ),
    ] {
        database.replace(lines(input)).unwrap_or_else(|error| panic!("{error}\n{input}"));
        assert_eq!(database.show("SELECT * FROM t"), expected);
        assert_eq!(
            database.show(&format!("SELECT * FROM '{}'", database.path("data").display())),
            expected
        );
    }
    assert_eq!(
        database.show("SELECT who.tags[1] AS First FROM t LIMIT 1"),
        "First DECIMAL(18,1) / 1.5"
    );
}

#[test]
fn a_late_value_widens_its_column() {
    let (database, start) = (Scratch::new(), format!("userId\n{}", "2\n".repeat(700_000)));
    database.replace(format!("{start}0.25\n")).unwrap();
    assert_eq!(database.show("SELECT sum(userid) AS s FROM t"), "s DECIMAL(28,2) / 1400000.25");
    let loaded = database.replace(format!("{start}n/a yet\n")).unwrap();
    assert!(
        loaded.added_rows == 700_001
            && loaded.notes[0].contains("\"n/a yet\"")
            && loaded.notes[0].contains("line 700002"),
        "{:?}",
        loaded.notes
    );
}

#[test]
fn every_way_of_saving_gives_the_same_table() {
    let (database, plain) = (Scratch::new(), "name,n\nÅsa,1\n\"b,c\",2\n");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(plain.as_bytes()).unwrap();
    let texts = [
        plain.trim_end().to_owned(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        plain.replace('\n', "\r"),
        format!("{plain},\n,\n"),
        "name; n\nÅsa; 1\nb,c; 2\n".into(),
        plain.replace('\n', ",\n"),
        format!("Sales of 2020\n\n{}", plain.replace('\n', "\n\n")),
        format!("Sales of 2020,\n{plain}"),
        "name\tn\nÅsa\t1\nb,c\t2\n".into(),
    ];
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([
        utf16,
        gzip.finish().unwrap(),
        zstd::encode_all(plain.as_bytes(), 0).unwrap(),
    ]) {
        database.replace(&bytes).unwrap();
        assert_eq!(
            database.show("SELECT * FROM t"),
            "name VARCHAR|n BIGINT / Åsa|1 / b,c|2",
            "{bytes:?}"
        );
    }
}

#[test]
fn records_that_span_lines_survive_being_cut_into_chunks() {
    let database = Scratch::new();
    let records: String =
        (0..150_000).map(|row| format!("{row},\"\r\n\"\"{row},\r\n\"\r\n")).collect();
    database.replace(format!("n,text\r\n{records}")).unwrap();
    let sql = "SELECT count(*) AS n FROM t WHERE n = rowid AND text = chr(13) || chr(10) || '\"' || n || ',' || chr(13) || chr(10)";
    assert_eq!(database.show(sql), "n BIGINT / 150000");
    let error = database.replace(format!("n,text\r\n{records}1,2,3")).err().unwrap().to_string();
    assert!(error.contains("line 450002"), "{error}");
}

#[test]
fn a_bad_or_ambiguous_file_is_refused_by_its_cause_and_changes_nothing() {
    let database = Scratch::new();
    database.replace("x\n1\n").unwrap();
    for (input, words) in [
        (&b"d\n03/04/2021\n05/06/2021\n"[..], ["column d", "--date-format"]),
        (b"a;n\nx;1.234\n", ["column n", "--decimal"]),
        (b"t\n2020-01-01 10:00\n2020-01-01 10:00Z\n", ["column t", "zone"]),
        (b"a,b\n1,2\n3,4,5\n", ["line 3", "3 field"]),
        (b"a,b\n1,2\n3\n4,5\n", ["line 3", "1 field"]),
        (b"price\n3,50\n12,25\n", ["line 2", "--delimiter"]),
        (format!("{}1\n", "1,".repeat(50_000)).repeat(2).as_bytes(), ["limit", "10000 columns"]),
        (b"a,b\n1,\"open\n3,4\n", ["line 2", "never closed"]),
        (b"a,b\n1,\"say \\\"hi\\\"\"\n", ["line 2", "--escape"]),
        (b"a,b\n1,caf\xe9\n", ["line 2", "--encoding"]),
        (b"{\"a\": 1}\n{\"a\": \n", ["line 2", "JSON Lines"]),
        (b"PAR1\0 cut off", ["data", "Parquet"]),
        (b"", ["data", "0 columns"]),
    ] {
        let error =
            database.replace(input).err().unwrap_or_else(|| panic!("{words:?}")).to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
        assert_eq!(database.show("SELECT * FROM t"), "x BIGINT / 1");
    }
}

#[test]
fn options_override_what_is_detected() {
    let database = Scratch::new();
    let options = FileOptions {
        delimiter: Some(b'^'),
        header: Some(true),
        skip: Some(1),
        null: Some("-".into()),
        encoding: Some(encoding_rs::WINDOWS_1252),
        date_format: Some("%d/%m/%y".into()),
        types: vec![("ZIP".into(), database.data_type("integer").unwrap())],
        ..FileOptions::default()
    };
    database
        .load_bytes(
            b"a^b^c\nzip^d^who\n007^03/04/21^caf\xe9\n-^-^-\n",
            LoadMode::Create,
            options.clone(),
        )
        .unwrap();
    assert_eq!(
        database.show("SELECT * FROM t"),
        "zip INTEGER|d DATE|who VARCHAR / 7|2021-04-03|café / NULL|NULL|NULL"
    );
    let error = database
        .load_bytes(b"\nzip\n1\n2.5\n", LoadMode::Replace, options)
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("line 4: \"2.5\" in the column zip is no INTEGER"), "{error}");
}

#[test]
fn appends_go_by_name_and_widen_but_lose_nothing() {
    let database = Scratch::new();
    let append = |text| database.load_bytes(lines(text), LoadMode::Append, FileOptions::default());
    for text in ["zip,n,d / 02139,1,2020-01-01", "N,zip / 2.5,60614", "7,3,"] {
        append(text).unwrap();
    }
    let expected =
        "zip VARCHAR|n DECIMAL(18,1)|d DATE / 02139|1.0|2020-01-01 / 60614|2.5|NULL / 7|3.0|NULL";
    for text in ["zip,n / 1,many", "zip,other / 1,2", "zip,n / 1,9223372036854775807"] {
        assert!(append(text).is_err(), "{text}");
        assert_eq!(database.show("SELECT * FROM t"), expected);
    }
}

#[test]
fn files_of_a_folder_are_united_and_its_names_are_columns() {
    let database = Scratch::new();
    for (first, second) in [("2::INT", "0.5::DOUBLE"), ("0.5::DOUBLE", "2::INT")] {
        database.copy(&format!("SELECT {first} AS x"), "hive/year=2020/a.parquet");
        database.copy(
            &format!("SELECT 'b' AS y, {second} AS X"),
            "hive/year=__HIVE_DEFAULT_PARTITION__/b.parquet",
        );
        fs::write(database.path("hive/_SUCCESS"), "").unwrap();
        for path in ["hive", "hive/**/*.parquet"]
            .map(|name| database.store().directory().join("input").join(name))
        {
            database.load_path(&path, LoadMode::Replace, FileOptions::default()).unwrap();
            let sql = "SELECT sum(x) AS x, min(year) AS year, count(year) AS years, count(y) AS ys, count(*) AS n FROM t";
            assert_eq!(
                database.show(sql),
                "x DOUBLE|year BIGINT|years BIGINT|ys BIGINT|n BIGINT / 2.5|2020|1|1|2"
            );
        }
    }
}

#[test]
fn what_copy_writes_is_read_back_the_same() {
    let (tpch, database) = (small_tpch(2), Scratch::new());
    let digest = |from: &str| {
        format!(
            "SELECT count(*), sum(o_totalprice), max(o_orderdate), sum(length(o_comment) * o_orderkey) FROM {from}"
        )
    };
    for name in ["o.csv", "o.tsv.gz", "o.jsonl.zst", "o.parquet", "o.parquet.gz", "o.arrow"] {
        let file = format!("'{}'", database.path(name).display());
        let format = if name.contains("sv") { "(FORMAT verbatim_csv)" } else { "" };
        run(&tpch, &format!("COPY orders TO {file} {format}"), &Options::default());
        database
            .load_path(&database.path(name), LoadMode::Replace, FileOptions::default())
            .unwrap();
        for from in [&file, "t"] {
            assert_eq!(
                texts(&run(&database, &digest(from), &exact()).rows),
                texts(&run(&tpch, &digest("orders"), &exact()).rows),
                "{name}"
            );
        }
        assert_eq!(
            database.show(&format!("SELECT count(*) AS n FROM {file}")),
            "n BIGINT / 150000"
        );
    }
}

#[test]
fn an_estimate_is_copied_with_its_bounds() {
    let (database, sql) = (Scratch::new(), "SELECT sum(l_tax * l_quantity) AS tax FROM lineitem");
    let path = database.path("estimate.parquet");
    run(
        &small_tpch(2),
        &format!("COPY ({sql}) TO '{}' ERROR WITHIN 5%", path.display()),
        &seeded(1),
    );
    assert_eq!(
        database.show(&format!(
            "SELECT tax_low < tax AND tax < tax_high AS ok FROM '{}'",
            path.display()
        )),
        "ok BOOLEAN / true"
    );
}

#[test]
fn structs_of_several_files_are_united_by_name() {
    let database = Scratch::new();
    database.copy("SELECT [{'a': 1, 'b': 'x'}] AS s, map(['k'], [5]) AS m", "parts/1.parquet");
    database.copy("SELECT [{'c': true, 'a': 2}] AS s", "parts/2.parquet");
    database.load_path(&database.path("parts"), LoadMode::Create, FileOptions::default()).unwrap();
    assert_eq!(
        database.show("SELECT s[1].a AS a, s[1].c AS c, m['k'] AS k FROM t"),
        "a BIGINT|c BOOLEAN|k BIGINT / 1|NULL|5 / 2|true|NULL"
    );
}

#[test]
fn a_table_with_a_missing_file_does_not_stand_in_the_way_of_the_others() {
    let database = Scratch::new();
    run(&database, "CREATE TABLE lost AS SELECT 'a' AS x", &exact());
    let files =
        fs::read_dir(database.store().directory()).unwrap().map(|entry| entry.unwrap().path());
    let file = files.into_iter().find(|path| path.extension().is_some()).unwrap();
    fs::remove_file(&file).unwrap();
    let database = dbo_engine::Database::open(database.store().directory()).unwrap();
    run(&database, "CREATE TABLE other AS SELECT 1 AS x", &exact());
    for sql in ["SELECT * FROM lost", "INSERT INTO lost VALUES ('b')"] {
        let error =
            database.query(sql, &exact()).and_then(|query| query.finish()).unwrap_err().to_string();
        assert!(error.contains(file.to_str().unwrap()), "{error}");
    }
    run(&database, "DROP TABLE lost", &exact());
}
