//! Tests that both executors refuse a program whose ops do not fit its buffers, before any kernel can run.

use std::sync::Arc;

use super::backends::{TestBackend, cpu_backends, gpu_backends};
use crate::engine::{
    architectures::rwkv::Version,
    config::Precision,
    program::{DeltaHeads, Epilogue, Heads, Op, Program, QkNorm, RouterSoftmax, Routing, Rows, ValueHeadOrder},
    synthetic::{
        BF16, Bias, ExpertsShape, F32, HybridShape, MlpShape, attention_program, capacity_for, experts_program,
        hybrid_program, mlp_program, rwkv_program,
    },
};

/// Returns the program's first op of one kind, for changing.
macro_rules! first_op {
    ($program:expr, $kind:path) => {
        $program.ops.iter_mut().find_map(|op| if let $kind(op) = op { Some(op) } else { None }).unwrap()
    };
}

/// Breaks fresh copies of one valid program, and checks that the executors refuse them.
struct RefusalCheck<'a> {
    backends: &'a [TestBackend],
    valid_program: fn() -> Program,
}

impl RefusalCheck<'_> {
    #[track_caller]
    fn assert_refused(&self, cause: &str, break_program: impl FnOnce(&mut Program)) {
        let mut program = (self.valid_program)();
        program.validate().unwrap();
        break_program(&mut program);

        let program = Arc::new(program);
        for backend in self.backends {
            let Err(error) = backend.load(&program, capacity_for(&[], Precision::Fp32)) else {
                panic!("{} accepted a program in which {cause}", backend.name());
            };
            let message = error.to_string();
            assert!(message.contains("program is invalid") && message.contains(cause), "{message}");
        }
    }
}

/// The buffers are the hidden state, its norm, the intermediate values, the final norm and the logits.
fn check_mlp(backends: &[TestBackend]) {
    let valid_program = || mlp_program(MlpShape { width: 8, intermediate: 12, logits: 5 }, F32, Bias::With);
    let check = RefusalCheck { backends, valid_program };

    check.assert_refused("buffer 2 has width 0", |program| program.buffers[2].width = 0);
    check.assert_refused("the input: buffer 0 has width 7, but must have 8", |program| program.buffers[0].width = 7);
    check.assert_refused("the input: buffer 0 must be f32", |program| program.buffers[0].is_f32 = false);
    check.assert_refused("the logits: buffer 9 does not exist", |program| program.logits = 9);
    check.assert_refused("the logits: buffer 0 must have rows for the sampled", |program| program.logits = 0);
    check.assert_refused("the quantized ops 0..6 do not exist", |program| program.quantized_ops = 0..6);

    check.assert_refused("op 0 (norm): buffer 0 is used twice", |program| first_op!(program, Op::Norm).output = 0);
    check.assert_refused("op 0 (norm): buffer 1 has width 4, but must have 8", |program| program.buffers[1].width = 4);
    check.assert_refused("op 0 (norm): the bias has length 1", |program| {
        first_op!(program, Op::Norm).bias = Some(vec![0.0]);
    });

    check.assert_refused("buffer 9 does not exist", |program| first_op!(program, Op::Matmul).input = 9);
    check.assert_refused("buffer 1 is used twice", |program| first_op!(program, Op::Matmul).output = 1);
    check.assert_refused("buffer 2 is used twice", |program| {
        first_op!(program, Op::Matmul).epilogue = Epilogue::AddGated(2);
    });
    check.assert_refused("buffer 0 has width 8, but must have 12", |program| {
        first_op!(program, Op::Matmul).epilogue = Epilogue::AddGated(0);
    });
    check.assert_refused("the weight has 24 rows, but must have 22", |program| program.buffers[2].width = 11);
    check.assert_refused("buffer 1 must have a row for every token", |program| program.buffers[1].rows = Rows::Sampled);
    check.assert_refused("the bias has length 1, but must have 24", |program| {
        first_op!(program, Op::Matmul).bias = Some(vec![0.0]);
    });
}

