//! Tests the errors of SmolLM2 under the kernels whose arithmetic is narrower than f32, which only a tuning chooses.

use super::{
    reference::{FP16, ReferenceCase, continuation_errors, fixture_cases, mean},
    support::{adapter, config, gpu_context},
};
use crate::{
    engine::{
        Device, Engine, Model,
        gpu::{GpuExecutor, Tuning, matmul_candidates},
    },
    testing,
};

/// This is the bound on the mean error of Int8 weights under any kernel.
const INT8_MEAN_ERROR: f32 = 0.05;

/// Returns the errors of the reference continuations, with one kernel for every matmul.
fn errors_under(kernel_name: &str, quant: &str) -> Vec<f32> {
    let context = gpu_context();
    let kernel = matmul_candidates(&context.features).into_iter().find(|kernel| kernel.to_string() == kernel_name);
    let tuning = Tuning::default_for(&context.features).with_matmul_kernel(kernel.expect("the adapter has the kernel"));
    let settings = config(testing::SMOLLM2, &[quant, "max_context=1024", "max_batch=64", "cache_tokens=4096"]).0;
    let model = Model::open(&settings, &()).unwrap();
    let engine = Engine::start_with(&model, &Device::Gpu(adapter()), &(), |program, capacity| {
        Ok(GpuExecutor::new(&context, &tuning, program, capacity)?.boxed())
    });
    let errors = continuation_errors(&engine.unwrap(), &fixture_cases("smollm2", ReferenceCase::has_no_lora));
    let largest = errors.iter().copied().fold(0.0, f32::max);
    println!("{kernel_name}, {quant}: mean error {}, largest {largest}", mean(&errors));
    errors
}

#[test]
#[ignore = "by hand: minutes on a software adapter"]
fn by_hand_smollm2_is_within_its_tolerance_with_f16_products() {
    assert!(errors_under("tiled-f16 128x64", "quant=0").iter().all(|&error| error <= FP16.tolerance));
}

#[test]
#[ignore = "by hand: minutes on a software adapter, and needs matrix units"]
fn by_hand_smollm2_is_within_its_tolerance_on_the_cooperative_kernel() {
    assert!(errors_under("cooperative 64x64", "quant=0").iter().all(|&error| error <= FP16.tolerance));
}

#[test]
#[ignore = "by hand: minutes on a software adapter"]
fn by_hand_quantized_smollm2_is_within_its_tolerance_with_8_bit_inputs() {
    assert!(mean(&errors_under("integer 8/32", "quant=all")) <= INT8_MEAN_ERROR);
}
