//! Holds a model's weights, activations and cache in host memory, and launches one kernel for each op of a step.

use std::{io, sync::Arc, time::Instant};

use super::{
    activations::{ActivationView, Activations},
    attention::AttentionKernel,
    attention_partials::{MergeKernel, PartialMemory},
    attention_plan::AttentionPlan,
    experts::{CombineKernel, Routes, ScatterKernel},
    integer_input::IntegerInputMemory,
    kv_cache::KvCache,
    launcher::KernelLauncher,
    matmul::{MatmulKernel, MatmulPart},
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
        program::{BufferId, Executor, Logits, Op, OpMeasurement, PageCopy, Program, Rows, Step},
        weights::RUN_SIZE,
    },
    error::Result,
};

/// Runs a program on the CPU.
pub(in crate::engine) struct CpuExecutor {
    /// The program has passed `Program::validate`.
    program: Arc<Program>,
    precision: Precision,
    matmul_precision: Precision,
    step_validator: StepValidator,
    launcher: KernelLauncher,
    weights: PackedWeights,
    /// The memory of each of the program's buffers.
    buffers: Vec<Activations>,
    /// The KV cache, by layer.
    kv_caches: Vec<KvCache>,
    /// The recurrent state, by tensor.
    states: Vec<RecurrentState>,
    /// There is one for each `InputWidth`.
    integer_inputs: [IntegerInputMemory; 2],
    attention_partials: PartialMemory,
}

impl CpuExecutor {
    /// Validates the program, packs its weights for `isa`, and allocates memory for `capacity`.
    pub fn new(program: &Arc<Program>, capacity: Capacity, threads: usize, isa: Isa) -> Result<Self> {
        program.validate()?;
        let out_of_memory = |error: io::Error| model_too_large(program, "the CPU executor", &error.to_string());

        let weights = PackedWeights::new(&program.ops, isa.lanes(), out_of_memory)?;
        let states = allocate_states(program, capacity).map_err(out_of_memory)?;
        let buffers = program.buffers.iter().map(|buffer| Activations::new(capacity.rows(buffer.rows), buffer.width));
        let kv_caches =
            (0..program.cache_layers()).map(|_| KvCache::new(capacity.pages, program.heads, capacity.precision));
        let buffer_runs =
            program.buffers.iter().map(|buffer| capacity.rows(buffer.rows) * buffer.width.div_ceil(RUN_SIZE));
        let most_runs = buffer_runs.max().unwrap_or(0);
        let integer_input = || IntegerInputMemory::new(most_runs).map_err(out_of_memory);

        Ok(Self {
            program: program.clone(),
            precision: capacity.precision,
            matmul_precision: capacity.precision,
            step_validator: StepValidator::new(program, capacity),
            weights,
            buffers: buffers.collect::<io::Result<_>>().map_err(out_of_memory)?,
            kv_caches: kv_caches.collect::<io::Result<_>>().map_err(out_of_memory)?,
            states,
            integer_inputs: [integer_input()?, integer_input()?],
            attention_partials: PartialMemory::new(1, program.heads.size).map_err(out_of_memory)?,
            launcher: KernelLauncher::new(threads, isa).map_err(out_of_memory)?,
        })
    }

