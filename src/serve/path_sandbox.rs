//! Ensures that every file which a load request makes the server read is inside the models folder.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use crate::{
    assets::gguf_part_names,
    engine::{COMPANION_FILES, EngineSettings, Pins},
    error::{Error, Result},
    text::{Tokenizer, escape_for_terminal, excerpt},
};

const SHARD_INDEX_FILE: &str = "model.safetensors.index.json";
const PATH_EXCERPT_LENGTH: usize = 200;

pub(super) struct PathSandbox {
    /// The canonical path of the models folder.
    root: PathBuf,
}

/// The error for a path that is outside the sandbox or leads outside. It holds the path as the request wrote it.
pub(super) struct OutsideSandbox(pub String);

impl PathSandbox {
    pub fn new(folder: &Path) -> Result<Self> {
        let explain = |error| Error::reading(folder, &error).at("--models-dir");
        let root = folder.canonicalize().map_err(explain)?;
        root.read_dir().map_err(explain)?;
        Ok(Self { root })
    }

    /// Makes each path in the settings an absolute one inside the folder, so that none can be taken for a hub id.
    ///
    /// This takes the settings as the loader will get them, because parsing them is free to change any text.
    pub fn confine(&self, settings: &mut EngineSettings) -> Result<(), OutsideSandbox> {
        if let Some(path) = &mut settings.tokenizer_path
            && path != Tokenizer::BYTES
        {
            *path = self.confine_path(path)?;
        }
        for lora in &mut settings.lora {
            lora.path = self.confine_path(&lora.path)?;
        }
        for state in &mut settings.state {
            state.path = self.confine_path(&state.path)?;
        }
        settings.model_path = self.confine_path(&settings.model_path)?;

        // The loader reads each file that has an expected digest, in the model's folder or beside the model's file.
        if let Some(Pins::ByFile(digests)) = &settings.expected_sha256 {
            let model = Path::new(&settings.model_path);
            let folder = if model.is_file() { model.parent().unwrap_or(model) } else { model };
            for name in digests.keys() {
                self.confine_path(&folder.join(name).display().to_string())?;
            }
        }
        Ok(())
    }

    /// Returns the absolute form of a path, if all that the loader would read through it is inside.
    fn confine_path(&self, requested: &str) -> Result<String, OutsideSandbox> {
        let path = self.absolute_path(Path::new(requested));
        let is_inside =
            if path.exists() { self.is_existing_path_inside(&path) } else { self.is_missing_path_inside(&path) };
        match path.to_str() {
            Some(path) if is_inside => Ok(path.into()),
            _ => Err(OutsideSandbox(escape_for_terminal(&excerpt(requested, PATH_EXCERPT_LENGTH)))),
        }
    }

    /// Resolves a path against the models folder. Ai00's clients may write the folder's own path in front, so a path
    /// that is not found there is also tried against the working folder.
    fn absolute_path(&self, requested: &Path) -> PathBuf {
        let from_root = self.root.join(requested);
        if !from_root.exists()
            && let Ok(from_working_folder) = std::path::absolute(requested)
            && self.is_target_inside(&from_working_folder)
        {
            return from_working_folder;
        }
        from_root
    }

    fn is_existing_path_inside(&self, path: &Path) -> bool {
        if !self.is_tree_inside(path, &mut BTreeSet::new()) {
            return false;
        }
        path.is_dir()
            || path.parent().is_some_and(|folder| self.has_side_files_inside(folder) && self.has_parts_inside(path))
    }

    /// Returns whether the other parts of a split GGUF model are inside, if the file is one of them.
    fn has_parts_inside(&self, file: &Path) -> bool {
        let part_names = gguf_part_names(&file.file_name().unwrap_or_default().to_string_lossy());
        part_names.iter().all(|name| self.is_tree_inside(&file.with_file_name(name), &mut BTreeSet::new()))
    }

    /// The loader will report such a path as missing, which must reveal nothing about what is outside.
    fn is_missing_path_inside(&self, path: &Path) -> bool {
        if path.components().any(|component| component == Component::ParentDir) {
            return false;
        }
        let nearest_existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
        nearest_existing.is_some_and(|ancestor| self.is_target_inside(ancestor))
    }

    /// Returns whether a path exists and is inside once its links are followed.
    fn is_target_inside(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|target| target.starts_with(&self.root))
    }

    /// Returns whether a file, or a folder with everything in it, is inside once its links are followed.
    fn is_tree_inside(&self, path: &Path, visited: &mut BTreeSet<PathBuf>) -> bool {
        // A missing file or a broken link leads nowhere.
        let Ok(target) = path.canonicalize() else { return true };
        if !target.starts_with(&self.root) {
            return false;
        }
        let is_first_visit = visited.insert(target);
        if is_first_visit && let Ok(entries) = path.read_dir() {
            return entries.flatten().all(|entry| self.is_tree_inside(&entry.path(), visited));
        }
        true
    }

    /// Returns whether the files that the loader reads beside a named file are inside.
    fn has_side_files_inside(&self, folder: &Path) -> bool {
        if !self.is_target_inside(folder) {
            return false;
        }
        let mut visited = BTreeSet::new();
        if !COMPANION_FILES.iter().all(|name| self.is_tree_inside(&folder.join(name), &mut visited)) {
            return false;
        }
        // An index of shards can name any other file in the folder.
        !folder.join(SHARD_INDEX_FILE).exists() || self.is_tree_inside(folder, &mut visited)
    }
}
