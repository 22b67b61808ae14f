//! One saved run against another.

use std::path::{Path, PathBuf};

use super::{Results, ResultsFolder, SavedRun, open_baseline};
use crate::{
    analysis::ShardSummary,
    error::{Error, Result},
    metric::{Metric, Plain, Series, Statistic},
    progress::Progress,
    spec::{Gate, Percent, Surroundings},
    text::printable,
};

/// What an allowance without a metric applies to, where both runs measured it.
const USUAL: [Metric; 4] = [
    Metric::Plain(Plain::OutputTokensPerSecond),
    Metric::Of(Series::Ttft, Statistic::P50),
    Metric::Of(Series::Tpot, Statistic::P50),
    Metric::Of(Series::Latency, Statistic::P50),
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

/// Judges the run in `new` by its own gates, with the one in `base` as its baseline. It changes neither folder.
pub fn compare(base: &Path, new: &Path, options: &CompareOptions, progress: &dyn Progress) -> Result<Results> {
    options.out.as_deref().map(ResultsFolder::check).transpose()?;
    let (baseline, mut saved) = (open_baseline(base)?, SavedRun::open(new)?);
    if saved.manifest.search.is_some() {
        return Err(Error::input(format!("{} is a search, which chooses its own rates", new.display()))
            .fix("read each search's highest passing rate, or compare runs with a `load.rate`"));
    }
    if saved.manifest.shard.as_ref().is_some_and(ShardSummary::is_partial) {
        return Err(Error::input(format!("{} is a single shard", new.display()))
            .fix("join it to the others with `inferlab merge`, which takes `--baseline` too"));
    }
    let is_measured =
        |metric: &&Metric| baseline.summary.cases.iter().any(|case| case.pooled.value(**metric).is_some());
    for flag in &options.max_regression {
        let place = format!("--max-regression {}", printable(flag));
        let (metrics, allowance) = match flag.split_once('=') {
            Some((metric, allowance)) => (vec![metric.into()], allowance),
            None => (USUAL.iter().filter(is_measured).map(Metric::to_string).collect(), flag.as_str()),
        };
        let allowance = Percent::parse(allowance).ok_or_else(|| {
            Error::input(format!("{place}: this is no allowance")).fix("write one such as `5%` or `ttft_ms.p90=10%`")
        })?;
        for metric in metrics {
            let gate = Gate { metric, max_regression: Some(allowance.clone()), ..Gate::default() };
            let around = Surroundings { lacks_slo: saved.manifest.slo.is_none(), ..Surroundings::default() };
            if let Some(problem) = gate.check("", around).into_iter().next() {
                return Err(problem.into_error().at(place));
            }
            saved.manifest.gates.push(gate);
        }
    }
    saved.baseline = Some(baseline);
    let mut results = saved.conclude(progress)?;
    if let Some(out) = &options.out {
        results.folder = ResultsFolder::create(out)?;
        results.save()?;
    }
    Ok(results)
}
