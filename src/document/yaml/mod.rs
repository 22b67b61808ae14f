//! Converts between YAML text and JSON values, and finds where in the text a value is written.
//!
//! Two parsers share the work. `serde_yaml` decides what a text means and words its syntax errors. It is no longer
//! maintained, so nothing outside this module uses it. It keeps no positions and expands aliases without a bound, so
//! the events of `saphyr-parser` supply positions and sizes.

mod anchors;
mod error;
mod lenient;
mod outline;
mod positions;
mod recount;
mod size;
#[cfg(test)]
mod tests;
mod value;

pub(crate) use self::value::write;
pub(super) use self::{error::ParseError, outline::Position, positions::PositionIndex, value::parse};
