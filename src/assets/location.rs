//! Tells a local path from a hub id, and gives both the same face: a folder of named files.

use std::path::{Path, PathBuf};

use super::hub::Repo;
use crate::{
    digest,
    error::{Error, Result},
    progress::Progress,
};

/// A path that a user wrote, relative to `base` or to `~`, made absolute.
pub(crate) fn local_path(path: &Path, base: &Path) -> PathBuf {
    let path = match path.strip_prefix("~").ok().zip(dirs::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => base.join(path),
    };
    std::path::absolute(&path).unwrap_or(path)
}

#[derive(Debug, PartialEq)]
pub(crate) enum Location {
    Local(PathBuf),
    Hub { id: String, revision: String },
}

impl Location {
    /// Reads `text` as a path under `base`, unless it has the form `org/name[@revision]` and no such path exists.
    pub fn parse(text: &str, base: &Path) -> Self {
        let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
        let word = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_id = id.split_once('/').is_some_and(|(org, name)| word(org) && word(name) && !base.join(org).is_dir());
        let is_file = [".json", ".safetensors", ".gguf", ".st", ".pth", ".lora", ".txt"]
            .iter()
            .any(|ending| id.ends_with(ending));
        if is_id && !is_file && revision.split('/').all(word) {
            Self::Hub { id: id.into(), revision: revision.into() }
        } else {
            Self::Local(local_path(Path::new(text), base))
        }
    }

    /// `text` in a form that means the same from any folder.
    pub fn anchor(text: &str, base: &Path) -> String {
        match Self::parse(text, base) {
            Self::Local(path) => {
                path.canonicalize().ok().filter(|real| real.is_dir()).unwrap_or(path).display().to_string()
            }
            Self::Hub { .. } => text.into(),
        }
    }

    /// Opens an anchored location. A file gives its folder, and its own name too.
    pub fn open(text: &str, progress: &dyn Progress) -> Result<(ModelFolder, Option<String>)> {
        // Anchoring made every local path absolute, so the working folder has no say here.
        match Self::parse(text, Path::new("/nonexistent")) {
            Self::Hub { id, revision } => Ok((ModelFolder::Hub(Repo::open(&id, &revision, progress)?), None)),
            Self::Local(path) => match path.metadata().map_err(|error| Error::reading(&path, &error))?.is_dir() {
                true => Ok((ModelFolder::Local(path), None)),
                false => {
                    let name = path.file_name().map(|name| name.to_string_lossy().into_owned());
                    Ok((ModelFolder::Local(path.parent().unwrap_or(&path).into()), name))
                }
            },
        }
    }
}

pub(crate) enum ModelFolder {
    Local(PathBuf),
    Hub(Repo),
}

impl ModelFolder {
    /// A name that opens the same files later.
    pub fn pinned(&self) -> String {
        match self {
            Self::Local(path) => path.display().to_string(),
            Self::Hub(repo) => repo.pinned(),
        }
    }

    pub fn optional(&self, file: &str, progress: &dyn Progress) -> Result<Option<PathBuf>> {
        match self {
            Self::Local(folder) => Ok(Some(folder.join(file)).filter(|path| path.exists())),
            Self::Hub(repo) => repo.get(file, None, progress),
        }
    }

    /// A file that must be there, held to `pin`.
    pub fn require(&self, file: &str, pin: Option<&str>, progress: &dyn Progress) -> Result<PathBuf> {
        match self {
            Self::Local(folder) => {
                let path = self.optional(file, progress)?.ok_or_else(|| {
                    Error::input(format!("{} has no {file}", folder.display()))
                        .fix("download the whole model again, or name the folder that holds it")
                })?;
                if pin.is_some() {
                    digest::verify(path.display(), pin, &digest::of_file(&path)?)?;
                }
                Ok(path)
            }
            Self::Hub(repo) => repo.get(file, pin, progress)?.ok_or_else(|| repo.lacks(file)),
        }
    }

    /// Whether `file` is on this machine already.
    pub fn is_present(&self, file: &str) -> bool {
        match self {
            Self::Local(folder) => folder.join(file).exists(),
            Self::Hub(repo) => repo.cached(file).is_some(),
        }
    }

    /// If `require` would download `file`, its size where that is known.
    pub fn pending(&self, file: &str) -> Option<Option<u64>> {
        match self {
            Self::Hub(repo) if repo.cached(file).is_none() => Some(repo.size(file)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_hub_id_unless_it_could_be_a_path() {
        let base = tempfile::tempdir().unwrap();
        std::fs::create_dir(base.path().join("models")).unwrap();
        let hub = |id: &str, revision: &str| Location::Hub { id: id.into(), revision: revision.into() };
        assert_eq!(Location::parse("org/name", base.path()), hub("org/name", "main"));
        assert_eq!(Location::parse("org/name@refs/pr/1", base.path()), hub("org/name", "refs/pr/1"));
        for local in ["models/typo", "./org/name", "../name", "name", "a/b/c", "a/tokenizer.json", "a/b@../c"] {
            assert!(matches!(Location::parse(local, base.path()), Location::Local(_)), "{local}");
        }
    }
}
