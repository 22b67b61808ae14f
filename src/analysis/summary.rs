//! The format of `summary.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CacheSummary, Comparison, Environment, Figures, GateResult, PopulationSummary, SearchResult, ShardSummary,
    TargetSummary, VariantSummary,
};
use crate::{
    request::FailureKind,
    spec::{Pace, Slo},
};

/// The results of one run. What was not measured is null, never zero.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab summary")]
pub(crate) struct Summary {
    /// The version of this format.
    pub format: u32,
    /// The run's name.
    pub name: String,
    /// How the run ended.
    pub verdict: Verdict,
    /// Whether later runs can be held to this one: it is whole, few requests failed, and no doubt concerns a case's latency.
    #[serde(default)]
    pub fit_for_baseline: bool,
    /// What was sent.
    pub population: PopulationSummary,
    /// What it was sent to: with variants, the first.
    pub target: TargetSummary,
    /// What was done about its prefix cache.
    pub cache: CacheSummary,
    /// Each variant. Empty in a run without variants.
    pub variants: Vec<VariantSummary>,
    /// Where it was sent from: after a merge, the first machine.
    pub environment: Environment,
    /// How the load was split among machines, if it was.
    pub shard: Option<ShardSummary>,
    /// What made a request good.
    pub slo: Option<Slo>,
    /// The folder of the run that this one was compared with.
    pub baseline: Option<String>,
    /// The figures of each case, pooled over its repeats.
    pub cases: Vec<CaseSummary>,
    /// Each gate on each case that it applies to.
    pub gates: Vec<GateResult>,
    /// Whether inconclusive gates let the run pass.
    pub allow_inconclusive: bool,
    /// The main metrics of each case beside those of its reference: the baseline, else the first variant.
    pub comparisons: Vec<Comparison>,
    /// What `load.search` found, for each variant.
    pub search: Vec<SearchResult>,
    /// What a reader should know about the whole run. Each case has its own too.
    pub warnings: Vec<String>,
}

/// How a run, or one gate, ended. Where several apply, the last of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every gate passed.
    Pass,
    /// A gate could not be decided.
    Inconclusive,
    /// A gate failed.
    Fail,
    /// The run was stopped before its end.
    Interrupted,
}

/// The figures of one case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CaseSummary {
    /// Such as `c16` or `r2.5`.
    pub name: String,
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The load that was asked for.
    pub load: CaseLoad,
    #[serde(flatten)]
    pub pooled: Figures,
    /// The same for each repeat, in order. Empty if there is only one.
    pub repeats: Vec<Figures>,
    /// The highest that `good_ratio` can be, with the undecided requests and those that the client's lag may have spoilt.
    #[serde(skip)]
    pub highest_good_ratio: Option<f64>,
    /// Requests that went out on a new connection, as the server closed an idle one without reading them.
    pub reconnects: u64,
    /// The failures, by kind.
    pub errors: Vec<ErrorGroup>,
    /// How hard the client worked. Null for the embedded target.
    pub client: Option<ClientLoad>,
    /// Why some of its gates cannot be decided. The warnings say the same.
    pub doubts: Vec<ValidityIssue>,
    /// What a reader should know before trusting the figures.
    pub warnings: Vec<String>,
}

/// How hard the client worked during a case's measured requests.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ClientLoad {
    /// How long it was watched.
    pub seconds: f64,
    /// The share of its cores that it used. Null where the platform does not say.
    pub cpu_share: Option<f64>,
    /// Its longest delay in getting to work that was due.
    pub max_lag_ms: f64,
    /// The sum of those delays that were over 25 ms.
    pub stalled_ms: f64,
}

/// A reason why gates cannot be decided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Doubt")]
pub(crate) struct ValidityIssue {
    /// The gates that it concerns.
    pub scope: IssueScope,
    /// The cause and its fix.
    pub reason: String,
}

