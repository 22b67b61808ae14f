//! A column of dates and times, in any of the usual spellings, as milliseconds since its first row.

use jiff::civil::Date;

use super::Fault;
use crate::text::excerpt;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const FIX: &str = "write times as 2023-11-16 18:17:03.979";

/// The error has the index of its row.
pub(super) fn milliseconds(column: &[String]) -> Result<Vec<f64>, (usize, Fault)> {
    let read = |day_first| -> Result<Vec<i128>, usize> {
        let times = column
            .iter()
            .enumerate()
            .map(|(row, text)| nanoseconds(text, day_first).ok_or(row))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(times.iter().map(|time| time - times[0]).collect())
    };
    let quoted = |row: usize| excerpt(&column[row], 40);
    // Only differences count, so 01/02 needs no settling while the date stays the same.
    let times = match (read(false), read(true)) {
        (Ok(one), Ok(other)) => match one.iter().zip(&other).position(|(a, b)| a != b) {
            Some(row) => {
                return Err((row, Fault::new(format!("in `{}`, either number could be the month", quoted(row)), FIX)));
            }
            None => one,
        },
        (Ok(only), Err(_)) | (Err(_), Ok(only)) => only,
        (Err(one), Err(other)) => {
            return Err((
                one.max(other),
                Fault::new(format!("`{}` is not a date with a time", quoted(one.max(other))), FIX),
            ));
        }
    };
    Ok(times.into_iter().map(|time| time as f64 / 1e6).collect())
}

/// Since the Unix epoch.
fn nanoseconds(text: &str, day_first: bool) -> Option<i128> {
    let text = text.trim().to_lowercase();
    let Some(colon) = text.find(':') else { return unix_time(&text) };
    let clock_start = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let (date, rest) = text.split_at(clock_start);
    let (clock, suffix) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(rest.len()));
    let days = Date::constant(1970, 1, 1).duration_until(day(date, day_first)?).as_secs();
    Some(i128::from(days) * 1_000_000_000 + time_of_day(clock, suffix.trim())?)
}

/// Seconds or milliseconds, told apart by size: the years from 2001 to 2286.
fn unix_time(text: &str) -> Option<i128> {
    match fixed_point(text)? {
        seconds if (10i128.pow(18)..10i128.pow(19)).contains(&seconds) => Some(seconds),
        milliseconds if (10i128.pow(21)..10i128.pow(22)).contains(&milliseconds) => Some(milliseconds / 1000),
        _ => None,
    }
}

/// A decimal number, times 10⁹.
fn fixed_point(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let fraction: u32 = format!("{fraction:0<9}").get(..9)?.parse().ok()?;
    Some(i128::from(whole.parse::<u64>().ok()?) * 1_000_000_000 + i128::from(fraction))
}

fn day(text: &str, day_first: bool) -> Option<Date> {
    let words = text.split(|c: char| !c.is_alphabetic());
    let named = words
        .filter_map(|word| MONTHS.iter().position(|month| word.starts_with(month)))
        .next()
        .map(|month| month as i16 + 1);
    let parts: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty()).collect();
    let numbers: Vec<i16> = parts.iter().map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let year_first = parts.first()?.len() == 4;
    let (year, month, day) = match (named, &numbers[..]) {
        (Some(month), &[year, day]) if year_first => (year, month, day),
        (Some(month), &[day, year]) => (year, month, day),
        (None, &[year, month, day]) if year_first => (year, month, day),
        (None, &[day, month, year]) if day_first || text.contains('.') => (year, month, day),
        (None, &[month, day, year]) => (year, month, day),
        _ => return None,
    };
    Date::new(if year < 100 { year + 2000 } else { year }, month.try_into().ok()?, day.try_into().ok()?).ok()
}

/// `suffix` may have am or pm, and then a zone.
fn time_of_day(clock: &str, suffix: &str) -> Option<i128> {
    let mut parts = clock.split(':');
    let (hour, minute): (u8, u8) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let second = parts
        .next()
        .map_or(Some(0), fixed_point)
        .filter(|&second| second < 61_000_000_000 && hour < 24 && minute < 60 && parts.next().is_none())?;
    let (hour, zone) = match (suffix.strip_prefix("am"), suffix.strip_prefix("pm")) {
        (Some(zone), _) => (hour % 12, zone),
        (_, Some(zone)) => (hour % 12 + 12, zone),
        _ => (hour, suffix),
    };
    let zone = ["utc", "gmt", "z"]
        .iter()
        .fold(zone.trim(), |zone, name| zone.strip_prefix(name).unwrap_or(zone))
        .replace(':', "");
    let east = match zone.len() {
        0 => 0,
        3 | 5 if zone.starts_with(['+', '-']) => {
            format!("{zone:0<5}").parse::<i128>().ok().map(|offset| offset / 100 * 60 + offset % 100)?
        }
        _ => return None,
    };
    Some((i128::from(hour) * 60 + i128::from(minute) - east) * 60_000_000_000 + second)
}
