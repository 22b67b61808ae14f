//! What the wgpu executor asks of its device, and what happens when it loses it.

use std::sync::Arc;

use super::{Engine, adapter, assert_agree, config, generate, load, probe, programs::step, rwkv_fixture};
use crate::{
    engine::{
        Device, Model,
        capacity::Capacity,
        gpu::{GpuExecutor, Tuning},
        program::Executor,
    },
    error::ErrorKind,
    testing,
};

fn qwen3() -> Model {
    Model::open(&config(&testing::fixture("tiny/qwen3"), &["tokenizer_path=bytes"]).0, &()).unwrap()
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_decode_step_is_one_submit_of_few_dispatches_that_makes_nothing_and_reads_back_bytes() {
    // The head with its norm, and the two passes that pick from it.
    const OUTSIDE_LAYERS: usize = 3;
    let model = qwen3();
    let program = Arc::new(model.program(&()).unwrap());
    for (tuning, split) in [(Tuning::HARDWARE, 1), (Tuning::SOFTWARE, 0)] {
        let (mut executor, capacity) =
            GpuExecutor::new(&adapter(), tuning, &program, Capacity::wanted(&model.front, &program)).unwrap();
        for (requests, position, a_layer) in [(1, 5, 6), (8, 5, 6), (1, 500, 6 + split), (8, 500, 6 + split)] {
            let mut step =
                step(&(0..requests).map(|request| (request, position, 1)).collect::<Vec<_>>(), 8, capacity.pages);
            step.spans.iter_mut().for_each(|span| span.candidates = Some(1));
            let before = executor.context.counters.get();
            executor.run(&step, None).unwrap();
            let after = executor.context.counters.get();
            assert_eq!(
                [after.buffers, after.bind_groups, after.submits],
                [before.buffers, before.bind_groups, before.submits + 1]
            );
            assert_eq!(after.dispatches - before.dispatches, a_layer * program.cache_layers() + OUTSIDE_LAYERS);
            assert_eq!(after.bytes_read - before.bytes_read, 16 * requests);
        }
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_lost_device_fails_the_requests_in_flight_and_all_later_ones() {
    let (mut handle, model) = (None, qwen3());
    let engine = Engine::start_with(&model, &Device::Gpu(adapter()), &(), |program, capacity| {
        let (executor, capacity) = GpuExecutor::new(&adapter(), Tuning::SOFTWARE, program, capacity)?;
        handle = Some(executor.context.device.clone());
        Ok((Box::new(executor), capacity))
    });
    let engine = engine.unwrap();
    let mut running = engine.submit(probe(vec![1], 500)).unwrap();
    assert!(running.next().unwrap().is_ok());
    handle.unwrap().destroy();
    for generation in [running, engine.submit(probe(vec![1], 5)).unwrap()] {
        let error = generation.last().unwrap().unwrap_err();
        assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("failed"), "{error}");
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_profile_has_every_kernel_with_its_bytes() {
    for adapter in ["adapter=cpu", "adapter=wgpu"] {
        let engine = load(&testing::fixture("tiny/qwen3"), &[adapter, "tokenizer_path=bytes", "token_chunk_size=2"]);
        engine.start_profile();
        generate(&engine, [probe(vec![1, 2], 4)]);
        let profile = engine.finish_profile();
        let down = profile.iter().find(|row| (row.phase, row.kernel) == ("decode", "down")).unwrap();
        assert_eq!((down.calls, down.bytes), (3 * 2, 3 * 2 * (2 * 96 * 160 + 2 * 160 + 4 * 96)));
        assert!(profile.len() >= 14 && profile.iter().all(|row| row.gb_per_s > 0.0), "{profile:?}");
    }
}

/// The head of 65,536 ids is one row past the longest axis of a dispatch.
#[test]
#[ignore = "needs a wgpu adapter"]
fn both_executors_agree_on_the_shape_of_rwkv_7_and_on_quantized_weights() {
    for (model, settings) in [
        ("random:rwkv7-0.1b".into(), ["quant=0", "quant_type=int8"]),
        (rwkv_fixture("st"), ["quant=all", "quant_type=nf4"]),
        (testing::fixture("tiny/qwen2"), ["quant=1", "quant_type=int8"]),
    ] {
        let run = |adapter| {
            let engine = load(&model, &[&settings[..], &[adapter, "precision=fp32", "tokenizer_path=bytes"]].concat());
            let last = engine.front.limits.vocabulary as u32 - 1;
            generate(&engine, [super::Request { logprobs: Some(65_536), ..probe((last - 10..=last).collect(), 2) }])
                .remove(0)
        };
        assert_agree(&run("adapter=cpu"), &run("adapter=wgpu"), 0.005);
    }
}
