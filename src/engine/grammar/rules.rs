//! Reads a grammar's structure, to keep from kbnf what it cannot survive.
//!
//! A rule that never gets to any text crashes it. A sequence of n parts that may be empty becomes
//! 2^n alternatives, which JSON with optional spaces reaches at once, so long ones are cut up.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    error::{Error, Result},
    text::{excerpt, printable},
};

const DEEPEST: usize = 32;
/// The most parts of one sequence that may be empty.
const MOST_UNSURE: usize = 4;

type Alternatives<'a> = Vec<Vec<Symbol<'a>>>;

struct Symbol<'a> {
    kind: Kind<'a>,
    /// `?`, `*`, `+` or nothing.
    suffix: &'a str,
}

enum Kind<'a> {
    /// With its quotes, and with its `#` if it is an expression.
    Literal(&'a str),
    Name(&'a str),
    Bracket(char, Alternatives<'a>, char),
}

struct RuleParser<'a> {
    text: &'a str,
    rest: &'a str,
}

/// The grammar as kbnf is to get it.
pub(super) fn vet(text: &str) -> Result<String> {
    let (mut reader, mut rules) = (RuleParser { text, rest: text }, BTreeMap::<_, Alternatives>::new());
    while reader.peek().is_some() || rules.is_empty() {
        let name = reader.name().ok_or_else(|| reader.wrong())?;
        reader.eat("::=").or_else(|| reader.eat("=")).ok_or_else(|| reader.wrong())?;
        rules.entry(name).or_default().extend(reader.alternatives(';', 0)?);
    }
    // A name that no rule defines is left for kbnf to report.
    let mut known = Known { defined: rules.keys().copied().collect(), ..Known::default() };
    while rules.iter().fold(false, |changed, (name, body)| known.learn(name, body) | changed) {}
    let is_blank = |body: &Alternatives| {
        body.iter().flatten().all(|part| part.suffix.is_empty() && matches!(part.kind, Kind::Literal(_)))
    };
    if let Some((name, _)) = rules
        .iter()
        .find(|(name, body)| !(known.writing.contains(*name) || is_blank(body)) || known.repeats_nothing(body))
    {
        return Err(Error::input(format!(
            "the grammar is not valid: rule `{name}`, or a repetition in it, never gets to any text"
        ))
        .fix("give it an alternative that starts with text"));
    }
    let mut writer = Writer {
        helpers: Vec::new(),
        stem: "_"
            .repeat(1 + rules.keys().map(|name| name.len() - name.trim_start_matches('_').len()).max().unwrap_or(0)),
    };
    let written: Vec<String> =
        rules.iter().map(|(name, body)| format!("{name} ::= {};\n", writer.alternatives(body))).collect();
    Ok(written.concat() + &writer.helpers.concat())
}

impl<'a> RuleParser<'a> {
    fn wrong(&self) -> Error {
        let read = &self.text[..self.text.len() - self.rest.len()];
        let (line, column) = (read.split('\n').count(), 1 + read.chars().rev().take_while(|&c| c != '\n').count());
        let at =
            self.rest.lines().next().map_or("its end".into(), |rest| format!("`{}`", printable(&excerpt(rest, 40))));
        Error::input(format!("the grammar is not valid kbnf at line {line}, column {column}: {at}"))
            .fix("write each rule as `name ::= \"text\" other | #\"regex\";`, with its semicolon")
    }

    /// The next character after spaces and comments.
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        while let Some((_, after)) = self.rest.strip_prefix("(*").and_then(|comment| comment.split_once("*)")) {
            self.rest = after.trim_start();
        }
        self.rest.chars().next()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn eat(&mut self, word: &str) -> Option<&'a str> {
        self.peek();
        self.rest.starts_with(word).then(|| self.take(word.len()))
    }

    fn name(&mut self) -> Option<&'a str> {
        self.peek().filter(|&first| first.is_ascii_alphabetic() || first == '_')?;
        Some(self.take(self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(self.rest.len())))
    }

    fn literal(&mut self) -> Option<&'a str> {
        let body = ["#substrs", "#ex", "#e", "#", ""].iter().find_map(|mark| self.rest.strip_prefix(mark))?;
        let mut chars = body.chars();
        let quote = chars.next().filter(|c| "'\"".contains(*c))?;
        loop {
            match chars.next()? {
                '\\' => _ = chars.next(),
                c if c == quote => return Some(self.take(self.rest.len() - chars.as_str().len())),
                _ => {}
            }
        }
    }

    fn alternatives(&mut self, end: char, depth: usize) -> Result<Alternatives<'a>> {
        if depth > DEEPEST {
            return Err(Error::input(format!("the grammar is over {DEEPEST} brackets deep"))
                .fix("name its inner parts as rules"));
        }
        let (mut all, mut sequence) = (Vec::new(), Vec::new());
        loop {
            let kind = match self.peek().and_then(|open| Some((open, [')', ']', '}']["([{".find(open)?]))) {
                Some((open, close)) => {
                    self.take(1);
                    Kind::Bracket(open, self.alternatives(close, depth + 1)?, close)
                }
                None => self
                    .name()
                    .map(Kind::Name)
                    .or_else(|| self.literal().map(Kind::Literal))
                    .ok_or_else(|| self.wrong())?,
            };
            sequence.push(Symbol {
                kind,
                suffix: ["?", "*", "+"].iter().find_map(|suffix| self.eat(suffix)).unwrap_or_default(),
            });
            let next = self.peek().filter(|&next| next == end || "|,".contains(next)).inspect(|_| _ = self.take(1));
            if next.is_some_and(|next| next != ',') {
                all.push(std::mem::take(&mut sequence));
            }
            if next == Some(end) {
                return Ok(all);
            }
        }
    }
}

