//! Turns the timestamps of a file's rows into milliseconds, and refuses those whose unit is in doubt.

use std::path::Path;

use crate::{
    error::{Error, Result},
    spec::TimeUnit,
};

/// Rows this close on average are more likely seconds than milliseconds apart, with whole and with fractional times.
const SHORTEST_WHOLE_GAP: f64 = 3.0;
const SHORTEST_FRACTIONAL_GAP: f64 = 1000.0;

/// The unit of a file's numeric timestamps. The first of them settles it, so that all are read alike.
pub(super) struct Clock {
    unit: Option<TimeUnit>,
    /// Whether nothing showed the unit, so that milliseconds were taken for granted.
    pub is_assumed: bool,
    /// What the times so far were like.
    count: u64,
    earliest: f64,
    latest: f64,
    has_fractions: bool,
}

/// What a format says about the unit of its timestamps.
#[derive(Clone, Copy)]
pub(super) enum FormatUnit {
    /// An entry that inferlab froze is in milliseconds, unless it kept a note in Unix seconds from its source.
    Frozen,
    /// The format has this unit, unless its numbers are Unix times.
    Usually(TimeUnit),
    /// Most files with these fields are in milliseconds, but some are in seconds.
    Unknown,
}

impl Clock {
    /// `given` is the spec's `timestamp_unit`.
    pub fn new(given: Option<TimeUnit>) -> Self {
        Self { unit: given, is_assumed: false, count: 0, earliest: f64::MAX, latest: f64::MIN, has_fractions: false }
    }

    pub fn milliseconds(&mut self, time: f64, format_unit: FormatUnit) -> f64 {
        self.count += 1;
        self.earliest = self.earliest.min(time);
        self.latest = self.latest.max(time);
        self.has_fractions |= time.fract() != 0.0 && matches!(format_unit, FormatUnit::Unknown);
        let unit = self.unit.get_or_insert_with(|| match (format_unit, TimeUnit::of_unix_time(time)) {
            (FormatUnit::Frozen, unix) => {
                self.is_assumed = unix == Some(TimeUnit::Seconds);
                TimeUnit::Milliseconds
            }
            (_, Some(unit)) | (FormatUnit::Usually(unit), None) => unit,
            (FormatUnit::Unknown, None) => {
                self.is_assumed = true;
                TimeUnit::Milliseconds
            }
        });
        unit.to_milliseconds(time)
    }

    /// Refuses times that were taken for milliseconds and look like seconds.
    pub fn check(&self, path: &Path) -> Result<()> {
        let span = self.latest - self.earliest;
        let shortest_gap = if self.has_fractions { SHORTEST_FRACTIONAL_GAP } else { SHORTEST_WHOLE_GAP };
        if self.is_assumed && span > 0.0 && span < shortest_gap * (self.count - 1) as f64 {
            let cause = format!(
                "the {} timestamps of {} span {span}, which could be seconds or milliseconds",
                self.count,
                path.display()
            );
            return Err(Error::input(cause).fix("set `source.timestamp_unit` to `s` or `ms`"));
        }
        Ok(())
    }
}
