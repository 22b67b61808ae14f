//! The data for the HTML report's chart of TTFT against the length of the prompt. Its size is bounded.

use serde::{Serialize, Serializer};

use super::{accumulator::MetricsAccumulator, samples::Samples};
use crate::{
    metric::{Distribution, Series},
    record::{Outcome, Record},
};

const MAX_BINS: u64 = 24;
/// A bin holds at least this many requests on average, so that its median means something.
const MIN_REQUESTS_PER_BIN: u64 = 5;
const MIN_BINS: u64 = 4;

/// The successful requests of a case, in equally wide ranges of prompt lengths.
#[derive(Default)]
pub(super) struct ContextBins {
    shortest: u64,
    bin_tokens: u64,
    bins: Vec<ContextBin>,
}

#[derive(Clone)]
struct ContextBin {
    input_tokens: u64,
    ttft: Samples,
}

/// One point of the chart.
#[derive(Serialize)]
struct ContextPoint {
    /// The mean length of the prompts.
    input_tokens: f64,
    ttft_ms: Distribution,
}

impl ContextBins {
    /// Returns empty bins for the records that `accumulator` has seen. Prompts of one length get none.
    pub fn new(accumulator: &MetricsAccumulator) -> Self {
        let Some(lengths) = accumulator.samples(Series::InputTokens).filter(|lengths| lengths.min < lengths.max) else {
            return Self::default();
        };
        let count = (lengths.count / MIN_REQUESTS_PER_BIN).clamp(MIN_BINS, MAX_BINS);
        Self {
            shortest: lengths.min,
            bin_tokens: (lengths.max - lengths.min + 1).div_ceil(count),
            bins: vec![ContextBin { input_tokens: 0, ttft: Samples::packed() }; count as usize],
        }
    }

    pub fn add(&mut self, record: &Record) {
        // Of the requests that `request.cancel` chose, only the quick ones succeed.
        if self.bins.is_empty() || record.outcome != Outcome::Ok || record.abandon_after_ns.is_some() {
            return;
        }
        let (Some(sent_ns), Some(first_token_ns)) = (record.sent_ns, record.first_token_ns()) else { return };
        let index = (record.input_tokens.saturating_sub(self.shortest) / self.bin_tokens) as usize;
        let last_index = self.bins.len() - 1;
        let bin = &mut self.bins[index.min(last_index)];
        bin.input_tokens = bin.input_tokens.saturating_add(record.input_tokens);
        bin.ttft.add(first_token_ns.saturating_sub(sent_ns));
    }
}

/// The bins are written as a list, with a point for each that has a request.
impl Serialize for ContextBins {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.bins.iter().filter(|bin| bin.ttft.count > 0).map(|bin| ContextPoint {
            input_tokens: (bin.input_tokens as f64 / bin.ttft.count as f64).round(),
            ttft_ms: bin.ttft.distribution(Series::Ttft.unit()),
        }))
    }
}
