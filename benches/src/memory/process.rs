//! Running the `dbo` command as a child process, and watching its memory.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub const TIMED_OUT: &str = "killed at the timeout";
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A process with a limit is killed at this much memory, to spare the machine.
const MAX_PEAK_MB: u64 = 3000;
const MAX_MESSAGE_CHARACTERS: usize = 160;

/// The command, on one database.
#[derive(Clone, Copy)]
pub struct Dbo<'a> {
    pub binary: &'a Path,
    pub database: &'a Path,
    pub threads: NonZeroUsize,
    /// A process is killed after this long.
    pub timeout: Duration,
}

pub struct Measurement {
    pub peak_mb: u64,
    pub time: Duration,
    /// A failure of the process, or what is wrong with its answer.
    pub problem: Option<String>,
}

impl Measurement {
    /// Notes a `problem` unless the condition `holds`. An earlier problem is kept, as the likely cause.
    pub fn check(mut self, holds: bool, problem: &str) -> Self {
        if !holds {
            self.problem.get_or_insert_with(|| problem.to_owned());
        }
        self
    }
}

/// A summary of lines of text that does not depend on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest {
    pub lines: u64,
    hash_sum: u64,
}

impl Digest {
    /// Reads up to `max_lines`, and then closes the `text`.
    pub fn of(text: impl Read, max_lines: u64) -> Result<Self> {
        let mut text = BufReader::with_capacity(1 << 16, text);
        let mut digest = Self::default();
        let mut line = Vec::new();
        while digest.lines < max_lines && text.read_until(b'\n', &mut line)? > 0 {
            let mut hasher = DefaultHasher::new();
            line.hash(&mut hasher);
            digest.lines += 1;
            digest.hash_sum = digest.hash_sum.wrapping_add(hasher.finish());
            line.clear();
        }
        Ok(digest)
    }
}

/// A child process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    messages: std::fs::File,
    started: Instant,
    timeout: Duration,
    is_limited: bool,
    peak_mb: u64,
}

impl Dbo<'_> {
    /// Starts the command with `input` as its standard input. Gives its standard output too.
    pub fn start(
        &self,
        limit_mb: Option<u64>,
        arguments: &[&str],
        input: &str,
    ) -> Result<(Process, ChildStdout)> {
        // Files, unlike pipes, never make either side wait.
        let messages = tempfile::tempfile()?;
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        let mut command = Command::new(self.binary);
        command.arg("--db").arg(self.database).arg(format!("--threads={}", self.threads));
        command.args(limit_mb.map(|limit| format!("--memory={limit}MB"))).args(arguments);
        command.stdin(stdin).stdout(Stdio::piped()).stderr(messages.try_clone()?);
        let started = Instant::now();
        let mut child = command.spawn().with_context(|| {
            format!("cannot run {}; build it, or name another with --dbo", self.binary.display())
        })?;
        let out = child.stdout.take().context("no pipe")?;
        let is_limited = limit_mb.is_some();
        Ok((
            Process { child, messages, started, timeout: self.timeout, is_limited, peak_mb: 0 },
            out,
        ))
    }

    /// Runs a script to its end, and digests up to `max_lines` of its CSV.
    pub fn query(
        &self,
        limit_mb: Option<u64>,
        sql: &str,
        max_lines: u64,
    ) -> Result<(Measurement, Digest)> {
        let (mut process, out) = self.start(limit_mb, &["query", "--format=csv"], sql)?;
        let digest = process.watch(|| Digest::of(out, max_lines))?;
        Ok((process.finish(0)?, digest))
    }

    /// Gives the answer of a script that has all the memory it wants.
    pub fn unlimited(&self, sql: &str) -> Result<Digest> {
        match self.query(None, sql, u64::MAX)? {
            (Measurement { problem: Some(problem), .. }, _) => bail!("without a limit, {problem}"),
            (_, digest) => Ok(digest),
        }
    }
}

impl Process {
    /// Polls the process while another thread does `work`, which must end if the process is killed.
    pub fn watch<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let worker = scope.spawn(work);
            while !worker.is_finished() {
                self.poll();
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Sends Ctrl-C, and measures the time from now.
    pub fn interrupt(&mut self) -> Result<()> {
        self.started = Instant::now();
        // The process has not been waited for, so its id is still its own even if it has ended.
        Command::new("sh").arg("-c").arg(format!("kill -INT {}", self.child.id())).status()?;
        Ok(())
    }

    /// Waits for the process to end, with success or with the exit status `expected`.
    pub fn finish(mut self, expected: i32) -> Result<Measurement> {
        let status = loop {
            match self.child.try_wait()? {
                Some(status) => break status,
                None => self.poll(),
            }
        };
        let time = self.started.elapsed();
        let is_fine = status.success() || status.code() == Some(expected);
        let problem = if is_fine { None } else { Some(self.failure(status)?) };
        Ok(Measurement { peak_mb: self.peak_mb, time, problem })
    }

    pub fn peak_mb(&self) -> u64 {
        self.peak_mb
    }

    fn poll(&mut self) {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()));
        let kibibytes = status.unwrap_or_default().lines().find_map(|line| {
            line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse::<u64>().ok()
        });
        self.peak_mb = self.peak_mb.max(kibibytes.unwrap_or(0) * 1024 / 1_000_000);
        if self.started.elapsed() > self.timeout || self.is_limited && self.peak_mb > MAX_PEAK_MB {
            let _ = self.child.kill();
        }
        std::thread::sleep(POLL_INTERVAL);
    }

    fn failure(&mut self, status: ExitStatus) -> Result<String> {
        let mut messages = String::new();
        self.messages.rewind()?;
        self.messages.read_to_string(&mut messages)?;
        Ok(match messages.lines().find(|line| line.starts_with("error")) {
            Some(line) => line.chars().take(MAX_MESSAGE_CHARACTERS).collect(),
            None if self.started.elapsed() > self.timeout => TIMED_OUT.to_owned(),
            None => format!("ended by {status}"),
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
