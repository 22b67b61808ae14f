//! Reads engine settings from a file, from overrides or from a request, and checks them.

use std::path::Path;

use super::settings::EngineSettings;
use crate::{
    document::{self, Document, Problem},
    error::Result,
};

/// Checked settings for an [`Engine`](crate::engine::Engine). The keys are those of `inferlab schema engine`.
#[derive(Clone, Debug)]
pub struct EngineConfig(pub(crate) EngineSettings);

impl EngineConfig {
    /// Reads settings that came over the network. Their paths stay as they were written, and variables are not expanded.
    pub(crate) fn from_request(value: serde_json::Value) -> Result<Self> {
        let mut document = Document::parse(Path::new("the request"), document::to_yaml(value), &[], &|_| None)?;
        Self::from_document(&mut document)
    }

    /// Reads settings from a YAML or JSON file, from `KEY=VALUE` overrides, or both.
    ///
    /// A path in the file is relative to the file, and one in an override to the working folder.
    pub fn load(path: Option<&Path>, overrides: &[String]) -> Result<Self> {
        let mut document = match path {
            Some(path) => Document::read(path, overrides)?,
            None => Document::parse(Path::new(""), String::new(), overrides, &|_| None)?,
        };
        let mut config = Self::from_document(&mut document)?;
        config.0.resolve_paths(|key| if document.is_overridden(key) { Path::new(".") } else { document.folder() });
        Ok(config)
    }

    fn from_document(document: &mut Document) -> Result<Self> {
        let settings = document.validate(|document| match document.valid_section::<EngineSettings>("") {
            Some(settings) => settings.check_meaning(""),
            None => Vec::new(),
        })?;
        Ok(Self(settings))
    }
}

impl EngineSettings {
    /// Checks what the schema cannot. `path` is the dotted path of the settings in their document.
    pub(crate) fn check_meaning(&self, path: &str) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(max_context) = self.max_context
            && let Some(cache_tokens) = self.cache_tokens
            && cache_tokens < max_context
        {
            let message =
                format!("a cache of {cache_tokens} tokens cannot hold one request of max_context {max_context}");
            let fix = format!("raise cache_tokens to {max_context} or more, or lower max_context");
            problems.push(Problem::new(&format!("{path}.cache_tokens"), message, fix));
        }
        for (index, state) in self.state.iter().enumerate() {
            let state_path = format!("{path}.state.{index}");
            let earlier_states = &self.state[..index];
            if state.default && earlier_states.iter().any(|earlier| earlier.default) {
                problems.push(Problem::new(&format!("{state_path}.default"), "two states are the default", "keep one"));
            }
            let is_taken = |name: &&str| earlier_states.iter().any(|earlier| earlier.names().contains(name));
            if let Some(name) = state.names().into_iter().find(is_taken) {
                let message = format!("two states are called `{name}`");
                problems.push(Problem::new(&state_path, message, "give each a `name` of its own"));
            }
        }
        problems
    }
}
