//! The HTTP API, on a server of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use dbo_engine::storage::LoadOptions;
use dbo_engine::{Database, Resources};
use dbo_server::{DEFAULT_DISK_BYTES, Server};
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

/// This query has estimates, and would take minutes.
const ENDLESS: &str = "SELECT avg(a.l_tax * b.l_tax) FROM lineitem a, lineitem b WHERE sin(a.l_quantity * b.l_extendedprice) > 0";

struct Site {
    host: String,
    token: String,
    directory: TempDir,
}

impl Site {
    fn new(allows_changes: bool) -> Self {
        Self::with(allows_changes, Resources::default(), DEFAULT_DISK_BYTES)
    }

    fn with(allows_changes: bool, resources: Resources, disk_bytes: u64) -> Self {
        let directory = TempDir::new().unwrap();
        let database = Database::open_with(directory.path().join("db"), resources).unwrap();
        dbo_tpch::load(database.store(), 0.02, LoadOptions::default()).unwrap();
        let database = if allows_changes { database } else { database.confined() };
        let server = Server::bind(database, 0).unwrap().with_disk_limit(disk_bytes);
        let address = server.address().unwrap();
        let (host, token) =
            address.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        std::thread::spawn(|| server.run());
        Self { host: host.into(), token: token.into(), directory }
    }

    /// Sends a POST, or without a body a GET.
    fn ask(&self, path: &str, body: Option<Value>) -> Response<Body> {
        let request = Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!("http://{}{path}", self.host))
            .header("Authorization", format!("Bearer {}", self.token));
        let agent: Agent =
            Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        match body {
            Some(body) => agent.run(request.body(body.to_string()).unwrap()),
            None => agent.run(request.body(()).unwrap()),
        }
        .unwrap()
    }

    /// Starts a query, and gives its path and its lines.
    fn start(&self, request: Value) -> (String, impl Iterator<Item = Value> + use<>) {
        let response = self.ask("/api/query", Some(request));
        (
            format!("/api/query/{}", response.headers()["dbo-query"].to_str().unwrap()),
            lines(response),
        )
    }

    fn last(&self, sql: &str) -> Value {
        self.start(json!({ "sql": sql })).1.last().unwrap()
    }

    fn catalog(&self) -> Value {
        lines(self.ask("/api/catalog", None)).next().unwrap()
    }

    fn page(&self, path: &str, rows: Value) -> Value {
        lines(self.ask(&format!("{path}/rows"), Some(rows))).next().unwrap()
    }

    fn wait_until_idle(&self) {
        let is_idle = |_| {
            std::thread::sleep(Duration::from_millis(20));
            self.catalog()["running"] == 0
        };
        assert!((0..1500).any(is_idle));
    }

    fn status_of(&self, path: &str, headers: &str) -> String {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        BufReader::new(stream).lines().next().unwrap().unwrap()[9..12].to_owned()
    }
}

