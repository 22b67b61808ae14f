//! Everything that happens before the clock starts, in the order that finds a mistake soonest.

use std::{path::Path, sync::Arc};

use crate::{
    analysis::{CaseLoad, PopulationSummary, SliceSummary, TargetSummary},
    assets::Location,
    engine::Model,
    error::{Error, Result},
    progress::Progress,
    spec::{Case, Endpoint, Settings, Target},
    text::{Tokenizer, printable},
    workload::{self, Population},
};

/// A population, and the tokenizer that it was counted with.
pub(super) struct Workload {
    pub tokenizer: Arc<Tokenizer>,
    pub population: Population,
}

impl Workload {
    /// With the spec's own tokenizer, else with the one that `fallback` gives.
    pub fn new(
        spec: &Settings,
        fallback: impl FnOnce() -> Result<Arc<Tokenizer>>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let tokenizer = match spec.tokenizer.as_ref().map(|choice| choice.parts()) {
            Some((path, pin)) => Arc::new(Tokenizer::open(path, pin, progress).map_err(|error| error.at("tokenizer"))?),
            None => fallback()?,
        };
        Ok(Self { population: workload::materialize(spec, &tokenizer, progress)?, tokenizer })
    }

    pub fn for_model(spec: &Settings, model: &Model, progress: &dyn Progress) -> Result<Self> {
        Self::new(spec, || Ok(model.tokenizer.clone()), progress)
    }

    /// A served model's name gives a tokenizer if it is a hub id, or a folder that is here too.
    pub fn for_served(spec: &Settings, model: Option<&str>, progress: &dyn Progress) -> Result<Self> {
        let fix = "set `tokenizer` to the model's hub id, folder or tokenizer.json";
        let fallback = || {
            let model = model.ok_or_else(|| {
                Error::input("the spec names neither `tokenizer` nor `target.model`, and the server is not asked")
                    .fix(fix)
            })?;
            let unknown = || format!("no tokenizer follows from the model's name, `{}`", printable(model));
            match Location::parse(model, Path::new("/nonexistent")) {
                Location::Local(path) if !path.is_dir() => Err(Error::input(unknown()).fix(fix)),
                _ => Tokenizer::open(model, None, progress).map(Arc::new).map_err(|error| error.at(unknown()).fix(fix)),
            }
        };
        Self::new(spec, fallback, progress)
    }

    pub fn summary(&self, spec: &Settings) -> PopulationSummary {
        let cases = spec.load.cases();
        let slices = self.population.slices.iter().enumerate().map(|(number, slice)| SliceSummary {
            case: cases[number % cases.len()].name.clone(),
            repeat: (number / cases.len()) as u32,
            sha256: slice.sha256.clone(),
            entries: (slice.warmup.len() + slice.measured.len()) as u64,
        });
        PopulationSummary {
            sha256: self.population.sha256.clone(),
            entries: self.population.entries.len() as u64,
            tokenizer: self.tokenizer.name.clone(),
            tokenizer_sha256: self.tokenizer.sha256.clone(),
            slices: slices.collect(),
        }
    }
}

pub(super) fn case_load(spec: &Settings, case: &Case) -> CaseLoad {
    CaseLoad {
        pace: case.pace,
        requests: case.requests as u64,
        warmup: case.warmup as u64,
        repeats: spec.load.repeats(),
    }
}

pub(super) fn describe_target(target: &Target, device: Option<String>) -> TargetSummary {
    match target {
        Target::Embedded(settings) => TargetSummary {
            kind: "embedded".into(),
            model: Some(settings.model_path.clone()),
            url: None,
            device,
            engine: Some(settings.clone()),
        },
        Target::Openai(Endpoint { url, model, .. }) => {
            TargetSummary { kind: "openai".into(), model: model.clone(), url: Some(url.clone()), device, engine: None }
        }
    }
}
