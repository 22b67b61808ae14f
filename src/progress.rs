//! How the library tells its caller what it is doing. It never prints.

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
    /// Something that the user may want to know.
    fn notice(&self, _text: &str) {}

    /// Something that the user should act on.
    fn warning(&self, _text: &str) {}

    /// A piece of work begins. It ends when the task is dropped.
    fn start(&self, _label: &str, _total: Option<u64>, _unit: Unit) -> Box<dyn Task> {
        Box::new(())
    }
}

/// A piece of work under way.
pub trait Task: Send + Sync {
    /// `amount` more units are done.
    fn advance(&self, _amount: u64) {}
}

impl Progress for () {}
impl Task for () {}

/// A size for a message, such as "256.6 MiB".
pub(crate) fn bytes(count: u64) -> String {
    let power = (count.max(1).ilog2() / 10).min(4);
    match power {
        0 => format!("{count} B"),
        _ => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
            format!("{:.1} {unit}", count as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}
