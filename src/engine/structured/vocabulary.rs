//! Holds a model's tokens in llguidance's trie, and compiles grammars for them.

use std::sync::Arc;

use llguidance::{
    Matcher, ParserFactory,
    api::TopLevelGrammar,
    toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie},
};

use super::markers::SPELLED_TOKENS;
use crate::{
    error::{Error, Result},
    text::{Tokenizer, escape_for_terminal, excerpt},
};

const MAX_CAUSE_CHARS: usize = 300;

pub(super) struct Vocabulary {
    factory: ParserFactory,
    /// The number of the model's ids. The trie has one more, which stands for all of the model's end tokens.
    pub size: usize,
    pub end_tokens: Vec<u32>,
}

impl Vocabulary {
    pub fn build(tokenizer: &Tokenizer, size: usize, end_tokens: &[u32]) -> Result<Self> {
        let mut tokens = tokenizer.token_bytes(size);
        tokens.resize(size, Vec::new());
        for (id, bytes) in (0..).zip(&mut tokens) {
            // llguidance allows no token without bytes. It reserves one byte, which no valid text has.
            if end_tokens.contains(&id) || bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) {
                bytes.clear();
            } else if bytes.is_empty() {
                let spelling = tokenizer.id_to_token(id);
                if SPELLED_TOKENS.contains(&spelling.as_str()) {
                    *bytes = spelling.into_bytes();
                }
            }
        }
        tokens.push([&[TokTrie::SPECIAL_TOKEN_MARKER], &b"<end>"[..]].concat());

        let trie = TokTrie::from(&TokRxInfo::new(tokens.len() as u32, size as u32), &tokens);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&environment)
            .map_err(|error| Error::unavailable(format!("cannot index the model's tokens: {error}")))?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { factory, size, end_tokens: end_tokens.to_vec() })
    }

    /// Returns the bytes that a token adds to a structured reply.
    pub fn bytes_of(&self, id: u32) -> &[u8] {
        if (id as usize) < self.size { self.factory.tok_env().tok_trie().token(id) } else { &[] }
    }

    /// Returns a matcher at the start of a grammar in the Lark dialect.
    pub fn compile(&self, grammar: String) -> Result<Matcher> {
        let parser = self.factory.create_parser(TopLevelGrammar::from_lark(grammar)).map_err(schema_error)?;
        let mut matcher = Matcher::new(Ok(parser));
        // This finds a schema that no token can start, and saves every request the work for its first token.
        matcher.compute_mask().map_err(schema_error)?;
        Ok(matcher)
    }
}

/// Rewrites an error of llguidance, whose later lines quote a grammar that the user did not write.
pub(super) fn schema_error(error: impl std::fmt::Display) -> Error {
    let text = error.to_string();
    if text.contains("oneOf constraints") {
        return Error::input("the schema keyword `oneOf` is supported only if no value can fit two of its schemas")
            .fix("use `anyOf`");
    }
    if text.contains("NoExtensionBias") {
        return Error::input("no value fits the schema").fix("give each recursion an alternative that ends it");
    }
    let is_quote =
        |line: &str| line.contains(" | ") || line.starts_with("<non-verbose") || line.contains("<backtrace>");
    let lines: Vec<&str> = text.lines().take_while(|line| !is_quote(line)).map(str::trim).collect();
    let message = lines.join(" ");
    let cause = message.split_once("JSON schema: ").map_or(&*message, |(_, cause)| cause);
    let cause = escape_for_terminal(&excerpt(cause, MAX_CAUSE_CHARS));
    Error::input(format!("the schema cannot be enforced: {cause}")).fix("correct or simplify it")
}
