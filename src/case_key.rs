//! The identity of a case, by which records, summaries and baselines are matched to each other.

use std::fmt;

/// Identifies one case of a run. Code that matches cases compares these keys, and never their parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CaseKey<'a> {
    /// The name of the load, such as `c16` or `r2.5`.
    pub name: &'a str,
    /// The variant, or `None` in a run without variants.
    pub variant: Option<&'a str>,
}

impl<'a> CaseKey<'a> {
    pub fn new(name: &'a str, variant: Option<&'a str>) -> Self {
        Self { name, variant }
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

/// Writes the label that users see: `c16`, or `c16/int8` with a variant.
impl fmt::Display for CaseKey<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.variant {
            Some(variant) => write!(out, "{}/{variant}", self.name),
            None => out.write_str(self.name),
        }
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
