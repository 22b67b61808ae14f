//! Reads engine settings from a file, from overrides or from a request.

use std::path::Path;

use crate::{
    engine::EngineConfig,
    error::Result,
    spec::{self, Document},
};

impl EngineConfig {
    /// Settings that came over the network, with their paths as they were written. The environment has no say.
    pub(crate) fn from_request(value: serde_json::Value) -> Result<Self> {
        Self::checked(&mut Document::parse(Path::new("the request"), spec::to_yaml(value), &[], &|_| None)?)
    }

    /// Reads settings from a YAML or JSON file, from `KEY=VALUE` overrides, or both.
    ///
    /// A path in the file is relative to the file, and one in an override to the working folder.
    pub fn load(path: Option<&Path>, overrides: &[String]) -> Result<Self> {
        let mut document = match path {
            Some(path) => Document::read(path, overrides)?,
            None => Document::parse(Path::new(""), String::new(), overrides, &|_| None)?,
        };
        let mut config = Self::checked(&mut document)?;
        config.0.anchor(|key| if document.is_overridden(key) { Path::new(".") } else { document.folder() });
        Ok(config)
    }

    fn checked(document: &mut Document) -> Result<Self> {
        let meaning =
            |document: &Document| document.part("").map_or_else(Vec::new, |settings| spec::check_engine(&settings, ""));
        document.check(meaning).map(Self)
    }
}
