//! The population of a run, with its images and the tokenizer that it was counted with.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use super::{
    entry_models,
    launcher::Launcher,
    opened_target::OpenedTarget,
    output_checks,
    session_checks::check_session_keys,
    session_gates,
    tokenizer_chooser::{ChosenTokenizer, Purpose, TokenizerChooser},
};
use crate::{
    analysis::{ApproximateLengths, Baseline, PopulationSummary, SliceSummary},
    error::{Error, Result},
    progress::Progress,
    record::RequestedLengths,
    request::{Message, SchemaCache},
    spec::{CachePolicy, Settings, Spec},
    target::Calibration,
    text::Tokenizer,
    workload::{self, Entry, ImagePool, Population, Primer, Round, Salter},
};

/// The body fields that a server may write into the prompt.
const TOOL_FIELDS: [&str; 3] = ["tools", "functions", "response_format"];

pub(super) struct Workload {
    pub tokenizer: Arc<Tokenizer>,
    pub population: Population,
    pub images: Option<Arc<ImagePool>>,
    /// The JSON Schemas that the `valid_json` check holds replies to.
    pub schemas: SchemaCache,
    /// The population only has the sizes of the run's, as a dry run asks no server for tokens.
    pub is_stand_in: bool,
    /// The line of the frozen file at which each entry starts. It is empty if there are no sessions.
    first_lines: Vec<usize>,
    calibration: Option<Calibration>,
    /// The calibration was made on the first variant, and another may have another chat template.
    has_several_variants: bool,
    /// The primers of `cache: primed`, by the lines of the measured entries that follow them.
    primers: HashMap<Range<usize>, Vec<Primer>>,
    /// The settings that the population was made from.
    spec: Settings,
    /// The salter is built when it is first needed, since most runs salt nothing.
    salter: OnceLock<Result<Arc<Salter>>>,
}

impl Workload {
    /// Chooses the tokenizer and makes the population. It also returns what was opened of the first variant's target
    /// for that. No weights are fetched, and no server is launched.
    pub fn make(
        spec: &Spec,
        baseline: Option<&Baseline>,
        purpose: Purpose,
        progress: &dyn Progress,
    ) -> Result<(Self, OpenedTarget)> {
        Self::make_with_launcher(spec, baseline, purpose, &mut Launcher::default(), progress)
    }

    /// Does the same as [`Self::make`], and launches the first variant's server if the tokenizer depends on it.
    pub fn make_with_launcher(
        spec: &Spec,
        baseline: Option<&Baseline>,
        purpose: Purpose,
        launcher: &mut Launcher,
        progress: &dyn Progress,
    ) -> Result<(Self, OpenedTarget)> {
        let mut chooser = TokenizerChooser::new(spec, baseline, purpose, launcher, progress);
        let workload = Self::new(spec, chooser.choose()?, progress)?;
        Ok((workload, chooser.opened))
    }

    fn new(whole_spec: &Spec, chosen: ChosenTokenizer, progress: &dyn Progress) -> Result<Self> {
        let ChosenTokenizer { tokenizer, calibration, is_stand_in } = chosen;
        let spec = whole_spec.settings();
        let population = workload::build_population(spec, &tokenizer, progress)?;
        entry_models::check(&whole_spec.variants, &population.entries, progress)?;
        check_session_keys(whole_spec, &population.entries)?;
        let first_lines = first_lines(&population.entries);
        session_gates::check(&spec.gates, &population)?;
        let schemas = output_checks::prepare(&whole_spec.variants, &population, progress)?;
        let mut primers = HashMap::new();
        if spec.cache == Some(CachePolicy::Primed) {
            for lines in population.rounds.iter().map(|round| &round.measured) {
                if !primers.contains_key(lines) {
                    primers.insert(lines.clone(), workload::build_primers(&population, lines.clone(), &tokenizer)?);
                }
            }
        }
        // All text has been counted, and a server must hear nothing but the run's requests from here on.
        tokenizer.disconnect();

        let mut images = None;
        if let Some(settings) = spec.source.images() {
            let phase_lengths = population.rounds.iter().map(|round| round.measured.len().max(round.warmup.len()));
            let longest_phase = phase_lengths.max().unwrap_or(0);
            images = Some(Arc::new(ImagePool::new(settings, &population.entries, longest_phase)?));
        }
        Ok(Self {
            tokenizer,
            population,
            images,
            schemas,
            is_stand_in,
            first_lines,
            calibration,
            has_several_variants: whole_spec.variants.len() > 1,
            primers,
            spec: spec.clone(),
            salter: OnceLock::new(),
        })
    }

    /// Returns the requests that prime the cache for a round, one for each prefix that its entries share.
    pub fn primers(&self, round: &Round) -> &[Primer] {
        self.primers.get(&round.measured).map_or(&[], Vec::as_slice)
    }

    pub fn has_sessions(&self) -> bool {
        !self.first_lines.is_empty()
    }

    /// Returns the line of the frozen file at which the entry at `index` starts.
    pub fn first_line(&self, index: usize) -> usize {
        if self.has_sessions() { self.first_lines[index] } else { index }
    }

    pub fn salter(&self) -> Result<&Arc<Salter>> {
        let salter =
            self.salter.get_or_init(|| Salter::new(&self.spec, &self.population, &self.tokenizer).map(Arc::new));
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
        // A server adds tokens to each input of a batch, and the calibration had only one.
        let is_comparable = !self.has_several_variants && entry.prompt.batch_shape().is_none();
        let is_like_calibration =
            |calibration: &Calibration| is_comparable && calibration.message_count == messages.len();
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
            tools: has_tool_calls || settings.asks_for_json() || TOOL_FIELDS.into_iter().any(has_field),
            fixed_length: settings.has_fixed_output_length(|name| entry.extra_field(name)),
            structured: settings.is_structured(|name| entry.extra_field(name)),
            batch: entry.prompt.batch_shape(),
            dimensions: entry
                .extra_field("dimensions")
                .or(settings.extra_body.get("dimensions"))
                .and_then(Value::as_u64),
            approximate: self.calibration.is_some(),
            added_tokens: self.calibration.filter(is_like_calibration).map(|calibration| calibration.added_tokens),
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
            approximate_lengths: self.calibration.map(|calibration| ApproximateLengths {
                tokens_per_word: calibration.tokens_per_word,
                added_tokens: calibration.added_tokens,
            }),
            source_sha256: provenance.sha256.clone(),
            images_sha256: self.images.as_ref().map(|images| images.sha256.clone()),
            dropped: provenance.dropped.clone(),
            clipped: (provenance.clipped > 0).then_some(provenance.clipped),
            ignored_fields: provenance.ignored_fields.iter().cloned().collect(),
            slices: slices.collect(),
        }
    }
}

/// Returns the line at which each entry starts, or nothing if no entry is a session.
fn first_lines(entries: &[Entry]) -> Vec<usize> {
    let mut lines = Vec::new();
    if entries.iter().any(|entry| entry.details.session.is_some()) {
        let mut next_line = 0;
        for entry in entries {
            lines.push(next_line);
            next_line += entry.request_count();
        }
    }
    lines
}
