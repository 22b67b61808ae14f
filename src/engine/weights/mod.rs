//! Reads model weights from safetensors and PyTorch files, merges LoRA adapters into them, and quantizes them.

mod checkpoint;
mod file;
mod format;
mod index;
mod lora;
mod matrix;
mod peft_config;
mod pickle;
mod quantize;
mod safetensors;
mod scope;
mod state_dict;
mod tensor;
mod torch;

pub(super) use self::{
    checkpoint::Checkpoint,
    format::{DType, WeightFormat},
    lora::LoraAdapter,
    matrix::{EncodedRow, Matrix},
    quantize::{NF4_LEVELS, QUANT_BLOCK_SIZE},
    scope::TensorScope,
    tensor::Tensor,
};
