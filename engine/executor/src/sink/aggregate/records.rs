//! Answering for whole zones from their records, with no rows read and no variance.

use dbo_common::error::Result;

use crate::expr::{Filter, Scalar, Verdict};
use crate::plan::{Addend, Aggregation, OrderStatistic};

/// What the rows of one zone add to their group.
pub(super) struct ZoneShare {
    /// For each total, the sum of its addends. That of doubles holds the bits of a double.
    pub sums: Vec<i128>,
    /// For each MIN and MAX, its word unless all are NULL.
    pub extremes: Vec<Option<i64>>,
}

impl ZoneShare {
    /// The share of a zone with so many `rows`, if its records tell all that `aggregation` needs.
    pub fn of(aggregation: &Aggregation, zone: usize, rows: usize) -> Result<Option<Self>> {
        let recorded = |scalar: &Scalar| -> Result<_> {
            let record = scalar.record(aggregation.sampled, zone)?;
            Ok(record.and_then(|record| Some((record.totals?, record.range))))
        };
        let mut share = Self { sums: Vec::new(), extremes: Vec::new() };
        for total in &aggregation.totals.list {
            let sum = match &total.addend {
                Addend::One => Some(rows as i128),
                Addend::Present(scalar) => {
                    recorded(scalar)?.map(|(totals, _)| rows as i128 - i128::from(totals.nulls))
                }
                Addend::Words(scalar) => recorded(scalar)?.map(|(totals, _)| totals.sum),
                Addend::Decimals(_) | Addend::Product(..) => None,
            };
            let Some(sum) = sum else { return Ok(None) };
            share.sums.push(sum);
        }
        for statistic in &aggregation.totals.order_statistics {
            let OrderStatistic::Extreme { scalar, is_max, .. } = statistic else { return Ok(None) };
            let Some((_, range)) = recorded(scalar)? else { return Ok(None) };
            share
                .extremes
                .push(range.map(|(least, greatest)| if *is_max { greatest } else { least }));
        }
        Ok(Some(share))
    }
}

/// The zones that need not be read by an `aggregation` of one table under this `filter`. All their
/// rows pass and are in one group, and their records have all the totals.
pub fn recorded_zones(aggregation: &Aggregation, filter: &Filter) -> Result<Vec<usize>> {
    let Some(keys) = &aggregation.grouping.scalars else { return Ok(Vec::new()) };
    let mut recorded = Vec::new();
    for (number, zone, verdict) in filter.zones_in_play() {
        let mut is_recorded = verdict == Verdict::All;
        for key in keys {
            is_recorded = is_recorded && key.span(aggregation.sampled, number)?.is_constant();
        }
        if is_recorded && ZoneShare::of(aggregation, number, zone.rows.len())?.is_some() {
            recorded.push(number);
        }
    }
    Ok(recorded)
}
