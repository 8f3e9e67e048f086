//! The peer: the newest DuckDB from PyPI, in an environment and a process of its own.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use arrow::ipc::writer::StreamWriter;
use serde::Deserialize;

use crate::python::{self, Peer};

const SCRIPT: &str = include_str!("../duckdb_peer.py");

pub struct DuckDb {
    process: Peer,
}

#[derive(Deserialize)]
pub struct Answer {
    pub elapsed_ms: f64,
    /// NULL is the empty text.
    pub rows: Vec<Vec<String>>,
}

impl DuckDb {
    /// Installs or upgrades DuckDB under `data`, and loads TPC-H into its own format if need be.
    pub fn start(data: &Path, scale: f64, threads: usize) -> Result<Self> {
        let python = python::with(data, &["--upgrade", "duckdb", "pyarrow"])?;
        let file = data.join(format!("duckdb-{scale}.db"));
        let peer = |file: &Path, arguments: &[&str]| {
            let mut command = Command::new(&python);
            command.args(["-c", SCRIPT]).arg(file).arg(threads.to_string()).args(arguments);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
        };
        if !file.exists() {
            eprintln!("Loading TPC-H at scale {scale} into DuckDB");
            let draft = tempfile::tempdir_in(data)?;
            let draft_file = draft.path().join("draft.db");
            for table in &dbo_tpch::TABLES {
                let mut process = peer(&draft_file, &["load", table.name])?;
                let input = BufWriter::new(process.stdin.take().context("no pipe")?);
                let mut stream = StreamWriter::try_new(input, &table.schema())?;
                table.generate(scale, |batch, _| anyhow::Ok(stream.write(batch)?))?;
                stream.into_inner()?.flush()?;
                ensure!(process.wait()?.success(), "DuckDB could not load {}", table.name);
            }
            std::fs::rename(draft_file, &file)?;
        }
        Ok(Self { process: Peer(peer(&file, &["serve"])?) })
    }

    /// Runs a query, which DuckDB's process times from the SQL text to the last row.
    pub fn query(&mut self, sql: &str) -> Result<Answer> {
        self.process.ask(&sql)
    }
}
