//! Defines what each op computes. `Program::validate` checks the shapes, and that the buffers of one op are distinct.

use super::{
    buffer::{BufferId, StateId},
    experts::{Combine, ExpertMatmul, Route},
    linear_attention::{CausalConv, GatedDelta},
    matmul::Matmul,
};

/// One operation of a program. The first two serve every model. Those of transformers follow, and then the recurrences.
pub(in crate::engine) enum Op {
    Norm(Norm),
    Matmul(Matmul),
    /// A norm that adds its result to the output, which has a row for each token.
    AddNorm(Norm),
    Rope(Rope),
    Attention(Attention),
    Route(Route),
    ExpertMatmul(ExpertMatmul),
    Combine(Combine),
    TokenShift(TokenShift),
    Wkv4(Wkv4),
    DeltaTerms(DeltaTerms),
    MatrixWkv(MatrixWkv),
    HeadNorm(HeadNorm),
    CausalConv(CausalConv),
    GatedDelta(GatedDelta),
}

/// RMS normalization or, with a bias, layer normalization.
///
/// If the output has `Sampled` rows, the op also gathers those rows from its input.
pub(in crate::engine) struct Norm {
    pub input: BufferId,
    pub output: BufferId,
    pub weight: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub epsilon: f32,
}

/// Applies RoPE to neighbouring pairs of the queries and keys, and stores the keys and values in a layer's KV cache.
pub(in crate::engine) struct Rope {
    /// The input, in which each row is `[queries | keys | values]`.
    pub qkv: BufferId,
    /// The buffer that receives the rotated queries.
    pub queries: BufferId,
    pub layer: usize,
    /// An index into `Program::rope_tables`.
    pub table: usize,
    pub qk_norm: Option<QkNorm>,
}

/// An RMS norm of each query and key head, before the head is rotated.
pub(in crate::engine) struct QkNorm {
    pub query_weight: Vec<f32>,
    pub key_weight: Vec<f32>,
    pub epsilon: f32,
}

/// Causal attention over a layer's KV cache.
pub(in crate::engine) struct Attention {
    pub queries: BufferId,
    pub output: BufferId,
    pub layer: usize,
    /// The sliding window: a token attends to only this many tokens, itself included.
    pub window: Option<usize>,
}

/// RWKV's token shift. Each output is `x + (previous x − x) * mix weight`. The input is always f32.
pub(in crate::engine) struct TokenShift {
    pub input: BufferId,
    pub outputs: Vec<BufferId>,
    /// The mix weights of each output. If the list is empty, each output holds its own mix weights beforehand.
    pub mix_weights: Vec<Vec<f32>>,
    /// The state tensor that holds the `x` before a span's first token.
    pub state: StateId,
    /// Whether the op stores its last `x` in the state. It must not if a later op shifts the same input.
    pub updates_state: bool,
}

/// RWKV-4's WKV recurrence: the mean of past values, weighted by `exp(key)`, times the receptance.
///
/// Its buffers are always f32.
pub(in crate::engine) struct Wkv4 {
    pub receptance: BufferId,
    pub key: BufferId,
    pub value: BufferId,
    pub output: BufferId,
    /// The amount that each token adds to the exponent of the past.
    pub decay: Vec<f32>,
    /// The amount that is added to the current token's key.
    pub bonus: Vec<f32>,
    /// The state tensor: `[numerator | denominator | their shared exponent]`. A zero denominator means no past.
    pub state: StateId,
}

/// Computes the terms of RWKV-7's delta rule, ahead of the recurrence. Its buffers are always f32.
pub(in crate::engine) struct DeltaTerms {
    pub key: BufferId,
    /// The in-context learning rate `a`. The op multiplies it by the removal key, in place.
    pub learning_rate: BufferId,
    /// The buffer that receives the removal key: `key * removal_scale`, normalized in each head.
    pub removal_key: BufferId,
    /// The buffer that receives the replacement key: `key * (1 + (a − 1) * rate_mix)`.
    pub replacement_key: BufferId,
    pub value_residual: Option<ValueResidual>,
    pub removal_scale: Vec<f32>,
    pub rate_mix: Vec<f32>,
    pub head_size: usize,
}

/// RWKV-7's value residual, which moves the value toward the first layer's by the mix weight, in place.
#[derive(Clone, Copy)]
pub(in crate::engine) struct ValueResidual {
    pub value: BufferId,
    /// The value that the first layer computed.
    pub first_value: BufferId,
    pub mix_weight: BufferId,
}

/// The WKV recurrence of RWKV-5 and later, in which each head's state is a matrix `S[key, value]`.
///
/// Its buffers are always f32.
pub(in crate::engine) struct MatrixWkv {
    pub receptance: BufferId,
    pub key: BufferId,
    pub value: BufferId,
    pub output: BufferId,
    pub decay: Decay,
    pub rule: UpdateRule,
    pub head_size: usize,
    pub state: StateId,
}

/// The factor `w` by which each token multiplies each row of a matrix state.
pub(in crate::engine) enum Decay {
    /// The factors are weights of the model.
    Fixed(Vec<f32>),
    /// An earlier op computes the factors for each token.
    Computed(BufferId),
}

/// How a token updates a matrix state `S` and reads from it.
pub(in crate::engine) enum UpdateRule {
    /// RWKV-5 and 6: `output = r·(S + bonus·kᵀv)`, and then `S = w·S + kᵀv`.
    Bonus(Vec<f32>),
    /// RWKV-7: `S = w·S − learning_rateᵀ(removal_key·S) + kᵀv`, and then `output = r·S`.
    Delta { removal_key: BufferId, learning_rate: BufferId },
}

