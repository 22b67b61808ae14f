//! What the spec and the catalog say about how a file is read.

use super::{answers::AnswerReader, filter::RowFilter};
use crate::spec::{DatasetFormat, TimeUnit};

/// The settings for reading one file.
#[derive(Clone, Default)]
pub(in crate::workload) struct ReadOptions {
    /// The format that the file must have.
    pub format: Option<DatasetFormat>,
    pub filter: RowFilter,
    pub answers: AnswerReader,
    /// The spec's `timestamp_unit`.
    pub timestamp_unit: Option<TimeUnit>,
    /// Whether the run sends each row at its own timestamp.
    pub uses_timestamps: bool,
    /// Whether rows may be turns of a session. Otherwise such rows are refused.
    pub plays_sessions: bool,
    /// Whether all of a row's list of `turns` is read, and not only the first.
    pub reads_all_turns: bool,
}
