//! Reads the sizes of a mixture of experts from a `config.json`. The defaults are those of Qwen3-MoE in `transformers`.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::options::{MAX_DIMENSION, malformed};
use crate::{
    engine::program::{MAX_EXPERTS, MAX_EXPERTS_PER_TOKEN, RouterSoftmax, Routing},
    error::{Error, Result},
};

#[derive(Deserialize)]
#[serde(default)]
pub(super) struct ExpertsConfig {
    #[serde(alias = "num_local_experts")]
    num_experts: usize,
    num_experts_per_tok: usize,
    pub moe_intermediate_size: usize,
    norm_topk_prob: bool,
    /// The last of every so many layers has experts.
    decoder_sparse_step: usize,
    /// These layers have an ordinary MLP in any case.
    mlp_only_layers: Option<Vec<usize>>,
}

impl Default for ExpertsConfig {
    fn default() -> Self {
        Self {
            num_experts: 128,
            num_experts_per_tok: 8,
            moe_intermediate_size: 768,
            norm_topk_prob: false,
            decoder_sparse_step: 1,
            mlp_only_layers: None,
        }
    }
}

impl ExpertsConfig {
    pub fn parse(json: &Map<String, Value>) -> Result<Self> {
        let mut json = json.clone();
        // A config may have the number under both of its names, which is an error only if they disagree.
        if json.get("num_experts") == json.get("num_local_experts") {
            json.remove("num_local_experts");
        }
        let config = Self::deserialize(&json).map_err(malformed)?;
        for (key, value, max) in [
            ("num_experts", config.num_experts, MAX_EXPERTS),
            ("num_experts_per_tok", config.num_experts_per_tok, config.num_experts.min(MAX_EXPERTS_PER_TOKEN)),
            ("moe_intermediate_size", config.moe_intermediate_size, MAX_DIMENSION),
            ("decoder_sparse_step", config.decoder_sparse_step, MAX_DIMENSION),
        ] {
            if !(1..=max).contains(&value) {
                let cause = format!("{key} is {value}, outside 1 to {max}");
                return Err(Error::input(cause).fix("use a model within these limits"));
            }
        }
        Ok(config)
    }

    pub fn routing(&self) -> Routing {
        Routing { experts: self.num_experts, per_token: self.num_experts_per_tok }
    }

    pub fn softmax(&self) -> RouterSoftmax {
        if self.norm_topk_prob { RouterSoftmax::ChosenExperts } else { RouterSoftmax::AllExperts }
    }

    pub fn has_experts(&self, layer: usize) -> bool {
        let is_mlp_only = self.mlp_only_layers.as_ref().is_some_and(|layers| layers.contains(&layer));
        !is_mlp_only && (layer + 1).is_multiple_of(self.decoder_sparse_step)
    }
}
