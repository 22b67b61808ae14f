//! Finds the parts of a flat grammar that can match the empty string, and those that match nothing else.

use std::collections::{HashMap, hash_map::Entry};

use super::flat::{Atom, FlatGrammar, FlatSymbol};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Emptiness {
    /// Whether the part can match the empty string.
    pub is_nullable: bool,
    /// Whether the part leads to any literal that can match text.
    pub has_text: bool,
}

const ALWAYS_TEXT: Emptiness = Emptiness { is_nullable: false, has_text: true };
const ALWAYS_EMPTY: Emptiness = Emptiness { is_nullable: true, has_text: false };
pub(super) const TEXT_OR_EMPTY: Emptiness = Emptiness { is_nullable: true, has_text: true };

pub(super) struct EmptinessAnalysis<'a> {
    by_literal: HashMap<&'a str, Emptiness>,
    by_rule: Vec<Emptiness>,
}

impl<'a> EmptinessAnalysis<'a> {
    /// Analyzes a grammar, or returns `None` if kbnf rejects one of its literals.
    pub fn new(grammar: &FlatGrammar<'a>, config: &kbnf::Config) -> Option<Self> {
        // The workarounds add empty strings to a grammar that may have had none.
        let mut by_literal = HashMap::from([("''", ALWAYS_EMPTY)]);
        for symbol in grammar.rules.iter().flat_map(|rule| rule.symbols()) {
            if let Atom::Literal(literal) = symbol.atom
                && let Entry::Vacant(entry) = by_literal.entry(literal)
            {
                entry.insert(probe_literal(literal, config)?);
            }
        }

        // A property only ever changes to true, so the iteration reaches a fixed point.
        let mut analysis = Self { by_literal, by_rule: vec![Emptiness::default(); grammar.rules.len()] };
        let mut has_changed = true;
        while has_changed {
            has_changed = false;
            for (index, rule) in grammar.rules.iter().enumerate() {
                let is_nullable_sequence =
                    |sequence: &Vec<_>| sequence.iter().all(|symbol| analysis.is_nullable(symbol));
                let emptiness = Emptiness {
                    is_nullable: rule.alternatives.iter().any(is_nullable_sequence),
                    has_text: rule.symbols().any(|symbol| analysis.of_atom(symbol.atom).has_text),
                };
                has_changed |= analysis.by_rule[index] != emptiness;
                analysis.by_rule[index] = emptiness;
            }
        }
        Some(analysis)
    }

    pub fn of_atom(&self, atom: Atom) -> Emptiness {
        match atom {
            Atom::Literal(literal) => self.by_literal[literal],
            Atom::Rule(index) => self.by_rule[index],
            Atom::Undefined(_) => ALWAYS_TEXT,
        }
    }

    pub fn is_nullable(&self, symbol: &FlatSymbol) -> bool {
        symbol.is_optional() || self.of_atom(symbol.atom).is_nullable
    }
}

/// Asks kbnf what a literal can match, so that the answer agrees with its escapes and its regular expressions.
fn probe_literal(literal: &str, config: &kbnf::Config) -> Option<Emptiness> {
    if !literal.starts_with('#') {
        return Some(if matches!(literal, "''" | "\"\"") { ALWAYS_EMPTY } else { ALWAYS_TEXT });
    }
    let config = kbnf::Config { start_nonterminal: "probe".into(), ..config.clone() };
    let probe = format!("probe ::= 'a' {literal};");
    let simplified = kbnf::utils::construct_kbnf_syntax_grammar(&probe, config.internal_config()).ok()?;
    // kbnf keeps the alternative `'a'` if the literal can be empty, and `'a' literal` if it can be text.
    match simplified.expressions.first()?.alternations.as_slice() {
        [only] if only.concatenations.len() == 1 => Some(ALWAYS_EMPTY),
        [_] => Some(ALWAYS_TEXT),
        _ => Some(TEXT_OR_EMPTY),
    }
}
