//! Both algorithms against brute force, on seeded points.

use dbo_skyline::{Criteria, Goal, Scalar, SlidingSkyline, Value, Window, mark_skyline};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Whether `a` is no worse than `b`. NaN stands for NULL.
fn covers(criteria: &Criteria, a: &[f64], b: &[f64]) -> bool {
    criteria.goals().zip(a.iter().zip(b)).all(|(goal, (a, b))| match goal {
        Goal::Diff => a == b || a.is_nan() && b.is_nan(),
        Goal::Min => b.is_nan() || a <= b,
        Goal::Max => b.is_nan() || a >= b,
    })
}

/// The arrivals in the skyline of those from `first` to `last`.
fn brute_force(criteria: &Criteria, points: &[Vec<f64>], first: u64, last: u64) -> Vec<u64> {
    let point = |arrival: u64| &points[arrival as usize - 1];
    let beats = |a: u64, b: u64| {
        covers(criteria, point(a), point(b))
            && (!covers(criteria, point(b), point(a)) || criteria.is_distinct && a > b)
    };
    (first..=last).filter(|&own| !(first..=last).any(|other| beats(other, own))).collect()
}

fn expected(criteria: &Criteria, points: &[Vec<f64>], times: &[i128], window: Window) -> Vec<u64> {
    let back = |rows: u64| (points.len() as u64 + 1).saturating_sub(rows);
    let (first, last) = match window {
        Window::Last(rows) => (back(rows), back(1)),
        Window::Between(n1, n2) => (back(n2), back(n1)),
        Window::Within(reach) => {
            let start = times[times.len() - 1] - reach as i128;
            (1 + times.iter().filter(|&&time| time < start).count() as u64, back(1))
        }
    };
    brute_force(criteria, points, first.max(1), last)
}

fn any_criteria(random: &mut StdRng) -> Criteria {
    let goals = [Goal::Min, Goal::Min, Goal::Max, Goal::Max, Goal::Diff];
    let goal = |dimension| {
        (String::new(), goals[random.random_range(0..if dimension == 0 { 4 } else { 5 })])
    };
    Criteria {
        dimensions: (0..6).map(goal).collect::<Vec<_>>()[..random.random_range(1..=6)].to_vec(),
        is_distinct: random.random(),
    }
}

/// With few `levels` there are many ties. A `drift` makes later points worse or better.
fn any_point(random: &mut StdRng, criteria: &Criteria, levels: i32, drift: f64) -> Vec<f64> {
    let value = |goal| match goal {
        _ if random.random_ratio(1, 30) => f64::NAN,
        Goal::Diff => random.random_range(0..3).into(),
        Goal::Min => drift.floor() + f64::from(random.random_range(-levels..=levels)),
        Goal::Max => -(drift.floor() + f64::from(random.random_range(-levels..=levels))),
    };
    criteria.goals().map(value).collect()
}

fn arrivals(stream: &SlidingSkyline<f64, u64>, window: Window) -> Vec<u64> {
    let rows = stream.skyline(window).unwrap();
    assert!(rows.iter().all(|(arrival, row)| arrival == *row));
    rows.into_iter().map(|(arrival, _)| arrival).collect()
}

/// After every `step`th arrival checks the `asked` windows, and after each the changes of those in `reach`.
fn check_stream(seed: u64, len: u64, step: u64, reach: &[Window], asked: &[Window]) {
    let random = &mut StdRng::seed_from_u64(seed);
    let criteria = any_criteria(random);
    let levels = [1, 4, 1000][seed as usize % 3];
    let slope = f64::from(levels) * [0.0, 0.0, 0.05, -0.002][seed as usize / 3 % 4];
    let mut stream = SlidingSkyline::new(&criteria, reach).unwrap();
    let mut points = Vec::new();
    let mut times = Vec::new();
    let mut members = Vec::<Vec<u64>>::new();
    for arrival in 1..=len {
        if let Some(&window) = reach.get(members.len()).filter(|_| arrival % 7 == 1) {
            stream.subscribe(window).unwrap();
            members.push(arrivals(&stream, window));
        }
        let gap = if random.random_ratio(1, 200) { 100 } else { random.random_range(0..3) };
        let time = *times.push_mut(times.last().unwrap_or(&-50) + gap);
        let point = points.push_mut(any_point(random, &criteria, levels, slope * arrival as f64));
        stream.push_at(time, point, arrival).unwrap();

        let mut changes = Vec::new();
        for (subscription, before) in members.iter_mut().enumerate() {
            let after = arrivals(&stream, reach[subscription]);
            for (is_added, from, to) in [(false, &*before, &after), (true, &after, &*before)] {
                let missing = from.iter().filter(|element| to.binary_search(element).is_err());
                changes.extend(missing.map(|&element| (subscription, is_added, element)));
            }
            *before = after;
        }
        let reported =
            stream.changes().map(|change| (change.subscription, change.is_added, *change.row));
        assert_eq!(reported.collect::<Vec<_>>(), changes, "seed {seed}, arrival {arrival}");
        for &window in asked.iter().chain(reach).filter(|_| arrival % step == 0) {
            let wanted = expected(&criteria, &points, &times, window);
            assert_eq!(
                arrivals(&stream, window),
                wanted,
                "seed {seed}, arrival {arrival}, {window:?}"
            );
        }
    }
}

