//! Puts a model on a device, and starts the engine's thread.

use std::{
    ops::Range,
    sync::{Arc, atomic::AtomicU64, mpsc},
    thread,
    time::Instant,
};

use super::{
    capacity::Capacity,
    config::EngineConfig,
    device::Device,
    device_info::DeviceInfo,
    facts::{EngineFacts, MemoryEstimate},
    handle::Engine,
    job_table::JobTable,
    loaded_executor::LoadedExecutor,
    loader::{Model, ModelFrontend},
    model_runner::ModelRunner,
    program::{Executor, Op, PAGE_SIZE, Program},
    scheduler::{CacheOptions, EMPTY_STATE, InitialStateId, Scheduler},
    worker::Worker,
};
use crate::{
    error::{Error, Result},
    progress::Progress,
};

impl Engine {
    /// Downloads the model if necessary, and loads it. This blocks, so call it outside an async runtime.
    pub fn load(config: &EngineConfig, progress: &dyn Progress) -> Result<Self> {
        let model = Model::open(&config.0, progress)?;
        let device = Device::choose(&config.0, progress)?;
        Self::start(&model, &device, progress)
    }

    pub(crate) fn start(model: &Model, device: &Device, progress: &dyn Progress) -> Result<Self> {
        Self::start_with(model, device, progress, |program, capacity| device.load(program, capacity, progress))
    }

    /// Starts an engine on the executor from `create_executor`.
    pub(super) fn start_with(
        model: &Model,
        device: &Device,
        progress: &dyn Progress,
        create_executor: impl FnOnce(&Arc<Program>, Capacity) -> Result<LoadedExecutor>,
    ) -> Result<Self> {
        if !model.pending_downloads().is_empty() {
            MemoryEstimate::before_download(model, device, progress)?;
        }
        let program = Arc::new(model.build_program(progress)?);
        let started = Instant::now();
        let capacity = device.plan_capacity(&model.frontend, &program)?;
        let estimate = MemoryEstimate::new(&program, capacity);
        let model_path = &model.frontend.settings.model_path;
        progress.notice(&format!("loading {model_path} on {}: {estimate}", device.describe()));
        let LoadedExecutor { executor, capacity, tuning } = create_executor(&program, capacity)?;
        let frontend = resolve_device_settings(model.frontend.clone(), &program, capacity, device, progress);

        let cache_options = CacheOptions {
            prefix_cache: frontend.settings.prefix_cache,
            preloaded_states: program.initial_states.len(),
        };
        let mut worker = Worker {
            runner: ModelRunner { program: program.clone(), executor, precision: frontend.settings.precision },
            scheduler: Scheduler::new(capacity, cache_options),
            unit_bytes: capacity.unit_bytes(&program),
            status: Arc::default(),
            jobs: JobTable::new(frontend.clone()),
        };
        let initial_states = prepare_initial_states(&mut worker, &frontend)?;

        let executor = &*worker.runner.executor;
        let DeviceInfo { backend, driver, .. } = device.info();
        let facts = EngineFacts {
            architecture: model.architecture.name(),
            backend,
            driver,
            tuning,
            load_s: started.elapsed().as_secs_f64(),
            weight_bytes: allocated_weight_bytes(executor, 0..program.ops.len()),
            quantized_layer_bytes: allocated_weight_bytes(executor, program.quantized_ops.clone()),
            quantized_layer_f16_bytes: program.ops[program.quantized_ops.clone()].iter().map(f16_weight_bytes).sum(),
            cache_bytes: capacity.cache_bytes(&program),
            cache_peak_bytes: 0,
        };

        let status = worker.status.clone();
        let (commands, receiver) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("engine".into())
            .spawn(move || worker.run(&receiver))
            .map_err(|error| Error::unavailable(format!("cannot start the engine's thread: {error}")))?;
        Ok(Self {
            commands,
            thread: Some(thread),
            next_id: AtomicU64::new(0),
            status,
            frontend,
            initial_states,
            device: device.describe(),
            facts,
        })
    }
}

/// Returns the scheduler's id for each state in the settings. A state that is given as text is computed here.
fn prepare_initial_states(worker: &mut Worker, frontend: &ModelFrontend) -> Result<Vec<InitialStateId>> {
    // Tuned states have no tokens. They are loaded into the first slots, after the empty state.
    let mut next_tuned_state = EMPTY_STATE + 1;
    let mut ids = Vec::new();
    for tokens in &frontend.state_prefixes {
        if tokens.is_empty() {
            ids.push(next_tuned_state);
            next_tuned_state += 1;
        } else {
            ids.push(worker.prefill_initial_state(tokens)?);
        }
    }
    Ok(ids)
}

fn allocated_weight_bytes(executor: &dyn Executor, ops: Range<usize>) -> u64 {
    ops.map(|op| executor.weight_bytes(op)).sum()
}

/// Returns how many bytes an op's weights would take without quantization.
fn f16_weight_bytes(op: &Op) -> u64 {
    let matrix_values: usize = op.matmuls().iter().map(|matmul| matmul.weight.rows() * matmul.weight.columns()).sum();
    op.vector_bytes() + (matrix_values * size_of::<half::f16>()) as u64
}

/// Fills in the settings that depend on the device: the thread count, the context and the size of the cache.
fn resolve_device_settings(
    mut frontend: ModelFrontend,
    program: &Program,
    capacity: Capacity,
    device: &Device,
    progress: &dyn Progress,
) -> ModelFrontend {
    frontend.settings.threads = match device {
        Device::Cpu { threads } => Some(*threads),
        Device::Gpu(_) => None,
    };
    if program.has_kv_cache() {
        let cache_tokens = (capacity.pages - capacity.pinned_pages) * PAGE_SIZE;
        if cache_tokens < frontend.limits.max_context {
            progress.warning(&format!("the device has room for a context of only {cache_tokens} tokens"));
            frontend.limits.max_context = cache_tokens;
        }
        frontend.settings.max_context = Some(frontend.limits.max_context);
        frontend.settings.cache_tokens = Some(cache_tokens);
    }
    frontend
}