/// RMS normalization of each head or, with a bias, layer normalization, times a gate. Its buffers are always f32.
pub(in crate::engine) struct HeadNorm {
    pub input: BufferId,
    pub gate: BufferId,
    pub output: BufferId,
    pub weight: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub epsilon: f32,
    pub bonus: Option<HeadBonus>,
    pub head_size: usize,
}

/// RWKV-7's bonus, which adds `Σ(receptance * key * weight) * value` to each head before the gate.
pub(in crate::engine) struct HeadBonus {
    pub receptance: BufferId,
    pub key: BufferId,
    pub value: BufferId,
    pub weight: Vec<f32>,
}

impl Op {
    /// Returns the name under which profiles and errors list the op.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Norm(_) | Self::AddNorm(_) => "norm",
            Self::Matmul(op) => op.name,
            Self::Rope(_) => "rope and cache",
            Self::Attention(_) => "attention",
            Self::Route(_) => "route",
            Self::ExpertMatmul(op) => op.experts[0].name,
            Self::Combine(_) => "combine experts",
            Self::TokenShift(_) => "token shift",
            Self::DeltaTerms(_) => "delta terms",
            Self::Wkv4(_) | Self::MatrixWkv(_) | Self::GatedDelta(_) => "recurrence",
            Self::HeadNorm(_) => "head norm",
            Self::CausalConv(_) => "convolution",
        }
    }

    /// Returns the op's weights other than a matrix. The shaders rely on this order.
    pub fn vectors(&self) -> Vec<&[f32]> {
        let mut vectors: Vec<&Vec<f32>> = Vec::new();
        match self {
            Self::Norm(op) | Self::AddNorm(op) => {
                vectors.push(&op.weight);
                vectors.extend(&op.bias);
            }
            Self::Matmul(op) => vectors.extend(&op.bias),
            Self::Rope(op) => {
                if let Some(norm) = &op.qk_norm {
                    vectors.extend([&norm.query_weight, &norm.key_weight]);
                }
            }
            Self::Attention(_) | Self::Route(_) | Self::ExpertMatmul(_) | Self::Combine(_) => {}
            Self::TokenShift(op) => vectors.extend(&op.mix_weights),
            Self::Wkv4(op) => vectors.extend([&op.decay, &op.bonus]),
            Self::DeltaTerms(op) => vectors.extend([&op.removal_scale, &op.rate_mix]),
            Self::MatrixWkv(op) => {
                if let UpdateRule::Bonus(bonus) = &op.rule {
                    vectors.push(bonus);
                }
                if let Decay::Fixed(decay) = &op.decay {
                    vectors.push(decay);
                }
            }
            Self::HeadNorm(op) => {
                vectors.push(&op.weight);
                vectors.extend(&op.bias);
                if let Some(bonus) = &op.bonus {
                    vectors.push(&bonus.weight);
                }
            }
            Self::CausalConv(op) => vectors.extend(&op.taps),
            Self::GatedDelta(op) => vectors.push(&op.decay_rates),
        }
        vectors.into_iter().map(Vec::as_slice).collect()
    }

    pub fn vector_bytes(&self) -> u64 {
        self.vectors().into_iter().map(|vector| size_of_val(vector) as u64).sum()
    }

    /// Returns the op itself if it is a matmul, and the matmul of each expert if it has experts.
    pub fn matmuls(&self) -> &[Matmul] {
        match self {
            Self::Matmul(op) => std::slice::from_ref(op),
            Self::ExpertMatmul(op) => &op.experts,
            _ => &[],
        }
    }

    pub fn weight_bytes(&self) -> u64 {
        self.vector_bytes() + self.matmuls().iter().map(|matmul| matmul.weight.bytes()).sum::<u64>()
    }

    /// Returns every buffer that the op reads or writes. `Program::validate` relies on the list being complete.
    pub fn buffers(&self) -> Vec<BufferId> {
        let mut buffers = Vec::new();
        match self {
            Self::Norm(op) | Self::AddNorm(op) => buffers.extend([op.input, op.output]),
            Self::Matmul(_) | Self::ExpertMatmul(_) => {
                let op = &self.matmuls()[0];
                buffers.push(op.input);
                buffers.extend(op.gate());
                buffers.push(op.output);
            }
            Self::Rope(op) => buffers.extend([op.qkv, op.queries]),
            Self::Attention(op) => buffers.extend([op.queries, op.output]),
            Self::Route(op) => buffers.extend([op.logits, op.input, op.output]),
            Self::Combine(op) => buffers.extend([op.input, op.output]),
            Self::TokenShift(op) => {
                buffers.push(op.input);
                buffers.extend(&op.outputs);
            }
            Self::Wkv4(op) => buffers.extend([op.receptance, op.key, op.value, op.output]),
            Self::DeltaTerms(op) => {
                buffers.extend([op.key, op.learning_rate, op.removal_key, op.replacement_key]);
                if let Some(ValueResidual { value, first_value, mix_weight }) = op.value_residual {
                    buffers.extend([value, first_value, mix_weight]);
                }
            }
            Self::MatrixWkv(op) => {
                buffers.extend([op.receptance, op.key, op.value, op.output]);
                if let Decay::Computed(decay) = op.decay {
                    buffers.push(decay);
                }
                if let UpdateRule::Delta { removal_key, learning_rate } = op.rule {
                    buffers.extend([removal_key, learning_rate]);
                }
            }
            Self::HeadNorm(op) => {
                if let Some(bonus) = &op.bonus {
                    buffers.extend([bonus.receptance, bonus.key, bonus.value]);
                }
                buffers.extend([op.input, op.gate, op.output]);
            }
            Self::CausalConv(op) => buffers.extend([op.input, op.output]),
            Self::GatedDelta(op) => buffers.extend([op.qkv, op.time_step, op.learning_rate, op.output]),
        }
        buffers
    }
}
