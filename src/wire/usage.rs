//! Reads token counts, under the names that OpenAI-compatible servers give them.

use serde::Deserialize;

use super::count;
use crate::request::Usage;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct UsageBlock {
    #[serde(deserialize_with = "count")]
    prompt_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    completion_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<UsageDetails>,
    completion_tokens_details: Option<UsageDetails>,
    /// Ai00's name for the prompt tokens.
    #[serde(deserialize_with = "count")]
    prompt: Option<u64>,
    /// Ai00's name for the output tokens.
    #[serde(deserialize_with = "count")]
    completion: Option<u64>,
    /// SGLang gives this outside the details.
    #[serde(deserialize_with = "count")]
    reasoning_tokens: Option<u64>,
    /// This and the next three are the names that hosted APIs give to the cached tokens.
    #[serde(deserialize_with = "count")]
    cached_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    prompt_cache_hit_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    cache_read_input_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    num_cached_tokens: Option<u64>,
    /// The prompt tokens that were written to the cache, which a gateway to Anthropic may count apart.
    #[serde(deserialize_with = "count")]
    cache_creation_input_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageDetails {
    #[serde(deserialize_with = "count")]
    cached_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    reasoning_tokens: Option<u64>,
}

impl From<UsageBlock> for Usage {
    fn from(counts: UsageBlock) -> Self {
        let mut input = counts.prompt_tokens.or(counts.prompt);
        let mut output = counts.completion_tokens.or(counts.completion);
        let details = counts.completion_tokens_details.unwrap_or_default();
        let mut reasoning = details.reasoning_tokens.max(counts.reasoning_tokens);
        let spellings = [
            counts.prompt_tokens_details.unwrap_or_default().cached_tokens,
            counts.cached_tokens,
            counts.prompt_cache_hit_tokens,
            counts.cache_read_input_tokens,
            counts.num_cached_tokens,
        ];
        let cached = spellings.into_iter().flatten().max();

        // Some servers count a part of the prompt or the reasoning apart, which only the total shows.
        if let (Some(total), Some(prompt @ 1..), Some(completion)) = (counts.total_tokens, input, output) {
            let mut extra = total.saturating_sub(prompt + completion);
            let from_cache = cached.unwrap_or(0) + counts.cache_creation_input_tokens.unwrap_or(0);
            if reasoning != Some(extra) && [from_cache, from_cache + reasoning.unwrap_or(0)].contains(&extra) {
                input = Some(prompt + from_cache);
                extra -= from_cache;
            }
            if extra > 0 && reasoning.is_none_or(|reasoning| reasoning == extra) {
                output = Some(completion + extra);
                reasoning = Some(extra);
            }
        }
        Self { input, output, cached, reasoning }
    }
}
