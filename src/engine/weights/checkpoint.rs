//! Safetensors files, and a cursor over their tensor names that checks shapes.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use memmap2::Mmap;
use safetensors::{Dtype, SafeTensorError, SafeTensors, tensor::TensorInfo};

use super::matrix::{Bytes, Format, Matrix};
use crate::{
    error::{Error, Result},
    text::file::refuse_lfs_pointer,
};

const MISMATCH: &str = "config.json and the weights must come from the same model: download both again";

pub(crate) struct Checkpoint {
    name: String,
    tensors: BTreeMap<String, Stored>,
    used: RefCell<BTreeSet<String>>,
}

struct Stored {
    file: Bytes,
    path: PathBuf,
    /// Where the file's tensor data starts.
    base: usize,
    info: TensorInfo,
}

impl Checkpoint {
    /// Maps the files of the model called `name`. Only their headers are read.
    pub fn open(name: String, paths: &[PathBuf]) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for path in paths {
            let file = map(path)?;
            refuse_lfs_pointer(&file, path)?;
            let (header, metadata) = SafeTensors::read_metadata(&file).map_err(|error| damaged(path, &file, &error))?;
            let file: Bytes = Arc::new(file);
            for (name, info) in metadata.tensors() {
                tensors.insert(
                    name,
                    Stored { file: file.clone(), path: path.clone(), base: 8 + header, info: info.clone() },
                );
            }
        }
        Ok(Self { name, tensors, used: RefCell::default() })
    }

    pub fn root(&self) -> Cursor<'_> {
        Cursor { checkpoint: self, prefix: String::new() }
    }

    /// A tensor that the model never asked for means that it computes something other than was trained.
    pub fn refuse_unused(&self, harmless: impl Fn(&str) -> bool) -> Result<()> {
        let used = self.used.borrow();
        match self.tensors.iter().find(|(name, _)| !used.contains(*name) && !harmless(name)) {
            Some((name, stored)) => Err(Error::input(format!(
                "{}: tensor {name} has no place in the model that config.json describes",
                stored.path.display()
            ))
            .fix(MISMATCH)),
            None => Ok(()),
        }
    }
}

#[allow(unsafe_code)]
fn map(path: &Path) -> Result<Mmap> {
    let file = File::open(path).map_err(|error| Error::reading(path, &error))?;
    // SAFETY: the map is only read. Rewriting a model's file while it is loaded is not supported.
    unsafe { Mmap::map(&file) }.map_err(|error| Error::reading(path, &error))
}

fn damaged(path: &Path, bytes: &[u8], error: &SafeTensorError) -> Error {
    let cause = match error {
        SafeTensorError::HeaderTooSmall
        | SafeTensorError::InvalidHeaderLength
        | SafeTensorError::MetadataIncompleteBuffer => {
            format!("is truncated or damaged: its {} bytes are not what its header describes", bytes.len())
        }
        other => format!("is not a safetensors file ({other})"),
    };
    Error::input(format!("{} {cause}", path.display())).fix("delete it and download it again")
}

/// A place in the tree of dotted tensor names.
pub(crate) struct Cursor<'a> {
    checkpoint: &'a Checkpoint,
    prefix: String,
}

impl Cursor<'_> {
    pub fn at(&self, part: impl std::fmt::Display) -> Self {
        Self { checkpoint: self.checkpoint, prefix: format!("{}{part}.", self.prefix) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.checkpoint.tensors.contains_key(&format!("{}{name}", self.prefix))
    }

    pub fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Matrix> {
        self.tensor(name, &[rows, columns], [rows, columns])
    }

    /// A vector, as a matrix of one column, so that it can be reordered with the rows it belongs to.
    pub fn vector(&self, name: &str, length: usize) -> Result<Matrix> {
        self.tensor(name, &[length], [length, 1])
    }

    fn tensor(&self, name: &str, shape: &[usize], view: [usize; 2]) -> Result<Matrix> {
        let name = format!("{}{name}", self.prefix);
        let stored = self.checkpoint.tensors.get(&name).ok_or_else(|| {
            Error::input(format!("the weights of {} lack tensor {name}", self.checkpoint.name)).fix(MISMATCH)
        })?;
        let wrong = |cause: String| Error::input(format!("{}: tensor {name} {cause}", stored.path.display()));
        let format = match stored.info.dtype {
            Dtype::BF16 => Format::Bf16,
            Dtype::F16 => Format::F16,
            Dtype::F32 => Format::F32,
            other => return Err(wrong(format!("is {other:?}")).fix("use a checkpoint in BF16, F16 or F32")),
        };
        if stored.info.shape != shape {
            return Err(
                wrong(format!("has shape {:?}, but config.json implies {shape:?}", stored.info.shape)).fix(MISMATCH)
            );
        }
        self.checkpoint.used.borrow_mut().insert(name);
        Ok(Matrix::new(stored.file.clone(), stored.base + stored.info.data_offsets.0, format, view))
    }
}
