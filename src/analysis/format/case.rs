//! The stored description of one case: its load, its figures, and the issues that limit their validity.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    breakdowns::Breakdowns, figures::Figures, finding::Finding, ramp::RampFigures, saturation::Saturation,
    server::ServerFigures,
};
use crate::{
    case_key::{CaseKey, Point},
    request::FailureKind,
    spec::{Pace, RepeatRange, Selector},
};

/// A case in which more than this share of the requests failed cannot serve as a reference.
const MAX_REFERENCE_ERROR_RATE: f64 = 0.05;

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
    /// Why `load.stop_when_saturated` skipped the higher loads after this case. Left out if it did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saturation: Option<Saturation>,
    /// What went wrong around its requests.
    #[serde(rename = "doubts")]
    pub validity_issues: Vec<ValidityIssue>,
}

/// The figures of one case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CaseSummary {
    /// Such as `c16` or `r2.5`.
    pub name: String,
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The point of the sweep. Left out in a run without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub point: Option<Point>,
    /// The load that was asked for.
    pub load: CaseLoad,
    #[serde(flatten)]
    pub pooled: Figures,
    /// The same for each repeat, in order. Empty if there is only one.
    pub repeats: Vec<Figures>,
    /// The figures by each property of the requests, such as `url` or `turn`, that has more than one value.
    #[serde(default)]
    pub breakdowns: Breakdowns,
    /// The figures that the gates with a `where` are judged on. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub selections: Vec<SelectionSummary>,
    /// The number of failed requests, by the set of selectors that match them.
    #[serde(skip)]
    pub selected_failures: BTreeMap<Vec<Selector>, u64>,
    /// The upper bound on `good_ratio`, which counts undecided requests and those that the client's lag may have delayed.
    #[serde(skip)]
    pub highest_good_ratio: Option<f64>,
    /// Where a ramp broke the SLO. Left out for any other load, and without an SLO.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ramp: Option<RampFigures>,
    /// Why `load.stop_when_saturated` skipped the higher loads after this case. Left out if it did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saturation: Option<Saturation>,
    /// Requests that went out on a new connection, as the server closed an idle one without reading them.
    pub reconnects: u64,
    /// The failures, by kind.
    pub errors: Vec<ErrorGroup>,
    /// How hard the client worked. Null for the embedded target.
    pub client: Option<ClientLoad>,
    /// What the server published about itself during the measured requests. Null if it published nothing.
    #[serde(default)]
    pub server: Option<ServerFigures>,
    /// What the figures show about the causes of slowness.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// Why some of its gates cannot be decided. The warnings say the same.
    #[serde(rename = "doubts")]
    pub validity_issues: Vec<ValidityIssue>,
    /// What a reader should know before trusting the figures.
    pub warnings: Vec<String>,
}

/// The requests of a case that a gate's `where` selects.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SelectionSummary {
    /// What selects them.
    #[serde(rename = "where")]
    pub selector: Selector,
    #[serde(flatten)]
    pub pooled: Figures,
    /// The same for each repeat, in order. Empty if there is only one.
    pub repeats: Vec<Figures>,
    /// The same bound as a case's `highest_good_ratio`.
    #[serde(skip)]
    pub highest_good_ratio: Option<f64>,
    /// The doubts that these requests alone give rise to. Those of the case concern them too.
    #[serde(rename = "doubts")]
    pub validity_issues: Vec<ValidityIssue>,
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
    /// Some replies were not streamed. It concerns gates on TTFT, TPOT and ITL.
    Streaming,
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
    /// The server's profiler was running. It concerns every gate on speed.
    Profiled,
    /// The server stopped answering during a search, or a launched server ended. It concerns all gates.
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
    /// The limits within which the gates chose that number. Left out if it was fixed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat_range: Option<RepeatRange>,
    /// Whether replies were asked for as streams.
    pub stream: bool,
    /// Whether outputs were held to a grammar, which ends them when it is complete.
    pub grammar: bool,
    /// Whether `concurrency`, `rate`, `requests` and `warmup` count sessions. Left out if they count requests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_sessions: bool,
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

impl CaseLoad {
    /// Returns the most repeats that the case could have had.
    pub fn max_repeats(&self) -> u32 {
        self.repeat_range.map_or(self.repeats, |range| range.max)
    }

