//! Dates and times, in any of the usual spellings.

use jiff::{Timestamp, civil::Date, fmt::temporal::Pieces, tz::Offset};

use super::RowError;
use crate::text::excerpt;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const FIX: &str = "write times as 2023-11-16 18:17:03.979, or as numbers with `source.timestamp_unit`";
/// A reading under which one row follows another by this much has taken a day for the year.
const IMPLAUSIBLE_GAP: i128 = 300 * 86_400 * 1_000_000_000;

/// The order of the numbers in a date that does not start with a year of four digits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Month, day, year.
    Mdy,
    /// Day, month, year.
    Dmy,
    /// Year, month, day.
    Ymd,
}

/// Finds the order of a column's dates, by reading them in every order that fits.
pub(super) struct OrderFinder {
    readings: Vec<DateReading>,
}

struct DateReading {
    order: Order,
    /// The first and the latest time so far.
    times: Option<(i128, i128)>,
    has_implausible_gap: bool,
    /// For each other order, the first line and text at which the two give different times since the first row.
    disagreements: Vec<(Order, u32, String)>,
}

impl OrderFinder {
    pub fn new() -> Self {
        let reading = |order| DateReading { order, times: None, has_implausible_gap: false, disagreements: Vec::new() };
        Self { readings: [Order::Mdy, Order::Dmy, Order::Ymd].map(reading).into() }
    }

    pub fn add(&mut self, text: &str, line: u32) -> Result<(), RowError> {
        self.readings.retain_mut(|reading| {
            let Some(time) = nanoseconds(text, reading.order) else { return false };
            let (first, previous) = reading.times.unwrap_or((time, time));
            reading.has_implausible_gap |= (time - previous).abs() > IMPLAUSIBLE_GAP;
            reading.times = Some((first, time));
            true
        });
        let elapsed = |reading: &DateReading| reading.times.map(|(first, latest)| latest - first);
        let all: Vec<_> = self.readings.iter().map(|reading| (reading.order, elapsed(reading))).collect();
        for reading in &mut self.readings {
            for &(other, other_elapsed) in &all {
                let is_known = reading.disagreements.iter().any(|(known, ..)| *known == other);
                if other_elapsed != elapsed(reading) && !is_known {
                    reading.disagreements.push((other, line, excerpt(text, 40)));
                }
            }
        }
        if self.readings.is_empty() { Err(not_a_date(text)) } else { Ok(()) }
    }

    /// Only differences count, so 01/02 needs no settling while the date stays the same. The error has its line.
    pub fn finish(mut self) -> Result<Order, (u32, RowError)> {
        if self.readings.iter().any(|reading| !reading.has_implausible_gap) {
            self.readings.retain(|reading| !reading.has_implausible_gap);
        }
        let Some(first) = self.readings.first() else { return Ok(Order::Mdy) };
        let is_left = |order: Order| self.readings.iter().any(|reading| reading.order == order);
        match first.disagreements.iter().find(|(other, ..)| is_left(*other)) {
            Some((other, line, text)) => {
                let part = if *other == Order::Ymd { "year" } else { "month" };
                Err((*line, RowError::new(format!("in `{text}`, either number could be the {part}"), FIX)))
            }
            None => Ok(first.order),
        }
    }
}

pub(super) fn not_a_date(text: &str) -> RowError {
    RowError::new(format!("`{}` is not a date with a time", excerpt(text, 40)), FIX)
}

/// An ISO 8601 date with a time, in nanoseconds since the Unix epoch. Without an offset it is in UTC.
pub(super) fn iso_nanoseconds(text: &str) -> Option<i128> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    offset.to_timestamp(pieces.date().to_datetime(pieces.time()?)).ok().map(Timestamp::as_nanosecond)
}

pub(super) fn iso_milliseconds(text: &str) -> Option<f64> {
    iso_nanoseconds(text.trim()).map(|time| (time / 1000) as f64 / 1e3)
}

/// Since the Unix epoch.
pub(super) fn nanoseconds(text: &str, order: Order) -> Option<i128> {
    let text = text.trim().to_lowercase();
    let Some(colon) = text.find(':') else { return unix_time(&text) };
    let clock_start = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let (date, rest) = text.split_at(clock_start);
    let (clock, suffix) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(rest.len()));
    let days = Date::constant(1970, 1, 1).duration_until(day(date, order)?).as_secs();
    Some(i128::from(days) * 1_000_000_000 + time_of_day(clock, suffix.trim())?)
}

/// Seconds, or thousandths, millionths or billionths of them, told apart by size: the years from 2001 to 2286.
fn unix_time(text: &str) -> Option<i128> {
    let billionths = fixed_point(text)?;
    let readings = [0, 3, 6, 9].map(|digits| billionths / 10i128.pow(digits));
    readings.into_iter().find(|nanoseconds| (10i128.pow(18)..10i128.pow(19)).contains(nanoseconds))
}

/// A decimal number, times 10⁹.
fn fixed_point(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let fraction: u32 = format!("{fraction:0<9}").get(..9)?.parse().ok()?;
    Some(i128::from(whole.parse::<u64>().ok()?) * 1_000_000_000 + i128::from(fraction))
}

fn day(text: &str, order: Order) -> Option<Date> {
    let words = text.split(|c: char| !c.is_alphabetic());
    let named = words
        .filter_map(|word| MONTHS.iter().position(|month| word.starts_with(month)))
        .next()
        .map(|month| month as i16 + 1);
    let parts: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty()).collect();
    let numbers: Vec<i16> = parts.iter().map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let has_long_year = parts.iter().any(|part| part.len() == 4);
    let year_first = if has_long_year { parts[0].len() == 4 } else { order == Order::Ymd };
    if order == Order::Ymd && !year_first {
        return None;
    }
    let (year, month, day) = match (named, &numbers[..]) {
        (Some(month), &[year, day]) if year_first => (year, month, day),
        (Some(month), &[day, year]) => (year, month, day),
        (None, &[year, month, day]) if year_first => (year, month, day),
        (None, &[day, month, year]) if order == Order::Dmy || text.contains('.') => (year, month, day),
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
