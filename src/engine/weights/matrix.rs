//! A weight matrix as a recipe for its rows. Fusing, reordering, blending and quantizing cost nothing
//! until an executor reads a row.

use std::sync::Arc;

use super::{BLOCK, DType, Tensor, WeightFormat, quantize};
use crate::error::Result;

/// A low-rank change to a tensor: `up · down`.
pub(crate) struct Update {
    /// `[rows, rank]`, already scaled.
    pub up: Vec<f32>,
    /// `[rank, columns]`.
    pub down: Vec<f32>,
}

/// `[rows, columns]`: a row holds the weights of one output.
#[derive(Clone)]
pub(crate) struct Matrix {
    format: WeightFormat,
    columns: usize,
    parts: Vec<(Tensor, Vec<Arc<Update>>)>,
    /// Each row's part, and its row there.
    rows: Vec<(u32, u32)>,
}

/// One row in its matrix's format.
#[derive(Default)]
pub(crate) struct Encoded {
    /// Little-endian floats, or one byte for each code, padded with zero weights to whole blocks.
    pub weights: Vec<u8>,
    /// The bfloat16 scale of each block.
    pub scales: Vec<u16>,
    floats: Vec<f32>,
}

impl Matrix {
    /// The tensor's last axis is the columns, and the others together are the rows.
    pub fn new(tensor: Tensor) -> Self {
        let columns = tensor.shape[tensor.shape.len() - 1];
        let rows = (0..tensor.shape.iter().product::<usize>() / columns).map(|row| (0, row as u32)).collect();
        Self { format: WeightFormat::Float(tensor.width), columns, rows, parts: vec![(tensor, Vec::new())] }
    }

    pub(super) fn updated(mut self, updates: &[Arc<Update>]) -> Self {
        self.parts[0].1 = updates.to_vec();
        self
    }

    /// The rows of each part in turn, so that one matmul does the work of several.
    pub fn stack(mut parts: Vec<Self>) -> Self {
        let mut whole = parts.remove(0);
        for part in parts {
            whole.rows.extend(part.rows.iter().map(|&(source, row)| (whole.parts.len() as u32 + source, row)));
            whole.parts.extend(part.parts);
            if part.format != whole.format {
                whole.format = WeightFormat::Float(DType::F32);
            }
        }
        whole
    }

    /// The matrix of these rows, in this order.
    pub fn pick(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let rows = rows.into_iter().map(|row| self.rows[row]).collect();
        Self { rows, parts: self.parts.clone(), ..*self }
    }

    pub fn stored_as(self, format: WeightFormat) -> Self {
        Self { format, ..self }
    }

    pub fn is_blended(&self) -> bool {
        self.parts.iter().any(|(_, updates)| !updates.is_empty())
    }

    pub fn format(&self) -> WeightFormat {
        self.format
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn bytes(&self) -> u64 {
        (self.rows() * self.format.row_bytes(self.columns)) as u64
    }

    /// Writes a row, blended but not rounded, to the start of `out`.
    pub fn read_row(&self, row: usize, out: &mut [f32]) -> Result<()> {
        let ((part, row), out) = (self.rows[row], &mut out[..self.columns]);
        let ((tensor, updates), row) = (&self.parts[part as usize], row as usize);
        tensor.read(row * self.columns, out)?;
        for update in updates {
            let rank = update.down.len() / self.columns;
            for (up, down) in update.up[row * rank..].iter().zip(update.down.chunks(self.columns)) {
                out.iter_mut().zip(down).for_each(|(out, down)| *out += up * down);
            }
        }
        Ok(())
    }

    pub fn encode_row(&self, row: usize, Encoded { weights, scales, floats }: &mut Encoded) -> Result<()> {
        let ((tensor, updates), own_row) = (&self.parts[self.rows[row].0 as usize], self.rows[row].1 as usize);
        if self.format == WeightFormat::Float(tensor.width) && updates.is_empty() {
            weights.resize(self.format.row_bytes(self.columns), 0);
            return tensor.read_bytes(own_row * self.columns, weights);
        }
        floats.clear();
        floats.resize(self.columns.next_multiple_of(BLOCK), 0.0);
        self.read_row(row, floats)?;
        let round = match self.format {
            WeightFormat::Float(width) => {
                *weights = width.narrow(&floats[..self.columns]);
                return Ok(());
            }
            WeightFormat::Int8 => quantize::int8,
            WeightFormat::Nf4 => quantize::nf4,
        };
        weights.resize(floats.len(), 0);
        scales.clear();
        scales.extend(
            floats.as_chunks().0.iter().zip(weights.as_chunks_mut().0).map(|(block, codes)| round(block, codes)),
        );
        Ok(())
    }

    /// The weights that a device computes with.
    #[cfg(test)]
    pub fn to_vec(&self) -> Vec<f32> {
        let (mut values, mut row) = (vec![0.0; self.rows() * self.columns], Encoded::default());
        for (index, out) in values.chunks_mut(self.columns).enumerate() {
            self.encode_row(index, &mut row).unwrap();
            let level = |code: u8| match self.format {
                WeightFormat::Nf4 => quantize::widen(super::NF4_LEVELS[code as usize]),
                _ => f32::from(code as i8),
            };
            match self.format {
                WeightFormat::Float(width) => width.widen(&row.weights, out),
                _ => (0..out.len())
                    .for_each(|at| out[at] = level(row.weights[at]) * quantize::widen(row.scales[at / BLOCK])),
            }
        }
        values
    }
}
