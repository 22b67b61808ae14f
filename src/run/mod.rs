//! Joins it all: spec → population → target → records → summary → verdict.

mod cache;
mod folder;
mod freeze;
mod measure;
mod plan;
mod prepare;
mod recorder;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use tokio::runtime::{Builder, Runtime};

use self::{
    cache::Keeper,
    folder::Folder,
    measure::Measurement,
    prepare::{Workload, case_load, describe_target},
    recorder::Recorder,
};
pub use self::{
    freeze::{Frozen, freeze},
    plan::{Plan, plan},
};
use crate::{
    analysis::{self, Environment, Summary, Tally, TargetSummary, Verdict},
    drive::{Driver, pace_by_thread},
    error::{Error, Result},
    interrupt::Interrupt,
    machine,
    progress::Progress,
    report::{hlog, terminal},
    request::FailureKind,
    spec::{self, Settings, Spec, TokenizerChoice},
    target::{Embedded, Remote, Shard, Target},
    text::printable,
};

/// More threads than this only pass work between themselves.
const MOST_THREADS: usize = 8;
/// The descriptors that a run needs beside its connections.
const OTHER_FILES: u64 = 32;

/// How to run a spec.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// The results folder. Default: `results/<name>-<time>`.
    pub out: Option<PathBuf>,
    /// Ends the run early.
    pub interrupt: Interrupt,
}

/// The results of a run. `Display` gives the terminal report.
pub struct Results {
    summary: Summary,
    tallies: Vec<Tally>,
    folder: PathBuf,
}

/// Runs a benchmark and writes its results folder. Failed requests and gates are results, not errors.
pub fn run(spec: &Spec, options: &RunOptions, progress: &dyn Progress) -> Result<Results> {
    options.out.as_deref().map(Folder::check).transpose()?;
    let mut spec = spec.0.clone();
    // The saved spec holds the grammar itself, so that it repeats the run whatever becomes of the file.
    spec.request.grammar.iter_mut().try_for_each(spec::GrammarSource::embed)?;
    let Some(endpoint) = spec.target.endpoint().cloned() else {
        let (workload, model) = Workload::offline(&spec, progress)?;
        let target = Embedded::start(
            &model.expect("an embedded target has a model"),
            &spec,
            &workload.population.entries,
            progress,
        )?;
        spec.target = spec::Target::Embedded(target.engine.front.settings.clone());
        // The engine needs the cores, and stamps its own tokens.
        return Run { spec, options, runtime: runtime(1)?, device: Some(target.engine.device().into()), progress }
            .measure(target, &workload);
    };
    if let spec::Target::TgiGrpc(_) = spec.target {
        // The router waits for one call at a time, so more threads would only pass its replies around.
        let (workload, runtime) = (Workload::for_served(&spec, endpoint.model.as_deref(), progress)?, runtime(1)?);
        let target = runtime.block_on(Shard::connect(&spec, &endpoint, progress))?;
        target.admit(&workload.population.entries)?;
        return Run { spec, options, runtime, device: None, progress }.measure(target, &workload);
    }
    check_file_limit(&spec)?;
    let runtime = runtime(machine::cores().min(MOST_THREADS))?;
    // With a tokenizer in hand, the input is checked before the server hears anything.
    let early = spec.tokenizer.as_ref().map(|_| Workload::for_served(&spec, None, progress)).transpose()?;
    let mut target = runtime.block_on(Remote::connect(&spec, &endpoint, progress))?;
    let workload = early.map_or_else(|| Workload::for_served(&spec, target.model(), progress), Ok)?;
    target.admit(&workload.population.entries, workload.gallery.clone())?;
    if let spec::Target::Openai(saved) | spec::Target::Tgi(saved) = &mut spec.target {
        *saved = target.settled(&endpoint);
    }
    Run { spec, options, runtime, device: None, progress }.measure(target, &workload)
}

fn runtime(threads: usize) -> Result<Runtime> {
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder
        .worker_threads(threads)
        .enable_all()
        .build()
        .map_err(|error| Error::unavailable(format!("cannot start the async runtime: {error}")))
}

