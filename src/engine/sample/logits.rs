//! Reads a row of logits, whether all of it came from the device or only its best.

use serde::Serialize;

use crate::engine::program::{Candidate, Logits};

/// A token and its log-probability: the model's own, before any sampling transform.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Logprob {
    /// The token.
    pub id: u32,
    /// The natural logarithm of its probability.
    pub logprob: f32,
}

impl Logits<'_> {
    /// The largest logit, if all are finite: any token chosen from another row would be a lie.
    pub fn largest(self) -> Option<f32> {
        let logits = match self {
            Self::All(logits) => logits,
            Self::Best(best, log_total) => return log_total.is_finite().then(|| best[0].logit),
        };
        // Independent lanes, so that the loop becomes SIMD. x * 0 is NaN unless x is finite.
        let (mut best, mut poison) = ([f32::MIN; 16], [0.0; 16]);
        let (whole, rest) = logits.as_chunks::<16>();
        let mut last = [f32::MIN; 16];
        last[..rest.len()].copy_from_slice(rest);
        for chunk in whole.iter().chain([&last]) {
            for lane in 0..16 {
                best[lane] = if chunk[lane] > best[lane] { chunk[lane] } else { best[lane] };
                poison[lane] += chunk[lane] * 0.0;
            }
        }
        (poison.iter().sum::<f32>() == 0.0).then(|| best.into_iter().fold(f32::MIN, f32::max))
    }

    /// The `count` likeliest, best first; the lower id wins a tie.
    pub fn likeliest(self, count: usize) -> Vec<Candidate> {
        let logits = match self {
            Self::All(logits) if count > 0 => logits,
            Self::All(_) => return Vec::new(),
            Self::Best(best, _) => return best[..count.min(best.len())].to_vec(),
        };
        // A key that sorts as the logit does, downwards, with the id in its low half.
        let key = |(id, logit): (usize, &f32)| {
            let bits = logit.to_bits();
            u64::from(if bits >> 31 == 1 { bits } else { !bits & !(1 << 31) }) << 32 | id as u64
        };
        let mut keys: Vec<u64> = logits.iter().enumerate().filter(|(_, logit)| logit.is_finite()).map(key).collect();
        if count < keys.len() {
            keys.select_nth_unstable(count);
            keys.truncate(count);
        }
        keys.sort_unstable();
        keys.into_iter().map(|key| Candidate { id: key as u32, logit: logits[key as u32 as usize] }).collect()
    }

    /// The log-probability of `chosen`, and the `top` likeliest tokens. `best` is the largest logit.
    pub fn logprobs(self, best: f32, chosen: u32, top: usize) -> (f32, Vec<Logprob>) {
        let (logit, log_total) = match self {
            Self::All(logits) => (
                logits[chosen as usize],
                logits.iter().map(|logit| f64::from((logit - best).exp())).sum::<f64>().ln() as f32,
            ),
            Self::Best(all, log_total) => {
                (all.iter().find(|one| one.id == chosen).map_or(f32::NAN, |one| one.logit), log_total)
            }
        };
        let top =
            self.likeliest(top).into_iter().map(|one| Logprob { id: one.id, logprob: one.logit - best - log_total });
        (logit - best - log_total, top.collect())
    }
}
