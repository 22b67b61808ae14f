//! Reads what a server states of its version and configuration, and keeps only what is safe and useful to store.
//!
//! The result is flat, with keys such as `vllm_config.cache_config.block_size`, so that two can be compared by key.

use serde_json::{Map, Value};

use super::server::HttpServer;
use crate::{
    secret_names::{is_secret_name, words_of},
    secrets::redact,
    wire::Dialect,
};

const MAX_KEYS: usize = 2000;
/// A longer key or value, such as a chat template, is left out.
const MAX_BYTES: usize = 256;
/// A shorter secret is not looked for inside other values, where it could be a part of any word.
const MIN_SECRET_BYTES: usize = 6;
/// The tokens of well-known services start with one of these.
const TOKEN_PREFIXES: [&str; 7] = ["hf_", "sk-", "eyJ", "ghp_", "github_pat_", "AKIA", "AIza"];
const MIN_TOKEN_BYTES: usize = 20;

/// A key with one of these words has another value after each start of a server.
const CHANGING_WORDS: [&str; 8] = ["port", "ports", "seed", "pid", "uuid", "addr", "ipc", "shm"];
/// So have these keys, or they change while the server runs.
const CHANGING_KEYS: [&str; 16] = [
    // These are vLLM's.
    "system_env",
    "instance_id",
    "engine_id",
    "cache_dir",
    "local_cache_dir",
    "compilation_time",
    "static_forward_context",
    // These are SGLang's.
    "internal_states",
    "kv_events",
    // These are llama.cpp's.
    "media_marker",
    "is_sleeping",
    "is_processing",
    "id_task",
    "prompt",
    // These are those of `inferlab serve`.
    "load_s",
    "cache_peak_bytes",
];

impl HttpServer {
    /// Returns the first replica's version and configuration, or `None` if it states nothing.
    pub async fn read_description(&self) -> Option<Map<String, Value>> {
        let replica = &self.replicas[0];
        // Only TGI's own protocol has no dialect.
        let dialect = replica.info.dialect.unwrap_or(Dialect::Tgi);
        let mut stated = Map::new();
        for paths in dialect.profile().description_routes {
            for path in *paths {
                if let Value::Object(reply) = replica.control.get_json(path).await {
                    stated.extend(reply);
                    break;
                }
            }
        }
        Some(clean(&stated)).filter(|description| !description.is_empty())
    }
}

fn clean(stated: &Map<String, Value>) -> Map<String, Value> {
    let mut flattener = Flattener::default();
    flattener.add_all("", stated);
    let Flattener { values, secrets } = flattener;
    let safe_values = values.into_iter().filter_map(|(key, value)| Some((redact(&key), safe_value(value, &secrets)?)));
    safe_values.take(MAX_KEYS).collect()
}

#[derive(Default)]
struct Flattener {
    values: Map<String, Value>,
    /// The values of the keys that name a secret, which another value may repeat.
    secrets: Vec<String>,
}

impl Flattener {
    fn add_all(&mut self, prefix: &str, entries: &Map<String, Value>) {
        for (name, value) in entries {
            let key = format!("{prefix}{name}");
            if is_secret_name(name) && !value.is_boolean() {
                self.note_secret(value);
            } else if !is_changing(name) && key.len() <= MAX_BYTES {
                self.add(key, value);
            }
        }
    }

    fn add(&mut self, key: String, value: &Value) {
        // SGLang has settings that are JSON inside a text, and hold the passwords of storage servers.
        let inner_json = value.as_str().and_then(|text| serde_json::from_str::<Map<_, _>>(text).ok());
        match inner_json.as_ref().or(value.as_object()) {
            Some(entries) => self.add_all(&format!("{key}."), entries),
            None if value.is_null() => {}
            None => _ = self.values.insert(key, value.clone()),
        }
    }

    fn note_secret(&mut self, value: &Value) {
        match value {
            Value::String(text) if text.len() >= MIN_SECRET_BYTES => self.secrets.push(text.clone()),
            Value::Array(items) => items.iter().for_each(|item| self.note_secret(item)),
            _ => {}
        }
    }
}

fn is_changing(name: &str) -> bool {
    CHANGING_KEYS.contains(&name) || words_of(name).iter().any(|word| CHANGING_WORDS.contains(&word.as_str()))
}

/// Returns a value as it may be stored, or `None` if it is too long or may hold a secret.
fn safe_value(value: Value, secrets: &[String]) -> Option<Value> {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    if text.len() > MAX_BYTES || secrets.iter().any(|secret| text.contains(secret)) {
        return None;
    }
    let redacted = redact(&text);
    match value {
        _ if may_hold_secret(&redacted) => None,
        Value::String(_) => Some(redacted.into()),
        _ => (redacted == text).then_some(value),
    }
}

/// Returns whether a text has a token, or the name of a secret with more after it, as `password=abc` has.
fn may_hold_secret(text: &str) -> bool {
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && !"_-".contains(character);
    let parts: Vec<&str> = text.split(is_separator).filter(|part| !part.is_empty()).collect();
    let is_token =
        |part: &&str| part.len() >= MIN_TOKEN_BYTES && TOKEN_PREFIXES.iter().any(|start| part.starts_with(start));
    parts.iter().any(is_token) || parts.iter().rev().skip(1).any(|part| is_secret_name(part))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn settings_are_kept_without_secrets_and_without_what_is_huge_or_changes() {
        let stated = json!({
            "version": "0.5.1",
            "max_total_tokens": 4096,
            "cache_config": {"block_size": 16, "sizes": [1, 2], "unset": null},
            "api_key": "made-up-key",
            "model_config": {"hf_token": "made-up-token", "seed": 7},
            "note": "started with made-up-key",
            "storage": "redis://user:made-up-password@store.example:6379/0",
            "storages": ["redis://user:made-up-password@store.example"],
            "extra_config": r#"{"region": "north", "secretAccessKey": "made-up-secret"}"#,
            "connection": "host=store;password=other-made-up",
            "arguments": ["--admin-api-key", "third-made-up"],
            "revision": "hf_madeUpMadeUpMadeUpMadeUp",
            "chat_template": "x".repeat(1000),
            "nccl_port": 30001,
            "random_seed": 12345,
            "internal_states": [{"last_gen_throughput": 3.5}],
        });
        let expected = json!({
            "version": "0.5.1",
            "max_total_tokens": 4096,
            "cache_config.block_size": 16,
            "cache_config.sizes": [1, 2],
            "storage": "redis://***@store.example:6379/0",
            "extra_config.region": "north",
        });
        assert_eq!(Value::from(clean(stated.as_object().unwrap())), expected);
    }
}
