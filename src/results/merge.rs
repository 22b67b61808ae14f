//! The `merge` command, which joins the results folders of a run's shards into one.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::{
    baseline_runs::{JudgedRun, Work, open_baseline},
    folder::{BASELINE, MANIFEST, POPULATION, RECORDS, ResultsFolder, SPEC},
    outputs::ShardOutputs,
    records::{self, RecordLine},
    run_results::Results,
    saved_run::{SavedRun, require_reference},
    server_samples,
    shard_set::{self, ShardResults},
};
use crate::{
    analysis::{Baseline, ClientLoad, Manifest, Tags, VariantSummary},
    digest,
    error::{Error, Result},
    progress::Progress,
};

/// How to merge shards.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MergeOptions {
    /// The results folder that `max_regression` compares with, or a folder of such runs.
    pub baseline: Option<PathBuf>,
    /// More such folders, which make one baseline together with `baseline`.
    pub more_baselines: Vec<PathBuf>,
}

/// Joins the records of all the shards of one run into a new results folder, and judges the gates on them.
pub fn merge(shards: &[PathBuf], out: &Path, options: &MergeOptions, progress: &dyn Progress) -> Result<Results> {
    ResultsFolder::check_available(out)?;
    let mut shards = shard_set::open_all(shards)?;
    let manifest = &shards[0].manifest;
    let paths: Vec<PathBuf> = options.baseline.iter().chain(&options.more_baselines).cloned().collect();
    let work = Work::of_manifest(manifest);
    let judged = JudgedRun { name: Some(&manifest.name), work: Some(&work), gates: &manifest.gates, started_at: None };
    let baseline = if paths.is_empty() { None } else { Some(open_baseline(&paths, judged)?) };
    if baseline.is_none() && !manifest.as_baseline {
        let variants: Vec<_> = manifest.variants.iter().map(VariantSummary::selectable_values).collect();
        require_reference(&manifest.gates, &variants)?;
    }

    // All input is checked before anything is written, so that an error leaves no folder in the way of a second try.
    let mut warnings = check_records(&mut shards)?;
    let spec = open_file(&shards[0], SPEC)?;
    let population = open_file(&shards[0], POPULATION)?;
    verify_population(&shards[0])?;
    let outputs = ShardOutputs::open(shards.iter().map(|shard| &shard.folder))?;

    let folder = ResultsFolder::create(out)?;
    concatenate_records(&shards, &folder)?;
    warnings.extend(outputs.concatenate(&folder)?);
    // Only the first shard reads the server's metrics.
    warnings.extend(server_samples::copy(&shards[0].folder, &folder)?);
    for (name, mut file) in [(SPEC, spec), (POPULATION, population)] {
        folder.write(name, |out| io::copy(&mut file, out).map(drop))?;
    }
    if let Some(baseline) = &baseline {
        folder.write_json(BASELINE, baseline)?;
    }
    folder.write_json(MANIFEST, &merge_manifests(&shards, baseline.as_ref()))?;

    let results = SavedRun { warnings, ..SavedRun::open(out)? }.into_results(progress)?;
    results.save()?;
    Ok(results)
}

/// Checks that each shard has only its own records, and that no request appears twice. Returns the warnings.
fn check_records(shards: &mut [ShardResults]) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let mut seen_requests = HashSet::new();
    for shard in shards {
        let path = shard.folder.path.join(RECORDS);
        let index = shard.index;
        let damaged = |what: String| {
            Error::input(format!("{} has {what}", path.display()))
                .fix(format!("restore the file that shard {index} wrote"))
        };
        let records_read = records::read(&path, &shard.manifest, |RecordLine { record, case_index, .. }| {
            if record.shard != index {
                return Err(damaged(format!("records of shard {}", record.shard)));
            }
            if !seen_requests.insert((case_index, record.repeat, record.phase, record.entry)) {
                return Err(damaged(format!("a second record of entry {}", record.entry)));
            }
            Ok(())
        })?;

        for warning in records_read.reconcile(&path, &mut shard.manifest)? {
            warnings.push(format!("shard {index}: {warning}"));
        }
        if !shard.manifest.is_complete() {
            warnings.push(format!("shard {index}: it did not come to its end"));
        }
    }
    Ok(warnings)
}

fn open_file(shard: &ShardResults, name: &str) -> Result<File> {
    let path = shard.folder.path.join(name);
    File::open(&path).map_err(|error| Error::reading(&path, &error))
}

fn verify_population(shard: &ShardResults) -> Result<()> {
    let path = shard.folder.path.join(POPULATION);
    digest::verify(path.display(), Some(&shard.manifest.population.sha256), &digest::of_file(&path)?)
        .map_err(|error| error.fix("copy the file from another shard, as all have the same"))
}

fn concatenate_records(shards: &[ShardResults], folder: &ResultsFolder) -> Result<()> {
    let mut file = folder.create_file(RECORDS)?;
    let write_error = |error| Error::writing(&folder.path.join(RECORDS), &error);
    for shard in shards {
        records::read(&shard.folder.path.join(RECORDS), &shard.manifest, |line| {
            file.write_all(line.bytes).map_err(write_error)?;
            writeln!(file).map_err(write_error)
        })?;
    }
    file.flush().map_err(write_error)
}

/// Returns the manifest of the whole run, which has the validity issues of every shard.
fn merge_manifests(shards: &[ShardResults], baseline: Option<&Baseline>) -> Manifest {
    let mut merged = shards[0].manifest.clone();
    merged.has_baseline = baseline.is_some();
    merged.tags = Tags::of_shards(shards.iter().map(|shard| &shard.manifest.tags));
    // The sum is `None` if any shard did not finish.
    merged.records = shards.iter().map(|shard| shard.manifest.records).sum();
    if let Some(shard) = &mut merged.shard {
        shard.index = None;
    }
    for shard in &shards[1..] {
        for (case, shard_case) in merged.cases.iter_mut().zip(&shard.manifest.cases) {
            for issue in &shard_case.validity_issues {
                case.add_issue(issue.clone());
            }
            case.client = case.client.into_iter().chain(shard_case.client).reduce(worst_client_load);
        }
    }
    merged
}

/// Returns the worse of each figure, because one lagging client distorts the whole run.
fn worst_client_load(first: ClientLoad, second: ClientLoad) -> ClientLoad {
    ClientLoad {
        seconds: first.seconds.max(second.seconds),
        cpu_share: first.cpu_share.into_iter().chain(second.cpu_share).reduce(f64::max),
        max_lag_ms: first.max_lag_ms.max(second.max_lag_ms),
        stalled_ms: first.stalled_ms.max(second.stalled_ms),
    }
}
