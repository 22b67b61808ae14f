//! Defines the small value types that several sections of a spec use.

use std::{
    borrow::Cow,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{assets::resolve_local_path, document::Problem};

/// Makes a path that is relative to `folder` absolute.
pub(super) fn resolve_path(path: &mut PathBuf, folder: &Path) {
    *path = resolve_local_path(path, folder);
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
            Self::One(value) => std::slice::from_ref(value),
            Self::Many(values) => values,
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
    const MAX: Duration = Duration::from_secs(365 * 24 * 60 * 60);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub(super) fn check(self, path: &str) -> Option<Problem> {
        if self.0.is_zero() || self.0 > Self::MAX {
            let message = format!("`{path}` is out of range");
            return Some(Problem::new(path, message, "use a time above zero and up to 365d"));
        }
        None
    }
}

impl fmt::Display for HumanDuration {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}

impl Serialize for HumanDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for HumanDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        // Text that matches the schema's pattern fails only by overflow, and `check` refuses that with its position.
        Ok(Self(humantime::parse_duration(&text).unwrap_or(Duration::MAX)))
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
    /// Parses `5%` or `0.05` from the command line.
    pub fn parse(text: &str) -> Option<Self> {
        let percent = if text.ends_with('%') { Self::Written(text.into()) } else { Self::Share(text.parse().ok()?) };
        let fraction = percent.fraction();
        (fraction.is_finite() && fraction >= 0.0).then_some(percent)
    }

    /// Returns the value as a fraction, so that `5%` is 0.05.
    pub fn fraction(&self) -> f64 {
        match self {
            Self::Written(text) => text.trim_end_matches('%').trim().parse().unwrap_or(f64::NAN) / 100.0,
            Self::Share(fraction) => *fraction,
        }
    }

    /// Refuses a bare number of 1 or more, because a bare 5 is far more likely meant as 5% than as 500%.
    pub(super) fn check(&self, path: &str) -> Option<Problem> {
        let &Self::Share(number @ 1.0..) = self else { return None };
        let message = format!("a bare {number} would mean {}%", number * 100.0);
        Some(Problem::new(path, message, format!("write a percentage, such as `{number}%`")))
    }
}
