//! The `dbo` binary, as scripts use it.

mod docs;
#[cfg(unix)]
mod shell;
mod skyline;
mod streaming;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const COUNT: &str = "SELECT l_linestatus, count(*) AS n FROM lineitem GROUP BY 1";

fn dbo(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dbo"));
    command.args(arguments).env("DBO_DB", directory).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit status, standard output and standard error.
fn texts(output: Output) -> (i32, String, String) {
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn run(directory: &TempDir, arguments: &[&str]) -> (i32, String, String) {
    texts(dbo(directory.path(), arguments).output().unwrap())
}

fn tpch() -> TempDir {
    let directory = TempDir::new().unwrap();
    assert_eq!(run(&directory, &["tpch", "--scale", "0.01", "--seed", "1"]).0, 0);
    directory
}

#[cfg(unix)]
fn press_ctrl_c(child: &std::process::Child) {
    let kill = format!("kill -INT {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_demo_makes_its_data_and_agrees_with_its_twins() {
    let directory = TempDir::new().unwrap();
    let (status, out, _) = run(&directory, &["demo", "--scale", "0.02"]);
    assert_eq!(
        (status, out.matches("converged:").count(), out.matches("The answers agree.").count()),
        (0, 5, 5),
        "{out}"
    );
    let (status, out, _) = run(&directory, &["check"]);
    assert_eq!((status, out.matches("intact").count()), (0, 8));
}

#[test]
fn a_database_of_format_1_is_intact() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../engine/tests/format1/database");
    let (status, out, _) = texts(dbo(&directory, &["check"]).output().unwrap());
    assert_eq!((status, out.matches("intact").count()), (0, 7), "{out}");
}

#[test]
fn each_format_tells_an_estimate_from_an_answer() {
    let directory = tpch();
    let query = |arguments: &[&str]| {
        run(&directory, &[&["query", COUNT, "--seed", "1"], arguments].concat())
    };
    let (_, table, summary) = query(&[]);
    assert_eq!(
        table,
        "l_linestatus      n\n────────────  ─────\nF             30126\nO             30049\n"
    );
    assert!(summary.starts_with("Exact in"));
    let (status, table, summary) = query(&["--error", "5%", "--twin"]);
    assert!(
        status == 0 && table.matches('±').count() == 2 && summary.contains("of 2 bounds held"),
        "{table}{summary}"
    );
    assert!(
        query(&["--fraction", "20%", "--format", "csv"])
            .1
            .starts_with("l_linestatus,n,n_low,n_high\n")
    );

    let snapshots = json_lines(&query(&["--format", "json", "--snapshots"]).1);
    let (last, earlier) = snapshots.split_last().unwrap();
    assert!(
        earlier.len() > 5
            && earlier
                .iter()
                .all(|line| line["state"] == "running" && line["bounds"][0][1].is_array())
    );
    assert_eq!(
        (&last["state"], &last["rows"], &last["bounds"]),
        (&json!("exact"), &json!([["F", 30126], ["O", 30049]]), &Value::Null)
    );
}

#[test]
fn json_names_the_engine() {
    let sql = format!(
        "{COUNT}; SELECT n_name FROM nation; WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 3) FROM r; SET exact = on; {COUNT}"
    );
    let lines = json_lines(&run(&tpch(), &["query", &sql, "--format", "json"]).1);
    let engines: Vec<_> = lines.iter().map(|line| &line["engine"]).collect();
    assert_eq!(engines, ["online", "online", "exact", "exact"]);
}

#[cfg(target_os = "linux")]
#[test]
fn threads_start_in_a_small_address_space() {
    let directory = tpch();
    let sql = format!("SELECT sum({}) FROM lineitem", ["l_linenumber"; 1990].join(" + "));
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -v 2000000 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_dbo")]);
    limited.args(["--threads", "64", "query", "--twin", &sql]).env("DBO_DB", directory.path());
    let (status, _, summary) = texts(limited.output().unwrap());
    assert!(status == 0 && summary.contains("The answers agree."), "{summary}");
}

#[test]
fn a_script_is_read_however_it_was_saved() {
    let directory = TempDir::new().unwrap();
    let script = "-- a; comment\r\nSET seed = 5;\r\nSELECT 'é;' AS x;\r\nSELECT 2";
    let utf16: Vec<u8> =
        format!("\u{feff}{script}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [script.into(), format!("\u{feff}{script}").into_bytes(), utf16] {
        let mut child = dbo(directory.path(), &["query", "--format", "json"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        let lines = json_lines(&texts(child.wait_with_output().unwrap()).1);
        let found: Vec<_> = lines
            .iter()
            .map(|line| json!([line["statement"], line["seed"], line["rows"]]))
            .collect();
        assert_eq!(found, [json!([2, 5, [["é;"]]]), json!([3, 5, [[2]]])]);
    }
}

#[test]
fn a_statement_without_an_estimate_says_why() {
    let directory = tpch();
    assert!(
        run(
            &directory,
            &["query", "SELECT sum(r_regionkey) FROM (FROM region LIMIT 2)", "--error", "1%"]
        )
        .2
        .contains("because it has an inner LIMIT")
    );
    assert!(
        run(
            &directory,
            &["query", "EXPLAIN SELECT bit_or(l_linenumber) FROM lineitem WHERE l_tax < 0.05"]
        )
        .1
        .contains("bit_or() has no estimator")
    );
    let plan = run(&directory, &["query", &format!("EXPLAIN {}", dbo_tpch::DEMO_QUERIES[1].1)]).1;
    assert!(
        plan.contains("lineitem (60175 rows): streamed")
            && plan.contains("by its index on o_orderkey"),
        "{plan}"
    );
}

#[test]
fn failures_have_their_exit_status_and_point_at_the_cause() {
    let directory = TempDir::new().unwrap();
    let (status, _, message) = run(&directory, &["query", "SELECT 1;\nSELECT 1 +* 2"]);
    assert!(status == 1 && message.ends_with("  SELECT 1 +* 2\n            ^\n"), "{message}");
    assert!(
        run(&directory, &["query", "SELECT 1; -- old line ends\rSELECT 2"])
            .2
            .contains("carriage return")
    );
    let (status, _, message) = run(&directory, &["query", "--demo", "1"]);
    assert!(status == 1 && message.contains("`dbo tpch`"), "{message}");
    for wrong in [
        ["--error", "5"],
        ["--tpch", "23"],
        ["--threads", "0"],
        ["--memory", "lots"],
        ["--snapshots", "SELECT 1"],
    ] {
        assert_eq!(run(&directory, &[&["query"][..], &wrong].concat()).0, 2, "{wrong:?}");
    }
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let directory = TempDir::new().unwrap();
    for format in ["table", "csv", "json"] {
        let mut child = dbo(directory.path(), &["query", "FROM range(500000)", "--format", format])
            .spawn()
            .unwrap();
        drop(child.stdout.take());
        assert_eq!(
            texts(child.wait_with_output().unwrap()),
            (0, String::new(), String::new()),
            "{format}"
        );
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_prints_the_last_estimate_and_skips_the_rest() {
    let directory = tpch();
    let slow =
        "SELECT count(*) FROM lineitem a, lineitem b WHERE a.l_partkey < b.l_partkey; SELECT 1";
    let mut child =
        dbo(directory.path(), &["query", slow, "--format", "json", "--snapshots"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().unwrap();
    press_ctrl_c(&child);
    let last = &json_lines(&lines.last().unwrap())[0];
    assert_eq!((&last["statement"], &last["state"]), (&json!(1), &json!("stopped")));
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn standard_input_is_loaded_and_changed_by_a_script() {
    let directory = TempDir::new().unwrap();
    let mut load =
        dbo(directory.path(), &["load", "-", "--table", "Sales", "--type", "zip=varchar"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
    load.stdin.take().unwrap().write_all(b"zip;price\n1;3,50\n2;12,25\n").unwrap();
    let (status, _, report) = texts(load.wait_with_output().unwrap());
    assert!(
        status == 0
            && report.contains("Loaded 2 rows from 1 file into sales")
            && report.contains("price  DECIMAL(18,2)"),
        "{report}"
    );
    let script = "DELETE FROM sales WHERE zip = '1'; SELECT sum(price) FROM sales";
    let (status, out, said) = run(&directory, &["query", "--format", "json", script]);
    assert_eq!(
        (status, said.as_str(), &json_lines(&out)[0]["rows"]),
        (0, "Deleted 1 row.\n", &json!([[12.25]]))
    );
}

#[test]
fn a_writer_that_is_killed_at_any_moment_leaves_a_whole_table_and_readers_never_fail() {
    const ROWS: u64 = 30_000;
    let directory = TempDir::new().unwrap();
    let input = TempDir::new().unwrap();
    let path = input.path().join("t.csv");
    std::fs::write(
        &path,
        (0..ROWS).fold("x,text\n".to_owned(), |text, row| text + &format!("{row},row {row}\n")),
    )
    .unwrap();
    let append = ["load", path.to_str().unwrap(), "--append"];
    let copies = || {
        let (_, out, error) =
            run(&directory, &["query", "--format", "json", "SELECT count(*), sum(x) FROM t"]);
        let row = json_lines(&out).first().expect(&error)["rows"][0].clone();
        let copies = row[0].as_u64().unwrap() / ROWS;
        assert_eq!(row, json!([copies * ROWS, copies * ROWS * (ROWS - 1) / 2]));
        copies
    };
    let started = std::time::Instant::now();
    assert_eq!(run(&directory, &append).0, 0);
    let usual_time = started.elapsed();
    let mut before = 1;
    for turn in 0..60 {
        let mut writer = dbo(directory.path(), &append).spawn().unwrap();
        if turn % 4 == 0 {
            copies();
        }
        std::thread::sleep(usual_time * (turn * 7 % 30) / 15);
        writer.kill().unwrap();
        writer.wait().unwrap();
        let after = copies();
        assert!(after == before || after == before + 1);
        before = after;
    }
    assert_eq!(run(&directory, &["check"]).0, 0);
    assert_eq!(run(&directory, &["query", "DROP TABLE t"]).0, 0);
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), ["lock", "manifest"].len());
}

#[test]
fn a_sum_with_no_known_range_has_bounds_only_under_assume_range() {
    let directory = tpch();
    let sql = "SELECT sum(tan(l_extendedprice / 1e6)) FROM lineitem";
    let has_bounds = |more: &[&str]| {
        let usual = ["query", sql, "--fraction", "20%", "--seed", "1", "--format", "json"];
        json_lines(&run(&directory, &[&usual, more].concat()).1)[0]["bounds"][0][0].is_array()
    };
    assert!(!has_bounds(&[]) && has_bounds(&["--assume-range"]));
}
