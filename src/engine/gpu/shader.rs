//! Embeds the WGSL templates, renders them, and converts the values that are put into them.

use std::{borrow::Cow, fs, path::Path};

use minijinja::{Environment, UndefinedBehavior, Value, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;

use crate::{
    digest,
    error::{Error, Result},
};

/// The templates come from the folder in this variable if it is set, so that trying a change needs no build.
const FOLDER_VARIABLE: &str = "INFERLAB_SHADER_DIR";

/// One file of `shaders/`.
struct ShaderFile {
    name: &'static str,
    template: &'static str,
}

/// The Jinja template of one compute shader, which is these files one after the other.
#[derive(Clone, Copy)]
pub(super) struct Shader(&'static [ShaderFile]);

/// Declares each shader as `common.wgsl` followed by its own files, and lists them all in `Shader::ALL`.
macro_rules! shaders {
    ($($constant:ident: $($file:literal),+;)*) => {
        impl Shader {
            $(pub const $constant: Self = Self(&[
                ShaderFile { name: "common", template: include_str!("shaders/common.wgsl") },
                $(ShaderFile { name: $file, template: include_str!(concat!("shaders/", $file, ".wgsl")) }),+
            ]);)*
            const ALL: &[Self] = &[$(Self::$constant),*];
        }
    };
}

shaders! {
    NORM: "norm";
    CONVERT_INPUT: "convert_input";
    MATMUL_STREAMED: "matmul", "matmul_weights", "matmul_blocks", "matmul_streamed";
    MATMUL_INTEGER: "matmul", "matmul_weights", "matmul_blocks", "matmul_integer";
    MATMUL_LOOPED: "matmul", "matmul_weights", "matmul_blocks", "matmul_looped";
    MATMUL_TILED: "matmul", "matmul_weights", "matmul_blocks", "matmul_tiled";
    MATMUL_COOPERATIVE: "matmul", "matmul_weights", "matmul_blocks", "matmul_cooperative";
    MATMUL_MERGE: "matmul", "matmul_merge";
    ROPE_AND_CACHE: "rope_and_cache";
    ATTENTION: "softmax", "attention";
    ATTENTION_MERGE: "softmax", "attention_merge";
    CHOOSE_EXPERTS: "choose_experts";
    GROUP_BY_EXPERT: "group_by_expert";
    SCATTER_TO_EXPERTS: "scatter_to_experts";
    COMBINE_EXPERTS: "combine_experts";
    TOKEN_SHIFT: "token_shift";
    WKV4: "wkv4";
    DELTA_TERMS: "heads", "delta_terms";
    MATRIX_WKV: "heads", "matrix_wkv";
    HEAD_NORM: "heads", "head_norm";
    CAUSAL_CONV: "causal_conv";
    GATED_DELTA: "heads", "gated_delta";
    ADJUST_LOGITS: "selection", "adjust_logits";
    TOP_K: "top_k";
    DRAW_TOKEN: "selection", "draw_token";
    LIMITS: "limits";
}

impl ShaderFile {
    fn read(&self) -> Result<Cow<'static, str>> {
        let Some(folder) = std::env::var_os(FOLDER_VARIABLE) else { return Ok(self.template.into()) };
        let path = Path::new(&folder).join(format!("{}.wgsl", self.name));
        let text = fs::read_to_string(&path).map_err(|error| {
            Error::input(format!("cannot read {}: {error}", path.display()))
                .fix(format!("correct or unset {FOLDER_VARIABLE}"))
        })?;
        Ok(text.into())
    }
}

impl Shader {
    pub fn name(self) -> &'static str {
        self.0[self.0.len() - 1].name
    }

    fn template(self) -> Result<String> {
        self.0.iter().map(ShaderFile::read).collect()
    }

    /// Returns the WGSL for these constants.
    pub fn render(self, constants: &Value) -> Result<String> {
        let syntax = SyntaxConfig::builder().trim_blocks(true).build().expect("the default delimiters are valid");
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_syntax(syntax);
        environment
            .render_named_str(self.name(), &self.template()?, constants)
            .map_err(|error| Error::unavailable(format!("cannot render a shader: {error}")))
    }
}

/// Returns a digest that changes with any shader.
pub(in crate::engine) fn shaders_digest() -> Result<String> {
    let templates: String = Shader::ALL.iter().map(|shader| shader.template()).collect::<Result<_>>()?;
    Ok(digest::of_bytes(templates.as_bytes()))
}

/// Converts a struct, an enum or a list to the form in which a template reads it.
pub(super) fn template_value(value: &impl Serialize) -> Value {
    Value::from(Serde(value))
}

/// Formats a number as a WGSL float literal that has exactly its value.
pub(super) fn float_literal(number: f32) -> String {
    format!("{number:e}")
}
