//! What is compared, and among which elements.

use std::str::FromStr;

use crate::{Error, Result};

pub const MAX_DIMENSIONS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Goal {
    Min,
    Max,
    /// Only elements with the same value are compared.
    Diff,
}

impl Goal {
    pub fn named(word: &str) -> Option<Self> {
        let goals = [("min", Self::Min), ("max", Self::Max), ("diff", Self::Diff)];
        goals.into_iter().find(|(name, _)| word.eq_ignore_ascii_case(name)).map(|(_, goal)| goal)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Criteria {
    /// The name and the goal of each dimension.
    pub dimensions: Vec<(String, Goal)>,
    /// Whether only the youngest of equal elements stays.
    pub is_distinct: bool,
}

impl Criteria {
    pub fn goals(&self) -> impl Iterator<Item = Goal> {
        self.dimensions.iter().map(|(_, goal)| *goal)
    }

    pub fn validate(&self) -> Result<()> {
        if self.dimensions.len() > MAX_DIMENSIONS {
            Err(Error::Setting(format!("a skyline has a limit of {MAX_DIMENSIONS} dimensions")))
        } else if self.goals().all(|goal| goal == Goal::Diff) {
            Err(Error::Setting("a skyline needs a dimension with MIN or MAX".into()))
        } else {
            Ok(())
        }
    }
}

/// Parses text such as `DISTINCT price MIN, "deal size" MAX`.
impl FromStr for Criteria {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let after_distinct = text
            .trim_start()
            .split_once(char::is_whitespace)
            .filter(|(first, _)| first.eq_ignore_ascii_case("distinct"));
        let mut is_quoted = false;
        let parts = after_distinct.map_or(text, |(_, rest)| rest).split(|character| {
            is_quoted ^= character == '"';
            character == ',' && !is_quoted
        });
        let dimension = |part: &str| {
            let (name, goal) = part.trim().rsplit_once(char::is_whitespace)?;
            let name = name.trim_end();
            let quoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
            Some((
                quoted.map_or(name.into(), |name| name.replace("\"\"", "\"")),
                Goal::named(goal)?,
            ))
        };
        let dimensions = parts.map(dimension).collect::<Option<_>>().ok_or_else(|| {
            Error::Setting(
                "expected names with MIN, MAX or DIFF, as in 'price MIN, volume MAX'".into(),
            )
        })?;
        let criteria = Self { dimensions, is_distinct: after_distinct.is_some() };
        criteria.validate().map(|()| criteria)
    }
}

/// A recent part of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Window {
    /// The given number of latest elements.
    Last(u64),
    /// The elements from the n1-th youngest to the n2-th, both included. The youngest is the first.
    Between(u64, u64),
    /// The elements whose time is at most this much before the latest.
    Within(u128),
}

impl Window {
    pub fn validate(self) -> Result<()> {
        match self {
            Self::Last(0) | Self::Between(0, _) | Self::Between(_, 0) => {
                Err(Error::Setting("a window counts its rows from 1".into()))
            }
            Self::Between(n1, n2) if n1 > n2 => Err(Error::Setting(format!(
                "the window from {n1} to {n2} must start with the less"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether the elements that are kept for this window also answer queries on `other`.
    pub(crate) fn serves(self, other: Self) -> bool {
        match (self, other) {
            (Self::Last(own), Self::Last(other) | Self::Between(1, other))
            | (Self::Between(_, own), Self::Last(other) | Self::Between(_, other)) => other <= own,
            (Self::Within(own), Self::Within(other)) => other <= own,
            _ => false,
        }
    }
}
