//! Judges each point of a sweep, with what the other points and the baseline mean for it.

use super::{
    join::{JudgedPoint, join},
    shared_cache::{self, CacheFinding},
};
use crate::analysis::{
    baseline::Baseline,
    format::{IssueScope, Manifest, Summary, SweepManifest, ValidityIssue, Verdict},
    run_summary::summarize_run,
    stats::CaseStats,
};

/// A point that has started, with the statistics of each of its cases.
pub(crate) struct MeasuredPoint<'a> {
    /// Its position among the sweep's points.
    pub index: usize,
    pub manifest: &'a Manifest,
    pub stats: &'a [CaseStats],
    /// What was wrong with its part of the results folder.
    pub warnings: &'a [String],
}

/// Returns the summary of a sweep, or `None` if no point was measured. Its cases are those of `measured`, in order.
pub(crate) fn summarize_sweep(
    sweep: &SweepManifest,
    measured: &[MeasuredPoint],
    baseline: Option<&Baseline>,
) -> Option<Summary> {
    let judge = |point: &MeasuredPoint, manifest: &Manifest| {
        let entry = &sweep.points[point.index];
        let baseline = baseline.map(|baseline| baseline.at_point(&entry.point));
        let mut summary = summarize_run(manifest, point.stats, baseline.as_ref());
        summary.warnings.extend_from_slice(point.warnings);
        // `allow_inconclusive` forgives noise, and not a point that was compared with nothing.
        if baseline.is_some_and(|baseline| baseline.lacks_point) {
            summary.verdict = summary.verdict.max(Verdict::Inconclusive);
        }
        JudgedPoint { index: point.index, summary }
    };
    let mut judged: Vec<JudgedPoint> = measured.iter().map(|point| judge(point, point.manifest)).collect();

    // Only the figures show whether one point warmed the cache for another, which is then judged again with that doubt.
    for (position, point) in measured.iter().enumerate() {
        let findings = shared_cache::find(sweep, &judged, &judged[position]);
        let mut manifest = point.manifest.clone();
        for (plan, finding) in manifest.cases.iter_mut().zip(&findings) {
            if let Some(CacheFinding::Doubt(reason)) = finding {
                plan.add_issue(ValidityIssue::new(IssueScope::Cache, reason.clone()));
            }
        }
        if findings.iter().any(|finding| matches!(finding, Some(CacheFinding::Doubt(_)))) {
            judged[position] = judge(point, &manifest);
        }
        for (case, finding) in judged[position].summary.cases.iter_mut().zip(findings) {
            if let Some(CacheFinding::Warning(warning)) = finding {
                case.warnings.push(warning);
            }
        }
    }
    join(sweep, judged)
}
