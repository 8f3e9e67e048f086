//! Finding the joins that a runtime filter could serve.

use dbo_common::error::Result;
use dbo_executor::expr::{Compiler, InputSet, Scalar};
use dbo_executor::plan::RuntimeFilter;
use dbo_storage::MAX_HEAD_ROWS;

use super::comparable;
use crate::joins::Conjunct;

/// The most bits that a runtime filter may take for each row of its table.
const MAX_BITS_PER_ROW: u128 = 256;

/// Proposes a runtime filter for each key by which a required input joins larger ones.
pub(crate) fn candidates(
    conjuncts: &[Conjunct],
    streamed: usize,
    own: InputSet,
    compiler: &mut Compiler,
) -> Result<Vec<RuntimeFilter>> {
    let inputs = compiler.inputs;
    let rows = |input: usize| inputs.list[input].table.rows();
    let is_required = |input: &usize| own & 1 << input != 0 && !inputs.list[*input].is_optional;
    let mut runtime_filters: Vec<RuntimeFilter> = Vec::new();
    for source in (0..inputs.list.len()).filter(|input| *input != streamed && is_required(input)) {
        for (probe, build) in
            conjuncts.iter().filter_map(|conjunct| conjunct.key_for(source, inputs))
        {
            let used = inputs.used_by(probe);
            let target = used.trailing_zeros() as usize;
            if used.count_ones() > 1
                || !is_required(&target)
                || inputs.list[target].is_computed
                || rows(target) < rows(source)
            {
                continue;
            }
            let sides = comparable(compiler.infallible(probe)?, compiler.infallible(build)?);
            let fits = |key: &Scalar| {
                key.range.size() <= MAX_BITS_PER_ROW * u128::from(rows(source).max(MAX_HEAD_ROWS))
            };
            let Some((probe, key)) = sides.filter(|(_, key)| fits(key)) else { continue };
            let target = (target, probe);
            match runtime_filters.iter_mut().find(|runtime_filter| runtime_filter.key.is_same(&key))
            {
                Some(runtime_filter) => runtime_filter.targets.push(target),
                None => runtime_filters.push(RuntimeFilter {
                    source,
                    source_rows: rows(source),
                    key,
                    targets: vec![target],
                }),
            }
        }
    }
    runtime_filters.sort_by_key(|runtime_filter| runtime_filter.source_rows);
    Ok(runtime_filters)
}
