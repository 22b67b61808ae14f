//! Tests what the wgpu executor asks of its device, and what happens when it loses the device.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{
    programs::PageLayout,
    support::{adapter, assert_agree, config, generate, load, logprobs_request, rwkv_fixture},
};
use crate::{
    engine::{
        Device, Engine, Model, Request,
        capacity::Capacity,
        gpu::{GpuExecutor, Tuning},
        loaded_executor::LoadedExecutor,
        program::{BufferId, Executor, Logits, Step},
    },
    error::{ErrorKind, Result},
    testing,
};

fn open_tiny_qwen3() -> Model {
    Model::open(&config(&testing::fixture("tiny/qwen3"), &["tokenizer_path=bytes"]).0, &()).unwrap()
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_decode_step_is_one_submit_of_few_dispatches_that_allocates_nothing_and_reads_back_few_bytes() {
    const DISPATCHES_PER_LAYER: usize = 6;
    // These are the LM head with its fused norm, and the two top-k passes.
    const DISPATCHES_AFTER_LAYERS: usize = 3;
    const BYTES_READ_PER_REQUEST: usize = 16;
    const SHORT_CONTEXT: usize = 5;
    const LONG_CONTEXT: usize = 500;

    let model = open_tiny_qwen3();
    let program = Arc::new(model.build_program(&()).unwrap());
    // The hardware tuning splits the attention over a long context, which takes one more dispatch to merge.
    for (tuning, merge_dispatches) in [(Tuning::HARDWARE, 1), (Tuning::SOFTWARE, 0)] {
        let requested = Capacity::requested(&model.frontend, &program);
        let LoadedExecutor { mut executor, capacity } =
            GpuExecutor::new(&adapter(), tuning, &program, requested).unwrap();
        let layout = PageLayout { requests: 8, pages: capacity.pages };

        for (requests, position) in [(1, SHORT_CONTEXT), (8, SHORT_CONTEXT), (1, LONG_CONTEXT), (8, LONG_CONTEXT)] {
            let spans: Vec<_> = (0..requests).map(|request| (request, position..position + 1)).collect();
            let mut step = layout.step(&spans);
            for span in &mut step.spans {
                span.top_k = Some(1);
            }

            let before = executor.context.call_counts.get();
            executor.run(&step, None).unwrap();
            let after = executor.context.call_counts.get();

            let per_layer = DISPATCHES_PER_LAYER + if position == LONG_CONTEXT { merge_dispatches } else { 0 };
            let dispatches = per_layer * program.cache_layers() + DISPATCHES_AFTER_LAYERS;
            assert_eq!(after.buffers, before.buffers);
            assert_eq!(after.bind_groups, before.bind_groups);
            assert_eq!(after.submits - before.submits, 1);
            assert_eq!(after.dispatches - before.dispatches, dispatches);
            assert_eq!(after.bytes_read - before.bytes_read, BYTES_READ_PER_REQUEST * requests);
        }
    }
}

/// Destroys its device at the start of a step once `is_lost` is set. Another thread cannot do that, because wgpu panics
/// if a device is destroyed while a step is reading its results.
struct DeviceLosingExecutor {
    inner: GpuExecutor,
    is_lost: Arc<AtomicBool>,
}

impl Executor for DeviceLosingExecutor {
    fn run(&mut self, step: &Step, op_times: Option<&mut [Duration]>) -> Result<Vec<Logits<'_>>> {
        if self.is_lost.load(Relaxed) {
            self.inner.context.device.destroy();
        }
        self.inner.run(step, op_times)
    }

    fn weight_bytes(&self, op_index: usize) -> u64 {
        self.inner.weight_bytes(op_index)
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> Vec<f32> {
        self.inner.read_buffer(buffer, rows)
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_lost_device_fails_the_requests_in_flight_and_all_later_ones() {
    let model = open_tiny_qwen3();
    let is_lost = Arc::new(AtomicBool::new(false));
    let engine = Engine::start_with(&model, &Device::Gpu(adapter()), &(), |program, capacity| {
        let LoadedExecutor { executor, capacity } = GpuExecutor::new(&adapter(), Tuning::SOFTWARE, program, capacity)?;
        let executor = DeviceLosingExecutor { inner: executor, is_lost: is_lost.clone() };
        Ok(LoadedExecutor { executor, capacity }.boxed())
    });
    let engine = engine.unwrap();

    let mut in_flight = engine.submit(logprobs_request(vec![1], 500)).unwrap();
    assert!(in_flight.next().unwrap().is_ok());
    is_lost.store(true, Relaxed);
    let submitted_later = engine.submit(logprobs_request(vec![1], 5)).unwrap();

    for generation in [in_flight, submitted_later] {
        let error = generation.last().unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        assert!(error.to_string().contains("failed"), "{error}");
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_profile_has_every_kernel_with_its_bytes() {
    // The model has two layers, and the three tokens after the first take a decode step each.
    const DOWN_CALLS: u64 = 3 * 2;
    // The down projection reads a 96 by 160 matrix and an input of 2 bytes a value, and writes an f32 output.
    const BYTES_PER_CALL: u64 = 2 * 96 * 160 + 2 * 160 + 4 * 96;

    for adapter in ["adapter=cpu", "adapter=wgpu"] {
        let engine = load(&testing::fixture("tiny/qwen3"), &[adapter, "tokenizer_path=bytes", "token_chunk_size=2"]);
        engine.start_profile();
        generate(&engine, [logprobs_request(vec![1, 2], 4)]);
        let profile = engine.finish_profile();

        let down = profile.iter().find(|row| row.phase == "decode" && row.kernel == "down").unwrap();
        assert_eq!(down.calls, DOWN_CALLS);
        assert_eq!(down.bytes, DOWN_CALLS * BYTES_PER_CALL);
        assert!(profile.len() >= 14, "{profile:?}");
        assert!(profile.iter().all(|row| row.gb_per_s > 0.0), "{profile:?}");
    }
}

/// RWKV-7's LM head has 65,536 rows, which is one more than the longest axis of a dispatch.
#[test]
#[ignore = "needs a wgpu adapter"]
fn both_executors_agree_on_the_shape_of_rwkv_7_and_on_quantized_weights() {
    for (model, [quant, quant_type]) in [
        ("random:rwkv7-0.1b".into(), ["quant=0", "quant_type=int8"]),
        (rwkv_fixture("st"), ["quant=all", "quant_type=nf4"]),
        (testing::fixture("tiny/qwen2"), ["quant=1", "quant_type=int8"]),
    ] {
        let generate_on = |adapter| {
            let engine = load(&model, &[quant, quant_type, adapter, "precision=fp32", "tokenizer_path=bytes"]);
            let last_id = engine.frontend.limits.vocab_size as u32 - 1;
            let prompt = (last_id - 10..=last_id).collect();
            let request = Request { logprobs: Some(65_536), ..logprobs_request(prompt, 2) };
            generate(&engine, [request]).remove(0)
        };
        assert_agree(&generate_on("adapter=cpu"), &generate_on("adapter=wgpu"), 0.005);
    }
}
