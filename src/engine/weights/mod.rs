//! Weights as they lie in their files, and the views of them that a model's ops use.

mod checkpoint;
mod format;
mod lora;
mod matrix;
mod pickle;
mod quantize;
mod safetensors;
mod tensor;
mod torch;

pub(super) use self::{
    checkpoint::{Checkpoint, Cursor},
    format::{DType, WeightFormat},
    lora::LoraAdapter,
    matrix::{Encoded, Matrix},
    quantize::{BLOCK, NF4_LEVELS},
    tensor::Tensor,
};
