//! The matmul over packed panels: how it is cut into parts, and its epilogues.

use std::mem::MaybeUninit;

use super::{
    Isa, coded, launch,
    memory::ActivationView,
    pack::Packed,
    part::{ACROSS, Codes, Floats, MOST_STREAMED, MatmulBlock, Method, Slabs},
    pool::ThreadPool,
    simd::{Simd, SimdKernel, WIDEST},
    tile::{self, Stored, share},
};
use crate::engine::{
    program::{DECAY_BOUND, Epilogue, Matmul},
    weights::{DType, WeightFormat},
};

/// The rows whose sums are kept at a time.
const MOST_ROWS: usize = 132;

/// Safe to run where `input` has `rows` rows of the weight's depth, and `output` and `gate`, other
/// buffers, have as many of its width. A task writes only the columns of its own panels.
pub(super) struct Multiply<'a> {
    pub op: &'a Matmul,
    pub weight: &'a Packed,
    /// The weight's own part of the arena.
    pub panels: &'a [u8],
    pub input: ActivationView,
    pub output: ActivationView,
    pub gate: Option<ActivationView>,
    pub rows: usize,
    pub tasks: usize,
}

impl<M: Method> SimdKernel for (&Multiply<'_>, M) {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        unsafe { self.0.run::<S>(self.1, task) }
    }
}

impl Multiply<'_> {
    pub fn launch(&self, pool: &mut ThreadPool, isa: Isa) {
        match self.op.weight.format() {
            format if self.rows > MOST_STREAMED => launch(pool, isa, self.tasks, &(self, Slabs(format))),
            WeightFormat::Float(DType::Bf16) => launch(pool, isa, self.tasks, &(self, Floats(tile::Bf16))),
            WeightFormat::Float(DType::F16) => launch(pool, isa, self.tasks, &(self, Floats(tile::F16))),
            WeightFormat::Float(DType::F32) => launch(pool, isa, self.tasks, &(self, Floats(tile::F32))),
            WeightFormat::Int8 => launch(pool, isa, self.tasks, &(self, Codes(coded::Int8))),
            WeightFormat::Nf4 => launch(pool, isa, self.tasks, &(self, Codes(coded::Nf4))),
        }
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, method: impl Method, task: usize) {
        let (count, unit) = (self.weight.blocks * WIDEST / S::LANES, if self.rows == 1 { ACROSS } else { 1 });
        let units = share(count.div_ceil(unit), self.tasks, task);
        let mut sums = MaybeUninit::<[[S; 2]; MOST_ROWS]>::uninit();
        for first_row in (0..self.rows).step_by(MOST_ROWS) {
            let (rows, mut panel) = (MOST_ROWS.min(self.rows - first_row), units.start * unit);
            while panel < count.min(units.end * unit) {
                let across = if panel + unit <= count { unit } else { 1 };
                let part = MatmulBlock::<S> {
                    sums: sums.as_mut_ptr().cast(),
                    rows,
                    across,
                    input: self.input.row(first_row),
                    stride: self.input.stride,
                };
                // SAFETY: the panels and the bias were packed for this lane count, a row of a buffer
                // has room for whole blocks, and each sum is written before it is read.
                unsafe {
                    for at in 0..rows * across {
                        part.sums.add(at).write(match &self.weight.bias {
                            Some(bias) => {
                                tile::F32::load(bias.as_ptr().add((panel + at % across) * 2 * S::LANES).cast())
                            }
                            None => [S::splat(0.0); 2],
                        });
                    }
                    let (weights, depth) =
                        (self.panels.as_ptr().add(panel * self.weight.panel_bytes), self.op.weight.columns());
                    method.apply(part, weights, depth);
                    for row in 0..rows {
                        for own in 0..across {
                            self.finish(*part.sums.add(row * across + own), first_row + row, panel + own);
                        }
                    }
                }
                panel += across;
            }
        }
    }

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
