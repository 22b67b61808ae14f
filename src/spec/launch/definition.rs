//! Defines the types of `target.launch` and `vars`.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::placeholders::names_in;
use crate::{assets::resolve_local_path, spec::values::OneOrMany};

/// The spec's `vars`.
pub(crate) type Vars = BTreeMap<String, OneOrMany<Argument>>;

/// How inferlab starts a server, which it stops again when it is done with it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Launch {
    /// The program and its arguments, which no shell reads. `{port}` is a free port, and `{NAME}` is one of `vars`.
    #[schemars(length(min = 1))]
    pub command: Vec<Argument>,
    /// More environment variables for the server. Their values may have `{port}` and `{NAME}` too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Argument>,
    /// The server's working folder. Default: the spec's folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<PathBuf>,
}

impl Launch {
    /// Makes the working folder absolute. `folder` is the spec's.
    pub(in crate::spec) fn resolve_directory(&mut self, folder: &Path) {
        let directory = self.directory.as_deref().unwrap_or(Path::new("."));
        self.directory = Some(resolve_local_path(directory, folder));
    }

    /// Returns whether the command or the environment has `{name}`.
    pub(super) fn uses(&self, name: &str) -> bool {
        self.command.iter().chain(self.env.values()).any(|argument| names_in(&argument.0).contains(&name))
    }
}

/// A text that a program is given. A spec may write it as a number or a boolean.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Argument(pub String);

impl<'de> Deserialize<'de> for Argument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(Self(scalar.to_string())),
            _ => Err(de::Error::custom("an argument is a text, a number or a boolean")),
        }
    }
}

impl JsonSchema for Argument {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Argument".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}
