//! Reads and validates the keys of a `config.json` that only Qwen3.5 has.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::options::{malformed, non_null, unsupported};
use crate::{
    engine::program::{DeltaHeads, ValueHeadOrder},
    error::Result,
};

const MAX_HEADS: usize = 1024;
/// A GPU thread keeps a whole column of a head's state in its registers.
const MAX_HEAD_DIM: usize = 256;
const MAX_KERNEL_DIM: usize = 16;

/// The options of linear attention, under their names in the config.
#[derive(Default, Deserialize)]
pub(super) struct LinearAttentionConfig {
    pub linear_conv_kernel_dim: usize,
    linear_key_head_dim: usize,
    linear_value_head_dim: usize,
    linear_num_key_heads: usize,
    linear_num_value_heads: usize,
    /// Without `layer_types`, the last of every so many layers has full attention.
    pub full_attention_interval: usize,
    #[serde(skip)]
    pub value_head_order: ValueHeadOrder,
}

impl LinearAttentionConfig {
    pub fn parse(json: &Map<String, Value>) -> Result<Self> {
        check_gates(json)?;
        let config = Self::deserialize(json).map_err(malformed)?;
        config.check_sizes()?;
        Ok(config)
    }

    fn check_sizes(&self) -> Result<()> {
        if self.full_attention_interval == 0 {
            return Err(malformed("full_attention_interval is 0"));
        }
        for (key, count) in [
            ("linear_num_key_heads", self.linear_num_key_heads),
            ("linear_num_value_heads", self.linear_num_value_heads),
        ] {
            if !(1..=MAX_HEADS).contains(&count) {
                return Err(malformed(format!("{key} is {count}, outside 1 to {MAX_HEADS}")));
            }
        }
        if !self.linear_num_value_heads.is_multiple_of(self.linear_num_key_heads) {
            return Err(malformed("linear_num_value_heads is not a multiple of linear_num_key_heads"));
        }
        for (key, size) in
            [("linear_key_head_dim", self.linear_key_head_dim), ("linear_value_head_dim", self.linear_value_head_dim)]
        {
            if !size.is_multiple_of(4) || !(4..=MAX_HEAD_DIM).contains(&size) {
                return Err(unsupported(key, &size.into())
                    .fix(format!("use a model in which it is a multiple of 4, up to {MAX_HEAD_DIM}")));
            }
        }
        if !(2..=MAX_KERNEL_DIM).contains(&self.linear_conv_kernel_dim) {
            return Err(unsupported("linear_conv_kernel_dim", &self.linear_conv_kernel_dim.into())
                .fix(format!("use a model in which it is 2 to {MAX_KERNEL_DIM}")));
        }
        Ok(())
    }

    /// Returns whether the weights have their value heads in another order than a Hugging Face checkpoint has.
    pub fn has_reordered_heads(&self) -> bool {
        matches!(self.value_head_order, ValueHeadOrder::Tiled)
            && self.linear_num_value_heads > self.linear_num_key_heads
    }

    pub fn heads(&self) -> DeltaHeads {
        DeltaHeads {
            key_count: self.linear_num_key_heads,
            value_count: self.linear_num_value_heads,
            key_size: self.linear_key_head_dim,
            value_size: self.linear_value_head_dim,
            order: self.value_head_order,
        }
    }
}

/// Fails if the config asks for other gates than the released models have, which `transformers` always computes.
fn check_gates(json: &Map<String, Value>) -> Result<()> {
    if let Some(value) = non_null(json, "attn_output_gate").filter(|&value| value != true) {
        return Err(unsupported("attn_output_gate", value));
    }
    if let Some(value) = non_null(json, "output_gate_type").filter(|&value| value != "silu" && value != "swish") {
        return Err(unsupported("output_gate_type", value));
    }
    Ok(())
}
