//! `dbo skyline`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;
use tempfile::TempDir;

use crate::{dbo, json_lines, run};

fn skyline(input: impl AsRef<[u8]>, arguments: &[&str]) -> (i32, String, String) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("input");
    std::fs::write(&path, input).unwrap();
    run(
        &directory,
        &[&["skyline", path.to_str().unwrap(), "--of", "x MIN, y MAX"], arguments].concat(),
    )
}

#[test]
fn each_change_is_printed_as_its_line_arrives() {
    let mut command = dbo("unused".as_ref(), &["skyline", "--of", "x MIN", "--last", "2"]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, mut lines) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    for (line, changes) in [
        ("x,id\r\n1,a\r\n", &[(1, "+", 1, "a")][..]),
        ("2,b\n3,c\n", &[(3, "-", 1, "a"), (3, "+", 2, "b")]),
    ] {
        input.write_all(line.as_bytes()).unwrap();
        for (arrival, change, x, id) in changes {
            let expected = json!({ "last": "2", "arrival": arrival, "change": change, "row": { "x": x, "id": id } });
            assert_eq!(json_lines(&lines.next().unwrap().unwrap()), [expected]);
        }
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn every_way_of_saving_a_stream_gives_the_same() {
    let clean = "t,x,y\n2024-01-01T00:00:00,1.5,9007199254740993\n2024-01-01T00:01:00,1.5,9007199254740992\n2024-01-01T00:02:00,10.25,\n";
    let arguments = ["--last", "3", "--last", "2..2", "--last", "30s", "--by", "t", "--final"];
    let (_, expected, _) = skyline(clean, &arguments);
    let ys: Vec<_> = json_lines(&expected)
        .iter()
        .map(|line| json!([line["rows"][0]["y"], line["rows"][1]]))
        .collect();
    assert_eq!(
        ys,
        [
            json!([9007199254740993u64, null]),
            json!([9007199254740992u64, null]),
            json!([null, null])
        ]
    );

    let objects =
        clean.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>()).map(|cells| {
            format!(
                r#"{{"t":"{}","x":{},"y":{}}}"#,
                cells[0],
                cells[1],
                if cells[2].is_empty() { "null" } else { cells[2] }
            )
        });
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        format!("sep=;\n{}\n", clean.replace(',', ";").replace('.', ",")).into_bytes(),
        format!("\u{feff}{}", clean.replace(',', "\t"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        objects.collect::<Vec<_>>().join("\n").into_bytes(),
    ];
    variants.iter().for_each(|variant| {
        assert_eq!(skyline(variant, &arguments), (0, expected.clone(), String::new()))
    });
}

#[test]
fn a_bad_line_is_named() {
    for (input, problem) in [
        (&b"t,x,y\n1,1,1\n\n2,1\n"[..], "line 4: it has 2 field(s)"),
        (b"t,x,y\n1,1,1\n2,one,1\n", "line 3: x is \"one\""),
        (b"t,x,y\n2,1,1\n1,1,1\n", "line 3: the time goes back"),
        (b"t,x,y\n1,1,1\n2,\"1,1\n", "line 3: a quote is never closed"),
        (b"t,x,y\n1,\xe9,1\n", "line 2: it is not UTF-8"),
        (b"t;x;y\n1;1,234;1\n", "line 2: the mark in 1,234"),
        (b"t,x,y\n1,$9,1\n", "line 2: x is \"$9\", which would be compared as text"),
        (b"t,x,z\n", "line 1: there is no column y"),
        (b"{\"t\":1,\"x\":1,\"y\":1}\n{\"t\":", "line 2: it is not one JSON object"),
    ] {
        let (status, _, message) = skyline(input, &["--last", "5s", "--by", "t"]);
        assert!(status == 1 && message.contains(problem), "{message}");
    }
    assert_eq!(["5s", "0", "9..2", "x"].map(|window| skyline("", &["--last", window]).0), [2; 4]);
}
