//! Keeps the baseline of a sweep in its results folder, with the figures that the gates of its points select.

use std::path::PathBuf;

use crate::{
    analysis::Baseline,
    case_key::Point,
    error::Result,
    results::{JudgedRun, SweepFolder, folder::BASELINE, open_baseline},
    spec::Gate,
};

pub(super) struct SweepBaseline {
    baseline: Baseline,
    /// The stored baseline has figures for the requests that these gates select.
    gates: Vec<Gate>,
}

impl SweepBaseline {
    /// Writes the baseline of a new sweep.
    pub fn store(baseline: Baseline, folder: &mut SweepFolder) -> Result<Self> {
        folder.folder.write_json(BASELINE, &baseline)?;
        folder.manifest.has_baseline = true;
        Ok(Self { baseline, gates: Vec::new() })
    }

    /// Reads the baseline that a sweep started with, if it has one.
    pub fn reopen(folder: &SweepFolder) -> Result<Option<Self>> {
        if !folder.manifest.has_baseline {
            return Ok(None);
        }
        let runs = folder.manifest.points.iter().filter_map(|entry| entry.run.as_ref());
        let gates = runs.flat_map(|run| run.gates.clone()).collect();
        Ok(Some(Self { baseline: folder.folder.read_json(BASELINE)?, gates }))
    }

    /// Returns the folders that the baseline's runs were read from.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.baseline.folders().into_iter().map(PathBuf::from).collect()
    }

    pub fn at_point(&self, point: &Point) -> Baseline {
        self.baseline.at_point(point)
    }

    /// Reads the baseline's records again if one of a point's stored gates selects requests that no earlier one did.
    pub fn add_gates(&mut self, mut gates: Vec<Gate>, folder: &SweepFolder) -> Result<()> {
        let is_known = |gate: &Gate| self.gates.iter().any(|known| known.request_selector() == gate.request_selector());
        gates.retain(|gate| gate.request_selector().is_some() && !is_known(gate));
        if gates.is_empty() {
            return Ok(());
        }
        gates.extend_from_slice(&self.gates);
        let mut baseline = open_baseline(&self.paths(), JudgedRun { gates: &gates, ..JudgedRun::default() })?;
        baseline.passed_over.extend_from_slice(&self.baseline.passed_over);
        folder.folder.write_json(BASELINE, &baseline)?;
        *self = Self { baseline, gates };
        Ok(())
    }
}
