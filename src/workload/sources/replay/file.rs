//! Reads a replayed file as requests and whole sessions, by the spec's columns or in the format that it shows.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{
    assets::DataFile,
    error::Result,
    spec::{DatasetFormat, Replay},
    workload::{
        context::SourceContext,
        read::{self, AnswerReader, LogFile, ReadOptions, Row, RowBody, RowFilter, RowVisitor, SessionIndex},
        rows::DropReason,
        timeline::{TimeChanges, TimedRows, Timeline},
    },
};

pub(super) struct ReplayFile<'a> {
    pub data: &'a DataFile,
    /// This is set if the spec names the file's columns.
    log: Option<LogFile<'a>>,
    /// A log is cut to its window and sorted row by row, as each row is a whole prompt. Other files are left as they are.
    log_timeline: Timeline,
    remaining_changes: TimeChanges<'a>,
    options: ReadOptions,
    sessions: SessionIndex,
    /// The number of rows that the filter left out in the latest whole reading.
    filtered_rows: AtomicU64,
}

impl<'a> ReplayFile<'a> {
    pub fn open(context: SourceContext<'a>, data: &'a DataFile, settings: &'a Replay) -> Result<Self> {
        if settings.columns.is_some() || !data.path.is_dir() {
            read::check_columns(data, settings)?;
        }
        let mut file = Self {
            data,
            log: LogFile::new(data, settings),
            filtered_rows: AtomicU64::new(0),
            log_timeline: Timeline::default(),
            remaining_changes: TimeChanges::of_trace(context.spec.load.trace.as_ref()),
            options: ReadOptions {
                filter: RowFilter(settings.filter.clone()),
                answers: AnswerReader::new(context.spec, settings.expected_answer.as_ref()),
                timestamp_unit: settings.timestamp_unit,
                uses_timestamps: context.uses_timestamps(),
                plays_sessions: true,
                reads_all_turns: true,
                ..ReadOptions::default()
            },
            sessions: SessionIndex::default(),
        };

        let columns = settings.columns.as_deref();
        if columns.is_some_and(|columns| columns.timestamp.is_some()) {
            let changes = TimeChanges { window: file.remaining_changes.window.take(), sorts: true, max_gap: None };
            file.log_timeline = Timeline::survey(&file, &data.path.display().to_string(), changes)?;
        }
        if columns.is_none_or(|columns| columns.session.is_some()) {
            file.sessions = SessionIndex::scan(data, &file.options, &|options, visit| file.read(options, visit))?;
        }
        Ok(file)
    }

    /// Returns what `load.trace` still has to change in the rows of `for_each_row`.
    pub fn remaining_changes(&self) -> TimeChanges<'a> {
        self.remaining_changes
    }

    pub fn filtered_rows(&self) -> u64 {
        self.filtered_rows.load(Ordering::Relaxed)
    }

    /// Passes each request to `visit`, and the first row of each session with its later turns.
    pub fn for_each_row(&self, visit: &mut RowVisitor) -> Result<()> {
        self.sessions.for_each_row(self.data, &self.options, &|options, visit| self.read(options, visit), visit)
    }

    fn read(&self, options: &ReadOptions, visit: &mut RowVisitor) -> Result<()> {
        match self.log {
            Some(_) => self.log_timeline.for_each_row(self, visit),
            None => self.read_as_written(options, visit),
        }
    }

    fn read_as_written(&self, options: &ReadOptions, visit: &mut RowVisitor) -> Result<()> {
        let filtered_rows = match &self.log {
            Some(log) => log.read_rows(&options.answers, visit)?,
            None => read::read_rows(self.data, options, visit)?,
        };
        self.filtered_rows.store(filtered_rows, Ordering::Relaxed);
        Ok(())
    }
}

impl TimedRows for ReplayFile<'_> {
    fn for_each_recorded_row(&self, visit: &mut RowVisitor) -> Result<()> {
        self.read_as_written(&self.options, visit)
    }

    fn may_send(&self, row: &Row) -> bool {
        reason_to_pass_over(row).is_none()
    }
}

/// Returns why a row of a real server's record holds no request to send, if it does not.
pub(super) fn reason_to_pass_over(row: &Row) -> Option<DropReason> {
    match (row.format, row.output_length, &row.body) {
        (DatasetFormat::Burstgpt | DatasetFormat::Log, Some(0), _) => Some(DropReason::FailedRequest),
        (DatasetFormat::Log, _, RowBody::Length { tokens: 0, .. }) => Some(DropReason::Empty),
        _ => None,
    }
}
