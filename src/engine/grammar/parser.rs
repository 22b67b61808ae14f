//! Parses the structure of a kbnf grammar. The insides of literals are left to kbnf.

use std::collections::BTreeMap;

use crate::{
    error::{Error, Result},
    text::{escape_for_terminal, excerpt},
};

const MAX_BRACKET_DEPTH: usize = 32;
const ERROR_EXCERPT_LENGTH: usize = 40;
pub(super) const QUOTES: [char; 2] = ['\'', '"'];
/// The marks that may come before a literal's opening quote, longest first.
const LITERAL_PREFIXES: [&str; 5] = ["#substrs", "#ex", "#e", "#", ""];
const QUANTIFIERS: [&str; 3] = ["?", "*", "+"];

/// The body of each rule, by name.
pub(super) type Rules<'a> = BTreeMap<&'a str, Alternatives<'a>>;
/// A choice between sequences of symbols.
pub(super) type Alternatives<'a> = Vec<Vec<Symbol<'a>>>;

pub(super) struct Symbol<'a> {
    pub kind: SymbolKind<'a>,
    /// The quantifier is `?`, `*`, `+` or empty.
    pub quantifier: &'a str,
}

pub(super) enum SymbolKind<'a> {
    /// A string or a regular expression, as it was written, with its prefix and its quotes.
    Literal(&'a str),
    /// The name of a rule.
    Nonterminal(&'a str),
    /// Alternatives in brackets: `( )` only groups, `[ ]` is optional, and `{ }` repeats any number of times.
    Group { open: char, body: Alternatives<'a> },
}

/// Parses one or more rules. Rules with the same name are merged into one.
pub(super) fn parse_rules(text: &str) -> Result<Rules<'_>> {
    let mut parser = RuleParser { text, rest: text };
    let mut rules = Rules::new();
    while parser.peek().is_some() || rules.is_empty() {
        let name = parser.name().ok_or_else(|| parser.syntax_error())?;
        if parser.take_any(&["::=", "="]).is_none() {
            return Err(parser.syntax_error());
        }
        let body = parser.alternatives(';', 0)?;
        rules.entry(name).or_default().extend(body);
    }
    Ok(rules)
}

struct RuleParser<'a> {
    text: &'a str,
    /// The part of `text` that is not parsed yet.
    rest: &'a str,
}

impl<'a> RuleParser<'a> {
    /// Parses alternatives up to and including the character `end`.
    fn alternatives(&mut self, end: char, depth: usize) -> Result<Alternatives<'a>> {
        if depth > MAX_BRACKET_DEPTH {
            return Err(Error::input(format!("the grammar is over {MAX_BRACKET_DEPTH} brackets deep"))
                .fix("name its inner parts as rules"));
        }
        let mut alternatives = Vec::new();
        let mut sequence = Vec::new();
        loop {
            sequence.push(self.symbol(depth)?);
            match self.peek() {
                Some(next) if next == end => {
                    self.take(1);
                    alternatives.push(sequence);
                    return Ok(alternatives);
                }
                Some('|') => {
                    self.take(1);
                    alternatives.push(std::mem::take(&mut sequence));
                }
                // The comma between two symbols is optional.
                Some(',') => {
                    self.take(1);
                }
                _ => {}
            }
        }
    }

    fn symbol(&mut self, depth: usize) -> Result<Symbol<'a>> {
        let kind = if let Some(open) = self.peek()
            && let Some(close) = closing_bracket(open)
        {
            self.take(1);
            SymbolKind::Group { open, body: self.alternatives(close, depth + 1)? }
        } else if let Some(name) = self.name() {
            SymbolKind::Nonterminal(name)
        } else if let Some(literal) = self.literal() {
            SymbolKind::Literal(literal)
        } else {
            return Err(self.syntax_error());
        };
        let quantifier = self.take_any(&QUANTIFIERS).unwrap_or_default();
        Ok(Symbol { kind, quantifier })
    }

    fn name(&mut self) -> Option<&'a str> {
        let first = self.peek()?;
        if !first.is_ascii_alphabetic() && first != '_' {
            return None;
        }
        let length = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(self.rest.len());
        Some(self.take(length))
    }

    fn literal(&mut self) -> Option<&'a str> {
        let quoted = LITERAL_PREFIXES.iter().find_map(|prefix| self.rest.strip_prefix(prefix))?;
        let mut chars = quoted.chars();
        let quote = chars.next().filter(|first| QUOTES.contains(first))?;
        while let Some(next) = chars.next() {
            if next == quote {
                return Some(self.take(self.rest.len() - chars.as_str().len()));
            }
            if next == '\\' {
                chars.next();
            }
        }
        None
    }

    /// Skips spaces and comments, and returns the next character.
    fn peek(&mut self) -> Option<char> {
        self.skip_spaces_and_comments();
        self.rest.chars().next()
    }

    fn skip_spaces_and_comments(&mut self) {
        self.rest = self.rest.trim_start();
        while let Some(comment) = self.rest.strip_prefix("(*")
            && let Some((_, after)) = comment.split_once("*)")
        {
            self.rest = after.trim_start();
        }
    }

    /// Consumes the next `length` bytes.
    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// Consumes the first of these operators that comes next.
    fn take_any(&mut self, operators: &[&str]) -> Option<&'a str> {
        self.skip_spaces_and_comments();
        let operator = operators.iter().find(|&&operator| self.rest.starts_with(operator))?;
        Some(self.take(operator.len()))
    }

    fn syntax_error(&self) -> Error {
        let parsed = &self.text[..self.text.len() - self.rest.len()];
        let line = parsed.split('\n').count();
        let column = 1 + parsed.chars().rev().take_while(|&c| c != '\n').count();
        let found = match self.rest.lines().next() {
            Some(rest_of_line) => format!("`{}`", escape_for_terminal(&excerpt(rest_of_line, ERROR_EXCERPT_LENGTH))),
            None => "its end".into(),
        };
        Error::input(format!("the grammar is not valid kbnf at line {line}, column {column}: {found}"))
            .fix("write each rule as `name ::= \"text\" other | #\"regex\";`, with its semicolon")
    }
}

fn closing_bracket(open: char) -> Option<char> {
    match open {
        '(' => Some(')'),
        '[' => Some(']'),
        '{' => Some('}'),
        _ => None,
    }
}
