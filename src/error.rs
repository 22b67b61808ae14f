//! The crate's error type, which says what went wrong, whether the input was at fault, and how to fix it.

use std::{fmt, io, path::Path};

use crate::secrets::redact;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whether an [`Error`] was caused by the input or by the environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The command, the spec or an input file is wrong.
    Input,
    /// The input is fine, but the target, the network, the disk or the device failed.
    Unavailable,
    /// An [`Interrupt`](crate::Interrupt) ended the work before it had any results.
    Interrupted,
}

/// A failure with its location, its cause and, if one is known, a suggested fix. Secrets are redacted from its text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}{}", fix.as_ref().map(|fix| format!("\n  fix: {fix}")).unwrap_or_default())]
pub struct Error {
    kind: ErrorKind,
    message: String,
    fix: Option<String>,
}

impl Error {
    /// Creates an error for a mistake in the command, the spec or an input file.
    pub(crate) fn input(message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Input, message: redact(&message.to_string()), fix: None }
    }

    /// Creates an error for a failure of the target, the network, the disk or the device.
    pub(crate) fn unavailable(message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Unavailable, message: redact(&message.to_string()), fix: None }
    }

    /// Creates the error for an interrupt that came before there were any results.
    pub(crate) fn interrupted(message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Interrupted, message: redact(&message.to_string()), fix: None }
    }

    /// Creates an input error for a file that cannot be read.
    pub(crate) fn reading(path: &Path, error: &io::Error) -> Self {
        let (cause, fix) = match error.kind() {
            io::ErrorKind::NotFound => ("it does not exist".into(), "check the path"),
            io::ErrorKind::IsADirectory => ("it is a folder".into(), "name a file"),
            _ => (error.to_string(), "check the path and its permissions"),
        };
        Self::input(format!("cannot read {}: {cause}", path.display())).fix(fix)
    }

    /// Creates an [`ErrorKind::Unavailable`] error for a file that cannot be written.
    pub(crate) fn writing(path: &Path, error: &io::Error) -> Self {
        Self::unavailable(format!("cannot write {}: {error}", path.display()))
            .fix("check that the folder is writable and that the disk has room")
    }

    /// Sets the suggested fix, replacing any earlier one.
    pub(crate) fn fix(mut self, fix: impl fmt::Display) -> Self {
        self.fix = Some(redact(&fix.to_string()));
        self
    }

    /// Prefixes the message with where the error arose, such as a path or a key of the spec.
    pub(crate) fn at(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{}: {}", redact(&context.to_string()), self.message);
        self
    }

    /// Returns the message and the fix. The fix is empty if there is none.
    pub(crate) fn into_parts(self) -> (String, String) {
        (self.message, self.fix.unwrap_or_default())
    }

    /// Returns the message with the fix appended on the same line, for a record or a server's reply.
    pub(crate) fn one_line(&self) -> String {
        self.to_string().replace("\n  fix:", ";")
    }

    /// Returns whether the input or the environment caused this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Returns the message of the innermost source of `error`.
///
/// Network libraries wrap "connection refused" in layers that add no information.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
