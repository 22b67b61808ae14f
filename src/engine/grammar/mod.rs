//! Constrains an output to a grammar in the kbnf dialect.

mod rules;

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use kbnf::{AcceptTokenResult, EngineLike, engine::CreateEngineError, grammar::CreateGrammarError};

use super::config::Bnf;
use crate::{
    error::{Error, Result},
    text::{Tokenizer, excerpt, file::Limit, printable},
};

pub(crate) const FILE: Limit = Limit { bytes: LONGEST as u64, of: "a grammar", fix: "simplify it" };
const LONGEST: usize = 256 << 10;
/// kbnf's parser recurses on each alternative of a rule.
const STACK: usize = 256 << 20;
/// For the automaton of one regular expression.
const LARGEST_AUTOMATON: usize = 32 << 20;
/// A matcher keeps a mask for every state that it meets, so after this many tokens it is let go.
const MOST_MASKS: usize = 8192;
/// Compiled grammars that are kept, so that a server does not compile one for every request.
const REMEMBERED: usize = 8;

/// A compiled grammar, from [`Engine::grammar`](super::Engine::grammar). It serves any number of requests to that engine.
#[derive(Clone)]
pub struct Grammar(Arc<Compiled>);

struct Compiled {
    text: String,
    /// Tells whose vocabulary it was compiled for.
    tokenizer: Arc<Tokenizer>,
    fresh: kbnf::Engine,
    /// Matchers whose requests have ended, with what they have learned and how many tokens they saw.
    resting: Mutex<Vec<(kbnf::Engine, usize)>>,
}

impl fmt::Debug for Grammar {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Grammar").field(&self.0.text).finish()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Compiles grammars for one model.
pub(super) struct Grammars {
    settings: Bnf,
    tokenizer: Arc<Tokenizer>,
    ids: usize,
    end_tokens: Vec<u32>,
    vocabulary: OnceLock<Result<kbnf::Vocabulary>>,
    recent: Mutex<Vec<Grammar>>,
}

impl Grammars {
    pub fn new(settings: &Bnf, tokenizer: Arc<Tokenizer>, ids: usize, end_tokens: &[u32]) -> Self {
        let (settings, end_tokens) = (settings.clone(), end_tokens.to_vec());
        Self { settings, tokenizer, ids, end_tokens, vocabulary: OnceLock::new(), recent: Mutex::default() }
    }

    pub fn compile(&self, text: &str) -> Result<Grammar> {
        if let Some(known) = lock(&self.recent).iter().find(|known| known.0.text == text) {
            return Ok(known.clone());
        }
        let fresh = compile(text, &self.settings, self.vocabulary.get_or_init(|| self.list_tokens()).clone()?)?;
        let grammar = Grammar(Arc::new(Compiled {
            text: text.into(),
            tokenizer: self.tokenizer.clone(),
            fresh,
            resting: Mutex::default(),
        }));
        if Matcher::new(&grammar).allowed().next().is_none() {
            return Err(Error::input("no token of this model can start the grammar")
                .fix("allow some text that the model can write"));
        }
        let mut recent = lock(&self.recent);
        recent.insert(0, grammar.clone());
        recent.truncate(REMEMBERED);
        Ok(grammar)
    }

    pub fn refuse_foreign(&self, grammar: &Grammar) -> Result<()> {
        match Arc::ptr_eq(&grammar.0.tokenizer, &self.tokenizer) {
            true => Ok(()),
            false => {
                Err(Error::input("the grammar was compiled by another engine").fix("compile it again with this one"))
            }
        }
    }

