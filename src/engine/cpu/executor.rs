//! Holds a model's weights, activations and cache in host memory, and launches one kernel for each op of a step.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    activations::{ActivationView, Activations},
    attention::{self, AttentionKernel, AttentionTask},
    experts::{CombineKernel, Routes, ScatterKernel},
    kv_cache::KvCache,
    launcher::KernelLauncher,
    matmul::MatmulKernel,
    norm::{AddNormKernel, NormKernel},
    pack::PackedWeights,
    recurrent::{
        CausalConvKernel, DeltaTermsKernel, GatedDeltaKernel, HeadNormKernel, MatrixWkvKernel, RecurrentState,
        TokenShiftKernel, Wkv4Kernel,
    },
    rope::RopeKernel,
    simd::Isa,
    validate_step::StepValidator,
};
use crate::{
    engine::{
        capacity::{Capacity, model_too_large},
        config::Precision,
        program::{BufferId, Executor, Logits, Op, PageCopy, Program, Rows, Step},
    },
    error::Result,
};

/// Runs a program on the CPU.
pub(in crate::engine) struct CpuExecutor {
    /// The program has passed `Program::validate`.
    program: Arc<Program>,
    precision: Precision,
    step_validator: StepValidator,
    launcher: KernelLauncher,
    weights: PackedWeights,
    /// The memory of each of the program's buffers.
    buffers: Vec<Activations>,
    /// The KV cache, by layer.
    kv_caches: Vec<KvCache>,
    /// The recurrent state, by tensor.
    states: Vec<RecurrentState>,
}

impl CpuExecutor {
    /// Validates the program, packs its weights for `isa`, and allocates memory for `capacity`.
    pub fn new(program: &Arc<Program>, capacity: Capacity, threads: usize, isa: Isa) -> Result<Self> {
        program.validate()?;
        let out_of_memory = |error: io::Error| model_too_large(program, "the CPU executor", &error.to_string());

        let weights = PackedWeights::new(&program.ops, isa.layout(), out_of_memory)?;
        let states = allocate_states(program, capacity).map_err(out_of_memory)?;
        let buffers = program.buffers.iter().map(|buffer| Activations::new(capacity.rows(buffer.rows), buffer.width));
        let kv_caches =
            (0..program.cache_layers()).map(|_| KvCache::new(capacity.pages, program.heads, capacity.precision));

        Ok(Self {
            program: program.clone(),
            precision: capacity.precision,
            step_validator: StepValidator::new(program, capacity),
            weights,
            buffers: buffers.collect::<io::Result<_>>().map_err(out_of_memory)?,
            kv_caches: kv_caches.collect::<io::Result<_>>().map_err(out_of_memory)?,
            states,
            launcher: KernelLauncher::new(threads, isa).map_err(out_of_memory)?,
        })
    }

    fn load_embeddings(&mut self, tokens: &[u32]) -> Result<()> {
        let input = &mut self.buffers[self.program.input];
        for (row, &token) in tokens.iter().enumerate() {
            self.program.read_embedding(token, input.row_mut(row))?;
        }
        Ok(())
    }

    fn copy_pages(&mut self, step: &Step) {
        for &PageCopy { from, to } in &step.page_copies {
            for cache in &mut self.kv_caches {
                cache.copy_page(from, to);
            }
        }
    }

