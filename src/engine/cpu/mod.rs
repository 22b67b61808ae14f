//! The CPU executor: the same ops as on wgpu, with SIMD and threads.
#![allow(unsafe_code, reason = "SIMD intrinsics, and tasks that write disjoint parts of one buffer")]

mod attention;
mod cache;
mod coded;
mod matmul;
mod memory;
mod norm;
mod pack;
mod part;
mod pool;
mod recurrent;
mod simd;
mod tile;

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

pub(super) use self::simd::Isa;
use self::{
    attention::Attend,
    cache::{Cache, RopeAndCache},
    matmul::Multiply,
    memory::{ActivationView, Activations},
    norm::Normalize,
    pack::Packed,
    pool::ThreadPool,
    recurrent::{Recurrent, RecurrentState},
    simd::SimdKernel,
};
use super::{
    capacity::{Capacity, too_large},
    config::Precision,
    program::{self, Epilogue, Executor, Logits, Op, Program, Rows, Step},
};
use crate::error::Result;

/// Tasks of a matmul for each thread: enough to even out a thread that is slowed down.
const TASKS_A_THREAD: usize = 8;

pub(super) struct CpuExecutor {
    program: Arc<Program>,
    precision: Precision,
    isa: Isa,
    pool: ThreadPool,
    arena: memmap2::MmapMut,
    /// For each op that is a matmul.
    weights: Vec<Option<Packed>>,
    buffers: Vec<Activations>,
    caches: Vec<Cache>,
    states: Vec<RecurrentState>,
}

impl CpuExecutor {
    pub fn new(program: &Arc<Program>, capacity: Capacity, threads: usize, isa: Isa) -> Result<Self> {
        let no_room = |error: io::Error| too_large(program, "the CPU executor", &error.to_string());
        let (arena, weights) = pack::pack(&program.ops, isa.layout(), no_room)?;
        let buffers = program.buffers.iter().map(|buffer| Activations::new(capacity.rows(buffer.rows), buffer.width));
        let caches = (0..program.cache_layers()).map(|_| Cache::new(capacity.pages, program.heads, capacity.precision));
        let states = program.states.iter().map(|&length| RecurrentState::new(capacity.pages, length));
        let mut states = states.collect::<io::Result<Vec<_>>>().map_err(no_room)?;
        for (slot, tensors) in program.initial.iter().enumerate() {
            tensors.iter().for_each(|(state, values)| states[*state].write(slot, values));
        }
        Ok(Self {
            program: program.clone(),
            precision: capacity.precision,
            isa,
            arena,
            weights,
            buffers: buffers.collect::<io::Result<_>>().map_err(no_room)?,
            caches: caches.collect::<io::Result<_>>().map_err(no_room)?,
            states,
            pool: ThreadPool::new(threads).map_err(no_room)?,
        })
    }
}

/// One row has fewer and longer tasks, as each must get its streams of weights going.
fn tasks(blocks: usize, rows: usize, threads: usize) -> usize {
    if rows == 1 { blocks.div_ceil(2).min(threads * TASKS_A_THREAD / 2) } else { blocks.min(threads * TASKS_A_THREAD) }
}

fn launch(pool: &mut ThreadPool, isa: Isa, tasks: usize, kernel: &(impl SimdKernel + Sync)) {
    // SAFETY: each kernel gets views of distinct buffers, of the widths that its op was built with
    // and with their row counts checked, and the pool runs each task once.
    pool.each(tasks, &|task| unsafe { isa.run(kernel, task) });
}

impl Executor for CpuExecutor {
    fn run(&mut self, step: &Step, mut times: Option<&mut [Duration]>) -> Result<Vec<Logits<'_>>> {
        let Self { ref program, isa, ref mut pool, ref mut buffers, ref mut caches, ref states, .. } = *self;
        for (row, &token) in step.tokens.iter().enumerate() {
            program.embedding.read_row(token as usize, buffers[program.input].row_mut(row))?;
        }
        for &(from, to) in &step.copies {
            caches.iter_mut().for_each(|cache| cache.copy(from, to));
        }
        let slots: Vec<usize> = step.places().map(|(_, slot)| slot).collect();
        let rotations: Vec<f32> =
            step.places().flat_map(|(position, _)| program::rotation(&program.frequencies, position)).collect();
        let attention = if program.heads.kv == 0 { Vec::new() } else { attention::plan(step, program.heads) };
        let (every_row, sampled): (Vec<_>, Vec<_>) = ((0..step.tokens.len()).collect(), step.sampled_rows().collect());
        let rows = |buffer: usize| if program.buffers[buffer].rows == Rows::Tokens { &every_row } else { &sampled };
        let views: Vec<ActivationView> =
            buffers.iter_mut().enumerate().map(|(id, buffer)| buffer.view(rows(id).len())).collect();

        for (index, op) in program.ops.iter().enumerate() {
            let started = times.is_some().then(Instant::now);
            match (op, &self.weights[index]) {
                (Op::Norm(op), _) => {
                    let kernel =
                        Normalize { op, input: views[op.input], output: views[op.output], sources: rows(op.output) };
                    launch(pool, isa, kernel.tasks(), &kernel);
                }
                (Op::Matmul(op), Some(weight)) if !rows(op.output).is_empty() => {
                    let (input, output, tasks) = (
                        views[op.input],
                        views[op.output],
                        tasks(weight.blocks, rows(op.output).len(), pool.threads()),
                    );
                    let gate = if let Epilogue::AddGated(gate) = op.epilogue { Some(views[gate]) } else { None };
                    Multiply {
                        op,
                        weight,
                        panels: &self.arena[weight.place.clone()],
                        input,
                        output,
                        gate,
                        rows: rows(op.output).len(),
                        tasks,
                    }
                    .launch(pool, isa);
                }
                (Op::Matmul(_), _) => continue,
                (Op::Rope(op), _) => {
                    let (qkv, queries, pages) = (views[op.qkv], views[op.queries], caches[op.layer].view());
                    let kernel = RopeAndCache { op, qkv, queries, pages, slots: &slots, rotations: &rotations };
                    launch(pool, isa, kernel.tasks(), &kernel);
                }
                (Op::Attention(op), _) => {
                    let (queries, output, pages) = (views[op.queries], views[op.output], caches[op.layer].view());
                    let window = op.window.unwrap_or(usize::MAX);
                    launch(
                        pool,
                        isa,
                        attention.len(),
                        &Attend { queries, output, pages, window, step, tasks: &attention },
                    );
                }
                (Op::Shift(_) | Op::Average(_) | Op::Delta(_) | Op::Recur(_) | Op::HeadNorm(_), _) => {
                    let kernel =
                        Recurrent { op, views: &views, states, step, rounds: self.precision == Precision::Fp16 };
                    launch(pool, isa, kernel.tasks(), &kernel);
                }
            }
            if let Some((times, started)) = times.as_deref_mut().zip(started) {
                times[index] += started.elapsed();
            }
        }
        Ok((0..sampled.len()).map(|row| Logits::All(self.buffers[self.program.logits].row(row))).collect())
    }

    fn weight_bytes(&self, op: usize) -> u64 {
        self.program.ops[op].vector_bytes() + self.weights[op].as_ref().map_or(0, |packed| packed.place.len() as u64)
    }

    #[cfg(test)]
    fn peek(&mut self, buffer: program::BufferId, rows: usize) -> Vec<f32> {
        (0..rows).flat_map(|row| self.buffers[buffer].row(row)).copied().collect()
    }
}
