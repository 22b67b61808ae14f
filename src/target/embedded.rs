//! The embedded engine as a target. Every token is an output chunk, stamped as the engine gives it out.

use std::collections::VecDeque;

use rayon::prelude::*;
use tokio::time::Instant;

use super::{Reply, Target};
use crate::{
    engine::{Device, Engine, Generation, Model, Request, Sampling},
    error::{Error, Result},
    progress::Progress,
    random::Stream,
    request::{Event, Failure, FailureKind, Prompt, Usage},
    spec::Settings,
    text::Date,
    workload::Entry,
};

pub(crate) struct Embedded {
    pub engine: Engine,
    requests: Vec<Request>,
}

impl Embedded {
    /// Tokenizes every entry, and refuses the run if one can never fit. It needs no weights.
    pub fn prepare(model: &Model, spec: &Settings, entries: &[Entry]) -> Result<Vec<Request>> {
        let settings = &spec.request;
        let request = |(number, entry): (usize, &Entry)| {
            let prompt = match &entry.prompt {
                Prompt::Text(text) => model.tokenizer.encode_prompt(text)?,
                Prompt::Chat(messages) => {
                    model.tokenizer.encode(&model.tokenizer.render(messages, Date::Fixed)?, false)?
                }
            };
            let sampling = Sampling {
                temperature: settings.temperature as f32,
                top_k: settings.top_k.map(|count| count.0 as usize),
                top_p: settings.top_p.map(|share| share as f32),
                seed: Stream::new(spec.seed, "request", &[number as u64]).next_u64(),
            };
            let stop = settings.stop().unwrap_or_default().to_vec();
            Ok(Request {
                sampling,
                stop,
                ignore_eos: settings.ignore_eos,
                ..Request::new(prompt, entry.output_length as usize)
            })
        };
        let requests = entries.par_iter().enumerate().map(request).collect::<Result<Vec<_>>>()?;
        check_all(&requests, entries, |request| model.limits.check(request))?;
        Ok(requests)
    }

    pub fn start(
        model: &Model,
        device: &Device,
        requests: Vec<Request>,
        entries: &[Entry],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let engine = Engine::start(model, device, progress)?;
        // The device may have had room for less than the model's context.
        check_all(&requests, entries, |request| engine.check(request))?;
        Ok(Self { engine, requests })
    }
}

fn check_all(requests: &[Request], entries: &[Entry], check: impl Fn(&Request) -> Result<()>) -> Result<()> {
    let mut refused = requests.iter().zip(entries).filter_map(|(request, entry)| Some((check(request).err()?, entry)));
    match refused.next() {
        Some((error, entry)) => Err(match refused.count() {
            0 => error.at(format!("entry {}", entry.session_id)),
            more => error.at(format!("entry {} (and {more} more)", entry.session_id)),
        }),
        None => Ok(()),
    }
}

impl Target for Embedded {
    fn send(&self, entry: usize) -> impl Reply {
        let request = self.requests[entry].clone();
        let usage = Usage { input: Some(request.prompt.len() as u64), ..Usage::default() };
        let sent = Instant::now();
        let (generation, first) = match self.engine.submit(request) {
            Ok(generation) => (Some(generation), Event::Usage(usage)),
            Err(error) => (None, failed(&error)),
        };
        Tokens { generation, count: 0, ready: [(sent, Event::Sent), (sent, first)].into() }
    }
}

fn failed(error: &Error) -> Event {
    Event::Failed(Failure::new(FailureKind::Engine, error.to_string().replace("\n  fix:", ";")))
}

struct Tokens {
    generation: Option<Generation>,
    count: u64,
    ready: VecDeque<(Instant, Event)>,
}

impl Reply for Tokens {
    async fn next(&mut self) -> Option<(Instant, Event)> {
        if let Some(event) = self.ready.pop_front() {
            return Some(event);
        }
        let token = match self.generation.as_mut()?.receive().await? {
            Ok(token) => token,
            Err(error) => return Some((Instant::now(), failed(&error))),
        };
        self.count += 1;
        let at = Instant::from_std(token.at);
        if let Some(reason) = token.finish {
            let usage = Usage { output: Some(self.count), ..Usage::default() };
            self.ready.extend([(at, Event::Usage(usage)), (at, Event::Finished(reason.name().into()))]);
        }
        Some((at, Event::Output(token.text)))
    }
}
