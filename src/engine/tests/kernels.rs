//! Every kernel of both executors against plain arithmetic, on random programs.

use std::sync::Arc;

use super::{
    plain::Plain,
    programs::{F32, VOCABULARY, attention, counts, mlp, recurrent_step, rwkv, step},
};
use crate::engine::{
    architectures::rwkv::Version,
    capacity::Capacity,
    config::Precision,
    cpu::{CpuExecutor, Isa},
    gpu::{GpuExecutor, Tuning},
    program::{Executor, Logits, Op, PAGE, Program, Step},
    weights::{DType, WeightFormat},
};

const BF16: WeightFormat = WeightFormat::Float(DType::Bf16);
const F16: WeightFormat = WeightFormat::Float(DType::F16);

type Maker = Box<dyn Fn(&Arc<Program>, Capacity) -> Box<dyn Executor>>;

fn cpus() -> Vec<(String, Maker)> {
    let maker = |isa| -> Maker {
        Box::new(move |program, capacity| Box::new(CpuExecutor::new(program, capacity, 3, isa).unwrap()))
    };
    Isa::available().into_iter().map(|isa| (isa.name().into(), maker(isa))).collect()
}

/// Both rows of the table, on whichever adapter there is. The third is for the kernels that sum across threads.
fn gpus() -> Vec<(String, Maker)> {
    assert!(super::adapter().has_subgroups(), "the adapter has no subgroup operations to test");
    let maker = |tuning| -> Maker {
        Box::new(move |program, capacity| {
            Box::new(GpuExecutor::new(&super::adapter(), tuning, program, capacity).unwrap().0)
        })
    };
    vec![
        ("hardware tuning".into(), maker(Tuning::HARDWARE)),
        ("software tuning".into(), maker(Tuning::SOFTWARE)),
        ("hardware tuning without subgroups".into(), maker(Tuning { subgroups: false, ..Tuning::HARDWARE })),
    ]
}

fn room_for(steps: &[Step], precision: Precision) -> Capacity {
    let most = |size: fn(&Step) -> usize| steps.iter().map(size).max().unwrap().max(1);
    let pages = most(|step| step.spans.iter().flat_map(|span| &span.pages).max().map_or(0, |&page| page as usize + 1));
    let (step_tokens, batch) = (most(|step| step.tokens.len()), most(|step| step.spans.len()));
    Capacity { step_tokens, batch, context: pages * PAGE, pages: pages.max(8), pinned: 0, pages_fixed: true, precision }
}

/// Runs all the steps, and compares every buffer after each from `checked_from` on.
fn compare(executors: &[(String, Maker)], program: Program, precision: Precision, steps: &[Step], checked_from: usize) {
    let (program, capacity) = (Arc::new(program), room_for(steps, precision));
    let mut executors: Vec<_> = executors.iter().map(|(name, make)| (name, make(&program, capacity))).collect();
    let mut plain = Plain::new(&program);
    // Relative to a buffer's largest value. A half has 11 bits, and an op's input is rounded too.
    let tolerance = if precision == Precision::Fp32 { 2e-5 } else { 4e-3 };
    // An RMS norm may be fused into its matmul, whose result then vouches for it.
    let is_kept = |id: usize| {
        !program.ops.iter().any(|op| matches!(op, Op::Norm(norm) if norm.output == id && norm.bias.is_none()))
    };
    for (number, step) in steps.iter().enumerate() {
        plain.run(step);
        for (name, executor) in &mut executors {
            let whole = |row: &Logits| {
                if let Logits::All(row) = row { row.to_vec() } else { unreachable!("none asks for candidates") }
            };
            let logits: Vec<f32> = executor.run(step, None).unwrap().iter().flat_map(whole).collect();
            for (id, shape) in
                program.buffers.iter().enumerate().filter(|(id, _)| number >= checked_from && is_kept(*id))
            {
                let (expected, found) = (plain.buffer(id), executor.peek(id, step.count(shape.rows)));
                assert!(id != program.logits || found == logits);
                let bound = tolerance * expected.iter().fold(1.0, |most: f64, value| most.max(value.abs()));
                assert_eq!(found.len(), expected.len());
                for (at, (&found, expected)) in found.iter().zip(expected).enumerate() {
                    let place = || {
                        format!(
                            "{name}, {precision:?}, step {number}, buffer {id} of width {}, value {at}",
                            shape.width
                        )
                    };
                    assert!((f64::from(found) - expected).abs() <= bound, "{}: {found} is not {expected}", place());
                }
            }
        }
    }
}

