//! Reads model weights from safetensors, GGUF and PyTorch files, merges LoRA adapters into them, and quantizes them.

mod blocks;
mod checkpoint;
mod file;
mod format;
mod gguf;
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
    blocks::{BLOCK_TYPES, BlockLayout, BlockOffset, BlockPanel, BlockType, CodePlace, QUAD_SIZE, RUN_SIZE},
    checkpoint::Checkpoint,
    format::{DType, StoredType, WeightFormat},
    lora::LoraAdapter,
    matrix::{EncodedRow, Matrix},
    quantize::{NF4_LEVELS, QUANT_BLOCK_SIZE},
    scope::TensorScope,
    tensor::Tensor,
};
