//! Packs the weight matrices into panels, keeping the format that each is stored in.
//!
//! `tile.rs` describes a panel of floats, `quantized_tile.rs` one of Int8 or NF4, and `BlockPanel` one from GGUF.

use std::{io, ops::Range};

use memmap2::MmapMut;
use rayon::prelude::*;

use super::{
    memory,
    quantized_tile::{GROUP_DEPTH, SCALE_BYTES},
    simd::{MAX_LANES, SimdLayout},
};
use crate::{
    engine::{
        program::{Matmul, Op, WeightSegment},
        weights::{BlockPanel, DType, EncodedRow, QUANT_BLOCK_SIZE, WeightFormat},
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
    pub panel_bytes: usize,
    /// The number of row groups in the op's earlier segments.
    pub first_row_group: usize,
    /// The number of groups of `2 * MAX_LANES` rows. The matrix is padded to whole groups, which are whole panels under
    /// any instruction set.
    pub row_groups: usize,
    /// The bias in the order of the panels' rows.
    pub bias: Option<Vec<f32>>,
}

impl PackedWeights {
    /// Reads and packs the weight of every matmul, in parallel.
    pub fn new(ops: &[Op], layout: SimdLayout, out_of_memory: impl Fn(io::Error) -> Error) -> Result<Self> {
        let mut arena_bytes = 0;
        let mut matrices = Vec::with_capacity(ops.len());
        for op in ops {
            let mut op_matrices = Vec::new();
            for matmul in op.matmuls() {
                for segment in matmul.segments(MAX_LANES) {
                    let matrix = PackedMatrix::new(matmul, &segment, layout.lanes, arena_bytes);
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
            let first_panel = matrix.first_row_group * MAX_LANES / layout.lanes;
            panels.try_for_each_init(EncodedRow::default, |row, (index, panel)| {
                pack_panel(op, matrix.format, first_panel + index, panel, row, layout)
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
    /// Lays out a segment of the op's weight, which is counted in row groups, from byte `start` of the arena on.
    fn new(op: &Matmul, segment: &WeightSegment, lanes: usize, start: usize) -> Self {
        let panels = segment.panels.start * MAX_LANES / lanes..segment.panels.end * MAX_LANES / lanes;
        let panel_bytes = 2 * lanes * segment.format.row_bytes(op.weight.columns());
        Self {
            byte_range: start..start + panels.len() * panel_bytes,
            format: segment.format,
            panel_bytes,
            first_row_group: segment.panels.start,
            row_groups: segment.panels.len(),
            bias: op.panel_bias(lanes, panels),
        }
    }
}

/// Fills one zeroed panel with its weight rows. `row` is scratch space.
fn pack_panel(
    op: &Matmul,
    format: WeightFormat,
    panel_index: usize,
    panel: &mut [u8],
    row: &mut EncodedRow,
    layout: SimdLayout,
) -> Result<()> {
    let lanes = layout.lanes;
    let slots = 2 * lanes;
    for (slot, row_index) in op.panel_rows(lanes, panel_index).enumerate() {
        // A row of padding keeps its zero weights, or its zero scales.
        let Some(row_index) = row_index else { continue };
        op.weight.encode_row(row_index, format, row)?;
        match format {
            WeightFormat::Float(DType::Bf16) => scatter::<2>(&row.weights, panel, interleave(slot, lanes), slots),
            WeightFormat::Float(DType::F16) => scatter::<2>(&row.weights, panel, slot, slots),
            WeightFormat::Float(DType::F32) => scatter::<4>(&row.weights, panel, slot, slots),
            WeightFormat::Int8 | WeightFormat::Nf4 => scatter_quantized(row, format, panel, slot, layout),
            WeightFormat::Block(block_type) => BlockPanel::new(block_type, slots).write_row(&row.weights, slot, panel),
        }
    }
    Ok(())
}

/// Returns where a slot lies when the panel's two vectors are interleaved lane by lane, as bfloat16 values are.
fn interleave(slot: usize, lanes: usize) -> usize {
    slot % lanes * 2 + slot / lanes
}

/// Writes a row of weights, each `BYTES` long, down one column of a `[depth, columns]` panel.
fn scatter<const BYTES: usize>(row: &[u8], panel: &mut [u8], column: usize, columns: usize) {
    let (panel_weights, _) = panel.as_chunks_mut::<BYTES>();
    let (row_weights, _) = row.as_chunks::<BYTES>();
    for (line, weight) in panel_weights.chunks_exact_mut(columns).zip(row_weights) {
        line[column] = *weight;
    }
}

/// Writes the scales and codes of a quantized row into one slot of a panel.
fn scatter_quantized(row: &EncodedRow, format: WeightFormat, panel: &mut [u8], slot: usize, layout: SimdLayout) {
    let SimdLayout { lanes, nibble_index } = layout;
    let scale_slot = interleave(slot, lanes);
    let nibble_indices: [usize; GROUP_DEPTH] =
        std::array::from_fn(|depth| nibble_index(2 * depth + slot / lanes, slot % lanes));

    let blocks = panel.chunks_exact_mut(2 * lanes * format.row_bytes(QUANT_BLOCK_SIZE));
    for ((block, codes), scale) in blocks.zip(row.weights.chunks(QUANT_BLOCK_SIZE)).zip(&row.scales) {
        let (block_scales, block_codes) = block.split_at_mut(2 * lanes * SCALE_BYTES);
        let (block_scales, _) = block_scales.as_chunks_mut::<SCALE_BYTES>();
        block_scales[scale_slot] = scale.to_le_bytes();

        if format == WeightFormat::Int8 {
            scatter::<1>(codes, block_codes, slot, 2 * lanes);
            continue;
        }
        let (code_groups, _) = codes.as_chunks::<GROUP_DEPTH>();
        for (group, codes) in block_codes.chunks_exact_mut(GROUP_DEPTH * lanes).zip(code_groups) {
            for (nibble, code) in nibble_indices.iter().zip(codes) {
                group[nibble / 2] |= code << (nibble % 2 * 4);
            }
        }
    }
}
