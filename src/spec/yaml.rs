//! YAML in and out. `serde_yaml` is no longer maintained, so no other file uses it.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_yaml::Value as Yaml;

use super::limits::{Excess, Meter};

/// A long text is measured again after every so many characters.
const STRIDE: usize = 1 << 14;

/// A line and a column in characters, both from 1.
pub(super) type Position = (usize, usize);

pub(super) struct SyntaxError {
    pub message: String,
    pub position: Option<Position>,
    /// The text may be valid, but it is past this limit.
    pub excess: Option<Excess>,
}

impl SyntaxError {
    fn past(excess: Excess, position: Option<Position>) -> Self {
        Self { message: excess.cause(), position, excess: Some(excess) }
    }
}

impl From<serde_yaml::Error> for SyntaxError {
    fn from(error: serde_yaml::Error) -> Self {
        let position = error.location().map(|at| (at.line(), at.column()));
        let own_place = position.map_or(String::new(), |(line, column)| format!(" at line {line} column {column}"));
        Self { message: error.to_string().replacen(&own_place, "", 1), position, excess: None }
    }
}

pub(super) fn parse(text: &str) -> Result<Value, SyntaxError> {
    measure(text)?;
    let mut yaml: Yaml = serde_yaml::from_str(text).map_err(|error| {
        let error = SyntaxError::from(error);
        SyntaxError { position: repeated_key(text, &error).or(error.position), ..error }
    })?;
    yaml.apply_merge()?;
    Ok(to_json(yaml))
}

/// Holds `text` to the limits.
///
/// The parser scans all that it is given before it reports anything, in a time that grows with the square of
/// the depth. So it gets ever longer starts of the text, and is never far past a limit.
fn measure(text: &str) -> Result<(), SyntaxError> {
    if let Some(excess) = Excess::in_text(text) {
        return Err(SyntaxError::past(excess, None));
    }
    for end in text.char_indices().step_by(STRIDE).skip(1).map(|(at, _)| at).chain([text.len()]) {
        let mut meter = Meter::default();
        let Err(error) = (&mut meter).deserialize(serde_yaml::Deserializer::from_str(&text[..end])) else { continue };
        let error = SyntaxError::from(error);
        match meter.excess().or(error.message.starts_with("repetition limit").then_some(Excess::Values)) {
            Some(excess) => return Err(SyntaxError::past(excess, error.position)),
            // A second document is scanned, but not measured.
            None if error.message.contains("more than one document") => return Err(error),
            None => {}
        }
    }
    Ok(())
}

/// The parser places a repeated key at the start of its mapping. This finds the repeat in a block mapping.
fn repeated_key(text: &str, error: &SyntaxError) -> Option<Position> {
    let key = error.message.split_once("duplicate entry with key \"")?.1.strip_suffix('"')?;
    let (first, column) = error.position?;
    let has_key = |line: &str| {
        line.get(column - 1..)
            .and_then(|rest| rest.split(':').next())
            .is_some_and(|word| word.trim_matches(['"', '\'']) == key)
    };
    text.lines().zip(1..).skip(first - 1).filter(|(line, _)| has_key(line)).nth(1).map(|(_, line)| (line, column))
}

/// What JSON cannot hold becomes text, which the schema then refuses where it wants a number.
fn to_json(yaml: Yaml) -> Value {
    match yaml {
        Yaml::Null => Value::Null,
        Yaml::Bool(flag) => flag.into(),
        Yaml::Number(number) if number.is_nan() || number.is_infinite() => number.to_string().into(),
        Yaml::Number(number) => serde_json::to_value(number).unwrap_or_default(),
        Yaml::String(text) => text.into(),
        Yaml::Sequence(items) => items.into_iter().map(to_json).collect(),
        Yaml::Mapping(entries) => entries.into_iter().map(|(key, value)| (key_text(key), to_json(value))).collect(),
        // `!Manual 0` is how serde writes `{Manual: 0}`.
        Yaml::Tagged(tagged) => {
            [(tagged.tag.to_string().replacen('!', "", 1), to_json(tagged.value))].into_iter().collect()
        }
    }
}

fn key_text(key: Yaml) -> String {
    match to_json(key) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

pub(super) fn write(value: &Value) -> String {
    serde_yaml::to_string(value).expect("any JSON value is YAML too")
}

/// Where the value at `path` starts, or with `key`, its key.
///
/// The parser gives positions only with errors, so this walks there and fails on purpose.
pub(super) fn locate(text: &str, path: &[String], key: bool) -> Option<Position> {
    let error = Walk { path, key }.deserialize(serde_yaml::Deserializer::from_str(text)).err()?;
    let error = SyntaxError::from(error);
    error.position.filter(|_| error.message.contains(FOUND))
}

const FOUND: &str = "the place that was sought";

/// Accepts nothing.
struct StopSeed;

impl Visitor<'_> for StopSeed {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(FOUND)
    }
}

#[derive(Clone, Copy)]
struct Walk<'a> {
    path: &'a [String],
    key: bool,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<(), D::Error> {
        if self.path.is_empty() { node.deserialize_any(StopSeed) } else { node.deserialize_any(self) }
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(matches) =
            entries.next_key_seed(KeySeed { name: &self.path[0], stop: self.key && self.path.len() == 1 })?
        {
            if matches {
                entries.next_value_seed(Walk { path: &self.path[1..], ..self })?;
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for _ in 0..self.path[0].parse().unwrap_or(0) {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Walk { path: &self.path[1..], ..self }).map(drop)
    }
}

/// Says whether a key is `name`, or with `stop`, fails there.
struct KeySeed<'a> {
    name: &'a str,
    stop: bool,
}

impl<'de> DeserializeSeed<'de> for KeySeed<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<bool, D::Error> {
        node.deserialize_str(self)
    }
}

impl Visitor<'_> for KeySeed<'_> {
    type Value = bool;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a key")
    }

    fn visit_str<E: serde::de::Error>(self, key: &str) -> Result<bool, E> {
        if self.stop && key == self.name { Err(E::custom(FOUND)) } else { Ok(key == self.name) }
    }
}
