//! Lays out one panel of a weight matrix as `shaders/matmul_weights.wgsl` reads it.
//!
//! A *panel* is eight rows of the matrix. A *chunk* of a panel is eight weights of each row, one row after the other.
//! A chunk is cut into *lines* of 16 bytes, each of which a shader loads as one `vec4<u32>`.
//!
//! Under split-K, the first lines of all the chunks come first, then the second lines, and so on, so that neighbouring
//! threads read neighbouring memory. Otherwise a chunk's lines lie together. A quantized panel ends with one line of
//! scales for each block, in which rows `i` and `i + 4` share a word.
//!
//! A panel in a block format of GGUF is laid out by `BlockPanel` instead, and `shaders/matmul_blocks.wgsl` reads it.

use serde::Serialize;

use super::{
    tensor::{CHUNK, PANEL_ROWS, VEC4},
    tuning::MatmulWork,
};
use crate::engine::weights::{BlockPanel, DType, EncodedRow, QUANT_BLOCK_SIZE, WeightFormat};

const LINE_BYTES: usize = 16;
/// The size of one row of a chunk in the widest format.
const MAX_CHUNK_ROW_BYTES: usize = CHUNK * size_of::<f32>();
/// The order of a chunk's bf16 weights. Weights `i` and `i + 4` share a word, so a shift or a mask widens four at once.
const BF16_ORDER: [usize; CHUNK] = [0, 4, 1, 5, 2, 6, 3, 7];

/// Where the parts of a panel lie, counted in lines. The matmul shaders read these fields by name.
#[derive(Clone, Copy, Serialize)]
pub(super) struct PanelLayout {
    #[serde(skip)]
    pub format: WeightFormat,
    /// The layout of a block format, to which the strides and the offset below do not apply.
    blocks: Option<BlockPanel>,
    /// The number of chunks in a panel.
    pub chunks: usize,
    /// The distance between two lines of one chunk.
    line_stride: usize,
    /// The distance between the first lines of two chunks.
    chunk_stride: usize,
    scales_offset: usize,
    /// The length of a whole panel.
    pub panel_lines: usize,
}

impl PanelLayout {
    pub fn new(format: WeightFormat, columns: usize, work: MatmulWork) -> Self {
        let chunks = columns.div_ceil(CHUNK);
        if let WeightFormat::Block(block_type) = format {
            let blocks = BlockPanel::new(block_type.layout, PANEL_ROWS);
            let panel_lines = blocks.bytes(columns) / LINE_BYTES;
            let blocks = Some(blocks);
            return Self { format, blocks, chunks, line_stride: 0, chunk_stride: 0, scales_offset: 0, panel_lines };
        }
        let lines_per_chunk = PANEL_ROWS * chunk_row_bytes(format) / LINE_BYTES;
        let scales_offset = chunks * lines_per_chunk;
        let scale_lines = if let WeightFormat::Float(_) = format { 0 } else { columns.div_ceil(QUANT_BLOCK_SIZE) };
        let is_split_k = work == MatmulWork::SplitK;
        Self {
            format,
            blocks: None,
            chunks,
            line_stride: if is_split_k { chunks } else { 1 },
            chunk_stride: if is_split_k { 1 } else { lines_per_chunk },
            scales_offset,
            panel_lines: scales_offset + scale_lines,
        }
    }

    pub fn panel_bytes(&self) -> usize {
        self.panel_lines * LINE_BYTES
    }

    /// Writes a row's weights and scales into `panel`, as the panel's row number `slot`.
    pub fn write_row(&self, row: &EncodedRow, slot: usize, panel: &mut [u8]) {
        if let WeightFormat::Block(block_type) = self.format {
            return BlockPanel::new(block_type.layout, PANEL_ROWS).write_row(block_type, &row.weights, slot, panel);
        }
        // An encoded row has a whole byte for each quantized weight.
        let encoded_bytes = if let WeightFormat::Float(dtype) = self.format { CHUNK * dtype.bytes() } else { CHUNK };
        let packed_bytes = chunk_row_bytes(self.format);
        for (chunk, weights) in row.weights.chunks(encoded_bytes).take(self.chunks).enumerate() {
            let packed = pack_chunk_row(self.format, weights);
            for (index, piece) in packed[..packed_bytes].chunks(LINE_BYTES).enumerate() {
                let byte_in_chunk = slot * packed_bytes + index * LINE_BYTES;
                let line = byte_in_chunk / LINE_BYTES * self.line_stride + chunk * self.chunk_stride;
                let start = line * LINE_BYTES + byte_in_chunk % LINE_BYTES;
                panel[start..][..piece.len()].copy_from_slice(piece);
            }
        }

        let scale_index = slot % VEC4 * 2 + slot / VEC4;
        let scale_lines = panel[self.scales_offset * LINE_BYTES..].chunks_mut(LINE_BYTES);
        for (line, scale) in scale_lines.zip(&row.scales) {
            line.as_chunks_mut().0[scale_index] = scale.to_le_bytes();
        }
    }
}

/// Returns the size of one row of a chunk on the device.
fn chunk_row_bytes(format: WeightFormat) -> usize {
    match format {
        WeightFormat::Float(dtype) => CHUNK * dtype.bytes(),
        WeightFormat::Int8 => CHUNK,
        WeightFormat::Nf4 => CHUNK / 2,
        WeightFormat::Block(_) => unreachable!("`BlockPanel` lays out the block formats"),
    }
}

/// Pads one row of a chunk with zeros and orders it for the shader. The first `chunk_row_bytes` bytes are the result.
fn pack_chunk_row(format: WeightFormat, weights: &[u8]) -> [u8; MAX_CHUNK_ROW_BYTES] {
    let mut bytes = [0; MAX_CHUNK_ROW_BYTES];
    bytes[..weights.len()].copy_from_slice(weights);
    match format {
        WeightFormat::Float(DType::Bf16) => {
            let values = bytes.as_chunks_mut::<2>().0;
            let reordered = BF16_ORDER.map(|index| values[index]);
            values[..CHUNK].copy_from_slice(&reordered);
        }
        WeightFormat::Nf4 => {
            for index in 0..CHUNK / 2 {
                bytes[index] = bytes[2 * index] | (bytes[2 * index + 1] << 4);
            }
        }
        WeightFormat::Float(_) | WeightFormat::Int8 | WeightFormat::Block(_) => {}
    }
    bytes
}
