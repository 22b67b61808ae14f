//! What one phase returns. Outcomes are merged into that of their round, and then into that of their case.

use crate::{
    analysis::{CaseLoad, CaseStats, StatsOptions, ValidityIssue},
    contention::Contention,
    drive::ClientLagMonitor,
    record::{Outcome, Phase, Record},
    request::Failure,
};

pub(super) struct PhaseOutcome {
    pub stats: CaseStats,
    /// Unlike `stats`, this counts requests that were not measured too.
    pub successful_requests: u64,
    pub validity_issues: Vec<ValidityIssue>,
    pub client_lag: ClientLagMonitor,
    /// The CPU time that the embedded engine lost to other processes.
    pub contention: Contention,
    /// The reply to the latest probe, which is a request that tests whether the server has recovered from an overload.
    pub probe_reply: Option<ProbeReply>,
}

pub(super) enum ProbeReply {
    /// The latency counts from when the probe was due, so it includes the wait for a connection.
    Answered {
        latency_ns: u64,
    },
    Failed(Failure),
}

impl PhaseOutcome {
    /// Returns the outcome of a phase that sent nothing.
    pub fn empty(load: CaseLoad, options: StatsOptions) -> Self {
        Self {
            stats: CaseStats::new(load, options),
            successful_requests: 0,
            validity_issues: Vec::new(),
            client_lag: ClientLagMonitor::default(),
            contention: Contention::default(),
            probe_reply: None,
        }
    }

    pub fn add_record(&mut self, record: &Record) {
        self.stats.add(record);
        self.successful_requests += u64::from(record.outcome == Outcome::Ok);
        if record.phase == Phase::Probe {
            self.probe_reply = Some(match &record.error {
                Some(failure) => ProbeReply::Failed(failure.clone()),
                None => ProbeReply::Answered { latency_ns: record.done_ns.saturating_sub(record.due_ns) },
            });
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.stats.merge(later.stats);
        self.successful_requests += later.successful_requests;
        self.validity_issues.extend(later.validity_issues);
        self.client_lag.merge(&later.client_lag);
        self.contention.merge(&later.contention);
        self.probe_reply = later.probe_reply.or(self.probe_reply.take());
    }
}
