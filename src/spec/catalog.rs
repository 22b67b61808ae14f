//! Defines catalog files, which name datasets and pin each to one immutable file.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    answer_column::AnswerColumn,
    dataset_format::DatasetFormat,
    values::resolve_path,
    version::{check_version, current_version},
};
use crate::{
    assets::{self, DataOrigin},
    digest::Pin,
    document::{Document, Problem, child_path},
    error::Result,
    text::closest_match,
};

/// These are the names and the texts of the files that make up the built-in catalog.
const BUILT_IN_FILES: [(&str, &str); 3] = [
    ("chat.yaml", include_str!("../../catalogs/chat.yaml")),
    ("speed_bench.yaml", include_str!("../../catalogs/speed_bench.yaml")),
    ("traces.yaml", include_str!("../../catalogs/traces.yaml")),
];

/// Named datasets.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "inferlab dataset catalog")]
pub(crate) struct CatalogFile {
    /// The version of the catalog format.
    #[serde(default = "current_version")]
    #[schemars(range(min = 1))]
    pub version: u32,
    /// The datasets, by name.
    pub datasets: BTreeMap<String, CatalogEntry>,
}

/// One dataset. Its file is one of `url`, `path` and `bundled`, here or in each profile.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Listing")]
pub(crate) struct CatalogEntry {
    /// What it holds, and who made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The terms of its use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub license: Option<String>,
    /// The format that its file must have. Default: whichever is found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<DatasetFormat>,
    /// False if its rows have no answers, so that a spec must give `output_tokens`.
    #[serde(default = "default_answers")]
    pub answers: bool,
    /// Where its rows have the answer that the `accuracy` check expects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_answer: Option<AnswerColumn>,
    /// An immutable address of the file. It needs `sha256`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// A local file, relative to the catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// A file that is built into inferlab.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundled: Option<String>,
    /// The file's digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Pin>,
    /// Named parts of the dataset.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub profiles: BTreeMap<String, Profile>,
}

fn default_answers() -> bool {
    true
}

/// A file and a row filter. Without a file of its own, it has the dataset's.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Profile {
    /// An immutable address of the file. It needs `sha256`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// A local file, relative to the catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// The file's digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Pin>,
    /// Keeps the rows whose fields have these values.
    #[serde(default)]
    pub filter: BTreeMap<String, String>,
}

/// One file of a dataset, and the filter that picks the wanted rows from it.
pub(crate) struct Selection {
    pub name: String,
    pub origin: DataOrigin,
    pub sha256: Option<String>,
    pub format: Option<DatasetFormat>,
    pub expected_answer: Option<AnswerColumn>,
    pub filter: BTreeMap<String, String>,
}

impl CatalogFile {
    pub fn built_in() -> Self {
        let mut datasets = BTreeMap::new();
        for (file_name, text) in BUILT_IN_FILES {
            let catalog = Document::parse(Path::new(file_name), text.into(), &[], &|_| None)
                .and_then(Self::from_document)
                .expect("a test validates the built-in catalogs");
            datasets.extend(catalog.datasets);
        }
        Self { version: current_version(), datasets }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::from_document(Document::read(path, &[])?)
    }

    fn from_document(mut document: Document) -> Result<Self> {
        let mut catalog: Self = document.validate(Self::check)?;
        for entry in catalog.datasets.values_mut() {
            entry.resolve_paths(document.folder());
        }
        Ok(catalog)
    }

    fn check(document: &Document) -> Vec<Problem> {
        let entries: BTreeMap<String, CatalogEntry> = document.valid_section("datasets").unwrap_or_default();
        let mut problems = Vec::new();
        for (name, entry) in entries {
            problems.extend(entry.check(&["datasets".into(), name]));
        }
        problems.extend(check_version(document));
        problems
    }

    /// Returns the dataset called `name`. The problem for a missing or unknown name is placed in a spec's `source`.
    pub fn find(&self, name: Option<&str>) -> Result<&CatalogEntry, Problem> {
        let Some(name) = name else {
            let message = "a `dataset` source needs `dataset` or `path`";
            return Err(Problem::new("source", message, suggest_name("", &self.datasets)).at_key());
        };
        self.datasets.get(name).ok_or_else(|| {
            let message = format!("the catalog has no dataset `{name}`");
            Problem::new("source.dataset", message, suggest_name(name, &self.datasets))
        })
    }
}

/// Returns the fix for a name that is not among the keys of `known`.
fn suggest_name<T>(written: &str, known: &BTreeMap<String, T>) -> String {
    let names: Vec<&str> = known.keys().map(String::as_str).collect();
    match closest_match(written, names.iter().copied()) {
        Some(suggestion) => format!("did you mean `{suggestion}`?"),
        None if names.is_empty() => "remove it, as there are none".into(),
        None => format!("use one of {}", names.join(", ")),
    }
}

