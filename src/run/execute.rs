//! The steps of a run in order: check, resolve, write the inputs, send the load, and summarize.

use std::{fs::File, io::BufWriter, time::SystemTime};

use tokio::time::Instant;

use super::{
    cache_controller::{CacheController, StartupReset},
    cache_plan::CacheConstraints,
    default_prompt::fit_prompt_to_model,
    heading,
    held_messages::with_messages_held,
    launcher::{Launcher, check_launch_allowed},
    options::RunOptions,
    phase_runner::PhaseRunner,
    recorder::Recorder,
    resolve::resolve,
    resolved_run::ResolvedRun,
    runner::Runner,
    schedule,
    timetable::{Timetable, to_instant},
    variant_targets::VariantTargets,
};
use crate::{
    analysis::{Baseline, CaseStats, Environment, Manifest},
    case_key::Point,
    error::{Error, Result},
    machine,
    progress::Progress,
    random::{self, RandomStream},
    results::{JudgedRun, OutputsFile, Results, ResultsFolder, SavedRun, Work, folder},
    spec::Spec,
};

/// Where a run, or one point of a sweep, stores what it measures.
pub(super) struct Destination<'a> {
    pub folder: &'a ResultsFolder,
    pub records_file: BufWriter<File>,
    pub point: Option<&'a Point>,
    pub save_manifest: &'a mut dyn FnMut(&Manifest) -> Result<()>,
}

/// A run that is ready to send its load. Dropping it lets go of its targets.
pub(super) struct ReadyRun {
    pub run: ResolvedRun,
    targets: VariantTargets,
}

/// Runs a spec that has no sweep, and writes its results folder.
pub(super) fn run_once(spec: &Spec, options: &RunOptions, progress: &dyn Progress) -> Result<Results> {
    let baseline = check_before_start(spec, options)?;
    // A launched server writes its log from the start, and that log explains a failed set-up.
    let early_folder = spec.launches_servers().then(|| options.create_folder(spec.settings().name())).transpose()?;
    let ready = set_up(spec, baseline.as_ref(), early_folder.as_ref(), options, progress)?;
    let baseline = baseline.map(|baseline| fit_baseline(baseline, &ready.run, options)).transpose()?.flatten();

    // From here on there are results to keep, so an interrupt ends the run in good order.
    options.interrupt.enable_graceful_shutdown();
    let folder = early_folder.map_or_else(|| options.create_folder(ready.run.settings().name()), Ok)?;
    let records_file = folder.create_file(folder::RECORDS)?;
    write_inputs(&folder, &ready.run, baseline.as_ref())?;

    let save_manifest = &mut |manifest: &Manifest| folder.write_json(folder::MANIFEST, manifest);
    let destination = Destination { folder: &folder, records_file, point: None, save_manifest };
    let (manifest, stats) = send_load(spec, ready, baseline.as_ref(), destination, options, progress)?;

    let saved = SavedRun { folder, manifest, stats, baseline, warnings: Vec::new(), span: None };
    let results = saved.into_results(progress)?;
    results.save()?;
    Ok(results)
}

/// Reads the baseline again if that depends on the resolved run. Only that says how the records will name the replicas
/// which the gates select, and which of a folder's runs did the same work.
fn fit_baseline(baseline: Baseline, run: &ResolvedRun, options: &RunOptions) -> Result<Option<Baseline>> {
    let gates = run.stored_gates();
    let had_choice = baseline.folders().len() > 1 || !baseline.passed_over.is_empty();
    if !had_choice && gates.iter().all(|gate| gate.request_selector().is_none()) {
        return Ok(Some(baseline));
    }
    let settings = run.settings();
    let case_names = settings.load.cases().into_iter().map(|case| case.name);
    let work = Work::new(case_names, &run.workload.summary(), &run.variants[0].target);
    let judged = JudgedRun { name: Some(settings.name()), work: Some(&work), gates: &gates, started_at: None };
    options.read_baseline_for(judged)
}

/// Makes the population, and connects to the targets. A spec that launches servers needs a `log_folder`.
pub(super) fn set_up(
    spec: &Spec,
    baseline: Option<&Baseline>,
    log_folder: Option<&ResultsFolder>,
    options: &RunOptions,
    progress: &dyn Progress,
) -> Result<ReadyRun> {
    let RunOptions { shard, interrupt, .. } = options;
    let constraints = CacheConstraints {
        may_reset: shard.as_ref().is_none_or(|shard| shard.index == 0),
        is_sharded: shard.is_some(),
        compares_outputs: spec.compares_outputs,
    };
    let (run, targets) = with_messages_held(progress, |held| {
        let launcher = match log_folder {
            Some(folder) => Launcher::new(spec, options, &folder.path, held)?,
            None => Launcher::default(),
        };
        let spec = fit_prompt_to_model(spec, held)?;
        resolve(&spec, baseline, constraints, launcher, interrupt, held)
            .inspect(|(run, _)| heading::announce(run, progress))
    })?;
    Ok(ReadyRun { run, targets })
}

