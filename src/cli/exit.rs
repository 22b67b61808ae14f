//! Exit codes.

use std::process::ExitCode;

use inferlab::{ErrorKind, Verdict};

pub const HELP: &str = "Exit codes: 0 passed, 1 a gate or a request failed, 2 bad usage, spec or input file, 3 could not run, \
                        4 a gate was inconclusive, 130 interrupted.";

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

/// A command that could not do its job.
pub struct CommandError {
    pub exit: Exit,
    pub message: String,
}

impl CommandError {
    pub fn report(self) -> Exit {
        super::output::note(&format!("error: {}", self.message));
        self.exit
    }
}

impl From<inferlab::Error> for CommandError {
    fn from(error: inferlab::Error) -> Self {
        Self {
            exit: if error.kind() == ErrorKind::Input { Exit::BadInput } else { Exit::CouldNotRun },
            message: error.to_string(),
        }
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
