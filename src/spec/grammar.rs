//! The spec's `request.grammar`.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Problem, values::anchor};
use crate::{
    engine::{Bnf, GRAMMAR_FILE, check_grammar},
    error::Result,
};

/// A grammar in the kbnf dialect.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum GrammarSource {
    /// The grammar itself if it has a `::=`, else the path of its file.
    Text(#[schemars(length(min = 1))] String),
    /// Its file.
    File {
        /// The file's path.
        path: PathBuf,
    },
}

impl GrammarSource {
    fn path(&self) -> Option<&Path> {
        match self {
            Self::Text(text)
                if text.contains("::=") || text.trim_end().ends_with(';') || text.trim().contains('\n') =>
            {
                None
            }
            Self::Text(path) => Some(path.as_ref()),
            Self::File { path } => Some(path),
        }
    }

    pub(super) fn anchor(&mut self, folder: &Path) {
        if let Some(mut path) = self.path().map(PathBuf::from) {
            anchor(&mut path, folder);
            *self = Self::File { path };
        }
    }

    pub fn text(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File { path } => GRAMMAR_FILE.read(path),
        }
    }

    /// Replaces a file by its text.
    pub fn embed(&mut self) -> Result<()> {
        self.text().map(|text| *self = Self::Text(text))
    }

    /// Only the embedded target says at which rule a grammar starts, so only there is it compiled.
    pub(super) fn check(&self, folder: &Path, settings: Option<&Bnf>) -> Option<Problem> {
        let mut anchored = self.clone();
        anchored.anchor(folder);
        let compile = |text: String| settings.map_or(Ok(()), |settings| check_grammar(&text, settings));
        anchored.text().and_then(compile).err().map(|error| Problem::of("request.grammar", error))
    }
}
