//! Reads the times of a log. The unit of a number comes from the spec, or from its being a Unix time, and is never assumed.

use super::values::Cell;
use crate::{
    spec::TimeUnit,
    text::excerpt,
    workload::read::{
        csv,
        dates::{self, DateOrder},
        interpreter::MAX_TIMESTAMP_MS,
        row_error::RowError,
    },
};

/// A Unix time needs this many digits to show its second.
const UNIX_SECONDS_DIGITS: usize = 10;

/// Returns a cell's text if it is a date, and not a number.
pub(super) fn date_text<'a>(cell: &'a Cell) -> Option<&'a str> {
    cell.value.as_str().filter(|text| text.contains(':'))
}

/// Returns the Unix time in milliseconds of a date that is not in ISO 8601.
pub(super) fn date_as_ms(text: &str, order: DateOrder) -> Result<f64, RowError> {
    let nanoseconds = dates::parse(text, order).map_err(|_| dates::not_a_date_error(text))?;
    Ok((nanoseconds / 1000) as f64 / 1e3)
}

/// Returns a numeric timestamp in milliseconds.
pub(super) fn number_as_ms(cell: &Cell, spec_unit: Option<TimeUnit>) -> Result<f64, RowError> {
    let number = match cell.value.as_str() {
        Some(text) => Some(csv::parse_timestamp(text.trim(), cell.delimiter)?),
        None => cell.value.as_f64(),
    };
    let number = number.ok_or_else(|| bad_cell(cell, "is not a time", dates::DATE_FIX))?;

    let unix_unit = TimeUnit::guess_from_unix_time(number);
    if unix_unit.is_some() && cell.value.as_str().is_some_and(is_rounded) {
        return Err(bad_cell(cell, "has lost its last digits", "export the log again, with the column as text"));
    }
    let Some(unit) = spec_unit.or(unix_unit) else {
        let fix = "set `source.timestamp_unit` to `s`, `ms`, `us` or `ns`";
        return Err(bad_cell(cell, "is not a Unix time, so its unit is not known", fix));
    };
    let milliseconds = unit.to_milliseconds(number);
    if milliseconds.abs() >= MAX_TIMESTAMP_MS {
        return Err(bad_cell(cell, "is too large in that unit", "correct `source.timestamp_unit`"));
    }
    Ok(milliseconds)
}

/// Whether a spreadsheet has shortened a Unix time, as in `1.70E+09`.
fn is_rounded(text: &str) -> bool {
    let digit_count = |mantissa: &str| mantissa.matches(char::is_numeric).count();
    text.split_once("E+").is_some_and(|(mantissa, _)| digit_count(mantissa) < UNIX_SECONDS_DIGITS)
}

pub(super) fn latency_as_ms(cell: &Cell, unit: TimeUnit) -> Result<f64, RowError> {
    let number = match cell.value.as_str() {
        Some(text) => csv::parse_timestamp(text.trim(), cell.delimiter).ok(),
        None => cell.value.as_f64(),
    };
    let milliseconds = number.map(|number| unit.to_milliseconds(number));
    milliseconds.filter(|milliseconds| (0.0..MAX_TIMESTAMP_MS).contains(milliseconds)).ok_or_else(|| {
        let fix = "write a number from 0 in `source.latency_unit`, with a decimal point and no thousands separator";
        bad_cell(cell, "is not clearly a length of time", fix)
    })
}

fn bad_cell(cell: &Cell, problem: &str, fix: &'static str) -> RowError {
    RowError::new(format!("`{}` is {}, which {problem}", cell.name, excerpt(&cell.value.to_string(), 40)), fix)
}
