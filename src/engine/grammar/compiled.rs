//! Holds a compiled grammar, and the pool of kbnf engines that its requests share.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use kbnf::EngineLike;

use super::kbnf_engine::KbnfEngine;
use crate::{mutex::lock, text::Tokenizer};

/// A kbnf engine caches a mask for every state that it meets, so it is discarded after computing this many.
const MAX_MASKS_PER_ENGINE: usize = 8192;

/// A compiled grammar, from [`Engine::grammar`](crate::engine::Engine::grammar). It serves any number of requests to
/// that engine.
#[derive(Clone)]
pub struct Grammar(Arc<CompiledGrammar>);

struct CompiledGrammar {
    text: String,
    /// The tokenizer whose vocabulary the grammar was compiled for.
    tokenizer: Arc<Tokenizer>,
    /// An unused kbnf engine, which is cloned when the pool is empty.
    prototype: KbnfEngine,
    /// The kbnf engines of requests that have ended, with their cached masks.
    pool: Mutex<Vec<PooledEngine>>,
}

pub(super) struct PooledEngine {
    pub engine: KbnfEngine,
    pub masks_computed: usize,
}

impl Grammar {
    pub(super) fn new(text: &str, tokenizer: Arc<Tokenizer>, prototype: KbnfEngine) -> Self {
        Self(Arc::new(CompiledGrammar { text: text.into(), tokenizer, prototype, pool: Mutex::default() }))
    }

    pub(super) fn text(&self) -> &str {
        &self.0.text
    }

    pub(super) fn is_compiled_for(&self, tokenizer: &Arc<Tokenizer>) -> bool {
        Arc::ptr_eq(&self.0.tokenizer, tokenizer)
    }

    /// Returns a kbnf engine that is at the start of the grammar.
    pub(super) fn take_engine(&self) -> PooledEngine {
        let pooled = lock(&self.0.pool).pop();
        pooled.unwrap_or_else(|| PooledEngine { engine: self.0.prototype.clone(), masks_computed: 0 })
    }

    /// Keeps a kbnf engine for a later request, unless its cache may have grown too large.
    pub(super) fn recycle_engine(&self, mut pooled: PooledEngine) {
        if pooled.masks_computed < MAX_MASKS_PER_ENGINE {
            pooled.engine.reset();
            lock(&self.0.pool).push(pooled);
        }
    }
}

impl fmt::Debug for Grammar {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Grammar").field(&self.0.text).finish()
    }
}
