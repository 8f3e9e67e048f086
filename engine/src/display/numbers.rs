//! Numbers with only the digits that mean something.

use std::time::Duration;

use dbo_estimator::Interval;

/// Outside these powers of ten, numbers are written with an exponent.
const PLAIN_POWERS: std::ops::RangeInclusive<i32> = -12..=15;

/// Writes `value ± error`, where the error has two digits and still reaches both bounds.
pub fn estimate(value: f64, bounds: Option<Interval>, is_whole: bool) -> String {
    let least_power = if is_whole { 0 } else { i32::MIN };
    let Some(bounds) = bounds.filter(|bounds| bounds.reach_from(value) > 0.0) else {
        return format!("{} ± ?", to_power(value, power_of_digit(value, 3).max(least_power)));
    };
    let power = power_of_digit(bounds.reach_from(value), 2).max(least_power);
    let unit = 10f64.powi(power);
    let shown = (value / unit).round() * unit;
    format!(
        "{} ± {}",
        to_power(shown, power),
        to_power((bounds.reach_from(shown) / unit).ceil() * unit, power)
    )
}

/// Writes `low to high`, rounded outwards. This is for bounds that have the value at one end.
pub fn span(Interval { low, high }: Interval) -> String {
    let power = power_of_digit(high - low, 3);
    let unit = 10f64.powi(power);
    // An end that is a multiple of the unit, but for rounding, must not move out by a whole unit.
    let tiny = 1e-6;
    format!(
        "{} to {}",
        to_power((low / unit + tiny).floor() * unit, power),
        to_power((high / unit - tiny).ceil() * unit, power)
    )
}

/// The power of ten of the `digit`th significant digit of `value`.
fn power_of_digit(value: f64, digit: i32) -> i32 {
    if value.is_normal() { value.abs().log10().floor() as i32 + 1 - digit } else { 0 }
}

/// Writes `value`, rounded to a multiple of a power of ten.
fn to_power(value: f64, power: i32) -> String {
    if !PLAIN_POWERS.contains(&power) || !value.is_finite() {
        let decimals = (power_of_digit(value, 1) - power).max(0) as usize;
        return format!("{value:.decimals$e}");
    }
    let multiples = (value / 10f64.powi(power)).round();
    match usize::try_from(power) {
        // Scaling up in floating point could spoil the zeros.
        Ok(zeros) if multiples != 0.0 => separate(&format!("{multiples}{}", "0".repeat(zeros))),
        Ok(_) => "0".to_owned(),
        Err(_) => grouped(value, power.unsigned_abs() as usize),
    }
}

/// Writes a number with commas between the thousands.
pub fn grouped(value: f64, decimals: usize) -> String {
    separate(&format!("{value:.decimals$}"))
}

/// Writes a count with its noun, as in `1 row` or `2,000 rows`.
pub fn counted(number: f64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number, 0), if number == 1.0 { "" } else { "s" })
}

/// Puts commas between the thousands of a number that is already text.
fn separate(number: &str) -> String {
    let mut text = number.to_owned();
    let first = usize::from(number.starts_with('-'));
    let end = number.find('.').unwrap_or(number.len());
    for position in (first + 1..end).rev().skip(2).step_by(3) {
        text.insert(position, ',');
    }
    text
}

/// Writes a share as a percentage with two digits. A share below 1 never shows as 100%.
pub fn percent(share: f64) -> String {
    // Rounding first keeps 0.999% from showing three digits.
    let percent = if share < 0.1 {
        format!("{:.1e}", 100.0 * share).parse().unwrap_or(share)
    } else {
        100.0 * share
    };
    match percent {
        99.0..100.0 => format!("{:.1}%", percent.min(99.9)),
        _ => format!("{}%", to_power(percent, power_of_digit(percent, 2).clamp(-4, 0))),
    }
}

/// As [`percent`], but with a plus sign before a positive share.
pub fn signed_percent(share: f64) -> String {
    format!("{}{}", if share > 0.0 { "+" } else { "" }, percent(share))
}

/// Writes a time in milliseconds, or from one second up in seconds.
pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() * 1e3 {
        milliseconds @ ..10.0 => format!("{milliseconds:.1} ms"),
        milliseconds @ ..1000.0 => format!("{milliseconds:.0} ms"),
        milliseconds => format!("{:.1} s", milliseconds / 1e3),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_shows_the_digits_that_its_bounds_allow() {
        let around =
            |value: f64, reach: f64| Some(Interval { low: value - reach, high: value + reach });
        assert_eq!(
            estimate(451_022_311.5, around(451_022_311.5, 4_122_311.5), false),
            "451,000,000 ± 4,200,000"
        );
        assert_eq!(
            estimate(-0.050_013, around(-0.050_013, 0.000_214), false),
            "-0.05001 ± 0.00022"
        );
        assert_eq!(estimate(1234.0, around(1234.0, 2.3), true), "1,234 ± 3");
        assert_eq!(estimate(-123_456.0, None, true), "-123,000 ± ?");
        assert_eq!(estimate(2.5e40, around(2.5e40, 1.25e38), false), "2.500e40 ± 1.3e38");
    }

    #[test]
    fn nearly_all_is_not_all() {
        assert_eq!(
            [0.000_68, 0.009_99, 0.25, 0.999_99, 1.0].map(percent),
            ["0.068%", "1.0%", "25%", "99.9%", "100%"]
        );
    }
}
