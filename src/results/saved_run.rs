//! Reads a results folder back, and turns a run's manifest and statistics into its results.

use std::path::Path;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    folder::{BASELINE, MANIFEST, RECORDS, RESTORE_FIX, ResultsFolder, summary_file},
    records::{self, LineSpan},
    run_results::Results,
    server_samples,
};
use crate::{
    analysis::{self, Activity, Baseline, CaseStats, Manifest, ServerSample, StatsOptions},
    error::{Error, Result},
    progress::Progress,
    report::{Report, warnings_to_show},
    spec::{Gate, SelectableValues},
    text::{escape_for_terminal, file},
};

/// The timelines of all the cases of a report show about this many requests together.
const TIMELINE_ROWS_PER_REPORT: u64 = 12_000;
const MIN_TIMELINE_ROWS_PER_CASE: u64 = 10;
const MAX_TIMELINE_ROWS_PER_CASE: u64 = 300;
/// No spec can ask for more repeats than this, so a manifest that has more is damaged.
const MAX_REPEATS: u32 = 10_000;

/// A run whose records are in a results folder, and have been accumulated.
pub(crate) struct SavedRun {
    pub folder: ResultsFolder,
    pub manifest: Manifest,
    /// The statistics of each of the manifest's cases.
    pub stats: Vec<CaseStats>,
    pub baseline: Option<Baseline>,
    /// What was wrong with the folder.
    pub warnings: Vec<String>,
    /// Where its records are, if it is one point of a sweep.
    pub span: Option<LineSpan>,
}

impl SavedRun {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::open_for_gates(path, &[])
    }

    /// Opens a run, and also accumulates the requests that the gates of another run select.
    pub(super) fn open_for_gates(path: &Path, other_gates: &[Gate]) -> Result<Self> {
        let folder = ResultsFolder { path: path.into() };
        let manifest = read_manifest(&folder)?;
        let baseline = if manifest.has_baseline { Some(folder.read_json(BASELINE)?) } else { None };
        let mut run = Self { baseline, ..Self::read_records(folder.clone(), manifest, None, other_gates)? };
        let warning = server_samples::read(&folder, |sample| run.add_server_sample(sample));
        run.warnings.extend(warning);
        Ok(run)
    }

    /// Adds a sample of this run, or of this point of a sweep, to the statistics of its case.
    pub(super) fn add_server_sample(&mut self, sample: ServerSample) {
        if let Some(index) = self.manifest.cases.iter().position(|plan| plan.key() == sample.case_key().at_point(None))
        {
            self.stats[index].server_samples.push(sample);
        }
    }

    /// Accumulates the records of a whole run, or those in the `span` of one point.
    pub(super) fn read_records(
        folder: ResultsFolder,
        mut manifest: Manifest,
        span: Option<LineSpan>,
        other_gates: &[Gate],
    ) -> Result<Self> {
        let is_merged = manifest.shard.as_ref().is_some_and(|shard| shard.index.is_none());
        let selectors = StatsOptions::selectors_of(manifest.all_gates().chain(other_gates));
        let options = StatsOptions {
            slo: manifest.slo,
            class_slos: manifest.class_slos.clone(),
            selectors,
            keep_outputs: true,
            recount_concurrency: is_merged,
        };
        let mut stats: Vec<_> = manifest.cases.iter().map(|plan| CaseStats::new(plan.load, options.clone())).collect();
        let records_path = folder.path.join(RECORDS);
        let records_read = records::read_part(&records_path, span.as_ref(), &manifest, |line| {
            stats[line.case_index].add(line.record);
            Ok(())
        })?;

        let warnings = records_read.reconcile(&records_path, &mut manifest)?;
        Ok(Self { folder, manifest, stats, baseline: None, warnings, span })
    }

    /// Summarizes and judges the run, and shows its warnings.
    pub fn into_results(self, progress: &dyn Progress) -> Result<Results> {
        let mut summary = analysis::summarize_run(&self.manifest, &self.stats, self.baseline.as_ref());
        summary.warnings.extend_from_slice(&self.warnings);
        for warning in warnings_to_show(&summary) {
            progress.warning(&escape_for_terminal(&warning));
        }
        let activities = self.read_activities(self.stats.len())?;
        let report = Report { summary, case_stats: self.stats, activities, baseline: self.baseline };
        Ok(Results { report, folder: self.folder })
    }

    /// Reads the records a second time for the charts, whose time steps depend on the length of the whole case.
    pub(super) fn read_activities(&self, cases_in_report: usize) -> Result<Vec<Activity>> {
        let rows_per_case = TIMELINE_ROWS_PER_REPORT / cases_in_report.max(1) as u64;
        let max_rows = rows_per_case.clamp(MIN_TIMELINE_ROWS_PER_CASE, MAX_TIMELINE_ROWS_PER_CASE);
        let mut activities: Vec<_> = self.stats.iter().map(|stats| Activity::new(&stats.pooled, max_rows)).collect();
        records::read_part(&self.folder.path.join(RECORDS), self.span.as_ref(), &self.manifest, |line| {
            activities[line.case_index].add(line.record);
            Ok(())
        })?;
        for (activity, stats) in activities.iter_mut().zip(&self.stats) {
            activity.server = analysis::server_timeline(stats);
        }
        Ok(activities)
    }
}

