//! Counts the sessions that started, by how they ended.

use super::live_sessions::{Ending, SessionEvent};
use crate::analysis::format::SessionFigures;

#[derive(Clone, Copy, Default)]
pub(super) struct SessionCounts {
    started: u64,
    completed: u64,
    failed: u64,
    abandoned: u64,
    cut_off_turns: u64,
}

impl SessionCounts {
    pub fn add(&mut self, event: SessionEvent) {
        match event {
            SessionEvent::Started => self.started += 1,
            SessionEvent::Ended { ending: Ending::Completed { .. }, .. } => self.completed += 1,
            SessionEvent::Ended { ending: Ending::Failed, .. } => self.failed += 1,
            SessionEvent::Ended { ending: Ending::Abandoned, .. } => self.abandoned += 1,
            SessionEvent::CutOff { unsent_turns, .. } => self.cut_off_turns += u64::from(unsent_turns),
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.started += later.started;
        self.completed += later.completed;
        self.failed += later.failed;
        self.abandoned += later.abandoned;
        self.cut_off_turns += later.cut_off_turns;
    }

    /// Returns the counts without any rates, if any session started. A session that never ended was cut off.
    pub fn to_figures(self) -> Option<SessionFigures> {
        let Self { started, completed, failed, abandoned, cut_off_turns } = self;
        let cut_off = started - completed - failed - abandoned;
        (started > 0).then(|| SessionFigures {
            started,
            completed,
            failed,
            abandoned,
            cut_off,
            cut_off_turns,
            ..Default::default()
        })
    }
}
