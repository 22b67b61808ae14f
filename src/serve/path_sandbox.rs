//! Keeps every file that a load request makes the server read inside the models folder.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use crate::{
    engine::{EngineSettings, Pins, SIDE_FILES},
    error::{Error, Result},
    text::{Tokenizer, excerpt, printable},
};

pub(super) struct PathSandbox(PathBuf);

/// A path that is or leads outside, as the request wrote it.
pub(super) struct OutsideSandbox(pub String);

impl PathSandbox {
    pub fn new(folder: &Path) -> Result<Self> {
        let real = folder.canonicalize().and_then(|real| real.read_dir().map(|_| real));
        real.map(Self).map_err(|error| Error::reading(folder, &error).at("--models-dir"))
    }

    /// Makes each path an absolute one within the folder, so that none can be taken for a hub id. It takes the
    /// settings as the loader will, since reading them is free to change any text.
    pub fn enclose(&self, settings: &mut EngineSettings) -> Result<(), OutsideSandbox> {
        let tokenizer = settings.tokenizer_path.iter_mut().filter(|path| *path != Tokenizer::BYTES);
        let extras = settings
            .lora
            .iter_mut()
            .map(|lora| &mut lora.path)
            .chain(settings.state.iter_mut().map(|state| &mut state.path));
        tokenizer.chain(extras).chain([&mut settings.model_path]).try_for_each(|path| self.replace(path))?;
        // A pin makes the loader read the file that it names, in the model's folder or beside its file.
        let (model, Some(Pins::ByFile(pins))) = (Path::new(&settings.model_path), &settings.expected_sha256) else {
            return Ok(());
        };
        let folder = model.parent().filter(|_| model.is_file()).unwrap_or(model);
        pins.keys().try_for_each(|name| self.replace(&mut folder.join(name).display().to_string()))
    }

    fn replace(&self, written: &mut String) -> Result<(), OutsideSandbox> {
        let path = self.resolve(Path::new(written)).and_then(|path| path.into_os_string().into_string().ok());
        *written = path.ok_or_else(|| OutsideSandbox(printable(&excerpt(written, 200))))?;
        Ok(())
    }

    fn resolve(&self, written: &Path) -> Option<PathBuf> {
        // Ai00's clients may write the folder's own path in front.
        let from_here = std::path::absolute(written)
            .ok()
            .filter(|path| path.canonicalize().is_ok_and(|real| real.starts_with(&self.0)));
        let path = Some(self.0.join(written)).filter(|path| path.exists() || from_here.is_none()).or(from_here)?;
        let is_inside = if path.exists() {
            self.holds_all(&path, &mut BTreeSet::new()) && (path.is_dir() || self.holds_side_files(path.parent()?))
        } else {
            // The loader will say that it is missing, which must tell nothing of what is outside.
            let nearest = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
            !path.components().any(|part| part == Component::ParentDir)
                && nearest.canonicalize().ok()?.starts_with(&self.0)
        };
        is_inside.then_some(path)
    }

    /// Whether a file, or everything in a folder, really is inside. A broken link leads nowhere.
    fn holds_all(&self, path: &Path, seen: &mut BTreeSet<PathBuf>) -> bool {
        let Ok(real) = path.canonicalize() else { return true };
        real.starts_with(&self.0)
            && (!seen.insert(real)
                || path.read_dir().into_iter().flatten().flatten().all(|entry| self.holds_all(&entry.path(), seen)))
    }

    /// The files that are read beside a named one. An index can name any other.
    fn holds_side_files(&self, folder: &Path) -> bool {
        let mut seen = BTreeSet::new();
        folder.canonicalize().is_ok_and(|real| real.starts_with(&self.0))
            && SIDE_FILES.iter().all(|name| self.holds_all(&folder.join(name), &mut seen))
            && (!folder.join("model.safetensors.index.json").exists() || self.holds_all(folder, &mut seen))
    }
}
