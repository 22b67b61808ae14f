//! Catalogs: named datasets, each pinned to one immutable file.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Document, Problem, settings, values::anchor};
use crate::{
    assets::{self, DataOrigin},
    digest::Pin,
    error::Result,
    text::closest,
};

const BUILT_IN: [(&str, &str); 3] = [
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
    #[serde(default = "settings::version")]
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
    #[serde(default = "yes")]
    pub answers: bool,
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

fn yes() -> bool {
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

/// The format of a dataset's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Format")]
pub(crate) enum DatasetFormat {
    /// Rows with `conversations: [{from, value}]`.
    Sharegpt,
    /// Rows with `messages: [{role, content}]`.
    Messages,
    /// Rows with `question` and `answer`.
    QuestionAnswer,
    /// Rows with a `prompt`, a `text` or a list of `turns`, in JSON or CSV.
    Prompts,
    /// Parquet, with the columns of any other format.
    Parquet,
    /// A frozen population.
    Frozen,
    /// An OpenAI batch file.
    OpenaiBatch,
    /// A Mooncake trace.
    Mooncake,
    /// An Azure trace, in CSV.
    Azure,
    /// A BurstGPT trace, in CSV.
    Burstgpt,
}

/// One file, and which of its rows are wanted.
pub(crate) struct Selection {
    pub name: String,
    pub origin: DataOrigin,
    pub sha256: Option<String>,
    pub format: Option<DatasetFormat>,
    pub filter: BTreeMap<String, String>,
}

impl CatalogFile {
    pub fn built_in() -> Self {
        let parse = |(name, text): (&str, &str)| {
            Self::from_document(Document::parse(Path::new(name), text.into(), &[], &|_| None)?)
        };
        let files = BUILT_IN.map(|file| parse(file).expect("a test validates the built-in catalogs"));
        Self { version: settings::version(), datasets: files.into_iter().flat_map(|file| file.datasets).collect() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::from_document(Document::read(path, &[])?)
    }

    fn from_document(mut document: Document) -> Result<Self> {
        let mut catalog: Self = document.check(|document| {
            let listings = document.part::<BTreeMap<String, CatalogEntry>>("datasets").unwrap_or_default();
            let problems =
                listings.iter().flat_map(|(name, listing)| listing.check(&["datasets".into(), name.clone()]));
            problems.chain(settings::check_version(document)).collect()
        })?;
        catalog.datasets.values_mut().for_each(|listing| listing.anchor(document.folder()));
        Ok(catalog)
    }

    pub fn find(&self, name: Option<&str>) -> Result<&CatalogEntry, Problem> {
        match name {
            Some(name) => self.datasets.get(name).ok_or_else(|| {
                Problem::new(
                    "source.dataset",
                    format!("the catalog has no dataset `{name}`"),
                    advice(name, &self.datasets),
                )
            }),
            None => {
                Err(Problem::new("source", "a `dataset` source needs `dataset` or `path`", advice("", &self.datasets))
                    .at_key())
            }
        }
    }
}

fn advice<T>(word: &str, known: &BTreeMap<String, T>) -> String {
    match closest(word, known.keys().map(String::as_str)) {
        Some(close) => format!("did you mean `{close}`?"),
        None if known.is_empty() => "remove it, as there are none".into(),
        None => format!("use one of {}", known.keys().cloned().collect::<Vec<_>>().join(", ")),
    }
}

fn origins(url: Option<&String>, path: Option<&PathBuf>, bundled: Option<&String>) -> Vec<DataOrigin> {
    [url.cloned().map(DataOrigin::Url), path.cloned().map(DataOrigin::Path), bundled.cloned().map(DataOrigin::Bundled)]
        .into_iter()
        .flatten()
        .collect()
}

impl CatalogEntry {
    fn origins(&self) -> Vec<DataOrigin> {
        origins(self.url.as_ref(), self.path.as_ref(), self.bundled.as_ref())
    }

    pub(super) fn anchor(&mut self, folder: &Path) {
        let paths = self.profiles.values_mut().map(|profile| &mut profile.path).chain([&mut self.path]);
        paths.flatten().for_each(|path| anchor(path, folder));
    }

    pub(super) fn check(&self, at: &[String]) -> Vec<Problem> {
        let own = self.origins();
        let mut faults = vec![(at.to_vec(), file_fault(&own, self.sha256.is_some(), self.profiles.is_empty()))];
        for (name, profile) in &self.profiles {
            let fault = file_fault(
                &origins(profile.url.as_ref(), profile.path.as_ref(), None),
                profile.sha256.is_some(),
                own.is_empty(),
            );
            faults.push(([at, &["profiles".into(), name.clone()]].concat(), fault));
        }
        faults
            .into_iter()
            .filter_map(|(path, fault)| fault.map(|(message, fix)| Problem::at(path, message, fix).at_key()))
            .collect()
    }

    pub fn select(&self, name: &str, profile: Option<&str>) -> Result<Selection, Problem> {
        let own = self.origins().pop().map(|origin| (origin, &self.sha256));
        let (file, filter) = match profile.map(|wanted| (wanted, self.profiles.get(wanted))) {
            None => (own, BTreeMap::new()),
            Some((_, Some(profile))) => {
                let file = origins(profile.url.as_ref(), profile.path.as_ref(), None)
                    .pop()
                    .map(|origin| (origin, &profile.sha256));
                (file.or(own), profile.filter.clone())
            }
            Some((wanted, None)) => {
                return Err(Problem::new(
                    "source.profile",
                    format!("{name} has no profile `{wanted}`"),
                    advice(wanted, &self.profiles),
                ));
            }
        };
        let (origin, pin) = file.ok_or_else(|| {
            Problem::new("source.dataset", format!("{name} needs a `profile`"), advice("", &self.profiles))
        })?;
        let name = profile.map_or(name.into(), |profile| format!("{name} ({profile})"));
        Ok(Selection {
            name,
            origin,
            sha256: pin.as_ref().map(|pin| pin.0.to_lowercase()),
            format: self.format,
            filter,
        })
    }

    /// Each file of the dataset, once.
    pub fn files(&self, name: &str) -> Vec<Selection> {
        let mut files: Vec<Selection> = Vec::new();
        for selection in self
            .profiles
            .keys()
            .map(|profile| Some(&**profile))
            .chain([None])
            .filter_map(|profile| self.select(name, profile).ok())
        {
            if files.iter().all(|known| known.origin != selection.origin) {
                files.push(selection);
            }
        }
        files
    }
}

fn file_fault(origins: &[DataOrigin], pinned: bool, required: bool) -> Option<(&'static str, &'static str)> {
    match origins {
        [] if required => Some(("this names no file", "add `url` and `sha256`, or `path`")),
        [] if pinned => Some(("this has a `sha256` but no file", "put it beside the `url` or `path` that it pins")),
        [_, _, ..] => Some(("this names more than one file", "keep one of `url`, `path` and `bundled`")),
        [DataOrigin::Url(url)] if !url::Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http")) => {
            Some(("`url` is not an HTTP address", "start it with https://, or use `path`"))
        }
        [DataOrigin::Url(_)] if !pinned => {
            Some(("a `url` needs its `sha256`", "add what `sha256sum` prints for the file"))
        }
        [DataOrigin::Bundled(name)] if assets::bundled(name).is_none() => {
            Some(("no file of this name is built in", "use `path` for your own file"))
        }
        _ => None,
    }
}
