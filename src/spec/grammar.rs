//! Defines the spec's `request.grammar`, which constrains every output.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::resolve_path;
use crate::{
    document::Problem,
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
    /// Returns the path of the grammar's file, unless the grammar is written inline.
    fn path(&self) -> Option<&Path> {
        match self {
            Self::Text(text) if is_inline_grammar(text) => None,
            Self::Text(path) => Some(path.as_ref()),
            Self::File { path } => Some(path),
        }
    }

    /// Turns a path in either form into an absolute `File`.
    pub(super) fn resolve_path(&mut self, folder: &Path) {
        if let Some(mut path) = self.path().map(PathBuf::from) {
            resolve_path(&mut path, folder);
            *self = Self::File { path };
        }
    }

    /// Returns the grammar itself. Its path must have been resolved.
    pub fn text(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File { path } => GRAMMAR_FILE.read_text(path),
        }
    }

    /// Replaces a file by its text.
    pub fn inline_file(&mut self) -> Result<()> {
        *self = Self::Text(self.text()?);
        Ok(())
    }

    /// Checks that the grammar can be read, and that it compiles with the embedded engine's `bnf` settings.
    ///
    /// Only the embedded target says at which rule a grammar starts, so it is not compiled for other targets.
    pub(super) fn check(&self, folder: &Path, bnf: Option<&Bnf>) -> Option<Problem> {
        let mut resolved = self.clone();
        resolved.resolve_path(folder);
        let outcome = resolved.text().and_then(|text| match bnf {
            Some(bnf) => check_grammar(&text, bnf),
            None => Ok(()),
        });
        outcome.err().map(|error| Problem::from_error("request.grammar", error))
    }
}

fn is_inline_grammar(text: &str) -> bool {
    text.contains("::=") || text.trim_end().ends_with(';') || text.trim().contains('\n')
}
