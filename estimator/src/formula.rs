//! Arithmetic over totals, and its linearisation (the delta method).

/// An output cell as a function of a group's totals. AVG is a sum divided by a count.
#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    /// The total with this number.
    Total(usize),
    /// The entry with this number among the values known exactly for the group.
    Known(usize),
    Add(Box<Formula>, Box<Formula>),
    Subtract(Box<Formula>, Box<Formula>),
    Multiply(Box<Formula>, Box<Formula>),
    Divide(Box<Formula>, Box<Formula>),
    /// A value that rounding moves by at most this much.
    Rounded(Box<Formula>, f64),
    /// The first value, provided that the second is not zero.
    Provided(Box<Formula>, Box<Formula>),
}

/// A formula near the estimated totals.
pub(crate) struct Linear {
    pub value: f64,
    /// The partial derivative by each total that the formula uses.
    pub gradient: Vec<(usize, f64)>,
    /// How far rounding can move the value.
    pub slack: f64,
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

    pub(crate) fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        match self {
            Self::Total(_) | Self::Known(_) => {}
            Self::Rounded(inner, _) => inner.visit(visitor),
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

    pub(crate) fn linearise(&self, total: &impl Fn(usize) -> f64, known: &[f64]) -> Linear {
        let both = |a: &Self, b: &Self| (a.linearise(total, known), b.linearise(total, known));
        match self {
            Self::Total(i) => Linear { value: total(*i), gradient: vec![(*i, 1.0)], slack: 0.0 },
            Self::Known(i) => Linear { value: known[*i], gradient: Vec::new(), slack: 0.0 },
            Self::Rounded(inner, slack) => {
                let inner = inner.linearise(total, known);
                Linear { slack: inner.slack + slack, ..inner }
            }
            Self::Provided(value, _) => value.linearise(total, known),
            Self::Add(a, b) => {
                let (a, b) = both(a, b);
                chain(a.value + b.value, (1.0, a), (1.0, b))
            }
            Self::Subtract(a, b) => {
                let (a, b) = both(a, b);
                chain(a.value - b.value, (1.0, a), (-1.0, b))
            }
            Self::Multiply(a, b) => {
                let (a, b) = both(a, b);
                let (x, y) = (a.value, b.value);
                chain(x * y, (y, a), (x, b))
            }
            Self::Divide(a, b) => {
                let (a, b) = both(a, b);
                let (x, y) = (a.value, b.value);
                chain(x / y, (1.0 / y, a), (-x / (y * y), b))
            }
        }
    }
}

/// The chain rule, given each operand with the derivative of `value` by it.
fn chain(value: f64, (by_a, a): (f64, Linear), (by_b, b): (f64, Linear)) -> Linear {
    let mut gradient = a.gradient;
    gradient.iter_mut().for_each(|(_, slope)| *slope *= by_a);
    for (total, slope) in b.gradient {
        match gradient.iter_mut().find(|(other, _)| *other == total) {
            Some((_, sum)) => *sum += slope * by_b,
            None => gradient.push((total, slope * by_b)),
        }
    }
    Linear { value, gradient, slack: a.slack * by_a.abs() + b.slack * by_b.abs() }
}
