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

/// A model without a KV cache keeps one snapshot of its state for this many of `cache_tokens`.
const TOKENS_PER_SNAPSHOT: usize = 256;
/// Otherwise a model keeps this many snapshots for each request of a batch, within the two bounds below.
const DEFAULT_SNAPSHOTS_PER_REQUEST: usize = 4;
const MIN_DEFAULT_SNAPSHOTS: usize = 16;
const MAX_DEFAULT_SNAPSHOTS: usize = 256;
/// If nothing tells how long requests will be, a wgpu device has room for a batch of requests of this length.
const TYPICAL_CONTEXT: usize = 4096;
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
    /// The KV cache has this many pages. A model without attention has none.
    pub pages: usize,
    /// This many of the pages hold initial states.
    pub pinned_pages: usize,
    /// There are this many slots for recurrent states. A model without such a state has none.
    pub slots: usize,
    /// This many of the slots hold initial states.
    pub pinned_slots: usize,
    /// This is true if the user set `cache_tokens`, in which case less of what that counts is an error.
    pub is_cache_size_fixed: bool,
    pub precision: Precision,
}

/// The size of one KV page and of one state slot, over all layers.
#[derive(Clone, Copy)]
pub(super) struct UnitBytes {
    pub page: u64,
    pub slot: u64,
}

impl Capacity {
    /// Returns the capacity that the settings ask for, regardless of the device.
    pub fn requested(frontend: &ModelFrontend, program: &Program) -> Self {
        let settings = &frontend.settings;
        let max_context = frontend.limits.max_context;
        let mut capacity = Self {
            max_step_tokens: settings.token_chunk_size,
            max_batch: settings.max_batch,
            max_context,
            pages: 0,
            pinned_pages: 0,
            slots: 0,
            pinned_slots: 0,
            is_cache_size_fixed: settings.cache_tokens.is_some(),
            precision: settings.precision,
        };
        if program.has_kv_cache() {
            let unpinned_pages = match settings.cache_tokens {
                Some(cache_tokens) => cache_tokens.div_ceil(PAGE_SIZE),
                None => settings.max_batch * max_context.div_ceil(PAGE_SIZE),
            };
            capacity.pinned_pages = frontend.state_prefixes.iter().map(|prefix| prefix.len().div_ceil(PAGE_SIZE)).sum();
            capacity.pages = (capacity.pinned_pages + unpinned_pages).min(MAX_PAGES);
        }
        if program.has_state() {
            // The model's own initial state takes a slot too.
            capacity.pinned_slots = 1 + frontend.state_prefixes.len();
            capacity.slots = capacity.pinned_slots + settings.max_batch + snapshot_slots(settings, program);
        }
        capacity
    }

    /// Shrinks a KV cache of the default size to what the expected requests need, for a device that holds its whole
    /// cache from the start. One request of the longest context still fits.
    pub fn limit_to_expected_requests(self, frontend: &ModelFrontend) -> Self {
        if self.is_cache_size_fixed || frontend.settings.max_context.is_some() {
            return self;
        }
        let request_tokens = frontend.longest_request.unwrap_or(0).max(TYPICAL_CONTEXT);
        let batch_pages = self.max_batch * request_tokens.div_ceil(PAGE_SIZE);
        let pages = self.pinned_pages + batch_pages.max(self.max_context.div_ceil(PAGE_SIZE));
        Self { pages: self.pages.min(pages), ..self }
    }