fn matmuls_at_awkward_sizes(executors: &[(String, Maker)]) {
    for (width, inner, vocabulary, format, biased, precision) in [
        (1, 1, 1, F32, false, Precision::Fp32),
        (37, 531, 259, BF16, true, Precision::Fp32),
        (130, 67, 33, F16, false, Precision::Fp16),
        (523, 19, 70, F32, true, Precision::Fp16),
        (229, 41, 70, WeightFormat::Int8, true, Precision::Fp32),
        (75, 451, 37, WeightFormat::Nf4, false, Precision::Fp32),
    ] {
        compare(
            executors,
            mlp(width, inner, vocabulary, format, biased),
            precision,
            &counts(&[1, 2, 3, 4, 5, 7, 8, 9, 11, 13, 65, 139, 1]),
            0,
        );
    }
}

fn attention_at_awkward_sizes(executors: &[(String, Maker)]) {
    let spans: [&[_]; 4] = [
        &[(0, 0, 31), (1, 0, 1)],
        &[(0, 31, 1), (1, 1, 3), (2, 0, 70)],
        &[(0, 32, 1), (2, 70, 95)],
        &[(2, 165, 1), (1, 4, 1), (0, 33, 1)],
    ];
    // First, a request that fills every page with NaN: none of it may reach those that follow.
    let poison = Step { tokens: vec![VOCABULARY as u32 - 1; 18 * PAGE], ..step(&[(0, 0, 18 * PAGE)], 1, 18) };
    // Last, one that goes on from a copy of another's first page.
    let copier = Step { copies: vec![(15, 17)], ..step(&[(0, 20, 3)], 3, 18) };
    let steps: Vec<Step> = [poison].into_iter().chain(spans.map(|spans| step(spans, 3, 18))).chain([copier]).collect();
    for (query, kv, size, window, precision) in [
        (1, 1, 4, None, Precision::Fp32),
        (9, 3, 64, None, Precision::Fp16),
        (7, 1, 100, None, Precision::Fp32),
        (2, 2, 256, None, Precision::Fp16),
        (4, 2, 136, Some(37), Precision::Fp32),
    ] {
        compare(executors, attention(query, kv, size, window), precision, &steps, 1);
    }
}

/// Llama 3.1 405B's width and MLP depth, and Gemma 3's vocabulary in a matrix that lavapipe must split.
fn matmuls_at_the_largest_sizes(executors: &[(String, Maker)]) {
    compare(executors, mlp(16_384, 24, 9, BF16, false), Precision::Fp32, &counts(&[1, 8, 13]), 0);
    compare(executors, mlp(24, 53_248, 9, F16, false), Precision::Fp32, &counts(&[1, 8, 13]), 0);
    compare(executors, mlp(264, 8, 262_208, BF16, false), Precision::Fp32, &counts(&[1, 9]), 0);
}

