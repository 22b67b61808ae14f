//! Parses a date with a time, as spreadsheets and logs write it. A time without an offset is in UTC.
//!
//! ISO 8601 goes to jiff's own parser. Any other text must be a date in one of `DATE_FORMATS`, a time in one of
//! `TIME_FORMATS`, and perhaps a UTC offset, which covers RFC 2822 too. Or it must be in one of `LOG_FORMATS`.

use std::ops::Range;

use jiff::{
    civil::{Date, DateTime, Time},
    fmt::{strtime::BrokenDownTime, temporal::Pieces},
    tz::Offset,
};

use super::row_error::RowError;
use crate::text::excerpt;

/// Nanoseconds since the Unix epoch.
pub(super) type UnixNanoseconds = i128;

/// The order of the numbers in a date such as 01/02/03.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DateOrder {
    MonthDayYear,
    DayMonthYear,
    YearMonthDay,
}

pub(super) const ALL_ORDERS: &[DateOrder] =
    &[DateOrder::MonthDayYear, DateOrder::DayMonthYear, DateOrder::YearMonthDay];
const YEAR_LAST_ORDERS: &[DateOrder] = &[DateOrder::MonthDayYear, DateOrder::DayMonthYear];

/// The `strptime` formats of a date after `normalize_date`, each with the orders under which it is tried.
const DATE_FORMATS: [(&str, &[DateOrder]); 12] = [
    ("%Y/%m/%d", ALL_ORDERS),
    ("%m/%d/%Y", &[DateOrder::MonthDayYear]),
    ("%m/%d/%y", &[DateOrder::MonthDayYear]),
    ("%d/%m/%Y", &[DateOrder::DayMonthYear]),
    ("%d/%m/%y", &[DateOrder::DayMonthYear]),
    ("%y/%m/%d", &[DateOrder::YearMonthDay]),
    ("%d/%b/%Y", YEAR_LAST_ORDERS),
    ("%d/%b/%y", YEAR_LAST_ORDERS),
    ("%b/%d/%Y", YEAR_LAST_ORDERS),
    ("%b/%d/%y", YEAR_LAST_ORDERS),
    ("%Y/%b/%d", ALL_ORDERS),
    ("%y/%b/%d", &[DateOrder::YearMonthDay]),
];
/// The `strptime` formats of a time, longest first.
const TIME_FORMATS: [&str; 4] = ["%H:%M:%S%.f %p", "%H:%M:%S%.f", "%H:%M %p", "%H:%M"];
/// The `strptime` formats of an offset: `+0530`, and `+05:30` or `+05`.
const OFFSET_FORMATS: [&str; 2] = ["%z", "%:::z"];
/// The `strptime` formats of logs that are not a date, a time and an offset: those of Apache and nginx, `ctime` and Go.
const LOG_FORMATS: [&str; 3] = ["%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S%.f %Y", "%Y-%m-%d %H:%M:%S%.f %z UTC"];
/// The names of UTC, which may stand alone or before an offset.
const UTC_NAMES: [&str; 3] = ["utc", "gmt", "z"];
/// The words that say nothing in a date, as in "November 16th, 2023 at" and in Chinese, Japanese and Korean dates.
const FILLER_WORDS: [&str; 13] = ["t", "at", "of", "st", "nd", "rd", "th", "年", "月", "日", "년", "월", "일"];
/// jiff's `%Y` also takes fewer than four digits. A year below this is left to the formats with `%y`.
const MIN_YEAR: i16 = 1000;
/// The times that a bare number may stand for: the years from 2001 to 2286.
const UNIX_TIME_RANGE: Range<UnixNanoseconds> = 10i128.pow(18)..10i128.pow(19);

/// The fix for every date that cannot be read.
pub(super) const DATE_FIX: &str = "write times as 2023-11-16 18:17:03.979, or as numbers with `source.timestamp_unit`";

/// Why a text is not a date with a time. The variants are in the order in which parsing meets them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DateProblem {
    NoTime,
    InvalidDate,
    InvalidTime,
    UnknownZone,
    /// The text is valid by itself, but not in an order that fits the rest of its column.
    MixedOrders,
}

impl DateProblem {
    fn describe(self) -> &'static str {
        match self {
            Self::NoTime => "it has no time of day, and is not a Unix time",
            Self::InvalidDate => "what comes before the time is not a day, a month and a year in a known format",
            Self::InvalidTime => "its time of day is not valid",
            Self::UnknownZone => "what follows the time is not UTC, or an offset such as +01:00",
            Self::MixedOrders => "its day, month and year are not in the same order as in the rows above it",
        }
    }
}

/// Returns the error for a cell that could not be read as a date, with the cause under the order that got furthest.
pub(super) fn not_a_date_error(text: &str) -> RowError {
    let mut problem = DateProblem::NoTime;
    for &order in ALL_ORDERS {
        problem = problem.max(parse(text, order).err().unwrap_or(DateProblem::MixedOrders));
    }
    RowError::new(format!("`{}` is not a date with a time: {}", excerpt(text, 40), problem.describe()), DATE_FIX)
}

/// Parses an ISO 8601 date with a time.
pub(super) fn parse_iso(text: &str) -> Option<UnixNanoseconds> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    to_unix_nanoseconds(pieces.date().to_datetime(pieces.time()?), offset)
}

/// Parses an ISO 8601 date with a time, as milliseconds since the Unix epoch, cut to whole microseconds.
pub(super) fn parse_iso_as_ms(text: &str) -> Option<f64> {
    let microseconds = parse_iso(text.trim())? / 1000;
    Some(microseconds as f64 / 1e3)
}

