//! The options of a run that are not part of its spec, and the checks that they fit the spec.

use std::{path::PathBuf, time::SystemTime};

use super::{shard::Shard, timetable::to_instant};
use crate::{
    analysis::{Baseline, Tags},
    error::{Error, Result},
    interrupt::Interrupt,
    machine,
    results::{self, JudgedRun, ResultsFolder},
    spec::{Case, Spec, Variant},
};

/// A run needs this many file descriptors beside those of its connections.
const OTHER_DESCRIPTORS: u64 = 32;

/// How to run a spec.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// The results folder, in which `{shard}` stands for a shard's index. Default: `results/<name>-<time>`.
    pub out: Option<PathBuf>,
    /// The results folder that `max_regression` and `output_match` compare with, or a folder of such runs.
    pub baseline: Option<PathBuf>,
    /// More such folders, which make one baseline together with `baseline`.
    pub more_baselines: Vec<PathBuf>,
    /// Makes the run a baseline for later ones. Adaptive repeats go on until it is precise enough for its gates, and it
    /// needs no baseline itself.
    pub as_baseline: bool,
    /// Sends one machine's share of the load. It needs `start_at`.
    pub shard: Option<Shard>,
    /// When the first request is due. Default: as soon as all is ready.
    pub start_at: Option<SystemTime>,
    /// Lets the spec's `target.launch` run its command. Set it only for a spec that you trust.
    pub allow_launch: bool,
    /// Labels the run, as with its commit. The results keep them without any secret.
    pub tags: Tags,
    /// Keeps the text of each measured reply in `outputs.jsonl`.
    pub save_outputs: bool,
    /// Ends the run early.
    pub interrupt: Interrupt,
}

impl RunOptions {
    /// Refuses options that do not fit each other or the spec.
    pub(super) fn check(&self, spec: &Spec) -> Result<()> {
        let settings = spec.settings();
        if let Some(start_at) = self.start_at {
            to_instant(start_at)?;
        }
        if self.has_baseline() && self.shard.is_some() {
            return Err(Error::input("a shard has only a part of the records to compare with `--baseline`")
                .fix("give `--baseline` to `inferlab merge`"));
        }
        if self.has_baseline() && settings.load.search.is_some() {
            return Err(Error::input("a search chooses its own loads, so it has no like cases in `--baseline`")
                .fix("remove `--baseline`, or use `load.rate`"));
        }
        if self.save_outputs && !settings.target.generates_text() {
            return Err(Error::input("embeddings and rerank generate no text to save").fix("remove `--save-outputs`"));
        }
        if self.as_baseline && settings.load.search.is_some() {
            return Err(Error::input("a search chooses its own loads, so it cannot be a baseline")
                .fix("remove `--as-baseline`, or use `load.rate`"));
        }
        if let Some(shard) = &self.shard {
            shard.check(spec)?;
        }
        // One of several shards gets its baseline later, from `inferlab merge`.
        if !self.has_baseline() && !self.as_baseline && self.shard_count() == 1 {
            let variants: Vec<_> = spec.variants.iter().map(Variant::selectable_values).collect();
            results::require_reference(&settings.gates, &variants)?;
        }
        Ok(())
    }

    pub(super) fn has_baseline(&self) -> bool {
        self.baseline.is_some() || !self.more_baselines.is_empty()
    }

    /// Reads the baseline of a spec whose population is not made yet.
    pub(super) fn read_baseline(&self, spec: &Spec) -> Result<Option<Baseline>> {
        self.read_baseline_for(JudgedRun { name: Some(spec.settings().name()), ..JudgedRun::default() })
    }

    pub(super) fn read_baseline_for(&self, judged: JudgedRun) -> Result<Option<Baseline>> {
        let paths: Vec<PathBuf> = self.baseline.iter().chain(&self.more_baselines).cloned().collect();
        self.has_baseline().then(|| results::open_baseline(&paths, judged)).transpose()
    }

    fn shard_count(&self) -> u32 {
        self.shard.as_ref().map_or(1, |shard| shard.count)
    }

    /// Returns `out`, with the shard's index in place of `{shard}`.
    pub(super) fn output_path(&self) -> Option<PathBuf> {
        let path = self.out.as_deref()?;
        Some(match (&self.shard, path.to_str()) {
            (Some(shard), Some(text)) => text.replace("{shard}", &shard.index.to_string()).into(),
            _ => path.into(),
        })
    }

    pub(super) fn create_folder(&self, run_name: &str) -> Result<ResultsFolder> {
        if let Some(path) = self.output_path() {
            return ResultsFolder::create(&path);
        }
        let suffix = self.shard.as_ref().map_or(String::new(), |shard| format!("-shard{}", shard.index));
        ResultsFolder::create_named(run_name, &suffix)
    }

    /// Raises the limit on open files, and refuses a load that needs more. Each HTTP stream is a connection, and
    /// running out of descriptors would look like a failing server.
    pub(super) fn check_file_limit(&self, spec: &Spec) -> Result<()> {
        let mut targets = spec.variants.iter().map(|variant| &variant.settings.target);
        if !targets.any(|target| target.http_endpoint().is_some()) {
            return Ok(());
        }
        let streams = spec.settings().load.cases().iter().filter_map(max_streams).max().unwrap_or(0);
        let needed = streams.div_ceil(self.shard_count().into()) + OTHER_DESCRIPTORS;
        if let Some(limit) = machine::raise_file_limit()
            && limit < needed
        {
            let cause =
                format!("this load needs {needed} open files, and the descriptor limit cannot be raised above {limit}");
            return Err(Error::unavailable(cause).fix(format!(
                "run `ulimit -Hn {needed}` as root or raise the container's nofile limit, or lower the concurrency"
            )));
        }
        Ok(())
    }
}

/// Returns the most requests that a case can have in flight, or `None` for an open loop without a limit.
fn max_streams(case: &Case) -> Option<u64> {
    let concurrency = case.pace.max_in_flight()? as usize;
    let longest_phase = case.requests.map_or(usize::MAX, |count| count.max(case.warmup));
    Some(concurrency.min(longest_phase) as u64)
}
