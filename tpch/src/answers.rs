//! The answers that the TPC publishes for scale 1.

/// The rows of the answer to query `number` with its validation parameters, as trimmed text.
///
/// Numbers have two decimals. The copy in `tpchgen` has two flaws. The part keys of Q11 are cut
/// short, so each is only a prefix of the true key. Q17 is off by three cents, and is mended here.
pub fn published_answer(number: usize) -> Option<Vec<Vec<&'static str>>> {
    if number == 17 {
        return Some(vec![vec!["348406.05"]]);
    }
    let text = tpchgen::q_and_a::answers_sf1::answer(number.try_into().ok()?)?;
    let rows = text.lines().filter(|line| !line.trim().is_empty()).skip(1);
    Some(rows.map(|row| row.split('|').map(str::trim).collect()).collect())
}
