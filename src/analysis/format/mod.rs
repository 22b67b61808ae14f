//! The types that a results folder stores in `run.json` and `summary.json`.
//!
//! Their doc comments are the descriptions in the published JSON Schemas. A new field needs a serde default, so that
//! the folders of earlier releases still open.

mod breakdowns;
mod capacity;
mod case;
mod figures;
mod finding;
mod manifest;
mod metadata;
mod point;
mod ramp;
mod saturation;
mod server;
mod server_change;
mod server_sample;
mod summary;
mod sweep_manifest;
mod tags;
mod verdict;

pub(crate) use self::{
    breakdowns::{Breakdowns, GroupSummary},
    capacity::{BestChoice, Capacity},
    case::{CaseLoad, CasePlan, CaseSummary, ClientLoad, ErrorGroup, IssueScope, SelectionSummary, ValidityIssue},
    figures::{Figures, RequestCounts, SessionFigures},
    finding::{Finding, FindingKind},
    manifest::{FORMAT, Manifest},
    metadata::{
        ApproximateLengths, CacheSummary, Environment, LaunchSummary, PopulationSummary, ReplicaSummary, ShardSummary,
        SliceSummary, TargetSummary, VariantSummary,
    },
    point::PointSummary,
    ramp::{RampFigures, RampPart},
    saturation::Saturation,
    server::{GaugeFigures, ServerFigures, ServerTimeline},
    server_change::ServerChange,
    server_sample::{Counter, Gauge, SampleStage, ServerSample, SourceKind},
    summary::Summary,
    sweep_manifest::{DroppedAttempt, PointManifest, RunFile, SweepManifest},
    verdict::{Comparison, GateResult, SearchResult},
};
pub use self::{tags::Tags, verdict::Verdict};
