//! Puts a model on a device, and starts the engine's thread.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
    thread,
    time::Instant,
};

use super::{
    Device, DeviceInfo, Engine, EngineFacts, MemoryEstimate, Model, ModelFrontend,
    capacity::Capacity,
    program::{Executor, Op, PAGE, Program},
    scheduler::Scheduler,
    worker::Worker,
};
use crate::{
    error::{Error, Result},
    progress::Progress,
};

impl Engine {
    pub(crate) fn start(model: &Model, device: &Device, progress: &dyn Progress) -> Result<Self> {
        Self::start_with(model, device, progress, |program, capacity| device.load(program, capacity))
    }

    /// `load` gives the executor, and the part of the capacity that it had room for.
    pub(super) fn start_with(
        model: &Model,
        device: &Device,
        progress: &dyn Progress,
        load: impl FnOnce(&Arc<Program>, Capacity) -> Result<(Box<dyn Executor>, Capacity)>,
    ) -> Result<Self> {
        if !model.downloads().is_empty() {
            MemoryEstimate::before_download(model, device, progress)?;
        }
        let (program, started) = (Arc::new(model.program(progress)?), Instant::now());
        let capacity = device.fit(&program, Capacity::wanted(&model.front, &program))?;
        let (name, estimate) = (&model.front.settings.model_path, MemoryEstimate::of(&program, capacity));
        progress.notice(&format!("loading {name} on {}: {estimate}", device.describe()));
        let (executor, capacity) = load(&program, capacity)?;
        let front = settle(model.front.clone(), &program, capacity, device, progress);

        let scheduler = Scheduler::new(capacity, program.initial.len(), front.settings.prefix_cache);
        let (board, jobs) = (Arc::default(), BTreeMap::new());
        let mut worker = Worker { program: program.clone(), executor, scheduler, front: front.clone(), board, jobs };
        // The tuned states follow the model's own in the first slots.
        let mut tuned = 1..;
        let origin =
            |prefix: &Vec<u32>| if prefix.is_empty() { Ok(tuned.next().unwrap_or(0)) } else { worker.prefill(prefix) };
        let origins = front.prefixes.iter().map(origin).collect::<Result<_>>()?;

        let allocated = |ops: std::ops::Range<usize>| ops.map(|op| worker.executor.weight_bytes(op)).sum();
        let DeviceInfo { backend, driver, .. } = device.info();
        let facts = EngineFacts {
            architecture: model.architecture.name(),
            backend,
            driver,
            load_s: started.elapsed().as_secs_f64(),
            weight_bytes: allocated(0..program.ops.len()),
            quantized_layer_bytes: allocated(program.quantized.clone()),
            quantized_layer_f16_bytes: program.ops[program.quantized.clone()].iter().map(bytes_in_f16).sum(),
            cache_bytes: capacity.cache_bytes(&program),
            cache_peak_bytes: 0,
        };
        let ((inbox, commands), board) = (mpsc::channel(), worker.board.clone());
        let thread = thread::Builder::new().name("engine".into()).spawn(move || worker.serve(&commands));
        let thread =
            thread.map_err(|error| Error::unavailable(format!("cannot start the engine's thread: {error}")))?;
        let (device, page_bytes) = (device.describe(), capacity.page_bytes(&program));
        Ok(Self { inbox, thread: Some(thread), next_id: 0.into(), board, front, origins, device, facts, page_bytes })
    }
}

fn bytes_in_f16(op: &Op) -> u64 {
    op.vector_bytes() + if let Op::Matmul(op) = op { (2 * op.weight.rows() * op.weight.columns()) as u64 } else { 0 }
}

/// Fills in the values that the device decided.
fn settle(
    mut front: ModelFrontend,
    program: &Program,
    capacity: Capacity,
    device: &Device,
    progress: &dyn Progress,
) -> ModelFrontend {
    front.settings.threads = if let Device::Cpu { threads } = device { Some(*threads) } else { None };
    if !program.is_recurrent() {
        let pool = (capacity.pages - capacity.pinned) * PAGE;
        if pool < front.limits.context {
            progress.warning(&format!("the device has room for a context of only {pool} tokens"));
            front.limits.context = pool;
        }
        (front.settings.max_context, front.settings.cache_tokens) = (Some(front.limits.context), Some(pool));
    }
    front
}
