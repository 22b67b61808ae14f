//! Small value types that several parts of a spec use.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    time::Duration,
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Problem;

/// Makes a path that is relative to `folder` absolute.
pub(super) fn anchor(path: &mut PathBuf, folder: &Path) {
    *path = crate::assets::local_path(path, folder);
}

/// A value, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

/// A whole number from 1 to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Count<const MAX: u32>(pub u32);

impl<const MAX: u32> JsonSchema for Count<MAX> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Count{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": 1, "maximum": MAX})
    }
}

/// A length of time with its unit. A bare number is refused: it could mean seconds or milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct HumanDuration(pub Duration);

impl HumanDuration {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub(super) fn check(self, path: &str) -> Option<Problem> {
        let sensible = !self.0.is_zero() && self.0 <= Duration::from_secs(365 * 86_400);
        (!sensible)
            .then(|| Problem::new(path, format!("`{path}` is out of range"), "use a time above zero and up to 365d"))
    }
}

impl std::fmt::Display for HumanDuration {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

impl Serialize for HumanDuration {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for HumanDuration {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // Past the schema's pattern only an overflow fails, and `check` refuses that with its place.
        Ok(Self(humantime::parse_duration(&String::deserialize(from)?).unwrap_or(Duration::MAX)))
    }
}

impl JsonSchema for HumanDuration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A length of time with its unit, such as `250ms`, `30s`, `1m 30s` or `2h`.",
            "type": "string",
            "pattern": r"^([0-9]+(\.[0-9]+)? ?(ns|us|ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|months?|years?) ?)+$",
            "examples": ["30s"],
        })
    }
}

/// A share of something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Percent {
    /// Such as `5%`.
    Written(#[schemars(pattern(r"^([0-9]{1,9}(\.[0-9]+)?|\.[0-9]+) ?%$"), example = &"5%")] String),
    /// Such as 0.05, and below 1.
    Share(#[schemars(range(min = 0))] f64),
}

impl Percent {
    /// From the command line.
    pub fn parse(text: &str) -> Option<Self> {
        let percent = if text.ends_with('%') { Self::Written(text.into()) } else { Self::Share(text.parse().ok()?) };
        (percent.share().is_finite() && percent.share() >= 0.0).then_some(percent)
    }

    pub fn share(&self) -> f64 {
        match self {
            Self::Written(text) => text.trim_end_matches('%').trim().parse().unwrap_or(f64::NAN) / 100.0,
            Self::Share(share) => *share,
        }
    }

    /// A bare 5 is far more likely meant as 5% than as 500%. The message, and its fix.
    pub(super) fn ambiguity(&self) -> Option<(String, String)> {
        let &Self::Share(number @ 1.0..) = self else { return None };
        Some((
            format!("a bare {number} would mean {}%", number * 100.0),
            format!("write a percentage, such as `{number}%`"),
        ))
    }
}