impl CatalogEntry {
    fn file_keys(&self) -> FileKeys<'_> {
        let mut origins = Vec::new();
        origins.extend(self.url.clone().map(DataOrigin::Url));
        origins.extend(self.path.clone().map(DataOrigin::Path));
        origins.extend(self.bundled.clone().map(DataOrigin::Bundled));
        FileKeys { origins, sha256: self.sha256.as_ref() }
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        if let Some(path) = &mut self.path {
            resolve_path(path, folder);
        }
        for profile in self.profiles.values_mut() {
            if let Some(path) = &mut profile.path {
                resolve_path(path, folder);
            }
        }
    }

    /// Checks the files of the entry, which is at `path` in its document, and of its profiles.
    pub(super) fn check(&self, path: &[String]) -> Vec<Problem> {
        let entry_file = self.file_keys();
        let mut problems = Vec::new();
        if entry_file.is_empty() && self.profiles.is_empty() {
            problems.push(no_file_problem(path));
        } else {
            problems.extend(entry_file.check(path));
        }
        for (name, profile) in &self.profiles {
            let profile_path = child_path(&child_path(path, "profiles"), name);
            let profile_file = profile.file_keys();
            if profile_file.is_empty() && entry_file.is_empty() {
                problems.push(no_file_problem(&profile_path));
            } else {
                problems.extend(profile_file.check(&profile_path));
            }
        }
        problems
    }

    /// Returns the file and the filter of one profile, or of the whole dataset. `name` is the dataset's name.
    pub fn select(&self, name: &str, profile_name: Option<&str>) -> Result<Selection, Problem> {
        let mut file = self.file_keys();
        let mut filter = BTreeMap::new();
        let mut selection_name = name.to_owned();
        if let Some(profile_name) = profile_name {
            let Some(profile) = self.profiles.get(profile_name) else {
                let message = format!("{name} has no profile `{profile_name}`");
                return Err(Problem::new("source.profile", message, suggest_name(profile_name, &self.profiles)));
            };
            let profile_file = profile.file_keys();
            if !profile_file.is_empty() {
                file = profile_file;
            }
            filter = profile.filter.clone();
            selection_name = format!("{name} ({profile_name})");
        }
        let Some(origin) = file.origins.pop() else {
            let message = format!("{name} needs a `profile`");
            return Err(Problem::new("source.dataset", message, suggest_name("", &self.profiles)));
        };
        let sha256 = file.sha256.map(|pin| pin.0.to_lowercase());
        let expected_answer = self.expected_answer.clone();
        Ok(Selection { name: selection_name, origin, sha256, format: self.format, expected_answer, filter })
    }

    /// Returns each file of the dataset once: those of its profiles, and then its own.
    pub fn files(&self, name: &str) -> Vec<Selection> {
        let profile_names = self.profiles.keys().map(|profile_name| Some(profile_name.as_str()));
        let mut files: Vec<Selection> = Vec::new();
        for profile_name in profile_names.chain([None]) {
            if let Ok(selection) = self.select(name, profile_name)
                && files.iter().all(|known| known.origin != selection.origin)
            {
                files.push(selection);
            }
        }
        files
    }
}

impl Profile {
    fn file_keys(&self) -> FileKeys<'_> {
        let mut origins = Vec::new();
        origins.extend(self.url.clone().map(DataOrigin::Url));
        origins.extend(self.path.clone().map(DataOrigin::Path));
        FileKeys { origins, sha256: self.sha256.as_ref() }
    }
}

/// The keys with which an entry or a profile names its file.
struct FileKeys<'a> {
    /// There is one origin for each of `url`, `path` and `bundled` that is set. A valid catalog has at most one.
    origins: Vec<DataOrigin>,
    sha256: Option<&'a Pin>,
}

impl FileKeys<'_> {
    fn is_empty(&self) -> bool {
        self.origins.is_empty()
    }

    fn check(&self, path: &[String]) -> Option<Problem> {
        let problem = |message: &str, fix: &str| Some(Problem::at_path(path.to_vec(), message, fix).at_key());
        match self.origins.as_slice() {
            [] if self.sha256.is_some() => {
                problem("this has a `sha256` but no file", "put it beside the `url` or `path` that it pins")
            }
            [_, _, ..] => problem("this names more than one file", "keep one of `url`, `path` and `bundled`"),
            [DataOrigin::Url(url)] if !is_http_url(url) => {
                problem("`url` is not an HTTP address", "start it with https://, or use `path`")
            }
            [DataOrigin::Url(_)] if self.sha256.is_none() => {
                problem("a `url` needs its `sha256`", "add what `sha256sum` prints for the file")
            }
            [DataOrigin::Bundled(name)] if assets::bundled_file(name).is_none() => {
                problem("no file of this name is built in", "use `path` for your own file")
            }
            _ => None,
        }
    }
}

fn is_http_url(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http"))
}

fn no_file_problem(path: &[String]) -> Problem {
    Problem::at_path(path.to_vec(), "this names no file", "add `url` and `sha256`, or `path`").at_key()
}
