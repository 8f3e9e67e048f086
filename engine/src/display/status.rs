//! The lines under a table.

use super::numbers::{counted, duration, estimate, grouped, percent};
use super::printable;
use crate::{Comparison, Snapshot, State, StepEstimate};

/// How good an estimate is.
pub fn quality(snapshot: &Snapshot) -> String {
    let confidence = format!("{:.4}", 100.0 * snapshot.confidence);
    let confidence = confidence.trim_end_matches('0').trim_end_matches('.');
    match snapshot.relative_error() {
        Some(error) if error.is_finite() => {
            format!("within ±{} at {confidence}% confidence", percent(error))
        }
        Some(_) => format!("bounds at {confidence}% confidence"),
        None if snapshot.rows.num_rows() == 0 => "no rows found yet".to_owned(),
        None if !snapshot.is_estimated.contains(&true) => "exact rows, found so far".to_owned(),
        None if snapshot.bounds.iter().flatten().flatten().all(Option::is_none) => {
            "no bounds yet".to_owned()
        }
        None => format!("bounds at {confidence}% confidence, but not for every cell"),
    }
}

/// For a join of several sampled tables, what each level makes of the first estimated cell.
pub fn steps(snapshot: &Snapshot) -> Vec<String> {
    if snapshot.steps.is_empty() {
        return Vec::new();
    }
    let (level, levels, lucky) =
        (snapshot.level, snapshot.levels, grouped(snapshot.lucky as f64, 0));
    let heading = format!("Level {level} of {levels}, with {lucky} lucky tuples.");
    let step_line = |step: &StepEstimate| {
        let (column, cell) = step
            .cells
            .iter()
            .enumerate()
            .find_map(|(column, cells)| Some((column, (*cells.first()?)?)))?;
        Some(format!(
            "  N{} = {} for {} in the first row, from {} tuples, with weight {}",
            step.level,
            estimate(cell.estimate, cell.bounds, false),
            printable(snapshot.rows.schema_ref().field(column).name()),
            grouped(step.lucky as f64, 0),
            percent(step.weight)
        ))
    };
    [heading]
        .into_iter()
        .chain(snapshot.steps.iter().filter(|_| levels > 1).filter_map(step_line))
        .collect()
}

pub fn summary(last: &Snapshot, twin: Option<(&Snapshot, &Comparison)>) -> String {
    let (rows, time) = (last.rows.num_rows(), duration(last.elapsed));
    let mut lines = vec![match last.state {
        State::Exact => format!("Exact in {time}: {}.", counted(rows as f64, "row")),
        _ => format!(
            "{} after {time} and {} of the work: {}. Seed {}.",
            match last.state {
                _ if last.is_estimated.contains(&true) => "Estimate",
                State::Running => "Running",
                _ => "Stopped",
            },
            percent(last.progress),
            quality(last),
            last.seed
        ),
    }];
    lines.extend(steps(last));
    if !last.undecided.is_empty() {
        lines.push(format!(
            "The place of {} of these rows under HAVING or LIMIT is undecided.",
            last.undecided.len()
        ));
    }
    lines.extend(last.notes.iter().map(|note| printable(note)));
    if let Some((exact, comparison)) = twin {
        let (held, bounded) = comparison.coverage();
        let verdict = match (last.state, comparison.worst_error()) {
            (State::Exact, _)
                if held == bounded && comparison.missing_rows + comparison.extra_rows == 0 =>
            {
                "The answers agree.".to_owned()
            }
            (State::Exact, _) => "The answers differ.".to_owned(),
            (_, Some(worst)) => format!(
                "{held} of {bounded} bounds held, and the largest true error is {}.",
                percent(worst)
            ),
            (_, None) => "No cell can be compared.".to_owned(),
        };
        let ratio = exact.elapsed.as_secs_f64() / last.elapsed.as_secs_f64();
        lines.push(format!(
            "The twin took {}, {ratio:.1} times as long. {verdict}",
            duration(exact.elapsed)
        ));
        if comparison.missing_rows + comparison.extra_rows > 0 {
            lines.push(format!(
                "Rows only in the exact answer: {}. Rows only in this one: {}.",
                comparison.missing_rows, comparison.extra_rows
            ));
        }
    }
    lines.join("\n")
}
