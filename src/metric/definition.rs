//! The vocabulary in which a row of the metric table is written.

use crate::record::{Outcome, Record};

/// The direction in which a metric gets worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Higher,
    Lower,
    /// The metric describes the work and not the speed, so any change is for the worse.
    Either,
}

/// A property of a metric that gates, validity checks or reports act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tag {
    /// The metric says how fast the target was.
    Speed,
    /// The metric is a time that every kind of target has, and that its users feel.
    UserLatency,
    /// The metric is work done over time.
    Throughput,
    /// The metric counts tokens a second.
    TokenRate,
    /// The metric is a time between tokens.
    TokenGap,
    /// The metric describes the load that the client applied, and not the target's response to it.
    AppliedLoad,
    /// Only a streamed reply gives the metric.
    NeedsStreaming,
    /// Only an API that generates text gives the metric. A metric that needs streaming does not need this tag too.
    NeedsText,
    /// Only embeddings and rerank give the metric.
    NeedsBatches,
    /// Only whole sessions give the metric.
    NeedsSessions,
    /// The metric is defined by the spec's `slo`.
    NeedsSlo,
    /// The metric is wrong if the server's count of output tokens is wrong.
    NeedsTokenCounts,
    /// The metric gets better just because outputs get shorter.
    FavoursShortOutputs,
    /// The metric is a share of the requests that failed.
    Failures,
    /// Only a whole case has the metric, and a group of its requests does not.
    WholeCase,
}

/// Says which samples a request adds to a series.
#[derive(Clone, Copy)]
pub(crate) enum SampleSource {
    /// A request adds the time between two of its events. If it timed out before the second, it adds its wait so far.
    Interval(IntervalStart, IntervalEnd),
    /// A request adds its time per output token. If it timed out, it adds its time per chunk so far.
    TimePerToken,
    /// A request adds the inverse of what it adds to `TimePerToken`.
    TokensPerSecond,
    /// A request adds each gap between two of its chunks. If it timed out, it also adds its wait for the next chunk.
    ChunkGaps,
    /// A successful request adds this value, if it has one.
    Value(fn(&Record) -> Option<u64>),
    /// A successful request adds this value. Some servers omit a value of zero, so once any request has the value,
    /// those without it count as zero.
    ValueOrZero(fn(&Record) -> Option<u64>),
    /// No request adds a sample by itself. A completed session adds its time.
    SessionTime,
}

/// The event from which a time is measured.
#[derive(Clone, Copy)]
pub(crate) enum IntervalStart {
    Due,
    Sent,
}

/// The event up to which a time is measured.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IntervalEnd {
    FirstToken,
    /// The first text that is not reasoning.
    FirstAnswer,
    LastToken,
}

impl IntervalStart {
    /// Returns when the event happened to a request, if it did.
    pub fn time_ns(self, record: &Record) -> Option<u64> {
        match self {
            Self::Due => Some(record.due_ns),
            Self::Sent => record.sent_ns,
        }
    }
}

impl IntervalEnd {
    /// Returns when the event happened to a request, if it did. Only a successful request has a last token.
    pub fn time_ns(self, record: &Record) -> Option<u64> {
        match self {
            Self::FirstToken => record.first_token_ns(),
            Self::FirstAnswer => record.answer_ns,
            Self::LastToken => (record.outcome == Outcome::Ok).then(|| record.last_token_ns()),
        }
    }
}