#[test]
fn every_window_is_right_after_every_arrival() {
    let lasts: Vec<_> = (1..=12).map(Window::Last).chain((0..12).map(Window::Within)).collect();
    let pairs: Vec<_> =
        (1..=12).flat_map(|n2| (1..=n2).map(move |n1| Window::Between(n1, n2))).collect();
    for seed in 0..48 {
        check_stream(
            seed,
            400,
            1,
            &[Window::Last(12), Window::Within(12), Window::Last(1)],
            &lasts,
        );
        check_stream(
            seed,
            400,
            1,
            &[Window::Between(4, 12), Window::Between(5, 5), Window::Last(30)],
            &pairs,
        );
    }
}

#[test]
fn windows_that_fill_several_tiers_are_right() {
    for seed in 0..24 {
        let reach = [Window::Last(2000), Window::Within(900), Window::Between(100, 600)];
        let asked = [Window::Last(700), Window::Within(300), Window::Between(300, 500)];
        check_stream(
            seed,
            5000,
            499,
            &reach[..2 + seed as usize % 2],
            &asked[..2 + seed as usize % 2],
        );
    }
}

#[test]
fn the_example_of_the_manual_has_its_answers() {
    let mut stream =
        SlidingSkyline::new(&"x MIN, y MIN".parse().unwrap(), &[Window::Last(5)]).unwrap();
    let points =
        [[5.0, 9.0], [9.0, 9.5], [1.0, 5.0], [4.0, 2.0], [5.0, 4.0], [7.0, 3.0], [2.0, 6.0]];
    points.iter().zip(1..).for_each(|(point, arrival)| stream.push(point, arrival).unwrap());
    assert_eq!(
        [5, 4, 3].map(|n| arrivals(&stream, Window::Last(n))),
        [&[3, 4][..], &[4, 7], &[5, 6, 7]]
    );
    stream.push(&[6.0, 2.5], 8).unwrap();
    assert_eq!([4, 5].map(|n| arrivals(&stream, Window::Last(n))), [&[5, 7, 8][..], &[4, 7]]);
    assert_eq!(stream.kept(), 4);
    assert!(
        stream.skyline(Window::Last(6)).is_err() && stream.skyline(Window::Between(2, 3)).is_err()
    );
    assert!(stream.push(&[1.0], 9).is_err() && stream.arrivals() == 8);
}

#[test]
fn rows_that_no_window_needs_are_let_go() {
    let row = std::rc::Rc::new(());
    for slope in [0, 1, -1] {
        let mut stream =
            SlidingSkyline::new(&"x MIN".parse().unwrap(), &[Window::Last(100)]).unwrap();
        for arrival in 0..20_000i64 {
            stream.push(&[slope * arrival], row.clone()).unwrap();
            assert!(std::rc::Rc::strong_count(&row) < 400);
        }
    }
}

#[test]
fn a_fixed_set_has_the_skyline_of_brute_force() {
    for seed in 0..120 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut criteria = any_criteria(random);
        let len = [0, 1, 20, 33, 700, 6000][seed as usize % 6];
        criteria.dimensions.retain(|(_, goal)| *goal != Goal::Diff);
        let levels = [1, 10, 1000][random.random_range(0..3)];
        let mut points: Vec<_> =
            (0..len).map(|_| any_point(random, &criteria, levels, 0.0)).collect();
        // Near a plane, many are in the skyline.
        for point in points.iter_mut().filter(|_| seed % 5 < 2) {
            let rest = point
                .iter()
                .zip(criteria.goals())
                .skip(1)
                .map(|(x, goal)| if goal == Goal::Min { -x } else { *x });
            point[0] = (rest.sum::<f64>() + point[0] % 2.0)
                * if criteria.dimensions[0].1 == Goal::Min { 1.0 } else { -1.0 };
        }
        let keys = points.iter().flat_map(|point| point.iter().zip(criteria.goals()));
        let keys: Vec<_> = keys.map(|(value, goal)| value.key(goal == Goal::Max)).collect();
        let mut marks = vec![true; len];
        mark_skyline(&keys, criteria.is_distinct, &mut marks, &|| Ok::<_, ()>(())).unwrap();
        let marked: Vec<u64> =
            (1..).zip(marks).filter(|(_, mark)| *mark).map(|(arrival, _)| arrival).collect();
        assert_eq!(marked, brute_force(&criteria, &points, 1, len as u64), "seed {seed}");
    }
}

#[test]
fn scalars_keep_every_digit() {
    let numbers = "-inf -1e400 -10.5 -10 -9.99 -1e-9 0 0.1 0.10000000000000000000000000000000000001 0.11 1 \
        9007199254740992 9007199254740993 18446744073709551615 1e30 inf";
    let texts = ["", "\0", "a", "a long text, and then", "a long text, and then more", "é"];
    let rising: Vec<_> = numbers
        .split(' ')
        .map(|text| Scalar::number(text).unwrap())
        .chain(texts.map(Scalar::text))
        .collect();
    for pair in rising.windows(2) {
        assert!(
            pair[0].key(false) < pair[1].key(false) && pair[0].key(true) > pair[1].key(true),
            "{pair:?}"
        );
        assert!(
            pair.iter().all(|value| [false, true]
                .iter()
                .all(|&way| value.key(way) < Scalar::NULL.key(way)))
        );
    }
    assert_eq!(
        ["+0120.0", "-0", "nan"].map(Scalar::number),
        ["1.2E2", "0.00", "NaN"].map(Scalar::number)
    );
    assert_eq!(["", ".", "1x", "1e", "one"].map(Scalar::number), [const { None }; 5]);
}
