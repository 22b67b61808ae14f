//! Reads a results folder back, and turns a run's manifest and statistics into its results.

use std::path::Path;

use super::{
    folder::{BASELINE, MANIFEST, RECORDS, RESTORE_FIX, ResultsFolder, summary_file},
    records,
    run_results::Results,
    server_samples,
};
use crate::{
    analysis::{self, Activity, Baseline, CaseStats, Manifest, StatsOptions},
    assets::resolve_local_path,
    error::{Error, Result},
    progress::Progress,
    report::Report,
    spec::{Gate, SelectableValues},
    text::escape_for_terminal,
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
}

impl SavedRun {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::open_for_gates(path, &[])
    }

    /// Opens a run, and also accumulates the requests that the gates of another run select.
    fn open_for_gates(path: &Path, other_gates: &[Gate]) -> Result<Self> {
        let folder = ResultsFolder { path: path.into() };
        let mut manifest = read_manifest(&folder)?;
        let baseline = if manifest.has_baseline { Some(folder.read_json(BASELINE)?) } else { None };

        let is_merged = manifest.shard.as_ref().is_some_and(|shard| shard.index.is_none());
        let selectors = StatsOptions::selectors_of(manifest.gates.iter().chain(other_gates));
        let options = StatsOptions {
            slo: manifest.slo,
            class_slos: manifest.class_slos.clone(),
            selectors,
            keep_outputs: true,
            recount_concurrency: is_merged,
        };
        let mut stats: Vec<_> = manifest.cases.iter().map(|plan| CaseStats::new(plan.load, options.clone())).collect();
        let records_path = folder.path.join(RECORDS);
        let records_read = records::read(&records_path, &manifest, |line| {
            stats[line.case_index].add(line.record);
            Ok(())
        })?;

        let mut warnings = records_read.reconcile(&records_path, &mut manifest)?;
        warnings.extend(server_samples::read(&folder, |sample| {
            if let Some(index) = manifest.cases.iter().position(|plan| plan.key() == sample.case_key()) {
                stats[index].server_samples.push(sample);
            }
        }));
        Ok(Self { folder, manifest, stats, baseline, warnings })
    }

    /// Summarizes and judges the run, and shows its warnings.
    pub fn into_results(self, progress: &dyn Progress) -> Result<Results> {
        let mut summary = analysis::summarize_run(&self.manifest, &self.stats, self.baseline.as_ref());
        summary.warnings.extend_from_slice(&self.warnings);
        for warning in summary.all_warnings() {
            progress.warning(&escape_for_terminal(&warning));
        }
        let activities = self.read_activities()?;
        let report = Report { summary, case_stats: self.stats, activities, baseline: self.baseline };
        Ok(Results { report, folder: self.folder })
    }

    /// Reads the records a second time for the charts, whose time steps depend on the length of the whole case.
    fn read_activities(&self) -> Result<Vec<Activity>> {
        let rows_per_case = TIMELINE_ROWS_PER_REPORT / self.stats.len().max(1) as u64;
        let max_rows = rows_per_case.clamp(MIN_TIMELINE_ROWS_PER_CASE, MAX_TIMELINE_ROWS_PER_CASE);
        let mut activities: Vec<_> = self.stats.iter().map(|stats| Activity::new(&stats.pooled, max_rows)).collect();
        records::read(&self.folder.path.join(RECORDS), &self.manifest, |line| {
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

    let manifest: Manifest = folder.read_json(MANIFEST)?;
    let has_valid_repeats = manifest.cases.iter().all(|case| (1..=MAX_REPEATS).contains(&case.load.repeats));
    if manifest.variants.is_empty() || !has_valid_repeats {
        return Err(Error::input(format!("{} describes no run", manifest_path.display())).fix(RESTORE_FIX));
    }
    Ok(manifest)
}

/// Reads the run in a folder, for use as the baseline of another whose stored gates are `gates`.
pub(crate) fn open_baseline(path: &Path, gates: &[Gate]) -> Result<Baseline> {
    let run = SavedRun::open_for_gates(path, gates).map_err(|error| error.at("the baseline"))?;
    let folder_name = resolve_local_path(path, Path::new(".")).display().to_string();
    // The run is summarized with its own baseline, so that it keeps any issue about a cache which that one warmed.
    let summary = analysis::summarize_run(&run.manifest, &run.stats, run.baseline.as_ref());
    Ok(Baseline::new(folder_name, summary, &run.stats))
}

/// Refuses gates that need a reference in a run without a baseline, unless they can compare a variant with the first.
pub(crate) fn require_reference(gates: &[Gate], variants: &[SelectableValues]) -> Result<()> {
    let has_reference = |gate: &Gate| {
        let is_in_first = gate.selector.as_ref().is_none_or(|selector| variants[0].has_values_of(selector));
        is_in_first && variants[1..].iter().any(|variant| gate.selects(variant))
    };
    let Some(index) = gates.iter().position(|gate| gate.needs_reference() && !has_reference(gate)) else {
        return Ok(());
    };
    let gate = &gates[index];
    let what = if gate.max_regression.is_some() { "`max_regression` on" } else { "a bound on" };
    let fix = if variants.len() > 1 {
        "give `--baseline DIR`, or let its `where` select a later variant, and requests that the first one has too"
    } else {
        "give `--baseline DIR`, or add `variants`; to make a first baseline, add `--set gates=null`"
    };
    Err(Error::input(format!(
        "gates.{index}: {what} `{}` has nothing to compare against",
        escape_for_terminal(&gate.metric)
    ))
    .fix(fix))
}
