//! Converts the tokens of one request in a batch into the gRPC protocol's messages.

use tonic::Status;

use super::{request::ReplySettings, status::generation_failed};
use crate::{
    engine::{FinishReason, Logprob, Scored},
    serve::{loaded_model::LoadedModel, metered_generation::MeteredGeneration},
    wire::grpc::generate::v1::{self as wire, GeneratedText, Generation, PrefillTokens, TopTokens},
};

pub(super) struct BatchMember {
    pub id: u64,
    pub tokens: MeteredGeneration,
    /// The length of the prompt and the longest output together.
    pub max_total_tokens: usize,
    /// The prompt, while its log-probabilities are still to be sent.
    pending_prompt: Option<Vec<u32>>,
    seed: Option<u64>,
    output_text: String,
}

impl BatchMember {
    pub fn new(tokens: MeteredGeneration, settings: ReplySettings) -> Self {
        Self {
            id: settings.id,
            tokens,
            max_total_tokens: settings.prompt.len() + settings.max_new_tokens,
            pending_prompt: settings.prefill_logprobs.then_some(settings.prompt),
            seed: settings.seed,
            output_text: String::new(),
        }
    }

    /// Waits for the request's next token.
    pub async fn next_generation(&mut self) -> Result<Generation, Status> {
        let token = self.tokens.next_token().await.map_err(generation_failed)?;
        self.output_text += &token.text;
        let generated_text = token.finish.map(|reason| self.take_generated_text(reason));

        let model = &self.tokens.model;
        let token_is_special = token.finish == Some(FinishReason::EosToken) || model.is_special_token(token.id);
        Ok(Generation {
            request_id: self.id,
            prefill_tokens: self.pending_prompt.take().map(|prompt| prefill_tokens(model, prompt, &token.prompt)),
            token_id: token.id,
            token_logprob: token.logprob.unwrap_or(f32::NAN),
            token_text: if token_is_special { model.token_text(token.id) } else { token.text },
            token_is_special,
            generated_text,
            top_tokens: top_tokens(model, &token.top),
        })
    }

    fn take_generated_text(&mut self, reason: FinishReason) -> GeneratedText {
        let finish_reason = match reason {
            FinishReason::Length => wire::FinishReason::Length,
            FinishReason::EosToken => wire::FinishReason::EosToken,
            FinishReason::StopSequence => wire::FinishReason::StopSequence,
        };
        GeneratedText {
            text: std::mem::take(&mut self.output_text),
            generated_tokens: self.tokens.generated_tokens as u32,
            finish_reason: finish_reason as i32,
            seed: self.seed,
        }
    }
}

fn prefill_tokens(model: &LoadedModel, ids: Vec<u32>, scores: &[Scored]) -> PrefillTokens {
    // The first token has no log-probability.
    let logprobs = std::iter::once(f32::NAN).chain(scores.iter().map(|scored| scored.logprob)).collect();
    let texts = ids.iter().map(|&id| model.token_text(id)).collect();
    PrefillTokens { ids, logprobs, texts }
}

fn top_tokens(model: &LoadedModel, top: &[Logprob]) -> Option<TopTokens> {
    if top.is_empty() {
        return None;
    }
    Some(TopTokens {
        ids: top.iter().map(|token| token.id).collect(),
        logprobs: top.iter().map(|token| token.logprob).collect(),
        texts: top.iter().map(|token| model.token_text(token.id)).collect(),
        is_special: top.iter().map(|token| model.is_special_token(token.id)).collect(),
    })
}
