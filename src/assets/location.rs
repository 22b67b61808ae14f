//! Decides whether the name of a model, a tokenizer or an adapter is a local path or a hub id, and opens it.

use std::path::{Path, PathBuf};

use super::{gguf::GgufMetadata, gguf_names::first_part_name, hub::HubRepo, model_folder::ModelFolder};
use crate::{
    error::{Error, Result},
    progress::Progress,
};

/// A name that ends in one of these is a file, even if it has the form of a hub id.
const FILE_EXTENSIONS: [&str; 7] = [".json", ".safetensors", ".gguf", ".st", ".pth", ".lora", ".txt"];

/// Returns the absolute form of a path that the user wrote relative to `base` or to `~`.
pub(crate) fn resolve_local_path(path: &Path, base: &Path) -> PathBuf {
    let joined = if let Ok(in_home) = path.strip_prefix("~")
        && let Some(home) = dirs::home_dir()
    {
        home.join(in_home)
    } else {
        base.join(path)
    };
    std::path::absolute(&joined).unwrap_or(joined)
}

/// Where a model, a tokenizer or an adapter is.
#[derive(Debug, PartialEq)]
pub(crate) enum Location {
    /// The absolute path of a file or a folder.
    Local(PathBuf),
    /// A repository on the Hugging Face hub, with a branch, a tag or a commit. A GGUF tag such as `Q4_K_M` picks one
    /// of its files.
    Hub { id: String, revision: String, gguf_tag: Option<String> },
}

/// The files at a [`Location`].
pub(crate) struct OpenedLocation {
    pub folder: ModelFolder,
    /// The name of the file in `folder`, if the location is a single file.
    pub file_name: Option<String>,
    /// This location opens the same files later.
    pub pinned: String,
}

impl OpenedLocation {
    /// Returns the name in `folder` of the file that has the metadata, if the location is a GGUF model.
    pub fn gguf_file_name(&self) -> Option<String> {
        let file_name = self.file_name.as_deref()?;
        let is_gguf = match &self.folder {
            ModelFolder::Local(folder) => GgufMetadata::is_gguf(&folder.join(file_name)),
            ModelFolder::Hub(_) => true,
        };
        is_gguf.then(|| first_part_name(file_name))
    }
}

impl Location {
    /// Parses `text` as a hub id if it has the form `org/name[:tag][@revision]` and `base` has no folder called
    /// `org`. Anything else is a path relative to `base`.
    pub fn parse(text: &str, base: &Path) -> Self {
        let (name, revision) = text.split_once('@').unwrap_or((text, "main"));
        let (id, gguf_tag) = name.split_once(':').map_or((name, None), |(id, tag)| (id, Some(tag)));
        let is_repo_id = id
            .split_once('/')
            .is_some_and(|(org, name)| is_hub_name(org) && is_hub_name(name) && !base.join(org).is_dir());
        let is_file = FILE_EXTENSIONS.iter().any(|extension| id.ends_with(extension));

        if is_repo_id && !is_file && is_hub_path(revision) && gguf_tag.is_none_or(is_hub_path) {
            Self::Hub { id: id.into(), revision: revision.into(), gguf_tag: gguf_tag.map(String::from) }
        } else {
            Self::Local(resolve_local_path(Path::new(text), base))
        }
    }

    /// Resolves `text` against `base`, so that it means the same from any working folder. A hub id is unchanged.
    pub fn resolve(text: &str, base: &Path) -> String {
        match Self::parse(text, base) {
            Self::Hub { .. } => text.into(),
            Self::Local(path) => match path.canonicalize() {
                Ok(canonical) if canonical.is_dir() => canonical.display().to_string(),
                _ => path.display().to_string(),
            },
        }
    }

    /// Opens a location that is already resolved.
    pub fn open(text: &str, progress: &dyn Progress) -> Result<OpenedLocation> {
        // Every resolved local path is absolute, so the working folder must not influence the parse.
        let path = match Self::parse(text, Path::new("/nonexistent")) {
            Self::Local(path) => path,
            Self::Hub { id, revision, gguf_tag } => {
                let repo = HubRepo::open(&id, &revision, progress)?;
                let file_name = gguf_tag.as_ref().map(|tag| repo.find_gguf(tag, progress)).transpose()?;
                let pinned = gguf_tag.map_or_else(|| repo.pinned_id(), |tag| format!("{id}:{tag}@{}", repo.commit));
                return Ok(OpenedLocation { folder: ModelFolder::Hub(repo), file_name, pinned });
            }
        };

        let metadata = path.metadata().map_err(|error| Error::reading(&path, &error))?;
        let pinned = text.into();
        if metadata.is_dir() {
            return Ok(OpenedLocation { folder: ModelFolder::Local(path), file_name: None, pinned });
        }
        let folder = ModelFolder::Local(path.parent().unwrap_or(&path).into());
        let file_name = path.file_name().map(|name| name.to_string_lossy().into_owned());
        Ok(OpenedLocation { folder, file_name, pinned })
    }
}

/// Returns whether `path` could be a revision or the path of a file. Such a path never leads out of its folder.
pub(super) fn is_hub_path(path: &str) -> bool {
    path.split('/').all(is_hub_name)
}

/// Returns whether `part` could name an organization, a repository or one segment of a revision.
fn is_hub_name(part: &str) -> bool {
    part.starts_with(|first: char| first.is_ascii_alphanumeric())
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn org_slash_name_is_a_hub_id_unless_it_could_be_a_path() {
        let base = tempfile::tempdir().unwrap();
        std::fs::create_dir(base.path().join("models")).unwrap();
        let hub = |id: &str, revision: &str| Location::Hub { id: id.into(), revision: revision.into(), gguf_tag: None };
        assert_eq!(Location::parse("org/name", base.path()), hub("org/name", "main"));
        assert_eq!(Location::parse("org/name@refs/pr/1", base.path()), hub("org/name", "refs/pr/1"));
        let tagged = Location::Hub { id: "org/name".into(), revision: "v1".into(), gguf_tag: Some("Q4_K_M".into()) };
        assert_eq!(Location::parse("org/name:Q4_K_M@v1", base.path()), tagged);
        for local in ["models/a:Q4_0", "a/b:", "a/b:../c", "llama3:8b", "C:/models/a"] {
            assert!(matches!(Location::parse(local, base.path()), Location::Local(_)), "{local}");
        }
        for local in ["models/typo", "./org/name", "../name", "name", "a/b/c", "a/tokenizer.json", "a/b@../c"] {
            assert!(matches!(Location::parse(local, base.path()), Location::Local(_)), "{local}");
        }
    }
}
