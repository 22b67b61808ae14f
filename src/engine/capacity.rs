//! How much an engine holds at once, and whether that fits its device.

use super::{
    config::Precision,
    loader::ModelFrontend,
    program::{PAGE, Program, Rows},
};
use crate::{
    error::{Error, Result},
    progress::bytes,
};

/// RWKV keeps a snapshot for every so many of `cache_tokens`.
const TOKENS_A_SNAPSHOT: usize = 256;
/// A step has logits for at least this many tokens, so that scoring a prompt does not crawl.
const FEWEST_SAMPLED: usize = 16;

/// The sizes that an executor allocates for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    pub step_tokens: usize,
    pub batch: usize,
    /// The longest request, in tokens.
    pub context: usize,
    /// KV pages or, in a recurrent model, state slots.
    pub pages: usize,
    /// Those of them that hold initial states.
    pub pinned: usize,
    /// The user asked for this many pages, so fewer is an error.
    pub pages_fixed: bool,
    pub precision: Precision,
}

impl Capacity {
    pub fn wanted(ModelFrontend { settings, limits, prefixes, .. }: &ModelFrontend, program: &Program) -> Self {
        let (batch, asked) = (settings.max_batch, settings.cache_tokens);
        let (pinned, pool) = if program.is_recurrent() {
            let snapshots = asked.map_or((4 * batch).clamp(16, 256), |tokens| tokens.div_ceil(TOKENS_A_SNAPSHOT));
            (1 + prefixes.len(), batch + if settings.prefix_cache { snapshots } else { 0 })
        } else {
            let pinned = prefixes.iter().map(|prefix| prefix.len().div_ceil(PAGE)).sum();
            (pinned, asked.map_or(batch * limits.context.div_ceil(PAGE), |tokens| tokens.div_ceil(PAGE)))
        };
        Self {
            step_tokens: settings.token_chunk_size,
            batch,
            context: limits.context,
            // A token's place in the cache must fit in 32 bits.
            pages: (pinned + pool).min(u32::MAX as usize / PAGE),
            pinned,
            pages_fixed: asked.is_some(),
            precision: settings.precision,
        }
    }

    pub fn rows(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.step_tokens,
            Rows::Sampled => self.step_tokens.min(self.batch.max(FEWEST_SAMPLED)),
        }
    }

    /// The fewest pages with which the engine can run.
    pub fn fewest_pages(&self, program: &Program) -> usize {
        self.pinned + if program.is_recurrent() { self.batch } else { 1 }
    }

    /// One page or slot, over all layers.
    pub fn page_bytes(&self, program: &Program) -> u64 {
        let keys = PAGE * program.cache_layers() * program.heads.kv * program.heads.size;
        (2 * keys * self.precision.bytes() + 4 * program.states.iter().sum::<usize>()) as u64
    }

    pub fn cache_bytes(&self, program: &Program) -> u64 {
        self.pages as u64 * self.page_bytes(program)
    }

    pub fn activation_bytes(&self, program: &Program) -> u64 {
        program.buffers.iter().map(|buffer| (4 * buffer.width * self.rows(buffer.rows)) as u64).sum()
    }

    /// Fits the cache into what the weights leave of `memory` bytes.
    pub fn within_memory(self, program: &Program, memory: u64, device: &str) -> Result<Self> {
        let (fewest, page) = (self.fewest_pages(program), self.page_bytes(program).max(1));
        let needed = program.weight_bytes() + self.activation_bytes(program) + fewest as u64 * page;
        if needed > memory {
            return Err(too_large(
                program,
                device,
                &format!("it needs {} and there are {}", bytes(needed), bytes(memory)),
            ));
        }
        // A pool that nobody asked for leaves half of the rest to everything else.
        let room = (memory - needed) / if self.pages_fixed { 1 } else { 2 };
        self.within_pages(program, fewest + (room / page) as usize, device)
    }

    pub fn within_pages(self, program: &Program, most: usize, device: &str) -> Result<Self> {
        match most.checked_sub(self.fewest_pages(program)) {
            Some(_) if !self.pages_fixed || self.pages <= most => Ok(Self { pages: self.pages.min(most), ..self }),
            Some(spare) => {
                let tokens = if program.is_recurrent() { spare * TOKENS_A_SNAPSHOT } else { (spare + 1) * PAGE };
                Err(self
                    .cache_too_large(program, device)
                    .fix(format!("set cache_tokens to {tokens} or less, or leave it out")))
            }
            None => Err(self.cache_too_large(program, device)),
        }
    }

    pub fn cache_too_large(&self, program: &Program, device: &str) -> Error {
        let (what, fix) = match program.is_recurrent() {
            true => (format!("a pool of {} states", self.pages), "lower max_batch or cache_tokens"),
            false => (format!("a KV cache of {} tokens", self.pages * PAGE), "lower cache_tokens, or leave it out"),
        };
        Error::unavailable(format!("{what} ({}) is too large for {device}", bytes(self.cache_bytes(program)))).fix(fix)
    }
}

pub(super) fn too_large(program: &Program, device: &str, cause: &str) -> Error {
    let weights = bytes(program.weight_bytes());
    Error::unavailable(format!("the model, with {weights} of weights, is too large for {device}: {cause}")).fix(
        "set `quant: all`, or use a smaller model, a lower token_chunk_size or max_batch, or another device of `inferlab adapters`",
    )
}
