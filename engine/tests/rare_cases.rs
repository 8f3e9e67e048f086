//! Data in which a few rows or their order decide the answer, and counting how bounds fare on it. The tests run these
//! cases on small tables, and `dbo-bench coverage` on a million rows.

use dbo_engine::{Comparison, Database, Options, Resources, Result, Snapshot, State};

pub struct Case {
    pub name: &'static str,
    /// Makes the table `t` from `numbers`. `ROWS` stands for their count.
    table: &'static str,
    sql: &'static str,
    /// The share at which the query stops. Without one, it stops at an error of 5%.
    pub fraction: Option<f64>,
    /// Whether it joins without indexes, in too little memory.
    is_cramped: bool,
    /// Statements that change `t` once it is made.
    changes: &'static [&'static str],
}

/// `u` and `v` are spread evenly between 0 and 1, and have nothing to do with one another.
const NUMBERS: &str = "SELECT value AS id, (value * 104729 % ROWS + 0.5) / ROWS AS u,
    (value * value % 1000003 * 7919 + value + 0.5) % 1000003 / 1000003 AS v FROM range(ROWS)";
/// Every value of `k` is there twice.
const PAIRS: &str = "SELECT value // 2 AS k FROM range(2000)";
const CRAMPED_BYTES_PER_ROW: usize = 16;

const SHOPS: &str = "SELECT 'shop ' || k AS shop, 1000003 * k AS code, 100 * v AS x
    FROM (SELECT CAST(floor(401 / (1 + 400 * u)) AS BIGINT) AS k, v FROM numbers)";
const MONTHS: &str = "SELECT CASE WHEN id < 100 THEN 120 ELSE 100 END + 20 * v AS x,
    to_timestamp_seconds(1704067200 + CASE WHEN id < 100 THEN -1000 * (id + 1) ELSE CAST(u * 31600000 AS BIGINT) END) AS ts
    FROM numbers";
const VISITS: &str = "SELECT id // 5 AS visit, to_timestamp_seconds(1704067200 + id // 5 * 7919 % 2592000 + id % 5 * 60
    + CAST(50 * v AS BIGINT) + CASE WHEN id % 25000 = 4 THEN 400000 ELSE 0 END) AS ts FROM numbers";

const fn case(name: &'static str, table: &'static str, sql: &'static str) -> Case {
    Case { name, table, sql, fraction: None, is_cramped: false, changes: &[] }
}