    /// Returns what the load counts, in the plural.
    pub fn unit(&self) -> &'static str {
        if self.counts_sessions { "sessions" } else { "requests" }
    }
}

impl ClientLoad {
    /// A longer delay of the client is a stall. Shorter ones are an operating system's ordinary scheduling.
    pub const STALL_MS: f64 = 25.0;
}

impl CasePlan {
    /// Returns the plan of a case that has not run yet.
    pub fn new(key: CaseKey, load: CaseLoad) -> Self {
        Self {
            name: key.name.into(),
            variant: key.variant.map(String::from),
            load,
            client: None,
            saturation: None,
            validity_issues: Vec::new(),
        }
    }

    pub fn key(&self) -> CaseKey<'_> {
        CaseKey::new(&self.name, self.variant.as_deref())
    }

    /// Adds an issue, unless the case has the same one already.
    pub fn add_issue(&mut self, issue: ValidityIssue) {
        if !self.validity_issues.contains(&issue) {
            self.validity_issues.push(issue);
        }
    }
}

impl CaseSummary {
    pub fn key(&self) -> CaseKey<'_> {
        CaseKey::new(&self.name, self.variant.as_deref()).at_point(self.point.as_ref())
    }

    /// Adds an issue, and a warning with the same text.
    pub fn add_issue(&mut self, issue: ValidityIssue) {
        self.warnings.push(issue.reason.clone());
        self.validity_issues.push(issue);
    }

    pub fn has_issue(&self, scope: IssueScope) -> bool {
        self.validity_issues.iter().any(|issue| issue.scope == scope)
    }

    /// Returns whether so many requests failed that another run cannot be compared with the figures of the rest.
    pub fn has_many_failures(&self) -> bool {
        self.pooled.metrics.error_rate.is_some_and(|rate| rate > MAX_REFERENCE_ERROR_RATE)
    }

    /// Returns whether later runs can be compared with this case.
    pub fn is_fit_for_baseline(&self) -> bool {
        // Replies that arrived in one piece still have a valid latency.
        let is_harmless = |issue: &ValidityIssue| matches!(issue.scope, IssueScope::Gaps | IssueScope::Slo);
        !self.has_many_failures() && self.validity_issues.iter().all(is_harmless)
    }

    /// Returns the selected requests as a case of their own, or `None` if the case's target has no such requests.
    pub fn select(&self, selector: &Selector) -> Option<Self> {
        let selection = self.selections.iter().find(|selection| selection.selector == *selector)?;
        Some(self.narrowed_to(selection))
    }

    /// Returns a selection as a case of its own, so that it is checked and judged by the same code.
    pub fn narrowed_to(&self, selection: &SelectionSummary) -> Self {
        let mut pooled = selection.pooled.clone();
        // The load of the whole case bounds how many of these requests a lagging client can have delayed.
        pooled.metrics.peak_concurrency = self.pooled.metrics.peak_concurrency;
        pooled.metrics.offered_requests_per_s = self.pooled.metrics.offered_requests_per_s;
        Self {
            name: self.name.clone(),
            variant: self.variant.clone(),
            point: self.point.clone(),
            load: self.load,
            server: None,
            findings: Vec::new(),
            pooled,
            repeats: selection.repeats.clone(),
            breakdowns: Breakdowns::new(),
            selections: Vec::new(),
            selected_failures: BTreeMap::new(),
            highest_good_ratio: selection.highest_good_ratio,
            ramp: None,
            saturation: None,
            reconnects: 0,
            errors: Vec::new(),
            client: self.client,
            validity_issues: selection.validity_issues.iter().chain(&self.validity_issues).cloned().collect(),
            warnings: Vec::new(),
        }
    }

    /// Returns the figures of each repeat. With a single repeat, those are the pooled figures.
    pub fn each_repeat(&self) -> &[Figures] {
        if self.repeats.is_empty() { std::slice::from_ref(&self.pooled) } else { &self.repeats }
    }
}

impl ValidityIssue {
    pub fn new(scope: IssueScope, reason: impl Into<String>) -> Self {
        Self { scope, reason: reason.into() }
    }
}
