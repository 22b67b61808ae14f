//! Compiles grammars for one model's vocabulary, and caches the most recent.

use std::sync::{Arc, Mutex, OnceLock};

use super::{compiled::Grammar, kbnf_engine::build_kbnf_engine, matcher::Matcher};
use crate::{
    engine::config::Bnf,
    error::{Error, Result},
    mutex::lock,
    text::Tokenizer,
};

/// This many compiled grammars are kept, so that a server does not compile one for every request.
const CACHED_GRAMMARS: usize = 8;
const BYTE_VOCABULARY_SIZE: usize = 256;

/// The grammar compiler of one model.
pub(in crate::engine) struct GrammarCompiler {
    settings: Bnf,
    tokenizer: Arc<Tokenizer>,
    vocabulary_size: usize,
    end_tokens: Vec<u32>,
    /// The vocabulary in kbnf's form, which is built for the first grammar.
    vocabulary: OnceLock<Result<kbnf::Vocabulary>>,
    /// The most recently compiled grammars, newest first.
    cache: Mutex<Vec<Grammar>>,
}

impl GrammarCompiler {
    pub fn new(settings: &Bnf, tokenizer: Arc<Tokenizer>, vocabulary_size: usize, end_tokens: &[u32]) -> Self {
        Self {
            settings: settings.clone(),
            tokenizer,
            vocabulary_size,
            end_tokens: end_tokens.to_vec(),
            vocabulary: OnceLock::new(),
            cache: Mutex::default(),
        }
    }

    pub fn compile(&self, text: &str) -> Result<Grammar> {
        if let Some(cached) = lock(&self.cache).iter().find(|cached| cached.text() == text) {
            return Ok(cached.clone());
        }
        let vocabulary = self.vocabulary.get_or_init(|| self.build_vocabulary()).clone()?;
        let engine = build_kbnf_engine(text, &self.settings, vocabulary)?;
        let grammar = Grammar::new(text, self.tokenizer.clone(), engine);
        if Matcher::new(&grammar).allowed_tokens().next().is_none() {
            return Err(Error::input("no token of this model can start the grammar")
                .fix("allow some text that the model can write"));
        }
        let mut cache = lock(&self.cache);
        cache.insert(0, grammar.clone());
        cache.truncate(CACHED_GRAMMARS);
        Ok(grammar)
    }

    /// Returns an error if a grammar was compiled for another engine's vocabulary.
    pub fn check_same_engine(&self, grammar: &Grammar) -> Result<()> {
        if grammar.is_compiled_for(&self.tokenizer) {
            return Ok(());
        }
        Err(Error::input("the grammar was compiled by another engine").fix("compile it again with this one"))
    }

    /// Lists the tokens that have text. End tokens are left out, as they would cut the output short of its grammar.
    fn build_vocabulary(&self) -> Result<kbnf::Vocabulary> {
        let tokens = (0..)
            .zip(self.tokenizer.token_bytes(self.vocabulary_size))
            .filter(|(id, bytes)| !bytes.is_empty() && !self.end_tokens.contains(id))
            .map(|(id, bytes)| (id, kbnf::Token(bytes.into())))
            .collect();
        kbnf::Vocabulary::new(tokens, ahash::AHashMap::new())
            .map_err(|error| Error::input(error).fix("remove the grammar"))
    }
}

/// Checks a grammar without a model, by compiling it for a vocabulary of single bytes.
pub(crate) fn check_grammar(text: &str, settings: &Bnf) -> Result<()> {
    let compiler = GrammarCompiler::new(settings, Arc::new(Tokenizer::bytes()), BYTE_VOCABULARY_SIZE, &[]);
    compiler.compile(text)?;
    Ok(())
}
