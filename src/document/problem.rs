//! Describes one mistake in a document: its place, its cause and its fix.

use super::key_path::{self, KeyPath};
use crate::error::Error;

/// A key is cut to this many characters in a message.
pub(super) const MAX_SHOWN_KEY_CHARS: usize = 60;

/// The part of a mapping entry that an error points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EntryPart {
    Key,
    Value,
}

/// One mistake in a document.
#[derive(Debug)]
pub(crate) struct Problem {
    pub path: KeyPath,
    pub(super) points_at: EntryPart,
    pub message: String,
    pub(super) fix: String,
    /// The error of another file, with its own positions and fixes. It is shown in place of `message` and `fix`.
    pub(super) nested: Option<Box<Error>>,
}

impl Problem {
    /// Creates a problem with the value at a dotted path.
    pub fn new(dotted_path: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::at_path(key_path::from_dotted(dotted_path), message, fix)
    }

    /// Creates a problem with the value at a path whose keys may contain dots.
    pub fn at_path(path: KeyPath, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { path, points_at: EntryPart::Value, message: message.into(), fix: fix.into(), nested: None }
    }

    /// Wraps the errors of a file that the value at `dotted_path` names.
    pub fn in_other_file(dotted_path: &str, error: Error) -> Self {
        Self { nested: Some(error.into()), ..Self::new(dotted_path, "", "") }
    }

    /// Places the cause and the fix of `error` at a value of the document.
    pub fn from_error(dotted_path: &str, error: Error) -> Self {
        let (message, fix) = error.into_parts();
        Self::new(dotted_path, message, fix)
    }

    /// Converts a problem that arose with no document at hand, and so has no position.
    pub fn into_error(self) -> Error {
        match self.nested {
            Some(error) => *error,
            None => Error::input(self.message).fix(self.fix),
        }
    }

    /// Points the error at the key instead of its value.
    pub fn at_key(self) -> Self {
        Self { points_at: EntryPart::Key, ..self }
    }

    /// Replaces the fix.
    pub fn with_fix(self, fix: String) -> Self {
        Self { fix, ..self }
    }

    /// Moves the problem down to `key`, which may itself contain dots.
    pub fn under(mut self, key: &str) -> Self {
        self.path.push(key.into());
        self
    }
}
