//! Reads a row of logits, whether the device returned all of it or only its largest values.

use serde::Serialize;

use crate::engine::program::{Candidate, Logits};

/// The maximum is found in this many independent lanes, so that the compiler vectorizes the loop.
const LANES: usize = 16;
const SIGN_BIT: u32 = 1 << 31;

/// A token and its log-probability. The value is the model's own, from before any sampling transform.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Logprob {
    /// The token's id.
    pub id: u32,
    /// The natural logarithm of the token's probability.
    pub logprob: f32,
}

impl Logits<'_> {
    /// Returns the largest logit, or `None` if any is not finite, because no token from such a row can be trusted.
    pub fn max_logit(self) -> Option<f32> {
        match self {
            Self::All(row) => finite_max(row),
            Self::TopK { candidates, log_sum_exp, .. } => log_sum_exp.is_finite().then(|| candidates[0].logit),
        }
    }

    /// Returns the `count` likeliest tokens, likeliest first. The lower id wins a tie.
    pub fn top_candidates(self, count: usize) -> Vec<Candidate> {
        match self {
            Self::All(_) if count == 0 => Vec::new(),
            Self::All(row) => top_k(row, count),
            Self::TopK { candidates, .. } => candidates[..count.min(candidates.len())].to_vec(),
        }
    }

    /// Returns the log-probability of the token `id`, and those of the `top_count` likeliest tokens.
    pub fn logprobs(self, max_logit: f32, id: u32, top_count: usize) -> (f32, Vec<Logprob>) {
        let log_sum_exp = self.log_sum_exp(max_logit);
        let log_softmax = |logit: f32| logit - max_logit - log_sum_exp;
        let top = self
            .top_candidates(top_count)
            .into_iter()
            .map(|candidate| Logprob { id: candidate.id, logprob: log_softmax(candidate.logit) })
            .collect();
        (log_softmax(self.logit_of(id)), top)
    }

    /// Returns `ln Σ exp(logit − max_logit)` over the whole row.
    fn log_sum_exp(self, max_logit: f32) -> f32 {
        match self {
            Self::All(row) => row.iter().map(|logit| f64::from((logit - max_logit).exp())).sum::<f64>().ln() as f32,
            Self::TopK { log_sum_exp, .. } => log_sum_exp,
        }
    }

    /// Returns a token's logit, or NaN if the device did not return it.
    fn logit_of(self, id: u32) -> f32 {
        match self {
            Self::All(row) => row[id as usize],
            Self::TopK { candidates, drawn, .. } => {
                let mut known = candidates.iter().chain(&drawn);
                known.find(|candidate| candidate.id == id).map_or(f32::NAN, |candidate| candidate.logit)
            }
        }
    }
}

/// Returns the largest value of a row, if all of its values are finite.
fn finite_max(row: &[f32]) -> Option<f32> {
    let (chunks, remainder) = row.as_chunks::<LANES>();
    let mut padded_remainder = [f32::MIN; LANES];
    padded_remainder[..remainder.len()].copy_from_slice(remainder);

    let mut maxima = [f32::MIN; LANES];
    // These sums stay zero while all values are finite, because zero times any other value is NaN.
    let mut zero_sums = [0.0; LANES];
    for chunk in chunks.iter().chain([&padded_remainder]) {
        for lane in 0..LANES {
            maxima[lane] = if chunk[lane] > maxima[lane] { chunk[lane] } else { maxima[lane] };
            zero_sums[lane] += chunk[lane] * 0.0;
        }
    }
    let is_finite = zero_sums.iter().sum::<f32>() == 0.0;
    is_finite.then(|| maxima.into_iter().fold(f32::MIN, f32::max))
}

/// Returns the `count` largest finite logits of a row, in descending order.
fn top_k(row: &[f32], count: usize) -> Vec<Candidate> {
    let finite = row.iter().enumerate().filter(|(_, logit)| logit.is_finite());
    let mut keys: Vec<u64> = finite.map(|(id, &logit)| sort_key(id, logit)).collect();
    if count < keys.len() {
        keys.select_nth_unstable(count);
        keys.truncate(count);
    }
    keys.sort_unstable();
    keys.into_iter()
        .map(|key| {
            let id = key as u32;
            Candidate { id, logit: row[id as usize] }
        })
        .collect()
}

/// Returns an integer that sorts by descending logit and then by ascending id. Its low half is the id.
fn sort_key(id: usize, logit: f32) -> u64 {
    let bits = logit.to_bits();
    let descending = if bits & SIGN_BIT != 0 { bits } else { !bits & !SIGN_BIT };
    u64::from(descending) << u32::BITS | id as u64
}
