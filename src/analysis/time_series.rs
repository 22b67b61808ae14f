//! The course of one repeat over time, for its steady rates and for whether the server kept up.
//!
//! Time is cut into bins whose width doubles as the repeat grows, so the memory is bounded and the result does not
//! depend on the order of the records.

use std::{collections::BTreeMap, ops::RangeInclusive};

use crate::record::Record;

const MOST_BINS: u64 = 512;
/// Work is summed in integers, in parts of this size.
const PARTS: u64 = 1 << 20;
/// A steady window needs this many completions, and this many bins.
const FEWEST_COMPLETIONS: u64 = 4;
const FEWEST_BINS: u64 = 16;

/// A step shows whether the server keeps up only with this many requests, and if it lasts this many latencies.
pub(super) const FEWEST_STEP_REQUESTS: u64 = 10;
pub(super) const LATENCIES_IN_A_STEP: f64 = 4.0;
/// The share of a step's length, or of its requests, by which the backlog may grow over it.
const ALLOWED_GROWTH: f64 = 0.015;
/// The number of requests in flight may differ by this many standard deviations by chance.
const CHANCE_DEVIATIONS: f64 = 3.0;
/// A server that completes this share of the rate has kept up.
const ENOUGH_THROUGHPUT: f64 = 0.98;

#[derive(Default)]
pub(super) struct TimeSeries {
    /// A bin is 2 to this power nanoseconds wide.
    shift: u32,
    bins: BTreeMap<u64, Bin>,
    last_sent: u64,
}

#[derive(Clone, Copy)]
struct Bin {
    due: u64,
    ended: u64,
    /// Each request counts in the bins in which its tokens arrived, in proportion.
    request_parts: u64,
    token_parts: u64,
    /// Of the requests that fell due in this bin, the shortest wait for the first token and the lowest TPOT.
    shortest_wait: u64,
    lowest_tpot: u64,
    /// The number of those that succeeded, and the sum of their waits.
    succeeded: u64,
    total_wait: u64,
}

/// The work done in a stretch of time.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub seconds: f64,
    pub requests: f64,
    pub tokens: f64,
}

/// What an open loop shows about the server's backlog.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Backlog {
    Stable,
    /// The step was too short to tell. It would need this many seconds.
    Unknown {
        needed_s: f64,
    },
    /// The backlog grew by the work of this much time.
    Growing {
        growth_ms: f64,
    },
}

impl Bin {
    const EMPTY: Self = Self {
        due: 0,
        ended: 0,
        request_parts: 0,
        token_parts: 0,
        shortest_wait: u64::MAX,
        lowest_tpot: u64::MAX,
        succeeded: 0,
        total_wait: 0,
    };

    fn merge(mut self, other: &Self) -> Self {
        self.due += other.due;
        self.ended += other.ended;
        self.request_parts += other.request_parts;
        self.token_parts = self.token_parts.saturating_add(other.token_parts);
        self.shortest_wait = self.shortest_wait.min(other.shortest_wait);
        self.lowest_tpot = self.lowest_tpot.min(other.lowest_tpot);
        self.succeeded += other.succeeded;
        self.total_wait = self.total_wait.saturating_add(other.total_wait);
        self
    }

    /// The nanoseconds that an output of `tokens` takes after its first token, at the lowest TPOT.
    fn decoding(&self, tokens: f64) -> f64 {
        if self.lowest_tpot == u64::MAX { 0.0 } else { self.lowest_tpot as f64 * (tokens - 1.0) }
    }

    /// The latency in seconds of an output of `tokens` after the shortest wait, whatever the real outputs' lengths.
    fn shortest_latency(&self, tokens: f64) -> f64 {
        (self.shortest_wait as f64 + self.decoding(tokens)) / 1e9
    }

    /// The same after the mean wait.
    fn mean_latency(&self, tokens: f64) -> f64 {
        (self.total_wait as f64 / self.succeeded as f64 + self.decoding(tokens)) / 1e9
    }
}

impl TimeSeries {
    pub fn add(&mut self, record: &Record) {
        self.widen_for(record.due_ns, record.done_ns);
        self.last_sent = self.last_sent.max(record.sent_ns.unwrap_or(0));
        self.add_at(record.due_ns, Bin { due: 1, ..Bin::EMPTY });
        self.add_at(record.done_ns, Bin { ended: 1, ..Bin::EMPTY });
        if record.error.is_some() {
            return;
        }
        let tpot = record.tpot_ns();
        let waited_for = tpot.and(record.first_token_ns()).unwrap_or(record.last_token_ns());
        let wait = waited_for.saturating_sub(record.due_ns);
        let lowest_tpot = tpot.unwrap_or(u64::MAX);
        self.add_at(
            record.due_ns,
            Bin { shortest_wait: wait, lowest_tpot, succeeded: 1, total_wait: wait, ..Bin::EMPTY },
        );

        let times = if record.chunks_ns.is_empty() { &[record.done_ns][..] } else { &record.chunks_ns };
        let request_parts = PARTS / times.len() as u64;
        let token_parts = record.output_tokens.unwrap_or(0).saturating_mul(PARTS) / times.len() as u64;
        let shift = self.shift;
        for group in times.chunk_by(|one, next| one >> shift == next >> shift) {
            let chunks = group.len() as u64;
            let work = Bin { request_parts: request_parts * chunks, token_parts: token_parts * chunks, ..Bin::EMPTY };
            self.add_at(group[0], work);
        }
    }

    fn add_at(&mut self, time: u64, more: Bin) {
        let bin = self.bins.entry(time >> self.shift).or_insert(Bin::EMPTY);
        *bin = bin.merge(&more);
    }

