//! What a program keeps on the device: activations, weights and the KV cache.

use std::ops::Range;

use serde::Serialize;

use super::context::{Context, NoRoom};
use crate::{
    engine::{
        capacity::Capacity,
        config::Precision,
        program::{Buffer, Matmul, PAGE, Program, Rows},
        weights::Format,
    },
    error::Result,
};

/// A panel is two quads of rows, and a chunk two quads of a row.
const LANES: usize = 4;
const CHUNK: usize = 8;
/// The longest axis of a dispatch.
const MOST_GROUPS: usize = 65_535;

/// `[rows, stride]` quads. A row is padded with zeros to whole chunks.
#[derive(Serialize)]
pub(super) struct Tensor {
    #[serde(skip)]
    pub buffer: wgpu::Buffer,
    #[serde(skip)]
    pub width: usize,
    pub stride: usize,
    pub rows: Rows,
    pub half: bool,
}

impl Tensor {
    pub fn new(context: &Context, shape: &Buffer, capacity: &Capacity) -> Result<Self, NoRoom> {
        let (stride, half) =
            (shape.width.next_multiple_of(CHUNK) / 4, !shape.wide && capacity.precision == Precision::Fp16);
        let buffer = context.storage(capacity.rows(shape.rows) * stride * if half { 8 } else { 16 })?;
        Ok(Self { buffer, width: shape.width, stride, rows: shape.rows, half })
    }
}

/// Some panels of a matmul's weight. A large weight is split so that each part fits one binding.
pub(super) struct Part {
    pub panels: Range<usize>,
    pub weights: wgpu::Buffer,
    pub bias: Option<wgpu::Buffer>,
}

pub(super) fn chunks(op: &Matmul) -> usize {
    op.weight.columns().div_ceil(CHUNK)
}

pub(super) fn upload_matmul(context: &Context, op: &Matmul) -> Result<Vec<Part>, NoRoom> {
    let (count, row_bytes) = (op.panels(LANES), chunks(op) * CHUNK * op.weight.format().bytes());
    let most = (context.binding_limit / (2 * LANES * row_bytes)).clamp(1, MOST_GROUPS);
    let parts = (0..count).step_by(most).map(|first| {
        let panels = first..count.min(first + most);
        let mut bytes = vec![0; panels.len() * 2 * LANES * row_bytes];
        for (out, row) in bytes.chunks_mut(row_bytes).zip(panels.clone().flat_map(|panel| op.panel_rows(LANES, panel)))
        {
            let row = row.map_or(&[][..], |row| op.weight.row(row));
            out[..row.len()].copy_from_slice(row);
        }
        if op.weight.format() == Format::Bf16 {
            // With weights i and i + 4 in one word, a shift and a mask widen a whole quad each.
            for chunk in bytes.as_chunks_mut::<2>().0.as_chunks_mut::<CHUNK>().0 {
                *chunk = [0, 4, 1, 5, 2, 6, 3, 7].map(|from| chunk[from]);
            }
        }
        let bias = op.panel_bias(LANES, panels.clone()).map(|bias| context.filled(bytemuck::cast_slice(&bias)));
        Ok(Part { weights: context.filled(&bytes)?, bias: bias.transpose()?, panels })
    });
    parts.collect()
}

pub(super) fn upload_vector(context: &Context, values: &[f32]) -> Result<wgpu::Buffer, NoRoom> {
    let mut padded = values.to_vec();
    padded.resize(values.len().next_multiple_of(CHUNK), 0.0);
    context.filled(bytemuck::cast_slice(&padded))
}

/// One layer: `[slot, kv head, size]` twice.
pub(super) struct Cache {
    pub keys: wgpu::Buffer,
    pub values: wgpu::Buffer,
}

/// The layers' caches, as large as wanted or, where the size is not fixed, as the device allows.
pub(super) fn allocate_caches(
    context: &Context,
    program: &Program,
    wanted: Capacity,
) -> Result<(Vec<Cache>, Capacity)> {
    let page_bytes = PAGE * program.heads.kv * program.heads.size * wanted.precision.bytes();
    let mut capacity = wanted.within_pages(program, (context.binding_limit / page_bytes).max(1), &context.name)?;
    loop {
        let half = || context.storage(capacity.pages * page_bytes);
        let caches: Result<_, NoRoom> =
            (0..program.cache_layers()).map(|_| Ok(Cache { keys: half()?, values: half()? })).collect();
        match caches {
            Ok(caches) => return Ok((caches, capacity)),
            Err(_) if capacity.pages_fixed || capacity.pages == 1 => {
                return Err(capacity.cache_too_large(program, &context.name));
            }
            Err(_) => capacity.pages /= 2,
        }
        context.wait()?;
    }
}
