//! Lists the files that hold a model's weights, and downloads and verifies them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

use serde::Deserialize;

use crate::{
    assets::{GgufFile, ModelFolder, PendingDownload},
    engine::{config::Pins, weights::Checkpoint},
    error::{Error, Result},
    progress::Progress,
    text::file,
};

const SINGLE_FILE: &str = "model.safetensors";
pub(super) const SHARD_INDEX_FILE: &str = "model.safetensors.index.json";

/// The weights files of a model, which may not have been downloaded yet.
pub(super) struct WeightFiles {
    pub folder: ModelFolder,
    names: Vec<String>,
    /// The user expects these SHA-256 digests, by file name.
    digests: BTreeMap<String, String>,
}

impl WeightFiles {
    /// Lists the shards in the folder's index, unless `file_name` names a file that is not one of them.
    pub fn find(
        folder: ModelFolder,
        file_name: Option<String>,
        pins: Option<&Pins>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let names = match (read_shard_index(&folder, progress)?, file_name) {
            (Some(shards), None) => shards,
            (Some(shards), Some(file_name)) if shards.contains(&file_name) => shards,
            (_, Some(file_name)) => vec![file_name],
            (None, None) => vec![SINGLE_FILE.into()],
        };
        Self::named(folder, names, pins)
    }

    pub fn named(folder: ModelFolder, names: Vec<String>, pins: Option<&Pins>) -> Result<Self> {
        let digests = expected_digests(pins, &names)?;
        Ok(Self { folder, names, digests })
    }

    pub fn needs_download(&self) -> bool {
        matches!(self.folder, ModelFolder::Hub(_))
            && !self.names.iter().all(|name| self.folder.is_available_locally(name))
    }

    /// Returns the files that `open` would download.
    pub fn pending_downloads(&self) -> Vec<PendingDownload> {
        self.names.iter().filter_map(|name| self.folder.pending_download(name)).collect()
    }

    /// Downloads and verifies the files, and reads their tensor indexes.
    pub fn open(&self, progress: &dyn Progress) -> Result<Checkpoint> {
        Checkpoint::open(self.folder.pinned_location(), &self.fetch(progress)?)
    }

    /// Downloads and verifies the parts of a GGUF model, and reads their headers.
    pub fn open_gguf(&self, progress: &dyn Progress) -> Result<Vec<GgufFile>> {
        self.fetch(progress)?;
        self.read_gguf_headers(progress)
    }

    /// Reads the headers of the parts of a GGUF model, and downloads nothing more of them.
    pub fn read_gguf_headers(&self, progress: &dyn Progress) -> Result<Vec<GgufFile>> {
        GgufFile::read_parts(&self.folder, &self.names, progress)
    }

    fn fetch(&self, progress: &dyn Progress) -> Result<Vec<PathBuf>> {
        let fetch =
            |name: &String| self.folder.require_file(name, self.digests.get(name).map(String::as_str), progress);
        // A digest is verified even if its file holds no weights.
        for name in self.digests.keys().filter(|name| !self.names.contains(name)) {
            fetch(name)?;
        }
        self.names.iter().map(fetch).collect()
    }
}

/// Converts either form of `expected_sha256` to a map from file name to digest.
fn expected_digests(pins: Option<&Pins>, files: &[String]) -> Result<BTreeMap<String, String>> {
    let error =
        |cause: String| Error::input(cause).fix(format!("write a map with a digest for each of: {}", files.join(", ")));
    match pins {
        None => Ok(BTreeMap::new()),
        Some(Pins::One(pin)) => match files {
            [file] => Ok([(file.clone(), pin.0.clone())].into()),
            _ => Err(error(format!("expected_sha256 is one digest, but the weights are {} files", files.len()))),
        },
        Some(Pins::ByFile(pins)) => {
            if let Some(name) = pins.keys().find(|name| !is_inside_folder(name)) {
                return Err(error(format!("expected_sha256 names {name:?}, which is not a file of the model")));
            }
            Ok(pins.iter().map(|(name, pin)| (name.clone(), pin.0.clone())).collect())
        }
    }
}

#[derive(Deserialize)]
struct Index {
    /// This maps each tensor to the shard that holds it.
    weight_map: BTreeMap<String, String>,
}

/// Returns the names of the shards, if the model is sharded.
fn read_shard_index(folder: &ModelFolder, progress: &dyn Progress) -> Result<Option<Vec<String>>> {
    if folder.is_available_locally(SINGLE_FILE) {
        return Ok(None);
    }
    let Some(path) = folder.find_file(SHARD_INDEX_FILE, progress)? else { return Ok(None) };
    let shards: BTreeSet<String> = file::read_json::<Index>(&path)?.weight_map.into_values().collect();
    if let Some(name) = shards.iter().find(|name| !is_inside_folder(name)) {
        let cause = format!("{} lists {name:?}, which is outside the model's folder", path.display());
        return Err(Error::input(cause).fix("download the model again"));
    }
    Ok(Some(shards.into_iter().collect()))
}

fn is_inside_folder(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|component| matches!(component, Component::Normal(_)))
}
