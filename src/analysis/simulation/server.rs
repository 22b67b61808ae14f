//! A simulated server with a known speed. It speaks OpenAI's chat stream, on tokio's paused clock.
//!
//! Each of its tokens is one byte of text, or no text at all.

use std::{sync::Mutex, time::Duration};

use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use crate::{
    request::{Event, Failure, FailureKind},
    target::{CacheResetOutcome, CacheResetRequest, Decoder, OpenAiDecoder, Sink, Target},
    workload::Entry,
};

pub(super) const PROMPT_TOKENS: u64 = 200;
pub(super) const OUTPUT_TOKENS: u64 = 60;
pub(super) const STALL: Duration = Duration::from_secs(10);
const REASONING_TOKENS: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Chunking {
    /// This many tokens in each chunk.
    Fixed(u64),
    /// The first chunk has this many tokens, and each later one has one.
    LargeFirst(u64),
    /// A proxy holds all chunks back until the reply has ended.
    Buffered,
    /// A proxy lets the chunks go in this many bursts.
    Bursts(u64),
    /// The tokens from this one on have no text, and each comes in an empty chunk.
    BlankFrom(u64),
    /// The tokens from this one on have no text, and no chunk.
    SilentFrom(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reasoning {
    None,
    Streamed,
    /// The reasoning is streamed, and counted beside `completion_tokens`.
    CountedApart,
    Hidden,
    /// A short summary is streamed when the reasoning is over.
    Summarized,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UsageReporting {
    AtEnd,
    InChoice,
    /// The count is five times what was generated, and what was asked for.
    Inflated,
}

/// What the server does wrong. `Refuses`, `GivesUp` and `Hangs` affect every fifth request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ServerFault {
    None,
    Refuses,
    GivesUp,
    Hangs,
    /// Every output ends after a third of its tokens.
    EndsEarly,
    /// Every prompt is cut to a quarter.
    Truncates,
    /// Every prompt is in the cache already.
    Warm,
    /// Four of every five requests wait for `STALL` before their work begins.
    MostlyStalls,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Behaviour {
    pub slots: usize,
    /// The time to the first token of a whole prompt that is not cached.
    pub prefill_ms: u64,
    pub token_ms: u64,
    pub chunking: Chunking,
    pub reasoning: Reasoning,
    pub usage: UsageReporting,
    pub fault: ServerFault,
}

/// What really happened to a request that succeeded, in milliseconds from its arrival.
#[derive(Clone, Copy)]
pub(super) struct TrueTimes {
    pub first_text_ms: f64,
    pub first_answer_ms: Option<f64>,
    pub last_token_ms: f64,
    pub tokens: u64,
}

pub(super) struct SimulatedServer {
    behaviour: Behaviour,
    slots: Semaphore,
    pub truths: Mutex<Vec<TrueTimes>>,
}

impl Behaviour {
    pub const PLAIN: Self = Self {
        slots: 4,
        prefill_ms: 100,
        token_ms: 10,
        chunking: Chunking::Fixed(1),
        reasoning: Reasoning::None,
        usage: UsageReporting::AtEnd,
        fault: ServerFault::None,
    };

    pub fn any() -> impl Strategy<Value = Self> {
        use prop::sample::select;
        let chunking = prop_oneof![
            3 => (1..9u64).prop_map(Chunking::Fixed),
            1 => (2..16u64).prop_map(Chunking::LargeFirst),
            1 => Just(Chunking::Buffered),
            1 => (2..5u64).prop_map(Chunking::Bursts),
            1 => (30..58u64).prop_map(Chunking::BlankFrom),
            1 => (30..50u64).prop_map(Chunking::SilentFrom),
        ];
        let reasoning = {
            use Reasoning::*;
            select(vec![None, None, Streamed, CountedApart, Hidden, Summarized])
        };
        let usage = select(vec![
            UsageReporting::AtEnd,
            UsageReporting::AtEnd,
            UsageReporting::InChoice,
            UsageReporting::Inflated,
        ]);
        let fault = {
            use ServerFault::*;
            select(vec![None, None, None, Refuses, GivesUp, Hangs, EndsEarly, Truncates, Warm])
        };
        (1..6usize, 40..400u64, 4..30u64, chunking, reasoning, usage, fault).prop_map(
            |(slots, prefill_ms, token_ms, chunking, reasoning, usage, fault)| Self {
                slots,
                prefill_ms,
                token_ms,
                chunking,
                reasoning,
                usage,
                fault,
            },
        )
    }

    /// Returns how long a request takes once it has a slot, if no fault shortens its work.
    pub fn service_ms(self) -> f64 {
        (self.prefill_ms + (OUTPUT_TOKENS - 1) * self.token_ms) as f64
    }

    /// Returns the number of requests that the server can complete in a second.
    pub fn capacity(self) -> f64 {
        self.slots as f64 * 1e3 / self.service_ms()
    }

    fn reasoning_tokens(self, tokens: u64) -> u64 {
        if self.reasoning == Reasoning::None { 0 } else { REASONING_TOKENS.min(tokens / 2) }
    }

    fn usage_block(self, tokens: u64) -> Value {
        let prompt = if self.fault == ServerFault::Truncates { PROMPT_TOKENS / 4 } else { PROMPT_TOKENS };
        let reasoning = self.reasoning_tokens(tokens);
        let total = if self.usage == UsageReporting::Inflated { 5 * tokens } else { tokens };
        json!({
            "prompt_tokens": prompt,
            "completion_tokens": if self.reasoning == Reasoning::CountedApart { total - reasoning } else { total },
            "total_tokens": prompt + total,
            "completion_tokens_details": {"reasoning_tokens": reasoning},
            "prompt_tokens_details": {"cached_tokens": if self.fault == ServerFault::Warm { prompt } else { 0 }},
        })
    }

    /// Returns the delta's field and the text that a token adds to the stream, or `None` if the token is not sent.
    fn text_of(self, token: u64, tokens: u64) -> Option<(&'static str, &'static str)> {
        let reasoning = self.reasoning_tokens(tokens);
        match (self.reasoning, self.chunking) {
            (Reasoning::Summarized, _) if token + 1 == reasoning => Some(("reasoning_content", "sum")),
            (Reasoning::Hidden | Reasoning::Summarized, _) if token < reasoning => None,
            _ if token < reasoning => Some(("reasoning_content", "r")),
            (_, Chunking::SilentFrom(first)) if token >= first => None,
            (_, Chunking::BlankFrom(first)) if token >= first => Some(("content", "")),
            _ => Some(("content", "a")),
        }
    }
}

impl SimulatedServer {
    pub fn new(behaviour: Behaviour) -> Self {
        Self { behaviour, slots: Semaphore::new(behaviour.slots), truths: Mutex::default() }
    }

    async fn generate(&self, fault: ServerFault, mut send: impl FnMut(Value)) {
        let behaviour = self.behaviour;
        let arrived = Instant::now();
        let elapsed_ms = || arrived.elapsed().as_secs_f64() * 1e3;
        if fault == ServerFault::MostlyStalls {
            sleep(STALL).await;
        }
        let _slot = self.slots.acquire().await;
        let is_quick = matches!(behaviour.fault, ServerFault::Warm | ServerFault::Truncates);
        sleep(Duration::from_millis(behaviour.prefill_ms / if is_quick { 4 } else { 1 })).await;
        let gives_up = fault == ServerFault::GivesUp;
        let tokens =
            if gives_up || behaviour.fault == ServerFault::EndsEarly { OUTPUT_TOKENS / 3 } else { OUTPUT_TOKENS };

        let mut first_text_ms = None;
        let mut first_answer_ms = None;
        let mut ready: Vec<(&str, String)> = Vec::new();
        let mut pending = String::new();
        let mut chunks = 0;
        for token in 0..tokens {
            if token > 0 {
                sleep(Duration::from_millis(behaviour.token_ms)).await;
            }
            let next_field =
                behaviour.text_of(token + 1, tokens).filter(|_| token + 1 < tokens).map(|(field, _)| field);
            if let Some((field, text)) = behaviour.text_of(token, tokens) {
                pending += text;
                let size = match behaviour.chunking {
                    Chunking::Fixed(size) => size,
                    Chunking::LargeFirst(size) if chunks == 0 => size,
                    _ => 0,
                };
                if pending.len() as u64 >= size || next_field != Some(field) {
                    ready.push((field, std::mem::take(&mut pending)));
                    chunks += 1;
                }
            }
            let is_held = match behaviour.chunking {
                Chunking::Buffered => true,
                Chunking::Bursts(bursts) => !(token + 1).is_multiple_of(OUTPUT_TOKENS / bursts),
                _ => false,
            };
            if !is_held || token + 1 == tokens {
                for (field, text) in ready.drain(..) {
                    first_text_ms.get_or_insert_with(elapsed_ms);
                    if field == "content" {
                        first_answer_ms.get_or_insert_with(elapsed_ms);
                    }
                    send(json!({"choices": [{"delta": {field: text}}]}));
                }
            }
        }
        let reason = match behaviour.fault {
            _ if gives_up => "insufficient_system_resource",
            ServerFault::EndsEarly => "stop",
            _ => "length",
        };
        let usage = behaviour.usage_block(tokens);
        send(match behaviour.usage {
            UsageReporting::InChoice => json!({"choices": [{"finish_reason": reason, "usage": usage}]}),
            _ => json!({"choices": [{"finish_reason": reason}], "usage": usage}),
        });
        if let Some(first_text_ms) = first_text_ms.filter(|_| !gives_up) {
            self.truths.lock().unwrap().push(TrueTimes {
                first_text_ms,
                first_answer_ms,
                last_token_ms: elapsed_ms(),
                tokens,
            });
        }
    }
}

impl Target for SimulatedServer {
    /// A request is its position in the phase.
    type Request = usize;

    const IS_REMOTE: bool = true;

    fn prepare(&self, _: &Entry, number: usize, _: &CacheResetOutcome) -> crate::Result<usize> {
        Ok(number)
    }

    async fn clear_cache(&self, _: &CacheResetRequest) -> CacheResetOutcome {
        CacheResetOutcome::Absent
    }

    async fn send(&self, number: &usize, sink: &impl Sink) {
        let emit = |event| _ = sink(Instant::now(), event);
        emit(Event::Sent);
        let fault = match self.behaviour.fault {
            ServerFault::Refuses | ServerFault::GivesUp | ServerFault::Hangs if number % 5 != 4 => ServerFault::None,
            ServerFault::MostlyStalls if number % 5 == 4 => ServerFault::None,
            fault => fault,
        };
        match fault {
            ServerFault::Refuses => emit(Event::Failed(Failure::new(FailureKind::RateLimited, "HTTP 429"))),
            ServerFault::Hangs => std::future::pending().await,
            _ => {
                let mut decoder = OpenAiDecoder::default();
                let decode = |chunk: Value| {
                    decoder.decode_event(chunk.to_string().as_bytes(), &mut |event| emit(event));
                };
                self.generate(fault, decode).await;
            }
        }
    }
}
