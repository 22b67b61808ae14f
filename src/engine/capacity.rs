//! How much an engine holds at once, and whether that fits its device.

use super::{
    config::{Precision, Settings},
    program::{PAGE, Program, Rows},
};
use crate::{
    error::{Error, Result},
    progress::bytes,
};

/// The sizes that an executor allocates for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    pub step_tokens: usize,
    pub batch: usize,
    pub pages: usize,
    /// The user asked for this many pages, so fewer is an error.
    pub pages_fixed: bool,
    pub precision: Precision,
}

impl Capacity {
    pub fn wanted(settings: &Settings, context: usize) -> Self {
        let pages =
            settings.cache_tokens.map_or(settings.max_batch * context.div_ceil(PAGE), |tokens| tokens.div_ceil(PAGE));
        Self {
            step_tokens: settings.token_chunk_size,
            batch: settings.max_batch,
            // A slot's number must fit in 32 bits.
            pages: pages.min(u32::MAX as usize / PAGE),
            pages_fixed: settings.cache_tokens.is_some(),
            precision: settings.precision,
        }
    }

    pub fn rows(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.step_tokens,
            Rows::Sampled => self.step_tokens.min(self.batch),
        }
    }

    /// Keys and values of one page, over all layers.
    fn page_bytes(&self, program: &Program) -> u64 {
        (2 * PAGE * program.cache_layers() * program.heads.kv * program.heads.size * self.precision.bytes()) as u64
    }

    /// Fits the cache into what the weights leave of `memory` bytes.
    pub fn within_memory(self, program: &Program, memory: u64, device: &str) -> Result<Self> {
        let activations: usize = program.buffers.iter().map(|buffer| 4 * buffer.width * self.rows(buffer.rows)).sum();
        let needed = program.weight_bytes() + activations as u64;
        let page = self.page_bytes(program).max(1);
        if needed + page > memory {
            return Err(too_large(
                program,
                device,
                &format!("it needs {} and there are {}", bytes(needed + page), bytes(memory)),
            ));
        }
        // A pool that nobody asked for leaves half of the rest to everything else.
        let room = (memory - needed) / if self.pages_fixed { 1 } else { 2 };
        self.within_pages(program, (room / page).max(1) as usize, device)
    }

    pub fn within_pages(self, program: &Program, most: usize, device: &str) -> Result<Self> {
        if self.pages_fixed && self.pages > most {
            return Err(self
                .cache_too_large(program, device)
                .fix(format!("set cache_tokens to {} or less, or leave it out", most * PAGE)));
        }
        Ok(Self { pages: self.pages.min(most), ..self })
    }

    pub fn cache_too_large(&self, program: &Program, device: &str) -> Error {
        let size = bytes(self.pages as u64 * self.page_bytes(program));
        Error::unavailable(format!("a KV cache of {} tokens ({size}) is too large for {device}", self.pages * PAGE))
            .fix("lower cache_tokens, or leave it out")
    }
}

pub(super) fn too_large(program: &Program, device: &str, cause: &str) -> Error {
    Error::unavailable(format!(
        "the model, with {} of weights, is too large for {device}: {cause}",
        bytes(program.weight_bytes())
    ))
    .fix("use a smaller model, a lower token_chunk_size or max_batch, or another device of `inferlab adapters`")
}
