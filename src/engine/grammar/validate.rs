//! Rejects rules and repetitions that never produce any text, because they crash kbnf.

use std::collections::BTreeMap;

use super::parser::{Alternatives, QUOTES, Rules, Symbol, SymbolKind};
use crate::error::{Error, Result};

/// An empty literal consists of its two quotes.
const EMPTY_LITERAL_LENGTH: usize = 2;

pub(super) fn validate_rules(rules: &Rules) -> Result<()> {
    let analysis = RuleAnalysis::new(rules);
    for (name, body) in rules {
        let is_usable = analysis.by_rule[name].starts_with_text || has_only_literals(body);
        if !is_usable || analysis.has_empty_repetition(body) {
            return Err(Error::input(format!(
                "the grammar is not valid: rule `{name}`, or a repetition in it, never gets to any text"
            ))
            .fix("give it an alternative that starts with text"));
        }
    }
    Ok(())
}

/// Returns whether a body consists of literals without quantifiers. kbnf copes with such a rule even if it is empty.
fn has_only_literals(body: &Alternatives) -> bool {
    body.iter().flatten().all(|symbol| symbol.quantifier.is_empty() && matches!(symbol.kind, SymbolKind::Literal(_)))
}

/// What a part of a grammar can match.
#[derive(Clone, Copy, Default, PartialEq)]
struct MatchProperties {
    /// Whether the part can match the empty string.
    is_nullable: bool,
    /// Whether some match of the part starts with text.
    starts_with_text: bool,
}

struct RuleAnalysis<'a> {
    by_rule: BTreeMap<&'a str, MatchProperties>,
}

impl<'a> RuleAnalysis<'a> {
    /// Finds the properties of every rule by iterating to a fixed point. A property only ever changes to true.
    fn new(rules: &Rules<'a>) -> Self {
        let mut analysis = Self { by_rule: rules.keys().map(|&name| (name, MatchProperties::default())).collect() };
        let mut has_changed = true;
        while has_changed {
            has_changed = false;
            for (&name, body) in rules {
                let properties = analysis.of_alternatives(body);
                let previous = analysis.by_rule.insert(name, properties);
                has_changed |= previous != Some(properties);
            }
        }
        analysis
    }

    fn of_alternatives(&self, alternatives: &Alternatives) -> MatchProperties {
        let mut combined = MatchProperties::default();
        for sequence in alternatives {
            let properties = self.of_sequence(sequence);
            combined.is_nullable |= properties.is_nullable;
            combined.starts_with_text |= properties.starts_with_text;
        }
        combined
    }

    fn of_sequence(&self, sequence: &[Symbol]) -> MatchProperties {
        let mut combined = MatchProperties { is_nullable: true, starts_with_text: false };
        for symbol in sequence {
            let properties = self.of_symbol(symbol);
            // A symbol can start the match only if all symbols before it can be empty.
            combined.starts_with_text |= combined.is_nullable && properties.starts_with_text;
            combined.is_nullable &= properties.is_nullable;
        }
        combined
    }

    fn of_symbol(&self, symbol: &Symbol) -> MatchProperties {
        let mut properties = match &symbol.kind {
            SymbolKind::Literal(literal) => {
                let quoted = literal.trim_start_matches(|c| !QUOTES.contains(&c));
                MatchProperties {
                    is_nullable: literal.len() == EMPTY_LITERAL_LENGTH,
                    starts_with_text: quoted.len() > EMPTY_LITERAL_LENGTH,
                }
            }
            SymbolKind::Nonterminal(name) => match self.by_rule.get(name) {
                Some(&properties) => properties,
                // A name that no rule defines passes here, and is left for kbnf to report.
                None => MatchProperties { is_nullable: false, starts_with_text: true },
            },
            SymbolKind::Group { open, body, .. } => {
                let mut properties = self.of_alternatives(body);
                properties.is_nullable |= matches!(open, '[' | '{');
                properties
            }
        };
        properties.is_nullable |= matches!(symbol.quantifier, "?" | "*");
        properties
    }

    /// Returns whether a body repeats something that never starts with text, at any depth.
    fn has_empty_repetition(&self, body: &Alternatives) -> bool {
        for symbol in body.iter().flatten() {
            let is_repeated =
                matches!(symbol.quantifier, "*" | "+") || matches!(symbol.kind, SymbolKind::Group { open: '{', .. });
            if is_repeated && !self.of_symbol(symbol).starts_with_text {
                return true;
            }
            if let SymbolKind::Group { body: inner, .. } = &symbol.kind
                && self.has_empty_repetition(inner)
            {
                return true;
            }
        }
        false
    }
}
