//! The identity of a case, by which records, summaries and baselines are matched to each other.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One combination of a sweep: the value of each swept key, in the order of the spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Point(pub Map<String, Value>);

impl Point {
    /// Returns the last part of a key, such as `slots` for `vars.slots`, unless another key ends in the same part.
    pub fn short_key<'a>(&self, key: &'a str) -> &'a str {
        let last_part = |key: &'a str| key.rsplit('.').next().unwrap_or(key);
        let same_ending = self.0.keys().filter(|other| other.rsplit('.').next() == Some(last_part(key)));
        if same_ending.count() == 1 { last_part(key) } else { key }
    }

    /// Returns a value as users see it: a text without its quotes, and anything else as JSON.
    pub fn value_text(value: &Value) -> String {
        value.as_str().map_or_else(|| value.to_string(), String::from)
    }
}

/// Writes the label that users see, such as `input_tokens=128 slots=4`.
impl fmt::Display for Point {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let pairs = self.0.iter().map(|(key, value)| format!("{}={}", self.short_key(key), Self::value_text(value)));
        out.write_str(&Vec::from_iter(pairs).join(" "))
    }
}

/// Identifies one case of a run. Code that matches cases compares these keys, and never their parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CaseKey<'a> {
    /// The name of the load, such as `c16` or `r2.5`.
    pub name: &'a str,
    /// The variant, or `None` in a run without variants.
    pub variant: Option<&'a str>,
    /// The point, or `None` in a run without a sweep.
    pub point: Option<&'a Point>,
}

impl<'a> CaseKey<'a> {
    pub fn new(name: &'a str, variant: Option<&'a str>) -> Self {
        Self { name, variant, point: None }
    }

    /// Returns the key of the same case at a point of a sweep.
    pub fn at_point(self, point: Option<&'a Point>) -> Self {
        Self { point, ..self }
    }

    /// Returns the key of the case that applies the same load to another variant.
    pub fn with_variant(self, variant: Option<&'a str>) -> Self {
        Self { variant, ..self }
    }

    /// Returns whether the two cases differ in nothing but their variant.
    pub fn has_same_load(self, other: CaseKey) -> bool {
        self.with_variant(None) == other.with_variant(None)
    }

    /// Returns whether a case of another run can be this case's baseline.
    ///
    /// If only one of the two runs has variants, the variant is ignored.
    pub fn matches_baseline(self, baseline: CaseKey) -> bool {
        let both_have_variants = self.variant.is_some() && baseline.variant.is_some();
        if both_have_variants { self == baseline } else { self.has_same_load(baseline) }
    }
}

/// Writes the label that users see: `c16`, `c16/int8` with a variant, and `c16 [slots=4]` with a point.
impl fmt::Display for CaseKey<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)?;
        if let Some(variant) = self.variant {
            write!(out, "/{variant}")?;
        }
        if let Some(point) = self.point {
            write!(out, " [{point}]")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_must_have_the_same_variant_only_if_both_runs_have_variants() {
        let plain = CaseKey::new("c4", None);
        let int8 = plain.with_variant(Some("int8"));
        let nf4 = plain.with_variant(Some("nf4"));

        assert!(int8.matches_baseline(int8));
        assert!(int8.matches_baseline(plain));
        assert!(plain.matches_baseline(int8));
        assert!(!int8.matches_baseline(nf4));
        assert!(!plain.matches_baseline(CaseKey::new("c8", None)));
        assert!(int8.has_same_load(nf4));
    }
}
