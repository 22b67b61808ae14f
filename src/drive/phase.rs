//! The values that describe one phase of a case: which it is, how much it sends, and which part this machine sends.

use std::time::Duration;

use crate::record::Phase;

/// Identifies a phase within its case.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PhaseId {
    pub repeat: u32,
    pub phase: Phase,
}

/// How much all shards together send in one phase.
#[derive(Clone, Default)]
pub(crate) struct PhaseLimits {
    pub entries: usize,
    /// No request falls due after this long. The requests that are in flight then are waited for.
    pub duration: Option<Duration>,
    /// The time of each entry in its trace. It is empty if the entries have no times.
    pub timestamps_ms: Vec<f64>,
}

/// The part of a load that one machine sends. The shards take the arrivals in turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShardShare {
    pub index: usize,
    pub count: usize,
}

impl ShardShare {
    /// The share of a run on one machine.
    pub const WHOLE: Self = Self { index: 0, count: 1 };
}
