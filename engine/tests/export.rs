//! CSV and JSON.

use dbo_engine::export::{write_csv, write_json};
use dbo_engine::{Options, Snapshot};
use serde_json::{Value, json};

use crate::support::{Scratch, run, seeded, small_tpch};

fn csv(snapshot: &Snapshot, with_bounds: bool) -> String {
    let mut bytes = Vec::new();
    write_csv(&mut bytes, snapshot, with_bounds).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn json_line(snapshot: &Snapshot) -> String {
    let mut bytes = Vec::new();
    write_json(&mut bytes, 1, snapshot, None).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn an_estimate_never_passes_for_exact() {
    let (database, sql) =
        (small_tpch(1), "SELECT l_linestatus AS s, count(*) AS n FROM lineitem GROUP BY 1");
    let estimate = run(&database, sql, &Options { fraction: Some(0.1), ..seeded(1) });
    let (value, bounds) =
        (estimate.numbers(1).unwrap().value(0), estimate.cell_bounds(0, 1).unwrap());
    assert!(
        csv(&estimate, false).starts_with(&format!(
            "s,n,n_low,n_high\nF,{value},{:?},{:?}\n",
            bounds.low, bounds.high
        ))
    );
    let line: Value = serde_json::from_str(&json_line(&estimate)).unwrap();
    assert_eq!((&line["state"], &line["bounds"][0][0]), (&json!("stopped"), &Value::Null));
    assert!((line["bounds"][0][1][0].as_f64().unwrap() - bounds.low).abs() < 1e-6);

    let answer = run(&database, sql, &seeded(1));
    assert_eq!(csv(&answer, false), "s,n\nF,299856\nO,300716\n");
    assert_eq!(
        csv(&answer, true),
        "s,n,n_low,n_high\nF,299856,299856,299856\nO,300716,300716,300716\n"
    );
    assert!(json_line(&answer).contains(r#""rows":[["F",299856],["O",300716]],"bounds":null"#));
}

#[test]
fn json_keeps_every_digit_and_stays_valid() {
    let sql = r#"SELECT 12345678901234567890123.45, 1 / 0, 1e300, DATE '2024-02-29', TIMESTAMP '2024-02-29 10:15:00',
                        'say "hi"', NULL, true, [1, NULL], {'a': 'b'}"#;
    let expected = r#""rows":[[12345678901234567890123.45,"inf",1e300,"2024-02-29","2024-02-29T10:15:00","say \"hi\"",null,true,[1,null],{"a":"b"}]]"#;
    let line = json_line(&run(&Scratch::new(), sql, &seeded(1)));
    assert!(line.contains(expected), "{line}");
}

#[test]
fn text_stays_text_in_a_spreadsheet() {
    let sql = r#"SELECT '=1+1' AS "@a", '-5' AS b, -5 AS c, 'x,"y"' AS d, [1, 2] AS e"#;
    assert_eq!(
        csv(&run(&Scratch::new(), sql, &seeded(1)), false),
        "'@a,b,c,d,e\n'=1+1,-5,-5,\"x,\"\"y\"\"\",\"[1, 2]\"\n"
    );
}
