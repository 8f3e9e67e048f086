//! The examples in the docs. A block of SQL must run, and print any block of text that follows it.

use crate::{run, tpch};

#[test]
fn the_sql_in_the_docs_gives_what_they_say() {
    let directory = tpch();
    for name in ["ordered", "groupwise", "skylines"] {
        let page =
            std::fs::read_to_string(format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        let blocks: Vec<_> = page
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.split_once('\n'))
            .collect();
        assert!(blocks.iter().any(|(language, _)| *language == "text"), "{name}");
        for (place, (_, sql)) in
            blocks.iter().enumerate().filter(|(_, (language, _))| *language == "sql")
        {
            let (status, out, messages) = run(&directory, &["query", "--", sql]);
            assert_eq!(status, 0, "{sql}{messages}");
            if let Some(("text", expected)) = blocks.get(place + 1) {
                assert_eq!(out, *expected, "{sql}");
            }
        }
    }
}
