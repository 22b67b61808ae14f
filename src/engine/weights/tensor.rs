//! Defines a tensor whose values are read on demand from a file, from memory or from a seed.

use std::{ops::Range, sync::Arc};

use super::{DType, StoredType, file::WeightsFile};
use crate::{error::Result, random::RandomStream};

/// A value that consists of this byte is a small positive number in every float type.
const PLACEHOLDER_BYTE: u8 = 0x3c;

#[derive(Clone)]
enum TensorSource {
    File {
        file: Arc<WeightsFile>,
        offset: u64,
    },
    Memory(Arc<Vec<u8>>),
    /// The values are uniform in `range`, and are generated as they are read.
    Random {
        seed: u64,
        range: Range<f32>,
    },
    /// The file has not been downloaded, so only the tensor's type and shape are real.
    Placeholder,
    /// The tensor consists of the rows of another, each of `row_size` values, in the order that `source_row` gives.
    Reordered {
        source: Arc<Tensor>,
        row_size: usize,
        source_row: Arc<dyn Fn(usize) -> usize + Send + Sync>,
    },
}

/// A contiguous, row-major tensor.
#[derive(Clone)]
pub(crate) struct Tensor {
    source: TensorSource,
    pub stored_type: StoredType,
    pub shape: Vec<usize>,
}

impl Tensor {
    /// The caller must have checked that the whole tensor lies within the file.
    pub(super) fn in_file(file: Arc<WeightsFile>, offset: u64, stored_type: StoredType, shape: Vec<usize>) -> Self {
        Self { source: TensorSource::File { file, offset }, stored_type, shape }
    }

    /// Returns a tensor that stands for one in a file that has not been downloaded.
    pub(super) fn placeholder(stored_type: StoredType, shape: Vec<usize>) -> Self {
        Self { source: TensorSource::Placeholder, stored_type, shape }
    }

    /// Keeps the bytes of a tensor, as a file would have them, in memory.
    pub fn from_bytes(bytes: Vec<u8>, stored_type: StoredType, shape: Vec<usize>) -> Self {
        Self { source: TensorSource::Memory(Arc::new(bytes)), stored_type, shape }
    }

    /// Rounds the values to `dtype` and keeps them in memory.
    pub fn from_values(values: &[f32], dtype: DType, shape: Vec<usize>) -> Self {
        Self::from_bytes(dtype.encode(values), StoredType::Float(dtype), shape)
    }

    /// Returns a tensor of uniform random values. The same name always gives the same values.
    pub fn random(name: &str, range: Range<f32>, shape: Vec<usize>) -> Self {
        let seed = RandomStream::new(0, name, &[]).next_u64();
        Self { source: TensorSource::Random { seed, range }, stored_type: StoredType::Float(DType::Bf16), shape }
    }

    /// Returns the tensor whose row `i` is this one's row `source_row(i)`. The rows of a vector are its elements.
    pub fn reorder_rows(self, source_row: impl Fn(usize) -> usize + Send + Sync + 'static) -> Result<Self> {
        let row_size: usize = self.shape[1..].iter().product();
        let has_whole_blocks = row_size.is_multiple_of(self.stored_type.block_size());
        let source = if has_whole_blocks { self } else { Self::from_values(&self.values()?, DType::F32, self.shape) };
        Ok(Self {
            stored_type: source.stored_type,
            shape: source.shape.clone(),
            source: TensorSource::Reordered { source: Arc::new(source), row_size, source_row: Arc::new(source_row) },
        })
    }

    /// Fills `out` with the stored bytes, starting at the element with index `first`. Both ends must lie
    /// between blocks.
    pub fn read_bytes(&self, first: usize, out: &mut [u8]) -> Result<()> {
        let start = self.stored_type.bytes(first);
        match &self.source {
            TensorSource::File { file, offset } => file.read_at(offset + start as u64, out)?,
            TensorSource::Memory(bytes) => out.copy_from_slice(&bytes[start..][..out.len()]),
            TensorSource::Random { seed, range } => {
                for (element, index) in out.as_chunks_mut::<2>().0.iter_mut().zip(first as u64..) {
                    *element = random_bf16(*seed, index, range).to_le_bytes();
                }
            }
            TensorSource::Placeholder => out.fill(PLACEHOLDER_BYTE),
            TensorSource::Reordered { source, row_size, source_row } => {
                let mut index = first;
                let mut unfilled = out;
                while !unfilled.is_empty() {
                    let column = index % row_size;
                    let length = self.stored_type.bytes(row_size - column).min(unfilled.len());
                    let (piece, rest) = unfilled.split_at_mut(length);
                    source.read_bytes(source_row(index / row_size) * row_size + column, piece)?;
                    index += row_size - column;
                    unfilled = rest;
                }
            }
        }
        Ok(())
    }

    /// Fills `out` with values, starting at the element with index `first`.
    pub fn read(&self, first: usize, out: &mut [f32]) -> Result<()> {
        let mut bytes = vec![0; self.stored_type.bytes(out.len())];
        self.read_bytes(first, &mut bytes)?;
        self.stored_type.decode(&bytes, out);
        Ok(())
    }

    /// Reads the whole tensor.
    pub fn values(&self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.shape.iter().product()];
        self.read(0, &mut values)?;
        Ok(values)
    }

    /// Returns an in-memory copy with the last two axes swapped. A tensor with fewer axes is returned as it is.
    pub fn transposed(&self) -> Result<Self> {
        let [ref outer_axes @ .., rows, columns] = self.shape[..] else { return Ok(self.clone()) };
        let values = self.values()?;
        let matrix_size = rows * columns;
        let source_index = |index: usize| {
            let matrix_start = index - index % matrix_size;
            let row = index % rows;
            let column = index % matrix_size / rows;
            matrix_start + row * columns + column
        };
        let transposed: Vec<f32> = (0..values.len()).map(|index| values[source_index(index)]).collect();
        let dtype = if let StoredType::Float(dtype) = self.stored_type { dtype } else { DType::F32 };
        Ok(Self::from_values(&transposed, dtype, [outer_axes, &[columns, rows]].concat()))
    }

    /// Returns whether the tensor has this shape, ignoring axes of length one. Rows must stay whole blocks.
    pub(super) fn has_shape(&self, shape: &[usize]) -> bool {
        let is_significant = |size: &&usize| **size != 1;
        let has_whole_blocks = shape.last().is_none_or(|size| size.is_multiple_of(self.stored_type.block_size()));
        has_whole_blocks && self.shape.iter().filter(is_significant).eq(shape.iter().filter(is_significant))
    }
}

/// Hashes an element's index to the bits of a bfloat16 in `range`, so that elements can be generated in any order.
fn random_bf16(seed: u64, index: u64, range: &Range<f32>) -> u16 {
    // Both multipliers come from SplitMix64.
    let hash = seed.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash = (hash ^ hash >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let top_bits = (hash >> 48) as u16;
    let value = range.start + (range.end - range.start) * f32::from(top_bits) / 65_536.0;
    (value.to_bits() >> 16) as u16
}