/// Sends every case, and returns the last manifest with the statistics of each case.
pub(super) fn send_load(
    spec: &Spec,
    ready: ReadyRun,
    baseline: Option<&Baseline>,
    destination: Destination,
    options: &RunOptions,
    progress: &dyn Progress,
) -> Result<(Manifest, Vec<CaseStats>)> {
    let RunOptions { shard, start_at, interrupt, .. } = options;
    let ReadyRun { run, targets } = ready;
    let Destination { folder, records_file, point, save_manifest } = destination;
    let outputs = options.save_outputs.then(|| OutputsFile::open(folder)).transpose()?;

    let environment = describe_environment(*start_at);
    let origin = choose_origin(*start_at, progress)?;
    // Shards cannot talk to each other, so they derive their salts from what they have in common.
    let run_id = format!("{} {}", environment.started_at, run.workload.population.sha256);
    let run_salt = match shard {
        Some(_) => RandomStream::new(0, &run_id, &[]).next_u64(),
        None => random::unseeded_u64(),
    };
    // If another variant or a wait comes between a reset and the first case, the cache may have filled again.
    let is_start_delayed = run.variants.len() > 1 || start_at.is_some();
    let startup_reset = if is_start_delayed { StartupReset::Discard } else { StartupReset::Reuse };
    let caches = (0..run.variants.len())
        .map(|index| CacheController::new(&run.variants[index].cache, run.variant_salt(index, run_salt), startup_reset))
        .collect();

    let timetable = shard.as_ref().map(|shard| Timetable::new(shard.share(), shard.gap, origin, run_id));
    if timetable.is_none() {
        interrupt.sleep_until(origin);
    }
    let recorder = Recorder::new(records_file, outputs, folder, point.cloned());
    let runner = Runner {
        folder,
        save_manifest,
        initial_manifest: run.initial_manifest(environment, options, baseline, &spec.removed_gates),
        baseline,
        phase_runner: PhaseRunner { run: &run, origin, recorder, timetable, interrupt, progress },
        targets,
        caches,
        cases: Vec::new(),
    };
    runner.run(&*schedule::for_spec(spec))
}

/// Refuses what cannot work before anything slow is done, and reads the baseline.
fn check_before_start(spec: &Spec, options: &RunOptions) -> Result<Option<Baseline>> {
    if let Some(path) = options.output_path() {
        ResultsFolder::check_available(&path)?;
    }
    options.check(spec)?;
    check_launch_allowed(&spec.variants, options)?;
    let baseline = options.read_baseline(spec)?;
    if options.shard.is_some() && options.start_at.is_none() {
        return Err(Error::input("`--shard` needs `--start-at`, so that the shards send together")
            .fix("give each the same time, such as `--start-at $(( $(date +%s) + 60 ))` worked out once"));
    }
    options.check_file_limit(spec)?;
    Ok(baseline)
}

/// Writes the files from which the run can be repeated.
fn write_inputs(folder: &ResultsFolder, run: &ResolvedRun, baseline: Option<&Baseline>) -> Result<()> {
    folder.write(folder::SPEC, |out| out.write_all(run.to_yaml().as_bytes()))?;
    folder.write(folder::POPULATION, |out| run.workload.population.write_json_lines(out))?;
    if let Some(baseline) = baseline {
        folder.write_json(folder::BASELINE, baseline)?;
    }
    Ok(())
}

/// Returns the moment from which the records' times are counted, and tells the user of a wait or a late start.
fn choose_origin(start_at: Option<SystemTime>, progress: &dyn Progress) -> Result<Instant> {
    let Some(start_at) = start_at else {
        return Ok(Instant::now());
    };
    let origin = to_instant(start_at)?;
    match origin.checked_duration_since(Instant::now()) {
        Some(wait) => progress.notice(&format!("ready; the run starts in {:.1} s", wait.as_secs_f64())),
        None => progress.warning(&format!("this run is {:.1} s late for `--start-at`", origin.elapsed().as_secs_f64())),
    }
    Ok(origin)
}

fn describe_environment(start_at: Option<SystemTime>) -> Environment {
    let started_at = start_at.and_then(|time| time.try_into().ok()).unwrap_or_else(jiff::Timestamp::now);
    Environment {
        inferlab: env!("CARGO_PKG_VERSION").into(),
        os: std::env::consts::OS.into(),
        arch: std::env::consts::ARCH.into(),
        cpu: machine::cpu_name(),
        cores: machine::core_count() as u64,
        memory_bytes: machine::memory_bytes(),
        started_at: format!("{started_at:.3}"),
    }
}
