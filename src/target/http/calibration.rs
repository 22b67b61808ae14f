//! Learns from a server's usage counts how many tokens a common word has, for `tokenizer: approximate`.
//!
//! A short and a long prompt differ only in their words, so the difference of their counts leaves out the chat template.

use std::{ops::ControlFlow, sync::Mutex};

use rand::seq::SliceRandom;

use super::{exchange, protocol::RequestInput, request::HttpRequest, server::HttpServer};
use crate::{
    error::{Error, Result},
    mutex::lock,
    random::{self, RandomStream},
    request::{Batch, Event, Failure, Message, Prompt},
    secrets::redact,
    spec::{PromptKind, Settings},
    target::cache_reset::CacheResetOutcome,
    text::{escape_for_terminal, short_common_words},
    workload::Entry,
};

/// Every calibration prompt starts with this word and no generated prompt does, so a cache holds nothing that they share.
const FIRST_WORD: &str = "Note";
const SHORT_PROMPT_WORDS: usize = 8;
/// The long prompt has this many words more.
const FURTHER_WORDS: usize = 128;
/// A rate in this range is taken as one token for each word. A lower one cannot be a true count.
const WHOLE_WORD_RATES: std::ops::Range<f64> = 0.98..1.01;
/// The output limits to try. Some APIs refuse the first as too small.
const OUTPUT_LIMITS: [u32; 2] = [1, 16];

const NAME_A_TOKENIZER: &str = "set `tokenizer` to the model's hub id, tokenizer.json or .gguf file";

/// How a server counts prompts of common words.
#[derive(Clone, Copy)]
pub(crate) struct Calibration {
    pub tokens_per_word: f64,
    /// The tokens that the server adds to every such prompt, such as those of its chat template.
    pub added_tokens: u64,
    /// The number of messages that the prompts had, which is zero for text.
    pub message_count: usize,
}

impl Calibration {
    /// Sends three small requests to the first replica, in the form that the spec's own will have.
    pub async fn measure(server: &HttpServer, spec: &Settings) -> Result<Self> {
        let mut spec = spec.clone();
        server.resolve_settings(&mut spec);
        let mut calibrator = Calibrator { server, spec: &spec, output_limits: &OUTPUT_LIMITS, requests_sent: 0 };

        // Some servers leave cached tokens out of their count. After the first request, the template is cached for all.
        calibrator.count(SHORT_PROMPT_WORDS).await?;
        let short_count = calibrator.count(SHORT_PROMPT_WORDS).await?;
        let long_count = calibrator.count(SHORT_PROMPT_WORDS + FURTHER_WORDS).await?;

        let rate = long_count.saturating_sub(short_count) as f64 / FURTHER_WORDS as f64;
        if rate < WHOLE_WORD_RATES.start {
            let cause = format!(
                "the server counted {short_count} tokens for a prompt, and {long_count} for one with {FURTHER_WORDS} words more, so it truncates prompts or does not count them"
            );
            return Err(Error::unavailable(cause).fix(NAME_A_TOKENIZER));
        }
        let tokens_per_word = if WHOLE_WORD_RATES.contains(&rate) { 1.0 } else { rate };

        let prompt = calibrator.prompt(SHORT_PROMPT_WORDS);
        let message_count = prompt.messages().len();
        let word_count = SHORT_PROMPT_WORDS + message_count.max(1);
        let added_tokens = short_count.saturating_sub((word_count as f64 * tokens_per_word).round() as u64);
        Ok(Self { tokens_per_word, added_tokens, message_count })
    }
}

struct Calibrator<'a> {
    server: &'a HttpServer,
    spec: &'a Settings,
    /// The output limits that the server has not refused.
    output_limits: &'static [u32],
    requests_sent: usize,
}

/// What the calibration needs of a reply.
#[derive(Default)]
struct Reply {
    input_tokens: Option<u64>,
    has_finished: bool,
    failure: Option<Failure>,
}

