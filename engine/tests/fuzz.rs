//! Seeded mutations of what our own parsers read. Each must give an answer or an error that is not an internal one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dbo_engine::skyline::{Criteria, Scalar};
use dbo_engine::{Options, lexemes};
use rand::prelude::*;

use crate::random_queries::seeds;
use crate::support::{Scratch, run, seeded};

const STATEMENTS: [&str; 12] = [
    "SELECT * FROM t ASSUMING ORDER a DESC , b WHERE b > 2 * avgs ( range ( 10 , a ) , b ) LIMIT 3",
    "SELECT a [ index ( sums ( b ) > 2 ) ] , first ( 2 , s ) FROM t ASSUMING ASC a , DESC b GROUP BY s HAVING count ( * ) > 0",
    "SELECT * FROM FLATTEN ( SELECT s , drop ( - 1 , b ) , prev ( 1 , next ( 2 , a ) ) FROM t ASSUMING ORDER b GROUP BY s ) ORDER BY 1",
    "SELECT EACH ( mins ( 2 , l ) ) , EACH ( last ( l ) ) FROM ( SELECT [ a , b ] AS l FROM t )",
    "SELECT s , count ( * ) FROM t ASSUMING ORDER s , a GROUP BY s , sums ( deltas ( a ) > 1 )",
    "SELECT gapply ( SELECT a FROM g WHERE b > ( SELECT avg ( b ) FROM g ) ORDER BY a LIMIT 1 ) AS ( x ) FROM t GROUP BY s : g",
    "SELECT s , min ( a ) , sum ( r . b ) FROM t GROUP BY s : r , q SUCH THAT r . a = min ( a ) , q . b > max ( r . b )",
    "SELECT DISTINCT a AS x FROM t WHERE b > 0 SKYLINE OF DISTINCT x MIN , b MAX , s DIFF OVER LAST 2 TO 5 ROWS ORDER BY x",
    "SELECT * FROM t ASSUMING ORDER d SKYLINE OF a MIN , s MAX OVER LAST INTERVAL '2 days' EMIT CHANGES",
    "SELECT s , sum ( a ) FROM t GROUP BY s SKYLINE OF sum ( a ) MAX UNION ALL SELECT s , b FROM t",
    "SELECT avg ( a ) FROM t ERROR WITHIN 1 % AT CONFIDENCE 99 % WITHIN 0.5 SECONDS",
    "SET error = '1%'",
];
const ODD_WORDS: [&str; 9] = [
    "0",
    "NULL",
    "9223372036854775807",
    "18446744073709551615",
    "1e400",
    "''",
    "\"skyline of\"",
    "\"ordered query\"",
    "é",
];

/// With some of its parts dropped, swapped, or taken from the `stock`.
fn mutated<T: Copy>(mut parts: Vec<T>, stock: &[T], random: &mut StdRng) -> Vec<T> {
    for _ in 0..random.random_range(1..=2) {
        let (place, other) =
            (random.random_range(0..parts.len()), random.random_range(0..parts.len()));
        match random.random_range(0..5) {
            0 if parts.len() > 1 => drop(parts.remove(place)),
            1 => parts.swap(place, other),
            2 => parts.insert(place, *stock.choose(random).unwrap()),
            _ => parts[place] = *stock.choose(random).unwrap(),
        }
    }
    parts
}

#[test]
fn no_statement_panics() {
    let database = Scratch::new();
    let table = "CREATE TABLE t AS SELECT value AS a, nullif(value * 5 % 7, 3) AS b, 'k' || value % 3 AS s, DATE '2024-01-01' + value AS d FROM range(9)";
    run(&database, table, &seeded(1));
    let stock: Vec<_> =
        STATEMENTS.iter().flat_map(|sql| sql.split(' ')).chain(ODD_WORDS.repeat(12)).collect();
    let fails = |seed: u64| {
        let words = STATEMENTS[seed as usize % STATEMENTS.len()].split(' ').collect();
        let sql = mutated(words, &stock, &mut StdRng::seed_from_u64(seed)).join(" ");
        assert_eq!(lexemes(&sql).into_iter().map(|(_, text)| text).collect::<String>(), sql);
        let problem = match catch_unwind(AssertUnwindSafe(|| {
            database.query(&sql, &seeded(seed))?.finish()
        })) {
            Ok(outcome) => outcome.err().map(|error| error.to_string()).filter(|text| {
                text.contains("bug in DataFusion") || text.contains("engine failed")
            })?,
            Err(_) => "a panic".into(),
        };
        Some(format!("{sql}\n  {problem:.150}\n"))
    };
    let failures: String = seeds(12_000).filter_map(fails).collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn an_option_that_is_taken_can_be_written_and_read_again() {
    let values = [
        "1%",
        "0.05",
        "99.9 %",
        "500ms",
        "1h 2s",
        "18446744073709551615",
        "1e-300",
        "on",
        "anytime",
        "DISTINCT \"a\" MIN, b MAX",
    ];
    let stock: Vec<_> = values.concat().chars().chain("-+.,\"é\0".chars()).collect();
    for seed in seeds(20_000) {
        let (random, mut options) = (&mut StdRng::seed_from_u64(seed), Options::default());
        let text: String =
            mutated(values.choose(random).unwrap().chars().collect(), &stock, random)
                .into_iter()
                .collect();
        for (name, _) in options.settings() {
            let before = options.clone();
            assert!(options.set(name, &text).is_ok() || options == before, "{name} {text}");
        }
        let mut copy = Options::default();
        options.settings().iter().for_each(|(name, value)| copy.set(name, value).unwrap());
        assert_eq!(copy, options, "{text}");
        assert!(text.parse::<Criteria>().ok().is_none_or(|criteria| criteria.validate().is_ok()));
        assert!(Scalar::number(&text).is_none() || text.parse::<f64>().is_ok(), "{text}");
    }
}
