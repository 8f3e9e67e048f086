//! Arithmetic over totals, and its linearisation (the delta method).

use std::ops::{Add, Div, Mul, Sub};

/// An output cell as a function of a group's totals. AVG is a sum divided by a count.
#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    /// The total with this number.
    Total(usize),
    /// The entry with this number among the values known exactly for the group.
    Known(usize),
    Constant(f64),
    Add(Box<Formula>, Box<Formula>),
    Subtract(Box<Formula>, Box<Formula>),
    Multiply(Box<Formula>, Box<Formula>),
    Divide(Box<Formula>, Box<Formula>),
    Apply(Function, Box<Formula>),
    /// The formula is rounded, which moves its value by at most the given amount.
    Rounded(Box<Formula>, f64),
    /// The first value, provided that the second is not zero.
    Provided(Box<Formula>, Box<Formula>),
    /// The sum or the mean of a formula over the groups in the frame with this number.
    Over {
        frame: usize,
        inner: Box<Formula>,
        is_mean: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Power(f64),
    Logarithm,
    Exponential,
    Absolute,
}

impl Function {
    /// The function's value and its slope at `x`.
    fn at(self, x: f64) -> (f64, f64) {
        match self {
            Self::Power(exponent) => (x.powf(exponent), exponent * x.powf(exponent - 1.0)),
            Self::Logarithm => (x.ln(), x.recip()),
            Self::Exponential => (x.exp(), x.exp()),
            Self::Absolute => (x.abs(), x.signum()),
        }
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $variant:ident) => {
        impl $trait for Formula {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::$variant(self.into(), other.into())
            }
        }
    };
}
operator!(Add, add, Add);
operator!(Sub, sub, Subtract);
operator!(Mul, mul, Multiply);
operator!(Div, div, Divide);

/// The values on which a formula is evaluated. Groups are given by their positions in a list.
pub(crate) trait Values {
    fn total(&self, group: usize, total: usize) -> f64;
    /// The number of units that have changed a total. It is infinite if the total is certain.
    fn units(&self, group: usize, total: usize) -> f64;
    fn known(&self, group: usize, entry: usize) -> f64;
    fn frame(&self, group: usize, frame: usize) -> &[u32];
}

/// The linear approximation of a formula at the estimated totals.
#[derive(Clone)]
pub(crate) struct Linear {
    pub value: f64,
    /// The partial derivatives, each keyed by a group and a total. Entries with the same key add
    /// up.
    pub gradient: Vec<((usize, usize), f64)>,
    /// How far rounding can move the value.
    pub slack: f64,
    /// The fewest contributing units of any total in the formula.
    pub units: f64,
}

impl Linear {
    fn constant(value: f64) -> Self {
        Self { value, gradient: Vec::new(), slack: 0.0, units: f64::INFINITY }
    }

    /// Applies the chain rule. Each operand comes with the derivative of `value` by it.
    fn chain(value: f64, operands: impl IntoIterator<Item = (f64, Self)>) -> Self {
        operands.into_iter().fold(Self::constant(value), |mut whole, (slope, part)| {
            whole.gradient.extend(part.gradient.into_iter().map(|(by, own)| (by, own * slope)));
            Self {
                slack: whole.slack + part.slack * slope.abs(),
                units: whole.units.min(part.units),
                ..whole
            }
        })
    }

    /// Leaves one entry for each total of each group, in order.
    pub fn merged(mut self) -> Self {
        self.gradient.sort_by_key(|&(by, _)| by);
        self.gradient.dedup_by(|later, first| {
            first.1 += if later.0 == first.0 { later.1 } else { 0.0 };
            later.0 == first.0
        });
        self
    }
}

impl Formula {
    /// The totals that the formula uses, in order and without repeats.
    pub fn totals(&self) -> Vec<usize> {
        let mut totals = Vec::new();
        self.visit(&mut |part| {
            if let Self::Total(total) = part {
                totals.push(*total);
            }
        });
        totals.sort_unstable();
        totals.dedup();
        totals
    }

    /// The numbers of the frames through which the formula looks at other groups.
    pub fn frames(&self) -> Vec<usize> {
        let mut frames = Vec::new();
        self.visit(&mut |part| {
            if let Self::Over { frame, .. } = part {
                frames.push(*frame);
            }
        });
        frames
    }

    pub fn has_frames(&self) -> bool {
        !self.frames().is_empty()
    }

    /// Whether the formula's sum over several groups equals its value for all their tuples
    /// together.
    pub fn is_additive(&self) -> bool {
        self.as_weighted_sum().is_some_and(|(_, slack)| slack == 0.0)
    }

