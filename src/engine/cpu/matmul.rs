//! The matmul over packed panels: which tiles a number of rows gets, and the epilogues.

use std::mem::MaybeUninit;

use super::{
    coded::{self, Coded},
    memory::View,
    pack::Packed,
    simd::{Kernel, Simd, WIDEST},
    tile::{self, Stored, share, with_rows},
};
use crate::engine::{
    program::{DECAY_BOUND, Epilogue, Matmul},
    weights::{BLOCK, Format, Width},
};

/// How far ahead a tile that streams its weights from memory prefetches, in bytes.
const STREAM_AHEAD: usize = 2048;
/// The rows whose sums are kept at a time.
const MOST_ROWS: usize = 132;
/// Up to this many rows decode a quantized panel themselves. More share a decoded slab of it.
const MOST_DIRECT: usize = 4;
/// The blocks of a slab, which stays in the first-level cache.
const SLAB: usize = 6;

/// Safe to run where `input` has `rows` rows of the weight's depth, and `output` and `gate`, other
/// buffers, have as many of its width. A task writes only the columns of its own blocks.
pub(super) struct Multiply<'a> {
    pub op: &'a Matmul,
    pub weight: &'a Packed,
    pub input: View,
    pub output: View,
    pub gate: Option<View>,
    pub rows: usize,
    pub tasks: usize,
}

impl Kernel for Multiply<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let blocks = share(self.weight.blocks, self.tasks, task);
        // One row alone has too few sums to hide the latency of a multiply, so it takes a whole block at a time.
        let across = if self.rows == 1 { WIDEST / S::LANES } else { 1 };
        let mut sums = MaybeUninit::<[[S; 2]; MOST_ROWS]>::uninit();
        let sums = sums.as_mut_ptr().cast::<[S; 2]>();
        for first_row in (0..self.rows).step_by(MOST_ROWS) {
            let rows = MOST_ROWS.min(self.rows - first_row);
            for panel in (blocks.start * WIDEST / S::LANES..blocks.end * WIDEST / S::LANES).step_by(across) {
                // SAFETY: the panels and the bias were packed for this lane count, a row of a buffer
                // has room for whole blocks, and each sum is written before it is read.
                unsafe {
                    for at in 0..rows * across {
                        sums.add(at).write(match &self.weight.bias {
                            Some(bias) => {
                                tile::F32::load(bias.as_ptr().add((panel + at % across) * 2 * S::LANES).cast())
                            }
                            None => [S::splat(0.0); 2],
                        });
                    }
                    let part = Part { sums, rows, input: self.input.row(first_row), stride: self.input.stride };
                    let (weights, depth) =
                        (self.weight.panels.as_ptr().add(panel * self.weight.panel_bytes), self.op.weight.columns());
                    match self.op.weight.format() {
                        Format::Float(Width::Bf16) => part.floats::<tile::Bf16>(weights, depth, across),
                        Format::Float(Width::F16) => part.floats::<tile::F16>(weights, depth, across),
                        Format::Float(Width::F32) => part.floats::<tile::F32>(weights, depth, across),
                        Format::Int8 => part.codes::<coded::Int8>(weights, depth.div_ceil(BLOCK), across),
                        Format::Nf4 => part.codes::<coded::Nf4>(weights, depth.div_ceil(BLOCK), across),
                    }
                    for (at, (row, panel)) in (first_row..first_row + rows)
                        .flat_map(|row| (panel..panel + across).map(move |panel| (row, panel)))
                        .enumerate()
                    {
                        self.finish(*sums.add(at), row, panel);
                    }
                }
            }
        }
    }
}

/// Some rows of the input, and their sums so far: `[row, panel]`.
#[derive(Clone, Copy)]
struct Part<S> {
    sums: *mut [S; 2],
    rows: usize,
    input: *const f32,
    stride: usize,
}

/// Evaluates `$work` with the sums and the inputs of `$rows` rows from `$first` on in registers.
macro_rules! in_registers {
    ($part:expr, $first:expr, $rows:expr, $panels:expr, |$sums:ident, $inputs:ident| $work:expr) => {{
        let home = $part.sums.add($first).cast::<[[[S; 2]; $panels]; $rows]>();
        let (mut $sums, mut $inputs) = (*home, [$part.input; $rows]);
        for (row, input) in $inputs.iter_mut().enumerate() {
            *input = input.add(($first + row) * $part.stride);
        }
        $work;
        *home = $sums;
    }};
}