    /// An end token would cut the output short of its grammar, so it is left out with those that have no text.
    fn list_tokens(&self) -> Result<kbnf::Vocabulary> {
        let pieces = (0..).zip(self.tokenizer.pieces(self.ids));
        let tokens = pieces.filter(|(id, bytes)| !bytes.is_empty() && !self.end_tokens.contains(id));
        let tokens = tokens.map(|(id, bytes)| (id, kbnf::Token(bytes.into()))).collect();
        kbnf::Vocabulary::new(tokens, ahash::AHashMap::new())
            .map_err(|error| Error::input(error).fix("remove the grammar"))
    }
}

/// Checks a grammar without a model.
pub(crate) fn check(text: &str, settings: &Bnf) -> Result<()> {
    Grammars::new(settings, Arc::new(Tokenizer::bytes()), 256, &[]).compile(text).map(drop)
}

fn compile(text: &str, settings: &Bnf, vocabulary: kbnf::Vocabulary) -> Result<kbnf::Engine> {
    if text.len() > LONGEST {
        return Err(Error::input(format!("the grammar is over {} KiB long", LONGEST >> 10)).fix("simplify it"));
    }
    let text = &rules::vet(text)?;
    let mut config = kbnf::Config { start_nonterminal: settings.start_nonterminal.clone(), ..Default::default() };
    config.regex_config.max_memory_usage = Some(LARGEST_AUTOMATON);
    config.engine_config.cache_enabled = settings.enable_bytes_cache;
    config.engine_config.rejected_token_prefix_cache_enabled = settings.enable_bytes_cache;
    let compiled = std::thread::scope(|scope| {
        let work = || kbnf::Engine::with_config(text, vocabulary, config);
        std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work).map(|thread| thread.join())
    });
    match compiled.map_err(|error| Error::unavailable(format!("cannot start a thread for the grammar: {error}")))? {
        Ok(compiled) => compiled.map_err(|error| explain(text, settings, &error)),
        Err(_) => Err(Error::input("kbnf cannot compile this grammar").fix("simplify it")),
    }
}

fn explain(text: &str, settings: &Bnf, error: &CreateEngineError) -> Error {
    if let CreateEngineError::GrammarError(CreateGrammarError::ParsingError(error)) = error {
        // The structure is sound, so a literal is at fault. Each of the parser's errors holds the text that it had left.
        let mut left = text.len();
        error.clone().map(|error| left = error.errors.last().map_or(left, |(rest, _)| rest.len()));
        let start = text.floor_char_boundary(text.len().saturating_sub(left));
        let rule = text[text[..start].rfind(";\n").map_or(0, |end| end + 2)..].split(";\n").next().unwrap_or_default();
        return Error::input(format!("the grammar is not valid in `{}`", printable(&excerpt(rule, 120))))
            .fix("correct its escapes and regular expressions; a backslash in either is written twice");
    }
    let cause = printable(&excerpt(&error.to_string().split_whitespace().collect::<Vec<_>>().join(" "), 300));
    let fix = match cause.contains(&format!("`{}` is not defined", settings.start_nonterminal)) {
        true => "define that rule, or name another as `bnf.start_nonterminal`",
        false => "correct the grammar",
    };
    Error::input(format!("the grammar is not valid: {cause}")).fix(fix)
}

/// One request's place in its grammar.
pub(super) struct Matcher {
    grammar: Grammar,
    /// Taken only when dropped.
    engine: Option<kbnf::Engine>,
    seen: usize,
}

impl Matcher {
    pub fn new(grammar: &Grammar) -> Self {
        let rested = lock(&grammar.0.resting).pop();
        let (engine, seen) = rested.unwrap_or_else(|| (grammar.0.fresh.clone(), 0));
        Self { grammar: grammar.clone(), engine: Some(engine), seen }
    }

    /// The tokens that may come next.
    pub fn allowed(&mut self) -> impl Iterator<Item = usize> {
        self.seen += 1;
        self.engine.iter_mut().flat_map(|engine| {
            engine.compute_allowed_token_ids();
            engine.allowed_token_ids_from_last_computation().ones()
        })
    }

    /// Takes an allowed token, and says whether it completes the grammar.
    pub fn accept(&mut self, id: u32) -> Result<bool> {
        match self.engine.as_mut().map(|engine| engine.try_accept_new_token(id)) {
            Some(Ok(result)) => Ok(result == AcceptTokenResult::Finished),
            _ => Err(Error::input(format!("kbnf allowed token {id} and then rejected it")).fix("simplify the grammar")),
        }
    }
}

impl Drop for Matcher {
    fn drop(&mut self) {
        if let Some(mut engine) = self.engine.take().filter(|_| self.seen < MOST_MASKS) {
            engine.reset();
            lock(&self.grammar.0.resting).push((engine, self.seen));
        }
    }
}
