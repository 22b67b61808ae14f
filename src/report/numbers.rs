//! Formats numbers for people to read.

/// The text that is shown for a value that was not measured.
pub(super) const NOT_MEASURED: &str = "-";

const SIGNIFICANT_DIGITS: i32 = 3;
const MAX_DECIMALS: i32 = 6;

/// Formats a number to three significant digits, but keeps every digit before the decimal point.
pub(crate) fn format_number(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let exponent = value.abs().log10().floor() as i32;
    let decimals = (SIGNIFICANT_DIGITS - 1 - exponent).clamp(0, MAX_DECIMALS) as usize;
    format!("{value:.decimals$}")
}

/// Formats a number as `format_number` does, or returns a dash if it was not measured.
pub(super) fn format_optional(value: Option<f64>) -> String {
    value.map_or(NOT_MEASURED.into(), format_number)
}

/// Formats a ratio as a percentage. A ratio between 0 and 1 is never rounded to 0% or to 100%.
pub(crate) fn format_percent(ratio: f64) -> String {
    let text = format!("{:.1}%", 100.0 * ratio);
    if text == "0.0%" && ratio > 0.0 {
        return format!("{}%", format_number(100.0 * ratio));
    }
    if text == "100.0%" && ratio < 1.0 {
        return "99.9%".into();
    }
    text.replace(".0%", "%")
}

/// Formats a relative change as a percentage with a sign, such as `+30.0%`.
pub(super) fn format_change(change: f64) -> String {
    format!("{:+.1}%", 100.0 * change)
}

/// Formats an interval as `LOW to HIGH`, using `format_end` for each end.
pub(super) fn format_interval([low, high]: [f64; 2], format_end: fn(f64) -> String) -> String {
    format!("{} to {}", format_end(low), format_end(high))
}
