//! Which files hold a model's weights, and their pins.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path},
};

use serde::Deserialize;

use crate::{
    assets::ModelFolder,
    engine::{config::Pins, weights::Checkpoint},
    error::{Error, Result},
    progress::Progress,
    text::file,
};

const SINGLE_FILE: &str = "model.safetensors";

pub(super) struct Files {
    pub folder: ModelFolder,
    names: Vec<String>,
    pins: BTreeMap<String, String>,
}

impl Files {
    /// Those of the folder's index, unless `named` is some other file.
    pub fn find(
        folder: ModelFolder,
        named: Option<String>,
        pins: Option<&Pins>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let names = match (shards(&folder, progress)?, named) {
            (Some(shards), named) if named.as_ref().is_none_or(|name| shards.contains(name)) => shards,
            (_, named) => vec![named.unwrap_or_else(|| SINGLE_FILE.into())],
        };
        Ok(Self { pins: by_file(pins, &names)?, folder, names })
    }

    /// Those that `open` would download, with their sizes where known.
    pub fn downloads(&self) -> Vec<(String, Option<u64>)> {
        let pending = |name| Some((format!("{}/{name}", self.folder.pinned()), self.folder.pending(name)?));
        self.names.iter().map(String::as_str).filter_map(pending).collect()
    }

    /// Fetches and verifies them, and reads their indexes.
    pub fn open(&self, progress: &dyn Progress) -> Result<Checkpoint> {
        let require = |name: &String| self.folder.require(name, self.pins.get(name).map(String::as_str), progress);
        for other in self.pins.keys().filter(|name| !self.names.contains(name)) {
            require(other)?;
        }
        Checkpoint::open(self.folder.pinned(), &self.names.iter().map(require).collect::<Result<Vec<_>>>()?)
    }
}

fn by_file(pins: Option<&Pins>, files: &[String]) -> Result<BTreeMap<String, String>> {
    let refuse = |cause: String| {
        Err(Error::input(cause).fix(format!("write a map with a digest for each of: {}", files.join(", "))))
    };
    match (pins, files) {
        (None, _) => Ok(BTreeMap::new()),
        (Some(Pins::One(pin)), [only]) => Ok([(only.clone(), pin.0.clone())].into()),
        (Some(Pins::One(_)), _) => {
            refuse(format!("expected_sha256 is one digest, but the weights are {} files", files.len()))
        }
        (Some(Pins::ByFile(pins)), _) => match pins.keys().find(|name| !is_inside(name)) {
            Some(name) => refuse(format!("expected_sha256 names {name:?}, which is not a file of the model")),
            None => Ok(pins.iter().map(|(name, pin)| (name.clone(), pin.0.clone())).collect()),
        },
    }
}

/// The files that the index lists, if the model has one.
fn shards(folder: &ModelFolder, progress: &dyn Progress) -> Result<Option<Vec<String>>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    if folder.is_present(SINGLE_FILE) {
        return Ok(None);
    }
    let Some(path) = folder.optional("model.safetensors.index.json", progress)? else { return Ok(None) };
    let files: BTreeSet<String> = file::read_json::<Index>(&path)?.weight_map.into_values().collect();
    match files.iter().find(|name| !is_inside(name)) {
        Some(name) => {
            Err(Error::input(format!("{} lists {name:?}, which is outside the model's folder", path.display()))
                .fix("download the model again"))
        }
        None => Ok(Some(files.into_iter().collect())),
    }
}

fn is_inside(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}