/// Reads and checks a folder's `run.json`.
pub(super) fn read_manifest(folder: &ResultsFolder) -> Result<Manifest> {
    let manifest_path = folder.path.join(MANIFEST);
    if !manifest_path.exists() {
        let cause = if folder.path.exists() { format!("it has no {MANIFEST}") } else { "it does not exist".into() };
        return Err(Error::input(format!("{} is not a results folder: {cause}", folder.path.display()))
            .fix("name the whole folder that `inferlab run` wrote"));
    }
    // The summary may be about to be rebuilt, which must not happen to one that a newer inferlab wrote.
    folder.check_format(summary_file())?;

    if is_sweep(&folder.path) {
        return Err(Error::input(format!("{} is a sweep, not a shard of a run", folder.path.display()))
            .fix("merge only folders that `inferlab run --shard` wrote"));
    }
    let manifest: Manifest = folder.read_json(MANIFEST)?;
    check_manifest(&manifest, folder)?;
    Ok(manifest)
}

/// Refuses a manifest that no run can have written.
pub(super) fn check_manifest(manifest: &Manifest, folder: &ResultsFolder) -> Result<()> {
    let has_valid_repeats = manifest.cases.iter().all(|case| (1..=MAX_REPEATS).contains(&case.load.repeats));
    if manifest.variants.is_empty() || !has_valid_repeats {
        let path = folder.path.join(MANIFEST);
        return Err(Error::input(format!("{} describes no run", path.display())).fix(RESTORE_FIX));
    }
    Ok(())
}

/// Returns whether the folder at `path` has the `run.json` of a sweep.
pub(super) fn is_sweep(path: &Path) -> bool {
    #[derive(Deserialize)]
    struct MaybeSweep {
        points: Option<IgnoredAny>,
    }

    file::read_json(&path.join(MANIFEST)).is_ok_and(|run: MaybeSweep| run.points.is_some())
}

/// Refuses gates that need a reference in a run without a baseline, unless they can compare a variant with the first.
pub(crate) fn require_reference(gates: &[Gate], variants: &[SelectableValues]) -> Result<()> {
    let Some(index) = gates.iter().position(|gate| gate.needs_baseline(variants)) else { return Ok(()) };
    let gate = &gates[index];
    let what = if gate.max_regression.is_some() { "`max_regression` on" } else { "a bound on" };
    let fix = if variants.len() > 1 {
        "give `--baseline DIR`, or let its `where` select a later variant, and requests that the first one has too"
    } else {
        "give `--baseline DIR`, or add `variants`; to make a first baseline, add `--as-baseline`"
    };
    Err(Error::input(format!(
        "gates.{index}: {what} `{}` has nothing to compare against",
        escape_for_terminal(&gate.metric)
    ))
    .fix(fix))
}
