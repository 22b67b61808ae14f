//! Weights packed into panels at their stored width, and the matmul over them.

use std::io;

use memmap2::MmapMut;
use rayon::prelude::*;

use super::{
    memory::{self, View},
    simd::{Kernel, Simd, WIDEST},
    tile::{self, Stored, share, with_rows},
};
use crate::engine::{
    program::{Epilogue, Matmul},
    weights::Format,
};

/// How far ahead a tile that streams its weights from memory prefetches, in bytes.
const STREAM_AHEAD: usize = 2048;

pub(super) struct Packed {
    panels: MmapMut,
    format: Format,
    depth: usize,
    /// A block is the panels of `2 * WIDEST` rows, and the least that a task takes.
    pub blocks: usize,
    bias: Option<Vec<f32>>,
    epilogue: Epilogue,
}

impl Packed {
    pub fn new(op: &Matmul, lanes: usize) -> io::Result<Self> {
        let (format, depth, blocks) = (op.weight.format(), op.weight.columns(), op.panels(WIDEST));
        let (count, panel_bytes) = (blocks * WIDEST / lanes, 2 * lanes * depth * format.bytes());
        let mut panels = memory::zeroed(count * panel_bytes)?;
        #[cfg(target_os = "linux")]
        let _ = panels.advise(memmap2::Advice::HugePage);
        panels.par_chunks_mut(panel_bytes).enumerate().for_each(|(panel, out)| {
            for (slot, row) in op.panel_rows(lanes, panel).enumerate() {
                let Some(row) = row.map(|row| op.weight.row(row)) else { continue };
                match format {
                    Format::Bf16 => scatter::<2>(row, out, slot % lanes * 2 + slot / lanes, 2 * lanes),
                    Format::F16 => scatter::<2>(row, out, slot, 2 * lanes),
                    Format::F32 => scatter::<4>(row, out, slot, 2 * lanes),
                }
            }
        });
        Ok(Self { panels, format, depth, blocks, bias: op.panel_bias(lanes, 0..count), epilogue: op.epilogue })
    }
}

/// Writes a row of `BYTES`-wide weights down one column of a panel.
fn scatter<const BYTES: usize>(row: &[u8], panel: &mut [u8], column: usize, columns: usize) {
    let lines = panel.as_chunks_mut::<BYTES>().0.chunks_exact_mut(columns);
    lines.zip(row.as_chunks().0).for_each(|(line, weight)| line[column] = *weight);
}

/// Safe to run where `input` has `rows` rows of the weight's depth, and `output`, another buffer,
/// has as many of its width. A task writes only the columns of its own blocks.
pub(super) struct Multiply<'a> {
    pub weight: &'a Packed,
    pub input: View,
    pub output: View,
    pub rows: usize,
    pub tasks: usize,
}

impl Kernel for Multiply<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        for block in share(self.weight.blocks, self.tasks, task) {
            unsafe {
                match self.weight.format {
                    Format::Bf16 => self.block::<S, tile::Bf16>(block),
                    Format::F16 => self.block::<S, tile::F16>(block),
                    Format::F32 => self.block::<S, tile::F32>(block),
                }
            }
        }
    }
}

impl Multiply<'_> {
    #[inline(always)]
    unsafe fn block<S: Simd, W: Stored>(&self, block: usize) {
        let panels = block * WIDEST / S::LANES..(block + 1) * WIDEST / S::LANES;
        // One row alone has too few sums to hide the latency of a multiply, so it takes the whole block.
        match (self.rows, S::LANES) {
            (1, 4) => return unsafe { self.tile::<S, W, 1, 4>(0, panels.start, STREAM_AHEAD) },
            (1, 8) => return unsafe { self.tile::<S, W, 1, 2>(0, panels.start, STREAM_AHEAD) },
            _ => {}
        }
        let tiles = self.rows.div_ceil(S::TILE);
        // The later tiles find the panel in the cache, and meanwhile bring in the next.
        let ahead = if tiles == 1 { STREAM_AHEAD } else { 2 * S::LANES * W::BYTES * self.weight.depth };
        for panel in panels {
            for tile in 0..tiles {
                let rows = share(self.rows, tiles, tile);
                with_rows!(rows.len(), S::TILE, ROWS => unsafe { self.tile::<S, W, ROWS, 1>(rows.start, panel, ahead) });
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant ranges keep the sums in registers")]
    unsafe fn tile<S: Simd, W: Stored, const ROWS: usize, const PANELS: usize>(
        &self,
        first_row: usize,
        first_panel: usize,
        ahead: usize,
    ) {
        let Packed { panels, depth, bias, epilogue, .. } = self.weight;
        // SAFETY: the panels and the bias were packed for this lane count, and a row of the output
        // has room for whole blocks.
        unsafe {
            let mut start = [[S::splat(0.0); 2]; PANELS];
            if let Some(bias) = bias {
                for panel in 0..PANELS {
                    start[panel] = tile::F32::load(bias.as_ptr().add((first_panel + panel) * 2 * S::LANES).cast());
                }
            }
            let mut sums = [start; ROWS];
            let mut inputs = [std::ptr::null(); ROWS];
            for row in 0..ROWS {
                inputs[row] = self.input.row(first_row + row);
            }
            let weights = panels.as_ptr().add(first_panel * 2 * S::LANES * depth * W::BYTES);
            tile::accumulate::<S, W, ROWS, PANELS>(&mut sums, inputs, weights, *depth, ahead);
            for row in 0..ROWS {
                for panel in 0..PANELS {
                    finish(*epilogue, sums[row][panel], self.output.row(first_row + row), first_panel + panel);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn finish<S: Simd>(epilogue: Epilogue, [mut low, mut high]: [S; 2], row: *mut f32, panel: usize) {
    unsafe {
        if epilogue == Epilogue::SwiGlu {
            let silu = low.div(low.mul(S::splat(-1.0)).exp().add(S::splat(1.0)));
            return silu.mul(high).store(row.add(panel * S::LANES));
        }
        let out = row.add(panel * 2 * S::LANES);
        if epilogue == Epilogue::Add {
            (low, high) = (low.add(S::load(out)), high.add(S::load(out.add(S::LANES))));
        }
        low.store(out);
        high.store(out.add(S::LANES));
    }
}
