//! The named tensors of some files, and a cursor over their names that checks shapes.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Matrix, Tensor, matrix::Update, safetensors, tensor::Opened, torch};
use crate::{
    error::{Error, Result},
    text::{file::refuse_lfs_pointer, printable},
};

pub(super) const LONGEST_NAME: usize = 512;
pub(super) const MOST_AXES: usize = 8;

/// The tensors of a file. One of a type that cannot be read has that type's name.
pub(super) type TensorIndex = BTreeMap<String, Result<Tensor, String>>;

#[derive(Clone)]
pub(crate) struct Checkpoint {
    /// What messages call it.
    pub name: String,
    /// Whether it was pickled by PyTorch.
    pub is_pickled: bool,
    /// The fix for tensors that do not fit the model.
    pub advice: &'static str,
    tensors: TensorIndex,
    pub(super) updates: BTreeMap<String, Vec<Arc<Update>>>,
    /// The tensors that an adapter has replaced whole.
    pub(super) replaced: BTreeSet<String>,
    /// A tensor that is not listed is made up, in the shape that is asked for.
    is_random: bool,
    used: RefCell<BTreeSet<String>>,
}

fn start_of(file: &Opened) -> Result<Vec<u8>> {
    let mut start = vec![0; file.length.min(64) as usize];
    file.read(0, &mut start)?;
    refuse_lfs_pointer(&start, &file.path)?;
    Ok(start)
}

impl Checkpoint {
    fn empty(name: String, is_random: bool) -> Self {
        Self {
            name,
            is_pickled: false,
            advice: "config.json and the weights must come from the same model: download both again",
            tensors: TensorIndex::new(),
            updates: BTreeMap::new(),
            replaced: BTreeSet::new(),
            is_random,
            used: RefCell::default(),
        }
    }

    /// Reads the indexes of safetensors files or PyTorch archives, which their content tells apart.
    pub fn open(name: String, paths: &[PathBuf]) -> Result<Self> {
        let mut checkpoint = Self::empty(if let [only] = paths { only.display().to_string() } else { name }, false);
        for path in paths {
            let file = Opened::new(path)?;
            let start = start_of(&file)?;
            if start.len() < 10 {
                return Err(file.damaged(format!("is truncated: it has only {} bytes", start.len())));
            }
            checkpoint.is_pickled = torch::is_start(&start);
            checkpoint.tensors.extend(if checkpoint.is_pickled {
                torch::list(&file)?
            } else if safetensors::is_start(&start) {
                safetensors::list(&file)?
            } else {
                torch::refuse_bare_pickle(&start, &file)?;
                let what = if start.starts_with(b"GGUF") { "is GGUF, and " } else { "" };
                return Err(Error::input(format!(
                    "{} {what}is not a safetensors file or a PyTorch archive",
                    path.display()
                ))
                .fix("download it again, or use the model's safetensors, .st or .pth weights"));
            });
        }
        Ok(checkpoint)
    }

    pub fn holds_tensors(path: &Path) -> Result<bool> {
        let start = start_of(&*Opened::new(path)?)?;
        Ok(torch::is_start(&start) || safetensors::is_start(&start))
    }

    /// Seeded random weights, of whatever names and shapes a model asks for.
    pub fn random(name: String) -> Self {
        Self::empty(name, true)
    }

    pub fn root(&self) -> Cursor<'_> {
        Cursor { checkpoint: self, prefix: String::new() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// A tensor of any shape that has values.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        match self.tensors.get(name) {
            Some(Ok(tensor)) if tensor.shape.contains(&0) => Err(self.wrong(name, "is empty")),
            Some(Ok(tensor)) => Ok(tensor),
            Some(Err(kind)) => Err(self.wrong(name, format!("is {kind}")).fix("use a checkpoint in BF16, F16 or F32")),
            None => {
                Err(Error::input(format!("the weights of {} lack tensor {}", self.name, printable(name)))
                    .fix(self.advice))
            }
        }
    }

    pub fn set(&mut self, name: &str, tensor: Tensor) {
        self.tensors.insert(name.into(), Ok(tensor));
    }

    pub fn rename(&mut self, new_name: impl Fn(&str) -> String) {
        self.tensors =
            std::mem::take(&mut self.tensors).into_iter().map(|(name, one)| (new_name(&name), one)).collect();
    }

    pub fn wrong(&self, name: &str, cause: impl Display) -> Error {
        Error::input(format!("{}: tensor {} {cause}", self.name, printable(name))).fix(self.advice)
    }

    /// A tensor that the model never asked for means that it computes something other than was trained.
    pub fn refuse_unused(&self, harmless: impl Fn(&str) -> bool) -> Result<()> {
        let used = self.used.borrow();
        match self.names().find(|name| !used.contains(*name) && !harmless(name)) {
            Some(name) => Err(self.wrong(name, "has no place in this model")),
            None => Ok(()),
        }
    }
}

/// A place in the tree of dotted tensor names.
pub(crate) struct Cursor<'a> {
    checkpoint: &'a Checkpoint,
    prefix: String,
}

impl Cursor<'_> {
    pub fn at(&self, part: impl Display) -> Self {
        Self { checkpoint: self.checkpoint, prefix: format!("{}{part}.", self.prefix) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.checkpoint.tensors.contains_key(&format!("{}{name}", self.prefix))
    }

    pub fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Matrix> {
        let updates = self.checkpoint.updates.get(&format!("{}{name}", self.prefix));
        Ok(Matrix::new(self.tensor(name, &[rows, columns])?).updated(updates.map_or(&[], Vec::as_slice)))
    }

    pub fn vector(&self, name: &str, length: usize) -> Result<Vec<f32>> {
        self.tensor(name, &[length])?.values()
    }

    /// A tensor of this shape, give or take axes of length one.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let (name, checkpoint) = (format!("{}{name}", self.prefix), self.checkpoint);
        if checkpoint.is_random && !checkpoint.tensors.contains_key(&name) {
            // A matrix keeps the size of its input, and a vector is a gain or a share.
            let reach = (3.0 / shape[shape.len() - 1] as f32).sqrt();
            return Ok(Tensor::random(&name, if shape.len() > 1 { [-reach, reach] } else { [0.0, 1.0] }, shape.into()));
        }
        let mut tensor = checkpoint.tensor(&name)?.clone();
        if !is_same_shape(&tensor.shape, shape) {
            return Err(checkpoint.wrong(&name, format!("has shape {:?}, but the model needs {shape:?}", tensor.shape)));
        }
        checkpoint.used.borrow_mut().insert(name);
        tensor.shape = shape.into();
        Ok(tensor)
    }
}

pub(super) fn is_same_shape(one: &[usize], other: &[usize]) -> bool {
    one.iter().filter(|&&size| size != 1).eq(other.iter().filter(|&&size| size != 1))
}
