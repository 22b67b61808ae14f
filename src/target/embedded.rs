//! The embedded engine as a target. Every token is one chunk, with the time at which the engine produced it.

use std::{
    ops::ControlFlow,
    sync::atomic::{AtomicUsize, Ordering},
};

use tokio::time::Instant;

use super::{
    cache_reset::{CacheResetOutcome, CacheResetRequest},
    check::{ContextLimits, check_all, check_sessions_fit},
    interface::{SessionTurn, Sink, Target},
    metrics::MetricsSource,
};
use crate::{
    engine::{
        Device, Engine, EngineFacts, Model, ModelFrontend, PromptForm, ReplyParts, Request, STRUCTURE_FIELDS, Sampling,
    },
    error::{Error, Result},
    progress::Progress,
    random::RandomStream,
    request::{Event, Failure, FailureKind, Finish, FinishReason, Message, Prompt, ReplyDetail, Usage},
    spec::{RequestSettings, Settings},
    text::{TemplateDate, template_variables},
    workload::Entry,
};

/// This extra field of a chat entry goes to the chat template, and not to the engine.
const TEMPLATE_FIELD: &str = "chat_template_kwargs";

pub(crate) struct EmbeddedTarget {
    pub engine: Engine,
    builder: RequestBuilder,
}

#[derive(Clone)]
pub(crate) struct EmbeddedRequest {
    request: Request,
    /// The conversation of a session's turn, which the next turn continues. Other requests keep none.
    conversation: Vec<Message>,
}

impl EmbeddedTarget {
    /// Refuses the run if the model can never take one of the entries. It needs no weights.
    ///
    /// Returns the most tokens that a request can have, with its output.
    pub fn check_entries(frontend: &ModelFrontend, spec: &Settings, entries: &[Entry]) -> Result<usize> {
        let builder = RequestBuilder::new(frontend, spec)?;
        check_sessions_fit(entries, |_| ContextLimits {
            total_tokens: Some(frontend.limits.max_context as u64),
            input_tokens: None,
            settings: &spec.request,
            honours_ignore_eos: true,
        })?;
        let longest_request = AtomicUsize::new(0);
        check_all(entries, |line, entry| {
            let request = builder.build(entry, line)?;
            frontend.check_request(&request)?;
            longest_request.fetch_max(request.prompt.len() + request.max_tokens, Ordering::Relaxed);
            frontend.check_earlier_calls(entry.prompt.messages())
        })?;
        // The turns of a session grow with the replies.
        let has_sessions = entries.iter().any(|entry| entry.details.session.is_some());
        Ok(if has_sessions { frontend.limits.max_context } else { longest_request.into_inner() })
    }

    /// Checks the entries, and loads the model with room for them.
    pub fn check_and_load(
        model: &mut Model,
        spec: &Settings,
        entries: &[Entry],
        progress: &dyn Progress,
    ) -> Result<Self> {
        model.frontend.longest_request = Some(Self::check_entries(&model.frontend, spec, entries)?);
        let target = Self::load(model, spec, progress)?;
        // The device may have room for a shorter context than the model allows.
        if target.engine.frontend.limits.max_context < model.frontend.limits.max_context {
            Self::check_entries(&target.engine.frontend, spec, entries)?;
        }
        Ok(target)
    }

    /// Loads the model for entries that have been checked before.
    pub fn load(model: &Model, spec: &Settings, progress: &dyn Progress) -> Result<Self> {
        let device = Device::choose(&model.frontend.settings, progress)?;
        let engine = Engine::start(model, &device, progress)?;
        let builder = RequestBuilder::new(&engine.frontend, spec)?;
        Ok(Self { engine, builder })
    }

    async fn generate(&self, request: Request, sink: &impl Sink) -> ControlFlow<()> {
        let report_failure = |error: Error| {
            let failure = Failure::refusal(FailureKind::Engine, error.one_line());
            sink(Instant::now(), Event::Failed(failure))
        };
        let input_tokens = request.prompt.len() as u64;
        let mut output_tokens = 0;
        sink(Instant::now(), Event::Sent)?;
        let mut generation = match self.engine.submit(request) {
            Ok(generation) => generation,
            Err(error) => return report_failure(error),
        };
        while let Some(received) = generation.receive().await {
            let token = match received {
                Ok(token) => token,
                Err(error) => return report_failure(error),
            };
            let at = Instant::from_std(token.at);
            output_tokens += 1;
            let has_whole_calls = token.parts.as_ref().is_some_and(|parts| parts.has_whole_calls);
            match token.parts {
                Some(parts) => events_of_parts(*parts).into_iter().try_for_each(|event| sink(at, event))?,
                None => sink(at, Event::Text(token.text))?,
            }
            if let Some(reason) = token.finish {
                let usage = Usage {
                    input: Some(input_tokens),
                    output: Some(output_tokens),
                    cached: Some(token.cached_tokens as u64),
                    reasoning: None,
                };
                sink(at, Event::Usage(usage))?;
                if let Some(stats) = token.stats {
                    sink(at, Event::EngineStats(stats))?;
                }
                let name = if has_whole_calls && reason != FinishReason::Length { "tool_calls" } else { reason.name() };
                sink(at, Event::Finished(Finish::from_common_reason(name)))?;
            }
        }
        ControlFlow::Continue(())
    }
}

impl Target for EmbeddedTarget {
    type Request = EmbeddedRequest;

    const IS_REMOTE: bool = false;

    fn prepare(&self, entry: &Entry, index: usize, _: &CacheResetOutcome) -> Result<EmbeddedRequest> {
        Ok(EmbeddedRequest { request: self.builder.build(entry, index)?, conversation: Vec::new() })
    }

