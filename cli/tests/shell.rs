//! The shell, on a pseudo-terminal.

use rexpect::session::{Options, PtySession, spawn_with_options};
use tempfile::TempDir;

use crate::tpch;

fn shell(directory: &TempDir) -> PtySession {
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "stty cols 60 rows 24 && exec \"$0\"", env!("CARGO_BIN_EXE_dbo")]);
    command.env("DBO_DB", directory.path()).env("DBO_HISTORY", directory.path().join("history"));
    command.env("TERM", "xterm").env("NO_COLOR", "1");
    let mut shell = spawn_with_options(command, Options::new().timeout_ms(Some(30_000))).unwrap();
    shell.exp_string("dbo> ").unwrap();
    shell
}

/// Types the `keys`, and gives all that is printed up to the `wanted` text. Then it waits for the prompt.
fn answer(shell: &mut PtySession, keys: &str, wanted: &str) -> String {
    shell.send(keys).and_then(|_| shell.flush()).unwrap();
    let before = shell.exp_string(wanted).unwrap();
    shell.exp_string("dbo> ").unwrap();
    // rexpect gives each byte as a character.
    String::from_utf8(before.chars().map(|byte| byte as u8).collect()).unwrap()
}

#[test]
fn it_edits_completes_and_remembers() {
    let directory = tpch();
    let mut first = shell(&directory);
    answer(&mut first, "SELECT ';\r' AS s FROM nat\t WHERE n_regionk\t = 1;\r", "5 rows");
    answer(&mut first, "SELECT nothing;\r", "No field named nothing");
    answer(&mut first, ".forma\t csv\r", "\n");
    answer(&mut first, "SELECT 1 AS a, 2 AS b;\r", "a,b\r\n1,2");
    answer(&mut first, "SELECT 31;\rSELECT 4 * 8;\r", "\n32");
    answer(&mut first, "\x1b[200~.timer off\nSELECT 11 * 3;\n.timer on\x1b[201~\r", "\n33");
    answer(&mut first, "SELECT 1 AS a, 2 AS b;\r", "a,b");
    first.send_control('d').unwrap();
    first.exp_eof().unwrap();

    let mut second = shell(&directory);
    answer(&mut second, "\x1b[A\r", "1  2");
    let wide = answer(&mut second, "SELECT repeat('表', 90) AS text, 12345 AS n;\r", "Exact in");
    let row = wide.lines().rfind(|line| line.contains('…')).unwrap();
    assert!(row.ends_with("12345") && console::measure_text_width(row) <= 60, "{wide}");
}

#[test]
fn ctrl_c_keeps_the_estimate_and_the_shell() {
    let directory = tpch();
    let mut shell = shell(&directory);
    shell.send_line("SELECT avg(a.l_tax) FROM lineitem a, lineitem b WHERE sin(a.l_tax * b.l_extendedprice) > 0;").unwrap();
    // Wait for the plot, which is bars between two errors.
    shell.exp_regex(r"\d% [^ -~]{9,} ..\d").unwrap();
    answer(&mut shell, "\x03", "Estimate after");
    answer(&mut shell, "SELECT 1; SELECT 6 * 7;\r", "42");
}

#[test]
fn a_terminal_shows_the_first_rows_of_a_large_result_and_counts_the_rest() {
    let directory = tpch();
    let mut shell = shell(&directory);
    let sql = "SELECT i, repeat('x', 400) AS s FROM range(100000) t(i) ORDER BY i;\r";
    let shown = answer(&mut shell, sql, "100,000 rows.");
    let (table, _) = shown.rsplit_once("… and 99,800 more rows; the csv").unwrap();
    let numbers = table.lines().rev().take(200).map(|line| line.split_whitespace().next().unwrap());
    assert!(numbers.eq((0..200).rev().map(|i| i.to_string())), "{table}");
}
