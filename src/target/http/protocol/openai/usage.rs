//! Reads token counts, under the names that OpenAI-compatible servers give them.

use serde::Deserialize;

use crate::{request::Usage, target::http::protocol::message::token_count};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct UsageBlock {
    #[serde(deserialize_with = "token_count")]
    prompt_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    completion_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<UsageDetails>,
    completion_tokens_details: Option<UsageDetails>,
    /// Ai00's name for the prompt tokens.
    #[serde(deserialize_with = "token_count")]
    prompt: Option<u64>,
    /// Ai00's name for the output tokens.
    #[serde(deserialize_with = "token_count")]
    completion: Option<u64>,
    /// SGLang gives this outside the details.
    #[serde(deserialize_with = "token_count")]
    reasoning_tokens: Option<u64>,
    /// This and the next three are the names that hosted APIs give to the cached tokens.
    #[serde(deserialize_with = "token_count")]
    cached_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    prompt_cache_hit_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    cache_read_input_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    num_cached_tokens: Option<u64>,
    /// The prompt tokens that were written to the cache, which a gateway to Anthropic may count apart.
    #[serde(deserialize_with = "token_count")]
    cache_creation_input_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageDetails {
    #[serde(deserialize_with = "token_count")]
    cached_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    reasoning_tokens: Option<u64>,
}

impl From<UsageBlock> for Usage {
    fn from(block: UsageBlock) -> Self {
        let cached_spellings = [
            block.prompt_tokens_details.unwrap_or_default().cached_tokens,
            block.cached_tokens,
            block.prompt_cache_hit_tokens,
            block.cache_read_input_tokens,
            block.num_cached_tokens,
        ];
        let output_details = block.completion_tokens_details.unwrap_or_default();
        let mut usage = Usage {
            input: block.prompt_tokens.or(block.prompt),
            output: block.completion_tokens.or(block.completion),
            cached: cached_spellings.into_iter().flatten().max(),
            reasoning: output_details.reasoning_tokens.max(block.reasoning_tokens),
        };
        if let Some(total) = block.total_tokens {
            add_tokens_counted_apart(&mut usage, total, block.cache_creation_input_tokens.unwrap_or(0));
        }
        usage
    }
}

/// Some servers leave cached tokens out of the prompt count, or reasoning out of the output count.
/// Only their total shows that, and this adds the missing tokens back.
fn add_tokens_counted_apart(usage: &mut Usage, total: u64, written_to_cache: u64) {
    let (Some(input @ 1..), Some(output)) = (usage.input, usage.output) else {
        return;
    };
    let mut missing = total.saturating_sub(input + output);

    let cache_tokens = usage.cached.unwrap_or(0) + written_to_cache;
    let is_all_reasoning = usage.reasoning == Some(missing);
    let includes_cache = missing == cache_tokens || missing == cache_tokens + usage.reasoning.unwrap_or(0);
    if includes_cache && !is_all_reasoning {
        usage.input = Some(input + cache_tokens);
        missing -= cache_tokens;
    }
    if missing > 0 && usage.reasoning.is_none_or(|reasoning| reasoning == missing) {
        usage.output = Some(output + missing);
        usage.reasoning = Some(missing);
    }
}