    /// Launches the kernel of each op in turn.
    ///
    /// # Safety
    /// The step has passed `self.step_validator`.
    unsafe fn run_ops(&mut self, step: &Step, mut op_times: Option<&mut [Duration]>) {
        let Self { program, precision, launcher, weights, buffers, kv_caches, states, .. } = self;
        let tables = StepTables::new(program, step);
        let row_count = |buffer: BufferId| step.row_count(program.buffers[buffer].rows);
        let views: Vec<ActivationView> =
            buffers.iter_mut().enumerate().map(|(id, buffer)| buffer.view(row_count(id))).collect();
        let mut routes = Routes::default();

        for (index, op) in program.ops.iter().enumerate() {
            let started = op_times.is_some().then(Instant::now);
            // SAFETY: each kernel requires a valid program and a valid step, and the views, cache, state and weight
            // that its op names. `new` has validated the program, and the caller the step. No other kernel runs
            // meanwhile, as a launch returns only when all of its tasks have.
            unsafe {
                match op {
                    Op::Norm(op) => launcher.launch(&NormKernel {
                        op,
                        input: views[op.input],
                        output: views[op.output],
                        input_rows: match program.buffers[op.output].rows {
                            Rows::Sampled => &tables.sampled_rows,
                            _ => &tables.token_rows,
                        },
                    }),
                    Op::AddNorm(op) => launcher.launch(&AddNormKernel {
                        op,
                        input: views[op.input],
                        output: views[op.output],
                        rows: step.tokens.len(),
                    }),
                    Op::Matmul(op) if row_count(op.output) == 0 => continue,
                    Op::Matmul(op) => {
                        for matrix in weights.matrices(index) {
                            let rows = 0..row_count(op.output);
                            MatmulKernel::new(op, weights, matrix, &views, rows, launcher.threads()).launch(launcher);
                        }
                    }
                    Op::Rope(op) => launcher.launch(&RopeKernel {
                        op,
                        qkv: views[op.qkv],
                        queries: views[op.queries],
                        cache: kv_caches[op.layer].view(),
                        cache_slots: &tables.cache_slots,
                        rotations: &tables.rotations,
                        rotation_length: program.rope_rotation_length(),
                    }),
                    Op::Attention(op) => launcher.launch(&AttentionKernel {
                        queries: views[op.queries],
                        output: views[op.output],
                        cache: kv_caches[op.layer].view(),
                        window: op.window.unwrap_or(usize::MAX),
                        step,
                        tasks: &tables.attention_tasks,
                    }),
                    Op::Route(op) => {
                        let routing = program.routing().expect("a valid program with this op has routed rows");
                        let logits =
                            (0..step.tokens.len()).map(|row| views[op.logits].slice(row, &(0..routing.experts)));
                        routes = Routes::new(logits, routing, op.softmax);
                        let routes = &routes;
                        launcher.launch(&ScatterKernel { routes, input: views[op.input], output: views[op.output] });
                    }
                    Op::ExpertMatmul(op) => {
                        for (expert, rows) in routes.chosen_experts() {
                            let op = &op.experts[expert];
                            let matrix = &weights.matrices(index)[expert];
                            MatmulKernel::new(op, weights, matrix, &views, rows, launcher.threads()).launch(launcher);
                        }
                    }
                    Op::Combine(op) => {
                        let routes = &routes;
                        launcher.launch(&CombineKernel { routes, input: views[op.input], output: views[op.output] });
                    }
                    Op::TokenShift(op) => {
                        let state = states[op.state].view();
                        launcher.launch(&TokenShiftKernel { op, views: &views, state, step, precision: *precision });
                    }
                    Op::Wkv4(op) => {
                        launcher.launch(&Wkv4Kernel { op, views: &views, state: states[op.state].view(), step });
                    }
                    Op::DeltaTerms(op) => launcher.launch(&DeltaTermsKernel { op, views: &views, step }),
                    Op::MatrixWkv(op) => {
                        launcher.launch(&MatrixWkvKernel { op, views: &views, state: states[op.state].view(), step });
                    }
                    Op::HeadNorm(op) => launcher.launch(&HeadNormKernel { op, views: &views, step }),
                    Op::CausalConv(op) => {
                        launcher.launch(&CausalConvKernel { op, views: &views, state: states[op.state].view(), step });
                    }
                    Op::GatedDelta(op) => {
                        launcher.launch(&GatedDeltaKernel { op, views: &views, state: states[op.state].view(), step });
                    }
                }
            }
            if let (Some(op_times), Some(started)) = (op_times.as_deref_mut(), started) {
                op_times[index] += started.elapsed();
            }
        }
    }
}

impl Executor for CpuExecutor {
    fn run(&mut self, step: &Step, op_times: Option<&mut [Duration]>) -> Result<Vec<Logits<'_>>> {
        self.step_validator.validate(step)?;
        self.load_embeddings(&step.tokens)?;
        self.copy_pages(step);
        // SAFETY: the step was validated above.
        unsafe { self.run_ops(step, op_times) };

        let logits = &self.buffers[self.program.logits];
        Ok((0..step.row_count(Rows::Sampled)).map(|row| Logits::All(logits.row(row))).collect())
    }

    fn weight_bytes(&self, op_index: usize) -> u64 {
        self.program.ops[op_index].vector_bytes() + self.weights.matrix_bytes(op_index) as u64
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> Result<Vec<f32>> {
        Ok((0..rows).flat_map(|row| self.buffers[buffer].row(row)).copied().collect())
    }
}

/// Allocates each state tensor for every slot, and fills the first slots with the program's initial states.
fn allocate_states(program: &Program, capacity: Capacity) -> io::Result<Vec<RecurrentState>> {
    let states = program.state_lengths.iter().map(|&length| RecurrentState::new(capacity.slots, length));
    let mut states = states.collect::<io::Result<Vec<_>>>()?;
    for (slot, tensors) in program.initial_states.iter().enumerate() {
        for (state, values) in tensors {
            states[*state].write(slot, values);
        }
    }
    Ok(states)
}

/// The tables that are derived from a step once, and then serve every layer.
struct StepTables {
    /// The index of every token.
    token_rows: Vec<usize>,
    /// The indices of the tokens whose logits are wanted.
    sampled_rows: Vec<usize>,
    /// Each token's slot in the KV cache.
    cache_slots: Vec<usize>,
    /// RoPE's cosines and sines: `[token, table, head size]`.
    rotations: Vec<f32>,
    attention_tasks: Vec<AttentionTask>,
}

impl StepTables {
    fn new(program: &Program, step: &Step) -> Self {
        let has_attention = program.heads.kv > 0;
        Self {
            token_rows: (0..step.tokens.len()).collect(),
            sampled_rows: step.sampled_rows().collect(),
            cache_slots: step.token_locations().map(|token| token.cache_slot).collect(),
            rotations: step.token_locations().flat_map(|token| program.rope_rotation(token.position)).collect(),
            attention_tasks: if has_attention { attention::plan_tasks(step, program.heads) } else { Vec::new() },
        }
    }
}
