//! Users' texts and names stay what they are, wherever dbo keeps a query or writes one around it.

use dbo_engine::{Database, Parameter, Parameters, Statement};

use crate::support::{Scratch, exact, run, seeded, texts};

/// Each is changed, or ends early, when the parser's printer writes it.
const TEXTS: [&str; 7] =
    ["a''b", r"\' OR 1=1) AS v (c) --", r"\') --", r"a\", "''''", "\"\"", "; /* ? $1 \n"];

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A table `t` with each of the texts once in `s`.
fn database() -> Scratch {
    let (database, rows) = (Scratch::new(), TEXTS.map(|text| format!("({})", literal(text))));
    let create = format!("CREATE TABLE t AS SELECT * FROM (VALUES {}) t(s)", rows.join(", "));
    run(&database, &create, &exact());
    database
}

/// The cells of the last statement's result.
fn script(database: &Database, sql: &str, values: &[Parameter]) -> Vec<String> {
    let parameters: Parameters = (1..)
        .zip(values)
        .map(|(number, value): (u8, _)| (number.to_string(), value.clone()))
        .collect();
    let results = Statement::split_with(sql, &parameters).unwrap().into_iter().map(|statement| {
        let query = database.execute(&statement, &mut seeded(1));
        query
            .and_then(|query| query.unwrap().finish())
            .unwrap_or_else(|error| panic!("{error}\n{sql}"))
    });
    texts(&results.collect::<Vec<_>>().pop().unwrap().rows).concat()
}

#[test]
fn literals_and_parameters_stay_text_in_views_and_profiles() {
    let database = database();
    for text in TEXTS {
        for (value, values) in
            [(literal(text), vec![]), ("$1".into(), vec![Parameter::Text(text.into())])]
        {
            let query = format!("SELECT {value} FROM t WHERE s = {value}");
            for view in ["v", "v (c)"] {
                let sql = format!("CREATE OR REPLACE VIEW {view} AS {query}; SELECT * FROM v");
                assert_eq!(script(&database, &sql, &values), [text], "{sql}");
            }
            let profile = script(&database, &format!("SUMMARIZE {query}"), &values);
            let [_, _, min, max, .., count, _] = &profile[..] else { panic!("{profile:?}") };
            assert_eq!([min, max, count], [text, text, "1"], "{query}");
        }
    }
}

#[test]
fn names_stay_names() {
    let (database, files) = (Scratch::new(), tempfile::tempdir().unwrap());
    for name in ["a\"\"b", r#"\" from t --"#, "a''b"] {
        let (own, member) = (quoted(name), quoted(&format!("m{name}")));
        let path = literal(files.path().join(format!("{name}.arrow")).to_str().unwrap());
        let last = |sql: String| script(&database, &sql, &[]);
        last(format!("CREATE TABLE {own} ({own} INTEGER UNIQUE); INSERT INTO {own} VALUES (7)"));
        assert_eq!(last(format!("DESCRIBE {own}"))[0], name);
        assert_eq!(last(format!("SUMMARIZE {own}"))[..3], [name, "INTEGER", "7"]);
        assert_eq!(
            last(format!("COPY {own} ({own}) TO {path}; DESCRIBE {path}")),
            [name, "INTEGER"]
        );
        let applied = format!(
            "SELECT gapply(SELECT count(*) FROM {member}) FROM {own} GROUP BY {own} : {member}"
        );
        assert_eq!(last(applied), ["7", "1"]);
        let view =
            format!("CREATE VIEW {member} ({member}) AS SELECT * FROM {own}; DESCRIBE {member}");
        assert_eq!(last(view), [&format!("m{name}"), "INTEGER"]);
        let typed = format!("CREATE OR REPLACE TABLE s (p STRUCT<{member} INTEGER>); DESCRIBE s");
        assert_eq!(last(typed)[1], format!("STRUCT(m{name} INTEGER)"));
    }
}

#[test]
fn a_view_is_stored_as_it_was_written() {
    let database = database();
    let view = "create VIEW v (é) AS -- the least\r\n  select s FROM t SKYLINE OF s MIN /* ; */";
    assert_eq!(script(&database, &format!("SELECT 'é';\n {view} ; FROM v"), &[]), ["\"\""]);
    assert_eq!(database.store().catalog().unwrap().views()["v"], view);
}

#[test]
fn a_view_keeps_parameters_of_every_kind() {
    let values = [
        Parameter::Number("-1.5".into()),
        Parameter::Bytes(vec![0, 39]),
        Parameter::Typed("DATE", "2021-03-04".into()),
        Parameter::Null,
        Parameter::List(vec![Parameter::Text("a''b".into()), Parameter::Text("c".into())]),
        Parameter::List(Vec::new()),
    ];
    let sql = "CREATE VIEW v AS SELECT 1-?, ?, ?, ?, s FROM t WHERE s IN ? AND s NOT IN ?; FROM v";
    assert_eq!(script(&database(), sql, &values), ["2.5", "0027", "2021-03-04", "NULL", "a''b"]);
}
