//! Random joins on awkward data, against a plain DataFusion that shares none of our code.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::concat_batches;
use datafusion::prelude::{SessionConfig, SessionContext};
use dbo_engine::{Database, Options, Resources};
use rand::prelude::*;

use crate::support::{Scratch, assert_same_rows, exact, run, run_as_asked, seeded};

/// Name, rows, and the columns to index. `k` has duplicates, NULLs and values that match nothing.
const TABLES: [(&str, usize, &[&str]); 6] = [
    ("big", 40_000, &["k"]),
    ("indexed", 33_000, &["k"]),
    ("plain", 6000, &[]),
    ("small", 300, &[]),
    ("tiny", 7, &["k"]),
    ("void", 0, &[]),
];

fn table(rows: usize, random: &mut StdRng) -> RecordBatch {
    let mut numbers = |limit: i64, null_share: f64| -> Vec<Option<i64>> {
        (0..rows)
            .map(|_| (!random.random_bool(null_share)).then(|| random.random_range(0..limit)))
            .collect()
    };
    fn map<A: Array + FromIterator<Option<T>> + 'static, T>(
        numbers: Vec<Option<i64>>,
        value: impl Fn(i64) -> T,
    ) -> ArrayRef {
        Arc::new(numbers.into_iter().map(|number| number.map(&value)).collect::<A>())
    }
    let cents = numbers(2_000_000, 0.1).into_iter().map(|cents| Some(i128::from(cents? - 500_000)));
    let columns: [(&str, ArrayRef); 11] = [
        ("id", Arc::new(Int64Array::from_iter_values((0..rows as i64).map(|row| row * 2 - 4)))),
        ("k", map::<Int32Array, _>(numbers(12_000, 0.05), |k| k as i32 - 10)),
        ("g", map::<Int64Array, _>(numbers(7, 0.1), |g| g - 2)),
        ("huge", map::<Int64Array, _>(numbers(9000, 0.0), |n| (n - 4000) * 99_999_999_977)),
        (
            "price",
            Arc::new(cents.collect::<Decimal128Array>().with_precision_and_scale(12, 2).unwrap()),
        ),
        ("ratio", map::<Float64Array, _>(numbers(4000, 0.1), |n| (n - 1000) as f64 / 8.0)),
        ("day", map::<Date32Array, _>(numbers(900, 0.0), |day| 18_000 + day as i32)),
        ("due", map::<Date32Array, _>(numbers(900, 0.0), |day| 18_100 + day as i32)),
        ("tag", map::<StringViewArray, _>(numbers(20, 0.1), |n| format!("tag {}", n * 7 % 20))),
        (
            "code",
            map::<StringViewArray, _>(numbers(9000, 0.05), |n| {
                format!("{n}{}", " é".repeat(n as usize % 2 * 340))
            }),
        ),
        ("flag", map::<BooleanArray, _>(numbers(2, 0.2), |n| n == 1)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// In these, `A` stands for one of the inputs and `B` for another.
const JOINS: [&str; 12] = [
    "A.k = B.id",
    "A.k = B.id",
    "A.id = B.id",
    "A.k = B.k",
    "A.id = B.k",
    "A.huge = B.huge",
    "A.code = B.code",
    "A.k + 1 = B.id",
    "A.day = B.due AND A.tag = B.tag",
    "A.k = B.k AND A.g = B.g",
    "A.ratio = B.ratio AND A.flag = B.flag",
    "A.k = B.id AND (A.g < B.g OR B.flag)",
];
const CONDITIONS: [&str; 22] = [
    "A.g > 0",
    "A.g <> 1",
    "A.g IS NULL",
    "A.k IS NOT NULL",
    "A.k % 3 = 0",
    "A.flag",
    "NOT A.flag",
    "A.flag IS NOT TRUE",
    "A.price BETWEEN -100.5 AND 9000",
    "A.ratio < 100",
    "A.day < A.due",
    "A.day >= DATE '2020-01-01' AND A.day < DATE '2020-06-01'",
    "extract(dow FROM A.day) IN (0, 6)",
    "A.tag IN ('tag 3', 'tag 11', 'tag 7', 'none')",
    "A.tag NOT LIKE '%1%'",
    "A.code LIKE '1%'",
    "A.huge > 0",
    "A.id < 400",
    "A.price > B.price",
    "A.tag <> B.tag",
    "(A.g = 1 AND B.tag < 'tag 2' OR A.g = 2 AND B.flag OR A.g > 3 AND B.k < 5000)",
    "(A.g IS NULL OR B.day <> A.due)",
];
const KEYS: [&str; 11] = [
    "A.g",
    "A.tag",
    "A.flag",
    "A.k",
    "A.huge",
    "A.code",
    "A.ratio",
    "extract(year FROM A.day)",
    "substr(A.tag, 1, 5)",
    "coalesce(A.g, B.g)",
    "CASE WHEN A.price > 0 THEN 'up' WHEN B.flag THEN A.tag END",
];
const AGGREGATES: [&str; 13] = [
    "count(*)",
    "count(A.g)",
    "count(A.code)",
    "sum(A.g)",
    "sum(A.price)",
    "sum(A.price * (1 - B.price))",
    "sum(A.k * B.g + 3)",
    "sum(CAST(A.huge AS DECIMAL(20, 0)) * 1000000)",
    "sum(A.ratio * B.g)",
    "avg(A.k)",
    "sum(CASE WHEN A.tag < 'tag 3' THEN B.price WHEN A.flag THEN 1 END)",
    "count(*) FILTER (WHERE A.g > B.g)",
    "sum(A.k) FILTER (WHERE B.code LIKE '%7 %')",
];

fn query(random: &mut StdRng) -> String {
    let inputs = random.random_range(1..=4);
    let pick = |choices: &[&str], a: usize, b: usize, random: &mut StdRng| {
        choices
            .choose(random)
            .unwrap()
            .replace("A.", &format!("t{a}."))
            .replace("B.", &format!("t{b}."))
    };
    let some = |choices: &[&str], least: usize, random: &mut StdRng| -> Vec<String> {
        let any = |_| {
            pick(choices, random.random_range(0..inputs), random.random_range(0..inputs), random)
        };
        let mut chosen: Vec<_> = (0..3).map(any).collect();
        chosen.truncate(random.random_range(least..=least + 2));
        chosen.sort();
        chosen.dedup();
        chosen
    };
    let mut from = format!("{} t0", TABLES[..3].choose(random).unwrap().0);
    for input in 1..inputs {
        let kind = ["JOIN", "JOIN", "LEFT JOIN"].choose(random).unwrap();
        let table =
            TABLES.choose_weighted(random, |table| if table.1 < 10 { 1 } else { 6 }).unwrap().0;
        let mut on = pick(&JOINS, random.random_range(0..input), input, random);
        if table == "tiny" {
            on = pick(&["A.g <= B.g", "A.g = B.g"], 0, input, random);
        } else if random.random_bool(0.3) {
            on += &format!(
                " AND {}",
                pick(&CONDITIONS, input, random.random_range(0..=input), random)
            );
        }
        from += &format!(" {kind} {table} t{input} ON {on}");
    }
    let (keys, conditions) = (some(&KEYS, 0, random), some(&CONDITIONS, 0, random));
    let outputs = keys
        .iter()
        .cloned()
        .chain(some(&AGGREGATES, 1, random))
        .enumerate()
        .map(|(n, expr)| format!("{expr} AS c{n}"));
    let clause = |keyword: &str, parts: &[String], separator: &str| {
        if parts.is_empty() {
            String::new()
        } else {
            format!(" {keyword} {}", parts.join(separator))
        }
    };
    let select = outputs.collect::<Vec<_>>().join(", ");
    format!(
        "SELECT {select} FROM {from}{}{}",
        clause("WHERE", &conditions, " AND "),
        clause("GROUP BY", &keys, ", ")
    )
}

/// Rows, sets and nested queries. In these `T` and `U` stand for tables, `C` for a condition on `t0` and `K` for a key of it.
const SHAPES: [&str; 14] = [
    "SELECT count(*), sum(u.n) FROM T t0 LEFT JOIN (SELECT g, k, count(*) AS n FROM U t0 WHERE C GROUP BY 1, 2) u ON u.g = t0.g AND u.k = t0.k WHERE t0.g = 1",
    "SELECT t0.g, count(*) FROM T t0 WHERE K IN (SELECT K FROM U t0 WHERE id < 40) AND (C) GROUP BY 1",
    "SELECT t0.id, K FROM T t0 WHERE C ORDER BY K DESC, t0.id LIMIT 7",
    "SELECT t0.id, t0.price FROM T t0 ORDER BY t0.ratio, K NULLS FIRST, t0.id LIMIT 300 OFFSET 5",
    "SELECT K FROM T t0 WHERE C INTERSECT SELECT K FROM U t0",
    "SELECT count(*) FROM (SELECT K, t0.g FROM T t0 EXCEPT SELECT K, t0.g FROM U t0 WHERE C)",
    "SELECT x, count(*), sum(price), min(day) FROM (SELECT K AS x, price, day, k FROM T t0 WHERE C UNION ALL SELECT K, price, due, k FROM U t0) u JOIN (SELECT id FROM plain WHERE flag) p ON u.k = p.id GROUP BY 1",
    "SELECT x, avg(price) FROM (SELECT K AS x, price FROM T t0 UNION ALL SELECT K, price FROM U t0 WHERE C) GROUP BY 1",
    "SELECT x, n, rank() OVER (ORDER BY n) FROM (SELECT K AS x, count(*) AS n FROM T t0 GROUP BY 1 UNION ALL SELECT K, count(price) FROM U t0 WHERE C GROUP BY 1)",
    "SELECT a.x, a.n, b.n FROM (SELECT K AS x, count(*) AS n FROM T t0 WHERE C GROUP BY 1) a FULL JOIN (SELECT K AS x, max(k) AS n FROM U t0 GROUP BY 1) b ON a.x = b.x",
    "SELECT count(DISTINCT K), median(t0.price), sum(t0.huge) FROM T t0 WHERE C",
    "SELECT K, count(*) FROM T t0 WHERE t0.k NOT IN (SELECT t0.id FROM U t0 WHERE C) GROUP BY 1",
    "SELECT sum(v) FROM (SELECT (SELECT u.price FROM U u WHERE u.id = t0.k) AS v FROM T t0 WHERE C)",
    "SELECT t0.id FROM T t0 WHERE C QUALIFY row_number() OVER (PARTITION BY K ORDER BY t0.due, t0.id) <= 2",
];

/// The seeds to try. `DBO_RANDOM_ROUNDS=50` makes a long run of them.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("DBO_RANDOM_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

#[test]
fn other_shapes_agree_with_the_twin() {
    let (mut random, database) = (StdRng::seed_from_u64(2), Scratch::new());
    TABLES
        .iter()
        .for_each(|(name, rows, keys)| database.load(name, &table(*rows, &mut random), keys));
    let cramped = Database::open_with(
        database.store().directory(),
        Resources { memory_bytes: 32 << 20, ..Resources::default() },
    )
    .unwrap();
    for seed in seeds(180) {
        let mut pick = |choices: &[&str]| {
            choices.choose(&mut random).unwrap().replace("A.", "t0.").replace("B.", "t0.")
        };
        let (condition, key, [first, second]) = (
            pick(&CONDITIONS),
            pick(&KEYS),
            [(); 2].map(|()| pick(&["big", "big", "indexed", "plain", "small", "void"])),
        );
        let words =
            SHAPES[seed as usize % SHAPES.len()].split_inclusive(|own: char| !own.is_alphabetic());
        let filled = words.map(|word| {
            match (word.split_at(1), word[1..].starts_with(char::is_alphabetic)) {
                (("C", rest), false) => format!("{condition}{rest}"),
                (("K", rest), false) => format!("{key}{rest}"),
                (("T", rest), false) => format!("{first}{rest}"),
                (("U", rest), false) => format!("{second}{rest}"),
                _ => word.to_owned(),
            }
        });
        let (sql, is_cramped) = (filled.collect::<String>(), seed % 5 == 0 && key != "t0.code");
        // Our engine runs only the parts below these.
        let is_exact = ["FULL JOIN", "rank() OVER"].iter().any(|part| sql.contains(part));
        let runner = if is_exact { run } else { run_as_asked };
        let online = runner(
            if is_cramped { &cramped } else { &database },
            &sql,
            &Options { no_index: seed % 7 < 2, ..seeded(seed) },
        );
        assert_same_rows(&online.rows, &run(&database, &sql, &exact()).rows, &sql);
    }
}

#[test]
fn a_sieve_that_comes_after_a_hash_table_leaves_the_filter_in_place() {
    let database = Scratch::new();
    database.load_query("facts", "SELECT value % 50000 AS k FROM range(4000000)");
    database
        .load_query("links", "SELECT value // 2 AS k, value * 7 % 30000 AS id FROM range(100000)");
    database.load_query(
        "names",
        "SELECT value AS id, (value % 1000)::VARCHAR || value AS kind FROM range(100000)",
    );
    let sql = "SELECT count(*) FROM facts JOIN links USING (k) JOIN names USING (id) WHERE kind LIKE '777%777'";
    assert_eq!(crate::support::texts(&run_as_asked(&database, sql, &seeded(1)).rows), [["8000"]]);
}

#[test]
fn large_results_and_many_groups_agree_with_the_twin() {
    let database = Scratch::new();
    database.load_query("t", "SELECT value AS id, value * 7919 % 90001 AS k, 'a rather long name ' || value * 31 % 70001 AS s, nullif(value % 9, 2) * 0.5e0 AS x FROM range(1500000)");
    for sql in [
        "SELECT k, count(*), sum(x), median(x) FROM t GROUP BY k",
        "SELECT s, max(id), avg(x) FROM t GROUP BY s",
        "SELECT s, x FROM t WHERE k < 60000",
    ] {
        assert_same_rows(
            &run_as_asked(&database, sql, &seeded(1)).rows,
            &run(&database, sql, &exact()).rows,
            sql,
        );
    }
}

#[test]
fn both_engines_agree_with_plain_datafusion() {
    let mut random = StdRng::seed_from_u64(1);
    let config =
        SessionConfig::new().set_bool("datafusion.sql_parser.parse_float_as_decimal", true);
    let (database, model) = (Scratch::new(), SessionContext::new_with_config(config));
    for (name, rows, keys) in TABLES {
        let rows = table(rows, &mut random);
        database.load(name, &rows, keys);
        model.register_batch(name, rows).unwrap();
    }
    let cramped = Database::open_with(
        database.store().directory(),
        Resources { memory_bytes: 200_000, ..Resources::default() },
    )
    .unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for seed in seeds(400) {
        let sql = query(&mut random);
        let expected = runtime.block_on(async {
            let frame = model.sql(&sql).await.unwrap();
            let schema = frame.schema().inner().clone();
            let batches = frame.collect().await.unwrap();
            concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches).unwrap()
        });
        // Groups on the long text would not fit.
        let is_cramped = seed % 2 == 0 && !sql.contains(".code AS");
        // Only the exact engine can spill what lies behind an outer join.
        let runner = if is_cramped && sql.contains("LEFT JOIN") { run } else { run_as_asked };
        let online = runner(
            if is_cramped { &cramped } else { &database },
            &sql,
            &Options { no_index: seed % 3 == 0, ..seeded(seed) },
        );
        assert_same_rows(&online.rows, &expected, &sql);
        assert_same_rows(&run(&database, &sql, &exact()).rows, &expected, &sql);
    }
}
