//! Counts the arrivals, completions and work of one repeat in bins of time, and finds its steady state.
//!
//! The bins double in width as the repeat grows. So the memory is bounded, and the result does not depend on the order
//! of the records.

use std::{collections::BTreeMap, ops::RangeInclusive};

use crate::{metric::Work, record::Record};

const MAX_BINS: u64 = 512;
/// Work is summed in fixed point, with this many units to one request or one token.
const FIXED_POINT_ONE: u64 = 1 << 20;
/// A steady window needs at least this many completed requests.
const MIN_STEADY_COMPLETIONS: u64 = 4;
/// A steady window needs at least this many bins.
const MIN_STEADY_BINS: u64 = 16;

/// The events of one repeat, by time.
#[derive(Default)]
pub(super) struct TimeSeries {
    /// A bin is 2 to this power nanoseconds wide.
    width_log2: u32,
    /// The bins that hold anything, by their index from the start of the run.
    bins: BTreeMap<u64, TimeBin>,
    /// When the last session, or the last request outside a session, was sent.
    last_sent_ns: u64,
}

/// What happened in one bin, or in several bins together.
#[derive(Clone, Copy)]
pub(super) struct TimeBin {
    /// The requests that fell due in the bin.
    pub due: u64,
    /// The requests that ended in the bin.
    ended: u64,
    /// The sessions that fell due in the bin. A request outside any session counts as one, here and in `departed`.
    arrived: u64,
    /// The sessions that ended in the bin.
    departed: u64,
    /// The requests served in the bin, in fixed point. A request is spread over the bins in which its chunks arrived.
    request_work: u64,
    /// The output tokens that arrived in the bin, in fixed point.
    token_work: u64,
    /// The requests that fell due in the bin and succeeded. The remaining fields describe these.
    pub succeeded: u64,
    /// A request's wait runs from when it was due to its first token.
    min_wait_ns: u64,
    total_wait_ns: u64,
    min_tpot_ns: u64,
}

impl TimeBin {
    const EMPTY: Self = Self {
        due: 0,
        ended: 0,
        arrived: 0,
        departed: 0,
        request_work: 0,
        token_work: 0,
        succeeded: 0,
        min_wait_ns: u64::MAX,
        total_wait_ns: 0,
        min_tpot_ns: u64::MAX,
    };

    fn merge(mut self, other: &Self) -> Self {
        self.due += other.due;
        self.ended += other.ended;
        self.arrived += other.arrived;
        self.departed += other.departed;
        self.request_work += other.request_work;
        self.token_work = self.token_work.saturating_add(other.token_work);
        self.succeeded += other.succeeded;
        self.min_wait_ns = self.min_wait_ns.min(other.min_wait_ns);
        self.total_wait_ns = self.total_wait_ns.saturating_add(other.total_wait_ns);
        self.min_tpot_ns = self.min_tpot_ns.min(other.min_tpot_ns);
        self
    }

    /// Returns the requests that were served in the bin, fractions of requests included.
    pub fn requests_served(&self) -> f64 {
        self.request_work as f64 / FIXED_POINT_ONE as f64
    }

    /// Returns the latency that an output of `tokens` would have after the shortest wait, at the lowest TPOT.
    ///
    /// Unlike a real latency, this does not vary with the lengths of the outputs.
    pub fn min_latency_s(&self, tokens: f64) -> f64 {
        (self.min_wait_ns as f64 + self.decode_ns(tokens)) / 1e9
    }

    /// Returns the latency that an output of `tokens` would have after the mean wait, at the lowest TPOT.
    pub fn mean_latency_s(&self, tokens: f64) -> f64 {
        (self.total_wait_ns as f64 / self.succeeded as f64 + self.decode_ns(tokens)) / 1e9
    }

    /// Returns the time that an output of `tokens` takes after its first token, at the lowest TPOT.
    fn decode_ns(&self, tokens: f64) -> f64 {
        if self.min_tpot_ns == u64::MAX { 0.0 } else { self.min_tpot_ns as f64 * (tokens - 1.0) }
    }
}

impl TimeSeries {
    pub fn add(&mut self, record: &Record) {
        self.widen_bins_to_cover(record.due_ns, record.done_ns);
        self.add_at(record.due_ns, TimeBin { due: 1, ..TimeBin::EMPTY });
        self.add_at(record.done_ns, TimeBin { ended: 1, ..TimeBin::EMPTY });
        if record.error.is_none() {
            self.add_wait(record);
            self.add_work(record);
        }
    }

    /// Notes the start of a session, or of a request outside any session.
    pub fn add_arrival(&mut self, record: &Record) {
        self.widen_bins_to_cover(record.due_ns, record.due_ns);
        self.last_sent_ns = self.last_sent_ns.max(record.sent_ns.unwrap_or(0));
        self.add_at(record.due_ns, TimeBin { arrived: 1, ..TimeBin::EMPTY });
    }

    /// Notes the end of what `add_arrival` noted.
    pub fn add_departure(&mut self, time_ns: u64) {
        self.widen_bins_to_cover(time_ns, time_ns);
        self.add_at(time_ns, TimeBin { departed: 1, ..TimeBin::EMPTY });
    }

