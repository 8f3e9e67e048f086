//! Tables that have changed since they were loaded.

use std::collections::BTreeMap;

use dbo_engine::{Options, State};
use rand::prelude::*;

use crate::support::{Scratch, exact, run, run_online, seeded, texts};

#[test]
fn bounds_hold_on_sorted_appends() {
    let database = Scratch::new();
    run(&database, "CREATE TABLE t AS SELECT value AS x FROM range(500000)", &seeded(1));
    for rows in ["500000, 600000", "600000, 605000", "605000, 605100"] {
        run(&database, &format!("INSERT INTO t SELECT value FROM range({rows})"), &seeded(1));
    }
    assert_eq!(database.store().catalog().unwrap().table("t").unwrap().segments().len(), 4);
    for (sql, truth) in [
        ("SELECT avg(2 * x) FROM t", 605_099.0),
        ("SELECT count(*) FROM t WHERE x % 2 = 0 AND x > 550000", 27_549.0),
    ] {
        let holds = |&seed: &u64| {
            let last = run(&database, sql, &Options { fraction: Some(0.01), ..seeded(seed) });
            assert_eq!(last.state, State::Stopped);
            last.cell_bounds(0, 0).unwrap().contains(truth)
        };
        let held = (0..1000).filter(holds).count();
        assert!((930..=995).contains(&held), "{held} held\n{sql}");
    }
}

#[test]
fn random_changes_agree_with_a_map_and_leave_few_segments() {
    let (database, mut random, mut model) =
        (Scratch::new(), StdRng::seed_from_u64(1), BTreeMap::new());
    run(
        &database,
        "CREATE TABLE t (id BIGINT PRIMARY KEY, k BIGINT REFERENCES t, label VARCHAR)",
        &exact(),
    );
    run(&database, "CREATE TABLE probes AS SELECT value AS k FROM range(200000)", &exact());
    let mut next = 0i64;
    for turn in 0..120 {
        let (low, len) =
            (random.random_range(0..=next), [1, 30, 1500, 6000][random.random_range(0..4)]);
        let sql = match turn % 6 {
            4 => {
                model.retain(|id, _| !(low..low + len).contains(id));
                format!("DELETE FROM t WHERE id >= {low} AND id < {low} + {len}")
            }
            5 => {
                model.range_mut(low..low + len).for_each(|(_, k)| *k += 7);
                format!(
                    "UPDATE t SET k = k + 7, label = 'k' || ((k + 7) % 50) WHERE id >= {low} AND id < {low} + {len}"
                )
            }
            _ => {
                model.extend((next..next + len).map(|id| (id, id / 3 % 9000)));
                next += len;
                format!(
                    "INSERT INTO t SELECT value, value // 3 % 9000, 'k' || (value // 3 % 9000 % 50) FROM range({}, {next})",
                    next - len
                )
            }
        };
        run(&database, &sql, &seeded(turn));
        let wanted = || model.iter().filter(|(_, k)| *k % 50 == 1);
        let expected = [wanted().count() as i64, wanted().map(|(id, _)| id).sum()]
            .map(|number| number.to_string());
        for no_index in [false, true] {
            let check = "SELECT count(*), coalesce(sum(id), 0) FROM probes JOIN t USING (k) WHERE label = 'k1'";
            assert_eq!(
                texts(&run_online(&database, check, &Options { no_index, ..seeded(1) }).rows),
                std::slice::from_ref(&expected),
                "{sql}"
            );
        }
        let table = database.store().catalog().unwrap().table("t").unwrap().clone();
        assert!(table.segments().len() <= 12 && table.live_rows() as usize == model.len(), "{sql}");
        assert_eq!(
            table.index(0).unwrap().map(|index| index.max_fan_out()),
            (!model.is_empty()).then_some(1)
        );
    }
}
