//! The flags with which `generate` and `serve` configure the engine.
//!
//! Each flag becomes a `KEY=VALUE` override of the config file, so one schema validates flags and files alike.

use std::path::PathBuf;

use inferlab::engine::EngineConfig;
use serde_json::{Value, json};

#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineFlags {
    /// The engine's settings, in YAML or JSON. Flags win over it.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A Hugging Face folder, a .gguf file, a hub id (org/name[:Q4_K_M][@revision]), an RWKV .st or .pth file, or random:SHAPE.
    #[arg(long, visible_alias = "model", value_name = "PATH", required_unless_present = "config")]
    model_path: Option<String>,
    /// The SHA-256 that the weights must have.
    #[arg(long, value_name = "DIGEST")]
    expected_sha256: Option<String>,
    /// A tokenizer.json, its folder, a hub id, a .gguf file, an RWKV World vocabulary, or `bytes` [default: the model's].
    #[arg(long, value_name = "PATH")]
    tokenizer_path: Option<String>,
    /// A LoRA adapter to blend in. May be repeated.
    #[arg(long, value_name = "PATH[=ALPHA]")]
    lora: Vec<String>,
    /// An initial state: a tuned RWKV state or a text file. The first is the default. May be repeated.
    #[arg(long, value_name = "PATH")]
    state: Vec<String>,
    /// Quantize this many of the first layers, or `all` [default: 0].
    #[arg(long, value_name = "N")]
    quant: Option<String>,
    /// int8 or nf4 [default: int8].
    #[arg(long, value_name = "TYPE")]
    quant_type: Option<String>,
    /// The rule at which a grammar starts [default: start].
    #[arg(long, value_name = "RULE")]
    start_nonterminal: Option<String>,
    /// Whether to remember which tokens each state of a grammar allows [default: true].
    #[arg(long, value_name = "BOOL")]
    enable_bytes_cache: Option<bool>,
    /// Whether to reuse shared prefixes [default: true].
    #[arg(long, value_name = "BOOL")]
    prefix_cache: Option<bool>,
    /// fp16 or fp32 [default: fp16].
    #[arg(long)]
    precision: Option<String>,
    /// auto, economical, wgpu, cpu, or a row of `inferlab adapters` [default: auto].
    #[arg(long)]
    adapter: Option<String>,
    /// Most tokens in one forward step [default: 128].
    #[arg(long, value_name = "N")]
    token_chunk_size: Option<u32>,
    /// Most requests resident at once [default: 8].
    #[arg(long, value_name = "N")]
    max_batch: Option<u32>,
    /// The longest request, in tokens [default: the model's].
    #[arg(long, value_name = "N")]
    max_context: Option<u32>,
    /// Size of the KV pool, in tokens [default: what max_batch requests need].
    #[arg(long, value_name = "N")]
    cache_tokens: Option<u32>,
    /// Threads of the CPU executor [default: all cores].
    #[arg(long, value_name = "N")]
    threads: Option<u32>,
}

impl EngineFlags {
    /// Loads the config file, if there is one, and applies the flags on top of it.
    pub fn load_config(&self) -> inferlab::Result<EngineConfig> {
        EngineConfig::load(self.config.as_deref(), &self.overrides())
    }

    /// Loads the config, or returns `None` if no engine flag was given.
    pub fn load_config_if_given(&self) -> inferlab::Result<Option<EngineConfig>> {
        if self.config.is_none() && self.overrides().is_empty() {
            return Ok(None);
        }
        self.load_config().map(Some)
    }

    /// Returns a `KEY=VALUE` override for each flag that was given. The values are in YAML.
    fn overrides(&self) -> Vec<String> {
        let loras = self.lora.iter().map(|flag| lora_setting(flag));
        let states = self.state.iter().enumerate().map(|(index, path)| json!({"path": path, "default": index == 0}));
        let settings = [
            ("lora", non_empty_list(loras.collect())),
            ("state", non_empty_list(states.collect())),
            ("quant", self.quant.clone()),
            ("quant_type", self.quant_type.clone()),
            ("bnf.start_nonterminal", self.start_nonterminal.as_deref().map(quote)),
            ("bnf.enable_bytes_cache", self.enable_bytes_cache.map(|enabled| enabled.to_string())),
            ("prefix_cache", self.prefix_cache.map(|enabled| enabled.to_string())),
            ("model_path", self.model_path.as_deref().map(quote)),
            ("expected_sha256", self.expected_sha256.clone()),
            ("tokenizer_path", self.tokenizer_path.as_deref().map(quote)),
            ("precision", self.precision.clone()),
            ("adapter", self.adapter.as_deref().map(adapter_setting)),
            ("token_chunk_size", self.token_chunk_size.map(|count| count.to_string())),
            ("max_batch", self.max_batch.map(|count| count.to_string())),
            ("max_context", self.max_context.map(|count| count.to_string())),
            ("cache_tokens", self.cache_tokens.map(|count| count.to_string())),
            ("threads", self.threads.map(|count| count.to_string())),
        ];
        settings.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?))).collect()
    }
}

/// Quotes `text`, so that YAML reads it as a string whatever it contains.
fn quote(text: &str) -> String {
    json!(text).to_string()
}

fn non_empty_list(items: Vec<Value>) -> Option<String> {
    (!items.is_empty()).then(|| json!(items).to_string())
}

/// Converts `--lora PATH[=ALPHA]`. If no number follows the last `=`, the whole text is the path.
fn lora_setting(flag: &str) -> Value {
    if let Some((path, alpha)) = flag.rsplit_once('=')
        && let Ok(alpha) = alpha.parse::<f64>()
    {
        return json!({"path": path, "alpha": alpha});
    }
    json!({"path": flag})
}

/// Converts `--adapter`, where a number stands for a row of `inferlab adapters`.
pub fn adapter_setting(flag: &str) -> String {
    if flag.parse::<u32>().is_ok() { format!("{{manual: {flag}}}") } else { flag.into() }
}
