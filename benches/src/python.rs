//! A Python environment of the benchmarks' own, for what they take from PyPI.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A process that answers each line of JSON with one line.
pub struct Peer(pub Child);

impl Peer {
    pub fn ask<T: DeserializeOwned>(&mut self, question: &impl Serialize) -> Result<T> {
        let (input, output) =
            self.0.stdin.as_mut().zip(self.0.stdout.as_mut()).context("no pipe")?;
        writeln!(input, "{}", serde_json::to_string(question)?)?;
        // The peer says nothing more until it is asked again, so dropping the buffer loses nothing.
        let line = BufReader::new(output).lines().next().context("the peer failed")??;
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes the peer's input, which makes it end.
        let _ = self.0.wait();
    }
}

/// The interpreter of an environment under `data`, after `pip install` with these arguments.
pub fn with(data: &Path, packages: &[&str]) -> Result<PathBuf> {
    let environment = data.join("python");
    let python = environment.join("bin/python");
    if !python.exists() {
        succeed(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    }
    succeed(
        Command::new(&python)
            .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"])
            .args(packages),
    )?;
    Ok(python)
}

/// Runs shell `commands` in a `folder`, with the programs of these `packages` on the path.
pub fn run_script(data: &Path, packages: &[&str], commands: &str, folder: &Path) -> Result<()> {
    let programs = std::path::absolute(with(data, packages)?.with_file_name(""))?;
    let script = format!("PATH=\"$0:$PATH\"; exec >&2\n{commands}");
    succeed(Command::new("sh").args(["-ec", &script]).arg(programs).current_dir(folder))
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}
