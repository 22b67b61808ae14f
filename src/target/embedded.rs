//! The embedded engine as a target. Every token is an output chunk, stamped as the engine gives it out.

use std::{ops::ControlFlow, sync::Arc};

use serde_json::{Map, Value};
use tokio::time::Instant;

use super::{Clearing, Sink, Target, check_all};
use crate::{
    engine::{Device, Engine, Model, Request, Sampling},
    error::{Error, Result},
    progress::Progress,
    random::Stream,
    request::{Event, Failure, FailureKind, Message, Prompt, Usage},
    spec::{RequestSettings, Settings},
    text::{Date, Tokenizer, excerpt},
    workload::Entry,
};

pub(crate) struct Embedded {
    pub engine: Engine,
    translator: Translator,
}

/// Turns entries into the engine's requests.
struct Translator {
    tokenizer: Arc<Tokenizer>,
    settings: RequestSettings,
    seed: u64,
}

impl Embedded {
    /// Refuses the run if an entry can never fit. It needs no weights.
    pub fn check(model: &Model, spec: &Settings, entries: &[Entry]) -> Result<()> {
        let translator = Translator::new(model, spec);
        check_all(entries, |number, entry| model.limits.check(&translator.request(entry, number)?))
    }

    pub fn start(model: &Model, spec: &Settings, entries: &[Entry], progress: &dyn Progress) -> Result<Self> {
        Self::check(model, spec, entries)?;
        let engine = Engine::start(model, &Device::choose(&model.settings, progress)?, progress)?;
        let translator = Translator::new(model, spec);
        if engine.settings().max_context < Some(model.limits.context) {
            check_all(entries, |number, entry| engine.check(&translator.request(entry, number)?))?;
        }
        Ok(Self { engine, translator })
    }

    async fn stream(&self, request: Request, sink: &impl Sink) -> ControlFlow<()> {
        let failed = |error: Error| {
            sink(
                Instant::now(),
                Event::Failed(Failure::new(FailureKind::Engine, error.to_string().replace("\n  fix:", ";"))),
            )
        };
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
                sink(at, Event::Usage(usage))?;
                sink(at, Event::Finished(reason.name().into()))?;
            }
        }
        ControlFlow::Continue(())
    }
}

impl Target for Embedded {
    type Request = Request;

    const IS_REMOTE: bool = false;

    fn prepare(&self, entry: &Entry, number: usize, _: &Clearing) -> Result<Request> {
        self.translator.request(entry, number)
    }

    async fn clear_cache(&self, _: bool) -> Clearing {
        Clearing::Absent
    }

    async fn send(&self, request: &Request, sink: &impl Sink) {
        let _ = self.stream(request.clone(), sink).await;
    }
}

impl Translator {
    fn new(model: &Model, spec: &Settings) -> Self {
        Self { tokenizer: model.tokenizer.clone(), settings: spec.request.clone(), seed: spec.seed }
    }

    fn request(&self, entry: &Entry, number: usize) -> Result<Request> {
        let Self { tokenizer, settings, .. } = self;
        let prompt = match &entry.prompt {
            Prompt::Text(text) => tokenizer.encode_prompt(text)?,
            Prompt::Chat(messages) if messages.iter().any(Message::has_media) => {
                return Err(
                    Error::input("the embedded engine takes no images or other media").fix("use `kind: openai`")
                );
            }
            Prompt::Chat(messages) => {
                let plain = |message: &Message| Message { content: message.text().into(), ..message.clone() };
                tokenizer
                    .encode(&tokenizer.render(&messages.iter().map(plain).collect::<Vec<_>>(), Date::Fixed)?, false)?
            }
        };
        let sampling = Sampling {
            temperature: settings.temperature as f32,
            top_k: settings.top_k.map(|count| count.0 as usize),
            top_p: settings.top_p.map(|share| share as f32),
            seed: Stream::new(self.seed, "request", &[number as u64]).next_u64(),
        };
        let stop = settings.stop().unwrap_or_default().to_vec();
        let mut request = Request {
            sampling,
            stop,
            ignore_eos: settings.ignore_eos,
            ..Request::new(prompt, entry.output_length as usize)
        };
        entry.extra.as_deref().map_or(Ok(()), |extra| apply(extra, &mut request))?;
        Ok(request)
    }
}

/// An entry's own `extra`. What the engine cannot do is refused by name.
fn apply(extra: &Map<String, Value>, request: &mut Request) -> Result<()> {
    let mut set = |key: &str, value: &Value| {
        match key {
            "ignore_eos" => request.ignore_eos = value.as_bool()?,
            "temperature" => request.sampling.temperature = value.as_f64()? as f32,
            "top_p" => request.sampling.top_p = Some(value.as_f64()? as f32),
            "top_k" => request.sampling.top_k = usize::try_from(value.as_i64()?).ok().filter(|&count| count > 0),
            "seed" => request.sampling.seed = value.as_u64()?,
            "stop" => {
                request.stop =
                    value.as_str().map(|one| vec![one.into()]).or_else(|| serde_json::from_value(value.clone()).ok())?
            }
            // It holds by itself when nothing can end the request early.
            "min_tokens" if request.ignore_eos && request.stop.is_empty() => {}
            _ => return None,
        }
        Some(())
    };
    let (last, first): (Vec<_>, Vec<_>) =
        extra.iter().filter(|(_, value)| !value.is_null()).partition(|(key, _)| *key == "min_tokens");
    first.into_iter().chain(last).try_for_each(|(key, value)| {
        set(key, value).ok_or_else(|| {
            Error::input(format!("the embedded engine cannot honour `{key}: {}`", excerpt(&value.to_string(), 40)))
                .fix("it takes ignore_eos, temperature, top_p, top_k, seed, stop, and min_tokens with ignore_eos")
        })
    })
}
