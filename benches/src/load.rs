//! Loading `lineitem` from a file into each engine's own format, durably.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use dbo_engine::{Database, Handle, Load};

use crate::duckdb::DuckDb;
use crate::speed::median;

pub fn run(tpch: &Database, data: &Path, scale: f64, runs: usize) -> Result<()> {
    let mut peer = DuckDb::start(data, scale, tpch.resources().threads.get())?;
    let version = peer.query("SELECT version()")?.rows.concat().concat();
    println!("lineitem at scale {scale}, DuckDB {version}, median of {runs} loads");
    println!("file     DuckDB s   dbo s   ratio  DuckDB MB  dbo MB");
    for format in ["parquet", "csv"] {
        let scratch = tempfile::tempdir_in(data)?;
        let file = scratch.path().join(format!("lineitem.{format}"));
        let theirs = scratch.path().join("duck.db");
        let ours = scratch.path().join("dbo");
        let [file_text, theirs_text] = [&file, &theirs]
            .map(|path| format!("'{}'", path.display().to_string().replace('\'', "''")));
        peer.query(&format!("COPY lineitem TO {file_text}"))?;
        // DuckDB's figures come first in each pair.
        let mut times = [Vec::new(), Vec::new()];
        let mut bytes = [0, 0];
        for _ in 0..runs {
            let load = format!(
                "ATTACH {theirs_text} AS other; CREATE TABLE other.t AS FROM {file_text}; CHECKPOINT other; SELECT count(*) FROM other.t"
            );
            let answer = peer.query(&load)?;
            peer.query("DETACH other")?;
            times[0].push(answer.elapsed_ms / 1e3);
            bytes[0] = theirs.metadata()?.len();
            std::fs::remove_file(&theirs)?;

            let started = Instant::now();
            let load = Load { paths: vec![file.clone()], ..Load::default() };
            let table = Database::open_with(&ours, tpch.resources())?
                .load(&load, &Handle::default())?
                .table;
            times[1].push(started.elapsed().as_secs_f64());
            bytes[1] = table.bytes();
            ensure!(
                answer.rows[0][0] == table.rows().to_string(),
                "the engines loaded different numbers of rows"
            );
            std::fs::remove_dir_all(&ours)?;
        }
        let [theirs, ours] = times.map(median);
        let [their_mb, our_mb] = bytes.map(|bytes| bytes / 1_000_000);
        println!(
            "{format:8} {theirs:8.2} {ours:7.2} {:6.1}x {their_mb:10} {our_mb:7}",
            theirs / ours
        );
    }
    Ok(())
}
