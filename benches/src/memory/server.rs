//! The cases that run through `dbo serve`, on the loopback address.

use std::io::{BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::http::Response;
use ureq::{Agent, Body};

use super::Case;
use super::cases::{WIDE_DISTINCT, WRONG_ANSWER};
use super::process::{Dbo, Digest, Measurement, TIMED_OUT};

/// This query runs far longer than its case does.
const CROSS_PRODUCT: &str = "SELECT count(*) FROM lineitem a, lineitem b, nation
    WHERE sin(a.l_extendedprice * b.l_extendedprice + n_nationkey) > 0";
const SMALL_QUERIES: usize = 20;
/// The time in which a heavy statement gets under way.
const HEAD_START: Duration = Duration::from_millis(500);

struct Client {
    agent: Agent,
    /// The address that the server printed, which has the token.
    address: String,
}

impl Client {
    fn url(&self, path: &str) -> String {
        self.address.replace("/?", &format!("/api/{path}?"))
    }

    fn get(&self, path: &str) -> Result<impl Read + use<>> {
        Ok(self.agent.get(self.url(path)).call()?.into_body().into_reader())
    }

    /// Starts a query, which ends if the response is dropped.
    fn start(&self, sql: &str) -> Result<Response<Body>> {
        Ok(self.agent.post(self.url("query")).send(json!({ "sql": sql }).to_string())?)
    }

    fn running(&self) -> Result<u64> {
        let catalog: Value = serde_json::from_reader(BufReader::new(self.get("catalog")?))?;
        catalog["running"].as_u64().context("no count of running queries")
    }
}

fn last_line(response: Response<Body>) -> Result<Value> {
    let lines = BufReader::new(response.into_body().into_reader()).lines();
    let line: Value =
        serde_json::from_str(&lines.collect::<Result<Vec<_>, _>>()?.pop().context("no line")?)?;
    ensure!(line["error"].is_null(), "{}", line["error"]);
    Ok(line)
}

/// Starts a server and watches it, while `work` talks to it and gives the time that counts.
fn serving(
    dbo: Dbo,
    limit_mb: u64,
    work: impl FnOnce(&Client) -> Result<Duration> + Send,
) -> Result<Measurement> {
    let started = Instant::now();
    let (mut process, out) = dbo.start(Some(limit_mb), &["serve", "--port=0"], "")?;
    let outcome = process.watch(|| {
        let address = BufReader::new(out).lines().next().context("the server did not start")??;
        work(&Client { agent: Agent::config_builder().proxy(None).build().into(), address })
    });
    let is_late = started.elapsed() > dbo.timeout;
    let describe = |error| if is_late { TIMED_OUT.to_owned() } else { format!("{error:#}") };
    Ok(Measurement {
        peak_mb: process.peak_mb(),
        time: *outcome.as_ref().unwrap_or(&started.elapsed()),
        problem: outcome.err().map(describe),
    })
}

pub fn all() -> Vec<Case> {
    vec![
        Case::new(
            "server: the slowest of 20 small queries beside a cross product",
            256,
            |data, limit| serving(data.tpch, limit, slowest_small_query),
        )
        .within_ms(50),
        Case::new("server: from a client leaving in planning to rest", 256, |data, limit| {
            serving(data.scratch, limit, time_to_rest)
        })
        .within_ms(500),
        Case::new("server: the download of `SELECT * FROM lineitem`", 64, |data, limit| {
            let sql = "SELECT * FROM lineitem";
            let expected = data.tpch.unlimited(sql)?;
            serving(data.tpch, limit, |client| time_to_download(client, sql, expected))
        }),
    ]
}

fn slowest_small_query(client: &Client) -> Result<Duration> {
    let _heavy = client.start(CROSS_PRODUCT)?;
    std::thread::sleep(HEAD_START);
    let mut slowest = Duration::ZERO;
    for _ in 0..SMALL_QUERIES {
        let started = Instant::now();
        let last = last_line(client.start("SELECT count(*) FROM nation")?)?;
        slowest = slowest.max(started.elapsed());
        ensure!(last["rows"] == json!([[25]]), WRONG_ANSWER);
    }
    ensure!(client.running()? > 0, "the cross product has ended");
    Ok(slowest)
}

fn time_to_rest(client: &Client) -> Result<Duration> {
    // The statement is repeated, so that one is being planned however fast that is.
    let response = client.start(&format!("EXPLAIN {WIDE_DISTINCT};").repeat(1000))?;
    std::thread::sleep(HEAD_START);
    drop(response);
    let left = Instant::now();
    while client.running()? > 0 {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(left.elapsed())
}

fn time_to_download(client: &Client, sql: &str, expected: Digest) -> Result<Duration> {
    let started = Instant::now();
    let response = client.start(sql)?;
    let id = response.headers().get("dbo-query").context("no id")?.to_str()?.to_owned();
    last_line(response)?;
    let csv = client.get(&format!("query/{id}/csv"))?;
    ensure!(Digest::of(csv, u64::MAX)? == expected, WRONG_ANSWER);
    Ok(started.elapsed())
}
