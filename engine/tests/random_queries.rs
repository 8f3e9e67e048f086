//! Random joins on awkward data, against a plain DataFusion that shares none of our code.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::concat_batches;
use datafusion::prelude::{SessionConfig, SessionContext};
use dbo_engine::{Database, Options, Resources};
use rand::prelude::*;

use crate::support::{Scratch, assert_same_rows, exact, run, seeded};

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
    for seed in 0..400 {
        let sql = query(&mut random);
        let expected = runtime.block_on(async {
            let frame = model.sql(&sql).await.unwrap();
            let schema = frame.schema().inner().clone();
            let batches = frame.collect().await.unwrap();
            concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches).unwrap()
        });
        // Groups on the long text would not fit.
        let is_cramped = seed % 2 == 0 && !sql.contains(".code AS");
        let online = run(
            if is_cramped { &cramped } else { &database },
            &sql,
            &Options { no_index: seed % 3 == 0, ..seeded(seed) },
        );
        assert!(online.notes.is_empty(), "{:?}\n{sql}", online.notes);
        assert_same_rows(&online.rows, &expected, &sql);
        assert_same_rows(&run(&database, &sql, &exact()).rows, &expected, &sql);
    }
}
