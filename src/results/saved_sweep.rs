//! Reads the results folder of a sweep back, and turns its points into one set of results.

use std::path::Path;

use super::{
    folder::{BASELINE, MANIFEST, RECORDS, ResultsFolder, summary_file},
    point_lines,
    run_results::Results,
    saved_run::{SavedRun, check_manifest},
    server_samples,
};
use crate::{
    analysis::{self, Baseline, MeasuredPoint, Summary, SweepManifest},
    error::{Error, Result},
    progress::Progress,
    report::{Report, warnings_to_show},
    spec::Gate,
    text::escape_for_terminal,
};

/// A sweep whose records have been accumulated.
pub(crate) struct SavedSweep {
    folder: ResultsFolder,
    manifest: SweepManifest,
    /// The points that have started, in the order of the spec.
    pub points: Vec<SavedPoint>,
    pub baseline: Option<Baseline>,
    /// What was wrong with the files that all points share.
    warnings: Vec<String>,
}

pub(crate) struct SavedPoint {
    /// Its position among the sweep's points.
    index: usize,
    pub run: SavedRun,
}

impl SavedSweep {
    /// Opens a sweep, and also accumulates the requests that the gates of another run select.
    pub fn open(path: &Path, other_gates: &[Gate]) -> Result<Self> {
        let folder = ResultsFolder { path: path.into() };
        let manifest = read_sweep_manifest(&folder)?;
        let baseline = if manifest.has_baseline { Some(folder.read_json(BASELINE)?) } else { None };

        let lines = point_lines::find(&path.join(RECORDS), &manifest)?;
        let mut points = Vec::new();
        for (index, (entry, span)) in manifest.points.iter().zip(lines.spans).enumerate() {
            let Some(point_manifest) = entry.run.clone() else { continue };
            let run = SavedRun::read_records(folder.clone(), point_manifest, Some(span), other_gates);
            points.push(SavedPoint { index, run: run.map_err(|error| error.at(format!("point {}", entry.point)))? });
        }

        let mut warnings = Vec::from_iter(server_samples::read(&folder, |sample| {
            let is_its_point =
                |saved: &&mut SavedPoint| sample.point.as_ref() == Some(&manifest.points[saved.index].point);
            if let Some(saved) = points.iter_mut().find(is_its_point) {
                saved.run.add_server_sample(sample);
            }
        }));
        if lines.is_last_line_cut {
            warnings.push("the last record was cut short, and is left out".into());
        }
        Ok(Self { folder, manifest, points, baseline, warnings })
    }

    /// Judges the points. A sweep of which no point was measured has no summary.
    pub fn summarize(&self) -> Result<Summary> {
        let measured: Vec<MeasuredPoint> = self.points.iter().map(SavedPoint::as_measured).collect();
        let summary = analysis::summarize_sweep(&self.manifest, &measured, self.baseline.as_ref());
        let mut summary = summary.ok_or_else(|| self.nothing_measured())?;
        summary.warnings.extend_from_slice(&self.warnings);
        Ok(summary)
    }

    fn nothing_measured(&self) -> Error {
        let path = self.folder.path.display();
        let first_error = self.manifest.points.iter().find_map(|entry| {
            Some(format!("; the point {} failed: {}", entry.point, escape_for_terminal(entry.error.as_ref()?)))
        });
        Error::unavailable(format!("no point of the sweep in {path} was measured{}", first_error.unwrap_or_default()))
            .fix(format!("continue it with `inferlab run --resume {path}`"))
    }

    /// Summarizes and judges the sweep, and shows its warnings.
    pub fn into_results(self, progress: &dyn Progress) -> Result<Results> {
        let summary = self.summarize()?;
        for warning in warnings_to_show(&summary) {
            progress.warning(&escape_for_terminal(&warning));
        }
        let mut case_stats = Vec::new();
        let mut activities = Vec::new();
        for SavedPoint { run, .. } in self.points {
            activities.extend(run.read_activities(summary.cases.len())?);
            case_stats.extend(run.stats);
        }
        let report = Report { summary, case_stats, activities, baseline: self.baseline };
        Ok(Results { report, folder: self.folder })
    }
}

impl SavedPoint {
    fn as_measured(&self) -> MeasuredPoint<'_> {
        let SavedRun { manifest, stats, warnings, .. } = &self.run;
        MeasuredPoint { index: self.index, manifest, stats, warnings }
    }
}

/// Reads and checks the `run.json` of a sweep.
pub(super) fn read_sweep_manifest(folder: &ResultsFolder) -> Result<SweepManifest> {
    // The summary may be about to be rebuilt, which must not happen to one that a newer inferlab wrote.
    folder.check_format(summary_file())?;
    let manifest: SweepManifest = folder.read_json(MANIFEST)?;
    for run in manifest.points.iter().filter_map(|entry| entry.run.as_ref()) {
        check_manifest(run, folder)?;
    }
    Ok(manifest)
}
