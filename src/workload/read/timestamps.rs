//! Turns the timestamps of a file's rows into milliseconds.

use crate::spec::TimeUnit;

/// The unit of a file's numeric timestamps. The first of them settles it, so that all are read alike.
pub(super) struct Clock {
    unit: Option<TimeUnit>,
    is_assumed: bool,
}

/// What a format says about the unit of its timestamps.
#[derive(Clone, Copy)]
pub(super) enum FormatUnit {
    /// The format has this unit, whatever the size of its numbers.
    Always(TimeUnit),
    /// The format has this unit, unless its numbers are Unix times.
    Usually(TimeUnit),
    /// Most files with these fields are in milliseconds, but some are in seconds.
    Unknown,
}

impl Clock {
    /// `given` is the spec's `timestamp_unit`.
    pub fn new(given: Option<TimeUnit>) -> Self {
        Self { unit: given, is_assumed: false }
    }

    pub fn milliseconds(&mut self, time: f64, format_unit: FormatUnit) -> f64 {
        let unit = self.unit.get_or_insert_with(|| match (format_unit, TimeUnit::of_unix_time(time)) {
            (FormatUnit::Always(unit), _) | (_, Some(unit)) | (FormatUnit::Usually(unit), None) => unit,
            (FormatUnit::Unknown, None) => {
                self.is_assumed = true;
                TimeUnit::Milliseconds
            }
        });
        unit.to_milliseconds(time)
    }

    /// Whether nothing showed the unit, so that milliseconds were taken for granted.
    pub fn is_assumed(&self) -> bool {
        self.is_assumed
    }
}
