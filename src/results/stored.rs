//! Opens a results folder, whether it holds one run or a sweep.

use std::path::Path;

use super::{
    run_results::Results,
    saved_run::{SavedRun, is_sweep},
    saved_sweep::SavedSweep,
};
use crate::{
    analysis::{self, Baseline, Manifest},
    assets::resolve_local_path,
    error::Result,
    progress::Progress,
    spec::Gate,
};

/// The contents of a results folder, with its records accumulated.
pub(crate) enum Stored {
    Run(Box<SavedRun>),
    Sweep(Box<SavedSweep>),
}

impl Stored {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_for_gates(path, &[])
    }

    /// Opens a folder, and also accumulates the requests that the gates of another run select.
    fn open_for_gates(path: &Path, other_gates: &[Gate]) -> Result<Self> {
        if is_sweep(path) {
            Ok(Self::Sweep(SavedSweep::open(path, other_gates)?.into()))
        } else {
            Ok(Self::Run(SavedRun::open_for_gates(path, other_gates)?.into()))
        }
    }

    /// Returns the manifest of the run, or of each point that has started.
    pub(super) fn manifests(&mut self) -> Vec<&mut Manifest> {
        match self {
            Self::Run(run) => vec![&mut run.manifest],
            Self::Sweep(sweep) => sweep.points.iter_mut().map(|point| &mut point.run.manifest).collect(),
        }
    }

    pub(super) fn set_baseline(&mut self, baseline: Baseline) {
        match self {
            Self::Run(run) => run.baseline = Some(baseline),
            Self::Sweep(sweep) => sweep.baseline = Some(baseline),
        }
    }

    /// Summarizes and judges the contents, and shows their warnings.
    pub fn into_results(self, progress: &dyn Progress) -> Result<Results> {
        match self {
            Self::Run(run) => run.into_results(progress),
            Self::Sweep(sweep) => sweep.into_results(progress),
        }
    }

    /// The contents are summarized with their own baseline, so that they keep any issue about a cache which that warmed.
    fn into_baseline(self, folder_name: String) -> Result<Baseline> {
        match self {
            Self::Run(run) => {
                let summary = analysis::summarize_run(&run.manifest, &run.stats, run.baseline.as_ref());
                Ok(Baseline::new(folder_name, summary, &run.stats))
            }
            Self::Sweep(sweep) => {
                let stats = sweep.points.iter().flat_map(|point| &point.run.stats);
                Ok(Baseline::new(folder_name, sweep.summarize()?, stats))
            }
        }
    }
}

/// Reads the run or the sweep in a folder, for use as the baseline of another whose stored gates are `gates`.
pub(super) fn open_as_baseline(path: &Path, gates: &[Gate]) -> Result<Baseline> {
    let folder_name = resolve_local_path(path, Path::new(".")).display().to_string();
    Stored::open_for_gates(path, gates)?.into_baseline(folder_name)
}
