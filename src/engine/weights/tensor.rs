//! A tensor where it lies. Files are read piece by piece and never mapped, so a model is never in memory twice.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::DType;
use crate::{
    error::{Error, Result},
    random::RandomStream,
};

/// An open weights file.
pub(crate) struct Opened {
    pub file: File,
    pub path: PathBuf,
    pub length: u64,
}

impl Opened {
    pub fn new(path: &Path) -> Result<Arc<Self>> {
        let file = File::open(path).map_err(|error| Error::reading(path, &error))?;
        let length = file.metadata().map_err(|error| Error::reading(path, &error))?.len();
        Ok(Arc::new(Self { file, path: path.into(), length }))
    }

    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        read_at(&self.file, offset, out).map_err(|error| Error::reading(&self.path, &error))
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::input(format!("{} {cause}", self.path.display())).fix("delete it and download it again")
    }
}

#[cfg(unix)]
fn read_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(not(unix))]
fn read_at(mut file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    use std::io::{Read, Seek};

    static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _held = CURSOR.lock();
    file.seek(io::SeekFrom::Start(offset))?;
    file.read_exact(out)
}

#[derive(Clone)]
enum TensorSource {
    File(Arc<Opened>, u64),
    Memory(Arc<Vec<u8>>),
    /// Uniform from the first bound to the second, made as it is read.
    Random(u64, [f32; 2]),
}

/// Row-major values of one width.
#[derive(Clone)]
pub(crate) struct Tensor {
    source: TensorSource,
    pub width: DType,
    pub shape: Vec<usize>,
}

impl Tensor {
    /// The caller has checked that the file holds all of it.
    pub(super) fn in_file(file: Arc<Opened>, offset: u64, width: DType, shape: Vec<usize>) -> Self {
        Self { source: TensorSource::File(file, offset), width, shape }
    }

    pub fn of(values: &[f32], width: DType, shape: Vec<usize>) -> Self {
        Self { source: TensorSource::Memory(Arc::new(width.narrow(values))), width, shape }
    }

    /// The same name always gives the same values.
    pub fn random(name: &str, bounds: [f32; 2], shape: Vec<usize>) -> Self {
        Self {
            source: TensorSource::Random(RandomStream::new(0, name, &[]).next_u64(), bounds),
            width: DType::Bf16,
            shape,
        }
    }

    /// Fills `out` with the stored bytes from value `first` on.
    pub fn read_bytes(&self, first: usize, out: &mut [u8]) -> Result<()> {
        let start = first * self.width.bytes();
        match &self.source {
            TensorSource::File(file, offset) => file.read(offset + start as u64, out)?,
            TensorSource::Memory(bytes) => out.copy_from_slice(&bytes[start..][..out.len()]),
            TensorSource::Random(seed, [low, high]) => {
                for (bytes, at) in out.as_chunks_mut::<2>().0.iter_mut().zip(first as u64..) {
                    let mixed = seed.wrapping_add(at).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                    let unit = ((mixed ^ mixed >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 48) as u16;
                    let value = low + (high - low) * f32::from(unit) / 65_536.0;
                    *bytes = ((value.to_bits() >> 16) as u16).to_le_bytes();
                }
            }
        }
        Ok(())
    }

    pub fn read(&self, first: usize, out: &mut [f32]) -> Result<()> {
        let mut bytes = vec![0; out.len() * self.width.bytes()];
        self.read_bytes(first, &mut bytes)?;
        self.width.widen(&bytes, out);
        Ok(())
    }

    pub fn values(&self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.shape.iter().product()];
        self.read(0, &mut values)?;
        Ok(values)
    }

    /// With its last two axes swapped, in memory. One with fewer axes stays as it is.
    pub fn transposed(&self) -> Result<Self> {
        let [ref outer @ .., rows, columns] = self.shape[..] else { return Ok(self.clone()) };
        let (values, plane) = (self.values()?, rows * columns);
        let from = |at: usize| at - at % plane + at % rows * columns + at % plane / rows;
        let swapped: Vec<f32> = (0..values.len()).map(|at| values[from(at)]).collect();
        Ok(Self::of(&swapped, self.width, [outer, &[columns, rows]].concat()))
    }
}
