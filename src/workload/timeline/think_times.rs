//! Applies `load.trace` to the pauses within sessions.

use std::sync::Arc;

use crate::{progress::Progress, spec::TraceSettings, workload::entry::Entry};

/// Caps each think time at `max_gap`.
///
/// `speed` leaves think times as they are. It stands for more users, and not for quicker ones, whose histories would
/// have less time to be evicted from a cache.
pub(in crate::workload) fn adjust_think_times(entries: &mut [Entry], trace: &TraceSettings, progress: &dyn Progress) {
    let changes_speed = trace.speed.as_slice().iter().any(|speed| speed.0 != 1.0);
    if changes_speed && entries.iter().any(|entry| entry.session.is_some()) {
        progress.notice("`load.trace.speed` changes when sessions start, and their think times stay as they are");
    }

    let Some(max_gap) = trace.max_gap else { return };
    for session in entries.iter_mut().filter_map(|entry| entry.session.as_mut()) {
        for turn in &mut Arc::make_mut(session).turns {
            turn.think_time = turn.think_time.min(max_gap.0);
        }
    }
}
