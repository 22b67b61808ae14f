//! How to run a spec, and whether that goes with the spec.

use std::{path::PathBuf, time::SystemTime};

use super::Shard;
use crate::{
    analysis::Baseline,
    error::{Error, Result},
    interrupt::Interrupt,
    machine,
    results::{self, ResultsFolder},
    spec::{Case, Spec, TargetSpec},
};

/// The descriptors that a run needs beside its connections.
const OTHER_FILES: u64 = 32;

/// How to run a spec.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// The results folder, in which `{shard}` stands for a shard's index. Default: `results/<name>-<time>`.
    pub out: Option<PathBuf>,
    /// The results folder that `max_regression` and `output_match` compare with.
    pub baseline: Option<PathBuf>,
    /// Sends one machine's share of the load. It needs `start_at`.
    pub shard: Option<Shard>,
    /// When the first request is due. Default: as soon as all is ready.
    pub start_at: Option<SystemTime>,
    /// Ends the run early.
    pub interrupt: Interrupt,
}

impl RunOptions {
    /// Refuses what cannot work, before anything slow is done, and reads the baseline.
    pub(super) fn check(&self, spec: &Spec) -> Result<Option<Baseline>> {
        let settings = spec.settings();
        self.start_at.map(super::shard::instant_of).transpose()?;
        match (&self.shard, &self.baseline) {
            (Some(_), Some(_)) => {
                Err(Error::input("a shard has only a part of the records to compare with `--baseline`")
                    .fix("give `--baseline` to `inferlab merge`"))
            }
            (_, Some(_)) if settings.load.search.is_some() => {
                Err(Error::input("a search chooses its own rates, so it has no like cases in `--baseline`")
                    .fix("remove `--baseline`, or use `load.rate`"))
            }
            (Some(shard), None) if shard.count > 1 => shard.check(spec),
            (shard, baseline) => {
                shard.iter().try_for_each(|shard| shard.check(spec))?;
                results::check_reference(&settings.gates, spec.variants.len(), baseline.is_some())
            }
        }?;
        self.baseline.as_deref().map(results::open_baseline).transpose()
    }

    pub(super) fn out(&self) -> Option<PathBuf> {
        let out = self.out.as_deref()?;
        Some(match (&self.shard, out.to_str()) {
            (Some(shard), Some(text)) => text.replace("{shard}", &shard.index.to_string()).into(),
            _ => out.into(),
        })
    }

    pub(super) fn create_folder(&self, name: &str) -> Result<ResultsFolder> {
        let suffix = self.shard.as_ref().map_or(String::new(), |shard| format!("-shard{}", shard.index));
        self.out().map_or_else(|| ResultsFolder::create_named(name, &suffix), |out| ResultsFolder::create(&out))
    }

    /// Each stream is a connection, and running out of descriptors would look like a failing server.
    pub(super) fn check_file_limit(&self, spec: &Spec) -> Result<()> {
        if !spec
            .variants
            .iter()
            .any(|variant| matches!(variant.spec.target, TargetSpec::Openai(_) | TargetSpec::Tgi(_)))
        {
            return Ok(());
        }
        let streams = |case: Case| {
            let entries = case.requests.map_or(usize::MAX, |count| count.max(case.warmup));
            Some((case.pace.most_in_flight()? as usize).min(entries) as u64)
        };
        let most = spec.settings().load.cases().into_iter().filter_map(streams).max().unwrap_or(0);
        let needed = most.div_ceil(self.shard.as_ref().map_or(1, |shard| shard.count.into())) + OTHER_FILES;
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
}