/// Each stream is a connection, and running out of descriptors would look like a failing server.
fn check_file_limit(spec: &Settings) -> Result<()> {
    let streams = |case: spec::Case| {
        Some(
            (case.pace.most_in_flight()? as usize)
                .min(case.requests.map_or(usize::MAX, |count| count.max(case.warmup))),
        )
    };
    let needed = spec.load.cases().into_iter().filter_map(streams).max().unwrap_or(0) as u64 + OTHER_FILES;
    match machine::raise_file_limit() {
        Some(limit) if limit < needed => Err(Error::unavailable(format!(
            "this load needs {needed} open files, and the descriptor limit cannot be raised above {limit}"
        ))
        .fix(format!(
            "run `ulimit -Hn {needed}` as root or raise the container's nofile limit, or lower the concurrency"
        ))),
        _ => Ok(()),
    }
}

struct Run<'a> {
    /// With the values that the target decided.
    spec: Settings,
    options: &'a RunOptions,
    runtime: Runtime,
    device: Option<String>,
    progress: &'a dyn Progress,
}

impl Run<'_> {
    fn measure(self, target: impl Target, workload: &Workload) -> Result<Results> {
        let Self { mut spec, options: RunOptions { out, interrupt }, ref runtime, device, progress } = self;
        let mut keeper = Keeper::new(&spec, &workload.population, &target, runtime, progress)?;
        spec.tokenizer = Some(TokenizerChoice::of(&workload.tokenizer));
        spec.cache = Some(keeper.policy);
        workload.population.provenance.sha256.iter().for_each(|sha256| spec.source.pin(sha256));
        let spec = &spec;
        interrupt.arm();
        let folder = Folder::create(out.as_deref(), spec.name())?;
        folder.write(folder::SPEC, |out| out.write_all(spec.to_yaml().as_bytes()))?;
        folder.write(folder::POPULATION, |out| workload.population.write(out))?;

        let (environment, started, recorder) = (environment(), SystemTime::now(), Recorder::new(&folder, workload)?);
        let driver = Arc::new(Driver {
            target,
            timeouts: spec.timeouts,
            seed: spec.seed,
            interrupt: interrupt.clone(),
            pacer: pace_by_thread,
        });
        let tallies =
            Measurement { spec, workload, runtime, progress, driver: driver.clone(), recorder, keeper: &mut keeper }
                .run()?;

        let cases: Vec<_> = spec
            .load
            .cases()
            .iter()
            .zip(&tallies)
            .map(|(case, tally)| tally.summarize(&case.name, case_load(spec, case)))
            .collect();
        for case in &cases {
            case.warnings.iter().for_each(|warning| progress.warning(&format!("{}: {warning}", case.name)));
        }
        let (gates, verdict) = analysis::judge(&cases, &spec.gates);
        let summary = Summary {
            format: 1,
            name: spec.name().into(),
            verdict: if interrupt.is_requested() { Verdict::Interrupted } else { verdict },
            population: workload.summary(spec),
            target: TargetSummary { loaded: driver.target.facts(), ..describe_target(&spec.target, device) },
            cache: keeper.summary(),
            environment,
            cases,
            gates,
        };
        let results = Results { summary, tallies, folder: folder.0.clone() };
        folder.write(folder::HISTOGRAMS, |out| hlog::write(out, started, &results.summary.cases, &results.tallies))?;
        folder.write(folder::SUMMARY, |out| writeln!(out, "{}", results.to_json()))?;
        Ok(results)
    }
}

fn environment() -> Environment {
    Environment {
        inferlab: env!("CARGO_PKG_VERSION").into(),
        os: std::env::consts::OS.into(),
        arch: std::env::consts::ARCH.into(),
        cpu: machine::cpu_name(),
        cores: machine::cores() as u64,
        memory_bytes: machine::memory(),
        started_at: format!("{:.3}", jiff::Timestamp::now()),
    }
}

impl Results {
    /// How the run ended.
    pub fn verdict(&self) -> Verdict {
        self.summary.verdict
    }

    /// Whether the embedded engine's model or device failed a measured request.
    pub fn engine_failed(&self) -> bool {
        self.summary.cases.iter().flat_map(|case| &case.errors).any(|group| group.kind == FailureKind::Engine)
    }

    /// The results folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The contents of `summary.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.summary).expect("a summary is plain data")
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        terminal::write(out, &self.summary, &self.tallies)?;
        writeln!(out, "results: {}", printable(&self.folder.display().to_string()))
    }
}
