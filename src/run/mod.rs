//! Joins it all: spec → population → target → records → summary → verdict.

mod folder;
mod measure;
mod plan;
mod prepare;

use std::{
    fmt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use tokio::runtime::Runtime;

pub use self::plan::{Plan, plan};
use self::{
    folder::Folder,
    measure::Measurement,
    prepare::{Workload, case_load, describe_target},
};
use crate::{
    analysis::{self, Environment, Summary, Tally, TargetSummary, Verdict},
    drive::Interrupt,
    engine::{Device, Model},
    error::{Error, Result},
    machine,
    progress::Progress,
    report::{hlog, terminal},
    spec::{self, Settings, Spec, TokenizerChoice},
    target::{Embedded, OpenAi, Target},
    text::printable,
};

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
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::unavailable(format!("cannot start the async runtime: {error}")))?;
    let mut run = Run { spec: spec.0.clone(), options, runtime, progress };
    match &spec.0.target {
        spec::Target::Embedded(settings) => {
            let model = Model::open(settings, progress)?;
            let workload = Workload::for_model(&run.spec, &model, progress)?;
            let entries = &workload.population.entries;
            let requests = Embedded::prepare(&model, &run.spec, entries)?;
            let target = Embedded::start(&model, &Device::choose(settings, progress)?, requests, entries, progress)?;
            run.spec.target = spec::Target::Embedded(target.engine.settings().clone());
            let described = describe_target(&run.spec.target, Some(target.engine.device().into()));
            run.measure(target, described, &workload)
        }
        spec::Target::Openai(endpoint) => {
            // With a tokenizer in hand, the input is checked before the server hears anything.
            let early =
                spec.0.tokenizer.as_ref().map(|_| Workload::for_served(&run.spec, None, progress)).transpose()?;
            let mut target = run.runtime.block_on(OpenAi::connect(endpoint, run.spec.timeouts.connect))?;
            let workload = early.map_or_else(|| Workload::for_served(&run.spec, Some(&target.model), progress), Ok)?;
            target.prepare(&run.spec.request, &workload.population.entries);
            run.spec.target =
                spec::Target::Openai(spec::Endpoint { model: Some(target.model.clone()), ..endpoint.clone() });
            let described = describe_target(&run.spec.target, None);
            run.measure(target, described, &workload)
        }
    }
}

struct Run<'a> {
    /// Gains the values that the target decided.
    spec: Settings,
    options: &'a RunOptions,
    runtime: Runtime,
    progress: &'a dyn Progress,
}

impl Run<'_> {
    fn measure(mut self, target: impl Target, described: TargetSummary, workload: &Workload) -> Result<Results> {
        self.spec.tokenizer = Some(TokenizerChoice::of(&workload.tokenizer));
        let Self { spec, options: RunOptions { out, interrupt }, runtime, progress } = &self;
        interrupt.arm();
        let folder = Folder::create(out.as_deref(), spec.name())?;
        folder.write(folder::SPEC, |out| out.write_all(spec.to_yaml().as_bytes()))?;
        folder.write(folder::POPULATION, |out| workload.population.write(out))?;

        let environment = environment();
        let started = SystemTime::now();
        let tallies =
            Measurement { spec, workload, folder: &folder, runtime, interrupt, progress: *progress }.run(target)?;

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
        let verdict = if interrupt.is_requested() { Verdict::Interrupted } else { verdict };
        let summary = Summary {
            format: 1,
            name: spec.name().into(),
            verdict,
            population: workload.summary(spec),
            target: described,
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
