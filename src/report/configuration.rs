//! Names a configuration, which is one variant at one point of a sweep.

use crate::{
    analysis::{CacheSummary, Summary, TargetSummary, VariantSummary},
    case_key::{CaseKey, Point},
};

/// A list of labels names at most this many, and counts the rest.
const MAX_NAMED: usize = 3;

/// What a case was measured on, apart from its load.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Configuration<'a> {
    pub variant: Option<&'a str>,
    pub point: Option<&'a Point>,
}

impl<'a> Configuration<'a> {
    pub fn new(variant: &'a Option<String>, point: &'a Option<Point>) -> Self {
        Self { variant: variant.as_deref(), point: point.as_ref() }
    }

    pub fn of_case(key: CaseKey<'a>) -> Self {
        Self { variant: key.variant, point: key.point }
    }

    /// Returns `int8`, `slots=4` or `int8 [slots=4]`. A run without variants and points has nothing to tell apart.
    pub fn label(self) -> Option<String> {
        match (self.variant, self.point) {
            (Some(variant), Some(point)) => Some(format!("{variant} [{point}]")),
            (Some(variant), None) => Some(variant.into()),
            (None, point) => point.map(Point::to_string),
        }
    }
}

/// The target that one configuration was measured on.
pub(super) struct MeasuredTarget<'a> {
    /// The configuration's label, which is empty in a run without variants and points.
    pub label: String,
    pub target: &'a TargetSummary,
    pub cache: &'a CacheSummary,
}

/// Returns the target of each configuration, leaving out the points that were not measured.
pub(super) fn measured_targets(summary: &Summary) -> Vec<MeasuredTarget<'_>> {
    if summary.points.is_empty() {
        let first = MeasuredTarget { label: String::new(), target: &summary.target, cache: &summary.cache };
        return targets_at(None, first, &summary.variants);
    }
    let mut targets = Vec::new();
    for point in &summary.points {
        if let (Some(target), Some(cache)) = (&point.target, &point.cache) {
            let first = MeasuredTarget { label: point.point.to_string(), target, cache };
            targets.extend(targets_at(Some(&point.point), first, &point.variants));
        }
    }
    targets
}

/// Returns the target of each variant at a point, or `only_target` if there are no variants.
fn targets_at<'a>(
    point: Option<&Point>,
    only_target: MeasuredTarget<'a>,
    variants: &'a [VariantSummary],
) -> Vec<MeasuredTarget<'a>> {
    if variants.is_empty() {
        return vec![only_target];
    }
    let of_variant = |variant: &'a VariantSummary| MeasuredTarget {
        label: Configuration { variant: variant.name.as_deref(), point }.label().unwrap_or_default(),
        target: &variant.target,
        cache: &variant.cache,
    };
    variants.iter().map(of_variant).collect()
}

/// Joins the first few labels, and says how many more there are.
pub(super) fn join_labels(labels: &[String]) -> String {
    let named = labels[..labels.len().min(MAX_NAMED)].join(", ");
    if labels.len() > MAX_NAMED { format!("{named} and {} more", labels.len() - MAX_NAMED) } else { named }
}
