//! Defines a gate's `where`, which selects a variant and some of its requests.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    metric::{Dimension, parse_turns},
    record::Record,
};

/// A key of a `where` names a point if it has a dot, or is one of these sections of the spec.
pub(super) const SWEPT_SECTIONS: [&str; 14] = [
    "checks",
    "seed",
    "tokenizer",
    "prompt",
    "target",
    "source",
    "load",
    "cache",
    "request",
    "timeouts",
    "slo",
    "cost",
    "vars",
    "variants",
];

/// The requests that a gate judges: those that match every key. A key of `sweep`, such as `vars.slots`, selects the
/// points that have its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Where", extend("patternProperties" = swept_key_schemas()))]
pub(crate) struct Selector {
    /// One traffic class: a name in `source.classes`, or one that the rows of the source's file have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// One replica, written as in `target.url`. Results have it as their records do, without its secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// One model of `target.model`, or of a log's rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// One of the `variants`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    /// One turn of each session, from 1, or a range of turns such as `9-16`.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_turns")]
    #[schemars(with = "Option<WrittenTurns>")]
    pub turn: Option<String>,
}

/// Lets the schema accept the keys of a sweep, which are taken out of each `where` before it is read.
fn swept_key_schemas() -> serde_json::Value {
    let pattern = format!(r"\.|^({})$", SWEPT_SECTIONS.join("|"));
    serde_json::json!({pattern: {"description": "One of the values that `sweep` lists for this key."}})
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum WrittenTurns {
    Number(u32),
    Text(String),
}

fn deserialize_turns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let written = Option::<WrittenTurns>::deserialize(deserializer)?;
    Ok(written.map(|turns| match turns {
        WrittenTurns::Number(turn) => turn.to_string(),
        WrittenTurns::Text(text) => text,
    }))
}

/// What a selector can name of one variant.
pub(crate) struct SelectableValues<'a> {
    pub variant: Option<&'a str>,
    pub by_dimension: BTreeMap<Dimension, Vec<&'a str>>,
    /// The dimensions in which any value may occur, because the rows of a file that has not been read yet give them.
    pub open_dimensions: Vec<Dimension>,
}

impl SelectableValues<'_> {
    pub fn of(&self, dimension: Dimension) -> &[&str] {
        self.by_dimension.get(&dimension).map_or(&[], Vec::as_slice)
    }

    pub fn has(&self, dimension: Dimension, value: &str) -> bool {
        self.open_dimensions.contains(&dimension) || self.of(dimension).contains(&value)
    }

    /// Returns whether the variant's target has every value that the selector names, whichever variant it names.
    pub fn has_values_of(&self, selector: &Selector) -> bool {
        selector.named_values().all(|(dimension, value)| self.has(dimension, value))
    }

    /// Returns whether the selector can match a request of the variant.
    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        selector.allows_variant(self.variant) && self.has_values_of(selector)
    }
}

impl Selector {
    /// Returns the value that a request must have in a dimension, if the selector names one.
    pub fn value(&self, dimension: Dimension) -> Option<&str> {
        match dimension {
            Dimension::Class => self.class.as_deref(),
            Dimension::Url => self.url.as_deref().map(str::trim),
            Dimension::Model => self.model.as_deref(),
            Dimension::Turn => self.turn.as_deref(),
        }
    }

    /// Returns each dimension that the selector names, with its value.
    pub fn conditions(&self) -> impl Iterator<Item = (Dimension, &str)> {
        Dimension::ALL.iter().filter_map(|&dimension| Some((dimension, self.value(dimension)?)))
    }

    /// Returns the conditions on the target. Turns and classes belong to the population, which all variants share.
    pub fn named_values(&self) -> impl Iterator<Item = (Dimension, &str)> {
        self.conditions().filter(|(dimension, _)| !matches!(dimension, Dimension::Turn | Dimension::Class))
    }

    pub fn allows_variant(&self, variant: Option<&str>) -> bool {
        self.variant.is_none() || self.variant.as_deref() == variant
    }

    /// Returns the part that selects among the requests of a case, or `None` if the selector takes them all.
    pub fn within_case(&self) -> Option<Self> {
        self.conditions().next().map(|_| Self { variant: None, ..self.clone() })
    }

    /// Returns whether a request matches, given that its target has the selector's values.
    ///
    /// A record without a `url` or a `model` went to its target's only one, and so matches. One without a class does not.
    pub fn matches(&self, record: &Record) -> bool {
        let has_value =
            |(dimension, wanted): (Dimension, &str)| dimension.value_of(record).is_none_or(|value| value == wanted);
        let has_class = self.class.is_none() || self.class == record.class;
        self.named_values().all(has_value) && has_class && self.allows_turn(record.turn)
    }

    fn allows_turn(&self, turn: Option<u32>) -> bool {
        let Some(wanted) = &self.turn else { return true };
        parse_turns(wanted).zip(turn).is_some_and(|(turns, turn)| turns.contains(&turn.into()))
    }
}

/// Writes the conditions on a case's requests, such as `url=http://a, model=base`.
impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let conditions = self.conditions().map(|(dimension, value)| format!("{}={value}", dimension.name()));
        out.write_str(&conditions.collect::<Vec<_>>().join(", "))
    }
}
