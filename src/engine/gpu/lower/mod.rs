//! Chooses the kernels, their constants and their buffers for each op.

mod attention;
mod matmul;
mod recurrent;

use minijinja::context;

pub(super) use self::attention::Splitting;
use super::{
    Tuning,
    kernel::{Binding, DispatchGrid, GpuKernel, shader, value},
    memory::GpuTensor,
    readback::{GROUPS, Readback},
    weights::GpuWeights,
};
use crate::engine::{
    capacity::Capacity,
    program::{BufferId, Norm, Op, Program, Rows},
};

pub(super) struct Lowering<'a> {
    pub program: &'a Program,
    pub tuning: Tuning,
    pub capacity: Capacity,
    pub tensors: &'a [GpuTensor],
    pub weights: &'a [GpuWeights],
    pub pool: &'a [GpuTensor],
    pub splitting: &'a Splitting,
}

/// A float as WGSL reads it back.
fn literal(number: f32) -> String {
    format!("{number:e}")
}

impl<'a> Lowering<'a> {
    /// Those that no step is large enough for are left out, as compiling takes time.
    pub fn kernels(&self, index: usize) -> Vec<GpuKernel<'a>> {
        let mut kernels = match &self.program.ops[index] {
            Op::Norm(op) => vec![self.norm(op, index)],
            Op::Matmul(op) => self.matmul(op, index),
            Op::Rope(op) => vec![self.rope(op, index)],
            Op::Attention(op) => self.attention(op),
            Op::Shift(op) => vec![self.shift(op, index)],
            Op::Average(op) => vec![self.average(op, index)],
            Op::Delta(op) => vec![self.delta(op, index)],
            Op::Recur(op) => vec![self.recur(op, index)],
            Op::HeadNorm(op) => vec![self.head_norm(op, index)],
        };
        kernels.retain(|GpuKernel { grid, .. }| {
            *grid.counts.start() <= self.capacity.rows(grid.rows.unwrap_or(Rows::Tokens))
        });
        kernels
    }

    /// The two passes that pick the largest logits.
    pub fn pick(&self, readback: &'a Readback) -> [GpuKernel<'a>; 2] {
        let pass = |first: bool, input, output| GpuKernel {
            shader: shader!("pick"),
            // A thread goes through its logits again for each candidate that it wins. With fewer threads, 128
            // candidates of a large vocabulary pass the number of iterations at which llvmpipe leaves a loop.
            threads: self.tuning.row_threads.max(64),
            constants: context! { first, groups => GROUPS, width => self.program.buffers[self.program.logits].width },
            bindings: vec![input, Binding::new("output", output, "u32", 0).written()],
            grid: DispatchGrid {
                depth: |shape| shape.candidates.min(1),
                ..DispatchGrid::each(Some(Rows::Sampled), if first { GROUPS } else { 1 })
            },
        };
        [
            pass(true, self.floats("input", self.program.logits), &readback.slices),
            pass(false, Binding::new("input", &readback.slices, "u32", 0), &readback.picked),
        ]
    }

    fn quads(&self, name: &str, buffer: BufferId) -> Binding<'a> {
        Binding::quads(name, &self.tensors[buffer])
    }

    fn floats(&self, name: &str, buffer: BufferId) -> Binding<'a> {
        Binding::floats(name, &self.tensors[buffer])
    }

    /// The vectors of an op, if it has any.
    fn vectors(&self, index: usize, seen_as: fn(&str, &'a GpuTensor) -> Binding<'a>) -> Option<Binding<'a>> {
        self.weights[index].vectors.as_ref().map(|vectors| seen_as("vectors", vectors))
    }

    /// Whether a norm picks out the sampled rows.
    fn picks(&self, op: &Norm) -> bool {
        self.program.buffers[op.input].rows != self.program.buffers[op.output].rows
    }

    /// The op, if it is an RMS norm that only the matmul after it needs. Steps of a few tokens do both at once.
    fn fusable(&self, index: usize) -> Option<&'a Norm> {
        let [Op::Norm(norm), Op::Matmul(matmul), rest @ ..] = &self.program.ops[index..] else { return None };
        let next_use = rest.iter().find(|op| op.buffers().contains(&norm.output));
        let is_spent = next_use.is_none_or(|op| matches!(op, Op::Norm(next) if next.output == norm.output));
        Some(norm).filter(|norm| {
            norm.bias.is_none() && matmul.input == norm.output && matmul.output != norm.input && is_spent
        })
    }

    fn norm(&self, op: &Norm, index: usize) -> GpuKernel<'a> {
        let (rows, fewest) =
            (self.program.buffers[op.output].rows, if self.fusable(index).is_some() { matmul::FEW + 1 } else { 1 });
        GpuKernel {
            shader: shader!("norm"),
            threads: self.tuning.row_threads,
            constants: context! {
                rows => value(&rows), picks => self.picks(op), centres => op.bias.is_some(), width => op.weight.len(),
                epsilon => literal(op.epsilon),
            },
            bindings: [self.quads("input", op.input), self.quads("output", op.output).written()]
                .into_iter()
                .chain(self.vectors(index, Binding::quads))
                .collect(),
            grid: DispatchGrid { counts: fewest..=usize::MAX, ..DispatchGrid::each(Some(rows), 1) },
        }
    }
}
