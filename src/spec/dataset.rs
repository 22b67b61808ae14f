//! The `dataset` source, and the way from its names to one file.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Problem, TimeUnit,
    catalog::{CatalogEntry, CatalogFile, Selection},
    length::Tokens,
    values::anchor,
};
use crate::{assets::DataOrigin, digest::Pin};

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
    /// The length of every output. Default: that of each row's held-out answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<Tokens>,
    /// The unit of the file's timestamps, where they are numbers. Default: that of its format, or of Unix time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp_unit: Option<TimeUnit>,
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
    pub(super) fn anchor(&mut self, folder: &Path) {
        self.path.iter_mut().for_each(|path| anchor(path, folder));
        match &mut self.catalog {
            Some(OwnCatalog::File(path)) => anchor(path, folder),
            Some(OwnCatalog::Inline(listing)) => listing.anchor(folder),
            None => {}
        }
    }

    pub(super) fn check(&self, folder: &Path) -> Vec<Problem> {
        if let Some(OwnCatalog::Inline(listing)) = &self.catalog {
            let problems = listing.check(&["source".into(), "catalog".into()]);
            if !problems.is_empty() {
                return problems;
            }
        }
        let mut anchored = self.clone();
        anchored.anchor(folder);
        anchored.select().err().into_iter().collect()
    }

    /// The file and the filter that the keys name. The paths are anchored.
    pub fn select(&self) -> Result<Selection, Problem> {
        if let Some(path) = &self.path {
            let others = [
                ("dataset", self.dataset.is_some()),
                ("profile", self.profile.is_some()),
                ("catalog", self.catalog.is_some()),
            ];
            return match others.into_iter().find(|(_, set)| *set) {
                Some((key, _)) => Err(Problem::new(
                    &format!("source.{key}"),
                    format!("`{key}` cannot go with `path`"),
                    "keep one of the two",
                )
                .at_key()),
                None => Ok(Selection {
                    name: path.display().to_string(),
                    origin: DataOrigin::Path(path.clone()),
                    sha256: None,
                    format: None,
                    filter: Default::default(),
                }),
            };
        }
        let name = self.dataset.as_deref();
        let listing = match &self.catalog {
            Some(OwnCatalog::Inline(listing)) => (**listing).clone(),
            Some(OwnCatalog::File(path)) => {
                CatalogFile::read(path).map_err(|error| Problem::nested("source.catalog", error))?.find(name)?.clone()
            }
            None => CatalogFile::built_in().find(name)?.clone(),
        };
        let name = name.unwrap_or("the inline dataset");
        let selection = listing.select(name, self.profile.as_deref())?;
        if !listing.answers && self.output_tokens.is_none() {
            return Err(Problem::new(
                "source",
                format!("{name} has no answers to take output lengths from"),
                "add `output_tokens`",
            )
            .at_key());
        }
        Ok(selection)
    }
}
