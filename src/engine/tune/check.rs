//! Defines one check of some kernels: the program and the steps that run them, and the error that they may have.

use std::fmt;

use crate::engine::{
    architectures::rwkv::Version,
    config::Precision,
    gpu::{MatmulKernel, TunedShape, Tuning, WeightClass},
    program::{DeltaHeads, Heads, Program, RouterSoftmax, StateSlots, Step, ValueHeadOrder},
    synthetic::{
        Bias, ExpertsShape, F32, HybridShape, MIN_PAGES, MatmulInput, MlpShape, PageLayout, RecurrentSpan,
        attention_program, experts_program, gemma_mlp_program, hybrid_program, mlp_program, recurrent_step,
        rwkv_program, single_token_step, steps_with_token_counts, swiglu_program,
    },
    weights::WeightFormat,
};

/// The tolerances are shares of the largest value in a buffer. This one allows for sums in another order.
const F32_TOLERANCE: f64 = 1e-4;
/// An f16 has 11 significant bits, and the errors of a few ops add up.
const F16_TOLERANCE: f64 = 8e-3;
/// An input in 8 bits is off by up to 1/254 of the largest in its run.
const INT8_TOLERANCE: f64 = 3e-2;
/// One draw of a selection's check may fall on the border between two tokens.
const SELECTION_TOLERANCE: f64 = 0.05;
/// A sliding window of this length begins within a page.
const WINDOW: usize = 37;

/// The kernels that a check is of.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Matmul {
        kernel: MatmulKernel,
        format: WeightFormat,
    },
    /// The kernels that route tokens, and a matmul kernel as experts run it.
    Experts {
        kernel: MatmulKernel,
        format: WeightFormat,
    },
    Attention {
        heads: Heads,
    },
    SlidingAttention {
        heads: Heads,
    },
    /// The norms, GeGLU, and the epilogue that adds to the residual stream.
    Norms,
    Rwkv(Version),
    LinearAttention,
    /// The kernels that adjust logits, select the largest and draw a token.
    Selection,
}

#[derive(Clone)]
pub(super) struct Check {
    pub subject: Subject,
    pub precision: Precision,
    /// The tuning has the kernels that the subject names.
    pub tuning: Tuning,
    /// Whether no other kernel of the matmul's family is checked with this format, or with experts.
    pub stands_for_family: bool,
}

impl Check {
    /// Only the subject's own matmuls get its kernel, as compiling a kernel takes most of a check's time.
    pub fn new(subject: Subject, tuning: &Tuning, precision: Precision) -> Self {
        let work = tuning.weight_layout;
        let small_kernel = MatmulKernel::Streamed { tokens: 1, threads: 32, work };
        let mut tuning = tuning.with_matmul_kernel(small_kernel);
        if let Subject::Matmul { kernel, format } | Subject::Experts { kernel, format } = subject {
            let MlpShape { width, intermediate, logits } = matmul_shape(kernel, format);
            let weights = WeightClass::of(format);
            let shape = |rows, kernel| TunedShape { weights, rows, columns: width, kernels: [[kernel; 2]; _] };
            tuning.tuned_shapes = vec![shape(2 * intermediate, kernel), shape(logits, small_kernel)];
        }
        Self { subject, precision, tuning, stands_for_family: false }
    }

    pub fn tolerance(&self) -> f64 {
        match (self.subject, self.precision) {
            (Subject::Selection, _) => SELECTION_TOLERANCE,
            (_, Precision::Fp32) => F32_TOLERANCE,
            (Subject::Matmul { kernel: MatmulKernel::Integer { .. }, .. }, _)
            | (Subject::Experts { kernel: MatmulKernel::Integer { .. }, .. }, _) => INT8_TOLERANCE,
            (_, Precision::Fp16) => F16_TOLERANCE,
        }
    }

    pub fn program(&self) -> Program {
        match self.subject {
            Subject::Matmul { kernel, format } => {
                let input = if kernel.can_fuse_norm() { MatmulInput::Normalized } else { MatmulInput::Large };
                swiglu_program(matmul_shape(kernel, format), format, input)
            }
            Subject::Experts { kernel, format } => {
                let MlpShape { width, intermediate, .. } = matmul_shape(kernel, format);
                let shape = ExpertsShape { width, intermediate, experts: 5, per_token: 2 };
                experts_program(shape, format, RouterSoftmax::ChosenExperts)
            }
            Subject::Attention { heads } => attention_program(heads, None),
            Subject::SlidingAttention { heads } => attention_program(heads, Some(WINDOW)),
            Subject::Norms => gemma_mlp_program(MlpShape { width: 1037, intermediate: 19, logits: 9 }, F32),
            Subject::Rwkv(Version::V4) => rwkv_program(Version::V4, 72, 1),
            Subject::Rwkv(version) => rwkv_program(version, 2, 64),
            Subject::LinearAttention => {
                let order = ValueHeadOrder::Grouped;
                let delta_heads = DeltaHeads { key_count: 1, value_count: 2, key_size: 128, value_size: 128, order };
                hybrid_program(HybridShape {
                    attention_heads: Heads { query: 2, kv: 1, size: 16 },
                    delta_heads,
                    taps: 4,
                })
            }
            Subject::Selection => mlp_program(MlpShape { width: 8, intermediate: 8, logits: 4099 }, F32, Bias::Without),
        }
    }

