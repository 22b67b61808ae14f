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
    /// A Hugging Face model folder, or a hub id: org/name[@revision].
    #[arg(long, visible_alias = "model", value_name = "PATH", required_unless_present = "config")]
    model_path: Option<String>,
    /// The SHA-256 that the weights must have.
    #[arg(long, value_name = "DIGEST")]
    expected_sha256: Option<String>,
    /// A tokenizer.json, its folder, a hub id, or `bytes` [default: the model's].
    #[arg(long, value_name = "PATH")]
    tokenizer_path: Option<String>,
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
        let quoted = |text: &Option<String>| text.as_ref().map(|text| json!(text).to_string());
        let number = |count: Option<u32>| count.map(|count| count.to_string());
        let adapter = self
            .adapter
            .clone()
            .map(|name| if name.parse::<u32>().is_ok() { format!("{{manual: {name}}}") } else { name });
        let flags = [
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
        let overrides: Vec<String> =
            flags.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?))).collect();
        EngineConfig::load(self.config.as_deref(), &overrides)
    }
}
