//! Collects tokens into the JSON of a whole reply or of a stream's chunks.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    chat_message::{fill_delta, whole_message},
    completion_request::{CompletionRoute, EchoOptions},
    logprobs::{TokenLogprobs, chat_logprobs, text_logprobs},
};
use crate::{
    engine::{FinishReason, ReplyParts, Scored, Token},
    random,
    serve::loaded_model::LoadedModel,
};

#[derive(Clone, Copy)]
enum ReplyKind {
    Whole,
    Chunk,
}

pub(super) struct ReplyBuilder {
    route: CompletionRoute,
    model: Arc<LoadedModel>,
    id: String,
    created: i64,
    /// The prompt, while it is still to be echoed.
    pending_echo: Option<Vec<u32>>,
    is_echo_only: bool,
    has_sent_chunk: bool,
    /// The number of characters in the tokens whose log-probabilities have been written.
    text_offset: usize,
    /// The text that has arrived since the last chunk. Only a chat has any but the answer.
    pending: ReplyParts,
    /// The log-probabilities that have arrived since the last chunk.
    pending_logprobs: Vec<TokenLogprobs>,
    finish: Option<FinishReason>,
    prompt_tokens: usize,
    cached_tokens: usize,
    completion_tokens: usize,
}

impl ReplyBuilder {
    pub fn new(route: CompletionRoute, model: Arc<LoadedModel>, prompt_tokens: usize, echo: EchoOptions) -> Self {
        let id_prefix = match route {
            CompletionRoute::Text => "cmpl",
            CompletionRoute::Chat => "chatcmpl",
        };
        Self {
            route,
            model,
            id: format!("{id_prefix}-{:016x}", random::unseeded_u64()),
            created: jiff::Timestamp::now().as_second(),
            pending_echo: echo.prompt,
            is_echo_only: echo.is_whole_reply,
            has_sent_chunk: false,
            text_offset: 0,
            pending: ReplyParts::default(),
            pending_logprobs: Vec::new(),
            finish: None,
            prompt_tokens,
            cached_tokens: 0,
            completion_tokens: 0,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.finish.is_some()
    }

    pub fn push(&mut self, token: Token) {
        if let Some(prompt) = self.pending_echo.take() {
            self.pending.answer = self.model.engine.frontend.tokenizer.decode(&prompt);
            if token.logprob.is_some() {
                self.push_prompt_logprobs(&prompt, token.prompt);
            }
        }
        if self.is_echo_only {
            self.finish = Some(FinishReason::Length);
            return;
        }
        match token.parts {
            Some(parts) if self.route == CompletionRoute::Chat => self.pending.append(*parts),
            _ => self.pending.answer += &token.text,
        }
        if token.logprob.is_some() {
            self.pending_logprobs.push(TokenLogprobs { id: token.id, logprob: token.logprob, top: token.top });
        }
        self.finish = token.finish;
        self.cached_tokens = token.cached_tokens;
        self.completion_tokens += 1;
    }

    /// Returns the reply to a request that is not streamed.
    pub fn take_whole_reply(&mut self) -> Value {
        let choice = self.take_choice(ReplyKind::Whole);
        let mut reply = self.envelope(ReplyKind::Whole, vec![choice]);
        reply["usage"] = self.usage();
        reply
    }

    /// Returns a chunk with all that has arrived since the last one.
    pub fn take_chunk(&mut self) -> Value {
        let choice = self.take_choice(ReplyKind::Chunk);
        self.has_sent_chunk = true;
        self.envelope(ReplyKind::Chunk, vec![choice])
    }

    /// Returns a chunk that has the usage and no choice.
    pub fn usage_chunk(&self) -> Value {
        let mut chunk = self.envelope(ReplyKind::Chunk, Vec::new());
        chunk["usage"] = self.usage();
        chunk
    }

    pub fn usage(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
        })
    }

    /// Adds the tokens of an echoed prompt. `scores` has an entry for each token but the first.
    fn push_prompt_logprobs(&mut self, prompt: &[u32], scores: Vec<Scored>) {
        let Some((&first_id, later_ids)) = prompt.split_first() else { return };
        self.pending_logprobs.push(TokenLogprobs { id: first_id, logprob: None, top: Vec::new() });
        for (&id, scored) in later_ids.iter().zip(scores) {
            self.pending_logprobs.push(TokenLogprobs { id, logprob: Some(scored.logprob), top: scored.top });
        }
    }

    fn take_choice(&mut self, kind: ReplyKind) -> Value {
        let parts = std::mem::take(&mut self.pending);
        let logprobs = self.take_logprobs();
        let finish_reason = self.finish.map(|reason| match reason {
            FinishReason::Length => "length",
            _ if parts.has_whole_calls => "tool_calls",
            _ => "stop",
        });
        let (content_key, content) = match (self.route, kind) {
            (CompletionRoute::Text, _) => ("text", json!(parts.answer)),
            (CompletionRoute::Chat, ReplyKind::Whole) => ("message", whole_message(parts)),
            (CompletionRoute::Chat, ReplyKind::Chunk) if self.has_sent_chunk => ("delta", fill_delta(json!({}), parts)),
            (CompletionRoute::Chat, ReplyKind::Chunk) => ("delta", fill_delta(json!({"role": "assistant"}), parts)),
        };
        json!({"index": 0, content_key: content, "logprobs": logprobs, "finish_reason": finish_reason})
    }

    fn take_logprobs(&mut self) -> Value {
        let tokens = std::mem::take(&mut self.pending_logprobs);
        if tokens.is_empty() {
            return Value::Null;
        }
        match self.route {
            CompletionRoute::Text => text_logprobs(&self.model, &tokens, &mut self.text_offset),
            CompletionRoute::Chat => chat_logprobs(&self.model, &tokens),
        }
    }

    /// Wraps choices in the fields that every reply and chunk has.
    fn envelope(&self, kind: ReplyKind, choices: Vec<Value>) -> Value {
        let object = match (self.route, kind) {
            (CompletionRoute::Text, _) => "text_completion",
            (CompletionRoute::Chat, ReplyKind::Whole) => "chat.completion",
            (CompletionRoute::Chat, ReplyKind::Chunk) => "chat.completion.chunk",
        };
        json!({"id": self.id, "object": object, "created": self.created, "model": self.model.name, "choices": choices})
    }
}
