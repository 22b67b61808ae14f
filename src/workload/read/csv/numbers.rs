//! Parses numbers as spreadsheets write them, where a comma or a point may mark either thousands or decimals.
//!
//! The file's delimiter hints at its locale: a file with semicolons comes from one with decimal commas.

use crate::{text::excerpt, workload::read::row_error::RowError};

/// The characters other than commas and points that group digits: spaces of three kinds, and Swiss apostrophes.
const GROUPING_CHARACTERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];
/// A timestamp must be nearer to 0 than this, which is the year 2286 in Unix nanoseconds.
const MAX_TIMESTAMP: f64 = 1e19;

/// Parses a count, or returns `None` if the text is not a number. The caller checks that the result is whole.
pub(in crate::workload::read) fn parse_count(text: &str, delimiter: u8) -> Result<Option<f64>, RowError> {
    if let Ok(count) = text.parse::<u32>() {
        return Ok(Some(count.into()));
    }
    let text = text.replace(GROUPING_CHARACTERS, "");
    let Some(separator) = ambiguous_separator(&text) else { return Ok(parse_decimal(&text)) };

    // A count has no fraction, so `4,808` can only be 4808. But `4,000` could also be 4.
    let could_be_whole_decimal = text.ends_with("000");
    let marks_thousands = if separator == ',' {
        delimiter == b',' || !could_be_whole_decimal
    } else {
        delimiter == b';' && !could_be_whole_decimal
    };
    if !marks_thousands {
        return Err(ambiguous_number_error(&text));
    }
    Ok(text.replace(separator, "").parse().ok())
}

/// Parses a numeric timestamp, which may have a fraction.
pub(in crate::workload::read) fn parse_timestamp(text: &str, delimiter: u8) -> Result<f64, RowError> {
    let text = text.replace(GROUPING_CHARACTERS, "");
    // Only a point in a file without semicolons is sure to mark decimals.
    if ambiguous_separator(&text).is_some_and(|separator| separator == ',' || delimiter == b';') {
        return Err(ambiguous_number_error(&text));
    }
    match parse_decimal(&text) {
        Some(timestamp) if timestamp.abs() < MAX_TIMESTAMP => Ok(timestamp),
        _ => Err(RowError::new(
            format!("the timestamp `{}` is not a number", excerpt(&text, 40)),
            "write it in seconds, or in the unit of `source.timestamp_unit`",
        )),
    }
}

fn ambiguous_number_error(text: &str) -> RowError {
    RowError::new(
        format!("in `{text}`, the separator could mark thousands or decimals"),
        "write numbers without thousands separators, and with a decimal point",
    )
}

/// Returns the separator of a number such as `4,808`, where it could mark either thousands or decimals.
fn ambiguous_separator(text: &str) -> Option<char> {
    let (before, after) = text.split_once([',', '.'])?;
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_leading_group = (1..=3).contains(&before.len()) && !before.starts_with('0') && is_digits(before);
    let is_later_group = after.len() == 3 && is_digits(after);
    if is_leading_group && is_later_group { text[before.len()..].chars().next() } else { None }
}

/// Parses a number whose last separator marks decimals, unless the same character also occurs earlier.
fn parse_decimal(text: &str) -> Option<f64> {
    let Some(last_index) = text.rfind([',', '.']) else { return text.parse().ok() };
    let before_last = &text[..last_index];
    let last_separator = &text[last_index..=last_index];
    let (whole, fraction) =
        if before_last.contains(last_separator) { (text, "") } else { (before_last, &text[last_index + 1..]) };

    let groups: Vec<&str> = whole.split([',', '.']).collect();
    if groups[1..].iter().any(|group| group.len() != 3) {
        return None;
    }
    format!("{}.{fraction}", groups.concat()).parse().ok()
}
