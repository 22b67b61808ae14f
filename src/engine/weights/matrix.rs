//! Defines a lazy weight matrix. Stacking, reordering, LoRA merging and quantizing cost nothing until an executor
//! reads a row.

use std::sync::Arc;

use super::{QUANT_BLOCK_SIZE, Tensor, WeightFormat, quantize};
use crate::error::Result;

/// A low-rank change to a weight: `W += up · down`.
pub(super) struct LoraDelta {
    /// LoRA's `B` has shape `[rows, rank]`, and is already multiplied by the adapter's scale.
    pub up: Vec<f32>,
    /// LoRA's `A` has shape `[rank, columns]`.
    pub down: Vec<f32>,
}

/// A tensor that supplies rows to a matrix.
#[derive(Clone)]
struct Source {
    tensor: Tensor,
    /// A device stores the rows in this format.
    format: WeightFormat,
    lora_deltas: Vec<Arc<LoraDelta>>,
}

/// The source that supplies one row of a matrix, and the row's index there.
#[derive(Clone, Copy)]
struct RowLocation {
    source: u32,
    row: u32,
}

/// A matrix of shape `[rows, columns]`, in which each row holds the weights of one output.
///
/// Rows that come from different tensors may have different formats.
#[derive(Clone)]
pub(crate) struct Matrix {
    columns: usize,
    sources: Vec<Source>,
    rows: Vec<RowLocation>,
}

/// One row in some format. Reusing it from row to row saves allocations.
#[derive(Default)]
pub(crate) struct EncodedRow {
    /// The weights are little-endian floats, or one byte for each code, padded with zero weights to whole blocks.
    /// In a format of GGUF they are the blocks as the file has them, scales included.
    pub weights: Vec<u8>,
    /// Each block of Int8 or NF4 has a bfloat16 scale.
    pub scales: Vec<u16>,
    /// This scratch space holds the row before it is rounded.
    unrounded: Vec<f32>,
}

impl Matrix {
    /// Views a tensor as a matrix. Its last axis is the columns, and the other axes together are the rows.
    pub fn new(tensor: Tensor) -> Self {
        Self::with_lora(tensor, Vec::new())
    }

    pub(super) fn with_lora(tensor: Tensor, lora_deltas: Vec<Arc<LoraDelta>>) -> Self {
        let columns = tensor.shape[tensor.shape.len() - 1];
        let row_count = tensor.shape.iter().product::<usize>() / columns;
        Self {
            columns,
            sources: vec![Source { format: tensor.stored_type.into(), tensor, lora_deltas }],
            rows: (0..row_count).map(|row| RowLocation { source: 0, row: row as u32 }).collect(),
        }
    }

    /// Concatenates the rows of several matrices, so that one matmul does the work of all.
    pub fn stack(mut matrices: Vec<Self>) -> Self {
        let mut stacked = matrices.remove(0);
        for matrix in matrices {
            let first_source = stacked.sources.len() as u32;
            let relocate = |location: RowLocation| RowLocation { source: first_source + location.source, ..location };
            stacked.rows.extend(matrix.rows.into_iter().map(relocate));
            stacked.sources.extend(matrix.sources);
        }
        stacked
    }

    /// Returns the matrix that consists of these rows, in this order.
    pub fn select_rows(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let rows = rows.into_iter().map(|row| self.rows[row]).collect();
        Self { rows, sources: self.sources.clone(), ..*self }
    }

    pub fn with_format(self, format: WeightFormat) -> Self {
        self.map_formats(|_| format)
    }

    /// Changes the format of each row to what `new_format` makes of it.
    pub fn map_formats(mut self, new_format: impl Fn(WeightFormat) -> WeightFormat) -> Self {
        for source in &mut self.sources {
            source.format = new_format(source.format);
        }
        self
    }

    pub fn has_lora(&self) -> bool {
        self.sources.iter().any(|source| !source.lora_deltas.is_empty())
    }

    pub fn row_format(&self, row: usize) -> WeightFormat {
        self.locate(row).0.format
    }

