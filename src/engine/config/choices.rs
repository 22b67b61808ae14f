//! Defines the settings that take one of a few values. Each also accepts Ai00's spelling.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The floating-point type of the KV cache and of the activations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Precision {
    #[default]
    #[serde(alias = "Fp16")]
    Fp16,
    #[serde(alias = "Fp32")]
    Fp32,
}

impl Precision {
    /// Returns the size of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::Fp16 => 2,
            Self::Fp32 => 4,
        }
    }
}

/// The rule by which the engine chooses its device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AdapterChoice {
    #[default]
    #[serde(alias = "Auto")]
    Auto,
    #[serde(alias = "Economical")]
    Economical,
    Wgpu,
    Cpu,
    #[serde(alias = "Manual")]
    Manual(usize),
}

/// The layers to quantize.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum QuantizedLayers {
    /// Every layer is quantized, and so is the output head.
    All,
    #[serde(untagged)]
    First(usize),
}

impl Default for QuantizedLayers {
    fn default() -> Self {
        Self::First(0)
    }
}

/// The format of the quantized layers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum QuantType {
    #[default]
    #[serde(alias = "Int8")]
    Int8,
    #[serde(alias = "NF4")]
    Nf4,
    #[serde(alias = "None")]
    None,
}

// schemars does not list serde's aliases, so these schemas are written out.

impl JsonSchema for QuantizedLayers {
    fn schema_name() -> Cow<'static, str> {
        "Layers".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A number of layers, or `all`.",
            "anyOf": [{"type": "integer", "minimum": 0, "maximum": u32::MAX}, {"type": "string", "enum": ["all"]}],
        })
    }
}

impl JsonSchema for QuantType {
    fn schema_name() -> Cow<'static, str> {
        "QuantType".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "A format of quantized weights.", "enum": ["int8", "nf4", "none", "Int8", "NF4", "None"]})
    }
}

impl JsonSchema for Precision {
    fn schema_name() -> Cow<'static, str> {
        "Precision".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "A floating-point width.", "enum": ["fp16", "fp32", "Fp16", "Fp32"]})
    }
}

impl JsonSchema for AdapterChoice {
    fn schema_name() -> Cow<'static, str> {
        "Adapter".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let manual_choice = |key: &str| {
            let row = json_schema!({
                "description": "A row of `inferlab adapters`.", "type": "integer", "minimum": 0, "maximum": 1024
            });
            json_schema!({"type": "object", "properties": {key: row}, "required": [key], "additionalProperties": false})
        };
        json_schema!({
            "description": "A choice of device.",
            "anyOf": [
                {"type": "string", "enum": ["auto", "economical", "wgpu", "cpu", "Auto", "Economical"]},
                manual_choice("manual"),
                manual_choice("Manual"),
            ],
        })
    }
}