fn lines(response: Response<Body>) -> impl Iterator<Item = Value> {
    BufReader::new(response.into_body().into_reader())
        .lines()
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

#[test]
fn estimates_stream_and_the_answer_is_paged() {
    let site = Site::new(false);
    let sql = "SELECT l_shipmode, count(*) AS n FROM lineitem GROUP BY 1 ORDER BY 1";
    let (path, lines_of_query) = site.start(json!({ "sql": sql, "options": { "error": "5%", "twin": true, "seed": 1 }, "rows": { "limit": 2 } }));
    let all: Vec<_> = lines_of_query.collect();
    let [first, .., stopped, compared] = &all[..] else { panic!("{all:?}") };
    assert_eq!(
        (&first["state"], &stopped["state"], &stopped["twin"]),
        (&json!("running"), &json!("stopped"), &Value::Null)
    );
    assert_eq!(
        (&compared["page"]["row_count"], compared["rows"].as_array().unwrap().len()),
        (&json!(7), 2)
    );
    assert_eq!(compared["page"]["truths"][1][1].as_f64(), compared["twin"]["rows"][1][1].as_f64());

    let page = site.page(&path, json!({ "offset": 4, "step": 2 }));
    assert_eq!(
        [&page["rows"][0][0], &page["rows"][1][0], &page["rows"][2]],
        [&json!("REG AIR"), &json!("TRUCK"), &Value::Null]
    );
    let csv = site.ask(&format!("{path}/csv"), None).into_body().read_to_string().unwrap();
    assert!(
        csv.starts_with("l_shipmode,n,n_low,n_high\nAIR,") && csv.lines().count() == 8,
        "{csv}"
    );
    let error = site.last("SELECT 1;\nSELECT nothing FROM nation");
    assert_eq!((&error["line"], &error["column"]), (&json!(2), &json!(8)));
}

#[test]
fn every_example_runs() {
    let site = Site::new(false);
    for example in site.catalog()["examples"].as_array().unwrap() {
        let last = site.last(example["sql"].as_str().unwrap());
        assert_eq!(last["state"], "exact", "{example} {last}");
    }
}

#[test]
fn stopping_or_leaving_ends_the_work() {
    let site = Site::new(false);
    let (path, mut lines) = site.start(json!({ "sql": ENDLESS }));
    assert_eq!(lines.next().unwrap()["state"], "running");
    site.ask(&format!("{path}/stop"), Some(json!({})));
    assert_eq!(lines.last().unwrap()["state"], "stopped");

    let start = |exact: bool| {
        site.ask("/api/query", Some(json!({ "sql": ENDLESS, "options": { "exact": exact } })))
    };
    let responses: Vec<_> = (0..9).map(|number| start(number == 7)).collect();
    assert_eq!([7, 8].map(|number| responses[number].status().as_u16()), [200, 429]);
    drop(responses);
    site.wait_until_idle();
}

#[test]
fn only_the_page_with_its_token_is_served() {
    let site = Site::new(false);
    let own = format!("Host: {}", site.host);
    let with_token = format!("/api/catalog?token={}", site.token);
    assert_eq!(
        site.status_of(&with_token, &format!("{own}\r\nOrigin: http://{}", site.host)),
        "200"
    );
    assert_eq!(
        ["/api/catalog", "/api/catalog?token=0", "/../Cargo.toml"]
            .map(|path| site.status_of(path, &own)),
        ["401", "401", "404"]
    );
    for headers in [
        "Host: 127.0.0.1.example".to_owned(),
        format!("{own}\r\nOrigin: http://127.0.0.1:1"),
        format!("{own}\r\nOrigin: null"),
    ] {
        assert_eq!(site.status_of(&with_token, &headers), "403", "{headers}");
    }
    for request in [
        json!({}),
        json!({ "sql": "", "options": { "error": "lots" } }),
        json!({ "sql": "", "rows": { "limit": 10_001 } }),
    ] {
        assert_eq!(site.ask("/api/query", Some(request)).status(), 400);
    }
    assert_eq!(site.ask("/api/query", Some(json!({ "sql": " ".repeat(4 << 20) }))).status(), 413);
}

#[test]
fn changes_and_files_need_permission() {
    for allows_changes in [false, true] {
        let site = Site::new(allows_changes);
        let [input, output] = ["in.csv", "out.csv"].map(|name| site.directory.path().join(name));
        std::fs::write(&input, "a\n1\n").unwrap();
        let (input, written) = (input.display(), output.display());
        for sql in [
            format!("SELECT (SELECT max(a) FROM read_csv('{input}'))"),
            format!("DESCRIBE '{input}'"),
            format!("SUMMARIZE SELECT * FROM '{input}'"),
            format!("COPY nation TO '{written}'"),
            "DROP TABLE region".into(),
        ] {
            let last = site.last(&sql);
            let is_refused =
                last["error"].as_str().is_some_and(|error| error.contains("--allow-changes"));
            assert!(
                if allows_changes { last["state"] == "exact" } else { is_refused },
                "{sql} {last}"
            );
        }
        assert_eq!(output.exists(), allows_changes);
    }
}

#[test]
fn a_read_only_request_writes_nothing_though_changes_are_allowed() {
    let site = Site::new(true);
    let output = site.directory.path().join("out.csv");
    for change in ["DROP TABLE region".into(), format!("COPY nation TO '{}'", output.display())] {
        let request = json!({ "sql": format!("SELECT 1; {change}"), "read_only": true });
        let [answer, refusal] = &site.start(request).1.collect::<Vec<_>>()[..] else { panic!() };
        assert_eq!(answer["rows"], json!([[1]]));
        assert!(refusal["error"].as_str().unwrap().contains("read-only"), "{refusal}");
    }
    assert_eq!(site.last("SELECT count(*) FROM region")["rows"], json!([[5]]));
    assert!(!output.exists());
}

/// This query has 100,000 rows, which take 40 MB.
const LARGE: &str = "SELECT i, lpad(i::VARCHAR, 400, '.') AS s FROM (SELECT rowid AS i FROM lineitem WHERE rowid < 100000) ORDER BY i";

fn large_row(row: usize) -> Value {
    json!([row, format!("{row:.>400}")])
}

#[test]
fn an_answer_larger_than_the_memory_limit_is_paged_and_downloaded() {
    let resources = Resources { memory_bytes: 32_000_000, ..Resources::default() };
    let site = Site::with(false, resources, DEFAULT_DISK_BYTES);
    let (path, lines) = site.start(json!({ "sql": LARGE }));
    let last = lines.last().unwrap();
    assert_eq!((&last["state"], &last["page"]["row_count"]), (&json!("exact"), &json!(100_000)));
    assert_eq!(last["rows"], Value::from_iter((0..100).map(large_row)));
    assert!(last["page"]["summary"][0].as_str().unwrap().contains("100,000 rows"));

    for (offset, step) in [(99_990, 1), (5, 997), (100_000, 1)] {
        let page = site.page(&path, json!({ "offset": offset, "step": step, "limit": 200 }));
        assert_eq!(page["rows"], Value::from_iter((offset..100_000).step_by(step).map(large_row)));
    }
    let csv = BufReader::new(site.ask(&format!("{path}/csv"), None).into_body().into_reader());
    let expected = (0..100_000).map(|row| format!("{row},{row:.>400}"));
    assert!(csv.lines().map(Result::unwrap).eq(["i,s".to_owned()].into_iter().chain(expected)));
}

#[test]
fn large_answers_share_the_disk_limit() {
    let site = Site::with(false, Resources::default(), 60_000_000);
    let [first, second] = [(); 2].map(|()| {
        let (path, lines) = site.start(json!({ "sql": LARGE }));
        assert_eq!(lines.last().unwrap()["state"], "exact");
        path
    });
    assert_eq!(site.ask(&first, None).status(), 404);
    assert_eq!(site.page(&second, json!({ "limit": 1 }))["rows"][0], large_row(0));

    let refusal = site.last("SELECT a.l_comment, b.l_tax FROM lineitem a, lineitem b");
    assert!(refusal["error"].as_str().unwrap().contains("--disk"), "{refusal}");
    // The failed answer has given its space back.
    assert_eq!(site.last(LARGE)["state"], "exact");
}

#[test]
fn a_large_answer_that_is_stopped_keeps_its_rows_so_far() {
    let site = Site::new(false);
    let sql = "SELECT repeat(a.l_comment, 10), b.l_tax FROM lineitem a, lineitem b";
    let (path, mut lines) = site.start(json!({ "sql": sql }));
    let row_count = |line: &Value| line["page"]["row_count"].as_u64().unwrap();
    let so_far = lines.find(|line| row_count(line) > 100_000).unwrap();
    assert_eq!(so_far["state"], "running");
    site.ask(&format!("{path}/stop"), Some(json!({})));
    let last = lines.last().unwrap();
    assert_eq!((&last["state"], &last["rows"]), (&json!("stopped"), &so_far["rows"]));
    let end = site.page(&path, json!({ "offset": row_count(&last) - 1 }));
    assert_eq!(end["rows"].as_array().unwrap().len(), 1);
}

#[test]
fn a_small_query_is_answered_while_a_cross_product_runs() {
    let site = Site::new(false);
    for exact in [false, true] {
        let (path, heavy) = site.start(json!({ "sql": ENDLESS, "options": { "exact": exact } }));
        for _ in 0..10 {
            std::thread::sleep(Duration::from_millis(20));
            assert_eq!(site.last("SELECT count(*) FROM nation")["rows"], json!([[25]]));
        }
        assert_eq!(lines(site.ask(&path, None)).next().unwrap()["running"], true);
        drop(heavy);
        site.wait_until_idle();
    }
}

#[test]
fn a_stop_reaches_a_statement_that_is_still_being_bound() {
    let site = Site::new(false);
    // The wrong name is found only at the end of binding, which a stop must not wait for.
    let columns = (0..2000).map(|column| format!("n_nationkey + {column} AS c{column}"));
    let wide = format!("SELECT {} FROM nation", Vec::from_iter(columns).join(", "));
    let sql = format!("{} UNION ALL SELECT nothing", vec![wide; 60].join(" UNION ALL "));
    let (path, lines) = site.start(json!({ "sql": sql }));
    site.ask(&format!("{path}/stop"), Some(json!({})));
    let last = lines.last().unwrap();
    assert!(last["error"].as_str().unwrap().contains("cancelled"), "{last}");
}
