//! Defines a gate's `where`, which selects a variant and some of its requests.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{metric::Dimension, record::Record};

/// The requests that a gate judges: those that match every key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Where")]
pub(crate) struct Selector {
    /// One replica, written as in `target.url`. Results have it as their records do, without its secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// One model of `target.model`, or of a log's rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// One of the `variants`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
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
        selector.conditions().all(|(dimension, value)| self.has(dimension, value))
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
            Dimension::Url => self.url.as_deref().map(str::trim),
            Dimension::Model => self.model.as_deref(),
        }
    }

    /// Returns each dimension that the selector names, with its value.
    pub fn conditions(&self) -> impl Iterator<Item = (Dimension, &str)> {
        Dimension::ALL.iter().filter_map(|&dimension| Some((dimension, self.value(dimension)?)))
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
    /// A record without a value went to its target's only replica or model, and so matches.
    pub fn matches(&self, record: &Record) -> bool {
        self.conditions().all(|(dimension, wanted)| dimension.value_of(record).is_none_or(|value| value == wanted))
    }
}

/// Writes the conditions on a case's requests, such as `url=http://a, model=base`.
impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let conditions = self.conditions().map(|(dimension, value)| format!("{}={value}", dimension.name()));
        out.write_str(&conditions.collect::<Vec<_>>().join(", "))
    }
}