    pub fn steps(&self) -> Vec<Step> {
        match self.subject {
            // A larger step would not fuse the norm, and so would cost another shader.
            Subject::Matmul { kernel, .. } if kernel.can_fuse_norm() => [1, 7].map(single_token_step).into(),
            // The second step has one whole workgroup of tokens and a part of another.
            Subject::Matmul { kernel, .. } => [1, kernel.tokens_per_workgroup() + 9].map(single_token_step).into(),
            Subject::Experts { kernel, .. } => {
                [1, 7, 3 * kernel.tokens_per_workgroup() + 21].map(single_token_step).into()
            }
            Subject::Attention { .. } | Subject::SlidingAttention { .. } => self.attention_steps(),
            Subject::Norms => steps_with_token_counts(&[1, 9]),
            Subject::Rwkv(_) => vec![
                recurrent_step(&[RecurrentSpan { from: 0, to: 1, tokens: 5, snapshot: Some(2) }]),
                recurrent_step(&[
                    RecurrentSpan { from: 1, to: 1, tokens: 1, snapshot: None },
                    RecurrentSpan { from: 2, to: 3, tokens: 2, snapshot: None },
                ]),
            ],
            Subject::LinearAttention => {
                let layout = PageLayout { requests: 1, pages: MIN_PAGES };
                let mut steps = [0..7, 7..8].map(|positions| layout.step(&[(0, positions)]));
                steps[0].spans[0].slots = StateSlots { from: 0, to: 1, snapshots: Vec::new() };
                steps[1].spans[0].slots = StateSlots { from: 1, to: 1, snapshots: Vec::new() };
                steps.into()
            }
            Subject::Selection => vec![single_token_step(24)],
        }
    }

    /// The context is long enough to be split. The steps have prompts, single tokens, and then both.
    fn attention_steps(&self) -> Vec<Step> {
        let threads = self.tuning.decode_attention.threads.max(self.tuning.prefill_attention.threads);
        let prompt = 2 * threads + WINDOW;
        let layout = PageLayout { requests: 2, pages: 64 };
        vec![
            layout.step(&[(0, 0..prompt), (1, 0..2)]),
            layout.step(&[(0, prompt..prompt + 1), (1, 2..3)]),
            layout.step(&[(1, 3..4), (0, prompt + 1..prompt + 6)]),
        ]
    }
}

/// Returns sizes that fill no whole tile, as far as the format and the kernel allow. The rows are long enough
/// to be split.
fn matmul_shape(kernel: MatmulKernel, format: WeightFormat) -> MlpShape {
    let multiple = match (format, kernel) {
        (WeightFormat::Block(block_type), _) => block_type.layout.size,
        (_, MatmulKernel::Integer { .. }) => 32,
        _ => 1,
    };
    MlpShape { width: 275usize.next_multiple_of(multiple), intermediate: 77usize.next_multiple_of(multiple), logits: 1 }
}

/// Checks with the same name run the same kernels, so a pass is remembered by the name.
impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Tuning { decode_attention, prefill_attention, .. } = self.tuning;
        match self.subject {
            Subject::Matmul { kernel, format } => write!(out, "matmul {kernel}, {}", format.name())?,
            Subject::Experts { kernel, format } => write!(out, "experts {kernel}, {}", format.name())?,
            Subject::Attention { heads } | Subject::SlidingAttention { heads } => {
                let kind = if let Subject::Attention { .. } = self.subject { "attention" } else { "sliding attention" };
                write!(out, "{kind} ({decode_attention}")?;
                if prefill_attention != decode_attention {
                    write!(out, "; {prefill_attention}")?;
                }
                write!(out, "), {} heads of {} on {}", heads.query, heads.size, heads.kv)?;
            }
            Subject::Norms => write!(out, "norms")?,
            Subject::Rwkv(version) => write!(out, "RWKV-{}", version as u8)?,
            Subject::LinearAttention => write!(out, "linear attention")?,
            Subject::Selection => write!(out, "sampling")?,
        }
        write!(out, ", {}", if self.precision == Precision::Fp16 { "fp16" } else { "fp32" })?;
        match (self.tuning.use_64_bit_loads, self.tuning.use_subgroups) {
            (true, _) => write!(out, ", sizes for software"),
            (false, false) => write!(out, ", no subgroups"),
            (false, true) => Ok(()),
        }
    }
}
