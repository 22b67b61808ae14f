//! Tests how the CPU executor divides ops among many threads.

use std::sync::Arc;

use crate::engine::{
    config::Precision,
    cpu::{CpuExecutor, Isa},
    program::{Executor, Heads, Op, OpMeasurement, PAGE_SIZE, Program, RouterSoftmax, Step},
    synthetic::{
        Bias, ExpertsShape, MlpShape, PageLayout, attention_program, block_format, capacity_for, experts_program,
        mlp_program,
    },
};

const MANY_THREADS: usize = 64;

fn load(program: &Arc<Program>, steps: &[Step], threads: usize) -> CpuExecutor {
    CpuExecutor::new(program, capacity_for(steps, Precision::Fp16), threads, Isa::best()).unwrap()
}

/// Asserts that each op that `is_large` picks has a task for every thread, in each step.
fn assert_enough_tasks(program: Program, steps: &[Step], is_large: impl Fn(&Op) -> bool) {
    let program = Arc::new(program);
    assert!(program.ops.iter().any(&is_large));
    let mut executor = load(&program, steps, MANY_THREADS);
    for step in steps {
        let mut measurements = vec![OpMeasurement::default(); program.ops.len() + 1];
        executor.run(step, Some(&mut measurements)).unwrap();
        for (op, measurement) in program.ops.iter().zip(measurements).filter(|(op, _)| is_large(op)) {
            assert!(measurement.tasks >= Some(MANY_THREADS), "{} has {:?} tasks", op.name(), measurement.tasks);
        }
    }
}

#[test]
fn matmuls_as_wide_as_those_of_a_1b_model_have_tasks_for_64_threads() {
    let layout = PageLayout { requests: 1, pages: 1 };
    let steps = [layout.step(&[(0, 0..1)]), layout.step(&[(0, 0..8)])];
    let format = block_format("Q4_0");
    let mlp = mlp_program(MlpShape { width: 2048, intermediate: 1024, logits: 2048 }, format, Bias::Without);
    assert_enough_tasks(mlp, &steps, |op| matches!(op, Op::Matmul(_)));

    // No expert has enough tasks alone.
    let shape = ExpertsShape { width: 256, intermediate: 128, experts: 9, per_token: 8 };
    let experts = experts_program(shape, format, RouterSoftmax::ChosenExperts);
    assert_enough_tasks(experts, &steps, |op| matches!(op, Op::ExpertMatmul(_)));
}

#[test]
fn attention_with_three_kv_heads_has_tasks_for_64_threads_in_decode_and_prefill() {
    const CONTEXT: usize = 3072;
    let layout = PageLayout { requests: 1, pages: CONTEXT / PAGE_SIZE };
    let steps = [layout.step(&[(0, 0..128)]), layout.step(&[(0, CONTEXT - 1..CONTEXT)])];
    let program = attention_program(Heads { query: 9, kv: 3, size: 64 }, None);
    assert_enough_tasks(program, &steps, |op| matches!(op, Op::Attention(_)));
}

#[test]
fn attention_gives_the_same_bits_however_its_context_is_split() {
    const CONTEXT: usize = 643;
    let layout = PageLayout { requests: 1, pages: CONTEXT.div_ceil(PAGE_SIZE) };
    let steps = [layout.step(&[(0, 0..CONTEXT)]), layout.step(&[(0, CONTEXT - 1..CONTEXT)])];
    for window in [None, Some(300)] {
        let program = Arc::new(attention_program(Heads { query: 7, kv: 1, size: 36 }, window));
        let Some(Op::Attention(op)) = program.ops.iter().find(|op| matches!(op, Op::Attention(_))) else { panic!() };
        let mut last_rows = Vec::new();
        for threads in [1, 2, 5] {
            let mut executor = load(&program, &steps, threads);
            for step in &steps {
                executor.run(step, None).unwrap();
                let mut values = executor.read_buffer(op.output, step.tokens.len()).unwrap();
                last_rows.push(values.split_off(values.len() - program.buffers[op.output].width));
            }
        }
        assert!(last_rows.iter().all(|row| *row == last_rows[0]), "{window:?}");
    }
}
