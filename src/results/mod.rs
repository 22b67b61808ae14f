//! A run's results, as they come from the run or from its folder.

mod compare;
pub(crate) mod folder;
mod merge;
mod records;

use std::{fmt, path::Path};

pub(crate) use self::folder::ResultsFolder;
pub use self::{
    compare::{CompareOptions, compare},
    merge::{MergeOptions, merge},
};
use crate::{
    analysis::{self, Activity, Baseline, CaseStats, Manifest, Verdict},
    assets::local_path,
    error::{Error, Result},
    progress::Progress,
    report::{Format, Report, hlog},
    request::FailureKind,
    spec::Gate,
    text::printable,
};

/// The requests that all the timelines of a report show together, and that one shows.
const TIMELINE_ROWS: u64 = 12_000;
const MOST_ROWS: u64 = 300;

/// The results of a run. `Display` gives the terminal report.
pub struct Results {
    report: Report,
    folder: ResultsFolder,
}

/// A folder, with its records folded.
pub(crate) struct SavedRun {
    pub folder: ResultsFolder,
    pub manifest: Manifest,
    /// One for each of the manifest's cases.
    pub accounts: Vec<CaseStats>,
    pub baseline: Option<Baseline>,
    /// What was wrong with the folder.
    pub warnings: Vec<String>,
}

/// Rebuilds the summary and the reports of a results folder from its records, which it never changes.
///
/// The folder's files stay as they are if it is read-only, or if its summary covers more requests than the records do.
pub fn report(folder: &Path, progress: &dyn Progress) -> Result<Results> {
    let results = SavedRun::open(folder)?.conclude(progress)?;
    let rebuilt: u64 = results.report.summary.cases.iter().map(|case| case.pooled.requests.attempted).sum();
    let stored = requests_in_summary(&results.folder);
    if stored > rebuilt {
        progress.warning(&format!(
            "the saved summary covers {stored} requests and the records only {rebuilt}, so the saved reports are kept"
        ));
    } else if !results.folder.is_writable() {
        progress.notice(&format!("{} is read-only, so its saved reports are not rebuilt", folder.display()));
    } else {
        results.save()?;
    }
    Ok(results)
}

/// How many measured requests the folder's saved summary covers. A missing or damaged summary covers none.
fn requests_in_summary(folder: &ResultsFolder) -> u64 {
    let summary: serde_json::Value = folder.read_json(Format::Json.file().unwrap_or_default()).unwrap_or_default();
    let cases = summary["cases"].as_array().into_iter().flatten();
    cases.filter_map(|case| case["requests"]["attempted"].as_u64()).fold(0, u64::saturating_add)
}

fn open_manifest(path: &Path) -> Result<(ResultsFolder, Manifest)> {
    let folder = ResultsFolder(path.into());
    if !path.join(folder::MANIFEST).exists() {
        let cause = if path.exists() { format!("it has no {}", folder::MANIFEST) } else { "it does not exist".into() };
        return Err(Error::input(format!("{} is not a results folder: {cause}", path.display()))
            .fix("name the whole folder that `inferlab run` wrote"));
    }
    // The summary is about to be rebuilt, and a newer inferlab's must not be.
    folder.check_format(Format::Json.file().unwrap_or_default())?;
    let manifest: Manifest = folder.read_json(folder::MANIFEST)?;
    if manifest.variants.is_empty() || manifest.cases.iter().any(|case| !(1..=10_000).contains(&case.load.repeats)) {
        return Err(Error::input(format!("{} describes no run", path.join(folder::MANIFEST).display()))
            .fix("restore the file as inferlab wrote it"));
    }
    Ok((folder, manifest))
}

/// The run in a folder, as something to compare with.
pub(crate) fn open_baseline(path: &Path) -> Result<Baseline> {
    let SavedRun { manifest, accounts, baseline, .. } =
        SavedRun::open(path).map_err(|error| error.at("the baseline"))?;
    let name = local_path(path, Path::new(".")).display().to_string();
    // A run that its own baseline may have warmed the server for keeps that doubt.
    Ok(Baseline::new(name, analysis::conclude(&manifest, &accounts, baseline.as_ref()), &accounts))
}

/// Refuses gates that would have nothing to compare with.
pub(crate) fn check_reference(gates: &[Gate], variants: usize, has_baseline: bool) -> Result<()> {
    match gates.iter().position(Gate::needs_reference).filter(|_| variants < 2 && !has_baseline) {
        Some(index) => {
            let Gate { metric, max_regression, .. } = &gates[index];
            let what = if max_regression.is_some() { "`max_regression` on" } else { "a bound on" };
            Err(Error::input(format!("gates.{index}: {what} `{}` has nothing to compare against", printable(metric)))
                .fix("give `--baseline DIR`, or add `variants`; to make a first baseline, add `--set gates=null`"))
        }
        None => Ok(()),
    }
}

impl SavedRun {
    fn open(path: &Path) -> Result<Self> {
        let (folder, mut manifest) = open_manifest(path)?;
        let baseline = manifest.has_baseline.then(|| folder.read_json(folder::BASELINE)).transpose()?;
        let is_merged = manifest.shard.as_ref().is_some_and(|shard| shard.index.is_none());
        let mut accounts: Vec<_> =
            manifest.cases.iter().map(|plan| CaseStats::new(plan, manifest.slo).keeping(true, is_merged)).collect();
        let path = path.join(folder::RECORDS);
        let reading = records::read(&path, &manifest, |case, record, _| {
            accounts[case].add(record);
            Ok(())
        })?;
        let warnings = reading.settle(&path, &mut manifest)?;
        Ok(Self { folder, manifest, accounts, baseline, warnings })
    }

    pub fn conclude(self, progress: &dyn Progress) -> Result<Results> {
        let Self { folder, manifest, accounts, baseline, warnings } = self;
        let mut summary = analysis::conclude(&manifest, &accounts, baseline.as_ref());
        summary.warnings.extend(warnings);
        summary.all_warnings().iter().for_each(|warning| progress.warning(&printable(warning)));
        // A second reading, as a chart's steps follow from the whole case.
        let rows = (TIMELINE_ROWS / accounts.len().max(1) as u64).clamp(10, MOST_ROWS);
        let mut activities: Vec<_> = accounts.iter().map(|account| Activity::new(&account.pooled, rows)).collect();
        records::read(&folder.0.join(folder::RECORDS), &manifest, |case, record, _| {
            activities[case].add(record);
            Ok(())
        })?;
        Ok(Results { report: Report { summary, accounts, activities, baseline }, folder })
    }
}

impl Results {
    pub(crate) fn save(&self) -> Result<()> {
        for (format, file) in Format::ALL.iter().filter_map(|format| Some((*format, format.file()?))) {
            self.folder.write(file, |out| out.write_all(self.render(format).as_bytes()))?;
        }
        self.folder.write(folder::HISTOGRAMS, |out| hlog::write(out, &self.report.summary, &self.report.accounts))
    }

    /// How the run ended.
    pub fn verdict(&self) -> Verdict {
        self.report.summary.verdict
    }

    /// Whether the embedded engine's model or device failed a measured request.
    pub fn engine_failed(&self) -> bool {
        self.report.summary.cases.iter().flat_map(|case| &case.errors).any(|group| group.kind == FailureKind::Engine)
    }

    /// The results folder.
    pub fn folder(&self) -> &Path {
        &self.folder.0
    }

    /// The report in one of its forms.
    pub fn render(&self, format: Format) -> String {
        self.report.render(format)
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.render(Format::Terminal))?;
        writeln!(out, "results: {}", printable(&self.folder().display().to_string()))
    }
}