    /// Returns how many rows a buffer of this kind needs.
    pub fn rows(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.max_step_tokens,
            Rows::Sampled => self.max_step_tokens.min(self.max_batch.max(MIN_SAMPLED_ROWS)),
            Rows::Routed(routing) => self.max_step_tokens * routing.per_token,
        }
    }

    /// Returns the capacity with the smallest cache on which the engine can run.
    fn smallest(&self) -> Self {
        Self {
            pages: self.pages.min(self.pinned_pages + 1),
            slots: self.slots.min(self.pinned_slots + self.max_batch),
            ..*self
        }
    }

    /// Returns whether the user chose the number of slots. `cache_tokens` counts them only if there are no pages.
    fn are_slots_fixed(&self) -> bool {
        self.is_cache_size_fixed && self.pages == 0
    }

    pub fn unit_bytes(&self, program: &Program) -> UnitBytes {
        let key_elements = PAGE_SIZE * program.cache_layers() * program.heads.kv * program.heads.size;
        UnitBytes {
            page: (2 * key_elements * self.precision.bytes()) as u64,
            slot: (size_of::<f32>() * program.state_lengths.iter().sum::<usize>()) as u64,
        }
    }

    pub fn cache_bytes(&self, program: &Program) -> u64 {
        let unit = self.unit_bytes(program);
        self.pages as u64 * unit.page + self.slots as u64 * unit.slot
    }

    pub fn activation_bytes(&self, program: &Program) -> u64 {
        program.buffers.iter().map(|buffer| (size_of::<f32>() * buffer.width * self.rows(buffer.rows)) as u64).sum()
    }

    /// Shrinks the cache to fit into the memory that the weights and the activations leave free.
    pub fn limit_to_memory(self, program: &Program, memory_bytes: u64, device: &str) -> Result<Self> {
        let smallest = self.smallest();
        let min_bytes = program.weight_bytes() + self.activation_bytes(program) + smallest.cache_bytes(program);
        if min_bytes > memory_bytes {
            let cause = format!("it needs {} and there are {}", format_bytes(min_bytes), format_bytes(memory_bytes));
            return Err(model_too_large(program, device, &cause));
        }
        // A cache of the default size leaves half of the free memory to everything else.
        let free_bytes = memory_bytes - min_bytes;
        let usable_bytes = if self.is_cache_size_fixed { free_bytes } else { free_bytes / 2 };

        let unit = self.unit_bytes(program);
        let left_by_pages = usable_bytes.saturating_sub((self.pages - smallest.pages) as u64 * unit.page);
        let snapshot_bytes = if self.are_slots_fixed() {
            usable_bytes
        } else if self.is_cache_size_fixed {
            left_by_pages / 2
        } else {
            // If the pages and the snapshots do not both fit, each may take half.
            left_by_pages.max(usable_bytes / 2)
        };
        let max_slots = smallest.slots + (snapshot_bytes / unit.slot.max(1)) as usize;
        let limited = self.limit_to_slots(program, max_slots, device)?;

        let page_bytes = usable_bytes - (limited.slots - smallest.slots) as u64 * unit.slot;
        limited.limit_to_pages(program, smallest.pages + (page_bytes / unit.page.max(1)) as usize, device)
    }

    /// Shrinks the KV cache to `max_pages`. Fails if that is too few to run, or fewer than the user asked for.
    pub fn limit_to_pages(self, program: &Program, max_pages: usize, device: &str) -> Result<Self> {
        if max_pages < self.smallest().pages {
            return Err(self.cache_too_large(program, device));
        }
        if self.is_cache_size_fixed && self.pages > max_pages {
            let max_tokens = (max_pages - self.pinned_pages) * PAGE_SIZE;
            return Err(self.cache_too_large(program, device).fix(lower_cache_tokens(max_tokens)));
        }
        Ok(Self { pages: self.pages.min(max_pages), ..self })
    }

    /// Shrinks the pool of states to `max_slots`. Fails if that is too few to run, or fewer than the user asked for.
    pub fn limit_to_slots(self, program: &Program, max_slots: usize, device: &str) -> Result<Self> {
        let Some(max_snapshots) = max_slots.checked_sub(self.smallest().slots) else {
            return Err(self.cache_too_large(program, device));
        };
        if self.are_slots_fixed() && self.slots > max_slots {
            let max_tokens = max_snapshots * TOKENS_PER_SNAPSHOT;
            return Err(self.cache_too_large(program, device).fix(lower_cache_tokens(max_tokens)));
        }
        Ok(Self { slots: self.slots.min(max_slots), ..self })
    }

    /// Halves the spare pages or the spare slots, whichever take more memory. Returns `None` if neither can shrink.
    pub fn halved(self, program: &Program) -> Option<Self> {
        let smallest = self.smallest();
        let spare_pages = if self.is_cache_size_fixed { 0 } else { self.pages - smallest.pages };
        let spare_slots = if self.are_slots_fixed() { 0 } else { self.slots - smallest.slots };
        let unit = self.unit_bytes(program);
        if spare_pages as u64 * unit.page > spare_slots as u64 * unit.slot {
            return Some(Self { pages: smallest.pages + spare_pages / 2, ..self });
        }
        (spare_slots > 0).then_some(Self { slots: smallest.slots + spare_slots / 2, ..self })
    }

    /// Returns the error for a cache that does not fit the device.
    pub fn cache_too_large(&self, program: &Program, device: &str) -> Error {
        let size = format_bytes(self.cache_bytes(program));
        let error = |cache: String| Error::unavailable(format!("{cache} ({size}) is too large for {device}"));
        let kv_cache = format!("a KV cache of {} tokens", self.pages * PAGE_SIZE);
        let states = format!("a pool of {} states", self.slots);
        if self.slots == 0 {
            return error(kv_cache).fix("lower cache_tokens, or leave it out");
        }
        let cache = if self.pages == 0 { states } else { format!("{kv_cache} with {states}") };
        error(cache).fix("lower max_batch or cache_tokens")
    }
}

fn lower_cache_tokens(max_tokens: usize) -> String {
    format!("set cache_tokens to {max_tokens} or less, or leave it out")
}

/// Returns how many snapshots of its state a model keeps for the prefix cache.
fn snapshot_slots(settings: &EngineSettings, program: &Program) -> usize {
    if !settings.prefix_cache {
        return 0;
    }
    match settings.cache_tokens {
        Some(cache_tokens) if !program.has_kv_cache() => cache_tokens.div_ceil(TOKENS_PER_SNAPSHOT),
        _ => (DEFAULT_SNAPSHOTS_PER_REQUEST * settings.max_batch).clamp(MIN_DEFAULT_SNAPSHOTS, MAX_DEFAULT_SNAPSHOTS),
    }
}

/// Returns the error for a model that does not fit the device.
pub(super) fn model_too_large(program: &Program, device: &str, cause: &str) -> Error {
    let weights = format_bytes(program.weight_bytes());
    Error::unavailable(format!("the model, with {weights} of weights, is too large for {device}: {cause}")).fix(
        "set `quant: all`, or use a smaller model, a lower token_chunk_size or max_batch, or another device of `inferlab adapters`",
    )
}
