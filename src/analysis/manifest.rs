//! The format of `run.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CaseLoad, ClientLoad, Environment, PopulationSummary, ShardSummary, ValidityIssue, VariantSummary};
use crate::spec::{Gate, Search, Slo};

/// The version of a results folder and of everything in it.
pub(crate) const FORMAT: u32 = 1;

/// What a run's records cannot say. It is written before the first request, and kept up to date.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab run")]
pub(crate) struct Manifest {
    /// The version of the results folder's format.
    pub format: u32,
    /// The run's name.
    pub name: String,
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
    /// The spec's `gates`.
    pub gates: Vec<Gate>,
    /// The spec's `allow_inconclusive`.
    pub allow_inconclusive: bool,
    /// Whether `baseline.json` belongs to the folder.
    pub has_baseline: bool,
}

/// One case of one variant.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CasePlan {
    /// Such as `c16` or `r2.5`.
    pub name: String,
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The load that was asked for.
    pub load: CaseLoad,
    /// How hard the client worked. Null for the embedded target.
    pub client: Option<ClientLoad>,
    /// What went wrong around its requests.
    pub doubts: Vec<ValidityIssue>,
}

impl CasePlan {
    pub fn new(name: &str, variant: Option<&str>, load: CaseLoad) -> Self {
        Self { name: name.into(), variant: variant.map(String::from), load, client: None, doubts: Vec::new() }
    }

    pub fn doubt(&mut self, doubt: Option<ValidityIssue>) {
        self.doubts.extend(doubt.filter(|doubt| !self.doubts.contains(doubt)));
    }
}
