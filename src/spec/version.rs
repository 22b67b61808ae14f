//! Checks the `version` of a spec or a catalog.

use crate::document::{Document, Problem};

const CURRENT_VERSION: u32 = 1;

/// Returns the format version that this build reads, which is also the default of a file without one.
pub(super) fn current_version() -> u32 {
    CURRENT_VERSION
}

/// Refuses a file that was written for a newer build.
pub(super) fn check_version(document: &Document) -> Option<Problem> {
    let version: u32 = document.valid_section("version")?;
    if version <= CURRENT_VERSION {
        return None;
    }
    let message = format!("this file is version {version}, and this inferlab reads version {CURRENT_VERSION}");
    Some(Problem::new("version", message, "upgrade inferlab"))
}
