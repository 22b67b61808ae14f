//! Starts a sweep in a new results folder, or continues one in its own.

use std::path::Path;

use super::{
    baseline::SweepBaseline,
    checks::{check_options, check_points},
    point_runner::PointRunner,
    source_files,
};
use crate::{
    analysis::{PointManifest, Tags},
    error::{Error, Result},
    progress::Progress,
    results::{Results, ResultsFolder, Stored, SweepFolder, folder::SPEC},
    run::options::RunOptions,
    spec::{Spec, Sweep},
    target,
};

/// Runs every point of the `sweep` of `spec`.
pub(in crate::run) fn run_sweep(
    spec: &Spec,
    sweep: &Sweep,
    options: &RunOptions,
    progress: &dyn Progress,
) -> Result<Results> {
    if let Some(path) = options.output_path() {
        ResultsFolder::check_available(&path)?;
    }
    check_options(options)?;
    let specs = spec.point_specs();
    check_points(sweep.points.iter().map(|point| &point.point).zip(&specs), options)?;
    let baseline = options.read_baseline(spec)?;

    let mut folder = SweepFolder::start(options.create_folder(spec.settings().name())?, spec, sweep, progress)?;
    let baseline = baseline.map(|baseline| SweepBaseline::store(baseline, &mut folder)).transpose()?;
    folder.manifest.tags = redact_tags(&options.tags, &specs);
    folder.manifest.saves_outputs = options.save_outputs;
    folder.manifest.as_baseline = options.as_baseline;
    folder.save()?;
    PointRunner { folder: &mut folder, baseline, options, progress }.run_unfinished(&specs)?;
    write_results(&folder, progress)
}

/// Continues the sweep in a results folder from its saved spec, with the baseline that it started with.
///
/// Each point that failed or did not come to its end is run again from its start, and the others keep their records.
/// For a finished sweep, it sends nothing and only writes the reports again.
/// `options` may name no `out`, `baseline` or `tags`.
pub fn resume(folder: &Path, options: &RunOptions, progress: &dyn Progress) -> Result<Results> {
    if options.out.is_some() || options.has_baseline() || options.as_baseline {
        return Err(Error::input("a resumed sweep keeps its folder and its baseline").fix(
            "remove `--out`, `--baseline` and `--as-baseline`; for another baseline, use `inferlab compare` afterwards",
        ));
    }
    if !options.tags.is_empty() {
        return Err(Error::input("a resumed sweep keeps the tags that it started with").fix("remove `--tag`"));
    }
    check_options(options)?;
    let mut folder = SweepFolder::reopen(folder, progress)?;
    let save_outputs = folder.manifest.saves_outputs;
    if options.save_outputs && !save_outputs {
        return Err(Error::input("this sweep was started without `--save-outputs`, so its finished points have none")
            .fix("remove `--save-outputs`, or run it as a new sweep without `--resume`"));
    }
    let point_count = folder.manifest.points.len();
    let finished_count = folder.manifest.points.iter().filter(|entry| entry.is_finished()).count();
    if finished_count == point_count {
        progress.notice("every point of this sweep is finished, so nothing is sent");
        return write_results(&folder, progress);
    }

    let specs = load_point_specs(&folder)?;
    let baseline = SweepBaseline::reopen(&folder)?;
    let options = &RunOptions {
        more_baselines: baseline.as_ref().map(SweepBaseline::paths).unwrap_or_default(),
        as_baseline: folder.manifest.as_baseline,
        tags: folder.manifest.tags.clone(),
        save_outputs,
        ..options.clone()
    };
    let unfinished = folder.manifest.points.iter().zip(&specs).filter(|(entry, _)| !entry.is_finished());
    check_points(unfinished.map(|(entry, spec)| (&entry.point, spec)), options)?;
    source_files::check_all_unchanged(&folder.manifest)?;

    progress.notice(&format!("resuming: {finished_count} of {point_count} points are finished"));
    if finished_count > 0 {
        options.interrupt.enable_graceful_shutdown();
    }
    folder.remove_reports()?;
    folder.drop_unfinished()?;
    PointRunner { folder: &mut folder, baseline, options, progress }.run_unfinished(&specs)?;
    write_results(&folder, progress)
}

/// Returns the tags without the secrets of any point, which are not otherwise read until that point starts.
fn redact_tags(tags: &Tags, specs: &[Spec]) -> Tags {
    let variants = specs.iter().flat_map(|spec| &spec.variants);
    variants.filter_map(|variant| variant.settings.target.http_endpoint()).for_each(target::register_credentials);
    tags.redacted()
}

/// Reads the folder's saved spec, and returns the spec of each of the manifest's points.
fn load_point_specs(folder: &SweepFolder) -> Result<Vec<Spec>> {
    let path = folder.folder.path.join(SPEC);
    let mut spec = Spec::load(&path, &[])?;
    spec.compares_outputs |= folder.manifest.compares_outputs;
    let specs = spec.point_specs();
    let entries: &[PointManifest] = &folder.manifest.points;
    if specs.len() != entries.len() {
        let cause = format!("{} has {} points, and the sweep has {}", path.display(), specs.len(), entries.len());
        return Err(Error::input(cause).fix("run it as a new sweep, without `--resume`"));
    }
    Ok(specs)
}

/// Computes the results from the folder, just as `inferlab report` does, and writes the reports.
fn write_results(folder: &SweepFolder, progress: &dyn Progress) -> Result<Results> {
    let results = Stored::open(&folder.folder.path)?.into_results(progress)?;
    results.save()?;
    Ok(results)
}
