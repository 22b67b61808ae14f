//! Defines the `dataset` source, and resolves its names to one file.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    answer_column::AnswerColumn,
    api::ReplyKind,
    catalog::{CatalogEntry, CatalogFile, Selection},
    length::Tokens,
    think_time::ThinkTime,
    time_unit::TimeUnit,
    values::resolve_path,
};
use crate::{assets::DataOrigin, digest::Pin, document::Problem};

/// Rows drawn from a dataset. Give `dataset` or `path`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Dataset {
    /// A name in the catalog: see `inferlab datasets list`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dataset: Option<String>,
    /// One of the dataset's profiles: a file and a row filter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Your own catalog file, or one entry inline. Default: the built-in catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<OwnCatalog>,
    /// A local file instead of a name. Its format is found from its content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// The digest that the file must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha256: Option<Pin>,
    /// The longest prompt. A longer conversation loses trailing exchanges; any other longer row is dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_input_tokens: Option<Tokens>,
    /// The length of every output. Default: that of each row's held-out answer, or at most 1024 if `checks` apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<Tokens>,
    /// Where rows have the answer for `accuracy`. Default: as in the catalog, or an `answer` that ends in `#### 18`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_answer: Option<AnswerColumn>,
    /// The unit of the file's timestamps, where they are numbers. Default: that of its format, or of Unix time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp_unit: Option<TimeUnit>,
    /// `all` plays each conversation as a session, turn by turn. Default: each conversation is one request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turns: Option<DatasetTurns>,
    /// The pause between a reply and the next turn. It needs `turns: all`. Default: the row's own `delay`, or none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub think_time: Option<ThinkTime>,
}

/// Which turns of a dataset's conversations are sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DatasetTurns {
    /// Each turn is a request, which follows the reply to the one before.
    All,
}

/// A user's own catalog.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum OwnCatalog {
    /// The path of a catalog file.
    File(PathBuf),
    /// One entry.
    Inline(Box<CatalogEntry>),
}

impl Dataset {
    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        if let Some(path) = &mut self.path {
            resolve_path(path, folder);
        }
        match &mut self.catalog {
            Some(OwnCatalog::File(path)) => resolve_path(path, folder),
            Some(OwnCatalog::Inline(entry)) => entry.resolve_paths(folder),
            None => {}
        }
    }

    pub(super) fn check(&self, replies: Option<ReplyKind>, folder: &Path) -> Vec<Problem> {
        if let Some(OwnCatalog::Inline(entry)) = &self.catalog {
            let problems = entry.check(&["source".into(), "catalog".into()]);
            if !problems.is_empty() {
                return problems;
            }
        }
        let mut resolved = self.clone();
        resolved.resolve_paths(folder);
        let mut problems = Vec::from_iter(resolved.select(replies.unwrap_or(ReplyKind::Text)).err());
        problems.extend(self.check_turns(replies));
        problems
    }

    fn check_turns(&self, replies: Option<ReplyKind>) -> Option<Problem> {
        if self.turns.is_none() && self.think_time.is_some() {
            let message = "`think_time` is a pause between the turns of a session";
            return Some(Problem::new("source.think_time", message, "add `turns: all`, or remove it").at_key());
        }
        if self.turns.is_some() && replies == Some(ReplyKind::Batch) {
            let message = "the turns of a session need replies of text";
            return Some(Problem::new("source.turns", message, "remove `turns`, or use `api: chat`").at_key());
        }
        self.think_time?.check("source.think_time")
    }

    /// Returns the file and the row filter that the keys name. The paths must have been resolved.
    pub fn select(&self, replies: ReplyKind) -> Result<Selection, Problem> {
        match &self.path {
            Some(path) => self.select_local_file(path),
            None => self.select_from_catalog(replies),
        }
    }

    fn select_local_file(&self, path: &Path) -> Result<Selection, Problem> {
        for (key, is_set) in [
            ("dataset", self.dataset.is_some()),
            ("profile", self.profile.is_some()),
            ("catalog", self.catalog.is_some()),
        ] {
            if is_set {
                let message = format!("`{key}` cannot go with `path`");
                return Err(Problem::new(&format!("source.{key}"), message, "keep one of the two").at_key());
            }
        }
        Ok(Selection {
            name: path.display().to_string(),
            origin: DataOrigin::Path(path.into()),
            sha256: None,
            format: None,
            filter: BTreeMap::new(),
            expected_answer: None,
        })
    }

    fn select_from_catalog(&self, replies: ReplyKind) -> Result<Selection, Problem> {
        let name = self.dataset.as_deref();
        let entry = match &self.catalog {
            Some(OwnCatalog::Inline(entry)) => entry.as_ref().clone(),
            Some(OwnCatalog::File(path)) => {
                let catalog =
                    CatalogFile::read(path).map_err(|error| Problem::in_other_file("source.catalog", error))?;
                catalog.find(name)?.clone()
            }
            None => CatalogFile::built_in().find(name)?.clone(),
        };
        let name = name.unwrap_or("the inline dataset");
        let selection = entry.select(name, self.profile.as_deref())?;
        if !entry.answers && self.output_tokens.is_none() && replies == ReplyKind::Text {
            let message = format!("{name} has no answers to take output lengths from");
            return Err(Problem::new("source", message, "add `output_tokens`").at_key());
        }
        Ok(selection)
    }
}
