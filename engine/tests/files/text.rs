//! CSV and JSON in the forms that are easy to misread.

use dbo_engine::LoadMode;
use dbo_engine::formats::{Cell, FileOptions, Stream};

use super::lines;
use crate::support::Scratch;

#[test]
fn blanks_and_titles_change_no_value() {
    let database = Scratch::new();
    let expected = "id BIGINT|tree VARCHAR|n BIGINT / 1|Oak, red|5 / 2|Elm|6";
    let plain = "id,tree,n / 1,\"Oak, red\",5 / 2,Elm,6";
    for (input, note) in [
        ("id, tree, n / 1, \"Oak, red\", 5 / 2, Elm, 6".into(), ""),
        ("id, \"tree\", n,  / 1, \"Oak, red\", 5,  / 2, \"Elm\", 6, ".into(), ""),
        ("id,tree,n / 1,  \"Oak, red\" ,5 / 2,Elm,6".into(), ""),
        ("id,tree,n / 1,\"Oak, red\",5, / 2,Elm,6,".into(), ""),
        ("id,tree,n, / 1,\"Oak, red\",5, / 2,Elm,6".into(), ""),
        (format!("Trees, by kind, by colour, in 2020 / {plain}"), "skipped 1 title"),
        (format!("Trees, 2020 / \"Our\" own count / {plain}"), "skipped 2 title"),
        (format!("# types i,s,d / {plain}"), "--skip 0"),
        (format!("{plain} / ,, / ,,"), "dropped 2 row(s)"),
    ] {
        let (rows, notes) = database.read("f.csv", lines(&input));
        assert_eq!(rows, expected, "{input}");
        assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{input}: {notes}");
    }
}

#[test]
fn quotes_mean_what_their_writer_meant() {
    let database = Scratch::new();
    for (input, expected) in [
        (
            "a,b / 1, \"Oak\" tree / 2, \"5 inch",
            "a BIGINT|b VARCHAR / 1| \"Oak\" tree / 2| \"5 inch",
        ),
        ("a, b / 1, \" x,\" / 2, \"y\nz\"", "a BIGINT|b VARCHAR / 1| x, / 2|y\nz"),
        ("a,b / 1,\"\" / \"\",x / 3,", "a BIGINT|b VARCHAR / 1| / NULL|x / 3|NULL"),
        ("\"a\",\"b\" / \"1\",\"\" / \"2\",\"x\"", "a BIGINT|b VARCHAR / 1|NULL / 2|x"),
        ("land / US / \"\" / DE", "land VARCHAR / US / NULL / DE"),
        ("\"land\" / \"US\" / \"\" / \"DE\"", "land VARCHAR / US /  / DE"),
        ("Towns, lands, and, more / town,land / Bern,CH", "town VARCHAR|land VARCHAR / Bern|CH"),
        ("a\tb / 1,5\t1.200", "a DECIMAL(18,1)|b BIGINT / 1.5|1200"),
    ] {
        assert_eq!(database.read("f.csv", lines(input)).0, expected);
    }
}

#[test]
fn padded_quotes_and_bare_rows_survive_being_cut_into_chunks() {
    let database = Scratch::new();
    let rows: String = (0..100_000).map(|row| format!("{row}, \"a,\n{row},\"\n")).collect();
    let bare = ",\n".repeat(400_000);
    let loaded = database.replace(format!("n, s\n{rows}{bare}7, x\n{bare}")).unwrap();
    assert!(loaded.notes[0].contains("dropped 400000 row(s)"), "{:?}", loaded.notes);
    assert_eq!(
        database.show("SELECT count(*) AS n, count(*) FILTER (WHERE s = 'a,' || chr(10) || n || ',') AS m FROM t"),
        "n BIGINT|m BIGINT / 500001|100000"
    );
}

#[test]
fn a_line_with_shifted_values_is_refused() {
    let database = Scratch::new();
    for (input, line) in [
        ("a,b,c,d / 1,1,1,1 / 2,1,1,250, / 3,1,1,", "line 3"),
        ("a,b,c,d / 2,1,1,250, / 1,1,1,", "line 2"),
        ("a,b,c,d / 1,1,1,1, / 2,1,1,250,, / 3,1,1,1,", "line 3"),
        ("a,b,c,d, / 1,1,1,1, / 2,1,1,1, / 3,1,1,", "line 4"),
    ] {
        database.assert_bytes_refused("f.csv", lines(input), &[line, "field(s)"]);
    }
}

