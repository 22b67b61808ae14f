//! The population of a run, with its images and the tokenizer that it was counted with.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use crate::{
    analysis::{PopulationSummary, SliceSummary},
    assets::Location,
    engine::Model,
    error::{Error, Result},
    progress::Progress,
    record::RequestedLengths,
    request::Message,
    spec::{CachePolicy, ModelChoice, Settings, TargetSpec, TokenizerSource},
    text::{Tokenizer, escape_for_terminal},
    workload::{self, Entry, ImagePool, Population, Salter},
};

/// The body fields that a server may write into the prompt.
const TOOL_FIELDS: [&str; 3] = ["tools", "functions", "response_format"];

pub(super) struct Workload {
    pub tokenizer: Arc<Tokenizer>,
    pub population: Population,
    pub images: Option<Arc<ImagePool>>,
    /// The settings that the population was made from.
    spec: Settings,
    /// The salter is built when it is first needed, since most runs salt nothing.
    salter: OnceLock<Result<Salter>>,
}

impl Workload {
    /// Makes the population without contacting a server. For an embedded target, it also returns the model that it
    /// opened for its tokenizer. No weights are fetched.
    pub fn offline(spec: &Settings, progress: &dyn Progress) -> Result<(Self, Option<Model>)> {
        match &spec.target {
            TargetSpec::Embedded(settings) => {
                let model = Model::open(settings, progress)?;
                let tokenizer =
                    open_spec_tokenizer(spec, progress)?.unwrap_or_else(|| model.frontend.tokenizer.clone());
                Ok((Self::new(spec, tokenizer, progress)?, Some(model)))
            }
            remote => {
                let model = remote.endpoint().and_then(|endpoint| endpoint.model.as_ref());
                Ok((Self::for_served_model(spec, model.map(ModelChoice::first_name), progress)?, None))
            }
        }
    }

    /// Makes the population with the spec's tokenizer, or else with that of the model which a server names.
    pub fn for_served_model(spec: &Settings, model: Option<&str>, progress: &dyn Progress) -> Result<Self> {
        let tokenizer = match open_spec_tokenizer(spec, progress)? {
            Some(tokenizer) => tokenizer,
            None => Arc::new(open_model_tokenizer(model, progress)?),
        };
        Self::new(spec, tokenizer, progress)
    }

    fn new(spec: &Settings, tokenizer: Arc<Tokenizer>, progress: &dyn Progress) -> Result<Self> {
        let population = workload::build_population(spec, &tokenizer, progress)?;
        let mut images = None;
        if let Some(settings) = spec.source.images() {
            let phase_lengths = population.rounds.iter().map(|round| round.measured.len().max(round.warmup.len()));
            let longest_phase = phase_lengths.max().unwrap_or(0);
            images = Some(Arc::new(ImagePool::new(settings, &population.entries, longest_phase)?));
        }
        Ok(Self { tokenizer, population, images, spec: spec.clone(), salter: OnceLock::new() })
    }

    pub fn salter(&self) -> Result<&Salter> {
        let salter = self.salter.get_or_init(|| Salter::new(&self.spec, &self.population, &self.tokenizer));
        salter.as_ref().map_err(Error::clone)
    }

    /// Returns a generated entry with a prompt of the same length that no cache has seen.
    pub fn salted(&self, entry: &Entry, salt: u64) -> Result<Entry> {
        self.salter()?.apply(entry, salt, &self.tokenizer)
    }

    /// Returns what an entry asks of a target under a variant's settings.
    pub fn requested_lengths(&self, entry: &Entry, spec: &Settings) -> RequestedLengths {
        let settings = &spec.request;
        let messages = entry.prompt.messages();
        let has_field = |name: &str| entry.extra_field(name).is_some() || settings.extra_body.contains_key(name);
        let has_tool_calls = messages.iter().any(|message| message.more.contains_key("tool_calls"));
        RequestedLengths {
            input_tokens: entry.metadata.input_length.into(),
            output_tokens: entry.output_length.into(),
            shared_tokens: entry.metadata.reusable_length.into(),
            messages: if messages.is_empty() {
                spec.target.takes_only_messages().into()
            } else {
                messages.len() as u32
            },
            media: self.images.is_some() || messages.iter().any(Message::has_media),
            tools: has_tool_calls || TOOL_FIELDS.into_iter().any(has_field),
            fixed_length: settings.has_fixed_output_length(|name| entry.extra_field(name)),
            batch: entry.prompt.batch_shape(),
        }
    }

    pub fn summary(&self) -> PopulationSummary {
        let Population { slices, rounds, provenance, .. } = &self.population;
        let cases = self.spec.load.cases();
        // Only under `cache: fresh` does a slice belong to one case and repeat.
        let is_slice_per_round = self.spec.cache == Some(CachePolicy::Fresh);
        let slices = slices.iter().zip(rounds).map(|(slice, round)| SliceSummary {
            case: is_slice_per_round.then(|| cases[round.case].name.clone()),
            repeat: is_slice_per_round.then_some(round.repeat),
            sha256: slice.sha256.clone(),
            entries: slice.entries.len() as u64,
        });
        PopulationSummary {
            sha256: self.population.sha256.clone(),
            entries: self.population.entries.len() as u64,
            tokenizer: self.tokenizer.name.clone(),
            tokenizer_sha256: self.tokenizer.sha256.clone(),
            source_sha256: provenance.sha256.clone(),
            images_sha256: self.images.as_ref().map(|images| images.sha256.clone()),
            dropped: provenance.dropped.clone(),
            ignored_fields: provenance.ignored_fields.iter().cloned().collect(),
            slices: slices.collect(),
        }
    }
}

fn open_spec_tokenizer(spec: &Settings, progress: &dyn Progress) -> Result<Option<Arc<Tokenizer>>> {
    let Some(choice) = &spec.tokenizer else { return Ok(None) };
    let TokenizerSource { path, expected_sha256 } = choice.source();
    let tokenizer = Tokenizer::open(path, expected_sha256, progress).map_err(|error| error.at("tokenizer"))?;
    Ok(Some(Arc::new(tokenizer)))
}

/// Opens the tokenizer of a served model. Its name must be a hub id, or the absolute path of a folder that this
/// machine has too.
fn open_model_tokenizer(model: Option<&str>, progress: &dyn Progress) -> Result<Tokenizer> {
    let fix = "set `tokenizer` to the model's hub id, folder or tokenizer.json";
    let Some(model) = model else {
        return Err(Error::input("neither `tokenizer` nor `target.model` says how to count tokens").fix(fix));
    };
    let cause = format!("no tokenizer follows from the model's name, `{}`", escape_for_terminal(model));
    // A relative name belongs to the server's folder and not to ours, so it is resolved against one that cannot exist.
    if let Location::Local(path) = Location::parse(model, Path::new("/nonexistent"))
        && !path.is_dir()
    {
        return Err(Error::input(cause).fix(fix));
    }
    Tokenizer::open(model, None, progress).map_err(|error| error.at(cause).fix(fix))
}
