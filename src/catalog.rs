//! A catalog of datasets, as `inferlab datasets` shows and fetches it.

use std::path::{Path, PathBuf};

use crate::{
    assets::DataOrigin,
    error::Result,
    progress::Progress,
    report::Table,
    secrets,
    spec::{CatalogFile, Problem, Selection},
    text::{name_of, printable},
};

/// Named datasets, each pinned by SHA-256.
pub struct Catalog(CatalogFile);

impl Catalog {
    /// A catalog file, or without one, the built-in catalog.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        path.map_or_else(|| Ok(CatalogFile::built_in()), CatalogFile::read).map(Self)
    }

    /// A table of the datasets.
    pub fn list(&self) -> String {
        let mut table = Table::new("<<><<<");
        table.row(["name", "format", "profiles", "files", "licence", "description"]);
        for (name, listing) in &self.0.datasets {
            let files = listing.files(name);
            let here = files.iter().filter(|file| file.origin.is_here(file.sha256.as_deref())).count();
            let status =
                if let [only] = &files[..] { status(only).into() } else { format!("{here} of {} here", files.len()) };
            let [license, description] =
                [&listing.license, &listing.description].map(|text| text.clone().unwrap_or_default());
            table.row([
                name.clone(),
                listing.format.map(name_of).unwrap_or_default(),
                listing.profiles.len().to_string(),
                status,
                license,
                description,
            ]);
        }
        secrets::hide(&table.to_string())
    }

    /// One dataset's licence, files, pins and profiles.
    pub fn show(&self, name: &str) -> Result<String> {
        let listing = self.0.find(Some(name)).map_err(Problem::into_error)?;
        let mut table = Table::new("<<");
        let answers = (!listing.answers).then(|| "none, so a spec must give `output_tokens`".to_owned());
        for (label, value) in [
            ("description", &listing.description),
            ("licence", &listing.license),
            ("format", &listing.format.map(name_of)),
            ("answers", &answers),
        ] {
            value.iter().for_each(|value| table.row([label, value]));
        }
        for file in listing.files(name) {
            let place = match &file.origin {
                DataOrigin::Url(text) | DataOrigin::Bundled(text) => text.clone(),
                DataOrigin::Path(path) => path.display().to_string(),
            };
            table.row(["file", &format!("{place} ({})", status(&file))]);
            file.sha256.iter().for_each(|pin| table.row(["  sha256", pin]));
            let is_of_file = |profile: &&String| {
                listing.select(name, Some(profile)).is_ok_and(|selection| selection.origin == file.origin)
            };
            listing.profiles.keys().filter(is_of_file).for_each(|profile| table.row(["  profile", profile]));
        }
        Ok(secrets::hide(&format!("{}\n{table}", printable(name))))
    }

    /// Makes sure that a dataset's files, or one profile's, are here and verified. Gives each one's digest and path.
    pub fn pull(&self, name: &str, profile: Option<&str>, progress: &dyn Progress) -> Result<Vec<(String, PathBuf)>> {
        let listing = self.0.find(Some(name)).map_err(Problem::into_error)?;
        let files = if profile.is_some() {
            vec![listing.select(name, profile).map_err(Problem::into_error)?]
        } else {
            listing.files(name)
        };
        files
            .iter()
            .map(|file| {
                file.origin.fetch(file.sha256.as_deref(), progress).and_then(|file| Ok((file.sha256()?, file.path)))
            })
            .collect()
    }
}

fn status(file: &Selection) -> &'static str {
    match (&file.origin, file.origin.is_here(file.sha256.as_deref())) {
        (DataOrigin::Bundled(_), _) => "built in",
        (DataOrigin::Path(_), true) => "local",
        (DataOrigin::Path(_), false) => "missing",
        (DataOrigin::Url(_), true) => "cached",
        (DataOrigin::Url(_), false) => "not cached",
    }
}
