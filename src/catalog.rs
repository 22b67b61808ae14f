//! Lists, describes and downloads the datasets of a catalog, for `inferlab datasets`.

use std::path::{Path, PathBuf};

use crate::{
    assets::DataOrigin,
    document::Problem,
    error::Result,
    progress::Progress,
    report::{
        Alignment::{Left, Right},
        TextTable,
    },
    secrets,
    spec::{CatalogEntry, CatalogFile, Selection},
    text::{escape_for_terminal, serialized_name},
};

/// Named datasets, each pinned by SHA-256.
pub struct Catalog(CatalogFile);

impl Catalog {
    /// Reads a catalog file. Without a path, it returns the built-in catalog.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        match path {
            Some(path) => Ok(Self(CatalogFile::read(path)?)),
            None => Ok(Self(CatalogFile::built_in())),
        }
    }

    /// Returns a table of the datasets.
    pub fn list(&self) -> String {
        let mut table = TextTable::with_columns([Left, Left, Right, Left, Left, Left]);
        table.push_row(["name", "format", "profiles", "files", "licence", "description"]);
        for (name, entry) in &self.0.datasets {
            table.push_row([
                name.clone(),
                entry.format.map(serialized_name).unwrap_or_default(),
                entry.profiles.len().to_string(),
                files_status(&entry.files(name)),
                entry.license.clone().unwrap_or_default(),
                entry.description.clone().unwrap_or_default(),
            ]);
        }
        secrets::redact(&table.to_string())
    }

    /// Returns a table of one dataset's licence, files, pins and profiles.
    pub fn show(&self, name: &str) -> Result<String> {
        let entry = self.entry(name)?;
        let mut table = TextTable::with_columns([Left, Left]);
        if let Some(description) = &entry.description {
            table.push_row(["description", description]);
        }
        if let Some(license) = &entry.license {
            table.push_row(["licence", license]);
        }
        if let Some(format) = entry.format {
            table.push_row(["format", &serialized_name(format)]);
        }
        if !entry.answers {
            table.push_row(["answers", "none, so a spec must give `output_tokens`"]);
        }
        for file in entry.files(name) {
            let location = match &file.origin {
                DataOrigin::Url(text) | DataOrigin::Bundled(text) => text.clone(),
                DataOrigin::Path(path) => path.display().to_string(),
            };
            table.push_row(["file", &format!("{location} ({})", file_status(&file))]);
            if let Some(sha256) = &file.sha256 {
                table.push_row(["  sha256", sha256]);
            }
            for profile in entry.profiles.keys() {
                if entry.select(name, Some(profile)).is_ok_and(|selection| selection.origin == file.origin) {
                    table.push_row(["  profile", profile]);
                }
            }
        }
        Ok(secrets::redact(&format!("{}\n{table}", escape_for_terminal(name))))
    }

    /// Makes sure that a dataset's files, or one profile's, are on disk and verified. Returns each one's digest and path.
    pub fn pull(&self, name: &str, profile: Option<&str>, progress: &dyn Progress) -> Result<Vec<(String, PathBuf)>> {
        let entry = self.entry(name)?;
        let selections = match profile {
            Some(_) => vec![entry.select(name, profile).map_err(Problem::into_error)?],
            None => entry.files(name),
        };
        let mut pulled = Vec::new();
        for selection in selections {
            let file = selection.origin.fetch(selection.sha256.as_deref(), progress)?;
            pulled.push((file.sha256()?, file.path));
        }
        Ok(pulled)
    }

    fn entry(&self, name: &str) -> Result<&CatalogEntry> {
        self.0.find(Some(name)).map_err(Problem::into_error)
    }
}

fn is_on_disk(file: &Selection) -> bool {
    file.origin.is_available_locally(file.sha256.as_deref())
}

/// Returns the status of a dataset's only file, or else how many of its files are on disk.
fn files_status(files: &[Selection]) -> String {
    if let [file] = files {
        return file_status(file).into();
    }
    let on_disk = files.iter().filter(|file| is_on_disk(file)).count();
    format!("{on_disk} of {} here", files.len())
}

fn file_status(file: &Selection) -> &'static str {
    match file.origin {
        DataOrigin::Bundled(_) => "built in",
        DataOrigin::Path(_) if is_on_disk(file) => "local",
        DataOrigin::Path(_) => "missing",
        DataOrigin::Url(_) if is_on_disk(file) => "cached",
        DataOrigin::Url(_) => "not cached",
    }
}