/// The buffers begin with the hidden state, the QKV projection, the rotated queries and attention's output.
fn check_attention(backends: &[TestBackend]) {
    let valid_program = || attention_program(Heads { query: 4, kv: 2, size: 8 }, Some(5));
    let check = RefusalCheck { backends, valid_program };

    check.assert_refused("4 query heads cannot be grouped over 3", |program| program.heads.kv = 3);
    check.assert_refused("4 query heads cannot be grouped over 0", |program| program.heads.kv = 0);
    check.assert_refused("the head size 6 is not a positive multiple of 4", |program| program.heads.size = 6);
    check.assert_refused("buffer 1 has width 64, but must have 96", |program| program.heads.size = 12);
    check.assert_refused("5 frequencies are too many", |program| program.rope_tables[1].frequencies.push(1.0));
    check.assert_refused("RoPE table 2 does not exist", |program| first_op!(program, Op::Rope).table = 2);

    check.assert_refused("buffer 1 is used twice", |program| first_op!(program, Op::Rope).queries = 1);
    check.assert_refused("the key norm's weight has length 7", |program| {
        first_op!(program, Op::Rope).qk_norm =
            Some(QkNorm { query_weight: vec![1.0; 8], key_weight: vec![1.0; 7], epsilon: 0.01 });
    });

    check.assert_refused("buffer 2 is used twice", |program| first_op!(program, Op::Attention).output = 2);
    check.assert_refused("buffer 3 has width 31, but must have 32", |program| program.buffers[3].width = 31);
    check.assert_refused("layer 1 of the KV cache", |program| first_op!(program, Op::Attention).layer = 1);
    check.assert_refused("the window is empty", |program| first_op!(program, Op::Attention).window = Some(0));
}

fn check_rwkv4(backends: &[TestBackend]) {
    let check = RefusalCheck { backends, valid_program: || rwkv_program(Version::V4, 8, 1) };

    check.assert_refused("a weight vector has length 7", |program| first_op!(program, Op::Wkv4).bonus.truncate(7));
    check.assert_refused("has length 8, but must have 24", |program| {
        let state = first_op!(program, Op::Wkv4).state;
        program.state_lengths[state] = 8;
    });
}

fn check_rwkv7(backends: &[TestBackend]) {
    let check = RefusalCheck { backends, valid_program: || rwkv_program(Version::V7, 2, 4) };

    check.assert_refused("an initial state: state tensor 0", |program| {
        program.initial_states = vec![vec![(0, vec![0.0])]]
    });
    check.assert_refused("state tensor 99 does not exist", |program| first_op!(program, Op::TokenShift).state = 99);
    check.assert_refused("1 vectors of mix weights", |program| {
        first_op!(program, Op::TokenShift).mix_weights.truncate(1)
    });
    check.assert_refused("is used twice", |program| {
        let shift = first_op!(program, Op::TokenShift);
        shift.outputs[1] = shift.outputs[0];
    });
    check.assert_refused("is used twice", |program| {
        let terms = first_op!(program, Op::DeltaTerms);
        terms.replacement_key = terms.key;
    });
    check.assert_refused("heads of size 3 do not divide", |program| first_op!(program, Op::MatrixWkv).head_size = 3);
    check.assert_refused("has length 32, but must have 64", |program| first_op!(program, Op::MatrixWkv).head_size = 8);
    check.assert_refused("heads of size 0 do not divide", |program| first_op!(program, Op::HeadNorm).head_size = 0);
    check.assert_refused("must be f32 at any precision", |program| {
        let output = first_op!(program, Op::MatrixWkv).output;
        program.buffers[output].is_f32 = false;
    });
}

