//! Numbers as spreadsheets write them, with either separator for thousands and for decimals.

use super::RowError;
use crate::text::excerpt;

/// A count has no fraction, which settles what most separators mean.
pub(super) fn count(text: &str, delimiter: u8) -> Result<Option<f64>, RowError> {
    if let Ok(count) = text.parse::<u32>() {
        return Ok(Some(count.into()));
    }
    let text = without_spacing(text);
    let is_thousands = |separator| if separator == ',' { delimiter == b',' } else { delimiter == b';' };
    match lone_separator(&text) {
        Some(separator) if is_thousands(separator) && (separator == ',' || !text.ends_with("000")) => {
            Ok(text.replace(separator, "").parse().ok())
        }
        Some(',') if !text.ends_with("000") => Ok(text.replace(',', "").parse().ok()),
        Some(_) => Err(ambiguous(&text)),
        None => Ok(decimal(&text)),
    }
}

pub(super) fn time(text: &str, delimiter: u8) -> Result<f64, RowError> {
    let text = without_spacing(text);
    if lone_separator(&text).is_some_and(|separator| separator == ',' || delimiter == b';') {
        return Err(ambiguous(&text));
    }
    decimal(&text).filter(|time| time.abs() < 1e19).ok_or_else(|| {
        let cause = format!("the timestamp `{}` is not a number", excerpt(&text, 40));
        RowError::new(cause, "write it in seconds, or in the unit of `source.timestamp_unit`")
    })
}

fn ambiguous(text: &str) -> RowError {
    RowError::new(
        format!("in `{text}`, the separator could mark thousands or decimals"),
        "write numbers without thousands separators, and with a decimal point",
    )
}

fn without_spacing(text: &str) -> String {
    text.replace([' ', '\u{a0}', '\u{202f}', '\'', '’'], "")
}

/// The separator of a number such as `4,808`, which alone does not say what it separates.
fn lone_separator(text: &str) -> Option<char> {
    let (before, after) = text.split_once([',', '.'])?;
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let could_group = (1..=3).contains(&before.len())
        && !before.starts_with('0')
        && after.len() == 3
        && digits(before)
        && digits(after);
    text[before.len()..].chars().next().filter(|_| could_group)
}

/// Any other number. The last separator is the decimal one, unless it occurs twice.
fn decimal(text: &str) -> Option<f64> {
    let Some(last) = text.rfind([',', '.']) else { return text.parse().ok() };
    let (whole, fraction) =
        if text[..last].contains(&text[last..=last]) { (text, "") } else { (&text[..last], &text[last + 1..]) };
    let groups: Vec<&str> = whole.split([',', '.']).collect();
    format!("{}.{fraction}", groups.concat()).parse().ok().filter(|_| groups[1..].iter().all(|group| group.len() == 3))
}
