//! Changes a flat grammar so that it matches the same strings but avoids kbnf's faults with recursion and empty text.

use std::collections::HashMap;

use super::{
    cycles::remove_cycles,
    emptiness::{EmptinessAnalysis, TEXT_OR_EMPTY},
    flat::{Atom, EMPTY_STRING, FlatGrammar, FlatSymbol},
};
use crate::error::Result;

/// Applies every workaround, and points `config` at the new start rule.
pub(super) fn apply_workarounds(grammar: &mut FlatGrammar, config: &mut kbnf::Config) -> Result<()> {
    // kbnf reports a missing start rule or a bad literal before it meets any of its faults.
    let Some(start) = grammar.rules.iter().position(|rule| rule.name == config.start_nonterminal) else {
        return Ok(());
    };
    let Some(analysis) = EmptinessAnalysis::new(grammar, config) else {
        return Ok(());
    };
    replace_empty_symbols(grammar, &analysis);
    remove_cycles(grammar, start, &analysis)?;
    wrap_nullable_literals(grammar, &analysis);

    // kbnf can miss the end of a start rule that other rules refer to, so it gets one that none refers to.
    let entry = grammar.add_auxiliary_rule(vec![vec![FlatSymbol::once(Atom::Rule(start))]]);
    config.start_nonterminal = grammar.rules[entry].name.clone();
    Ok(())
}

/// Writes `''` for each symbol that matches only the empty string.
///
/// kbnf crashes on some of these, such as `#'a{0}'*` and `(''?)?`, because it drops a rule that is still referred to.
fn replace_empty_symbols(grammar: &mut FlatGrammar, analysis: &EmptinessAnalysis) {
    for symbol in grammar.symbols_mut() {
        if analysis.is_nullable(symbol) && !analysis.of_atom(symbol.atom).has_text {
            *symbol = EMPTY_STRING;
        }
    }
}

/// Moves each literal like `#'a*'` into a rule that has it twice.
///
/// kbnf takes such a literal to be always empty the first time that it sees it. It may then drop the rule that holds
/// the literal, and crash on a repetition of that rule.
fn wrap_nullable_literals(grammar: &mut FlatGrammar, analysis: &EmptinessAnalysis) {
    let first_wrapper = grammar.rules.len();
    let mut wrappers = HashMap::new();
    let mut literals = Vec::new();
    for symbol in grammar.symbols_mut() {
        if let Atom::Literal(literal) = symbol.atom
            && analysis.of_atom(symbol.atom) == TEXT_OR_EMPTY
        {
            let wrapper = *wrappers.entry(literal).or_insert(first_wrapper + literals.len());
            if wrapper == first_wrapper + literals.len() {
                literals.push(FlatSymbol::once(symbol.atom));
            }
            symbol.atom = Atom::Rule(wrapper);
        }
    }
    for literal in literals {
        grammar.add_auxiliary_rule(vec![vec![literal], vec![literal, EMPTY_STRING]]);
    }
}
