//! Builds a kbnf engine from a grammar's text, within limits of size, and explains kbnf's errors.

use std::{sync::Arc, thread};

use kbnf::{engine::CreateEngineError, engine_base::EngineBase, grammar::CreateGrammarError};

use super::{
    compaction::make_safe_to_compact, flat::RULE_END, parser::parse_rules, rewrite::rewrite_rules,
    validate::validate_rules, workarounds::apply_workarounds,
};
use crate::{
    engine::config::Bnf,
    error::{Error, Result},
    text::{escape_for_terminal, excerpt, file::FileSizeLimit},
};

const MAX_GRAMMAR_KIB: usize = 256;
const MAX_GRAMMAR_BYTES: usize = MAX_GRAMMAR_KIB << 10;
/// The size limit for reading a grammar from a file.
pub(crate) const GRAMMAR_FILE: FileSizeLimit =
    FileSizeLimit { bytes: MAX_GRAMMAR_BYTES as u64, file_kind: "a grammar", fix: "simplify it" };
/// Compiling gets a large stack, because kbnf recurses on each alternative, and the search for cycles on each rule.
const COMPILER_STACK_BYTES: usize = 256 << 20;
/// The automaton of one regular expression may take this much memory.
const MAX_AUTOMATON_BYTES: usize = 32 << 20;
const RULE_EXCERPT_LENGTH: usize = 120;
const CAUSE_EXCERPT_LENGTH: usize = 300;

/// The parser that `kbnf::Engine` chooses for an output of any length. It numbers rules and positions in them as `u16`.
pub(super) type KbnfEngine = EngineBase<u16, u16, u32, u32, u32>;

pub(super) fn build_kbnf_engine(text: &str, settings: &Bnf, vocabulary: kbnf::Vocabulary) -> Result<KbnfEngine> {
    if text.len() > MAX_GRAMMAR_BYTES {
        return Err(Error::input(format!("the grammar is over {MAX_GRAMMAR_KIB} KiB long")).fix("simplify it"));
    }
    let rules = parse_rules(text)?;
    validate_rules(&rules)?;
    let mut grammar = rewrite_rules(&rules);

    let mut config = kbnf::Config { start_nonterminal: settings.start_nonterminal.clone(), ..Default::default() };
    config.regex_config.max_memory_usage = Some(MAX_AUTOMATON_BYTES);
    config.engine_config.cache_enabled = settings.enable_bytes_cache;
    config.engine_config.rejected_token_prefix_cache_enabled = settings.enable_bytes_cache;

    let compile = || {
        apply_workarounds(&mut grammar, &mut config)?;
        let rewritten = grammar.to_string();
        compile_rewritten(&rewritten, vocabulary, config).map_err(|error| explain_error(&rewritten, settings, &error))
    };
    thread::scope(|scope| {
        let compiler = thread::Builder::new()
            .stack_size(COMPILER_STACK_BYTES)
            .spawn_scoped(scope, compile)
            .map_err(|error| Error::unavailable(format!("cannot start a thread for the grammar: {error}")))?;
        match compiler.join() {
            Ok(built) => built,
            Err(_panic) => Err(Error::input("kbnf cannot compile this grammar").fix("simplify it")),
        }
    })
}

/// Takes the steps of `kbnf::Engine::with_config`, and between them makes the grammar safe to compact.
fn compile_rewritten(
    text: &str,
    vocabulary: kbnf::Vocabulary,
    config: kbnf::Config,
) -> Result<KbnfEngine, CreateEngineError> {
    let mut simplified = kbnf::utils::construct_kbnf_syntax_grammar(text, config.clone().internal_config())?;
    if simplified.is_empty() {
        return Err(CreateEngineError::EmptyGrammarError);
    }

    // This rewrite comes after simplifying, which would remove the alternatives that it repeats.
    let ids: Vec<_> = simplified.interned_strings.nonterminals.iter().map(|(id, _name)| id).collect();
    let mut rules = Vec::new();
    for rule in &simplified.expressions {
        rules.push(rule.alternations.iter().map(|alternative| alternative.concatenations.clone()).collect());
    }
    for (rule, body) in simplified.expressions.iter_mut().zip(make_safe_to_compact(&rules, &ids)) {
        // kbnf does not export the type of an alternative, so new ones are made by cloning.
        rule.alternations.resize(body.len(), rule.alternations[0].clone());
        for (alternative, symbols) in rule.alternations.iter_mut().zip(body) {
            alternative.concatenations = symbols;
        }
    }

    let sizes = [
        simplified.interned_strings.terminals.len(),
        simplified.interned_strings.nonterminals.len(),
        kbnf::utils::find_max_dotted_position_from_kbnf_syntax_grammar(&simplified),
    ];
    if sizes.iter().any(|&size| size > usize::from(u16::MAX)) {
        return Err(CreateEngineError::InvalidInputError);
    }

    let grammar = kbnf::Grammar::new(simplified, &vocabulary, config.regex_config)?;
    Ok(KbnfEngine::new(Arc::new(vocabulary), Arc::new(grammar), config.engine_config)?)
}

fn explain_error(rewritten: &str, settings: &Bnf, error: &CreateEngineError) -> Error {
    if let CreateEngineError::GrammarError(CreateGrammarError::ParsingError(error)) = error {
        // The structure was checked already, so a literal is at fault. The parser's errors hold the unparsed text, and
        // `map` reaches them without naming the types of kbnf's parser library.
        let mut unparsed_bytes = rewritten.len();
        error.clone().map(|details| {
            if let Some((unparsed, _)) = details.errors.last() {
                unparsed_bytes = unparsed.len();
            }
        });
        let rule = rule_at(rewritten, rewritten.len().saturating_sub(unparsed_bytes));
        let rule = escape_for_terminal(&excerpt(rule, RULE_EXCERPT_LENGTH));
        return Error::input(format!("the grammar is not valid in `{rule}`"))
            .fix("correct its escapes and regular expressions; a backslash in either is written twice");
    }
    let one_line = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    let cause = escape_for_terminal(&excerpt(&one_line, CAUSE_EXCERPT_LENGTH));
    let fix = if cause.contains(&format!("`{}` is not defined", settings.start_nonterminal)) {
        "define that rule, or name another as `bnf.start_nonterminal`"
    } else {
        "correct the grammar"
    };
    Error::input(format!("the grammar is not valid: {cause}")).fix(fix)
}

/// Returns the rule of a rewritten grammar in which a byte offset lies.
fn rule_at(rewritten: &str, offset: usize) -> &str {
    let before = &rewritten[..rewritten.floor_char_boundary(offset)];
    let rule_start = before.rfind(RULE_END).map_or(0, |previous_end| previous_end + RULE_END.len());
    rewritten[rule_start..].split(RULE_END).next().unwrap_or_default()
}
