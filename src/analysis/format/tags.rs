//! The labels that a user gives a run, such as its commit.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    secrets,
    text::{escape_for_terminal, excerpt},
};

const MAX_KEY_CHARS: usize = 64;
const MAX_VALUE_CHARS: usize = 1000;

/// The labels of a run, from each key to its value. They change nothing that is measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Tags(BTreeMap<String, String>);

impl Tags {
    /// Reads tags that are written as `KEY=VALUE`. A key has letters, digits, `_`, `-` and `.`, and is given only once.
    pub fn parse(pairs: &[impl AsRef<str>]) -> Result<Self> {
        let mut tags = BTreeMap::new();
        for (number, pair) in (1..).zip(pairs) {
            // An error does not quote a value, as it may be a secret that is not yet known as one.
            let Some((key, value)) = pair.as_ref().split_once('=') else {
                return Err(Error::input(format!("--tag: tag {number} has no `=`"))
                    .fix("write it as in `--tag commit=4f2a9c1`"));
            };
            check_tag(key, value)?;
            if tags.insert(key.into(), value.into()).is_some() {
                return Err(Error::input(format!("--tag: `{key}` is given twice")).fix("give each key once"));
            }
        }
        Ok(Self(tags))
    }

    /// Returns whether there are no tags.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    /// Returns the tags without any secret that is known so far, and without the values of keys such as `api_key`.
    pub(crate) fn redacted(&self) -> Self {
        let redact = |(key, value): (&String, &String)| {
            let value = if secrets::is_secret_name(key) { secrets::REDACTED.into() } else { secrets::redact(value) };
            (secrets::redact(key), value)
        };
        Self(self.iter().map(redact).collect())
    }

    /// Returns the tags of all the shards of a run. A key on which they differ has each value once, with commas between.
    pub(crate) fn of_shards<'a>(shards: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut values_by_key: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (key, value) in shards.into_iter().flat_map(Self::iter) {
            let values = values_by_key.entry(key).or_default();
            if !values.contains(&value.as_str()) {
                values.push(value);
            }
        }
        Self(values_by_key.into_iter().map(|(key, values)| (key.into(), values.join(", "))).collect())
    }
}

/// Writes the tags as in `branch=main commit=4f2a9c1`.
impl fmt::Display for Tags {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let pairs = self.iter().map(|(key, value)| format!("{key}={value}"));
        out.write_str(&Vec::from_iter(pairs).join(" "))
    }
}

fn check_tag(key: &str, value: &str) -> Result<()> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "_-.".contains(character);
    if key.is_empty() || key.len() > MAX_KEY_CHARS || !key.chars().all(is_allowed) {
        let shown = escape_for_terminal(&excerpt(&secrets::redact(key), MAX_KEY_CHARS));
        return Err(Error::input(format!("--tag: `{shown}` cannot be a key"))
            .fix(format!("use 1 to {MAX_KEY_CHARS} ASCII letters, digits, `_`, `-` and `.` before the `=`")));
    }
    if value.chars().count() > MAX_VALUE_CHARS {
        return Err(Error::input(format!("--tag: the value of `{key}` has more than {MAX_VALUE_CHARS} characters"))
            .fix("shorten it"));
    }
    Ok(())
}
