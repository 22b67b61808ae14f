//! Tests that the CPU executor refuses a step that would make its tasks leave their memory, or write the same part.

use std::sync::Arc;

use super::backends::TestBackend;
use crate::engine::{
    architectures::rwkv::Version,
    config::Precision,
    cpu::Isa,
    program::{Executor, Heads, PageCopy, Program, Step},
    synthetic::{
        MIN_PAGES, PageLayout, RecurrentSpan, VOCABULARY, attention_program, capacity_for, recurrent_step, rwkv_program,
    },
};

/// The first page or slot that lies outside the pool.
const OUTSIDE_POOL: u32 = MIN_PAGES as u32;

/// Breaks fresh copies of one valid step, and checks that the executor refuses them.
struct StepRefusalCheck {
    executor: Box<dyn Executor>,
    valid_step: fn() -> Step,
}

impl StepRefusalCheck {
    fn new(program: Program, valid_step: fn() -> Step) -> Self {
        let capacity = capacity_for(&[valid_step()], Precision::Fp32);
        let executor = TestBackend::Cpu(Isa::best()).load(&Arc::new(program), capacity).unwrap();
        Self { executor, valid_step }
    }

    #[track_caller]
    fn assert_refused(&mut self, cause: &str, break_step: impl FnOnce(&mut Step)) {
        let mut step = (self.valid_step)();
        self.executor.run(&step, None).unwrap();
        break_step(&mut step);

        let Err(error) = self.executor.run(&step, None) else {
            panic!("the executor ran a step in which {cause}");
        };
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn cpu_executor_refuses_invalid_tokens_spans_and_pages() {
    let program = attention_program(Heads { query: 2, kv: 1, size: 4 }, None);
    let valid_step = || PageLayout { requests: 2, pages: MIN_PAGES }.step(&[(0, 0..20), (1, 0..2)]);
    let mut check = StepRefusalCheck::new(program, valid_step);

    check.assert_refused("23 tokens exceed the capacity of 22", |step| step.tokens.push(0));
    check.assert_refused("is outside the vocabulary", |step| step.tokens[0] = VOCABULARY as u32);

    check.assert_refused("span 1 is empty", |step| step.spans[1].rows = 20..20);
    check.assert_refused("span 1 starts at row 19", |step| step.spans[1].rows = 19..22);
    check.assert_refused("the spans cover 23 rows", |step| step.spans[1].rows = 20..23);
    check.assert_refused("span 1 samples 3 of its 2 tokens", |step| step.spans[1].sampled = 3);
    check.assert_refused("21 sampled rows exceed", |step| step.spans[0].sampled = 20);

    check.assert_refused("span 0 has too few pages", |step| step.spans[0].position = 20);
    check.assert_refused("page 8 is outside the pool", |step| step.spans[0].pages[0] = OUTSIDE_POOL);
    check.assert_refused("page 8 is outside the pool", |step| {
        step.page_copies.push(PageCopy { from: 0, to: OUTSIDE_POOL })
    });
    check.assert_refused("page 7 is written twice", |step| step.spans[1].pages[0] = step.spans[0].pages[0]);
}

#[test]
fn cpu_executor_refuses_invalid_state_slots() {
    let valid_step = || {
        recurrent_step(&[
            RecurrentSpan { from: 0, to: 1, tokens: 4, snapshot: Some(3) },
            RecurrentSpan { from: 2, to: 2, tokens: 1, snapshot: None },
        ])
    };
    let mut check = StepRefusalCheck::new(rwkv_program(Version::V7, 2, 4), valid_step);

    check.assert_refused("state slot 8 is outside the pool", |step| step.spans[0].slots.from = OUTSIDE_POOL);
    check.assert_refused("state slot 8 is outside the pool", |step| step.spans[0].slots.to = OUTSIDE_POOL);
    check.assert_refused("state slot 2 is written twice", |step| step.spans[0].slots.to = 2);
    check.assert_refused("state slot 3 is written twice", |step| step.spans[1].slots.to = 3);
    check.assert_refused("span 1 reads state slot 1", |step| step.spans[1].slots.from = 1);
}
