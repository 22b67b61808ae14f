//! Caps the pauses within sessions.

use std::{sync::Arc, time::Duration};

use crate::workload::entry::Entry;

/// Shortens each think time that is over `limit`. A case divides what is left by its speed as it plays the session.
pub(in crate::workload) fn cap_think_times(entries: &mut [Entry], limit: Duration) {
    for session in entries.iter_mut().filter_map(|entry| entry.details.session.as_mut()) {
        for turn in &mut Arc::make_mut(session).turns {
            turn.think_time = turn.think_time.min(limit);
        }
    }
}
