//! Keeps an adapter's tuning, and the names of the checks that it has passed, in the user's cache.

use std::{
    collections::BTreeSet,
    fmt::Display,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::report::SavedFile;
use crate::{
    assets::cache,
    digest,
    engine::{
        device_info::DeviceInfo,
        gpu::{
            AdapterFeatures, BATCH_SIZES, GpuAdapter, TunedShape, Tuning, WeightClass, attention_candidates,
            matmul_candidates, shaders_digest,
        },
    },
    error::{Error, Result},
    text::{escape_for_terminal, file},
};

/// This many digits of a digest name a file or a tuning.
const ID_DIGITS: usize = 12;

/// The files of one adapter.
pub(super) struct TuningStore {
    tuning_path: PathBuf,
    checks_path: PathBuf,
    origin: Origin,
    features: AdapterFeatures,
}

/// What a file holds for. With another driver or other shaders, it is stale.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Origin {
    adapter: String,
    driver: String,
    /// A digest of inferlab's version and its shaders.
    kernels: String,
}

#[derive(Deserialize)]
struct AnyFile {
    origin: Origin,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TuningFile {
    origin: Origin,
    submit_flops: f64,
    decode_attention: String,
    prefill_attention: String,
    matmuls: Vec<SavedShape>,
}

/// A `TunedShape` with its kernels by name.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedShape {
    weights: WeightClass,
    rows: usize,
    columns: usize,
    kernels: [[String; 2]; BATCH_SIZES.len()],
}

#[derive(Serialize, Deserialize)]
struct ChecksFile {
    origin: Origin,
    passed: BTreeSet<String>,
}

impl TuningStore {
    pub fn in_user_cache(adapter: &GpuAdapter) -> Result<Self> {
        Self::new(&cache::root()?.join("tuning"), &adapter.info(), adapter.features())
    }

    pub fn new(folder: &Path, info: &DeviceInfo, features: AdapterFeatures) -> Result<Self> {
        let adapter = format!("{} ({})", info.name, info.backend);
        // Metal names no driver, as that comes with the system.
        let system = || sysinfo::System::long_os_version().unwrap_or_default();
        let driver = if info.driver.is_empty() { system() } else { info.driver.clone() };
        let name = short_digest(&adapter);
        let kernels = short_digest(&format!("{} {}", env!("CARGO_PKG_VERSION"), shaders_digest()?));
        Ok(Self {
            tuning_path: folder.join(format!("{name}.json")),
            checks_path: folder.join(format!("{name}.checks.json")),
            origin: Origin { adapter, driver, kernels },
            features,
        })
    }

    /// Returns the saved tuning, or `None` if there is no file. The error is for a file that is damaged or stale.
    pub fn read_tuning(&self) -> Result<Option<Tuning>> {
        if !self.tuning_path.exists() {
            return Ok(None);
        }
        let AnyFile { origin } = file::read_json(&self.tuning_path)?;
        let tuning = if origin.kernels != self.origin.kernels {
            Err(Error::input("it is for another version of inferlab"))
        } else if origin != self.origin {
            Err(Error::input(format!("it is for the driver {}", escape_for_terminal(&origin.driver))))
        } else {
            self.resolve(&file::read_json(&self.tuning_path)?)
        };
        tuning.map(Some).map_err(|error| error.at(self.tuning_path.display()))
    }

    fn resolve(&self, saved: &TuningFile) -> Result<Tuning> {
        let mut tuning = Tuning::default_for(&self.features);
        let matmul_kernels = matmul_candidates(&self.features);
        for shape in &saved.matmuls {
            let mut kernels = tuning.default_matmuls.map(|kernel| [kernel; 2]);
            for (kernel, name) in kernels.as_flattened_mut().iter_mut().zip(shape.kernels.as_flattened()) {
                *kernel = find_by_name(&matmul_kernels, name)?;
            }
            tuning.tuned_shapes.push(TunedShape {
                weights: shape.weights,
                rows: shape.rows,
                columns: shape.columns,
                kernels,
            });
        }
        let attention_kernels = attention_candidates(&self.features);
        tuning.decode_attention = find_by_name(&attention_kernels, &saved.decode_attention)?;
        tuning.prefill_attention = find_by_name(&attention_kernels, &saved.prefill_attention)?;
        tuning.submit_flops = saved.submit_flops;
        tuning.id = id_of(saved);
        Ok(tuning)
    }

    pub fn write_tuning(&self, tuning: &Tuning) -> Result<SavedFile> {
        let save_shape = |shape: &TunedShape| SavedShape {
            weights: shape.weights,
            rows: shape.rows,
            columns: shape.columns,
            kernels: shape.kernels.map(|pair| pair.map(|kernel| kernel.to_string())),
        };
        let saved = TuningFile {
            origin: self.origin.clone(),
            submit_flops: tuning.submit_flops,
            decode_attention: tuning.decode_attention.to_string(),
            prefill_attention: tuning.prefill_attention.to_string(),
            matmuls: tuning.tuned_shapes.iter().map(save_shape).collect(),
        };
        let path = &self.tuning_path;
        cache::write_atomically(path, &to_json(&saved)).map_err(|error| Error::writing(path, &error))?;
        Ok(SavedFile { id: id_of(&saved), path: path.clone() })
    }

    /// Returns the names of the checks that have passed. Without a sound and current file, none has.
    pub fn read_passed_checks(&self) -> BTreeSet<String> {
        let saved = file::read_json::<ChecksFile>(&self.checks_path).ok();
        saved.filter(|saved| saved.origin == self.origin).map(|saved| saved.passed).unwrap_or_default()
    }

    pub fn write_passed_checks(&self, passed: BTreeSet<String>) {
        cache::write_metadata(&self.checks_path, &to_json(&ChecksFile { origin: self.origin.clone(), passed }));
    }
}

fn find_by_name<K: Copy + Display>(candidates: &[K], name: &str) -> Result<K> {
    let found = candidates.iter().copied().find(|kernel| kernel.to_string() == name);
    found.ok_or_else(|| Error::input(format!("this adapter has no kernel `{}`", escape_for_terminal(name))))
}

/// Tunings with the same kernels have the same id, whatever times led to them.
fn id_of(saved: &TuningFile) -> String {
    short_digest(
        &[&saved.decode_attention, &saved.prefill_attention, &to_json(&saved.matmuls)].map(String::as_str).join("\n"),
    )
}

fn short_digest(text: &str) -> String {
    digest::of_bytes(text.as_bytes())[..ID_DIGITS].into()
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("these types have only string keys")
}
