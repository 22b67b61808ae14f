//! An op's weights on the device.
//!
//! A matrix is panels of eight rows. A chunk of a panel is eight weights of each row, one row after the
//! other, cut into lines of 16 bytes. Where threads split the depth, each line runs through all the
//! chunks, so that neighbours read neighbouring memory. Otherwise a chunk's lines lie together. A
//! quantized panel ends with a line of scales for each block, with rows `i` and `i + 4` in one word.

use std::ops::Range;

use rayon::prelude::*;
use serde::Serialize;

use super::{
    context::{GpuContext, OutOfDeviceMemory},
    memory::{CHUNK, GpuTensor},
};
use crate::{
    engine::{
        program::{Matmul, Op},
        weights::{BLOCK, DType, Encoded, WeightFormat},
    },
    error::{Error, Result},
};

const LANES: usize = 4;
const LINE: usize = 16;
/// The longest axis of a dispatch.
const MOST_GROUPS: usize = 65_535;

#[derive(Default)]
pub(super) struct GpuWeights {
    /// A row for each of the op's vectors.
    pub vectors: Option<GpuTensor>,
    /// A large matrix is split, so that each part fits one binding and one dispatch.
    pub parts: Vec<WeightChunk>,
}

pub(super) struct WeightChunk {
    pub panels: Range<usize>,
    pub weights: wgpu::Buffer,
    pub bias: Option<wgpu::Buffer>,
}

/// Of one panel, in lines.
#[derive(Clone, Copy, Serialize)]
pub(super) struct PanelLayout {
    pub chunks: usize,
    line_stride: usize,
    chunk_stride: usize,
    scales_at: usize,
    pub length: usize,
}

impl PanelLayout {
    pub fn new(op: &Matmul, splits_depth: bool) -> Self {
        let (columns, chunks) = (op.weight.columns(), op.weight.columns().div_ceil(CHUNK));
        let (lines, blocks) = match op.weight.format() {
            WeightFormat::Float(width) => (4 * width.bytes(), 0),
            WeightFormat::Int8 => (4, columns.div_ceil(BLOCK)),
            WeightFormat::Nf4 => (2, columns.div_ceil(BLOCK)),
        };
        let (line_stride, chunk_stride) = if splits_depth { (chunks, 1) } else { (1, lines) };
        Self { chunks, line_stride, chunk_stride, scales_at: lines * chunks, length: lines * chunks + blocks }
    }

    fn place(&self, format: WeightFormat, row: &Encoded, slot: usize, panel: &mut [u8]) {
        let read = if let WeightFormat::Float(width) = format { CHUNK * width.bytes() } else { CHUNK };
        for (chunk, weights) in row.weights.chunks(read).take(self.chunks).enumerate() {
            let mut bytes = [0; 2 * LINE];
            bytes[..weights.len()].copy_from_slice(weights);
            let length = match format {
                WeightFormat::Float(DType::Bf16) => {
                    let pairs = bytes.as_chunks_mut::<2>().0;
                    let paired = [0, 4, 1, 5, 2, 6, 3, 7].map(|from| pairs[from]);
                    pairs[..CHUNK].copy_from_slice(&paired);
                    read
                }
                WeightFormat::Nf4 => {
                    (0..CHUNK / 2).for_each(|at| bytes[at] = bytes[2 * at] | bytes[2 * at + 1] << 4);
                    read / 2
                }
                _ => read,
            };
            for (piece, at) in bytes[..length].chunks(LINE).zip((slot * length..).step_by(LINE)) {
                let line = at / LINE * self.line_stride + chunk * self.chunk_stride;
                panel[line * LINE + at % LINE..][..piece.len()].copy_from_slice(piece);
            }
        }
        for (line, scale) in panel[self.scales_at * LINE..].chunks_mut(LINE).zip(&row.scales) {
            line.as_chunks_mut().0[slot % LANES * 2 + slot / LANES] = scale.to_le_bytes();
        }
    }
}

impl GpuWeights {
    pub fn upload(
        context: &GpuContext,
        op: &Op,
        splits_depth: bool,
        no_room: impl Fn(OutOfDeviceMemory) -> Error,
    ) -> Result<Self> {
        let Op::Matmul(op) = op else {
            let vectors = op.vectors();
            let vectors = (!vectors.is_empty()).then(|| GpuTensor::filled(context, &vectors)).transpose();
            return Ok(Self { vectors: vectors.map_err(no_room)?, ..Self::default() });
        };
        let (count, layout) = (op.panels(LANES), PanelLayout::new(op, splits_depth));
        let most = (context.binding_limit / (LINE * layout.length)).clamp(1, MOST_GROUPS);
        let parts = (0..count).step_by(most).map(|first| {
            let panels = first..count.min(first + most);
            let mut bytes = vec![0; panels.len() * layout.length * LINE];
            bytes.par_chunks_mut(layout.length * LINE).zip(panels.clone()).try_for_each_init(
                Encoded::default,
                |row, (out, panel)| {
                    let mut rows =
                        op.panel_rows(LANES, panel).enumerate().filter_map(|(slot, index)| Some((slot, index?)));
                    rows.try_for_each(|(slot, index)| {
                        op.weight.encode_row(index, row).map(|()| layout.place(op.weight.format(), row, slot, out))
                    })
                },
            )?;
            let bias = op.panel_bias(LANES, panels.clone()).map(|bias| context.filled(bytemuck::cast_slice(&bias)));
            Ok(WeightChunk {
                weights: context.filled(&bytes).map_err(&no_room)?,
                bias: bias.transpose().map_err(&no_room)?,
                panels,
            })
        });
        Ok(Self { parts: parts.collect::<Result<_>>()?, ..Self::default() })
    }

    pub fn bytes(&self) -> u64 {
        let matrix = self.parts.iter().flat_map(|part| part.bias.iter().chain([&part.weights]));
        matrix.chain(self.vectors.iter().map(|vectors| &vectors.buffer)).map(wgpu::Buffer::size).sum()
    }
}
