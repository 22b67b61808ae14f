//! Packs a weight into panels, at the width that it is stored in.

use std::ops::Range;

use memmap2::MmapMut;
use rayon::prelude::*;

use super::{
    coded::GROUP,
    memory,
    simd::{SimdLayout, WIDEST},
};
use crate::{
    engine::{
        program::{Matmul, Op},
        weights::{BLOCK, DType, Encoded, WeightFormat},
    },
    error::{Error, Result},
};

/// Where a weight lies in the arena.
pub(super) struct Packed {
    pub place: Range<usize>,
    pub panel_bytes: usize,
    /// A block is the panels of `2 * WIDEST` rows.
    pub blocks: usize,
    pub bias: Option<Vec<f32>>,
}

/// All the matrices in one mapping, so that huge pages can cover it, and the place of each op's.
pub(super) fn pack(
    ops: &[Op],
    layout: SimdLayout,
    no_room: impl Fn(std::io::Error) -> Error,
) -> Result<(MmapMut, Vec<Option<Packed>>)> {
    let (mut end, lanes) = (0, layout.lanes);
    let mut place = |op: &Matmul| {
        let (blocks, panel_bytes) = (op.panels(WIDEST), 2 * lanes * op.weight.format().row_bytes(op.weight.columns()));
        let (start, count) = (end, blocks * WIDEST / lanes);
        end += count * panel_bytes;
        Packed { place: start..end, panel_bytes, blocks, bias: op.panel_bias(lanes, 0..count) }
    };
    let places: Vec<_> = ops.iter().map(|op| if let Op::Matmul(op) = op { Some(place(op)) } else { None }).collect();
    let mut arena = memory::zeroed(end).map_err(no_room)?;
    #[cfg(target_os = "linux")]
    let _ = arena.advise(memmap2::Advice::HugePage);
    let (mut rest, mut parts) = (&mut arena[..], Vec::new());
    for (op, packed) in ops.iter().zip(&places) {
        if let (Op::Matmul(op), Some(packed)) = (op, packed) {
            parts.extend(rest.split_off_mut(..packed.place.len()).map(|own| (op, own, packed.panel_bytes)));
        }
    }
    parts.into_par_iter().try_for_each(|(op, own, panel_bytes)| {
        let panels = own.par_chunks_mut(panel_bytes).enumerate();
        panels.try_for_each_init(Encoded::default, |row, (panel, out)| fill(op, panel, out, row, layout))
    })?;
    Ok((arena, places))
}

fn fill(op: &Matmul, panel: usize, out: &mut [u8], row: &mut Encoded, layout: SimdLayout) -> Result<()> {
    let (format, lanes) = (op.weight.format(), layout.lanes);
    for (slot, index) in op.panel_rows(lanes, panel).enumerate() {
        // A row of padding keeps its zero weights, or its zero scales.
        let Some(index) = index else { continue };
        op.weight.encode_row(index, row)?;
        let paired = slot % lanes * 2 + slot / lanes;
        match format {
            WeightFormat::Float(DType::Bf16) => scatter::<2>(&row.weights, out, paired, 2 * lanes),
            WeightFormat::Float(DType::F16) => scatter::<2>(&row.weights, out, slot, 2 * lanes),
            WeightFormat::Float(DType::F32) => scatter::<4>(&row.weights, out, slot, 2 * lanes),
            WeightFormat::Int8 | WeightFormat::Nf4 => scatter_blocks(row, format, out, slot, paired, layout),
        }
    }
    Ok(())
}

/// Writes a row of `BYTES`-wide weights down one column of a panel.
fn scatter<const BYTES: usize>(row: &[u8], panel: &mut [u8], column: usize, columns: usize) {
    let lines = panel.as_chunks_mut::<BYTES>().0.chunks_exact_mut(columns);
    lines.zip(row.as_chunks().0).for_each(|(line, weight)| line[column] = *weight);
}

/// The same for a quantized row, in the layout that `coded` describes.
fn scatter_blocks(
    row: &Encoded,
    format: WeightFormat,
    panel: &mut [u8],
    slot: usize,
    paired: usize,
    SimdLayout { lanes, nibble }: SimdLayout,
) {
    let nibbles: [usize; GROUP] = std::array::from_fn(|depth| nibble(2 * depth + slot / lanes, slot % lanes));
    let blocks = panel.chunks_exact_mut(2 * lanes * format.row_bytes(BLOCK));
    for ((block, codes), scale) in blocks.zip(row.weights.chunks(BLOCK)).zip(&row.scales) {
        let (scales, weights) = block.split_at_mut(4 * lanes);
        scales.as_chunks_mut().0[paired] = scale.to_le_bytes();
        if format == WeightFormat::Int8 {
            scatter::<1>(codes, weights, slot, 2 * lanes);
            continue;
        }
        for (group, codes) in weights.chunks_exact_mut(GROUP * lanes).zip(codes.as_chunks::<GROUP>().0) {
            nibbles.iter().zip(codes).for_each(|(at, code)| group[at / 2] |= code << (at % 2 * 4));
        }
    }
}
