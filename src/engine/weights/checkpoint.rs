//! Collects the named tensors of one or more weights files, and records which of them a model uses.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    BlockType, StoredType, Tensor,
    file::WeightsFile,
    gguf,
    index::{IndexEntry, TensorIndex},
    matrix::LoraDelta,
    safetensors, torch,
};
use crate::{
    assets::GgufFile,
    error::{Error, Result},
    text::escape_for_terminal,
};

/// The smallest safetensors file consists of a header length and `{}`.
const MIN_FILE_BYTES: usize = 10;

/// Returns the name that a file has for a tensor, if the checkpoint has given it another.
type NameInFile = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// The tensors of a model, of a LoRA adapter or of a tuned state.
#[derive(Clone)]
pub(crate) struct Checkpoint {
    /// Error messages call the checkpoint by this name.
    pub name: String,
    /// This is true if the file is a PyTorch archive.
    pub is_pytorch: bool,
    /// Errors about a tensor that is missing or does not fit suggest this fix.
    pub mismatch_fix: &'static str,
    /// Errors call tensors by the names that this returns.
    pub name_in_file: NameInFile,
    tensors: TensorIndex,
    /// Adapters add these low-rank changes to the tensors that the keys name.
    pub(super) lora_deltas: BTreeMap<String, Vec<Arc<LoraDelta>>>,
    /// Adapters have replaced these tensors entirely.
    pub(super) replaced_by_adapter: BTreeSet<String>,
    /// A random checkpoint generates each tensor that it lacks, in the requested shape.
    is_random: bool,
    used_names: RefCell<BTreeSet<String>>,
}

impl Checkpoint {
    fn empty(name: String) -> Self {
        Self {
            name,
            is_pytorch: false,
            mismatch_fix: "config.json and the weights must come from the same model: download both again",
            name_in_file: Arc::new(|_| None),
            tensors: TensorIndex::new(),
            lora_deltas: BTreeMap::new(),
            replaced_by_adapter: BTreeSet::new(),
            is_random: false,
            used_names: RefCell::default(),
        }
    }

    /// Reads the indexes of safetensors files or PyTorch archives, and tells the two apart by their content.
    ///
    /// A checkpoint of a single file is named after its path instead of `name`.
    pub fn open(name: String, paths: &[PathBuf]) -> Result<Self> {
        let name = if let [path] = paths { path.display().to_string() } else { name };
        let mut checkpoint = Self::empty(name);
        for path in paths {
            checkpoint.add_file(path)?;
        }
        Ok(checkpoint)
    }

    /// Checks and collects the tensors that the parts of a GGUF model list. It is named after the first part.
    pub fn from_gguf(parts: &[GgufFile]) -> Result<Self> {
        Ok(Self {
            tensors: gguf::read_index(parts)?,
            mismatch_fix: "download the file again, or convert the model again with llama.cpp",
            ..Self::empty(parts[0].name.clone())
        })
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let file = WeightsFile::open(path)?;
        let signature = file.read_signature()?;
        if signature.len() < MIN_FILE_BYTES {
            return Err(file.error(format!("is truncated: it has only {} bytes", signature.len())));
        }
        self.is_pytorch = torch::is_archive(&signature);
        let index = if self.is_pytorch {
            torch::read_index(&file)?
        } else if safetensors::is_safetensors(&signature) {
            safetensors::read_index(&file)?
        } else {
            torch::reject_bare_pickle(&signature, &file)?;
            if signature.starts_with(b"GGUF") {
                return Err(file
                    .error("is GGUF, and is not a safetensors file or a PyTorch archive")
                    .fix("only `model_path` takes GGUF, so use safetensors, .st or .pth weights here"));
            }
            return Err(file
                .error("is not a safetensors file or a PyTorch archive")
                .fix("download it again, or use the model's safetensors, .st or .pth weights"));
        };
        self.tensors.extend(index);
        Ok(())
    }

