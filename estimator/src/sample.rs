//! How much of a population has been read, and in units of what sizes.

use serde::{Deserialize, Serialize};

/// A uniform sample, drawn without replacement and reported in units of any size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    population_rows: u64,
    rows: u64,
    squared_unit_rows: f64,
}

impl Sample {
    /// Starts an empty sample of a population of `population_rows`.
    pub fn of(population_rows: u64) -> Self {
        Self { population_rows, rows: 0, squared_unit_rows: 0.0 }
    }

    /// Counts one more unit, whether or not it contributed to any group.
    pub fn add_unit(&mut self, rows: u64) {
        self.rows += rows;
        self.squared_unit_rows += (rows as f64).powi(2);
    }

    /// Counts `rows` more units, of one row each.
    pub fn add_single_rows(&mut self, rows: u64) {
        self.rows += rows;
        self.squared_unit_rows += rows as f64;
    }

    /// The rows read so far.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Whether every row has been read, so that the totals are exact.
    pub fn is_complete(&self) -> bool {
        self.rows == self.population_rows
    }

    /// The probability that a given row has been read.
    pub fn share(&self) -> f64 {
        if self.is_complete() { 1.0 } else { self.rows as f64 / self.population_rows as f64 }
    }

    pub(crate) fn squared_unit_rows(&self) -> f64 {
        self.squared_unit_rows
    }

    /// The number of equal units that would tell as much about the variance (Satterthwaite).
    pub(crate) fn effective_units(&self) -> f64 {
        (self.rows as f64).powi(2) / self.squared_unit_rows
    }
}
