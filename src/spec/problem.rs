//! One thing that is wrong with a document, and where.

use crate::error::Error;

/// Keys and list indices, from the top of a document.
pub(super) type Keys = Vec<String>;

#[derive(Debug)]
pub(crate) struct Problem {
    pub(super) path: Keys,
    /// Point at the key, not at its value.
    pub(super) at_key: bool,
    pub(super) message: String,
    pub(super) fix: String,
    /// The message is another file's own, with its own places and fixes.
    pub(super) nested: Option<Box<Error>>,
}

impl Problem {
    /// A problem with the value at a dotted path.
    pub fn new(path: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::at(path.split('.').filter(|key| !key.is_empty()).map(String::from).collect(), message, fix)
    }

    pub(super) fn at(path: Keys, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { path, at_key: false, message: message.into(), fix: fix.into(), nested: None }
    }

    /// The errors of a file that the value at `path` names.
    pub(super) fn nested(path: &str, error: Error) -> Self {
        Self { nested: Some(error.into()), ..Self::new(path, "", "") }
    }

    /// For a problem that arises with no document at hand.
    /// An error's own cause and fix, at a place in the file.
    pub(super) fn of(path: &str, error: Error) -> Self {
        let (message, fix) = error.into_parts();
        Self::new(path, message, fix)
    }

    pub fn into_error(self) -> Error {
        self.nested.map_or_else(|| Error::input(self.message).fix(self.fix), |error| *error)
    }

    pub fn at_key(self) -> Self {
        Self { at_key: true, ..self }
    }

    /// Moves it down to a key that may itself hold dots.
    pub(super) fn under(mut self, key: &str) -> Self {
        self.path.push(key.into());
        self
    }
}

pub(super) fn from_pointer(pointer: &str) -> Keys {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
}

pub(super) fn to_pointer(path: &[String]) -> String {
    path.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
}

/// Header values and keys are never shown, not even in an error.
pub(super) fn is_secret(path: &[String]) -> bool {
    path.iter().flat_map(|key| key.split('.')).any(|key| {
        let key = key.to_lowercase();
        key.starts_with("header") || key.starts_with("api_key") || key == "authorization"
    })
}
