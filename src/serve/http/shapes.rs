//! Collects tokens into the JSON of a reply or of one chunk.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Route, ask::Manner};
use crate::{
    engine::{FinishReason, Logprob, Token},
    random,
    serve::loaded::Loaded,
};

pub(super) struct Draft {
    route: Route,
    model: Arc<Loaded>,
    id: String,
    created: i64,
    /// The prompt, while it is still to be echoed.
    echo: Option<Vec<u32>>,
    is_prompt_only: bool,
    has_begun: bool,
    /// The characters of the tokens that have been listed with their log-probabilities.
    offset: usize,
    /// What came since the last `take`.
    text: String,
    scores: Vec<(u32, Option<f32>, Vec<Logprob>)>,
    pub finish: Option<FinishReason>,
    /// Prompt, cached and generated tokens.
    counts: [usize; 3],
}

impl Draft {
    pub fn new(route: Route, model: Arc<Loaded>, prompt_tokens: usize, manner: &mut Manner) -> Self {
        let id = format!("{}-{:016x}", if route == Route::Chat { "chatcmpl" } else { "cmpl" }, random::unpredictable());
        let (created, text, scores) = (jiff::Timestamp::now().as_second(), String::new(), Vec::new());
        Self {
            route,
            model,
            id,
            created,
            echo: manner.echo.take(),
            is_prompt_only: manner.is_prompt_only,
            has_begun: false,
            offset: 0,
            text,
            scores,
            finish: None,
            counts: [prompt_tokens, 0, 0],
        }
    }

    pub fn add(&mut self, token: Token) {
        if let Some(prompt) = self.echo.take() {
            self.text = self.model.engine.front.tokenizer.decode(&prompt);
            let scores = [(None, Vec::new())]
                .into_iter()
                .chain(token.prompt.into_iter().map(|one| (Some(one.logprob), one.top)));
            self.scores.extend(
                prompt
                    .into_iter()
                    .zip(scores)
                    .filter(|_| token.logprob.is_some())
                    .map(|(id, (own, top))| (id, own, top)),
            );
        }
        if self.is_prompt_only {
            self.finish = Some(FinishReason::Length);
            return;
        }
        self.text += &token.text;
        self.scores.extend(token.logprob.map(|logprob| (token.id, Some(logprob), token.top)));
        (self.finish, self.counts[1], self.counts[2]) = (token.finish, token.cached_tokens, self.counts[2] + 1);
    }

    /// The one choice, with what is new.
    pub fn take(&mut self, is_chunk: bool) -> Value {
        let (text, logprobs) = (std::mem::take(&mut self.text), self.take_logprobs());
        let (key, content) = match (self.route, is_chunk, std::mem::replace(&mut self.has_begun, true)) {
            (Route::Completions, ..) => ("text", json!(text)),
            (Route::Chat, true, true) => ("delta", json!({"content": text})),
            (Route::Chat, ..) => {
                (if is_chunk { "delta" } else { "message" }, json!({"role": "assistant", "content": text}))
            }
        };
        let finish = self.finish.map(|reason| if reason == FinishReason::Length { "length" } else { "stop" });
        json!({"index": 0, key: content, "logprobs": logprobs, "finish_reason": finish})
    }

    pub fn wrap(&self, choice: Option<Value>, is_chunk: bool, with_usage: bool) -> Value {
        let object = match self.route {
            Route::Completions => "text_completion",
            Route::Chat if is_chunk => "chat.completion.chunk",
            Route::Chat => "chat.completion",
        };
        let mut whole = json!({"id": self.id, "object": object, "created": self.created, "model": self.model.name, "choices": Vec::from_iter(choice)});
        if with_usage {
            let [prompt, cached, generated] = self.counts;
            whole["usage"] = json!({
                "prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated,
                "prompt_tokens_details": {"cached_tokens": cached},
            });
        }
        whole
    }

    fn take_logprobs(&mut self) -> Value {
        let (scores, model) = (std::mem::take(&mut self.scores), &self.model);
        if scores.is_empty() {
            return Value::Null;
        }
        if self.route == Route::Chat {
            let entry = |id, logprob: Option<f32>| json!({"token": model.text(id), "logprob": logprob, "bytes": model.bytes(id)});
            let content = scores.iter().map(|(id, logprob, top)| {
                let mut own = entry(*id, *logprob);
                own["top_logprobs"] = top.iter().map(|one| entry(one.id, Some(one.logprob))).collect();
                own
            });
            return json!({"content": content.collect::<Value>()});
        }
        // These are the keys of a map, so halves of characters must stay apart.
        let name = |id| {
            String::from_utf8(model.bytes(id))
                .unwrap_or_else(|bytes| format!("bytes:{}", bytes.as_bytes().escape_ascii()))
        };
        let top = |top: &[Logprob]| top.iter().map(|one| (name(one.id), json!(one.logprob))).collect::<Value>();
        let offsets = scores.iter().map(|(id, ..)| {
            let characters =
                model.bytes(*id).iter().filter(|&&byte| byte & 0xc0 != 0x80 && model.special(*id).is_none()).count();
            self.offset += characters;
            self.offset - characters
        });
        json!({
            "text_offset": offsets.collect::<Value>(),
            "tokens": scores.iter().map(|(id, ..)| name(*id)).collect::<Value>(),
            "token_logprobs": scores.iter().map(|(_, logprob, _)| *logprob).collect::<Value>(),
            "top_logprobs": scores.iter().map(|(_, logprob, others)| logprob.map(|_| top(others))).collect::<Value>(),
        })
    }
}
