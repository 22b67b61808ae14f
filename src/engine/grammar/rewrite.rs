//! Rewrites parsed rules as a flat grammar, in a form that kbnf compiles quickly and correctly.
//!
//! kbnf expands a sequence of n symbols that may be empty into 2^n alternatives. JSON with optional spaces reaches a
//! large n at once, so long sequences are split into auxiliary rules.

use super::{
    flat::{Atom, FlatGrammar, FlatSymbol},
    parser::{Alternatives, Rules, Symbol, SymbolKind},
};

/// One sequence may have this many symbols that could be empty.
const MAX_NULLABLE_SYMBOLS: usize = 4;

pub(super) fn rewrite_rules<'a>(rules: &Rules<'a>) -> FlatGrammar<'a> {
    let names: Vec<&str> = rules.keys().copied().collect();
    let mut writer = RuleWriter { grammar: FlatGrammar::new(&names), names };
    for (index, body) in rules.values().enumerate() {
        writer.grammar.rules[index].alternatives = writer.alternatives(body);
    }
    writer.grammar
}

struct RuleWriter<'a> {
    grammar: FlatGrammar<'a>,
    /// The names of the grammar's own rules, sorted.
    names: Vec<&'a str>,
}

impl<'a> RuleWriter<'a> {
    fn alternatives(&mut self, alternatives: &Alternatives<'a>) -> Vec<Vec<FlatSymbol<'a>>> {
        alternatives.iter().map(|sequence| self.sequence(sequence)).collect()
    }

    fn sequence(&mut self, symbols: &[Symbol<'a>]) -> Vec<FlatSymbol<'a>> {
        let mut sequence = Vec::new();
        let mut nullable_count = 0;
        for symbol in symbols {
            if !is_plain_string(symbol) {
                if nullable_count == MAX_NULLABLE_SYMBOLS {
                    // The symbols so far become one rule, which may itself be empty.
                    let rule = self.grammar.add_auxiliary_rule(vec![sequence]);
                    sequence = vec![FlatSymbol::once(Atom::Rule(rule))];
                    nullable_count = 1;
                }
                nullable_count += 1;
            }
            sequence.push(self.symbol(symbol));
        }
        sequence
    }

    fn symbol(&mut self, symbol: &Symbol<'a>) -> FlatSymbol<'a> {
        let quantifier = symbol.quantifier;
        match &symbol.kind {
            SymbolKind::Literal(text) => FlatSymbol { atom: Atom::Literal(text), quantifier },
            SymbolKind::Nonterminal(name) => {
                let atom = self.names.binary_search(name).map_or(Atom::Undefined(name), Atom::Rule);
                FlatSymbol { atom, quantifier }
            }
            // kbnf finds a closing bracket without regard to quotes, so a group becomes a rule and a quantifier.
            SymbolKind::Group { open, body } => {
                let alternatives = self.alternatives(body);
                let quantifier = match (open, quantifier) {
                    ('(', _) => quantifier,
                    ('[', "" | "?") => "?",
                    _ => "*",
                };
                FlatSymbol { atom: Atom::Rule(self.grammar.add_auxiliary_rule(alternatives)), quantifier }
            }
        }
    }
}

/// Returns whether a symbol is a string without a quantifier. Any other symbol is assumed to be nullable.
fn is_plain_string(symbol: &Symbol) -> bool {
    symbol.quantifier.is_empty() && matches!(symbol.kind, SymbolKind::Literal(literal) if !literal.starts_with('#'))
}
