//! Finds that streams paused while the server read the prompts of other requests.
//!
//! A server that pauses for another reason delays first tokens too. So the match must hold both ways: most of the
//! paused time lies within another request's wait for its first token, and most prompts end together with a pause.

use std::collections::BTreeSet;

use super::evidence::{Evidence, MIN_REQUESTS, percent, time};
use crate::{
    analysis::{
        format::IssueScope,
        stats::{Pause, Prefill, Stream, StreamPauses},
    },
    metric::ratio,
};

/// The pauses for prompts must take this share of the streams' time.
const MIN_STALLED_SHARE: f64 = 0.2;
/// This share of all paused time must be for prompts.
const MIN_EXPLAINED_SHARE: f64 = 0.7;
/// This share of the prompt tokens must have been read in a pause, beyond the share that would be by chance.
const MIN_PAUSING_SHARE: f64 = 0.6;

/// Sums over the streams and the prompts of all replicas.
#[derive(Default)]
struct Totals {
    streaming_ns: f64,
    paused_ns: f64,
    /// The length of each pause during which another request waited for its first token.
    stalls_ns: Vec<u64>,
    /// The tokens of the prompts that were read while a stream was open.
    overlapping_tokens: f64,
    /// The tokens of those that ended together with a pause, and the number of these prompts.
    pausing_tokens: f64,
    pausing_prompts: u64,
}

pub(super) fn find(Evidence { case, stats, .. }: Evidence) -> Option<String> {
    if case.has_issue(IssueScope::Gaps) {
        return None;
    }
    let mut totals = Totals::of(&stats.pauses);
    let stalled_ns: f64 = totals.stalls_ns.iter().map(|&length_ns| length_ns as f64).sum();
    let stalled_share = ratio(stalled_ns, totals.streaming_ns)?;
    let chance = totals.paused_ns / totals.streaming_ns;
    let pausing_share = ratio(totals.pausing_tokens, totals.overlapping_tokens)?;
    let is_shown = totals.pausing_prompts >= MIN_REQUESTS
        && stalled_share >= MIN_STALLED_SHARE
        && stalled_ns >= MIN_EXPLAINED_SHARE * totals.paused_ns
        && pausing_share - chance >= MIN_PAUSING_SHARE * (1.0 - chance);
    if !is_shown {
        return None;
    }
    let mut usual_gaps_ns = Vec::from_iter(stats.pauses.streams.iter().map(|stream| stream.usual_gap_ns));
    Some(format!(
        "Streams spent {} of their time paused while the server read other requests' prompts: a typical pause was {}, and the usual gap {}. Make the server read prompts in smaller chunks, or read them on separate servers.",
        percent(stalled_share),
        time(median_ms(&mut totals.stalls_ns)),
        time(median_ms(&mut usual_gaps_ns))
    ))
}

fn median_ms(times_ns: &mut [u64]) -> f64 {
    *times_ns.select_nth_unstable(times_ns.len() / 2).1 as f64 / 1e6
}

impl Totals {
    fn of(pauses: &StreamPauses) -> Self {
        let mut totals = Self::default();
        for replica in BTreeSet::from_iter(pauses.streams.iter().map(|stream| stream.replica)) {
            let streams = Vec::from_iter(pauses.streams.iter().filter(|stream| stream.replica == replica));
            let mut prefills = Vec::from_iter(pauses.prefills.iter().filter(|prefill| prefill.replica == replica));
            prefills.sort_by_key(|prefill| prefill.first_token_ns);
            totals.add_streams(&streams, &prefills);
            totals.add_prompts(&streams, &prefills);
        }
        totals
    }

    fn add_streams(&mut self, streams: &[&Stream], prefills: &[&Prefill]) {
        // For each prefill, this has the earliest time at which it or any later one was sent.
        let mut earliest_sent_ns = Vec::from_iter(prefills.iter().map(|prefill| prefill.sent_ns));
        for index in (1..prefills.len()).rev() {
            earliest_sent_ns[index - 1] = earliest_sent_ns[index - 1].min(earliest_sent_ns[index]);
        }
        for stream in streams {
            self.streaming_ns += stream.end_ns.saturating_sub(stream.start_ns) as f64;
            for &pause in &stream.pauses {
                self.paused_ns += pause.length_ns as f64;
                let earliest_ns = earliest_sent_ns.get(count_before(prefills, quarters_into(pause, 2)));
                if earliest_ns.is_some_and(|&sent_ns| sent_ns <= quarters_into(pause, 1)) {
                    self.stalls_ns.push(pause.length_ns);
                }
            }
        }
    }

    fn add_prompts(&mut self, streams: &[&Stream], prefills: &[&Prefill]) {
        let mut is_overlapping = vec![false; prefills.len()];
        let mut is_pausing = vec![false; prefills.len()];
        for stream in streams {
            // The prompts that were read together with the stream's own did not interrupt it.
            let first = count_before(prefills, stream.start_ns.saturating_add(stream.usual_gap_ns.max(1)));
            let end = count_before(prefills, stream.end_ns).max(first);
            is_overlapping[first..end].fill(true);
            for &pause in &stream.pauses {
                let first = count_before(prefills, quarters_into(pause, 2));
                for index in first..count_before(prefills, quarters_into(pause, 5)) {
                    is_pausing[index] |= prefills[index].sent_ns <= quarters_into(pause, 1);
                }
            }
        }
        for (index, prefill) in prefills.iter().enumerate().filter(|&(index, _)| is_overlapping[index]) {
            self.overlapping_tokens += prefill.tokens as f64;
            if is_pausing[index] {
                self.pausing_tokens += prefill.tokens as f64;
                self.pausing_prompts += 1;
            }
        }
    }
}

/// Returns the time that is this many quarters of a pause's length after its start.
fn quarters_into(pause: Pause, quarters: u64) -> u64 {
    pause.start_ns.saturating_add((pause.length_ns / 4).saturating_mul(quarters))
}

/// Returns how many of the sorted prefills had their first token before a time.
fn count_before(prefills: &[&Prefill], time_ns: u64) -> usize {
    prefills.partition_point(|prefill| prefill.first_token_ns < time_ns)
}
