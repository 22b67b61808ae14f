//! Packs the weight matrices into panels, keeping the format that each is stored in.
//!
//! `tile.rs` describes a panel of floats, and `quantized_panel.rs` one of quantized weights.

use std::{io, ops::Range};

use memmap2::MmapMut;
use rayon::prelude::*;

use super::{memory, quantized_panel::QuantizedPanel, simd::MAX_LANES, tile::interleave};
use crate::{
    engine::{
        program::{Matmul, Op, WeightSegment},
        weights::{DType, EncodedRow, WeightFormat},
    },
    error::{Error, Result},
};

/// All the matrices of a program, in one mapping so that huge pages can cover it.
pub(super) struct PackedWeights {
    arena: MmapMut,
    /// The matrices of each op, by the op's index. A matmul has one for each segment of its weight, and an op with
    /// experts has one for each of them.
    matrices: Vec<Vec<PackedMatrix>>,
}

/// Where one matrix lies in the arena, and its bias.
pub(super) struct PackedMatrix {
    byte_range: Range<usize>,
    pub format: WeightFormat,
    /// The layout of the panels, unless they have floats.
    pub quantized: Option<QuantizedPanel>,
    pub panel_bytes: usize,
    /// The matrix's panels among those of its op. They are padded to whole panels of the widest instruction set.
    pub panels: Range<usize>,
    /// The bias in the order of the panels' rows.
    pub bias: Option<Vec<f32>>,
}

impl PackedWeights {
    /// Reads and packs the weight of every matmul, in parallel.
    pub fn new(ops: &[Op], lanes: usize, out_of_memory: impl Fn(io::Error) -> Error) -> Result<Self> {
        let mut arena_bytes = 0;
        let mut matrices = Vec::with_capacity(ops.len());
        for op in ops {
            let mut op_matrices = Vec::new();
            for matmul in op.matmuls() {
                for segment in matmul.segments(MAX_LANES) {
                    let matrix = PackedMatrix::new(matmul, &segment, lanes, arena_bytes);
                    arena_bytes = matrix.byte_range.end;
                    op_matrices.push(matrix);
                }
            }
            matrices.push(op_matrices);
        }

        let mut arena = memory::map_zeroed(arena_bytes, 1).map_err(out_of_memory)?;
        #[cfg(target_os = "linux")]
        let _ = arena.advise(memmap2::Advice::HugePage);

        let mut unassigned = &mut arena[..];
        let mut jobs = Vec::new();
        for (op, op_matrices) in ops.iter().zip(&matrices) {
            // Either one matmul has all the matrices, or each expert has its own.
            for (matmul, matrix) in op.matmuls().iter().cycle().zip(op_matrices) {
                let (bytes, rest) = unassigned.split_at_mut(matrix.byte_range.len());
                unassigned = rest;
                jobs.push((matmul, matrix, bytes));
            }
        }
        jobs.into_par_iter().try_for_each(|(op, matrix, bytes)| {
            let panels = bytes.par_chunks_mut(matrix.panel_bytes).enumerate();
            panels.try_for_each_init(EncodedRow::default, |row, (index, panel)| {
                pack_panel(op, matrix, matrix.panels.start + index, panel, row, lanes)
            })
        })?;
        Ok(Self { arena, matrices })
    }

    /// Returns the matrices of the op at `op_index`.
    pub fn matrices(&self, op_index: usize) -> &[PackedMatrix] {
        &self.matrices[op_index]
    }

    /// Returns the bytes of a matrix's panels.
    pub fn panels(&self, matrix: &PackedMatrix) -> &[u8] {
        &self.arena[matrix.byte_range.clone()]
    }

    /// Returns the size of an op's packed matrices, or zero if it has none.
    pub fn matrix_bytes(&self, op_index: usize) -> usize {
        self.matrices[op_index].iter().map(|matrix| matrix.byte_range.len()).sum()
    }
}

impl PackedMatrix {
    /// Lays out a segment of the op's weight, which is counted in the widest panels, from byte `start` of the arena on.
    fn new(op: &Matmul, segment: &WeightSegment, lanes: usize, start: usize) -> Self {
        let panels = segment.panels.start * MAX_LANES / lanes..segment.panels.end * MAX_LANES / lanes;
        let panel_bytes = 2 * lanes * segment.format.row_bytes(op.weight.columns());
        Self {
            byte_range: start..start + panels.len() * panel_bytes,
            format: segment.format,
            quantized: QuantizedPanel::new(segment.format, lanes),
            panel_bytes,
            bias: op.panel_bias(lanes, panels.clone()),
            panels,
        }
    }
}

/// Fills one zeroed panel with its weight rows. `row` is scratch space.
fn pack_panel(
    op: &Matmul,
    matrix: &PackedMatrix,
    panel_index: usize,
    panel: &mut [u8],
    row: &mut EncodedRow,
    lanes: usize,
) -> Result<()> {
    let slots = 2 * lanes;
    for (slot, row_index) in op.panel_rows(lanes, panel_index).enumerate() {
        // A row of padding keeps its zero weights, or its zero scales.
        let Some(row_index) = row_index else { continue };
        op.weight.encode_row(row_index, matrix.format, row)?;
        if let Some(quantized) = &matrix.quantized {
            quantized.write_row(row, slot, lanes, panel);
            continue;
        }
        match matrix.format {
            WeightFormat::Float(DType::Bf16) => scatter::<2>(&row.weights, panel, interleave(slot, lanes), slots),
            WeightFormat::Float(DType::F16) => scatter::<2>(&row.weights, panel, slot, slots),
            _ => scatter::<4>(&row.weights, panel, slot, slots),
        }
    }
    Ok(())
}

/// Writes a row of weights, each `BYTES` long, down one column of a `[depth, columns]` panel.
fn scatter<const BYTES: usize>(row: &[u8], panel: &mut [u8], column: usize, columns: usize) {
    let (panel_weights, _) = panel.as_chunks_mut::<BYTES>();
    let (row_weights, _) = row.as_chunks::<BYTES>();
    for (line, weight) in panel_weights.chunks_exact_mut(columns).zip(row_weights) {
        line[column] = *weight;
    }
}
