//! Converts a file's numeric timestamps to milliseconds, and rejects a file in which their unit is unclear.

use std::path::Path;

use crate::{
    error::{Error, Result},
    spec::TimeUnit,
};

/// Whole timestamps that are closer than this on average are more likely seconds than milliseconds.
const MIN_MEAN_GAP_OF_WHOLE_MS: f64 = 3.0;
/// Timestamps with fractions that are closer than this on average are more likely seconds than milliseconds.
const MIN_MEAN_GAP_OF_FRACTIONAL_MS: f64 = 1000.0;

/// What a row's format says about the unit of its timestamp.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UnitHint {
    /// A frozen entry is in milliseconds, unless it kept an unconverted timestamp in Unix seconds from its source.
    Frozen,
    /// The format has this unit, unless its numbers are Unix times.
    Usually(TimeUnit),
    /// Most files of the format are in milliseconds, but some are in seconds.
    Unknown,
}

/// Converts the timestamps of one file. The first one decides the unit, so that all are read alike.
pub(super) struct TimestampConverter {
    unit: Option<TimeUnit>,
    /// Whether nothing showed the unit, so that milliseconds were assumed.
    pub is_unit_assumed: bool,
    /// The number of timestamps so far.
    count: u64,
    /// The earliest timestamp so far, as the file writes it.
    earliest: f64,
    /// The latest timestamp so far, as the file writes it.
    latest: f64,
    /// Whether a timestamp in a format of unknown unit had a fraction.
    has_fractions: bool,
}

impl TimestampConverter {
    /// Makes a converter. The spec's `timestamp_unit`, if it has one, overrides whatever the file shows.
    pub fn new(spec_unit: Option<TimeUnit>) -> Self {
        Self {
            unit: spec_unit,
            is_unit_assumed: false,
            count: 0,
            earliest: f64::MAX,
            latest: f64::MIN,
            has_fractions: false,
        }
    }

    pub fn convert_to_ms(&mut self, timestamp: f64, hint: UnitHint) -> f64 {
        self.count += 1;
        self.earliest = self.earliest.min(timestamp);
        self.latest = self.latest.max(timestamp);
        self.has_fractions |= timestamp.fract() != 0.0 && hint == UnitHint::Unknown;

        let unit = self.unit.unwrap_or_else(|| self.infer_unit(timestamp, hint));
        self.unit = Some(unit);
        unit.to_milliseconds(timestamp)
    }

    /// Returns the unit that a file's first timestamp shows, and notes whether that is only an assumption.
    fn infer_unit(&mut self, timestamp: f64, hint: UnitHint) -> TimeUnit {
        let unix_time_unit = TimeUnit::guess_from_unix_time(timestamp);
        match (hint, unix_time_unit) {
            (UnitHint::Frozen, _) => {
                self.is_unit_assumed = unix_time_unit == Some(TimeUnit::Seconds);
                TimeUnit::Milliseconds
            }
            (_, Some(unit)) | (UnitHint::Usually(unit), None) => unit,
            (UnitHint::Unknown, None) => {
                self.is_unit_assumed = true;
                TimeUnit::Milliseconds
            }
        }
    }

    /// Rejects a file whose timestamps were assumed to be milliseconds, but are so close that they look like seconds.
    pub fn check_assumed_unit(&self, path: &Path) -> Result<()> {
        let span = self.latest - self.earliest;
        let min_mean_gap = if self.has_fractions { MIN_MEAN_GAP_OF_FRACTIONAL_MS } else { MIN_MEAN_GAP_OF_WHOLE_MS };
        if self.is_unit_assumed && span > 0.0 && span < min_mean_gap * (self.count - 1) as f64 {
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