impl Calibrator<'_> {
    /// Returns the server's count for a prompt of `word_count` common words.
    async fn count(&mut self, word_count: usize) -> Result<u64> {
        loop {
            let reply = self.send(self.prompt(word_count)).await?;
            self.requests_sent += 1;
            let cause = match reply {
                Reply { failure: Some(failure), .. } if failure.has_status(400) && self.output_limits.len() > 1 => {
                    self.output_limits = &self.output_limits[1..];
                    continue;
                }
                Reply { failure: Some(failure), .. } => escape_for_terminal(&redact(&failure.message)),
                Reply { input_tokens: Some(count @ 1..), .. } => return Ok(count),
                Reply { has_finished: false, .. } => "the reply ended without a finish reason".into(),
                Reply { .. } => {
                    let cause = "the server reports no count of input tokens, so lengths cannot be calibrated";
                    return Err(Error::unavailable(cause).fix(NAME_A_TOKENIZER));
                }
            };
            return Err(calibration_failure(&cause));
        }
    }

    /// Returns a prompt whose words are the same in every run, and so is its count. Their order is new to any cache.
    fn prompt(&self, word_count: usize) -> Prompt {
        let mut words: Vec<&str> = short_common_words().step_by(2).take(word_count).collect();
        words.swap(0, self.requests_sent % word_count);
        words[1..].shuffle(RandomStream::new(random::unseeded_u64(), "calibration", &[]).rng());
        let text = format!("{FIRST_WORD} {}", words.join(" "));

        if let Some(shape) = self.spec.batch_shape() {
            return Prompt::Batch(Box::new(Batch {
                query: shape.has_query.then(|| FIRST_WORD.into()),
                inputs: vec![text],
            }));
        }
        let user = Message::new("user", &text);
        let chat = match self.spec.source.shared_system_content() {
            Some(_) => Prompt::Chat(vec![Message::new("system", FIRST_WORD), user]),
            None => Prompt::Chat(vec![user]),
        };
        let chat_entry = Entry::new("", chat.clone(), 1, Default::default());
        let takes_chat = self.server.protocol().check_entry(&chat_entry).is_ok();
        if self.spec.chat_prompt_kind() == PromptKind::ServerChat && takes_chat { chat } else { Prompt::Text(text) }
    }

    async fn send(&self, prompt: Prompt) -> Result<Reply> {
        let replica = &self.server.replicas[0];
        let entry = Entry::new("calibration", prompt, self.output_limits[0], Default::default());
        let input = RequestInput {
            entry: &entry,
            model: self.server.model(),
            settings: &self.spec.request,
            image_urls: &[],
            cache_reset: &CacheResetOutcome::Absent,
            start_token: None,
        };
        let request = HttpRequest::new(replica.protocol.encode(&input)?, None);

        let reply = Mutex::new(Reply::default());
        let sink = |_, event| {
            let mut reply = lock(&reply);
            match event {
                Event::Usage(usage) => reply.input_tokens = usage.input.or(reply.input_tokens),
                Event::BatchReply(batch) => match batch.parse() {
                    Ok(results) => {
                        *reply = Reply { input_tokens: results.usage.input, has_finished: true, failure: None }
                    }
                    Err(failure) => reply.failure = Some(failure),
                },
                Event::Finished(_) => reply.has_finished = true,
                Event::Failed(failure) => reply.failure = Some(failure),
                _ => {}
            }
            ControlFlow::Continue(())
        };
        let sent =
            tokio::time::timeout(self.spec.timeouts.first_token.0, exchange::send(replica, &request, &sink)).await;
        replica.pool.close_idle();
        sent.map_err(|_| calibration_failure("no whole reply within `timeouts.first_token`"))?;
        Ok(std::mem::take(&mut lock(&reply)))
    }
}

fn calibration_failure(cause: &str) -> Error {
    Error::unavailable(format!("a request that was to calibrate the lengths failed: {cause}"))
        .fix("check the server and the spec's `request`, as the measured requests would fail too")
}
