//! Defines the spec's `target.model`: one model, or a seeded mix of several.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{document::Problem, random::RandomStream};

/// One model, or a mix of models.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum ModelChoice {
    One(String),
    Mix(#[schemars(length(min = 1))] Vec<WeightedModel>),
}

/// A model or a LoRA adapter that takes a part of the requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WeightedModel {
    /// The name that the server knows it by.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Its share of the requests, relative to the other weights.
    #[serde(default = "default_weight")]
    #[schemars(range(max = 1e9), extend("exclusiveMinimum" = 0))]
    pub weight: f64,
}

fn default_weight() -> f64 {
    1.0
}

impl ModelChoice {
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::One(name) => vec![name],
            Self::Mix(models) => models.iter().map(|model| model.name.as_str()).collect(),
        }
    }

    /// Returns the name of the model whose tokenizer counts the lengths.
    pub fn first_name(&self) -> &str {
        self.names()[0]
    }

    /// Returns the model for the entry on this line of the population. Every variant, shard and rerun draws the same.
    pub fn name_for_line(&self, seed: u64, line: usize) -> &str {
        let models = match self {
            Self::One(name) => return name,
            Self::Mix(models) => models,
        };
        let total_weight: f64 = models.iter().map(|model| model.weight).sum();
        let mut remaining = RandomStream::new(seed, "model", &[line as u64]).unit_interval() * total_weight;
        let drawn = models.iter().find(|model| {
            remaining -= model.weight;
            remaining < 0.0
        });
        // Rounding may leave a draw at the very end of the range.
        &drawn.unwrap_or(&models[models.len() - 1]).name
    }

    pub(super) fn check(&self) -> Option<Problem> {
        let names = self.names();
        let repeated = (0..names.len()).find(|&index| names[..index].contains(&names[index]))?;
        let path = format!("target.model.{repeated}");
        Some(Problem::new(&path, "the mix has this model twice", "list it once, with the sum of the weights"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mix_follows_its_weights_and_its_seed() {
        let mix: ModelChoice = serde_json::from_str(r#"[{"name": "base", "weight": 3}, {"name": "lora"}]"#).unwrap();
        let draws = |seed| (0..4000).map(|line| mix.name_for_line(seed, line)).collect::<Vec<_>>();
        let base_count = draws(1).iter().filter(|name| **name == "base").count();
        assert!((2900..3100).contains(&base_count), "{base_count}");
        assert_eq!(draws(1), draws(1));
        assert_ne!(draws(1), draws(2));
    }
}