/// Which gates a doubt concerns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Scope")]
pub(crate) enum IssueScope {
    /// Replies arrived all at once. It concerns gates on TPOT and ITL.
    Gaps,
    /// The client lagged. It concerns gates on the SLO, and on any time but the send delay.
    Latencies,
    /// Prompts or outputs were shorter than asked. It concerns every gate on speed.
    Work,
    /// The target got less load than was asked for. It concerns every gate but those on the load itself.
    Load,
    /// A cache was warm. It concerns every gate on speed.
    Cache,
    /// The server's output counts do not match its text. It concerns every gate on speed or on output lengths.
    TokenCounts,
    /// Too many replies gave no time to hold to the SLO. It concerns the gates on the SLO.
    Slo,
    /// Other processes took the embedded engine's cores. It concerns every gate on speed.
    Machine,
    /// The server stopped answering during a search. It concerns all gates.
    ServerLost,
    /// All.
    All,
}

/// The load that a case asked for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CaseLoad {
    #[serde(flatten)]
    pub pace: Pace,
    /// Measured requests a repeat. Null if a duration or a whole file decided.
    pub requests: Option<u64>,
    /// How long it was to send requests for.
    pub duration_s: Option<f64>,
    /// Warm-up requests a repeat.
    pub warmup: u64,
    /// The number of repeats.
    pub repeats: u32,
    /// Whether replies were asked for as streams.
    pub stream: bool,
    /// Whether outputs were held to a grammar, which ends them when it is complete.
    pub grammar: bool,
}

/// The failures of one kind.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ErrorGroup {
    /// Their class.
    pub kind: FailureKind,
    /// How many there were.
    pub count: u64,
    /// The message of the first.
    pub message: String,
}

/// Such as `c16`, or `c16/int8` with a variant.
pub(crate) fn label(case: &str, variant: Option<&str>) -> String {
    variant.map_or_else(|| case.into(), |variant| format!("{case}/{variant}"))
}

impl CaseSummary {
    pub fn label(&self) -> String {
        label(&self.name, self.variant.as_deref())
    }

    /// Adds a doubt, and the warning that says the same.
    pub(super) fn add_doubt(&mut self, scope: IssueScope, reason: String) {
        self.warnings.push(reason.clone());
        self.doubts.push(ValidityIssue { scope, reason });
    }

    /// Whether so many requests failed that the figures of the rest are no standard for another run.
    pub(super) fn has_many_failures(&self) -> bool {
        20 * self.pooled.requests.failed > self.pooled.requests.attempted
    }

    /// Whether another run can be held to this case. Replies that came in one piece still have a sound latency.
    pub(super) fn is_sound(&self) -> bool {
        !self.has_many_failures()
            && self.doubts.iter().all(|doubt| matches!(doubt.scope, IssueScope::Gaps | IssueScope::Slo))
    }

    /// The figures of each repeat.
    pub fn each_repeat(&self) -> &[Figures] {
        if self.repeats.is_empty() { std::slice::from_ref(&self.pooled) } else { &self.repeats }
    }
}

impl Summary {
    /// The target that a case was sent to, and what was done about its cache.
    pub fn variant_of(&self, case: &CaseSummary) -> (&TargetSummary, &CacheSummary) {
        let variant = self.variants.iter().find(|variant| variant.name == case.variant);
        variant.map_or((&self.target, &self.cache), |variant| (&variant.target, &variant.cache))
    }

    /// Whether the run passed only because nothing was asked of it.
    pub fn has_no_gates(&self) -> bool {
        self.verdict == Verdict::Pass && self.gates.is_empty() && self.search.is_empty() && !self.is_partial()
    }

    /// Whether this is one machine's share of the load.
    pub fn is_partial(&self) -> bool {
        self.shard.as_ref().is_some_and(ShardSummary::is_partial)
    }

    /// The run's warnings, and then those of its cases. One that several cases have is given once.
    pub fn all_warnings(&self) -> Vec<String> {
        let mut groups: Vec<(&String, Vec<String>)> = Vec::new();
        for (case, warning) in self.cases.iter().flat_map(|case| case.warnings.iter().map(move |one| (case, one))) {
            match groups.iter_mut().find(|(text, _)| *text == warning) {
                Some((_, labels)) => labels.push(case.label()),
                None => groups.push((warning, vec![case.label()])),
            }
        }
        let grouped = groups.into_iter().map(|(warning, labels)| format!("{}: {warning}", labels.join(", ")));
        self.warnings.iter().cloned().chain(grouped).collect()
    }
}
