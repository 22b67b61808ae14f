//! Describes why a text was not parsed.

use super::outline::Position;
use crate::document::limits::ExceededLimit;

/// A syntax error, or a size limit that the text exceeds.
#[derive(Debug)]
pub(in crate::document) struct ParseError {
    pub message: String,
    pub position: Option<Position>,
    /// When this is set, the text may be valid YAML, but it is too large.
    pub exceeded_limit: Option<ExceededLimit>,
}

impl ParseError {
    pub(super) fn over_limit(limit: ExceededLimit, position: Option<Position>) -> Self {
        Self { message: limit.message(), position, exceeded_limit: Some(limit) }
    }

    pub(super) fn multiple_documents() -> Self {
        let message = "deserializing from YAML containing more than one document is not supported";
        Self { message: message.into(), position: None, exceeded_limit: None }
    }
}

impl From<serde_yaml::Error> for ParseError {
    fn from(error: serde_yaml::Error) -> Self {
        let position = error.location().map(|location| Position { line: location.line(), column: location.column() });
        let mut message = error.to_string();
        if let Some(Position { line, column }) = position {
            // The report shows the position by itself.
            message = message.replacen(&format!(" at line {line} column {column}"), "", 1);
        }
        Self { message, position, exceeded_limit: None }
    }
}
