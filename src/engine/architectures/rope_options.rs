//! Looks up the options of RoPE in the places where a `config.json` may have them.

use serde_json::{Map, Value};

use super::options::malformed;
use crate::error::Result;

/// Looks up RoPE's options in the config's RoPE sections, and then at its top level.
pub(super) struct RopeOptions<'a> {
    pub sections: Vec<&'a Map<String, Value>>,
    pub top_level: &'a Map<String, Value>,
}

impl<'a> RopeOptions<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Value> {
        let objects = self.sections.iter().copied().chain([self.top_level]);
        objects.filter_map(|object| object.get(key)).find(|value| !value.is_null())
    }

    pub fn positive(&self, key: &str) -> Result<f32> {
        match self.get(key).and_then(Value::as_f64) {
            Some(value) if value > 0.0 => Ok(value as f32),
            _ => Err(malformed(format!("RoPE needs a positive {key}"))),
        }
    }

    pub fn optional_positive(&self, key: &str) -> Result<Option<f32>> {
        self.get(key).map(|_| self.positive(key)).transpose()
    }
}
