//! Sizes an engine's batch and cache, and fits them into a device's memory.

use super::{
    config::{EngineSettings, Precision},
    loader::ModelFrontend,
    program::{PAGE_SIZE, Program, Rows},
};
use crate::{
    error::{Error, Result},
    progress::format_bytes,
};

/// A recurrent model keeps one snapshot of its state for this many of `cache_tokens`.
const TOKENS_PER_SNAPSHOT: usize = 256;
/// Without `cache_tokens`, it keeps this many snapshots for each request of a batch, within the two bounds below.
const DEFAULT_SNAPSHOTS_PER_REQUEST: usize = 4;
const MIN_DEFAULT_SNAPSHOTS: usize = 16;
const MAX_DEFAULT_SNAPSHOTS: usize = 256;
/// A step has room for the logits of at least this many tokens, so that scoring a prompt is not too slow.
const MIN_SAMPLED_ROWS: usize = 16;
/// A token's position in the cache must fit in 32 bits.
const MAX_PAGES: usize = u32::MAX as usize / PAGE_SIZE;

/// The sizes for which an executor allocates memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    /// One forward step has at most this many tokens.
    pub max_step_tokens: usize,
    /// At most this many requests run at once.
    pub max_batch: usize,
    /// A request has at most this many tokens.
    pub max_context: usize,
    /// The cache has this many KV pages or, in a recurrent model, state slots.
    pub pages: usize,
    /// This many of the pages hold initial states.
    pub pinned_pages: usize,
    /// This is true if the user set the cache's size, in which case a smaller cache is an error.
    pub is_cache_size_fixed: bool,
    pub precision: Precision,
}

impl Capacity {
    /// Returns the capacity that the settings ask for, regardless of the device.
    pub fn requested(frontend: &ModelFrontend, program: &Program) -> Self {
        let settings = &frontend.settings;
        let max_context = frontend.limits.max_context;
        let pinned_pages = if program.is_recurrent() {
            // The model's own initial state takes a slot too.
            1 + frontend.state_prefixes.len()
        } else {
            frontend.state_prefixes.iter().map(|prefix| prefix.len().div_ceil(PAGE_SIZE)).sum()
        };
        let unpinned_pages = if program.is_recurrent() {
            settings.max_batch + snapshot_slots(settings)
        } else if let Some(cache_tokens) = settings.cache_tokens {
            cache_tokens.div_ceil(PAGE_SIZE)
        } else {
            settings.max_batch * max_context.div_ceil(PAGE_SIZE)
        };
        Self {
            max_step_tokens: settings.token_chunk_size,
            max_batch: settings.max_batch,
            max_context,
            pages: (pinned_pages + unpinned_pages).min(MAX_PAGES),
            pinned_pages,
            is_cache_size_fixed: settings.cache_tokens.is_some(),
            precision: settings.precision,
        }
    }

    /// Returns how many rows a buffer of this kind needs.
    pub fn rows(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.max_step_tokens,
            Rows::Sampled => self.max_step_tokens.min(self.max_batch.max(MIN_SAMPLED_ROWS)),
            Rows::Routed(routing) => self.max_step_tokens * routing.per_token,
        }
    }

    /// Returns the smallest number of pages with which the engine can run.
    pub fn min_pages(&self, program: &Program) -> usize {
        let unpinned = if program.is_recurrent() { self.max_batch } else { 1 };
        self.pinned_pages + unpinned
    }

    /// Returns the size of one KV page or state slot, over all layers.
    pub fn page_bytes(&self, program: &Program) -> u64 {
        let key_elements = PAGE_SIZE * program.cache_layers() * program.heads.kv * program.heads.size;
        let key_and_value_bytes = 2 * key_elements * self.precision.bytes();
        let state_bytes = size_of::<f32>() * program.state_lengths.iter().sum::<usize>();
        (key_and_value_bytes + state_bytes) as u64
    }

    pub fn cache_bytes(&self, program: &Program) -> u64 {
        self.pages as u64 * self.page_bytes(program)
    }

    pub fn activation_bytes(&self, program: &Program) -> u64 {
        program.buffers.iter().map(|buffer| (size_of::<f32>() * buffer.width * self.rows(buffer.rows)) as u64).sum()
    }

    /// Shrinks the cache to fit into the memory that the weights and the activations leave free.
    pub fn limit_to_memory(self, program: &Program, memory_bytes: u64, device: &str) -> Result<Self> {
        let min_pages = self.min_pages(program);
        let page_bytes = self.page_bytes(program).max(1);
        let min_bytes = program.weight_bytes() + self.activation_bytes(program) + min_pages as u64 * page_bytes;
        if min_bytes > memory_bytes {
            let cause = format!("it needs {} and there are {}", format_bytes(min_bytes), format_bytes(memory_bytes));
            return Err(model_too_large(program, device, &cause));
        }
        // A cache of the default size leaves half of the free memory to everything else.
        let free_bytes = memory_bytes - min_bytes;
        let usable_bytes = if self.is_cache_size_fixed { free_bytes } else { free_bytes / 2 };
        self.limit_to_pages(program, min_pages + (usable_bytes / page_bytes) as usize, device)
    }

    /// Shrinks the cache to `max_pages`. Fails if that is too few to run, or fewer than the user asked for.
    pub fn limit_to_pages(self, program: &Program, max_pages: usize, device: &str) -> Result<Self> {
        let Some(spare_pages) = max_pages.checked_sub(self.min_pages(program)) else {
            return Err(self.cache_too_large(program, device));
        };
        if self.is_cache_size_fixed && self.pages > max_pages {
            let max_tokens =
                if program.is_recurrent() { spare_pages * TOKENS_PER_SNAPSHOT } else { (spare_pages + 1) * PAGE_SIZE };
            let fix = format!("set cache_tokens to {max_tokens} or less, or leave it out");
            return Err(self.cache_too_large(program, device).fix(fix));
        }
        Ok(Self { pages: self.pages.min(max_pages), ..self })
    }

    /// Returns the error for a cache that does not fit the device.
    pub fn cache_too_large(&self, program: &Program, device: &str) -> Error {
        let size = format_bytes(self.cache_bytes(program));
        let error = |cache: String| Error::unavailable(format!("{cache} ({size}) is too large for {device}"));
        if program.is_recurrent() {
            error(format!("a pool of {} states", self.pages)).fix("lower max_batch or cache_tokens")
        } else {
            error(format!("a KV cache of {} tokens", self.pages * PAGE_SIZE)).fix("lower cache_tokens, or leave it out")
        }
    }
}

/// Returns how many snapshots of its state a recurrent model keeps for the prefix cache.
fn snapshot_slots(settings: &EngineSettings) -> usize {
    if !settings.prefix_cache {
        return 0;
    }
    match settings.cache_tokens {
        Some(cache_tokens) => cache_tokens.div_ceil(TOKENS_PER_SNAPSHOT),
        None => {
            (DEFAULT_SNAPSHOTS_PER_REQUEST * settings.max_batch).clamp(MIN_DEFAULT_SNAPSHOTS, MAX_DEFAULT_SNAPSHOTS)
        }
    }
}

/// Returns the error for a model that does not fit the device.
pub(super) fn model_too_large(program: &Program, device: &str, cause: &str) -> Error {
    let weights = format_bytes(program.weight_bytes());
    Error::unavailable(format!("the model, with {weights} of weights, is too large for {device}: {cause}")).fix(
        "set `quant: all`, or use a smaller model, a lower token_chunk_size or max_batch, or another device of `inferlab adapters`",
    )
}