    /// Returns the format of all rows, if they have the same.
    pub fn common_format(&self) -> Option<WeightFormat> {
        let format = self.row_format(0);
        let is_common = self.sources.iter().all(|source| source.format == format)
            || (1..self.rows()).all(|row| self.row_format(row) == format);
        is_common.then_some(format)
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn bytes(&self) -> u64 {
        if let Some(format) = self.common_format() {
            return (self.rows() * format.row_bytes(self.columns)) as u64;
        }
        let row_bytes: Vec<usize> = self.sources.iter().map(|source| source.format.row_bytes(self.columns)).collect();
        self.rows.iter().map(|location| row_bytes[location.source as usize] as u64).sum()
    }

    /// Returns the source of a row, and the row's index there.
    fn locate(&self, row: usize) -> (&Source, usize) {
        let location = self.rows[row];
        (&self.sources[location.source as usize], location.row as usize)
    }

    /// Writes a row to the start of `out`, with its LoRA deltas added and without rounding.
    pub fn read_row(&self, row: usize, out: &mut [f32]) -> Result<()> {
        let (source, source_row) = self.locate(row);
        let out = &mut out[..self.columns];
        source.tensor.read(source_row * self.columns, out)?;
        for delta in &source.lora_deltas {
            let rank = delta.down.len() / self.columns;
            for (up, down_row) in delta.up[source_row * rank..].iter().zip(delta.down.chunks(self.columns)) {
                for (weight, down) in out.iter_mut().zip(down_row) {
                    *weight += up * down;
                }
            }
        }
        Ok(())
    }

    /// Writes a row to `out` in `format`. That can be a format of GGUF only if the row's tensor has it.
    pub fn encode_row(&self, row: usize, format: WeightFormat, out: &mut EncodedRow) -> Result<()> {
        let EncodedRow { weights, scales, unrounded } = out;
        let (source, source_row) = self.locate(row);
        let is_unchanged = format == source.tensor.stored_type.into() && source.lora_deltas.is_empty();
        if is_unchanged {
            weights.resize(source.tensor.stored_type.bytes(self.columns), 0);
            return source.tensor.read_bytes(source_row * self.columns, weights);
        }

        unrounded.clear();
        unrounded.resize(self.columns.next_multiple_of(QUANT_BLOCK_SIZE), 0.0);
        self.read_row(row, unrounded)?;
        let quantize_block = match format {
            WeightFormat::Float(dtype) => {
                *weights = dtype.encode(&unrounded[..self.columns]);
                return Ok(());
            }
            WeightFormat::Int8 => quantize::to_int8,
            WeightFormat::Nf4 => quantize::to_nf4,
            WeightFormat::Block(_) => unreachable!("no format policy or adapter changes the blocks of a file"),
        };
        weights.resize(unrounded.len(), 0);
        let blocks = unrounded.as_chunks().0.iter().zip(weights.as_chunks_mut().0);
        scales.clear();
        scales.extend(blocks.map(|(block, codes)| quantize_block(block, codes)));
        Ok(())
    }

    /// Returns the weights as a device sees them, after rounding or quantizing.
    #[cfg(test)]
    pub fn to_vec(&self) -> Vec<f32> {
        use quantize::{NF4_LEVELS, bf16_to_f32};

        let mut values = vec![0.0; self.rows() * self.columns];
        let mut encoded = EncodedRow::default();
        for (row, out) in values.chunks_mut(self.columns).enumerate() {
            let format = self.row_format(row);
            self.encode_row(row, format, &mut encoded).unwrap();
            if let WeightFormat::Float(dtype) = format {
                dtype.decode(&encoded.weights, out);
                continue;
            }
            if let WeightFormat::Block(block_type) = format {
                block_type.decode(&encoded.weights, out);
                continue;
            }
            for (column, value) in out.iter_mut().enumerate() {
                let code = encoded.weights[column];
                let level = match format {
                    WeightFormat::Nf4 => bf16_to_f32(NF4_LEVELS[code as usize]),
                    _ => f32::from(code as i8),
                };
                *value = level * bf16_to_f32(encoded.scales[column / QUANT_BLOCK_SIZE]);
            }
        }
        values
    }
}
