//! The format of `run.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    case::CasePlan,
    metadata::{Environment, PopulationSummary, ShardSummary, VariantSummary},
    tags::Tags,
};
use crate::spec::{ClassSlos, Gate, Search, Slo};

/// The version of a results folder and of everything in it.
pub(crate) const FORMAT: u32 = 1;

/// What a run's records cannot say. It is written before the first request, and kept up to date.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Manifest {
    /// The version of the results folder's format.
    pub format: u32,
    /// The run's name.
    pub name: String,
    /// The labels from `--tag`.
    #[serde(default)]
    pub tags: Tags,
    /// The number of records, once the run has come to its end. Null if it never did.
    pub records: Option<u64>,
    /// What was sent.
    pub population: PopulationSummary,
    /// The digest of the seed and of each variant's `request` and `timeouts`, on which shards must agree.
    pub settings_sha256: String,
    /// What it was sent to. A run without variants has one, without a name.
    pub variants: Vec<VariantSummary>,
    /// Where it was sent from.
    pub environment: Environment,
    /// How the load was split among machines, if it was.
    pub shard: Option<ShardSummary>,
    /// Each case of each variant. A search adds them as it goes.
    pub cases: Vec<CasePlan>,
    /// The spec's `load.search`.
    pub search: Option<Search>,
    /// The spec's `slo`.
    pub slo: Option<Slo>,
    /// The `slo` of each class that has its own. Left out if none has.
    #[serde(default, skip_serializing_if = "ClassSlos::is_empty")]
    pub class_slos: ClassSlos,
    /// The spec's `gates`.
    pub gates: Vec<Gate>,
    /// The spec's `allow_inconclusive`.
    pub allow_inconclusive: bool,
    /// Whether `baseline.json` belongs to the folder.
    pub has_baseline: bool,
    /// Whether it ran with `--as-baseline`. Left out if not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_baseline: bool,
    /// The spec file's gates, if `--set` removed them all to make a baseline. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed_gates: Vec<Gate>,
}

impl Manifest {
    /// Returns whether later runs are meant to be compared with this one. A run without gates has no other use for repeats.
    pub fn is_made_as_baseline(&self) -> bool {
        self.as_baseline || self.gates.is_empty()
    }

    /// Returns the gates that apply to this run, and those that it is a baseline for.
    pub fn all_gates(&self) -> impl Iterator<Item = &Gate> {
        self.gates.iter().chain(&self.removed_gates)
    }

    /// Returns whether the run came to its end, and was neither interrupted nor killed.
    pub fn is_complete(&self) -> bool {
        self.records.is_some()
    }
}