    /// Returns whether a file starts like a safetensors file or a PyTorch archive.
    pub fn is_weights_file(path: &Path) -> Result<bool> {
        let signature = WeightsFile::open(path)?.read_signature()?;
        Ok(torch::is_archive(&signature) || safetensors::is_safetensors(&signature))
    }

    /// Returns a checkpoint that has seeded random weights of whatever names and shapes a model requests.
    pub fn random(name: String) -> Self {
        Self { is_random: true, ..Self::empty(name) }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn has_tensor(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// Returns the block format of some tensor, if any is stored quantized.
    pub fn any_block_type(&self) -> Option<&'static BlockType> {
        self.tensors.values().find_map(|entry| match entry {
            IndexEntry::Tensor(Tensor { stored_type: StoredType::Block(block_type), .. }) => Some(*block_type),
            _ => None,
        })
    }

    /// Looks up a non-empty tensor of any shape, without marking it as used.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        match self.tensors.get(name) {
            Some(IndexEntry::Tensor(tensor)) if tensor.shape.contains(&0) => Err(self.tensor_error(name, "is empty")),
            Some(IndexEntry::Tensor(tensor)) => Ok(tensor),
            Some(IndexEntry::UnsupportedDType(dtype)) => {
                Err(self.tensor_error(name, format!("is {dtype}")).fix("use a checkpoint in BF16, F16 or F32"))
            }
            None => {
                let cause = format!("the weights of {} lack tensor {}", self.name, self.describe_tensor(name));
                Err(Error::input(cause).fix(self.mismatch_fix))
            }
        }
    }

    /// Returns a tensor that must have this shape, apart from axes of length one, and marks it as used.
    pub fn use_tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        if self.is_random && !self.has_tensor(name) {
            return Ok(random_weight(name, shape));
        }
        let mut tensor = self.tensor(name)?.clone();
        if !tensor.has_shape(shape) {
            return Err(self.tensor_error(name, format!("has shape {:?}, but the model needs {shape:?}", tensor.shape)));
        }
        self.used_names.borrow_mut().insert(name.into());
        tensor.shape = shape.into();
        Ok(tensor)
    }

    pub fn insert(&mut self, name: &str, tensor: Tensor) {
        self.tensors.insert(name.into(), IndexEntry::Tensor(tensor));
    }

    pub fn rename_tensors(&mut self, new_name: impl Fn(&str) -> String) {
        let tensors = std::mem::take(&mut self.tensors);
        self.tensors = tensors.into_iter().map(|(name, entry)| (new_name(&name), entry)).collect();
    }

    /// Returns an error about a tensor. `cause` completes a sentence that starts with the tensor's name.
    pub fn tensor_error(&self, name: &str, cause: impl Display) -> Error {
        Error::input(format!("{}: tensor {} {cause}", self.name, self.describe_tensor(name))).fix(self.mismatch_fix)
    }

    fn describe_tensor(&self, name: &str) -> String {
        escape_for_terminal((self.name_in_file)(name).as_deref().unwrap_or(name))
    }

    /// Fails if a tensor was never used, because the model would then compute something other than what was trained.
    pub fn check_all_used(&self, is_optional: impl Fn(&str) -> bool) -> Result<()> {
        let used_names = self.used_names.borrow();
        match self.names().find(|name| !used_names.contains(*name) && !is_optional(name)) {
            Some(name) => Err(self.tensor_error(name, "has no place in this model")),
            None => Ok(()),
        }
    }
}

fn random_weight(name: &str, shape: &[usize]) -> Tensor {
    let range = if shape.len() > 1 {
        // With this bound, a matrix keeps the variance of its input.
        let fan_in = shape[shape.len() - 1];
        let bound = (3.0 / fan_in as f32).sqrt();
        -bound..bound
    } else {
        // A vector is a gain or an interpolation weight.
        0.0..1.0
    };
    Tensor::random(name, range, shape.into())
}
