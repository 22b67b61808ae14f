//! Keeps the pauses of a case's first streams, and the times at which its prompts were read, so that they can be matched.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::record::{Outcome, Record};

const MAX_STREAMS: usize = 1000;
/// More prompts are kept than streams, because a stream is paused by requests that end after it.
const MAX_PREFILLS: usize = 8 * MAX_STREAMS;
const MAX_PAUSES_PER_STREAM: usize = 64;
/// A stream with fewer chunks has no usual gap.
const MIN_CHUNKS: usize = 5;
/// A gap is a pause if it is this many times as long as the stream's usual gap, and at least `MIN_PAUSE_NS`.
const PAUSE_FACTOR: u64 = 4;
const MIN_PAUSE_NS: u64 = 10_000_000;

#[derive(Default)]
pub(crate) struct StreamPauses {
    pub streams: Vec<Stream>,
    pub prefills: Vec<Prefill>,
}

/// A successful reply, from its first chunk to its last.
pub(crate) struct Stream {
    /// A number that stands for the replica's address.
    pub replica: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The median gap between its chunks.
    pub usual_gap_ns: u64,
    pub pauses: Vec<Pause>,
}

#[derive(Clone, Copy)]
pub(crate) struct Pause {
    pub start_ns: u64,
    pub length_ns: u64,
}

/// The time in which a request waited for its first token.
#[derive(Clone, Copy)]
pub(crate) struct Prefill {
    pub replica: u64,
    pub sent_ns: u64,
    pub first_token_ns: u64,
    /// The prompt tokens that did not come from a cache.
    pub tokens: u64,
}

impl StreamPauses {
    pub(super) fn add(&mut self, record: &Record) {
        let Some((sent_ns, first_token_ns)) = record.sent_ns.zip(record.first_token_ns()) else { return };
        if self.prefills.len() < MAX_PREFILLS {
            let tokens = record.input_tokens.saturating_sub(record.cached_tokens.unwrap_or(0));
            self.prefills.push(Prefill { replica: replica_of(record), sent_ns, first_token_ns, tokens });
        }
        if self.streams.len() < MAX_STREAMS && record.outcome == Outcome::Ok && record.chunks_ns.len() >= MIN_CHUNKS {
            self.streams.push(Stream::of(record));
        }
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.streams.extend(later.streams.into_iter().take(MAX_STREAMS - self.streams.len()));
        self.prefills.extend(later.prefills.into_iter().take(MAX_PREFILLS - self.prefills.len()));
    }
}

impl Stream {
    fn of(record: &Record) -> Self {
        let chunks_ns = &record.chunks_ns;
        let gaps =
            chunks_ns.windows(2).map(|pair| Pause { start_ns: pair[0], length_ns: pair[1].saturating_sub(pair[0]) });
        let mut lengths_ns = Vec::from_iter(gaps.clone().map(|gap| gap.length_ns));
        let middle = (lengths_ns.len() - 1) / 2;
        let usual_gap_ns = *lengths_ns.select_nth_unstable(middle).1;
        let min_pause_ns = usual_gap_ns.saturating_mul(PAUSE_FACTOR).max(MIN_PAUSE_NS);
        Self {
            replica: replica_of(record),
            start_ns: chunks_ns[0],
            end_ns: chunks_ns[chunks_ns.len() - 1],
            usual_gap_ns,
            pauses: gaps.filter(|gap| gap.length_ns >= min_pause_ns).take(MAX_PAUSES_PER_STREAM).collect(),
        }
    }
}

fn replica_of(record: &Record) -> u64 {
    let mut hasher = DefaultHasher::new();
    record.url.hash(&mut hasher);
    hasher.finish()
}
