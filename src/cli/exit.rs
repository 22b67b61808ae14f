//! The exit codes, and the error type with which a subcommand chooses one.

use std::process::ExitCode;

use inferlab::{ErrorKind, Verdict};

pub const EXIT_CODES_HELP: &str = "Exit codes: 0 passed, 1 a gate or a request failed, 2 bad usage, spec or input file, \
                                   3 could not run, 4 a gate was inconclusive, 130 interrupted.";

/// An exit code of the process. [`EXIT_CODES_HELP`] gives the meaning of each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Passed = 0,
    GateFailed = 1,
    BadInput = 2,
    CouldNotRun = 3,
    Inconclusive = 4,
    Interrupted = 130,
}

pub type CommandResult<T = Exit> = Result<T, CommandError>;

/// The failure of a subcommand: the message to print, and the code to exit with.
pub struct CommandError {
    pub exit: Exit,
    pub message: String,
}

impl CommandError {
    /// Creates the error for a mistake in the command line.
    pub fn bad_usage(cause: &str, fix: &str) -> Self {
        Self { exit: Exit::BadInput, message: format!("{cause}\n  fix: {fix}") }
    }
}

impl From<inferlab::Error> for CommandError {
    fn from(error: inferlab::Error) -> Self {
        let exit = match error.kind() {
            ErrorKind::Input => Exit::BadInput,
            ErrorKind::Interrupted => Exit::Interrupted,
            _ => Exit::CouldNotRun,
        };
        Self { exit, message: error.to_string() }
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Passed,
            Verdict::Inconclusive => Self::Inconclusive,
            Verdict::Fail => Self::GateFailed,
            Verdict::Interrupted => Self::Interrupted,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
