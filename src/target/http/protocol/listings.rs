//! The models that a server lists at `/v1/models`.

use serde_json::Value;

/// The elements of a server's list of models.
#[derive(Default)]
pub(in crate::target::http) struct Listings(pub(super) Vec<Value>);

impl Listings {
    pub fn names(&self) -> Vec<&str> {
        self.0.iter().filter_map(|listing| listing["id"].as_str()).collect()
    }

    pub fn contains(&self, model: &str) -> bool {
        self.0.iter().any(|listing| is_listing_of(listing, model))
    }

    /// Returns the context length that is listed for a model, if there is one.
    pub fn context_of(&self, model: &str) -> Option<u64> {
        let listing = self.0.iter().find(|listing| is_listing_of(listing, model))?;
        listed_context(listing).filter(|&tokens| tokens > 0)
    }
}

/// Returns the context length in a model's element of `/v1/models`.
pub(super) fn listed_context(listing: &Value) -> Option<u64> {
    listing["max_model_len"].as_u64().or(listing["meta"]["n_ctx"].as_u64())
}

pub(super) fn is_listing_of(listing: &Value, model: &str) -> bool {
    let aliases = listing["aliases"].as_array().into_iter().flatten();
    let mut names = aliases.chain([&listing["id"]]).filter_map(Value::as_str);
    // Ollama lists a model without a tag as `name:latest`.
    // Gemini lists its models as `models/name`, and takes either form.
    names.any(|name| [name, name.trim_end_matches(":latest"), name.trim_start_matches("models/")].contains(&model))
}
