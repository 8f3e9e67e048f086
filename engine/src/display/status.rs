//! The lines under a table.

use super::numbers::{counted, duration, estimate, grouped, percent};
use super::printable;
use crate::{Comparison, Snapshot, State, StepEstimate};

/// The quality of a result that has no estimates, but is not yet complete.
pub const ROWS_SO_FAR: &str = "exact rows, found so far";

/// Says in a few words how good an estimate is.
pub fn quality(snapshot: &Snapshot) -> String {
    let confidence = format!("{:.4}", 100.0 * snapshot.confidence);
    let confidence = confidence.trim_end_matches('0').trim_end_matches('.');
    match snapshot.relative_error() {
        Some(error) if error.is_finite() => {
            format!("within ±{} at {confidence}% confidence", percent(error))
        }
        Some(_) => format!("bounds at {confidence}% confidence"),
        None if snapshot.rows.num_rows() == 0 => "no rows found yet".to_owned(),
        None if !snapshot.is_estimated.contains(&true) => ROWS_SO_FAR.to_owned(),
        None if snapshot.bounds.iter().flatten().flatten().all(Option::is_none) => {
            "no bounds yet".to_owned()
        }
        None => format!("bounds at {confidence}% confidence, but not for every cell"),
    }
}

/// For a join of several sampled tables, gives a line on each level's own estimate of the first
/// cell.
pub fn steps(snapshot: &Snapshot) -> Vec<String> {
    if snapshot.steps.is_empty() {
        return Vec::new();
    }
    let Snapshot { level, levels, .. } = *snapshot;
    let lucky = grouped(snapshot.lucky as f64, 0);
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

/// Says how a query ended: its time and quality, any notes, and the verdict of any twin.
pub fn summary(last: &Snapshot, twin: Option<(&Snapshot, &Comparison)>) -> String {
    let mut lines = vec![match last.state {
        State::Exact => exact_heading(last, last.rows.num_rows()),
        _ if last.is_estimated.contains(&true) => early_heading("Estimate", last, &quality(last)),
        State::Running => early_heading("Running", last, &quality(last)),
        State::Stopped => early_heading("Stopped", last, &quality(last)),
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
        lines.extend(twin_lines(last, exact, comparison));
    }
    lines.join("\n")
}

/// Gives the [`summary`] of a result that came in parts, and has `row_count` rows in all.
pub fn summary_of_parts(last: &Snapshot, row_count: usize) -> String {
    let mut lines = vec![match last.state {
        State::Exact => exact_heading(last, row_count),
        _ => early_heading("Stopped", last, ROWS_SO_FAR),
    }];
    lines.extend(last.notes.iter().map(|note| printable(note)));
    lines.join("\n")
}

fn exact_heading(last: &Snapshot, row_count: usize) -> String {
    format!("Exact in {}: {}.", duration(last.elapsed), counted(row_count as f64, "row"))
}

fn early_heading(label: &str, last: &Snapshot, quality: &str) -> String {
    format!(
        "{label} after {} and {} of the work: {quality}. Seed {}.",
        duration(last.elapsed),
        percent(last.progress),
        last.seed
    )
}

fn twin_lines(last: &Snapshot, exact: &Snapshot, comparison: &Comparison) -> Vec<String> {
    let (held, bounded) = comparison.coverage();
    let has_same_rows = comparison.missing_rows + comparison.extra_rows == 0;
    let verdict = match (last.state, comparison.worst_error()) {
        (State::Exact, _) if held == bounded && has_same_rows => "The answers agree.".to_owned(),
        (State::Exact, _) => "The answers differ.".to_owned(),
        (_, Some(worst)) => format!(
            "{held} of {bounded} bounds held, and the largest true error is {}.",
            percent(worst)
        ),
        (_, None) => "No cell can be compared.".to_owned(),
    };
    let ratio = exact.elapsed.as_secs_f64() / last.elapsed.as_secs_f64();
    let time = duration(exact.elapsed);
    let mut lines = vec![format!("The twin took {time}, {ratio:.1} times as long. {verdict}")];
    if !has_same_rows {
        lines.push(format!(
            "Rows only in the exact answer: {}. Rows only in this one: {}.",
            comparison.missing_rows, comparison.extra_rows
        ));
    }
    lines
}