    fn add_wait(&mut self, record: &Record) {
        let tpot_ns = record.tpot_ns();
        // Without a TPOT, the decoding cannot be told apart, so the wait is the whole latency.
        let wait_end_ns = tpot_ns.and(record.first_token_ns()).unwrap_or(record.last_token_ns());
        let wait_ns = wait_end_ns.saturating_sub(record.due_ns);
        let min_tpot_ns = tpot_ns.unwrap_or(u64::MAX);
        let bin = TimeBin { succeeded: 1, min_wait_ns: wait_ns, total_wait_ns: wait_ns, min_tpot_ns, ..TimeBin::EMPTY };
        self.add_at(record.due_ns, bin);
    }

    /// Spreads a request and its output tokens evenly over its chunks.
    fn add_work(&mut self, record: &Record) {
        let times_ns = record.output_times_ns();
        let request_work_per_chunk = FIXED_POINT_ONE / times_ns.len() as u64;
        let token_work = record.output_tokens.unwrap_or(0).saturating_mul(FIXED_POINT_ONE);
        let token_work_per_chunk = token_work / times_ns.len() as u64;

        let width_log2 = self.width_log2;
        for times_in_bin in times_ns.chunk_by(|time, next| time >> width_log2 == next >> width_log2) {
            let chunks = times_in_bin.len() as u64;
            let request_work = request_work_per_chunk * chunks;
            let token_work = token_work_per_chunk * chunks;
            self.add_at(times_in_bin[0], TimeBin { request_work, token_work, ..TimeBin::EMPTY });
        }
    }

    fn add_at(&mut self, time_ns: u64, addition: TimeBin) {
        let bin = self.bins.entry(time_ns >> self.width_log2).or_insert(TimeBin::EMPTY);
        *bin = bin.merge(&addition);
    }

    /// Doubles the width of the bins until `MAX_BINS` of them cover both the existing bins and the given times.
    fn widen_bins_to_cover(&mut self, start_ns: u64, end_ns: u64) {
        let old_width_log2 = self.width_log2;
        let first_ns = self.bins.keys().next().map_or(start_ns, |index| start_ns.min(index << old_width_log2));
        let last_ns = self.bins.keys().next_back().map_or(end_ns, |index| end_ns.max(index << old_width_log2));
        while (last_ns >> self.width_log2).saturating_sub(first_ns >> self.width_log2) >= MAX_BINS {
            self.width_log2 += 1;
        }
        if self.width_log2 > old_width_log2 {
            for (index, bin) in std::mem::take(&mut self.bins) {
                self.add_at(index << old_width_log2, bin);
            }
        }
    }

    /// Returns the length of a number of bins.
    pub fn seconds(&self, bin_count: u64) -> f64 {
        bin_count as f64 * f64::from(self.width_log2).exp2() / 1e9
    }

    /// Returns the sum of the bins whose index is in a range.
    pub fn sum(&self, indices: RangeInclusive<u64>) -> TimeBin {
        let bins = self.bins.iter().filter(|(index, _)| indices.contains(index));
        bins.fold(TimeBin::EMPTY, |sum, (_, bin)| sum.merge(bin))
    }

    /// Returns the index of the bin in which the running total of a count reaches `total`.
    pub fn bin_reaching(&self, total: u64, count_of: fn(&TimeBin) -> u64) -> Option<u64> {
        let mut running_total = 0;
        for (&index, bin) in &self.bins {
            running_total += count_of(bin);
            if running_total >= total {
                return Some(index);
            }
        }
        None
    }

    /// Returns the mean number of requests that were due and had not ended, over a range of bins.
    pub fn mean_outstanding(&self, indices: RangeInclusive<u64>) -> f64 {
        self.mean_running_total(indices, |bin| bin.due as f64 - bin.ended as f64)
    }

    /// Returns the mean number of sessions that were due and had not ended, over a range of bins.
    pub fn mean_live(&self, indices: RangeInclusive<u64>) -> f64 {
        self.mean_running_total(indices, |bin| bin.arrived as f64 - bin.departed as f64)
    }

    fn mean_running_total(&self, indices: RangeInclusive<u64>, change_in: fn(&TimeBin) -> f64) -> f64 {
        let total_at = |index: u64| self.bins.range(..=index).map(|(_, bin)| change_in(bin)).sum::<f64>();
        indices.clone().map(total_at).sum::<f64>() / indices.count() as f64
    }

    /// Returns the work done while the load was fully applied, if that period was long enough to mean anything.
    ///
    /// The ramp-up consists of the requests that fell due before any had ended. The steady window starts when that many
    /// requests have ended, and stops at the last send. In a load of sessions, all of that is said of whole sessions.
    pub fn steady_work(&self) -> Option<Work> {
        let first_completion = self.bin_reaching(1, |bin| bin.departed)?;
        let ramp_requests = self.bins.range(..first_completion).map(|(_, bin)| bin.arrived).sum::<u64>().max(1);
        let ramp_end = self.bin_reaching(ramp_requests, |bin| bin.departed)?;
        let last_send = self.last_sent_ns >> self.width_log2;
        if last_send < ramp_end.saturating_add(MIN_STEADY_BINS) {
            return None;
        }

        let window = self.sum(ramp_end + 1..=last_send);
        (window.departed >= ramp_requests.max(MIN_STEADY_COMPLETIONS)).then(|| Work {
            seconds: self.seconds(last_send - ramp_end),
            requests: window.requests_served(),
            tokens: window.token_work as f64 / FIXED_POINT_ONE as f64,
        })
    }
}