#[test]
fn a_doubtful_reading_is_named_with_the_option_that_settles_it() {
    let database = Scratch::new();
    let units = "item,weight / ,kg / tea,1.5 / jam,2";
    for (input, words) in [
        ("# types i,s,d / 1,a,2.5 / 2,b,3.5", &["line 1", "--skip 1"][..]),
        (units, &["column weight", "\"kg\"", "line 2", "--header-lines 2"]),
        ("Goods,,Sums / item,kind,n / tea,a,1", &["line 2", "--skip 1"]),
        ("land,n / NA,1 / US,NA", &["column land", "--null 'NA'"]),
        ("item,price / tea,$1.50 / jam,$2", &["column price", "\"$1.50\""]),
        ("item,n / tea,1 / jam,2 / Total,3", &["line 4", "\"Total\""]),
        (r#"{"n": "n/a"} / {"n": 1}"#, &["column n", "\"n/a\"", "line 1"]),
        (r#"{"n": "1.5"} / {"n": "2"}"#, &["column n", "--type"]),
    ] {
        let (_, notes) = database.read("data", lines(input));
        assert!(words.iter().all(|word| notes.contains(word)), "{input}: {notes}");
    }
    assert_eq!(database.read("data", lines("land,n / NA,1 / US,")).1, "");
    let late = format!("land,n\n{}NA,NA\n", "US,1\n".repeat(300_000));
    assert!(database.replace(late).unwrap().notes[0].contains("--null 'NA'"));

    let options = FileOptions { header_lines: Some(2), ..FileOptions::default() };
    assert!(
        database.load_bytes(lines(units), LoadMode::Replace, options).unwrap().notes.is_empty()
    );
    assert_eq!(
        database.show("SELECT * FROM t"),
        "item VARCHAR|weight DECIMAL(18,1) / tea|1.5 / jam|2.0"
    );
}

#[test]
fn timestamps_are_in_microseconds_unless_they_need_more() {
    let database = Scratch::new();
    let (first, last, fine) =
        ("0001-01-01 00:00:00", "9999-12-31 23:59:59.999999", "2020-01-01 00:00:00.000000001");
    for (values, expected, is_cut) in [
        ([first, last], ["0001-01-01T00:00:00", "9999-12-31T23:59:59.999999"], false),
        ([fine, "2020-01-02"], ["2020-01-01T00:00:00.000000001", "2020-01-02T00:00:00"], false),
        ([fine, &format!("{last}9")], ["2020-01-01T00:00:00", "9999-12-31T23:59:59.999999"], true),
    ] {
        let objects = values.map(|value| format!(r#"{{"t": "{value}"}}"#));
        for input in [format!("t\n{}", values.join("\n")), objects.join("\n")] {
            let (rows, notes) = database.read("data", input);
            assert_eq!(rows, format!("t TIMESTAMP / {}", expected.join(" / ")));
            assert_eq!(notes.contains("cut to microseconds"), is_cut);
        }
    }
}

#[test]
fn every_layout_of_json_gives_the_same_table() {
    let database = Scratch::new();
    let (one, two) = (r#"{"x": NaN, "s": "]}, \"NaN\\", "l": [-Infinity, 1]}"#, r#"{"x": 1.5}"#);
    let spread = one.replace(", \"", ",\r\n  \"");
    for input in [
        format!("{one}\n{two}\n"),
        format!("{one}\r{two}"),
        format!("[{one},{two}]"),
        format!("\n[\n  {spread},\n  {two}\n]\n"),
        format!("{spread}\n{two}\n"),
        format!("{}\n{two}", one.replacen("NaN", "\"NaN\"", 1)),
    ] {
        assert_eq!(
            database.read("data", &input).0,
            r#"x DOUBLE|s VARCHAR|l DOUBLE[] / NaN|]}, "NaN\|[-inf, 1.0] / 1.5|NULL|NULL"#
        );
        let bytes = std::io::Cursor::new(input);
        let mut stream = Stream::new("f", bytes, vec!["x".into()], FileOptions::default()).unwrap();
        for number in ["NaN", "1.5"] {
            assert!(stream.advance().unwrap());
            assert_eq!(stream.cell(0).unwrap().1, Cell::Number(number.into()));
            serde_json::from_str::<serde_json::Value>(&stream.object()).unwrap();
        }
        assert!(!stream.advance().unwrap());
    }
}

#[test]
fn broken_json_is_refused_at_its_line() {
    let database = Scratch::new();
    let long = format!("[\n{}", "{\n\"a\": 1},\n".repeat(150_000));
    for (input, words) in [
        ("[{\"a\": 1},\n{\"a\": 2}".into(), ["line 2", "array is closed"]),
        ("[{\"a\": 1},\n2]".into(), ["line 2", "only objects"]),
        ("[1, 2]".into(), ["line 1", "array of objects"]),
        ("{\"a\": 1}\n{\"a\": NaN1}".into(), ["line 2", "NaN1"]),
        ("[{\"a\": \"x\ny\"}]".into(), ["line 1", "string"]),
        (format!("{long}{{\"a\": }}]"), ["line 300002", "expected value"]),
    ] {
        database.assert_bytes_refused("f.json", input, &words);
    }
}

#[test]
fn bytes_that_an_encoding_does_not_allow_are_refused() {
    let database = Scratch::new();
    let options = FileOptions { encoding: Some(encoding_rs::SHIFT_JIS), ..FileOptions::default() };
    database.load_bytes(b"s\n\x93\xfa\n", LoadMode::Replace, options.clone()).unwrap();
    assert_eq!(database.show("SELECT * FROM t"), "s VARCHAR / 日");
    for (rows, line) in [(1, "line 3"), (600_000, "line 600002")] {
        let bytes = [b"s\n", &b"a\n".repeat(rows)[..], b"\x93\n"].concat();
        let error = database.load_bytes(bytes, LoadMode::Replace, options.clone()).err().unwrap();
        assert!(
            [line, "--encoding"].iter().all(|word| error.to_string().contains(word)),
            "{error}"
        );
    }
    let lone_surrogate = [0xfeff, 0x73, 0x0a, 0xd800, 0x0a].map(u16::to_le_bytes);
    database.assert_bytes_refused("f.csv", lone_surrogate.as_flattened(), &["line 2", "encoding"]);
}

#[test]
fn a_stream_splits_its_fields_as_a_file_does() {
    let bytes = &b"tree, n, \n, kg, \n\"Oak, red\", \"1,5\n\", \nElm, x, \n"[..];
    let options = FileOptions { header_lines: Some(2), ..FileOptions::default() };
    let mut stream = Stream::new("f", bytes, vec!["n".into()], options).unwrap();
    for expected in [r#"{"tree":"Oak, red","n":"1,5\n"}"#, r#"{"tree":"Elm","n":"x"}"#] {
        assert!(stream.advance().unwrap());
        assert_eq!(stream.object(), expected);
    }
}