    fn prepare_turn(&self, turn: &SessionTurn<EmbeddedRequest>) -> Result<EmbeddedRequest> {
        let mut entry = turn.entry.clone();
        if let Some(earlier) = turn.earlier {
            entry.prompt = Prompt::Chat([&earlier.conversation[..], entry.prompt.messages()].concat());
        }
        let mut request = self.builder.build(&entry, turn.session_index)?;
        request.sampling.seed = request.sampling.seed.wrapping_add(turn.turn_index as u64);
        Ok(EmbeddedRequest { request, conversation: entry.prompt.to_messages().into_owned() })
    }

    async fn clear_cache(&self, _: &CacheResetRequest) -> CacheResetOutcome {
        let cleared = self.engine.clear_cache();
        if !self.engine.frontend.settings.prefix_cache {
            return CacheResetOutcome::Absent;
        }
        match cleared {
            Ok(()) => CacheResetOutcome::Reset,
            Err(error) => CacheResetOutcome::Untouched(error.one_line()),
        }
    }

    fn metrics_sources(&self) -> Vec<MetricsSource> {
        vec![MetricsSource::engine(self.engine.stats_reader())]
    }

    fn engine_facts(&self) -> Option<EngineFacts> {
        Some(self.engine.facts())
    }

    async fn send(&self, prepared: &EmbeddedRequest, sink: &impl Sink) {
        let _ = self.generate(prepared.request.clone(), sink).await;
    }
}

/// Returns one chunk for a token of a structured reply, and then the details of its parts, as a server's decoder does.
fn events_of_parts(parts: ReplyParts) -> Vec<Event> {
    let ReplyParts { reasoning, answer, calls, .. } = parts;
    let call_text: String = calls.iter().flat_map(|call| [&*call.name, &*call.arguments]).collect();
    let mut events = if reasoning.is_empty() && call_text.is_empty() {
        vec![Event::Text(answer)]
    } else if answer.is_empty() && call_text.is_empty() {
        vec![Event::Reasoning(reasoning)]
    } else if answer.is_empty() && reasoning.is_empty() {
        vec![Event::ToolCall(call_text)]
    } else {
        vec![Event::Text(reasoning + &answer + &call_text), ReplyDetail::AnswerOnly(answer).into()]
    };
    events.extend(calls.into_iter().map(|call| ReplyDetail::ToolCall(call).into()));
    events
}

/// Turns entries into the engine's requests.
struct RequestBuilder {
    frontend: ModelFrontend,
    /// A request without a prompt, which has the settings that all requests share.
    shared: Request,
    settings: RequestSettings,
    /// The spec's seed, from which each request's sampling seed is derived.
    seed: u64,
}

impl RequestBuilder {
    fn new(frontend: &ModelFrontend, spec: &Settings) -> Result<Self> {
        let settings = &spec.request;
        let grammar = settings.grammar.as_ref().map(|grammar| frontend.compile_grammar(&grammar.text()?));
        let shared = Request {
            sampling: sampling(settings),
            stop: settings.stop_sequences().unwrap_or_default().to_vec(),
            ignore_eos: settings.ignore_eos,
            grammar: grammar.transpose().map_err(|error| error.at("request.grammar"))?,
            state: settings.state.clone(),
            ..Request::new(Vec::new(), 0)
        };
        Ok(Self { frontend: frontend.clone(), shared, settings: settings.clone(), seed: spec.seed })
    }

    fn build(&self, entry: &Entry, line: usize) -> Result<Request> {
        let variables = entry.details.extra.as_deref().map(template_variables).unwrap_or_default();
        let prompt = match &entry.prompt {
            Prompt::Text(text) => self.frontend.tokenizer.encode_prompt(text)?,
            Prompt::Chat(messages) => self.frontend.encode_chat(messages, TemplateDate::Fixed, &variables)?,
            Prompt::Batch(_) => unreachable!("only a population for embeddings or rerank has batches"),
        };
        let mut request = Request { prompt, max_tokens: entry.output_length as usize, ..self.shared.clone() };
        request.sampling.seed = RandomStream::new(self.seed, "request", &[line as u64]).next_u64();

        let is_chat = matches!(entry.prompt, Prompt::Chat(_));
        let mut fields = entry.details.extra.as_deref().cloned().unwrap_or_default();
        self.settings.add_response_format(&mut fields);
        for (key, value) in &fields {
            let is_for_template = is_chat && key == TEMPLATE_FIELD;
            if !is_for_template && !STRUCTURE_FIELDS.contains(&key.as_str()) {
                request.set_field(key, value, &self.frontend)?;
            }
        }
        request.set_structure(&fields, if is_chat { PromptForm::Chat } else { PromptForm::Text }, &self.frontend)?;
        if is_chat {
            request.stop_at_end_of_turn(&self.frontend);
        }
        Ok(request)
    }
}

fn sampling(settings: &RequestSettings) -> Sampling {
    let to_f32 = |number: Option<f64>| number.map(|number| number as f32);
    let biases = settings.logit_bias.iter().flatten();
    Sampling {
        temperature: settings.temperature_or_default() as f32,
        top_k: settings.top_k.map(|count| count.0 as usize),
        top_p: to_f32(settings.top_p),
        min_p: to_f32(settings.min_p).unwrap_or(0.0),
        typical_p: to_f32(settings.typical_p),
        repetition_penalty: to_f32(settings.repetition_penalty),
        presence_penalty: to_f32(settings.presence_penalty).unwrap_or(0.0),
        frequency_penalty: to_f32(settings.frequency_penalty).unwrap_or(0.0),
        logit_bias: biases.filter_map(|(token, bias)| Some((token.parse().ok()?, *bias as f32))).collect(),
        seed: 0,
    }
}
