//! The embedded engine as a target. Every token is an output chunk, stamped as the engine gives it out.

use std::ops::ControlFlow;

use tokio::time::Instant;

use super::{CacheResetOutcome, CacheResetRequest, Sink, Target, check_all};
use crate::{
    engine::{Device, Engine, EngineFacts, Model, ModelFrontend, Request, Sampling},
    error::{Error, Result},
    progress::Progress,
    random::RandomStream,
    request::{Event, Failure, FailureKind, Prompt, Usage},
    spec::Settings,
    text::{TemplateDate, template_variables},
    workload::Entry,
};

pub(crate) struct EmbeddedTarget {
    pub engine: Engine,
    translator: Translator,
}

/// Turns entries into the engine's requests.
struct Translator {
    front: ModelFrontend,
    /// What all of them share.
    pattern: Request,
    seed: u64,
}

impl EmbeddedTarget {
    /// Refuses the run if an entry can never fit. It needs no weights.
    pub fn check(front: &ModelFrontend, spec: &Settings, entries: &[Entry]) -> Result<()> {
        let translator = Translator::new(front, spec)?;
        check_all(entries, |number, entry| front.check(&translator.request(entry, number)?).map(drop))
    }

    pub fn start(model: &Model, spec: &Settings, entries: &[Entry], progress: &dyn Progress) -> Result<Self> {
        Self::check(&model.front, spec, entries)?;
        let loaded = Self::load(model, spec, progress)?;
        if loaded.engine.front.limits.context < model.front.limits.context {
            Self::check(&loaded.engine.front, spec, entries)?;
        }
        Ok(loaded)
    }

    /// For entries that have been checked.
    pub fn load(model: &Model, spec: &Settings, progress: &dyn Progress) -> Result<Self> {
        let engine = Engine::start(model, &Device::choose(&model.front.settings, progress)?, progress)?;
        Ok(Self { translator: Translator::new(&engine.front, spec)?, engine })
    }

    async fn stream(&self, request: Request, sink: &impl Sink) -> ControlFlow<()> {
        let failed =
            |error: Error| sink(Instant::now(), Event::Failed(Failure::new(FailureKind::Engine, error.one_line())));
        let mut usage = Usage { input: Some(request.prompt.len() as u64), ..Usage::default() };
        sink(Instant::now(), Event::Sent)?;
        let mut generation = match self.engine.submit(request) {
            Ok(generation) => generation,
            Err(error) => return failed(error),
        };
        while let Some(received) = generation.receive().await {
            let token = match received {
                Ok(token) => token,
                Err(error) => return failed(error),
            };
            let at = Instant::from_std(token.at);
            *usage.output.get_or_insert(0) += 1;
            sink(at, Event::Output(token.text))?;
            if let Some(reason) = token.finish {
                usage.cached = Some(token.cached_tokens as u64);
                sink(at, Event::Usage(usage))?;
                token.account.into_iter().try_for_each(|account| sink(at, Event::Account(account)))?;
                sink(at, Event::Finished(reason.name().into()))?;
            }
        }
        ControlFlow::Continue(())
    }
}

impl Target for EmbeddedTarget {
    type Request = Request;

    const IS_REMOTE: bool = false;

    fn prepare(&self, entry: &Entry, number: usize, _: &CacheResetOutcome) -> Result<Request> {
        self.translator.request(entry, number)
    }

    async fn clear_cache(&self, _: &CacheResetRequest) -> CacheResetOutcome {
        match self.engine.clear_cache() {
            _ if !self.engine.front.settings.prefix_cache => CacheResetOutcome::Absent,
            Ok(()) => CacheResetOutcome::Reset,
            Err(error) => CacheResetOutcome::Untouched(error.one_line()),
        }
    }

    fn facts(&self) -> Option<EngineFacts> {
        Some(self.engine.facts())
    }

    async fn send(&self, request: &Request, sink: &impl Sink) {
        let _ = self.stream(request.clone(), sink).await;
    }
}

impl Translator {
    fn new(front: &ModelFrontend, spec: &Settings) -> Result<Self> {
        let (settings, narrow) = (&spec.request, |number: Option<f64>| number.map(|number| number as f32));
        let sampling = Sampling {
            temperature: settings.temperature as f32,
            top_k: settings.top_k.map(|count| count.0 as usize),
            top_p: narrow(settings.top_p),
            typical_p: narrow(settings.typical_p),
            repetition_penalty: narrow(settings.repetition_penalty),
            presence_penalty: narrow(settings.presence_penalty).unwrap_or(0.0),
            frequency_penalty: narrow(settings.frequency_penalty).unwrap_or(0.0),
            logit_bias: settings
                .logit_bias
                .iter()
                .flatten()
                .filter_map(|(id, bias)| Some((id.parse().ok()?, *bias as f32)))
                .collect(),
            seed: 0,
        };
        let grammar = settings.grammar.as_ref().map(|grammar| front.grammar(&grammar.text()?)).transpose();
        let pattern = Request {
            sampling,
            stop: settings.stop().unwrap_or_default().to_vec(),
            ignore_eos: settings.ignore_eos,
            grammar: grammar.map_err(|error| error.at("request.grammar"))?,
            state: settings.state.clone(),
            ..Request::new(Vec::new(), 0)
        };
        Ok(Self { front: front.clone(), pattern, seed: spec.seed })
    }

    fn request(&self, entry: &Entry, number: usize) -> Result<Request> {
        let variables = entry.extra.as_deref().map(template_variables).unwrap_or_default();
        let prompt = match &entry.prompt {
            Prompt::Text(text) => self.front.tokenizer.encode_prompt(text)?,
            Prompt::Chat(messages) => self.front.encode_chat(messages, TemplateDate::Fixed, &variables)?,
        };
        let mut request = Request { prompt, max_tokens: entry.output_length as usize, ..self.pattern.clone() };
        request.sampling.seed = RandomStream::new(self.seed, "request", &[number as u64]).next_u64();
        let is_chat = matches!(entry.prompt, Prompt::Chat(_));
        let is_for_template = |key: &str| is_chat && ["tools", "chat_template_kwargs"].contains(&key);
        for (key, value) in entry.extra.iter().flat_map(|extra| extra.iter()).filter(|(key, _)| !is_for_template(key)) {
            request.set(key, value, &self.front)?;
        }
        if is_chat {
            request.end_with_turn(&self.front);
        }
        Ok(request)
    }
}
