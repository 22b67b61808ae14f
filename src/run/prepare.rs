//! Everything that is made before the clock starts, and its description.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use serde_json::{Map, Value, json};

use crate::{
    analysis::{CaseLoad, PopulationSummary, SliceSummary, TargetSummary},
    assets::Location,
    engine::Model,
    error::{Error, Result},
    progress::Progress,
    record::RequestedLengths,
    request::{Message, Prompt},
    secrets,
    spec::{CachePolicy, Case, Endpoint, RequestSettings, Settings, TargetSpec, restore_references},
    text::{Tokenizer, printable},
    workload::{self, Entry, ImagePool, Population, Salter},
};

/// A population, its images, and the tokenizer that it was counted with.
pub(super) struct Workload {
    pub tokenizer: Arc<Tokenizer>,
    pub population: Population,
    pub gallery: Option<Arc<ImagePool>>,
    /// It is made when the first prompt is to be salted.
    salter: OnceLock<Result<Salter>>,
}

impl Workload {
    /// With the spec's own tokenizer, else with the one that `fallback` gives.
    fn new(
        spec: &Settings,
        fallback: impl FnOnce() -> Result<Arc<Tokenizer>>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let tokenizer = match spec.tokenizer.as_ref().map(|choice| choice.parts()) {
            Some((path, pin)) => Arc::new(Tokenizer::open(path, pin, progress).map_err(|error| error.at("tokenizer"))?),
            None => fallback()?,
        };
        let population = workload::materialize(spec, &tokenizer, progress)?;
        let at_once =
            population.rounds.iter().map(|round| round.measured.len().max(round.warmup.len())).max().unwrap_or(0);
        let gallery = spec
            .source
            .images()
            .map(|images| ImagePool::new(images, &population.entries, at_once).map(Arc::new))
            .transpose()?;
        Ok(Self { tokenizer, population, gallery, salter: OnceLock::new() })
    }

    /// Without a word to the target. An embedded one's model is opened, but its weights are not fetched.
    pub fn offline(spec: &Settings, progress: &dyn Progress) -> Result<(Self, Option<Model>)> {
        match &spec.target {
            TargetSpec::Embedded(settings) => {
                let model = Model::open(settings, progress)?;
                Ok((Self::new(spec, || Ok(model.front.tokenizer.clone()), progress)?, Some(model)))
            }
            TargetSpec::Openai(endpoint) | TargetSpec::Tgi(endpoint) | TargetSpec::TgiGrpc(endpoint) => {
                Ok((Self::for_served(spec, endpoint.model.as_deref(), progress)?, None))
            }
        }
    }

    /// A served model's name gives a tokenizer if it is a hub id, or a folder that is here too.
    pub fn for_served(spec: &Settings, model: Option<&str>, progress: &dyn Progress) -> Result<Self> {
        let fix = "set `tokenizer` to the model's hub id, folder or tokenizer.json";
        let fallback = || {
            let model = model.ok_or_else(|| {
                Error::input("neither `tokenizer` nor `target.model` says how to count tokens").fix(fix)
            })?;
            let unknown = || format!("no tokenizer follows from the model's name, `{}`", printable(model));
            match Location::parse(model, Path::new("/nonexistent")) {
                Location::Local(path) if !path.is_dir() => Err(Error::input(unknown()).fix(fix)),
                _ => Tokenizer::open(model, None, progress).map(Arc::new).map_err(|error| error.at(unknown()).fix(fix)),
            }
        };
        Self::new(spec, fallback, progress)
    }

    pub fn salter(&self, spec: &Settings) -> Result<&Salter> {
        self.salter.get_or_init(|| Salter::new(spec, &self.population, &self.tokenizer)).as_ref().map_err(Error::clone)
    }

    /// What an entry asks of a target with these settings.
    pub fn asked(&self, entry: &Entry, settings: &RequestSettings) -> RequestedLengths {
        let messages = if let Prompt::Chat(messages) = &entry.prompt { &messages[..] } else { &[] };
        let has_field = |name: &str| entry.extra_field(name).or(settings.extra_body.get(name)).is_some();
        let has_calls = messages.iter().any(|message| message.more.contains_key("tool_calls"));
        RequestedLengths {
            input_tokens: entry.facts.input_length.into(),
            output_tokens: entry.output_length.into(),
            shared_tokens: entry.facts.reusable_length.into(),
            messages: messages.len() as u32,
            media: self.gallery.is_some() || messages.iter().any(Message::has_media),
            tools: has_calls || ["tools", "functions", "response_format"].into_iter().any(has_field),
            fixed_length: settings.fixes_length(|name| entry.extra_field(name)),
        }
    }

    pub fn summary(&self, spec: &Settings) -> PopulationSummary {
        let (cases, Population { slices, rounds, provenance, .. }) = (spec.load.cases(), &self.population);
        let slices = slices.iter().zip(rounds).map(|(slice, round)| {
            let own = Some(round).filter(|_| spec.cache == Some(CachePolicy::Fresh));
            SliceSummary {
                case: own.map(|round| cases[round.case].name.clone()),
                repeat: own.map(|round| round.repeat),
                sha256: slice.sha256.clone(),
                entries: slice.entries.len() as u64,
            }
        });
        PopulationSummary {
            sha256: self.population.sha256.clone(),
            entries: self.population.entries.len() as u64,
            tokenizer: self.tokenizer.name.clone(),
            tokenizer_sha256: self.tokenizer.sha256.clone(),
            source_sha256: provenance.sha256.clone(),
            images_sha256: self.gallery.as_ref().map(|gallery| gallery.sha256.clone()),
            dropped: provenance.dropped.clone(),
            ignored_fields: provenance.ignored_fields.iter().cloned().collect(),
            slices: slices.collect(),
        }
    }
}

pub(super) fn case_load(spec: &Settings, case: &Case) -> CaseLoad {
    CaseLoad {
        pace: case.pace,
        requests: case.requests.map(|count| count as u64),
        duration_s: case.duration.map(|span| span.0.as_secs_f64()),
        warmup: case.warmup as u64,
        repeats: spec.load.repeats(),
        stream: spec.request.stream,
        grammar: spec.request.grammar.is_some(),
    }
}

pub(super) fn describe_request(settings: &RequestSettings) -> Option<Map<String, Value>> {
    let mut value = json!(settings);
    restore_references("request", &mut value);
    value.as_object().cloned()
}

pub(super) fn describe_target(target: &TargetSpec, device: Option<String>) -> TargetSummary {
    let remote = |kind: &str, Endpoint { url, model, server, .. }: &Endpoint| TargetSummary {
        kind: kind.into(),
        model: model.as_deref().map(secrets::hide),
        url: Some(secrets::hide(url)),
        address_sha256: TargetSummary::digest_of_address(url),
        server: *server,
        request: None,
        device: None,
        engine: None,
        loaded: None,
    };
    match target {
        TargetSpec::Embedded(settings) => TargetSummary {
            kind: "embedded".into(),
            model: Some(settings.model_path.clone()),
            url: None,
            address_sha256: None,
            server: None,
            request: None,
            device,
            engine: Some(settings.clone()),
            loaded: None,
        },
        TargetSpec::Openai(endpoint) => remote("openai", endpoint),
        TargetSpec::Tgi(endpoint) => remote("tgi", endpoint),
        TargetSpec::TgiGrpc(endpoint) => remote("tgi_grpc", endpoint),
    }
}