    /// Expresses the formula as a sum of totals, each times a constant, if it is one. Returns the
    /// totals with their factors, and how far rounding can move the sum.
    pub(crate) fn as_weighted_sum(&self) -> Option<(Vec<(usize, f64)>, f64)> {
        let scaled = |part: &Self, factor: f64| {
            let (mut terms, slack) = part.as_weighted_sum()?;
            terms.iter_mut().for_each(|(_, own)| *own *= factor);
            Some((terms, slack * factor.abs()))
        };
        match self {
            &Self::Total(total) => Some((vec![(total, 1.0)], 0.0)),
            Self::Rounded(inner, more) => {
                inner.as_weighted_sum().map(|(terms, slack)| (terms, slack + more))
            }
            Self::Add(a, b) | Self::Subtract(a, b) => {
                let sign = if matches!(self, Self::Add(..)) { 1.0 } else { -1.0 };
                let (a, b) = a.as_weighted_sum().zip(scaled(b, sign))?;
                Some(([a.0, b.0].concat(), a.1 + b.1))
            }
            Self::Multiply(a, b) => match (&**a, &**b) {
                (&Self::Constant(factor), other) | (other, &Self::Constant(factor)) => {
                    scaled(other, factor)
                }
                _ => None,
            },
            Self::Divide(a, b) => match **b {
                Self::Constant(divisor) if divisor != 0.0 => scaled(a, divisor.recip()),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn power(self, exponent: f64) -> Self {
        Self::Apply(Function::Power(exponent), self.into())
    }

    pub(crate) fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        match self {
            Self::Total(_) | Self::Known(_) | Self::Constant(_) => {}
            Self::Rounded(inner, _) | Self::Apply(_, inner) | Self::Over { inner, .. } => {
                inner.visit(visitor)
            }
            Self::Add(a, b)
            | Self::Subtract(a, b)
            | Self::Multiply(a, b)
            | Self::Divide(a, b)
            | Self::Provided(a, b) => {
                a.visit(visitor);
                b.visit(visitor);
            }
        }
    }

    /// Linearises the formula for one group. It adds to `poles` each part, such as a divisor, near
    /// whose zero the approximation fails.
    pub(crate) fn linearise(
        &self,
        group: usize,
        values: &impl Values,
        poles: &mut Vec<Linear>,
    ) -> Linear {
        let mut linearise = |part: &Self| part.linearise(group, values, poles);
        match self {
            &Self::Total(total) => Linear {
                gradient: vec![((group, total), 1.0)],
                units: values.units(group, total),
                ..Linear::constant(values.total(group, total))
            },
            &Self::Known(entry) => Linear::constant(values.known(group, entry)),
            &Self::Constant(value) => Linear::constant(value),
            Self::Rounded(inner, slack) => {
                let inner = linearise(inner);
                Linear { slack: inner.slack + slack, ..inner }
            }
            Self::Add(a, b) | Self::Subtract(a, b) => {
                let (a, b) = (linearise(a), linearise(b));
                let sign = if matches!(self, Self::Add(..)) { 1.0 } else { -1.0 };
                Linear::chain(a.value + sign * b.value, [(1.0, a), (sign, b)])
            }
            Self::Multiply(a, b) => {
                let (a, b) = (linearise(a), linearise(b));
                let (x, y) = (a.value, b.value);
                Linear::chain(x * y, [(y, a), (x, b)])
            }
            Self::Divide(a, b) => {
                let (a, b) = (linearise(a), linearise(b));
                let (x, y) = (a.value, b.value);
                poles.push(b.clone());
                Linear::chain(x / y, [(1.0 / y, a), (-x / (y * y), b)])
            }
            Self::Provided(value, condition) => {
                let value = linearise(value);
                let condition = linearise(condition);
                poles.push(condition);
                value
            }
            Self::Apply(function, inner) => {
                let inner = linearise(inner);
                let (value, slope) = function.at(inner.value);
                // An exponential is nearly linear while its argument is known to within a half.
                poles.push(Linear {
                    value: if *function == Function::Exponential { 0.5 } else { inner.value },
                    ..inner.clone()
                });
                Linear::chain(value, [(slope, inner)])
            }
            Self::Over { frame, inner, is_mean } => {
                let members = values.frame(group, *frame).iter();
                let parts: Vec<_> = members
                    .map(|&member| inner.linearise(member as usize, values, poles))
                    .collect();
                let weight = if *is_mean { (parts.len() as f64).recip() } else { 1.0 };
                // A total that is summed over groups pools their units, however few each group has.
                let uncertain =
                    parts.iter().map(|part| part.units).filter(|units| units.is_finite());
                let pooled =
                    uncertain.reduce(f64::add).filter(|_| matches!(**inner, Self::Total(_)));
                let value = weight * parts.iter().map(|part| part.value).sum::<f64>();
                let sum = Linear::chain(value, parts.into_iter().map(|part| (weight, part)));
                Linear { units: pooled.unwrap_or(sum.units), ..sum }
            }
        }
    }
}
