//! Holds a grammar without brackets, and writes it as text for kbnf.

use std::fmt;

/// Every rule of a written grammar ends with this.
pub(super) const RULE_END: &str = ";\n";
pub(super) const EMPTY_STRING: FlatSymbol = FlatSymbol { atom: Atom::Literal("''"), quantifier: "" };

/// A grammar's own rules come first, and its auxiliary rules follow them.
pub(super) struct FlatGrammar<'a> {
    pub rules: Vec<FlatRule<'a>>,
    /// The start of each auxiliary rule's name. It has more underscores than any other name, so that none collides.
    auxiliary_prefix: String,
}

pub(super) struct FlatRule<'a> {
    pub name: String,
    pub alternatives: Vec<Vec<FlatSymbol<'a>>>,
}

#[derive(Clone, Copy)]
pub(super) struct FlatSymbol<'a> {
    pub atom: Atom<'a>,
    /// The quantifier is `?`, `*`, `+` or empty.
    pub quantifier: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Atom<'a> {
    /// A string or a regular expression, as it was written.
    Literal(&'a str),
    /// The index of a rule.
    Rule(usize),
    /// A name that no rule defines, which is left for kbnf to report.
    Undefined(&'a str),
}

impl<'a> FlatGrammar<'a> {
    /// Returns a grammar whose rules have these names, and no alternatives yet.
    pub fn new(names: &[&str]) -> Self {
        let max_underscores = names.iter().map(|name| name.len() - name.trim_start_matches('_').len()).max();
        Self {
            rules: names.iter().map(|&name| FlatRule { name: name.into(), alternatives: Vec::new() }).collect(),
            auxiliary_prefix: "_".repeat(max_underscores.unwrap_or(0) + 1),
        }
    }

    /// Adds a rule with these alternatives, and returns its index.
    pub fn add_auxiliary_rule(&mut self, alternatives: Vec<Vec<FlatSymbol<'a>>>) -> usize {
        let index = self.rules.len();
        self.rules.push(FlatRule { name: format!("{}{index}", self.auxiliary_prefix), alternatives });
        index
    }

    pub fn symbols_mut(&mut self) -> impl Iterator<Item = &mut FlatSymbol<'a>> {
        self.rules.iter_mut().flat_map(|rule| &mut rule.alternatives).flatten()
    }
}

impl<'a> FlatRule<'a> {
    pub fn symbols(&self) -> impl Iterator<Item = &FlatSymbol<'a>> {
        self.alternatives.iter().flatten()
    }
}

impl<'a> FlatSymbol<'a> {
    pub fn once(atom: Atom<'a>) -> Self {
        Self { atom, quantifier: "" }
    }

    pub fn is_optional(&self) -> bool {
        matches!(self.quantifier, "?" | "*")
    }

    pub fn is_repeated(&self) -> bool {
        matches!(self.quantifier, "*" | "+")
    }
}

impl fmt::Display for FlatGrammar<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for rule in &self.rules {
            write!(formatter, "{} ::= ", rule.name)?;
            for (position, sequence) in rule.alternatives.iter().enumerate() {
                if position > 0 {
                    formatter.write_str(" | ")?;
                }
                for symbol in sequence {
                    let atom = match symbol.atom {
                        Atom::Literal(text) | Atom::Undefined(text) => text,
                        Atom::Rule(index) => &self.rules[index].name,
                    };
                    write!(formatter, " {atom}{}", symbol.quantifier)?;
                }
            }
            formatter.write_str(RULE_END)?;
        }
        Ok(())
    }
}
