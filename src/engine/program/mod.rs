//! A model as a straight list of ops, and the batch of tokens (a step) that an executor runs it on.

mod buffer;
mod definition;
mod executor;
mod experts;
mod linear_attention;
mod logits;
mod matmul;
mod ops;
mod selection;
mod step;
mod validate;
mod validate_experts;
mod validate_linear_attention;

pub(super) use self::{
    buffer::*, definition::*, executor::*, experts::*, linear_attention::*, logits::*, matmul::*, ops::*, selection::*,
    step::*,
};