/// The rules that are known to match nothing, and to start with some text.
#[derive(Default)]
struct Known<'a> {
    defined: BTreeSet<&'a str>,
    vanishing: BTreeSet<&'a str>,
    writing: BTreeSet<&'a str>,
}

impl<'a> Known<'a> {
    /// Says whether that was news.
    fn learn(&mut self, name: &'a str, body: &Alternatives) -> bool {
        let (vanishes, writes) = self.of_alternatives(body);
        (vanishes && self.vanishing.insert(name)) | (writes && self.writing.insert(name))
    }

    fn of_alternatives(&self, body: &Alternatives) -> (bool, bool) {
        let of_sequence = |sequence: &Vec<Symbol>| {
            let parts = sequence.iter().map(|part| self.of_part(part));
            parts.fold((true, false), |(vanishes, writes), own| (vanishes && own.0, writes || vanishes && own.1))
        };
        body.iter().map(of_sequence).fold((false, false), |any, own| (any.0 || own.0, any.1 || own.1))
    }

    fn of_part(&self, part: &Symbol) -> (bool, bool) {
        let (vanishes, writes) = match &part.kind {
            Kind::Literal(literal) => {
                (literal.len() == 2, literal.trim_start_matches(|c| !"'\"".contains(c)).len() > 2)
            }
            Kind::Name(name) => {
                (self.vanishing.contains(name), self.writing.contains(name) || !self.defined.contains(name))
            }
            Kind::Bracket(open, body, _) => {
                let (vanishes, writes) = self.of_alternatives(body);
                (vanishes || *open != '(', writes)
            }
        };
        (vanishes || matches!(part.suffix, "?" | "*"), writes)
    }

    fn repeats_nothing(&self, body: &Alternatives) -> bool {
        body.iter().flatten().any(|part| {
            let repeats = matches!(part.suffix, "*" | "+") || matches!(part.kind, Kind::Bracket('{', ..));
            (repeats && !self.of_part(part).1)
                || matches!(&part.kind, Kind::Bracket(_, inner, _) if self.repeats_nothing(inner))
        })
    }
}

struct Writer {
    helpers: Vec<String>,
    /// More underscores than any rule's name starts with.
    stem: String,
}

impl Writer {
    /// Makes a rule of its own of some text, and gives its name.
    fn helper(&mut self, body: String) -> String {
        let name = format!("{}{}", self.stem, self.helpers.len());
        self.helpers.push(format!("{name} ::= {body};\n"));
        name
    }

    fn alternatives(&mut self, body: &Alternatives) -> String {
        body.iter().map(|sequence| self.sequence(sequence)).collect::<Vec<_>>().join(" | ")
    }

    fn sequence(&mut self, parts: &[Symbol]) -> String {
        let (mut written, mut unsure) = (String::new(), 0);
        for Symbol { kind, suffix } in parts {
            let is_sure = matches!(kind, Kind::Literal(literal) if !literal.starts_with('#')) && suffix.is_empty();
            if !is_sure && unsure == MOST_UNSURE {
                (written, unsure) = (self.helper(written), 1);
            }
            unsure += usize::from(!is_sure);
            written += &match kind {
                Kind::Literal(word) | Kind::Name(word) => format!(" {word}{suffix}"),
                // kbnf finds a closing bracket without regard to quotes, so none may hold any.
                Kind::Bracket(open, body, close) => {
                    let body = self.alternatives(body);
                    format!(" {open}{}{close}{suffix}", self.helper(body))
                }
            };
        }
        written
    }
}
