//! ROLLUP, CUBE and GROUPING SETS.

use datafusion::logical_expr::{Expr, GroupingSet};
use dbo_executor::plan::{Planned, unsupported};

/// The number of grouping sets is limited because each tuple is added once for each set.
const MAX_SETS: usize = 256;

/// Returns the distinct keys, and the number that GROUPING gives each grouping set. That number has
/// a bit for each key that the set leaves out, and the last key has the lowest bit. A plain GROUP
/// BY has no sets.
pub(crate) fn keys_and_sets(group_by: &[Expr]) -> Planned<(Vec<&Expr>, Vec<u64>)> {
    let [Expr::GroupingSet(given)] = group_by else {
        return Ok((group_by.iter().collect(), Vec::new()));
    };
    let keys = given.distinct_expr();
    let number =
        |set: &[Expr]| keys.iter().fold(0, |bits, key| bits << 1 | u64::from(!set.contains(key)));
    let sets: Vec<u64> = match given {
        GroupingSet::Rollup(listed) => {
            (0..=listed.len()).rev().map(|len| number(&listed[..len])).collect()
        }
        GroupingSet::Cube(listed) if listed.len() == keys.len() => {
            (0..1 << keys.len().min(MAX_SETS.ilog2() as usize + 1)).collect()
        }
        GroupingSet::Cube(_) => Vec::new(),
        GroupingSet::GroupingSets(listed) => listed.iter().map(|set| number(set)).collect(),
    };
    if sets.len() > MAX_SETS || keys.len() >= u64::BITS as usize {
        return unsupported(format!(
            "it has more than {MAX_SETS} grouping sets, or too many keys in them"
        ));
    } else if sets.is_empty()
        || keys.is_empty()
        || (1..sets.len()).any(|position| sets[..position].contains(&sets[position]))
    {
        return unsupported("its grouping sets repeat, or have no keys");
    }
    Ok((keys, sets))
}
