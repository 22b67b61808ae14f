//! Embeds the WGSL templates, and converts the values that are put into them.

use minijinja::{Value, value::Serde};
use serde::Serialize;

/// The Jinja template of one compute shader.
#[derive(Clone, Copy)]
pub(super) struct Shader {
    pub name: &'static str,
    pub template: &'static str,
}

/// Makes a `Shader` of `common.wgsl`, the files that are named after `with`, and the shader's own file.
macro_rules! shader {
    ($name:literal $(, with $shared:literal)*) => {
        Shader {
            name: $name,
            template: concat!(
                include_str!("shaders/common.wgsl"),
                $(include_str!(concat!("shaders/", $shared, ".wgsl")),)*
                include_str!(concat!("shaders/", $name, ".wgsl")),
            ),
        }
    };
}

impl Shader {
    pub const NORM: Self = shader!("norm");
    pub const MATMUL_STREAMED: Self = shader!("matmul_streamed", with "matmul", with "matmul_blocks");
    pub const MATMUL_TILED: Self = shader!("matmul_tiled", with "matmul", with "matmul_blocks");
    pub const ROPE_AND_CACHE: Self = shader!("rope_and_cache");
    pub const ATTENTION: Self = shader!("attention", with "softmax");
    pub const ATTENTION_MERGE: Self = shader!("attention_merge", with "softmax");
    pub const CHOOSE_EXPERTS: Self = shader!("choose_experts");
    pub const GROUP_BY_EXPERT: Self = shader!("group_by_expert");
    pub const SCATTER_TO_EXPERTS: Self = shader!("scatter_to_experts");
    pub const COMBINE_EXPERTS: Self = shader!("combine_experts");
    pub const TOKEN_SHIFT: Self = shader!("token_shift");
    pub const WKV4: Self = shader!("wkv4");
    pub const DELTA_TERMS: Self = shader!("delta_terms", with "heads");
    pub const MATRIX_WKV: Self = shader!("matrix_wkv", with "heads");
    pub const HEAD_NORM: Self = shader!("head_norm", with "heads");
    pub const CAUSAL_CONV: Self = shader!("causal_conv");
    pub const GATED_DELTA: Self = shader!("gated_delta", with "heads");
    pub const TOP_K: Self = shader!("top_k");
}

/// Converts a struct, an enum or a list to the form in which a template reads it.
pub(super) fn template_value(value: &impl Serialize) -> Value {
    Value::from(Serde(value))
}

/// Formats a number as a WGSL float literal that has exactly its value.
pub(super) fn float_literal(number: f32) -> String {
    format!("{number:e}")
}
