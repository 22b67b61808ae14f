//! Defines the ops of a mixture of experts, in which each token passes through only a few of a layer's many MLPs.

use super::{buffer::BufferId, matmul::Matmul};

/// The largest number of experts in a layer. A shader keeps a word for each in workgroup memory.
pub(in crate::engine) const MAX_EXPERTS: usize = 1024;
/// The largest number of experts for one token. With more, the largest step would not fit one dispatch.
pub(in crate::engine) const MAX_EXPERTS_PER_TOKEN: usize = 16;

/// Chooses each token's experts, and copies its input to a routed row for each of them.
///
/// A token chooses the experts with the largest logits, and of two equal ones the first. The executor keeps the choices
/// and their weights until the next op of this kind.
pub(in crate::engine) struct Route {
    /// The router's logit for each expert. The buffer is always f32.
    pub logits: BufferId,
    pub input: BufferId,
    pub output: BufferId,
    pub softmax: RouterSoftmax,
}

/// The logits over which the softmax is taken that gives each chosen expert its weight.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum RouterSoftmax {
    AllExperts,
    /// A token's weights add up to one.
    ChosenExperts,
}

/// Multiplies each routed row by the weight of its expert. An expert without rows is not read.
pub(in crate::engine) struct ExpertMatmul {
    /// The matmul of each expert. They have no bias, and differ only in the values of their weights, all of which
    /// have one format.
    pub experts: Vec<Matmul>,
}

impl ExpertMatmul {
    /// Applies `Matmul::split_mixed_gate` to every expert, which gives one op or two.
    pub fn split_mixed_gate(self) -> Vec<Self> {
        let mut ops = vec![Self { experts: Vec::new() }, Self { experts: Vec::new() }];
        for expert in self.experts {
            for (op, part) in ops.iter_mut().zip(expert.split_mixed_gate()) {
                op.experts.push(part);
            }
        }
        ops.retain(|op| !op.experts.is_empty());
        ops
    }
}

/// Multiplies each of a token's routed rows by its weight, and adds them to the token's row of the output.
pub(in crate::engine) struct Combine {
    pub input: BufferId,
    pub output: BufferId,
}