/// Parses a date with a time in any of the listed formats, or a Unix time. An ambiguous date is read in this `order`.
pub(super) fn parse(text: &str, order: DateOrder) -> Result<UnixNanoseconds, DateProblem> {
    let text = text.trim();
    parse_in_parts(text, order).or_else(|problem| parse_log_format(text).ok_or(problem))
}

/// Parses a date, a time and an offset one after the other, or else a Unix time.
fn parse_in_parts(text: &str, order: DateOrder) -> Result<UnixNanoseconds, DateProblem> {
    let text = text.to_lowercase();
    let Some((before_colon, _)) = text.split_once(':') else {
        return parse_unix_time(&text).ok_or(DateProblem::NoTime);
    };
    // The time starts with the digits before the first colon.
    let date_text = before_colon.trim_end_matches(|c: char| c.is_ascii_digit());
    let date = parse_date(date_text, order).ok_or(DateProblem::InvalidDate)?;
    let (time, offset) = parse_time_and_offset(&text[date_text.len()..])?;
    to_unix_nanoseconds(date.to_datetime(time), offset).ok_or(DateProblem::InvalidDate)
}

fn parse_log_format(text: &str) -> Option<UnixNanoseconds> {
    let parsed = LOG_FORMATS.iter().find_map(|format| BrokenDownTime::parse(format, text).ok())?;
    let datetime = parsed.to_datetime().ok().filter(|datetime| datetime.year() >= MIN_YEAR)?;
    to_unix_nanoseconds(datetime, parsed.offset().unwrap_or(Offset::UTC))
}

fn to_unix_nanoseconds(datetime: DateTime, offset: Offset) -> Option<UnixNanoseconds> {
    Some(offset.to_timestamp(datetime).ok()?.as_nanosecond())
}

fn parse_date(text: &str, order: DateOrder) -> Option<Date> {
    // No locale writes the month first in a date with dots.
    let order = if order == DateOrder::MonthDayYear && is_dotted(text) { DateOrder::DayMonthYear } else { order };
    let normalized = normalize_date(text);
    DATE_FORMATS
        .iter()
        .filter(|(_, orders)| orders.contains(&order))
        .filter_map(|(format, _)| Date::strptime(format, &normalized).ok())
        .find(|date| date.year() >= MIN_YEAR)
}

/// Whether a dot follows a date's first number. A dot after an abbreviation, as in "Thu. 01/02/2023", does not count.
fn is_dotted(date: &str) -> bool {
    let from_first_number = date.trim_start_matches(|c: char| !c.is_ascii_digit());
    from_first_number.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.')
}

/// Joins a date's numbers and its month's abbreviation with slashes, so that one format serves for any punctuation.
///
/// For example, `thursday, november 16th, 2023` becomes `nov/16/2023`. Other words stay, and then match no format.
fn normalize_date(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    let is_same_class = |a: &char, b: &char| a.is_numeric() == b.is_numeric() && a.is_alphabetic() == b.is_alphabetic();

    let mut parts: Vec<String> = Vec::new();
    for run in characters.chunk_by(is_same_class) {
        if run[0].is_numeric() {
            parts.push(run.iter().collect());
        } else if run[0].is_alphabetic() {
            let abbreviation: String = run.iter().take(3).collect();
            let is_ignored =
                FILLER_WORDS.contains(&&*abbreviation) || BrokenDownTime::parse("%a", &abbreviation).is_ok();
            if !is_ignored {
                parts.push(abbreviation);
            }
        }
    }
    parts.join("/")
}

fn parse_time_and_offset(text: &str) -> Result<(Time, Offset), DateProblem> {
    // Many locales write a decimal comma, and ICU puts a narrow no-break space before AM and PM.
    let text = text.replace(',', ".").replace(char::is_whitespace, " ");
    let (parsed, length) = TIME_FORMATS
        .iter()
        .find_map(|format| BrokenDownTime::parse_prefix(format, &text).ok())
        .ok_or(DateProblem::InvalidTime)?;
    let time = parsed.to_time().map_err(|_| DateProblem::InvalidTime)?;

    let rest = text[length..].trim();
    // A shorter format matches the start of a time whose seconds are not valid.
    if rest.starts_with(|c: char| c.is_ascii_digit() || c == ':' || c == '.') {
        return Err(DateProblem::InvalidTime);
    }
    let offset = parse_offset(rest).ok_or(DateProblem::UnknownZone)?;
    Ok((time, offset))
}

fn parse_offset(text: &str) -> Option<Offset> {
    let offset = UTC_NAMES.iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text);
    if offset.is_empty() {
        return Some(Offset::UTC);
    }
    OFFSET_FORMATS.iter().find_map(|format| BrokenDownTime::parse(format, offset).ok()?.offset())
}

/// Parses a Unix time in seconds, milliseconds, microseconds or nanoseconds. The number's size shows its unit.
fn parse_unix_time(text: &str) -> Option<UnixNanoseconds> {
    // Integers keep the nanoseconds that a float would round.
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let whole: u64 = whole.parse().ok()?;
    let billionths: u32 = format!("{fraction:0<9}").get(..9)?.parse().ok()?;
    let nanoseconds_if_seconds = i128::from(whole) * 1_000_000_000 + i128::from(billionths);

    let units_per_second = [1, 1_000, 1_000_000, 1_000_000_000];
    units_per_second.into_iter().map(|units| nanoseconds_if_seconds / units).find(|time| UNIX_TIME_RANGE.contains(time))
}