/// Llama 3.1's context and head size.
fn attention_at_the_longest_context(executors: &[(String, Maker)]) {
    const CONTEXT: usize = 131_072;
    let pages = CONTEXT / PAGE;
    let program = attention(2, 1, 128, None);
    // Each span claims position 0 and one page, which stores its keys without attending far.
    let fill = |first: usize| {
        let mut step = step(&vec![(0, 0, PAGE); 128], 1, 1);
        step.spans.iter_mut().zip(first..).for_each(|(span, page)| span.pages = vec![page as u32]);
        step.tokens
            .iter_mut()
            .zip(first * PAGE..)
            .for_each(|(token, at)| *token = (at * 5 / 16_384 + at % 3) as u32 % 39);
        step
    };
    let steps: Vec<Step> = (0..pages).step_by(128).map(fill).chain([step(&[(0, CONTEXT - 2, 2)], 1, pages)]).collect();
    compare(executors, program, Precision::Fp16, &steps, steps.len() - 1);
}

/// Spans start from the zero state, from their own slots and from snapshots.
fn rwkv_at_awkward_sizes(executors: &[(String, Maker)]) {
    let spans: [&[_]; 3] = [
        &[(0, 1, 19, Some(4)), (0, 2, 1, None)],
        &[(1, 1, 1, None), (4, 3, 2, Some(5)), (2, 2, 3, None)],
        &[(5, 2, 1, None)],
    ];
    for (version, heads, size) in
        [(Version::V4, 261, 1), (Version::V5, 3, 7), (Version::V6, 2, 12), (Version::V7, 3, 6), (Version::V7, 1, 76)]
    {
        compare(executors, rwkv(version, heads, size), Precision::Fp32, &spans.map(recurrent_step), 0);
    }
}

#[test]
fn cpu_rwkv_is_right_with_any_heads() {
    rwkv_at_awkward_sizes(&cpus());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_rwkv_is_right_with_any_heads() {
    rwkv_at_awkward_sizes(&gpus()[..2]);
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_picks_what_the_host_would_and_notices_a_logit_that_is_not_finite() {
    for (vocabulary, count) in [(5, 9), (1_003, 1), (262_208, 128)] {
        let (program, mut step) =
            (Arc::new(mlp(8, 8, vocabulary, BF16, false)), step(&[(0, 0, 1), (1, 0, 1), (2, 0, 1)], 3, 8));
        (step.spans[0].candidates, step.spans[2].candidates) = (Some(count), Some(1));
        step.tokens = vec![3, 3, VOCABULARY as u32 - 1];
        for (name, make) in gpus() {
            let mut executor = make(&program, room_for(std::slice::from_ref(&step), Precision::Fp32));
            let [picked @ Logits::Best(..), whole @ Logits::All(_), damaged] = executor.run(&step, None).unwrap()[..]
            else {
                panic!("{name}")
            };
            assert_eq!((picked.likeliest(count), damaged.largest()), (whole.likeliest(count), None), "{name}");
            let [picked, whole] =
                [picked, whole].map(|row| row.logprobs(row.largest().unwrap(), row.likeliest(1)[0].id, 0).0);
            assert!((picked - whole).abs() < 1e-4, "{name}: {picked} is not {whole}");
        }
    }
}

#[test]
fn cpu_matmuls_and_norms_are_right_at_awkward_sizes() {
    matmuls_at_awkward_sizes(&cpus());
}

#[test]
fn cpu_attention_is_right_at_awkward_sizes_and_a_reused_page_leaks_nothing() {
    attention_at_awkward_sizes(&cpus());
}

#[test]
#[ignore = "slow: the largest real shapes"]
fn cpu_kernels_are_right_at_the_largest_sizes() {
    matmuls_at_the_largest_sizes(&cpus());
    attention_at_the_longest_context(&cpus());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_matmuls_and_norms_are_right_at_awkward_sizes() {
    matmuls_at_awkward_sizes(&gpus());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_attention_is_right_at_awkward_sizes_and_a_reused_page_leaks_nothing() {
    attention_at_awkward_sizes(&gpus()[..2]);
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_matmuls_and_norms_are_right_at_the_largest_sizes() {
    matmuls_at_the_largest_sizes(&gpus()[..2]);
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_attention_is_right_at_the_longest_context() {
    attention_at_the_longest_context(&gpus()[..2]);
}
