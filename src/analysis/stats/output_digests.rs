//! Keeps a digest of each output, so that a case's outputs can be compared with those of its reference.

use crate::{
    metric::ratio,
    record::{Outcome, Record},
};

/// A successful request's repeat, its entry, and the first 64 bits of its output's digest.
///
/// It is a tuple because `baseline.json` stores it as an array.
pub(crate) type OutputSample = (u32, u32, u64);

/// The outputs of some measured requests.
#[derive(Default)]
pub(crate) struct OutputDigests {
    unchosen: Vec<OutputSample>,
    /// The outputs of the requests that `request.cancel` chose. Once a client has left, these are the shorter ones,
    /// which match more easily, and so they do not count.
    chosen: Vec<OutputSample>,
    has_abandoned: bool,
}

impl OutputDigests {
    pub(super) fn add(&mut self, record: &Record) {
        self.has_abandoned |= record.outcome == Outcome::Abandoned;
        if record.outcome == Outcome::Ok
            && let Some(digest) = record.output_sha256.get(..16).and_then(|hex| u64::from_str_radix(hex, 16).ok())
        {
            let outputs = if record.abandon_after_ns.is_some() { &mut self.chosen } else { &mut self.unchosen };
            outputs.push((record.repeat, record.entry as u32, digest));
        }
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.unchosen.extend(later.unchosen);
        self.chosen.extend(later.chosen);
        self.has_abandoned |= later.has_abandoned;
    }

    fn sampled(&self) -> impl Iterator<Item = OutputSample> {
        self.unchosen.iter().chain(self.chosen.iter().filter(|_| !self.has_abandoned)).copied()
    }

    /// Returns the outputs, sorted by repeat and entry.
    pub fn sorted(&self) -> Vec<OutputSample> {
        let mut outputs: Vec<_> = self.sampled().collect();
        outputs.sort_unstable();
        outputs
    }

    /// Returns the share of outputs that equal the reference's, among the entries that succeeded in both.
    pub fn matching_share(&self, sorted_reference: &[OutputSample]) -> Option<f64> {
        let mut compared = 0u64;
        let mut equal = 0u64;
        for (repeat, entry, digest) in self.sampled() {
            let found = sorted_reference.binary_search_by_key(&(repeat, entry), |&(repeat, entry, _)| (repeat, entry));
            if let Ok(index) = found {
                let (_, _, reference_digest) = sorted_reference[index];
                compared += 1;
                equal += u64::from(digest == reference_digest);
            }
        }
        ratio(equal as f64, compared as f64)
    }
}
