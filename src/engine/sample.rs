//! Chooses the next token from a row of logits.

use serde::Serialize;

use crate::random::Stream;

/// How tokens are chosen. The default is greedy.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. Zero is greedy.
    pub temperature: f32,
    /// Keeps only this many of the likeliest tokens.
    pub top_k: Option<usize>,
    /// Then keeps the fewest likeliest tokens that hold this share of the probability.
    pub top_p: Option<f32>,
    /// The same seed gives the same draws, whatever else the engine is doing.
    pub seed: u64,
}

/// A token and its log-probability: the model's own, before any sampling transform.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Logprob {
    /// The token.
    pub id: u32,
    /// The natural logarithm of its probability.
    pub logprob: f32,
}

pub(super) struct Sampler {
    sampling: Sampling,
    stream: Stream,
}

impl Sampler {
    pub fn new(sampling: Sampling) -> Self {
        Self { stream: Stream::new(sampling.seed, "sampling", &[]), sampling }
    }

    /// `None` if a logit is not finite: any token chosen from such a row would be a lie.
    pub fn choose(&mut self, logits: &[f32]) -> Option<u32> {
        let best = largest(logits)?;
        let Sampling { temperature, top_k, top_p, .. } = self.sampling;
        if temperature == 0.0 {
            return logits.iter().position(|&logit| logit == best).map(|id| id as u32);
        }
        let top_p = top_p.filter(|&share| share < 1.0);
        let ids = match (top_k, top_p) {
            (None, None) => (0..logits.len() as u32).collect(),
            _ => likeliest(logits, top_k.unwrap_or(logits.len())),
        };
        let mut total = 0.0;
        let running_totals = ids.iter().map(|&id| {
            total += f64::from(((logits[id as usize] - best) / temperature).exp());
            total
        });
        let mut totals: Vec<f64> = running_totals.collect();
        if let Some(share) = top_p {
            totals.truncate(totals.partition_point(|&sum| sum < f64::from(share) * total) + 1);
        }
        let draw = self.stream.unit() * totals.last()?;
        Some(ids[totals.partition_point(|&sum| sum <= draw).min(totals.len() - 1)])
    }
}

/// The largest logit, if all are finite.
fn largest(logits: &[f32]) -> Option<f32> {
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

/// The `count` likeliest ids, best first; the lower id wins a tie.
fn likeliest(logits: &[f32], count: usize) -> Vec<u32> {
    // A key that sorts as the logit does, downwards, with the id in its low half.
    let key = |(id, logit): (usize, &f32)| {
        let bits = logit.to_bits();
        u64::from(if bits >> 31 == 1 { bits } else { !bits & !(1 << 31) }) << 32 | id as u64
    };
    let mut keys: Vec<u64> = logits.iter().enumerate().map(key).collect();
    if count < keys.len() {
        keys.select_nth_unstable(count);
        keys.truncate(count);
    }
    keys.sort_unstable();
    keys.into_iter().map(|key| key as u32).collect()
}

/// The log-probability of `chosen`, and the `top` likeliest tokens.
pub(super) fn logprobs(logits: &[f32], chosen: u32, top: usize) -> (f32, Vec<Logprob>) {
    let best = logits.iter().copied().fold(f32::MIN, f32::max);
    let log_total = logits.iter().map(|logit| f64::from((logit - best).exp())).sum::<f64>().ln() as f32;
    let of = |id: u32| Logprob { id, logprob: logits[id as usize] - best - log_total };
    (of(chosen).logprob, likeliest(logits, top).into_iter().map(of).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 4] = [0.1, 0.4, 0.2, 0.3];

    #[test]
    fn each_setting_gives_its_distribution() {
        let logits = PROBABILITIES.map(|p| p.ln() + 1.3);
        for (temperature, top_k, top_p, expected) in [
            (0.0, None, None, [0.0, 1.0, 0.0, 0.0]),
            (1.0, None, None, PROBABILITIES),
            (0.5, None, None, [1.0 / 30.0, 16.0 / 30.0, 4.0 / 30.0, 9.0 / 30.0]),
            (1.0, Some(2), None, [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]),
            (1.0, None, Some(0.75), [0.0, 4.0 / 9.0, 2.0 / 9.0, 3.0 / 9.0]),
            (1.0, Some(2), Some(0.5), [0.0, 1.0, 0.0, 0.0]),
        ] {
            let (mut sampler, mut seen) = (Sampler::new(Sampling { temperature, top_k, top_p, seed: 7 }), [0.0f32; 4]);
            (0..20_000).for_each(|_| seen[sampler.choose(&logits).unwrap() as usize] += 1.0 / 20_000.0);
            let close = seen
                .iter()
                .zip(expected)
                .all(|(seen, expected)| (seen - expected).abs() < 0.012 && (*seen == 0.0) == (expected == 0.0));
            assert!(close, "{seen:?} is not {expected:?}");
        }
    }

    #[test]
    fn a_logit_that_is_not_finite_gives_no_token() {
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            for at in [0, 36] {
                let mut logits = [0.0; 37];
                logits[at] = bad;
                assert_eq!(Sampler::new(Sampling::default()).choose(&logits), None);
            }
        }
    }

    #[test]
    fn logprobs_are_normalized_and_sorted() {
        let (chosen, top) = logprobs(&PROBABILITIES.map(|p| p.ln() + 1.3), 0, 3);
        assert!((chosen - 0.1f32.ln()).abs() < 1e-6);
        assert_eq!(top.iter().map(|one| one.id).collect::<Vec<_>>(), [1, 3, 2]);
    }
}
