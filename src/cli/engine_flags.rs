//! The engine's settings as flags. They become overrides, so one schema checks flags and files alike.

use std::path::PathBuf;

use inferlab::engine::EngineConfig;
use serde_json::json;

#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineFlags {
    /// The engine's settings, in YAML or JSON. Flags win over it.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A Hugging Face folder, a hub id (org/name[@revision]), an RWKV .st or .pth file, or random:SHAPE.
    #[arg(long, visible_alias = "model", value_name = "PATH", required_unless_present = "config")]
    model_path: Option<String>,
    /// The SHA-256 that the weights must have.
    #[arg(long, value_name = "DIGEST")]
    expected_sha256: Option<String>,
    /// A tokenizer.json, its folder, a hub id, an RWKV World vocabulary, or `bytes` [default: the model's].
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
    pub fn load(&self) -> inferlab::Result<EngineConfig> {
        EngineConfig::load(self.config.as_deref(), &self.overrides())
    }

    pub fn load_if_given(&self) -> inferlab::Result<Option<EngineConfig>> {
        (self.config.is_some() || !self.overrides().is_empty()).then(|| self.load()).transpose()
    }

    fn overrides(&self) -> Vec<String> {
        let quoted = |text: &Option<String>| text.as_ref().map(|text| json!(text).to_string());
        let number = |count: Option<u32>| count.map(|count| count.to_string());
        let adapter = self
            .adapter
            .clone()
            .map(|name| if name.parse::<u32>().is_ok() { format!("{{manual: {name}}}") } else { name });
        let list = |items: Vec<serde_json::Value>| (!items.is_empty()).then(|| json!(items).to_string());
        let lora = |flag: &String| match flag
            .rsplit_once('=')
            .and_then(|(path, alpha)| Some((path, alpha.parse::<f64>().ok()?)))
        {
            Some((path, alpha)) => json!({"path": path, "alpha": alpha}),
            None => json!({"path": flag}),
        };
        let states = self.state.iter().enumerate().map(|(index, path)| json!({"path": path, "default": index == 0}));
        let flags = [
            ("lora", list(self.lora.iter().map(lora).collect())),
            ("state", list(states.collect())),
            ("quant", self.quant.clone()),
            ("quant_type", self.quant_type.clone()),
            ("bnf.start_nonterminal", quoted(&self.start_nonterminal)),
            ("bnf.enable_bytes_cache", self.enable_bytes_cache.map(|on| on.to_string())),
            ("prefix_cache", self.prefix_cache.map(|on| on.to_string())),
            ("model_path", quoted(&self.model_path)),
            ("expected_sha256", self.expected_sha256.clone()),
            ("tokenizer_path", quoted(&self.tokenizer_path)),
            ("precision", self.precision.clone()),
            ("adapter", adapter),
            ("token_chunk_size", number(self.token_chunk_size)),
            ("max_batch", number(self.max_batch)),
            ("max_context", number(self.max_context)),
            ("cache_tokens", number(self.cache_tokens)),
            ("threads", number(self.threads)),
        ];
        flags.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?))).collect()
    }
}