    /// Makes all matmuls compute in f32, as a reference for other kernels must.
    pub fn with_exact_matmuls(self) -> Self {
        Self { matmul_precision: Precision::Fp32, ..self }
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
    /// The step has passed `self.step_validator`, and the tables are those of the step.
    unsafe fn run_ops(&mut self, step: &Step, tables: &StepTables, mut measurements: Option<&mut [OpMeasurement]>) {
        let Self {
            program,
            precision,
            launcher,
            weights,
            buffers,
            kv_caches,
            states,
            integer_inputs,
            matmul_precision,
            attention_partials,
            ..
        } = self;
        let row_count = |buffer: BufferId| step.row_count(program.buffers[buffer].rows);
        let views: Vec<ActivationView> =
            buffers.iter_mut().enumerate().map(|(id, buffer)| buffer.view(row_count(id))).collect();
        let matmuls = MatmulKernel { weights, views: &views, program, precision: *matmul_precision };
        let mut routes = Routes::default();

        for (index, op) in program.ops.iter().enumerate() {
            let started = measurements.is_some().then(Instant::now);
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
                        let part = |matrix| MatmulPart { op, matrix, rows: 0..row_count(op.output) };
                        let parts: &Vec<_> = &weights.matrices(index).iter().map(part).collect();
                        matmuls.launch(parts, launcher, integer_inputs);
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
                    Op::Attention(op) => {
                        let plan = tables.attention_plan(op.window);
                        let partials = attention_partials.view();
                        let cache = kv_caches[op.layer].view();
                        let output = views[op.output];
                        launcher.launch(&AttentionKernel {
                            queries: views[op.queries],
                            output,
                            cache,
                            step,
                            plan,
                            partials,
                        });
                        launcher.launch(&MergeKernel { merges: &plan.merges, partials, output });
                    }
                    Op::Route(op) => {
                        let routing = program.routing().expect("a valid program with this op has routed rows");
                        let logits =
                            (0..step.tokens.len()).map(|row| views[op.logits].slice(row, &(0..routing.experts)));
                        routes = Routes::new(logits, routing, op.softmax);
                        let routes = &routes;
                        launcher.launch(&ScatterKernel { routes, input: views[op.input], output: views[op.output] });
                    }
                    Op::ExpertMatmul(op) => {
                        let matrices = weights.matrices(index);
                        let part =
                            |(expert, rows)| MatmulPart { op: &op.experts[expert], matrix: &matrices[expert], rows };
                        let parts: &Vec<_> = &routes.chosen_experts().map(part).collect();
                        matmuls.launch(parts, launcher, integer_inputs);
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
            let tasks = Some(launcher.take_task_count());
            if let (Some(measurements), Some(started)) = (measurements.as_deref_mut(), started) {
                measurements[index] = OpMeasurement { time: started.elapsed(), tasks };
            }
        }
    }
}

impl Executor for CpuExecutor {
    fn run(&mut self, step: &Step, measurements: Option<&mut [OpMeasurement]>) -> Result<Vec<Logits<'_>>> {
        self.step_validator.validate(step)?;
        self.load_embeddings(&step.tokens)?;
        self.copy_pages(step);
        let tables = StepTables::new(&self.program, step, self.launcher.threads());
        for plan in &tables.attention_plans {
            let reserved = self.attention_partials.reserve(plan.partial_count);
            reserved.map_err(|error| model_too_large(&self.program, "the CPU executor", &error.to_string()))?;
        }
        // SAFETY: the step was validated above.
        unsafe { self.run_ops(step, &tables, measurements) };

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
    /// There is a plan for each size of window.
    attention_plans: Vec<AttentionPlan>,
}

impl StepTables {
    fn new(program: &Program, step: &Step, threads: usize) -> Self {
        let mut windows = Vec::new();
        for op in &program.ops {
            if let Op::Attention(op) = op
                && !windows.contains(&op.window)
            {
                windows.push(op.window);
            }
        }
        let plan =
            |window: Option<usize>| AttentionPlan::new(step, program.heads, window.unwrap_or(usize::MAX), threads);
        Self {
            token_rows: (0..step.tokens.len()).collect(),
            sampled_rows: step.sampled_rows().collect(),
            cache_slots: step.token_locations().map(|token| token.cache_slot).collect(),
            rotations: step.token_locations().flat_map(|token| program.rope_rotation(token.position)).collect(),
            attention_plans: windows.into_iter().map(plan).collect(),
        }
    }

    fn attention_plan(&self, window: Option<usize>) -> &AttentionPlan {
        let plan = self.attention_plans.iter().find(|plan| plan.window == window.unwrap_or(usize::MAX));
        plan.expect("every window of the program has a plan")
    }
}