    fn widen_for(&mut self, start: u64, end: u64) {
        let first = self.bins.keys().next().map_or(start, |bin| start.min(bin << self.shift));
        let last = self.bins.keys().next_back().map_or(end, |bin| end.max(bin << self.shift));
        let narrow = self.shift;
        while (last >> self.shift).saturating_sub(first >> self.shift) >= MOST_BINS {
            self.shift += 1;
        }
        if self.shift > narrow {
            for (index, bin) in std::mem::take(&mut self.bins) {
                self.add_at(index << narrow, bin);
            }
        }
    }

    fn seconds(&self, bins: u64) -> f64 {
        bins as f64 * f64::from(self.shift).exp2() / 1e9
    }

    /// The sum of the bins after `start`, up to and including `end`.
    fn between(&self, start: u64, end: u64) -> Bin {
        self.bins
            .iter()
            .filter(|&(&index, _)| start < index && index <= end)
            .fold(Bin::EMPTY, |sum, (_, bin)| sum.merge(bin))
    }

    /// The bin in which a running count reaches `wanted`.
    fn bin_reaching(&self, wanted: u64, count: fn(&Bin) -> u64) -> Option<u64> {
        let mut seen = 0;
        let mut bins = self.bins.iter();
        let (&index, _) = bins.find(|(_, bin)| {
            seen += count(bin);
            seen >= wanted
        })?;
        Some(index)
    }

    /// The work done while the load was fully applied, if that was long enough to mean anything.
    ///
    /// The ramp is the requests that fell due before any had ended. The window starts when that many have ended, and
    /// stops at the last send.
    pub fn steady_work(&self) -> Option<Work> {
        let first_end = self.bin_reaching(1, |bin| bin.ended)?;
        let ramp = self.bins.range(..first_end).map(|(_, bin)| bin.due).sum::<u64>().max(1);
        let start = self.bin_reaching(ramp, |bin| bin.ended)?;
        let end = self.last_sent >> self.shift;
        let window = self.between(start, end);
        (end >= start + FEWEST_BINS && window.ended >= ramp.max(FEWEST_COMPLETIONS)).then(|| Work {
            seconds: self.seconds(end - start),
            requests: window.request_parts as f64 / PARTS as f64,
            tokens: window.token_parts as f64 / PARTS as f64,
        })
    }

    /// The mean number of requests that were due and had not ended, over a range of bins.
    fn mean_outstanding(&self, bins: RangeInclusive<u64>) -> f64 {
        let outstanding =
            |end: u64| self.bins.range(..=end).map(|(_, bin)| bin.due as f64 - bin.ended as f64).sum::<f64>();
        bins.clone().map(outstanding).sum::<f64>() / bins.count() as f64
    }

    /// Whether the server kept up with `rate`. `tokens` is the mean length of the outputs.
    pub fn backlog(&self, rate: f64, tokens: f64) -> Backlog {
        let requests: u64 = self.bins.values().map(|bin| bin.due).sum();
        let seconds = requests as f64 / rate;
        // The bin in which this many tenths of the requests had fallen due.
        let tenth =
            |tenths: u64| self.bin_reaching((requests * tenths).div_ceil(10).max(1), |bin| bin.due).unwrap_or(0);
        let stretch = |from: u64, to: u64| {
            let bins = self.bins.range(tenth(from)..=tenth(to));
            Some(bins.fold(Bin::EMPTY, |sum, (_, bin)| sum.merge(bin))).filter(|sum| sum.succeeded > 0)
        };
        let latency = stretch(0, 1).or(stretch(0, 10)).map_or(0.0, |first| first.shortest_latency(tokens));
        let needed_s = (LATENCIES_IN_A_STEP * latency).max(FEWEST_STEP_REQUESTS as f64 / rate);
        let ends = stretch(0, 2).or(stretch(0, 5)).zip(stretch(9, 10).or(stretch(5, 10)));
        let is_long_enough = requests >= FEWEST_STEP_REQUESTS && seconds >= LATENCIES_IN_A_STEP * latency;
        let Some((early, late)) = ends.filter(|_| is_long_enough) else { return Backlog::Unknown { needed_s } };

        // A server that batches is slower under load and still keeps up, which its completions show.
        let (middle, end) = (tenth(5), tenth(10));
        let completed = self.between(middle, end).request_parts as f64 / PARTS as f64;
        if end > middle && completed >= ENOUGH_THROUGHPUT * rate * self.seconds(end - middle) {
            return Backlog::Stable;
        }

        // In a queue that has grown, even the quickest of the last requests is slower than the first ones were.
        let longer_s = late.shortest_latency(tokens) - early.mean_latency(tokens);
        // The quickest of only a few requests may be slow by chance, the more so the more their waits vary.
        let spread_s = early.mean_latency(tokens) - early.shortest_latency(tokens);
        let is_longer = longer_s > ALLOWED_GROWTH * seconds + 2.0 * spread_s / (late.succeeded as f64).sqrt();
        // Where some requests pass the queue, as on the faster of two replicas, only their number shows the backlog.
        let at_first = self.mean_outstanding(tenth(2)..=tenth(4));
        let more_requests = self.mean_outstanding(tenth(8)..=end) - at_first;
        let chance = CHANCE_DEVIATIONS
            * (2.0 * at_first.max(1.0) * (5.0 * early.mean_latency(tokens) / seconds).min(1.0)).sqrt();
        let has_more_requests = more_requests > ALLOWED_GROWTH * requests as f64 + chance;
        match is_longer || has_more_requests {
            true => Backlog::Growing { growth_ms: 1e3 * longer_s.max(more_requests / rate) },
            false => Backlog::Stable,
        }
    }
}
