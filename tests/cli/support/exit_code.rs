//! The exit codes of `inferlab`, which `docs/spec.md` lists.

/// The run passed, or it had no gates.
pub const SUCCESS: i32 = 0;
/// A gate or a request failed.
pub const FAILED: i32 = 1;
/// The command line, the spec or an input file is wrong.
pub const BAD_INPUT: i32 = 2;
/// The target, a download, the disk or the device failed.
pub const CANNOT_RUN: i32 = 3;
/// A gate was inconclusive.
pub const INCONCLUSIVE: i32 = 4;
/// The run did not reach its end.
pub const INTERRUPTED: i32 = 130;
