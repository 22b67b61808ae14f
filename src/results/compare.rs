//! The `compare` command, which judges one saved run with another as its baseline.

use std::path::{Path, PathBuf};

use super::{
    baseline_runs::{JudgedRun, Work, open_baseline},
    folder::ResultsFolder,
    run_results::Results,
    stored::Stored,
};
use crate::{
    analysis::{Baseline, Manifest, ShardSummary},
    error::{Error, Result},
    metric::{Metric, Scalar, Series, Statistic},
    progress::Progress,
    spec::{Gate, GateContext, Percent, ReplyKind},
    text::escape_for_terminal,
};

/// An allowance without a metric applies to each of these that the baseline measured.
const DEFAULT_METRICS: [Metric; 5] = [
    Metric::Scalar(Scalar::InputsPerSecond),
    Metric::Scalar(Scalar::OutputTokensPerSecond),
    Metric::Series(Series::Ttft, Statistic::P50),
    Metric::Series(Series::Tpot, Statistic::P50),
    Metric::Series(Series::Latency, Statistic::P50),
];

/// How to compare two runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompareOptions {
    /// A folder for the reports. Default: none is written.
    pub out: Option<PathBuf>,
    /// More gates, each `METRIC=5%`, or `5%` for the output rate and the median times.
    pub max_regression: Vec<String>,
}

/// Judges the run in `new` by its own gates, with the run or runs in `base` as its baseline. It changes neither folder.
pub fn compare(base: &Path, new: &Path, options: &CompareOptions, progress: &dyn Progress) -> Result<Results> {
    if let Some(out) = &options.out {
        ResultsFolder::check_available(out)?;
    }
    let mut run = Stored::open(new)?;
    let manifests = run.manifests();
    let gates: Vec<Gate> = manifests.iter().flat_map(|manifest| manifest.gates.clone()).collect();
    let name = manifests.first().map(|manifest| manifest.name.as_str());
    let started_at = manifests.iter().filter_map(|manifest| manifest.environment.started_at.parse().ok()).min();
    let work = manifests.first().map(|manifest| Work::of_manifest(manifest));
    let baseline = open_baseline(&[base.into()], JudgedRun { name, work: work.as_ref(), gates: &gates, started_at })?;
    for manifest in run.manifests() {
        check_comparable(manifest, new)?;
        for flag in &options.max_regression {
            let gates = gates_from_flag(flag, &baseline, manifest)?;
            manifest.gates.extend(gates);
        }
    }
    run.set_baseline(baseline);

    let mut results = run.into_results(progress)?;
    if let Some(out) = &options.out {
        results.folder = ResultsFolder::create(out)?;
        results.save()?;
    }
    Ok(results)
}

fn check_comparable(manifest: &Manifest, path: &Path) -> Result<()> {
    if manifest.search.is_some() {
        return Err(Error::input(format!("{} is a search, which chooses its own loads", path.display()))
            .fix("read each search's capacity, or compare runs that list their loads"));
    }
    if manifest.shard.as_ref().is_some_and(ShardSummary::is_partial) {
        return Err(Error::input(format!("{} is a single shard", path.display()))
            .fix("join it to the others with `inferlab merge`, which takes `--baseline` too"));
    }
    Ok(())
}

/// Returns the gates that one value of `--max-regression` stands for.
fn gates_from_flag(flag: &str, baseline: &Baseline, manifest: &Manifest) -> Result<Vec<Gate>> {
    let location = format!("--max-regression {}", escape_for_terminal(flag));
    let (metrics, allowance) = match flag.split_once('=') {
        Some((metric, allowance)) => (vec![metric.into()], allowance),
        None => (default_metric_names(baseline), flag),
    };
    let allowance = Percent::parse(allowance).ok_or_else(|| {
        Error::input(format!("{location}: this is no allowance")).fix("write one such as `5%` or `ttft_ms.p90=10%`")
    })?;

    let replies = manifest.variants.first().map(|variant| ReplyKind::of(variant.target.api));
    let mut gates = Vec::new();
    for metric in metrics {
        let gate = Gate { metric, max_regression: Some(allowance.clone()), ..Gate::default() };
        let lacks_slo = manifest.slo.is_none() && manifest.class_slos.is_empty();
        let context = GateContext { replies, lacks_slo, ..GateContext::default() };
        if let Some(problem) = gate.check("", context).into_iter().next() {
            return Err(problem.into_error().at(location));
        }
        if let Some(key) = manifest.variants.iter().find_map(|variant| gate.missing_cost_key(variant.cost)) {
            let error = Error::input(format!("{location}: the run had no `{key}`"));
            return Err(error.fix("run it again with a `cost`, or compare `output_tokens_per_s`"));
        }
        gates.push(gate);
    }
    Ok(gates)
}

fn default_metric_names(baseline: &Baseline) -> Vec<String> {
    let is_measured = |metric: &Metric| baseline.summary.cases.iter().any(|case| case.pooled.value(*metric).is_some());
    DEFAULT_METRICS.into_iter().filter(is_measured).map(|metric| metric.to_string()).collect()
}
