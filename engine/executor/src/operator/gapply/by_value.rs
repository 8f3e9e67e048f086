//! DISTINCT aggregates and quantiles of one large group. Their accumulators would hold every value,
//! so the group is read in the order of those values instead.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::AggregateFunction;
use dbo_common::error::Result;
use dbo_kernels::canonical::canonical;
use dbo_sql::dialect::{AggregateKind, discrete_rank, interpolate, is_descending};
use dbo_sql::inspect::constant;

use super::Aggregates;
use super::arrangement::Arrangement;
use super::large::Large;
use crate::expr::{Compiler, Frame, Predicate, Tuples, Values};
use crate::plan::Planned;

/// An aggregate call that is evaluated on a large group by sorting it on the call's arguments.
pub(super) struct ByValue {
    /// The order of the call's arguments.
    arrangement: Arrangement,
    /// Passes the tuples that the call counts.
    filter: Option<Predicate>,
    kind: Kind,
}

enum Kind {
    /// The same call without DISTINCT, which gets one tuple for each value.
    Distinct(Aggregates),
    Quantile {
        values: Values,
        share: f64,
        is_discrete: bool,
    },
}

impl ByValue {
    /// Returns `None` unless `call` is a DISTINCT aggregate or a quantile that can be evaluated
    /// this way.
    pub fn new(call: &AggregateFunction, compiler: &mut Compiler) -> Planned<Option<Self>> {
        let params = &call.params;
        let mut filter = params.filter.as_deref().cloned();
        let mut options = SortOptions::default();
        let kind = match AggregateKind::of(call.func.name()) {
            _ if params.distinct && params.order_by.is_empty() => {
                let mut plain = call.clone();
                plain.params.distinct = false;
                plain.params.filter = None;
                Kind::Distinct(Aggregates::new(&[Expr::AggregateFunction(plain)], compiler)?)
            }
            Some(AggregateKind::Quantile { is_discrete }) if !params.distinct => {
                let values = Values::new(&params.args[0], compiler)?;
                let share = params.args.get(1).map_or(Some(0.5), constant);
                let share = share.filter(|share| (0.0..=1.0).contains(share));
                let is_known = is_discrete || values.data_type()? == DataType::Float64;
                let Some(share) = share.filter(|_| is_known) else { return Ok(None) };
                let is_present = params.args[0].clone().is_not_null();
                filter = Some(filter.map_or(is_present.clone(), |own| own.and(is_present)));
                options.descending = is_descending(&call.func)
                    || params.order_by.first().is_some_and(|key| !key.asc);
                Kind::Quantile { values, share, is_discrete }
            }
            _ => return Ok(None),
        };
        let order: Vec<_> = params.args.iter().map(|value| (value.clone(), options)).collect();
        Ok(Some(Self {
            arrangement: Arrangement::new(&order, &[], None, compiler)?,
            filter: filter.map(|condition| compiler.predicate(&condition)).transpose()?,
            kind,
        }))
    }

    /// The one value of the call on this group.
    pub fn evaluate(&self, group: Large, name: &str) -> Result<ArrayRef> {
        // The arguments may fail on the tuples that the filter rejects.
        let passing = group.filtered(|tuples| self.passing(tuples))?;
        let group = Large { tuples: &passing, ..group };
        match &self.kind {
            Kind::Distinct(plain) => self.distinct(plain, group, name),
            Kind::Quantile { values, .. } if passing.len() == 0 => {
                Ok(new_null_array(&values.data_type()?, 1))
            }
            Kind::Quantile { values, share, is_discrete: true } => {
                let rank = discrete_rank(passing.len(), *share);
                values.evaluate(&self.at(&[rank - 1], group)?)
            }
            Kind::Quantile { values, share, is_discrete: false } => {
                let position = share * (passing.len() - 1) as f64;
                let nearest = [position.floor(), position.ceil()].map(|own| own as usize);
                let nearest = canonical(&values.evaluate(&self.at(&nearest, group)?)?);
                let nearest = nearest.as_primitive::<Float64Type>();
                let value = interpolate(nearest.value(0), nearest.value(1), position.fract());
                Ok(Arc::new(Float64Array::from(vec![value])))
            }
        }
    }

    fn passing(&self, tuples: Tuples) -> Result<Tuples> {
        let Some(filter) = &self.filter else { return Ok(tuples) };
        let mask = filter.mask(&mut Frame::new(&tuples))?;
        Ok(tuples.keep(&mask))
    }

    fn distinct(&self, plain: &Aggregates, group: Large, name: &str) -> Result<ArrayRef> {
        let mut accumulators = plain.start()?;
        let mut last: Option<Tuples> = None;
        let one_of_each = |tuples: Tuples| {
            let ties = self.arrangement.ties(&tuples)?;
            Ok(tuples.keep(&ties.into_iter().map(|is_tied| u8::from(!is_tied)).collect::<Vec<_>>()))
        };
        group.map_sorted(&self.arrangement, one_of_each, |tuples| {
            let is_repeat = match last.replace(tuples.last()) {
                Some(before) => self.arrangement.continues(&before, &tuples)?,
                None => false,
            };
            let new: Vec<_> = (u32::from(is_repeat)..tuples.len() as u32).collect();
            if !new.is_empty() {
                accumulators.add(&tuples.take(&new), &vec![0; new.len()], 1, false)?;
            }
            group.limits.check_held(accumulators.bytes(), name)
        })?;
        Ok(accumulators.finish(1)?.remove(0))
    }

    /// The tuples at these rising `positions` in the order of the values.
    fn at(&self, positions: &[usize], group: Large) -> Result<Tuples> {
        let mut found = Vec::new();
        let mut before = 0;
        group.map_sorted(&self.arrangement, Ok, |tuples| {
            let own = before..before + tuples.len();
            for position in positions.iter().filter(|position| own.contains(position)) {
                found.push(tuples.take(&[(position - before) as u32]));
            }
            before = own.end;
            Ok(())
        })?;
        Ok(Tuples::concat(found).expect("the positions are within the group"))
    }
}
