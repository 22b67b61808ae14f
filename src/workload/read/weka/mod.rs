//! Reads the agent traces of WEKA's kv-cache-tester. Each trace is one session, and becomes one row with its turns.

mod files;
mod timeline;
mod trace;

pub(super) use self::files::{looks_like_trace, read_file, read_folder};
