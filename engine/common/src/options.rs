//! What a user may ask of a query: when to stop, how sure to be, and on which engine to run.

use std::time::Duration;

use crate::error::{Error, Result};

/// Settings for a statement. With several stop rules, the first one met stops it.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// Stop once every estimated cell has bounds within this share of it: 0.01 for ±1%.
    pub error: Option<f64>,
    /// Stop after this long.
    pub time: Option<Duration>,
    /// Stop once this share of the work is done.
    pub fraction: Option<f64>,
    /// The probability with which each cell's bounds hold its true value.
    pub confidence: f64,
    /// Use wider bounds, which hold at all snapshots at once. They stay valid if the user stops
    /// because of the value shown.
    pub anytime: bool,
    /// Where no range can be derived for a summed value, let the largest one seen stand in. A rare,
    /// much larger one then breaks the bounds. Without this option, such a cell has no bounds.
    pub assume_range: bool,
    /// The seed that chooses the sample. Without one, every statement draws a fresh seed.
    pub seed: Option<u64>,
    /// Run on the conventional engine alone.
    pub exact: bool,
    /// Run the conventional engine alongside, each on half the threads. See `Query::twin`.
    pub twin: bool,
    /// Join without key indexes, so that every large table is sampled at first.
    pub no_index: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            error: None,
            time: None,
            fraction: None,
            confidence: 0.95,
            anytime: false,
            assume_range: false,
            seed: None,
            exact: false,
            twin: false,
            no_index: false,
        }
    }
}

impl Options {
    /// Sets an option from text such as `1%` or `500ms`, as `SET name = 'value'` does. The values
    /// `default` and `off` undo that.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let text = value.trim().to_lowercase();
        let given = Some(text.as_str()).filter(|text| !["default", "off", "null"].contains(text));
        let wants = |what: &str| Error::Setting(format!("{name} must be {what}, not '{value}'"));
        let share = || {
            given
                .map(|text| parse_share(text).ok_or_else(|| wants("a share, such as 5% or 0.05")))
                .transpose()
        };
        let switch = || match given {
            Some("on" | "true") => Ok(true),
            None | Some("false") => Ok(false),
            Some(_) => Err(wants("on or off")),
        };
        let mut changed = self.clone();
        match name.to_lowercase().as_str() {
            "error" => changed.error = share()?,
            "fraction" => changed.fraction = share()?,
            "confidence" => changed.confidence = share()?.unwrap_or(Self::default().confidence),
            "time" => {
                let time = given.map(humantime::parse_duration).transpose();
                changed.time =
                    time.map_err(|_| wants("a time with its unit, such as 500ms or 2s"))?;
            }
            "seed" => {
                changed.seed =
                    given.map(str::parse).transpose().map_err(|_| wants("a whole number from 0"))?
            }
            "bounds" => {
                changed.anytime = match given {
                    Some("anytime") => true,
                    None | Some("pointwise") => false,
                    Some(_) => return Err(wants("anytime or pointwise")),
                }
            }
            "assume_range" => changed.assume_range = switch()?,
            "exact" => changed.exact = switch()?,
            "no_index" => changed.no_index = switch()?,
            "twin" => changed.twin = switch()?,
            _ => {
                let known = "error, time, fraction, confidence, bounds, assume_range, seed, exact, twin and no_index";
                return Err(Error::Setting(format!(
                    "there is no setting named {name}; there are {known}"
                )));
            }
        }
        changed.validate()?;
        *self = changed;
        Ok(())
    }

    /// Lists each option's name and value, in the form that [`Self::set`] takes.
    pub fn settings(&self) -> [(&'static str, String); 10] {
        fn text(value: Option<impl ToString>) -> String {
            value.map_or("off".into(), |value| value.to_string())
        }
        [
            ("error", text(self.error)),
            ("time", text(self.time.map(humantime::format_duration))),
            ("fraction", text(self.fraction)),
            ("confidence", self.confidence.to_string()),
            ("bounds", if self.anytime { "anytime" } else { "pointwise" }.into()),
            ("assume_range", text(self.assume_range.then_some("on"))),
            ("seed", text(self.seed)),
            ("exact", text(self.exact.then_some("on"))),
            ("twin", text(self.twin.then_some("on"))),
            ("no_index", text(self.no_index.then_some("on"))),
        ]
    }

    pub fn has_stop_rule(&self) -> bool {
        self.error.is_some() || self.time.is_some() || self.fraction.is_some()
    }

    pub fn validate(&self) -> Result<()> {
        let is_inside = |share: f64| 0.0 < share && share < 1.0;
        let problem = if !self.error.is_none_or(is_inside) {
            "error must be above 0% and below 100%, such as 1% or 0.01"
        } else if !self.fraction.is_none_or(|share| is_inside(share) || share == 1.0) {
            "fraction must be above 0% and at most 100%, such as 5% or 0.05"
        } else if !is_inside(self.confidence) {
            "confidence must be above 0% and below 100%, such as 99% or 0.99"
        } else {
            return Ok(());
        };
        Err(Error::Setting(problem.into()))
    }
}

fn parse_share(text: &str) -> Option<f64> {
    match text.strip_suffix('%') {
        // Shifting the exponent keeps 99.9% from becoming 0.9990000000000001.
        Some(percent) => format!("{}e-2", percent.trim()).parse().ok(),
        None => text.parse().ok(),
    }
}
