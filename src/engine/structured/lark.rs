//! Collects the rules of a grammar in llguidance's dialect of Lark.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::error::{Error, Result};

const MAX_GRAMMAR_MIB: usize = 1;

/// Between the parts of JSON there may be a space, or a new line with its indentation. So a model cannot fill its
/// reply with white space.
const JSON_SPACE: &str = r"\x20|\n[\x20\t]{0,20}";
/// This is an expression for any text, or none.
pub(super) const ANY_TEXT: &str = "/(?s:.*)/";

/// Returns an expression for exactly this text.
pub(super) fn literal(text: &str) -> String {
    json!(text).to_string()
}

/// Collects rules. A method that adds one returns its name.
#[derive(Default)]
pub(super) struct GrammarWriter {
    text: String,
    /// The name of each rule, by all that follows the name. A rule that is needed twice is written once.
    names: HashMap<String, String>,
}

impl GrammarWriter {
    pub fn rule(&mut self, expression: &str) -> Result<String> {
        self.define(format!(": {expression}"))
    }

    /// Adds a rule that ends as soon as it matches, whatever else might have matched a longer text.
    pub fn lazy_rule(&mut self, expression: &str) -> Result<String> {
        self.define(format!("[lazy]: {expression}"))
    }

    pub fn json(&mut self, mut schema: Map<String, Value>) -> Result<String> {
        schema.insert("x-guidance".into(), json!({"whitespace_pattern": JSON_SPACE}));
        self.rule(&format!("%json {}", Value::Object(schema)))
    }

    /// Returns the whole grammar, which matches what `start` matches.
    pub fn finish(self, start: &str) -> String {
        format!("start: {start}\n{}", self.text)
    }

    fn define(&mut self, definition: String) -> Result<String> {
        if let Some(name) = self.names.get(&definition) {
            return Ok(name.clone());
        }
        let name = format!("rule_{}", self.names.len());
        self.text += &format!("{name}{definition}\n");
        if self.text.len() > MAX_GRAMMAR_MIB << 20 {
            return Err(Error::input(format!("the request's schemas have over {MAX_GRAMMAR_MIB} MiB together"))
                .fix("use fewer or smaller ones"));
        }
        self.names.insert(definition, name.clone());
        Ok(name)
    }
}