fn check_linear_attention(backends: &[TestBackend]) {
    let valid_program = || {
        let order = ValueHeadOrder::Grouped;
        let delta_heads = DeltaHeads { key_count: 2, value_count: 4, key_size: 8, value_size: 4, order };
        hybrid_program(HybridShape { attention_heads: Heads { query: 1, kv: 1, size: 8 }, delta_heads, taps: 3 })
    };
    let check = RefusalCheck { backends, valid_program };

    check.assert_refused("there are 1 taps", |program| first_op!(program, Op::CausalConv).taps.truncate(1));
    check.assert_refused("has length 96, but must have 48", |program| {
        first_op!(program, Op::CausalConv).taps.truncate(2);
    });
    check.assert_refused("a weight vector has length 7", |program| {
        first_op!(program, Op::CausalConv).taps[1].truncate(7);
    });
    check.assert_refused("4 value heads cannot be grouped over 3", |program| {
        first_op!(program, Op::GatedDelta).heads.key_count = 3;
    });
    check.assert_refused("the key size 6 is not", |program| first_op!(program, Op::GatedDelta).heads.key_size = 6);
    check.assert_refused("has width 48, but must have 64", |program| {
        first_op!(program, Op::GatedDelta).heads.value_size = 8;
    });
    check.assert_refused("decay rates has length 3", |program| {
        first_op!(program, Op::GatedDelta).decay_rates.truncate(3);
    });
    check.assert_refused("has length 96, but must have 128", |program| first_op!(program, Op::GatedDelta).state = 0);
}

/// The buffers are the hidden state, the router's logits, three with routed rows, the final norm and the logits.
fn check_experts(backends: &[TestBackend]) {
    const SHAPE: ExpertsShape = ExpertsShape { width: 8, intermediate: 4, experts: 3, per_token: 2 };
    let check = RefusalCheck { backends, valid_program: || experts_program(SHAPE, F32, RouterSoftmax::AllExperts) };
    let routed = |per_token| Rows::Routed(Routing { experts: SHAPE.experts, per_token });

    check.assert_refused("op 1 comes before any tokens are routed", |program| program.ops.swap(1, 2));
    check.assert_refused("op 5 cannot take routed rows", |program| first_op!(program, Op::Norm).output = 2);
    check.assert_refused("cannot choose 4 of 3 experts", |program| program.buffers[2].rows = routed(4));
    check.assert_refused("buffer 3 must have the program's routed", |program| program.buffers[3].rows = routed(1));
    check.assert_refused("(route): buffer 1 must be f32", |program| program.buffers[1].is_f32 = false);
    check.assert_refused("(route): buffer 2 has width 9", |program| program.buffers[2].width = 9);
    check.assert_refused("op 2 has no experts", |program| first_op!(program, Op::ExpertMatmul).experts.clear());
    check.assert_refused("there are 2 experts", |program| first_op!(program, Op::ExpertMatmul).experts.truncate(2));
    check.assert_refused("expert 1 has a bias", |program| {
        first_op!(program, Op::ExpertMatmul).experts[1].bias = Some(vec![0.0; 8]);
    });
    check.assert_refused("expert 2 differs from the first", |program| {
        let expert = &mut first_op!(program, Op::ExpertMatmul).experts[2];
        expert.weight = expert.weight.clone().with_format(BF16);
    });
    check.assert_refused("the weight has 6 rows, but must have 8", |program| {
        let expert = &mut first_op!(program, Op::ExpertMatmul).experts[2];
        expert.weight = expert.weight.select_rows(0..6);
    });
    check.assert_refused("(combine experts): buffer 0 has width 8, but must have 4", |program| {
        first_op!(program, Op::Combine).input = 3;
    });
}

fn check_all_programs(backends: &[TestBackend]) {
    check_experts(backends);
    check_mlp(backends);
    check_attention(backends);
    check_rwkv4(backends);
    check_rwkv7(backends);
    check_linear_attention(backends);
}

#[test]
fn cpu_executor_refuses_invalid_programs() {
    check_all_programs(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_executor_refuses_invalid_programs() {
    check_all_programs(&gpu_backends()[..1]);
}
