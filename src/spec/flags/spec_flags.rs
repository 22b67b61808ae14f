//! Defines `SpecFlags`: the changes that the command line makes to a spec.

/// Changes to a spec, as the flags of `inferlab run` give them. Errors call each field by the name of its flag.
///
/// Texts are taken literally, and paths are relative to the working folder. An empty list changes nothing.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct SpecFlags {
    /// `--url`: a server's address, or those of its replicas.
    pub urls: Vec<String>,
    /// `--embedded`: a model for the embedded engine.
    pub embedded: Option<String>,
    /// `--model`: the model to ask a server for.
    pub model: Option<String>,
    /// `--api-key-env`: the environment variable that holds the API key.
    pub api_key_env: Option<String>,
    /// `--tokenizer`: what lengths are counted with.
    pub tokenizer: Option<String>,
    /// `--dataset`: a file, or a name in the catalog.
    pub dataset: Option<String>,
    /// `--input-tokens`: the length of each made-up prompt.
    pub input_tokens: Option<u32>,
    /// `--output-tokens`: the length of each output.
    pub output_tokens: Option<u32>,
    /// `--concurrency`: the number of streams in each case.
    pub concurrency: Vec<u32>,
    /// `--rate`: the requests a second in each case.
    pub rate: Vec<f64>,
    /// `--requests`: the measured requests of every case, or of each.
    pub requests: Vec<u32>,
    /// `--sessions`: the measured sessions of every case, or of each.
    pub sessions: Vec<u32>,
    /// `--duration`: how long each case sends requests for, such as `30s`.
    pub duration: Option<String>,
    /// `--set`: `KEY=VALUE` overrides, whose values are YAML and whose paths are relative to the spec's folder.
    pub overrides: Vec<String>,
}
