//! Tests what the wgpu executor asks of its device, and what happens when it loses the device.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use super::support::{
    adapter, assert_agree, config, generate, gpu_context, load, load_tiny, logprobs_request, rwkv_fixture,
};
use crate::{
    engine::{
        Device, Engine, Model, Request, Sampling,
        capacity::Capacity,
        config::Precision,
        gpu::{GpuExecutor, Tuning},
        loaded_executor::LoadedExecutor,
        program::{BufferId, Executor, Logits, OpMeasurement, Selection, Step},
        synthetic::{BF16, Bias, MlpShape, PageLayout, capacity_for, mlp_program, single_token_step},
    },
    error::{ErrorKind, Result},
    mutex::lock,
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
    for (tuning, merge_dispatches) in [(Tuning::for_hardware(&adapter().features()), 1), (Tuning::for_software(), 0)] {
        let requested = Capacity { max_step_tokens: 8, ..Capacity::requested(&model.frontend, &program) };
        let LoadedExecutor { mut executor, capacity, .. } =
            GpuExecutor::new(&gpu_context(), &tuning, &program, requested).unwrap();
        let layout = PageLayout { requests: 8, pages: capacity.pages };

        for (requests, position) in [(1, SHORT_CONTEXT), (8, SHORT_CONTEXT), (1, LONG_CONTEXT), (8, LONG_CONTEXT)] {
            let spans: Vec<_> = (0..requests).map(|request| (request, position..position + 1)).collect();
            let mut step = layout.step(&spans);
            for span in &mut step.spans {
                span.selection = Some(Selection::largest(1));
            }

            // This step encodes the next one, so the second encodes only the one after it.
            executor.run(&step, None).unwrap();
            let before = *lock(&executor.context.call_counts);
            executor.run(&step, None).unwrap();
            let after = *lock(&executor.context.call_counts);

            let per_layer = DISPATCHES_PER_LAYER + if position == LONG_CONTEXT { merge_dispatches } else { 0 };
            // The software tuning fuses no norm in a step of eight. Each layer has two norms, and the head has one.
            let has_own_norms = requests == 8 && !tuning.default_matmuls[3].can_fuse_norm();
            let norms = if has_own_norms { 2 * program.cache_layers() + 1 } else { 0 };
            let dispatches = per_layer * program.cache_layers() + DISPATCHES_AFTER_LAYERS + norms;
            assert_eq!(after.buffers, before.buffers);
            assert_eq!(after.bind_groups, before.bind_groups);
            assert_eq!(after.submits - before.submits, 1);
            assert_eq!(after.dispatches - before.dispatches, dispatches);
            assert_eq!(after.bytes_read - before.bytes_read, BYTES_READ_PER_REQUEST * requests);
        }
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_long_step_takes_several_submits_and_gives_the_same_logits() {
    let program = Arc::new(open_tiny_qwen3().build_program(&()).unwrap());
    let steps = [PageLayout { requests: 1, pages: 8 }.step(&[(0, 0..40)])];
    let run = |submit_flops: f64| {
        let context = gpu_context();
        let tuning = Tuning { submit_flops, ..Tuning::for_software() };
        let loaded = GpuExecutor::new(&context, &tuning, &program, capacity_for(&steps, Precision::Fp32));
        let mut executor = loaded.unwrap().executor;
        let submits_before = lock(&context.call_counts).submits;
        executor.run(&steps[0], None).unwrap();
        let submits = lock(&context.call_counts).submits - submits_before;
        (submits, executor.read_buffer(program.logits, 1).unwrap())
    };
    let (submits, logits) = run(f64::MAX);
    assert_eq!(submits, 1);
    // Each of two layers has four matmuls and attention, and the LM head follows them.
    assert_eq!(run(1.0), (2 * 5 + 1, logits));
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_large_weight_is_uploaded_in_pieces() {
    let program = mlp_program(MlpShape { width: 1024, intermediate: 8, logits: 20_000 }, BF16, Bias::Without);
    let context = gpu_context();
    let capacity = capacity_for(&[single_token_step(1)], Precision::Fp16);
    GpuExecutor::new(&context, &Tuning::for_software(), &Arc::new(program), capacity).unwrap();
    assert_eq!(lock(&context.call_counts).largest_upload_bytes, 16 << 20);
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn common_sampling_settings_read_back_no_whole_row_and_draw_what_the_cpu_draws() {
    const TOKENS: usize = 12;
    // A step reads the best logit, its row's sum and the drawn token, or so many candidates and the sum.
    const BYTES_OF_DRAW: usize = 24;
    const BYTES_OF_TOP_40: usize = 8 * 41;

    let context = gpu_context();
    let model =
        Model::open(&config(&testing::fixture("tiny/qwen3"), &["tokenizer_path=bytes", "precision=fp32"]).0, &());
    let on_wgpu = Engine::start_with(&model.unwrap(), &Device::Gpu(adapter()), &(), |program, capacity| {
        Ok(GpuExecutor::new(&context, &Tuning::for_software(), program, capacity)?.boxed())
    });
    let on_wgpu = on_wgpu.unwrap();
    let on_cpu = load_tiny("qwen3", &["adapter=cpu", "precision=fp32"]);

    let random = || Sampling { temperature: 1.0, seed: 3, ..Sampling::default() };
    for (sampling, step_bytes) in [
        (random(), BYTES_OF_DRAW),
        (Sampling { temperature: 0.6, top_p: Some(0.95), ..random() }, BYTES_OF_DRAW),
        (Sampling { min_p: 0.1, presence_penalty: 1.5, frequency_penalty: 0.3, ..random() }, BYTES_OF_DRAW),
        (Sampling { logit_bias: vec![(9, 4.0), (9, 1.0)], temperature: 1e-30, ..random() }, BYTES_OF_DRAW),
        (Sampling { top_k: Some(40), top_p: Some(0.9), repetition_penalty: Some(1.1), ..random() }, BYTES_OF_TOP_40),
    ] {
        let ids_from = |engine: &Engine| -> Vec<u32> {
            let request =
                Request { sampling: sampling.clone(), min_tokens: TOKENS, ..Request::new(vec![1, 2, 3], TOKENS) };
            generate(engine, [request]).concat().iter().map(|token| token.id).collect()
        };
        let bytes_before = lock(&context.call_counts).bytes_read;
        assert_eq!(ids_from(&on_wgpu), ids_from(&on_cpu), "{sampling:?}");
        assert_eq!(lock(&context.call_counts).bytes_read - bytes_before, TOKENS * step_bytes, "{sampling:?}");
    }
}

/// Destroys its device at the start of a step once `is_lost` is set. Another thread cannot do that, because wgpu panics
/// if a device is destroyed while a step is reading its results.
struct DeviceLosingExecutor {
    inner: GpuExecutor,
    is_lost: Arc<AtomicBool>,
}

impl Executor for DeviceLosingExecutor {
    fn run(&mut self, step: &Step, measurements: Option<&mut [OpMeasurement]>) -> Result<Vec<Logits<'_>>> {
        if self.is_lost.load(Relaxed) {
            self.inner.context.device.destroy();
        }
        self.inner.run(step, measurements)
    }

    fn weight_bytes(&self, op_index: usize) -> u64 {
        self.inner.weight_bytes(op_index)
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> Result<Vec<f32>> {
        self.inner.read_buffer(buffer, rows)
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_lost_device_fails_the_requests_in_flight_and_all_later_ones() {
    let model = open_tiny_qwen3();
    let is_lost = Arc::new(AtomicBool::new(false));
    let engine = Engine::start_with(&model, &Device::Gpu(adapter()), &(), |program, capacity| {
        let LoadedExecutor { executor, capacity, tuning } =
            GpuExecutor::new(&gpu_context(), &Tuning::for_software(), program, capacity)?;
        let executor = DeviceLosingExecutor { inner: executor, is_lost: is_lost.clone() };
        Ok(LoadedExecutor { executor, capacity, tuning }.boxed())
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
    // The down projection reads a 96 by 160 matrix of 2 bytes a value, and its input and output are f32.
    const BYTES_PER_CALL: u64 = 2 * 96 * 160 + 4 * 160 + 4 * 96;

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
