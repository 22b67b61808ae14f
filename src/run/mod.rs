//! Joins it all: spec → population → target → records → summary → verdict.

mod arms;
mod cache;
mod course;
mod freeze;
mod lane;
mod measure;
mod options;
mod plan;
mod prepare;
mod recorder;
mod shard;

use std::time::SystemTime;

use serde_json::json;
use tokio::time::Instant;

use self::{arms::VariantTargets, cache::CacheRole, course::Runner, recorder::Recorder, shard::Timetable};
pub use self::{
    freeze::{Frozen, freeze},
    options::RunOptions,
    plan::{Plan, plan},
    shard::Shard,
};
use crate::{
    analysis::{Environment, FORMAT, Manifest},
    digest,
    error::{Error, Result},
    machine,
    progress::Progress,
    random::{self, RandomStream},
    results::{Results, ResultsFolder, SavedRun, folder},
    spec::{self, Spec, Variant},
};

/// Runs a benchmark and writes its results folder. Failed requests and gates are results, not errors.
pub fn run(spec: &Spec, options: &RunOptions, progress: &dyn Progress) -> Result<Results> {
    let RunOptions { shard, start_at, interrupt, .. } = options;
    options.out().as_deref().map(ResultsFolder::check).transpose()?;
    let baseline = options.check(spec)?;
    if shard.is_some() && start_at.is_none() {
        return Err(Error::input("`--shard` needs `--start-at`, so that the shards send together")
            .fix("give each the same time, such as `--start-at $(( $(date +%s) + 60 ))` worked out once"));
    }
    options.check_file_limit(spec)?;
    let role = CacheRole {
        resets: shard.as_ref().is_none_or(|shard| shard.index == 0),
        is_sharded: shard.is_some(),
        compares_outputs: spec.compares_outputs,
    };
    let (mut arms, workload) = VariantTargets::connect(spec, role, interrupt, progress)?;
    if arms.all.iter().any(|arm| arm.keeper.salts()) {
        workload.salter(spec.settings())?;
    }
    let variants: Vec<Variant> = arms.all.iter().map(|arm| arm.variant.clone()).collect();
    // Another variant, or a wait, comes between the first clearing of a cache and its use.
    if variants.len() > 1 || start_at.is_some() {
        arms.all.iter_mut().for_each(|arm| arm.keeper.distrust_trial());
    }

    interrupt.arm();
    let spec = spec.settings();
    let folder = options.create_folder(spec.name())?;
    let records = folder.open(folder::RECORDS)?;
    folder.write(folder::SPEC, |out| out.write_all(spec::saved_yaml(&variants).as_bytes()))?;
    folder.write(folder::POPULATION, |out| workload.population.write(out))?;
    baseline.iter().try_for_each(|baseline| folder.write_json(folder::BASELINE, baseline))?;

    let settings: Vec<_> =
        variants.iter().map(|variant| json!([variant.spec.request, variant.spec.timeouts])).collect();
    let manifest = Manifest {
        format: FORMAT,
        name: spec.name().into(),
        records: None,
        population: workload.summary(spec),
        settings_sha256: digest::of_bytes(json!([spec.seed, settings]).to_string().as_bytes()),
        variants: Vec::new(),
        environment: environment(*start_at),
        shard: shard.as_ref().map(Shard::summary),
        cases: Vec::new(),
        search: spec.load.search.clone(),
        slo: spec.slo,
        gates: spec.gates.clone(),
        allow_inconclusive: spec.allow_inconclusive,
        has_baseline: baseline.is_some(),
    };
    let origin = start_at.map_or_else(|| Ok(Instant::now()), shard::instant_of)?;
    if start_at.is_some() {
        match origin.checked_duration_since(Instant::now()) {
            Some(wait) => progress.notice(&format!("ready; the run starts in {:.1} s", wait.as_secs_f64())),
            None => {
                progress.warning(&format!("this run is {:.1} s late for `--start-at`", origin.elapsed().as_secs_f64()))
            }
        }
    }
    let identity = format!("{} {}", manifest.environment.started_at, manifest.population.sha256);
    // Shards work out one salt from what they have in common.
    arms.assign_salts(if shard.is_some() {
        RandomStream::new(0, &identity, &[]).next_u64()
    } else {
        random::unpredictable()
    });
    let timetable = shard.as_ref().map(|shard| Timetable::new(shard, origin, identity));
    if timetable.is_none() {
        interrupt.sleep_until(origin);
    }
    let recorder = Recorder::new(records, &folder, origin, shard.as_ref().map_or(0, |shard| shard.index), &workload);
    let (workload, accounts) = (&workload, Vec::new());
    let settings = variants.into_iter().map(|variant| variant.spec.request).collect();
    let course = Runner {
        spec,
        settings,
        workload,
        folder: &folder,
        progress,
        interrupt,
        arms,
        recorder,
        timetable,
        manifest,
        accounts,
    };
    let (manifest, accounts) = course.run()?;
    let results = SavedRun { folder, manifest, accounts, baseline, warnings: Vec::new() }.conclude(progress)?;
    results.save().map(|()| results)
}

fn environment(start: Option<SystemTime>) -> Environment {
    let (cpu, memory_bytes) = (machine::cpu_name(), machine::memory());
    let started = start.and_then(|start| start.try_into().ok()).unwrap_or_else(jiff::Timestamp::now);
    Environment {
        inferlab: env!("CARGO_PKG_VERSION").into(),
        os: std::env::consts::OS.into(),
        arch: std::env::consts::ARCH.into(),
        cpu,
        cores: machine::cores() as u64,
        memory_bytes,
        started_at: format!("{started:.3}"),
    }
}
