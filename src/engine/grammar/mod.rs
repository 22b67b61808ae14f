//! Constrains an output to a grammar in the kbnf dialect.
//!
//! Some grammars crash kbnf, hang it or make it explode in size. So each is parsed, validated and rewritten here first.

mod compaction;
mod compiled;
mod compiler;
mod cycles;
mod emptiness;
mod flat;
mod graph;
mod kbnf_engine;
mod matcher;
mod parser;
mod rewrite;
mod validate;
mod workarounds;

pub use self::compiled::Grammar;
pub(super) use self::{
    compiler::GrammarCompiler,
    matcher::{MatchState, Matcher},
};
pub(crate) use self::{compiler::check_grammar, kbnf_engine::GRAMMAR_FILE};
