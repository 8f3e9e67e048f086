//! Results that are too large to hold, and so are printed part by part.

use std::io::{BufRead, BufReader, Read};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{dbo, run, texts, tpch};

const ROWS: usize = 100_000;
const WIDTH: usize = 400;
/// The rows of [`padded`] take 40 MB, which is more than this.
const MEMORY: &str = "--memory=32MB";
const FORMATS: [&str; 3] = ["--format=table", "--format=csv", "--format=json"];
/// This query has thousands of millions of rows.
const ENDLESS: &str =
    "SELECT a.l_orderkey, a.l_comment, b.l_comment AS other FROM lineitem a, lineitem b";

fn padded(source: &str) -> String {
    format!("SELECT i, lpad(i::VARCHAR, {WIDTH}, '.') AS s FROM {source}")
}

fn padded_text(row: usize) -> String {
    format!("{row:.>WIDTH$}")
}

#[test]
fn a_result_larger_than_the_memory_limit_is_printed_whole_in_every_format() {
    let directory = TempDir::new().unwrap();
    let create = format!("CREATE TABLE t AS SELECT i FROM range({ROWS}) r(i)");
    assert_eq!(run(&directory, &["query", &create]).0, 0);
    let sql = padded("t ORDER BY i");
    let [table, csv, json] = FORMATS.map(|format| {
        let (status, out, messages) = run(&directory, &["query", MEMORY, format, &sql]);
        assert_eq!(status, 0, "{messages}");
        assert!(format.ends_with("json") || messages.contains("100,000 rows"), "{messages}");
        out
    });

    let expected = |separator| (0..ROWS).map(move |i| format!("{i}{separator}{}", padded_text(i)));
    assert!(csv.starts_with("i,s\n") && csv.lines().skip(1).eq(expected(",")));
    assert!(table.lines().skip(2).map(str::trim_start).eq(expected("  ")));

    let line: Value = serde_json::from_str(&json).unwrap();
    let rows: Value = (0..ROWS).map(|i| json!([i, padded_text(i)])).collect();
    assert!(line["rows"] == rows && json.lines().count() == 1);
    let small = run(&directory, &["query", "--format=json", &padded("t LIMIT 1")]).1;
    let small: Value = serde_json::from_str(&small).unwrap();
    assert!(line.as_object().unwrap().keys().all(|name| small.get(name).is_some()));
    assert_eq!(line.as_object().unwrap().len(), small.as_object().unwrap().len());
    for name in ["statement", "state", "columns", "bounds", "undecided", "progress"] {
        assert_eq!(line[name], small[name], "{name}");
    }
}

#[test]
fn an_endless_result_begins_at_once_and_ends_quietly_with_its_reader() {
    let directory = tpch();
    for format in FORMATS {
        let mut child = dbo(directory.path(), &["query", MEMORY, format, ENDLESS]).spawn().unwrap();
        let mut start = [0; 1000];
        child.stdout.take().unwrap().read_exact(&mut start).unwrap();
        assert!(String::from_utf8_lossy(&start).contains("l_orderkey"), "{format}");
        assert_eq!(texts(child.wait_with_output().unwrap()), (0, String::new(), String::new()));
    }
}

#[cfg(unix)]
#[test]
fn a_closed_pipe_ends_a_query_that_has_nothing_to_print_yet() {
    let directory = tpch();
    let sql = "SELECT count(*) FROM lineitem a, lineitem b, nation
               WHERE sin(a.l_extendedprice * b.l_extendedprice + n_nationkey) > 0";
    let mut child = dbo(directory.path(), &["query", sql]).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(texts(child.wait_with_output().unwrap()), (0, String::new(), String::new()));
}

#[test]
fn a_failure_after_some_rows_says_that_the_output_is_incomplete() {
    let directory = TempDir::new().unwrap();
    let last = ROWS - 1;
    let sql = padded(&format!(
        "range({ROWS}) r(i) WHERE (CASE WHEN i = {last} THEN 'oops' ELSE '1' END)::INTEGER = 1"
    ));
    for format in FORMATS {
        let (status, out, message) = run(&directory, &["query", "--threads=1", format, &sql]);
        assert!(status == 1 && out.contains(&padded_text(0)), "{format} {message}");
        assert!(message.contains("incomplete") && message.contains("oops"), "{message}");
        if format.ends_with("json") {
            let line: Value = serde_json::from_str(&out).unwrap();
            assert!(line["error"].as_str().unwrap().contains("oops") && line["state"].is_null());
        }
    }
}

#[test]
fn a_stop_rule_ends_a_large_result_with_the_rows_found_so_far() {
    let directory = tpch();
    let sql = "SELECT l_orderkey, repeat(l_comment, 30) FROM lineitem";
    let arguments = ["query", "--fraction=60%", "--format=json", "--snapshots", sql];
    let (status, out, messages) = run(&directory, &arguments);
    assert_eq!(status, 0, "{messages}");
    let lines = crate::json_lines(&out);
    let last = lines.last().unwrap();
    let rows = last["rows"].as_array().unwrap().len();
    assert!(last["state"] == "stopped" && (30_000..60_175).contains(&rows), "{rows}");
    assert!(last["bounds"] == json!(vec![[(), ()]; rows]));
}

#[cfg(unix)]
#[test]
fn ctrl_c_ends_a_large_result_on_a_whole_row() {
    let directory = tpch();
    let mut child =
        dbo(directory.path(), &["query", MEMORY, "--format=csv", ENDLESS]).spawn().unwrap();
    let mut out = BufReader::new(child.stdout.take().unwrap());
    let mut text = String::new();
    out.read_line(&mut text).unwrap();
    crate::press_ctrl_c(&child);
    out.read_to_string(&mut text).unwrap();
    let (status, _, message) = texts(child.wait_with_output().unwrap());
    assert!(text.ends_with('\n') && text.lines().count() > 1);
    assert!(status == 130 && message.contains("Stopped after"), "{status} {message}");
}