pub const CASES: [Case; 13] = [
    case("mean over 400 shops, Zipf 2", SHOPS, "SELECT shop, avg(sum(x)) OVER () FROM t GROUP BY shop"),
    case("… known only by codes far apart", SHOPS, "SELECT code, avg(sum(x)) OVER () FROM t GROUP BY code"),
    case(
        "ratio to a first month of 100 rows",
        MONTHS,
        "SELECT month, avg(x) / first_value(avg(x)) OVER (ORDER BY month)
         FROM (SELECT date_trunc('month', ts) AS month, x FROM t) GROUP BY month",
    ),
    case("… the first three months", MONTHS, "SELECT date_trunc('month', ts) AS month, avg(x) FROM t GROUP BY 1 ORDER BY 1 LIMIT 3"),
    case(
        "0.01% of trips last days",
        "SELECT to_timestamp_seconds(start) AS t0,
                to_timestamp_seconds(start + CAST(300 + 600 * v AS BIGINT) + CASE WHEN id % 10000 = 0 THEN 500000 ELSE 0 END) AS t1
         FROM (SELECT *, 1704067200 + CAST(u * 31600000 AS BIGINT) AS start FROM numbers)",
        "SELECT avg(extract(epoch FROM t1 - t0)) FROM t",
    ),
    case(
        "0.01% of a struct's field are huge",
        "SELECT named_struct('amount', CASE WHEN id % 10000 = 0 THEN 100000 ELSE 100 * v END, 'kind', 'sale') AS s FROM numbers",
        "SELECT sum(s.amount) FROM t",
    ),
    case(
        "Pareto lengths, α 1.2",
        "SELECT id || repeat('x', CAST(5 / power(u, 1 / 1.2) AS BIGINT)) AS body FROM numbers",
        "SELECT avg(length(body)) FROM t",
    ),
    case(
        "0.02% of visits stay open for days",
        VISITS,
        "SELECT avg(extract(epoch FROM span)) FROM (SELECT max(ts) - min(ts) AS span FROM t GROUP BY visit)",
    ),
    case(
        "… the mean `lag` gap",
        VISITS,
        "SELECT avg(extract(epoch FROM gap)) FROM (SELECT ts - lag(ts) OVER (PARTITION BY visit ORDER BY ts) AS gap FROM t)",
    ),
    Case {
        fraction: Some(0.05),
        ..case("`max(ceil(x))` up to 59.3", "SELECT CASE WHEN id = 0 THEN 59.3e0 ELSE 58 * u END AS x FROM numbers", "SELECT max(ceil(x)) FROM t")
    },
    Case {
        fraction: Some(0.02),
        ..case(
            "lognormal 90th percentile, fan-out 2",
            "SELECT id % 1000 AS k, exp(2 * sqrt(-2 * ln(u)) * cos(2 * pi() * v)) AS x FROM numbers",
            "SELECT quantile_cont(x, 0.9) FROM t JOIN pairs ON t.k = pairs.k",
        )
    },
    case(
        "median of 49.99% fives",
        "SELECT CASE WHEN id < 0.4999 * ROWS THEN 5 ELSE 1 + id % 4 END AS stars FROM numbers",
        "SELECT median(stars) FROM t",
    ),
    Case {
        fraction: Some(0.7),
        is_cramped: true,
        ..case(
            "self-join, ten keys of 100 rows",
            "SELECT CASE WHEN id < ROWS // 1000 THEN id % 10 ELSE id END AS k FROM numbers WHERE id < 0.6 * ROWS",
            "SELECT count(*) FROM t a JOIN t b ON a.k = b.k",
        )
    },
];

/// A year of rows in time order. `share` is how much of it has passed.
const LOG: &str = "SELECT id, id % 3 AS kind, to_timestamp_seconds(1704067200 + CAST(share * 31600000 AS BIGINT)) AS ts,
        1000 * share * share + 10 * v AS rising,
        10 * v + CASE WHEN share BETWEEN 0.6 AND 0.612 THEN 2000 * u ELSE 0 END AS burst,
        v + CASE WHEN id % 65536 < 8192 THEN 50 ELSE 0 END + 20 * (id % 2) AS periodic
    FROM (SELECT *, id / ROWS AS share FROM numbers) ORDER BY id";
const THINNED: &[&str] = &[
    "DELETE FROM t WHERE id % 7 = 3 AND id > ROWS / 2 OR id BETWEEN 0.2 * ROWS AND 0.3 * ROWS",
    "UPDATE t SET rising = 3 * rising WHERE id % 50 = 1",
];

/// Cases in which the rows of one zone are unlike those of the next.
pub const ZONED_CASES: [Case; 11] = [
    case("a trend", LOG, "SELECT kind, sum(rising) FROM t GROUP BY 1"),
    case(
        "… by month",
        LOG,
        "SELECT month(ts), sum(rising), avg(rising) FROM t WHERE kind > 0 GROUP BY 1",
    ),
    case("… its median", LOG, "SELECT median(rising) FROM t"),
    case("a burst inside one zone", LOG, "SELECT kind, avg(burst) FROM t GROUP BY 1"),
    case("… its rows", LOG, "SELECT count(*) FROM t WHERE burst > 100"),
    case("periods of 2 and 65,536 rows", LOG, "SELECT kind, sum(periodic) FROM t GROUP BY 1"),
    case(
        "a filter that cuts through zones",
        LOG,
        "SELECT kind, count(*), sum(rising) FROM t WHERE ts BETWEEN '2024-03-03' AND '2024-06-20' GROUP BY 1",
    ),
    case(
        "… with the others answered from their records",
        LOG,
        "SELECT sum(burst) FROM t WHERE ts BETWEEN '2024-06-03' AND '2024-08-10'",
    ),
    case(
        "… joined",
        LOG,
        "SELECT sum(rising) FROM t JOIN pairs ON id % 2000 = k WHERE ts > '2024-09-09'",
    ),
    Case {
        changes: THINNED,
        ..case(
            "after deletes and updates",
            LOG,
            "SELECT kind, count(*), sum(rising) FROM t GROUP BY 1",
        )
    },
    Case {
        changes: THINNED,
        ..case(
            "… by quarter",
            LOG,
            "SELECT date_trunc('quarter', ts), avg(burst) FROM t GROUP BY 1",
        )
    },
];

