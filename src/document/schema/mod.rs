//! Validates a document against a JSON Schema, and words each error for the user who wrote the document.

mod errors;
mod forms;
mod validator;

pub(super) use self::validator::SchemaValidator;