impl<S: Simd> Part<S> {
    #[inline(always)]
    unsafe fn floats<W: Stored>(self, weights: *const u8, depth: usize, across: usize) {
        unsafe {
            match (across, S::LANES) {
                (4, 4) => in_registers!(self, 0, 1, 4, |sums, inputs| tile::accumulate::<S, W, _, _>(
                    &mut sums,
                    inputs,
                    weights,
                    depth,
                    STREAM_AHEAD
                )),
                (2, 8) => in_registers!(self, 0, 1, 2, |sums, inputs| tile::accumulate::<S, W, _, _>(
                    &mut sums,
                    inputs,
                    weights,
                    depth,
                    STREAM_AHEAD
                )),
                _ if self.rows <= S::TILE => self.tiles::<W>(weights, depth, STREAM_AHEAD),
                // The later tiles find the panel in the cache, and meanwhile bring in the next.
                _ => self.tiles::<W>(weights, depth, 2 * S::LANES * W::BYTES * depth),
            }
        }
    }

    #[inline(always)]
    unsafe fn tiles<W: Stored>(self, weights: *const u8, depth: usize, ahead: usize) {
        let tiles = self.rows.div_ceil(S::TILE);
        for tile in 0..tiles {
            let rows = share(self.rows, tiles, tile);
            with_rows!(rows.len(), S::TILE, ROWS => unsafe {
                in_registers!(self, rows.start, ROWS, 1, |sums, inputs| tile::accumulate::<S, W, _, _>(&mut sums, inputs, weights, depth, ahead))
            });
        }
    }

    #[inline(always)]
    unsafe fn codes<C: Coded>(self, weights: *const u8, blocks: usize, across: usize) {
        unsafe {
            match (across, S::LANES) {
                (4, 4) => in_registers!(self, 0, 1, 4, |sums, inputs| coded::accumulate::<S, C, _, _>(
                    &mut sums, inputs, weights, blocks
                )),
                (2, 8) => in_registers!(self, 0, 1, 2, |sums, inputs| coded::accumulate::<S, C, _, _>(
                    &mut sums, inputs, weights, blocks
                )),
                _ if self.rows <= MOST_DIRECT => with_rows!(self.rows, MOST_DIRECT, ROWS => {
                    in_registers!(self, 0, ROWS, 1, |sums, inputs| coded::accumulate::<S, C, _, _>(&mut sums, inputs, weights, blocks))
                }),
                _ => {
                    let mut slab = MaybeUninit::<[[S; 2]; SLAB * BLOCK]>::uninit();
                    for first in (0..blocks).step_by(SLAB) {
                        let count = SLAB.min(blocks - first);
                        coded::expand::<S, C>(
                            weights.add(first * coded::block_bytes::<S, C>()),
                            count,
                            slab.as_mut_ptr().cast(),
                        );
                        Self { input: self.input.add(first * BLOCK), ..self }.tiles::<tile::F32>(
                            slab.as_ptr().cast(),
                            count * BLOCK,
                            0,
                        );
                    }
                }
            }
        }
    }
}

impl Multiply<'_> {
    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, sums: [S; 2], row: usize, panel: usize) {
        unsafe {
            if self.op.epilogue == Epilogue::SwiGlu {
                return sigmoid(sums[0]).mul(sums[0]).mul(sums[1]).store(self.output.row(row).add(panel * S::LANES));
            }
            for (half, sum) in sums.into_iter().enumerate() {
                let column = (2 * panel + half) * S::LANES;
                let out = self.output.row(row).add(column);
                let result = match (self.op.epilogue, &self.gate) {
                    (_, Some(gate)) => sum.mul_add(S::load(gate.row(row).add(column)), S::load(out)),
                    (Epilogue::Add | Epilogue::AddGated(_), _) => sum.add(S::load(out)),
                    (Epilogue::Store | Epilogue::SwiGlu, _) => sum,
                    (Epilogue::Tanh, _) => sigmoid(sum.add(sum)).mul_add(S::splat(2.0), S::splat(-1.0)),
                    (Epilogue::Sigmoid, _) => sigmoid(sum),
                    (Epilogue::Silu, _) => sigmoid(sum).mul(sum),
                    (Epilogue::SquaredRelu, _) => S::splat(0.0).max(sum).mul(sum),
                    (Epilogue::Decay, _) => sum.exp().mul(S::splat(-1.0)).exp(),
                    (Epilogue::BoundedDecay, _) => sigmoid(sum).mul(S::splat(-DECAY_BOUND)).exp(),
                };
                result.store(out);
            }
        }
    }
}

#[inline(always)]
unsafe fn sigmoid<S: Simd>(x: S) -> S {
    unsafe { S::splat(1.0).div(x.mul(S::splat(-1.0)).exp().add(S::splat(1.0))) }
}
