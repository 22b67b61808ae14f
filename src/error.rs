//! The one error type: what went wrong, whose problem it is, and how to fix it.

use std::{fmt, io, path::Path};

use crate::secrets::hide;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose problem an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The command, the spec or an input file is wrong.
    Input,
    /// The input is fine, but the target, the network, the disk or the device failed.
    Unavailable,
}

/// A failure that names its place and cause, and where there is one, its fix. Its text holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}{}", fix.as_ref().map(|fix| format!("\n  fix: {fix}")).unwrap_or_default())]
pub struct Error {
    kind: ErrorKind,
    message: String,
    fix: Option<String>,
}

impl Error {
    pub(crate) fn input(message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Input, message: hide(&message.to_string()), fix: None }
    }

    pub(crate) fn unavailable(message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Unavailable, message: hide(&message.to_string()), fix: None }
    }

    pub(crate) fn reading(path: &Path, error: &io::Error) -> Self {
        let (cause, fix) = match error.kind() {
            io::ErrorKind::NotFound => ("it does not exist".into(), "check the path"),
            io::ErrorKind::IsADirectory => ("it is a folder".into(), "name a file"),
            _ => (error.to_string(), "check the path and its permissions"),
        };
        Self::input(format!("cannot read {}: {cause}", path.display())).fix(fix)
    }

    pub(crate) fn writing(path: &Path, error: &io::Error) -> Self {
        Self::unavailable(format!("cannot write {}: {error}", path.display()))
            .fix("check that the folder is writable and that the disk has room")
    }

    pub(crate) fn fix(mut self, fix: impl fmt::Display) -> Self {
        self.fix = Some(hide(&fix.to_string()));
        self
    }

    /// Says where the error arose, in front of its cause.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{}: {}", hide(&place.to_string()), self.message);
        self
    }

    /// The cause and the fix.
    pub(crate) fn into_parts(self) -> (String, String) {
        (self.message, self.fix.unwrap_or_default())
    }

    /// Both on one line, for a record or a reply.
    pub(crate) fn one_line(&self) -> String {
        self.to_string().replace("\n  fix:", ";")
    }

    /// Whose problem this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// The innermost cause. Network libraries wrap "connection refused" in layers that say nothing.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
