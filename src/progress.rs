//! The traits through which the library reports progress to its caller. The library itself never prints.

/// What a [`Task`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Bytes of a file.
    Bytes,
    /// Requests or entries.
    Items,
}

/// Receives notices and progress. Every method does nothing by default, and `()` is silent.
pub trait Progress: Sync {
    /// Reports something that the user may want to know.
    fn notice(&self, _text: &str) {}

    /// Reports something that the user should act on.
    fn warning(&self, _text: &str) {}

    /// Reports that a piece of work begins. The work ends when the returned task is dropped.
    fn start(&self, _label: &str, _total: Option<u64>, _unit: Unit) -> Box<dyn Task> {
        Box::new(())
    }
}

/// A piece of work in progress.
pub trait Task: Send + Sync {
    /// Reports that `amount` more units are done.
    fn advance(&self, _amount: u64) {}

    /// Reports how the work is going, such as the figures of the requests so far. It replaces the earlier status.
    fn set_status(&self, _text: &str) {}
}

impl Progress for () {}
impl Task for () {}

/// Formats a number of bytes for a message, such as "256.6 MiB".
pub(crate) fn format_bytes(count: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

    let power = (count.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
    let unit = UNITS[power];
    if power == 0 {
        return format!("{count} {unit}");
    }
    let unit_bytes = 1024u64.pow(power as u32);
    format!("{:.1} {unit}", count as f64 / unit_bytes as f64)
}
