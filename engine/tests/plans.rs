//! What EXPLAIN says of queries on TPC-H, as transcripts in `plans/`.
//!
//! A transcript is a list of blocks with blank lines between them. Each has a query, a line of four dashes,
//! and the plan. With `DBO_WRITE_PLANS=1` the test writes the plans that it finds, to be reviewed in a diff.

use std::fs;

use crate::support::{explain, small_tpch};

const SEPARATOR: &str = "\n----\n";

fn check(name: &str) {
    let path = format!("{}/tests/plans/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    let expected = fs::read_to_string(&path).unwrap();
    let database = small_tpch(2);
    let with_plan = |block: &str| {
        let (sql, _) = block.split_once(SEPARATOR).unwrap_or((block, ""));
        format!("{sql}{SEPARATOR}{}", explain(&database, sql).trim_end())
    };
    let blocks = || expected.trim_end().split("\n\n");
    let found: Vec<_> = blocks().map(with_plan).collect();
    if std::env::var_os("DBO_WRITE_PLANS").is_some() {
        fs::write(&path, found.join("\n\n") + "\n").unwrap();
        return;
    }
    for (found, expected) in found.iter().zip(blocks()) {
        assert!(found == expected, "the plan is\n{found}\n\nand not\n{expected}");
    }
}

#[test]
fn aggregates() {
    check("aggregates");
}

#[test]
fn rows() {
    check("rows");
}

#[test]
fn subqueries() {
    check("subqueries");
}

#[test]
fn groupwise() {
    check("groupwise");
}
