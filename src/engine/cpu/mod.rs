//! The CPU executor: the same ops as on wgpu, with SIMD and threads.
#![allow(unsafe_code, reason = "SIMD intrinsics, and tasks that write disjoint parts of one buffer")]

mod attention;
mod cache;
mod matmul;
mod memory;
mod norm;
mod pool;
mod simd;
mod tile;

use std::io;

pub(super) use self::simd::Isa;
use self::{
    attention::Attend,
    cache::{Cache, RopeAndCache},
    matmul::{Multiply, Packed},
    memory::Activations,
    norm::Normalize,
    pool::Pool,
    simd::Kernel,
};
use super::{
    capacity::{Capacity, too_large},
    program::{self, Buffer, BufferId, Executor, Heads, Op, Program, Rows, Step},
    weights::Matrix,
};
use crate::error::Result;

/// Tasks of a matmul for each thread: enough to even out a thread that is slowed down.
const TASKS_A_THREAD: usize = 8;

pub(super) struct CpuExecutor {
    isa: Isa,
    pool: Pool,
    ops: Vec<CpuOp>,
    shapes: Vec<Buffer>,
    buffers: Vec<Activations>,
    caches: Vec<Cache>,
    embedding: Matrix,
    input: BufferId,
    output: BufferId,
    heads: Heads,
    frequencies: Vec<f32>,
    logits: Vec<f32>,
}

/// An [`Op`], with its weights packed.
enum CpuOp {
    RmsNorm { input: BufferId, output: BufferId, weight: Vec<f32>, epsilon: f32 },
    Matmul { input: BufferId, output: BufferId, weight: Packed },
    RopeAndCache { qkv: BufferId, layer: usize },
    Attention { qkv: BufferId, output: BufferId, layer: usize },
}

impl CpuExecutor {
    pub fn new(program: &Program, capacity: Capacity, threads: usize, isa: Isa) -> Result<Self> {
        Self::allocate(program, capacity, threads, isa)
            .map_err(|error| too_large(program, "the CPU executor", &error.to_string()))
    }

    fn allocate(program: &Program, capacity: Capacity, threads: usize, isa: Isa) -> io::Result<Self> {
        let ops = program.ops.iter().map(|op| {
            Ok(match *op {
                Op::RmsNorm { input, output, ref weight, epsilon } => {
                    CpuOp::RmsNorm { input, output, weight: weight.clone(), epsilon }
                }
                Op::Matmul(ref op) => {
                    CpuOp::Matmul { input: op.input, output: op.output, weight: Packed::new(op, isa.lanes())? }
                }
                Op::RopeAndCache { qkv, layer } => CpuOp::RopeAndCache { qkv, layer },
                Op::Attention { qkv, output, layer } => CpuOp::Attention { qkv, output, layer },
            })
        });
        let buffers = program.buffers.iter().map(|buffer| Activations::new(capacity.rows(buffer.rows), buffer.width));
        let caches = (0..program.cache_layers()).map(|_| Cache::new(capacity.pages, program.heads, capacity.precision));
        Ok(Self {
            isa,
            ops: ops.collect::<io::Result<_>>()?,
            shapes: program.buffers.clone(),
            buffers: buffers.collect::<io::Result<_>>()?,
            caches: caches.collect::<io::Result<_>>()?,
            embedding: program.embedding.clone(),
            input: program.input,
            output: program.logits,
            heads: program.heads,
            frequencies: program.frequencies.clone(),
            logits: Vec::new(),
            pool: Pool::new(threads)?,
        })
    }
}

fn launch(pool: &mut Pool, isa: Isa, tasks: usize, kernel: &(impl Kernel + Sync)) {
    // SAFETY: each kernel gets views of distinct buffers, of the widths that its op was built with
    // and with their row counts checked, and the pool runs each task once.
    pool.each(tasks, &|task| unsafe { isa.run(kernel, task) });
}

impl Executor for CpuExecutor {
    fn run(&mut self, step: &Step) -> Result<&[f32]> {
        let Self { isa, pool, buffers, shapes, caches, .. } = self;
        for (row, &token) in step.tokens.iter().enumerate() {
            self.embedding.read_row(token as usize, buffers[self.input].row_mut(row));
        }
        let slots: Vec<usize> = step.places().map(|(_, slot)| slot).collect();
        let rotations: Vec<f32> =
            step.places().flat_map(|(position, _)| program::rotation(&self.frequencies, position)).collect();
        let attention = attention::plan(step, self.heads);
        let (every_row, sampled): (Vec<_>, Vec<_>) = ((0..slots.len()).collect(), step.sampled_rows().collect());
        let rows = |buffer: BufferId| if shapes[buffer].rows == Rows::Tokens { &every_row } else { &sampled };
        let mut view = |buffer: BufferId| buffers[buffer].view(rows(buffer).len());

        for op in &self.ops {
            match *op {
                CpuOp::RmsNorm { input, output, ref weight, epsilon } => {
                    let kernel =
                        Normalize { input: view(input), output: view(output), sources: rows(output), weight, epsilon };
                    launch(pool, *isa, kernel.tasks(), &kernel);
                }
                CpuOp::Matmul { output, .. } if rows(output).is_empty() => {}
                CpuOp::Matmul { input, output, ref weight } => {
                    let tasks = weight.blocks.min(pool.threads() * TASKS_A_THREAD);
                    launch(
                        pool,
                        *isa,
                        tasks,
                        &Multiply { weight, input: view(input), output: view(output), rows: rows(output).len(), tasks },
                    );
                }
                CpuOp::RopeAndCache { qkv, layer } => {
                    let kernel = RopeAndCache {
                        qkv: view(qkv),
                        pages: caches[layer].view(),
                        slots: &slots,
                        rotations: &rotations,
                    };
                    launch(pool, *isa, kernel.tasks(), &kernel);
                }
                CpuOp::Attention { qkv, output, layer } => {
                    let kernel = Attend {
                        qkv: view(qkv),
                        output: view(output),
                        pages: caches[layer].view(),
                        step,
                        tasks: &attention,
                    };
                    launch(pool, *isa, attention.len(), &kernel);
                }
            }
        }
        self.logits.clear();
        (0..sampled.len()).for_each(|row| self.logits.extend_from_slice(buffers[self.output].row(row)));
        Ok(&self.logits)
    }

    #[cfg(test)]
    fn peek(&mut self, buffer: BufferId, rows: usize) -> Vec<f32> {
        (0..rows).flat_map(|row| self.buffers[buffer].row(row)).copied().collect()
    }
}
