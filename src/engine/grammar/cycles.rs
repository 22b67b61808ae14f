//! Removes the cycles by which a rule expands to itself without any text, because kbnf follows them forever.
//!
//! In `a ::= 'x'? b; b ::= a | 'y';` a match of `a` completes `b`, which completes `a` again, and kbnf does not record
//! what it has completed. Every rule on such a cycle matches the same strings, so they can be merged into one. That
//! leaves only alternatives of the form `a ::= a`, which kbnf removes.

use std::mem;

use super::{
    emptiness::EmptinessAnalysis,
    flat::{Atom, EMPTY_STRING, FlatGrammar, FlatSymbol},
    graph::{find_components, visit_in_postorder},
};
use crate::error::{Error, Result};

/// Merges the rules of each cycle. Returns an error if the start rule leads to a cycle that matches no text.
pub(super) fn remove_cycles(grammar: &mut FlatGrammar, start: usize, analysis: &EmptinessAnalysis) -> Result<()> {
    // Auxiliary rules come last and form no cycle among themselves, so the lowest rule of a cycle has the user's name.
    let merged_into = find_components(&unit_successors(grammar, analysis));

    for index in reachable_rules(grammar, start) {
        let target = merged_into[index];
        let mut added = Vec::new();
        let mut is_cyclic = false;
        for sequence in &mut grammar.rules[index].alternatives {
            for position in unit_positions(sequence, analysis) {
                let symbol = &mut sequence[position];
                if matches!(symbol.atom, Atom::Rule(other) if merged_into[other] == target) {
                    is_cyclic = true;
                    added.extend(take_quantifier(symbol));
                }
            }
        }
        grammar.rules[index].alternatives.extend(added);
        if is_cyclic && !analysis.of_atom(Atom::Rule(target)).has_text {
            return Err(Error::input(format!(
                "the grammar is not valid: rule `{}` expands to itself and never gets to any text",
                grammar.rules[target].name
            ))
            .fix("give it an alternative that starts with text"));
        }
    }
    merge_rules(grammar, &merged_into);
    Ok(())
}

/// Removes the quantifier of a symbol on a cycle, and returns the alternatives that give its rule the same effect.
///
/// kbnf would turn the quantifier into a rule of its own, which would be a second rule on the cycle.
fn take_quantifier<'a>(symbol: &mut FlatSymbol<'a>) -> Vec<Vec<FlatSymbol<'a>>> {
    let once = FlatSymbol::once(symbol.atom);
    let mut alternatives = Vec::new();
    if symbol.is_optional() {
        alternatives.push(vec![EMPTY_STRING]);
    }
    if symbol.is_repeated() {
        alternatives.push(vec![once, once]);
    }
    *symbol = once;
    alternatives
}

/// Moves the alternatives of each rule to the rule that it is merged into, and redirects all references.
fn merge_rules(grammar: &mut FlatGrammar, merged_into: &[usize]) {
    for (index, &target) in merged_into.iter().enumerate() {
        if index != target {
            // The rule stays as an alias, because it may be the start rule.
            let alias = vec![vec![FlatSymbol::once(Atom::Rule(target))]];
            let alternatives = mem::replace(&mut grammar.rules[index].alternatives, alias);
            grammar.rules[target].alternatives.extend(alternatives);
        }
    }
    for symbol in grammar.symbols_mut() {
        if let Atom::Rule(index) = &mut symbol.atom {
            *index = merged_into[*index];
        }
    }
}

/// Returns the positions of the symbols that can make up a whole sequence, because all its others can be empty.
fn unit_positions(sequence: &[FlatSymbol], analysis: &EmptinessAnalysis) -> Vec<usize> {
    let positions = 0..sequence.len();
    let required: Vec<usize> =
        positions.clone().filter(|&position| !analysis.is_nullable(&sequence[position])).collect();
    match required.len() {
        0 => positions.collect(),
        1 => required,
        _ => Vec::new(),
    }
}

/// Lists, for each rule, the rules that it can expand to with no text around them.
fn unit_successors(grammar: &FlatGrammar, analysis: &EmptinessAnalysis) -> Vec<Vec<usize>> {
    let mut successors = vec![Vec::new(); grammar.rules.len()];
    for (index, rule) in grammar.rules.iter().enumerate() {
        for sequence in &rule.alternatives {
            for position in unit_positions(sequence, analysis) {
                if let Atom::Rule(other) = sequence[position].atom {
                    successors[index].push(other);
                }
            }
        }
    }
    successors
}

fn reachable_rules(grammar: &FlatGrammar, start: usize) -> Vec<usize> {
    let mut references = vec![Vec::new(); grammar.rules.len()];
    for (index, rule) in grammar.rules.iter().enumerate() {
        for symbol in rule.symbols() {
            if let Atom::Rule(other) = symbol.atom {
                references[index].push(other);
            }
        }
    }
    let mut reachable = Vec::new();
    visit_in_postorder(start, &references, &mut vec![false; references.len()], &mut reachable);
    reachable
}