/// What became of a query over many seeds.
#[derive(Debug)]
pub struct Outcome {
    /// The mean share of a run's bounds that held. A row that is wrongly decided counts as a miss, a
    /// run to the exact answer as held, and one without bounds not at all.
    pub held: Option<f64>,
    /// The share of the runs that ended in an estimate with bounds.
    pub bounded: f64,
    /// The mean share of the work that was done.
    pub read: f64,
}

impl Case {
    /// Makes its tables, and opens the database anew with the memory that the case allows.
    pub fn load(&self, database: &Database, rows: usize) -> Result<Database> {
        let table = format!("WITH numbers AS ({NUMBERS}) {}", self.table)
            .replace("ROWS", &rows.to_string());
        for (name, sql) in [("t", table.as_str()), ("pairs", PAIRS)] {
            let options = Options { seed: Some(1), ..Options::default() };
            database
                .query(&format!("CREATE OR REPLACE TABLE {name} AS {sql}"), &options)?
                .finish()?;
        }
        if self.table == VISITS {
            database.query("CREATE INDEX visits ON t (visit)", &Options::default())?.finish()?;
        }
        for change in self.changes {
            let options = Options { seed: Some(1), ..Options::default() };
            database.query(&change.replace("ROWS", &rows.to_string()), &options)?.finish()?;
        }
        let usual = database.resources();
        let memory_bytes =
            if self.is_cramped { CRAMPED_BYTES_PER_ROW * rows } else { usual.memory_bytes };
        Database::open_with(database.store().directory(), Resources { memory_bytes, ..usual })
    }

    /// Each run stops at the `fraction`, or else at an error of 5%.
    pub fn run(&self, database: &Database, fraction: Option<f64>, seeds: u64) -> Result<Outcome> {
        let truth =
            database.query(self.sql, &Options { exact: true, ..Options::default() })?.finish()?;
        let rule = Options {
            fraction,
            error: fraction.is_none().then_some(0.05),
            no_index: self.is_cramped,
            ..Options::default()
        };
        let (mut shares, mut bounded, mut read) = (Vec::new(), 0.0, 0.0);
        for seed in 0..seeds {
            let last = database
                .query(self.sql, &Options { seed: Some(seed), ..rule.clone() })?
                .finish()?;
            let comparison = Comparison::new(&last, &truth)?;
            let (held, cells) = comparison.coverage();
            let judged = cells + wrongly_decided(&last, &comparison);
            shares.extend((judged > 0).then(|| held as f64 / judged as f64));
            bounded += f64::from(last.state == State::Stopped && cells > 0);
            read += last.progress;
        }
        Ok(Outcome {
            held: (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64),
            bounded: bounded / seeds as f64,
            read: read / seeds as f64,
        })
    }
}

/// The rows that are not in the exact answer, and yet are not marked as undecided.
fn wrongly_decided(estimate: &Snapshot, comparison: &Comparison) -> usize {
    let is_right = |row: &usize| {
        estimate.undecided.contains(row) || comparison.cells.iter().any(|cell| cell.row == *row)
    };
    (0..estimate.rows.num_rows()).filter(|row| !is_right(row)).count()
}

impl Outcome {
    pub fn is_covered(&self) -> bool {
        self.held.is_none_or(|held| held >= 0.93)
    }
}
