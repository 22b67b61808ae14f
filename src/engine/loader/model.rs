//! Opens a model together with its LoRA adapters and initial states, and builds its program.

use std::sync::Arc;

use super::{
    frontend::ModelFrontend,
    limits::Limits,
    resolve::resolve,
    resolved::{ResolvedModel, Weights},
    states::InitialStates,
};
use crate::{
    assets::PendingDownload,
    engine::{
        architectures::{Architecture, GgufModel, WeightFormatPolicy},
        config::{EngineSettings, QuantType, QuantizedLayers},
        grammar::GrammarCompiler,
        program::Program,
        structured::StructureCompiler,
        weights::{Checkpoint, LoraAdapter},
    },
    error::{Error, Result},
    progress::Progress,
};

/// RWKV has no context limit of its own, so its default is the largest value that `max_context` accepts.
const DEFAULT_RWKV_CONTEXT: usize = 1 << 24;

/// A model whose metadata has been read, but whose weights are not yet on a device.
pub(crate) struct Model {
    pub frontend: ModelFrontend,
    pub(in crate::engine) architecture: Architecture,
    weights: Weights,
    lora_adapters: Vec<LoraAdapter>,
    tuned_states: Vec<Checkpoint>,
}

impl Model {
    pub fn open(settings: &EngineSettings, progress: &dyn Progress) -> Result<Self> {
        let mut settings = settings.clone();
        let ResolvedModel { architecture, weights, tokenizer, mut eos_tokens } = resolve(&mut settings, progress)?;
        // A config or a tokenizer may name an end token that the model has no logit for.
        eos_tokens.retain(|&id| (id as usize) < architecture.vocab_size());
        let max_context = context_length(&settings, &architecture)?;
        let limits = Limits { max_context, vocab_size: architecture.vocab_size() };
        let tokenizer =
            Arc::new(if architecture.is_rwkv() { tokenizer.with_fallback_rwkv_template() } else { tokenizer });
        warn_if_quantization_has_no_effect(&settings, progress);

        let lora_adapters = open_lora_adapters(&mut settings, &architecture, progress)?;
        let InitialStates { prefixes: state_prefixes, tuned: tuned_states } =
            InitialStates::read(&settings, &architecture, &tokenizer, limits).map_err(|error| error.at("state"))?;
        let grammar_compiler =
            Arc::new(GrammarCompiler::new(&settings.bnf, tokenizer.clone(), limits.vocab_size, &eos_tokens));
        let structure_compiler = Arc::new(StructureCompiler::new(tokenizer.clone(), limits.vocab_size, &eos_tokens));
        let frontend = ModelFrontend {
            settings,
            tokenizer,
            limits,
            longest_request: None,
            eos_tokens,
            state_prefixes,
            grammar_compiler,
            structure_compiler,
        };
        Ok(Self { frontend, architecture, weights, lora_adapters, tuned_states })
    }

    /// Returns the weights files that loading would download.
    pub fn pending_downloads(&self) -> Vec<PendingDownload> {
        match &self.weights {
            Weights::Opened(_) => Vec::new(),
            Weights::Unopened(files) | Weights::PendingGguf { files, .. } => files.pending_downloads(),
        }
    }

    /// Downloads the weights if necessary, merges the LoRA adapters into them, and builds the program.
    pub(in crate::engine) fn build_program(&self, progress: &dyn Progress) -> Result<Program> {
        let checkpoint = match &self.weights {
            Weights::Opened(checkpoint) => checkpoint.clone(),
            Weights::Unopened(files) => files.open(progress)?,
            Weights::PendingGguf { files, .. } => GgufModel::new(&files.open_gguf(progress)?)?.checkpoint,
        };
        self.build_with_adapters(checkpoint)
    }

    fn build_with_adapters(&self, mut checkpoint: Checkpoint) -> Result<Program> {
        self.architecture.normalize(&mut checkpoint)?;
        for adapter in &self.lora_adapters {
            adapter.merge_into(&mut checkpoint).map_err(|error| error.at("lora"))?;
        }
        self.build_from(&checkpoint)
    }

    /// Builds a program for estimating memory. Weights that are not downloaded yet count with the types that a GGUF
    /// header gives them, or else as 16-bit.
    pub(in crate::engine) fn program_without_download(&self, progress: &dyn Progress) -> Result<Program> {
        if let Weights::PendingGguf { placeholders, .. } = &self.weights {
            self.build_with_adapters(placeholders.clone())
        } else if self.pending_downloads().is_empty() {
            self.build_program(progress)
        } else {
            self.build_from(&Checkpoint::random(String::new()))
        }
    }

    fn build_from(&self, checkpoint: &Checkpoint) -> Result<Program> {
        let tuned_states: Vec<_> = self.tuned_states.iter().collect();
        self.architecture.build(checkpoint, &tuned_states, WeightFormatPolicy::new(&self.frontend.settings))
    }
}

/// Opens the adapters, and records in the settings the alpha that each of them ends up with.
fn open_lora_adapters(
    settings: &mut EngineSettings,
    architecture: &Architecture,
    progress: &dyn Progress,
) -> Result<Vec<LoraAdapter>> {
    let mut adapters = Vec::new();
    for lora in &mut settings.lora {
        let alpha = lora.alpha.map(|alpha| alpha as f32);
        let mut adapter = LoraAdapter::open(&lora.path, alpha, progress).map_err(|error| error.at("lora"))?;
        architecture.normalize_adapter(&mut adapter.checkpoint)?;
        lora.alpha.get_or_insert(adapter.alpha.into());
        adapters.push(adapter);
    }
    Ok(adapters)
}

fn warn_if_quantization_has_no_effect(settings: &EngineSettings, progress: &dyn Progress) {
    let selects_layers = settings.quant != QuantizedLayers::First(0);
    match settings.quant_type {
        QuantType::Nf4 if !selects_layers => {
            progress.warning("`quant` is 0, so no layer is in NF4; set it to a number of layers, or `all`");
        }
        QuantType::None if selects_layers => {
            progress.warning("`quant_type` is none, so no layer is quantized; set it to int8 or nf4");
        }
        _ => {}
    }
}

/// Returns the largest number of tokens that one request may have.
fn context_length(settings: &EngineSettings, architecture: &Architecture) -> Result<usize> {
    let Architecture::Transformer(config) = architecture else {
        return Ok(settings.max_context.unwrap_or(DEFAULT_RWKV_CONTEXT));
    };
    let trained = config.max_position_embeddings();
    let requested = settings.max_context.unwrap_or(trained);
    if requested > trained {
        return Err(Error::input(format!("max_context is {requested}, but the model has only {trained} positions"))
            .fix(format!("set it to {trained} or less, or leave it out")));
    }
    Ok(requested.min(settings.cache_tokens.unwrap_or(usize::MAX)))
}
