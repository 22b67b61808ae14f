//! What each op computes. The buffers of one op are distinct.

use super::{BufferId, Epilogue, Matmul, StateId};

pub(in crate::engine) enum Op {
    Norm(Norm),
    Matmul(Matmul),
    Rope(Rope),
    Attention(Attention),
    Shift(Shift),
    Average(Average),
    Delta(DeltaRule),
    Recur(Recur),
    HeadNorm(HeadNorm),
}

/// RMS normalization or, with a bias, layer normalization. From `Tokens` rows to `Sampled` ones, it
/// also picks out those rows.
pub(in crate::engine) struct Norm {
    pub input: BufferId,
    pub output: BufferId,
    pub weight: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub epsilon: f32,
}

/// `qkv` is `[query | key | value]`. Rotates neighbouring pairs of the queries and keys, and stores
/// the keys and the values in a layer's cache.
pub(in crate::engine) struct Rope {
    pub qkv: BufferId,
    pub queries: BufferId,
    pub layer: usize,
    /// An RMS norm of each head before it is rotated: the weights for queries and for keys, and the epsilon.
    pub norm: Option<([Vec<f32>; 2], f32)>,
}

/// Causal attention over a layer's cache.
pub(in crate::engine) struct Attention {
    pub queries: BufferId,
    pub output: BufferId,
    pub layer: usize,
    /// A token sees only this many, itself included.
    pub window: Option<usize>,
}

/// RWKV's token shift: each output is `x + (previous x − x) * share`.
pub(in crate::engine) struct Shift {
    pub input: BufferId,
    pub outputs: Vec<BufferId>,
    /// One for each output. If there are none, each output holds its own shares beforehand.
    pub shares: Vec<Vec<f32>>,
    /// The `x` before a span's first.
    pub state: StateId,
    /// False if a later op shifts the same input, and so needs the state as it is.
    pub advances: bool,
}

/// RWKV-4's mean of past values, weighted by `exp(key)`, times the receptance. Its buffers are wide.
pub(in crate::engine) struct Average {
    pub receptance: BufferId,
    pub key: BufferId,
    pub value: BufferId,
    pub output: BufferId,
    /// Added to the exponent of the past at each token.
    pub decay: Vec<f32>,
    /// Added to the current token's own key.
    pub bonus: Vec<f32>,
    /// `[numerator | denominator | their exponent]`. A zero denominator means no past.
    pub state: StateId,
}

/// The terms of RWKV-7's delta rule. Its buffers are wide.
pub(in crate::engine) struct DeltaRule {
    pub key: BufferId,
    /// The learning rate `a`, which becomes `removal * a`.
    pub rate: BufferId,
    /// Receives `key * removal_scale`, normalized in each head.
    pub removal: BufferId,
    /// Receives `key * (1 + (a − 1) * rate_share)`.
    pub written: BufferId,
    /// The value, the first layer's value, and the share by which the former moves toward the latter.
    pub residual: Option<[BufferId; 3]>,
    pub removal_scale: Vec<f32>,
    pub rate_share: Vec<f32>,
    pub head_size: usize,
}

/// The matrix state `S[key, value]` of each head, from RWKV-5 on. Its buffers are wide.
pub(in crate::engine) struct Recur {
    pub receptance: BufferId,
    pub key: BufferId,
    pub value: BufferId,
    pub output: BufferId,
    pub decay: Decay,
    pub rule: Rule,
    pub head_size: usize,
    pub state: StateId,
}

/// The factor `w` by which each row of the state fades.
pub(in crate::engine) enum Decay {
    Fixed(Vec<f32>),
    Computed(BufferId),
}

pub(in crate::engine) enum Rule {
    /// `output = r·(S + bonus·kᵀv)`, and then `S = w·S + kᵀv`.
    Bonus(Vec<f32>),
    /// `S = w·S − rateᵀ(removal·S) + kᵀv`, and then `output = r·S`.
    Delta { removal: BufferId, rate: BufferId },
}

/// Layer normalization of each head, times a gate. Its buffers are wide.
pub(in crate::engine) struct HeadNorm {
    pub input: BufferId,
    pub gate: BufferId,
    pub output: BufferId,
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
    pub epsilon: f32,
    /// With `[r, k, v]` and `u`, adds `Σ(r * k * u) * v` in each head before the gate.
    pub bonus: Option<([BufferId; 3], Vec<f32>)>,
    pub head_size: usize,
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Norm(_) => "norm",
            Self::Matmul(op) => op.name,
            Self::Rope(_) => "rope and cache",
            Self::Attention(_) => "attention",
            Self::Shift(_) => "token shift",
            Self::Delta(_) => "delta terms",
            Self::Average(_) | Self::Recur(_) => "recurrence",
            Self::HeadNorm(_) => "head norm",
        }
    }

    /// Its weights other than a matrix. Kernels find them in this order.
    pub fn vectors(&self) -> Vec<&Vec<f32>> {
        match self {
            Self::Norm(op) => [&op.weight].into_iter().chain(&op.bias).collect(),
            Self::Matmul(op) => op.bias.iter().collect(),
            Self::Rope(op) => op.norm.iter().flat_map(|(weights, _)| weights).collect(),
            Self::Attention(_) => Vec::new(),
            Self::Shift(op) => op.shares.iter().collect(),
            Self::Average(op) => vec![&op.decay, &op.bonus],
            Self::Delta(op) => vec![&op.removal_scale, &op.rate_share],
            Self::Recur(op) => {
                let bonus = if let Rule::Bonus(bonus) = &op.rule { Some(bonus) } else { None };
                bonus.into_iter().chain(if let Decay::Fixed(decay) = &op.decay { Some(decay) } else { None }).collect()
            }
            Self::HeadNorm(op) => [&op.weight, &op.bias].into_iter().chain(op.bonus.iter().map(|(_, u)| u)).collect(),
        }
    }

    pub fn vector_bytes(&self) -> u64 {
        self.vectors().iter().map(|vector| 4 * vector.len() as u64).sum()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.vector_bytes() + if let Self::Matmul(op) = self { op.weight.bytes() } else { 0 }
    }

    /// Every activation that it reads or writes.
    pub fn buffers(&self) -> Vec<BufferId> {
        match self {
            Self::Norm(op) => vec![op.input, op.output],
            Self::Matmul(Matmul { input, output, epilogue: Epilogue::AddGated(gate), .. }) => {
                vec![*input, *gate, *output]
            }
            Self::Matmul(op) => vec![op.input, op.output],
            Self::Rope(op) => vec![op.qkv, op.queries],
            Self::Attention(op) => vec![op.queries, op.output],
            Self::Shift(op) => [&[op.input], &op.outputs[..]].concat(),
            Self::Average(op) => vec![op.receptance, op.key, op.value, op.output],
            Self::Delta(op) => {
                [op.key, op.rate, op.removal, op.written].into_iter().chain(op.residual.into_iter().flatten()).collect()
            }
            Self::Recur(op) => {
                let mut buffers = vec![op.receptance, op.key, op.value, op.output];
                buffers.extend(if let Decay::Computed(decay) = op.decay { Some(decay) } else { None });
                buffers.extend(if let Rule::Delta { removal, rate } = op.rule {
                    vec![removal, rate]
                } else {
                    Vec::new()
                });
                buffers
            }
            Self::HeadNorm(op) => {
                op.bonus.iter().flat_map(|(terms, _)| *terms).chain([op.input, op.gate, op.output]).collect()
            }
        }
    }
}
