//! Tests the RoPE and attention kernels with the paged KV cache.

use super::{
    backends::{TestBackend, cpu_backends, gpu_backends},
    comparison::compare_after_setup,
};
use crate::engine::{
    config::Precision,
    program::{Heads, PAGE_SIZE, PageCopy, Step},
    synthetic::{NAN_TOKEN, PageLayout, attention_program},
};

fn check_unaligned_sizes_on_reused_pages(backends: &[TestBackend]) {
    const PAGES: usize = 18;
    // The first step fills every page with NaN, none of which may reach the requests that follow.
    let mut fill_with_nan = PageLayout { requests: 1, pages: PAGES }.step(&[(0, 0..PAGES * PAGE_SIZE)]);
    fill_with_nan.tokens.fill(NAN_TOKEN);

    let layout = PageLayout { requests: 3, pages: PAGES };
    let steps = [
        fill_with_nan,
        layout.step(&[(0, 0..31), (1, 0..1)]),
        layout.step(&[(0, 31..32), (1, 1..4), (2, 0..70)]),
        layout.step(&[(0, 32..33), (2, 70..165)]),
        layout.step(&[(2, 165..166), (1, 4..5), (0, 33..34)]),
        // Request 0 goes on from a copy of request 2's first page.
        Step { page_copies: vec![PageCopy { from: 15, to: 17 }], ..layout.step(&[(0, 20..23)]) },
    ];
    for (heads, window, precision) in [
        (Heads { query: 1, kv: 1, size: 4 }, None, Precision::Fp32),
        (Heads { query: 9, kv: 3, size: 64 }, None, Precision::Fp16),
        (Heads { query: 7, kv: 1, size: 100 }, None, Precision::Fp32),
        (Heads { query: 2, kv: 2, size: 256 }, None, Precision::Fp16),
        (Heads { query: 4, kv: 2, size: 136 }, Some(37), Precision::Fp32),
    ] {
        compare_after_setup(backends, attention_program(heads, window), precision, &steps, 1);
    }
}

/// The context length and the head size are those of Llama 3.1.
fn check_longest_context(backends: &[TestBackend]) {
    const CONTEXT: usize = 131_072;
    const PAGES: usize = CONTEXT / PAGE_SIZE;
    const PAGES_PER_STEP: usize = 128;

    let mut steps: Vec<Step> =
        (0..PAGES).step_by(PAGES_PER_STEP).map(|first_page| step_that_fills(first_page, PAGES_PER_STEP)).collect();
    let setup_steps = steps.len();
    steps.push(PageLayout { requests: 1, pages: PAGES }.step(&[(0, CONTEXT - 2..CONTEXT)]));

    let program = attention_program(Heads { query: 2, kv: 1, size: 128 }, None);
    compare_after_setup(backends, program, Precision::Fp16, &steps, setup_steps);
}

/// Returns a step that fills consecutive pages. Each page is a span at position 0, so that no token attends far.
fn step_that_fills(first_page: usize, page_count: usize) -> Step {
    let mut step = PageLayout { requests: 1, pages: 1 }.step(&vec![(0, 0..PAGE_SIZE); page_count]);
    for (index, span) in step.spans.iter_mut().enumerate() {
        span.pages = vec![(first_page + index) as u32];
    }
    // The tokens drift through the vocabulary, so that skipping any part of the context changes the result.
    for (index, token) in step.tokens.iter_mut().enumerate() {
        let cache_slot = first_page * PAGE_SIZE + index;
        *token = (cache_slot * 5 / 16_384 + cache_slot % 3) as u32 % NAN_TOKEN;
    }
    step
}

#[test]
fn cpu_attention_matches_the_reference_at_unaligned_sizes_and_a_reused_page_leaks_nothing() {
    check_unaligned_sizes_on_reused_pages(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_attention_matches_the_reference_at_unaligned_sizes_and_a_reused_page_leaks_nothing() {
    check_unaligned_sizes_on_reused_pages(&gpu_backends());
}

#[test]
#[ignore = "slow: the largest real shapes"]
fn cpu_attention_matches_the_reference_at_the_longest_context() {
    check_longest_context(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_attention_matches_the_reference_at_the_longest_context() {
    check_longest_context(&gpu_backends());
}
