//! Chooses the next token: bias and penalties, the mask, temperature, then top-k, top-p and typical-p.

mod logits;

use std::collections::{BTreeMap, BTreeSet};

pub use self::logits::Logprob;
use super::program::{Candidate, Logits};
use crate::{
    error::{Error, Result},
    random::RandomStream,
};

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
    /// Then keeps the fewest tokens that hold this share, taking first those whose surprise is nearest the entropy.
    pub typical_p: Option<f32>,
    /// Divides the positive logits of tokens in the prompt or the output, and multiplies the negative ones.
    pub repetition_penalty: Option<f32>,
    /// Taken from the logit of each token that the output has.
    pub presence_penalty: f32,
    /// Taken from a token's logit for each time that the output has it.
    pub frequency_penalty: f32,
    /// Added to the logits of these ids, before the penalties.
    pub logit_bias: Vec<(u32, f32)>,
    /// The same seed gives the same draws, whatever else the engine is doing.
    pub seed: u64,
}

impl Sampling {
    pub(super) fn check(&self) -> Result<()> {
        let is_share = |share: Option<f32>| share.is_none_or(|share| share > 0.0 && share <= 1.0);
        let is_modest = |amount: f32| (-100.0..=100.0).contains(&amount);
        let checks = [
            ("temperature", (0.0..f32::INFINITY).contains(&self.temperature), "0 or more"),
            ("top_k", self.top_k != Some(0), "1 or more"),
            ("top_p", is_share(self.top_p), "above 0 and at most 1"),
            ("typical_p", is_share(self.typical_p), "above 0 and at most 1"),
            (
                "repetition_penalty",
                self.repetition_penalty.is_none_or(|by| (0.01..=100.0).contains(&by)),
                "from 0.01 to 100",
            ),
            ("presence_penalty", is_modest(self.presence_penalty), "from -100 to 100"),
            ("frequency_penalty", is_modest(self.frequency_penalty), "from -100 to 100"),
            ("logit_bias", self.logit_bias.iter().all(|(_, bias)| is_modest(*bias)), "from -100 to 100"),
        ];
        match checks.iter().find(|(_, holds, _)| !holds) {
            Some((name, _, range)) => {
                Err(Error::input(format!("{name} is out of range")).fix(format!("use a value that is {range}")))
            }
            None => Ok(()),
        }
    }

    fn adjusts(&self) -> bool {
        self.repetition_penalty.is_some_and(|by| by != 1.0)
            || self.presence_penalty != 0.0
            || self.frequency_penalty != 0.0
            || !self.logit_bias.is_empty()
    }

    /// If only some of the largest logits can matter, how many.
    pub(super) fn candidates(&self) -> Option<usize> {
        if self.temperature == 0.0 { Some(1) } else { self.top_k }.filter(|_| !self.adjusts())
    }
}

/// The tokens that may be chosen.
pub(super) enum Mask<'a> {
    Without(&'a [u32]),
    Only(&'a mut dyn Iterator<Item = usize>),
}

pub(super) struct Sampler {
    sampling: Sampling,
    stream: RandomStream,
    /// The tokens of the prompt and the output, and how often the output has each. Kept only for penalties.
    seen: BTreeSet<u32>,
    counts: BTreeMap<u32, f32>,
}

impl Sampler {
    pub fn new(sampling: Sampling, prompt: &[u32]) -> Self {
        let seen = prompt.iter().copied().filter(|_| sampling.adjusts()).collect();
        Self { stream: RandomStream::new(sampling.seed, "sampling", &[]), sampling, seen, counts: BTreeMap::new() }
    }

    /// `best` is the largest of the logits, which are finite. `None` if the mask leaves no token.
    pub fn choose(&mut self, logits: Logits, best: f32, mask: Mask) -> Option<u32> {
        let id = match (logits, mask) {
            (Logits::All(logits), mask) if self.sampling.adjusts() || !matches!(mask, Mask::Without([])) => {
                let adjusted = self.adjust(logits, mask);
                let best =
                    Some(adjusted.iter().copied().fold(f32::NEG_INFINITY, f32::max)).filter(|best| best.is_finite())?;
                self.draw(Logits::All(&adjusted), best)
            }
            _ => self.draw(logits, best),
        }?;
        if self.sampling.adjusts() {
            self.seen.insert(id);
            *self.counts.entry(id).or_default() += 1.0;
        }
        Some(id)
    }

    fn adjust(&self, logits: &[f32], mask: Mask) -> Vec<f32> {
        let (mut logits, sampling) = (logits.to_vec(), &self.sampling);
        sampling.logit_bias.iter().for_each(|&(id, bias)| logits[id as usize] += bias);
        for (&id, by) in self.seen.iter().zip(sampling.repetition_penalty.iter().cycle()) {
            let logit = &mut logits[id as usize];
            *logit = if *logit > 0.0 { *logit / by } else { *logit * by };
        }
        for (&id, count) in &self.counts {
            logits[id as usize] -= sampling.presence_penalty + sampling.frequency_penalty * count;
        }
        match mask {
            Mask::Without(ids) => ids
                .iter()
                .for_each(|&id| logits.get_mut(id as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY)),
            Mask::Only(ids) => {
                let mut allowed = vec![f32::NEG_INFINITY; logits.len()];
                ids.for_each(|id| allowed[id] = logits[id]);
                logits = allowed;
            }
        }
        logits
    }

    fn draw(&mut self, logits: Logits, best: f32) -> Option<u32> {
        let Sampling { temperature, top_k, top_p, typical_p, .. } = self.sampling;
        let [top_p, typical_p] = [top_p, typical_p].map(|share| share.filter(|&share| share < 1.0));
        let candidates = match logits {
            Logits::All(all) if temperature == 0.0 => {
                return all.iter().position(|&logit| logit == best).map(|id| id as u32);
            }
            Logits::Best(best, _) if temperature == 0.0 => return Some(best[0].id),
            Logits::All(all) if top_k.is_none() && top_p.is_none() => (0..)
                .zip(all)
                .filter(|(_, logit)| logit.is_finite())
                .map(|(id, &logit)| Candidate { id, logit })
                .collect(),
            _ => logits.likeliest(top_k.unwrap_or(usize::MAX)),
        };
        let weight = |one: &Candidate| (one.id, f64::from(((one.logit - best) / temperature).exp()));
        let mut weights: Vec<(u32, f64)> = candidates.iter().map(weight).filter(|(_, weight)| *weight > 0.0).collect();
        if let Some(share) = top_p {
            weights.truncate(reach(&weights, share.into()) + 1);
        }
        if let Some(share) = typical_p {
            // Surprise and entropy differ from these by the same logarithm of the total.
            let mean = weights.iter().map(|(_, weight)| weight * weight.ln()).sum::<f64>() / total(&weights);
            weights.sort_by_cached_key(|(_, weight)| (weight.ln() - mean).abs().to_bits());
            weights.truncate(reach(&weights, share.into()) + 1);
        }
        weights.get(reach(&weights, self.stream.unit())).map(|(id, _)| *id)
    }
}

fn total(weights: &[(u32, f64)]) -> f64 {
    weights.iter().map(|(_, weight)| weight).sum()
}

/// The index at which the running total reaches this share of the whole.
fn reach(weights: &[(u32, f64)], share: f64) -> usize {
    let (goal, mut sum) = (share * total(weights), 0.0);
    let reached = weights.iter().position(|(_, weight)| {
        sum += weight;
        sum >= goal
    });
    reached.unwrap_or(weights.len().saturating_sub(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 4] = [0.1, 0.4, 0.2, 0.3];

    fn choose(sampler: &mut Sampler, logits: &[f32], mask: Mask) -> Option<u32> {
        sampler.choose(Logits::All(logits), Logits::All(logits).largest()?, mask)
    }

    #[test]
    fn each_setting_gives_its_distribution() {
        let (logits, warm) =
            (PROBABILITIES.map(|p| p.ln() + 1.3), || Sampling { temperature: 1.0, seed: 7, ..Sampling::default() });
        for (sampling, expected) in [
            (Sampling::default(), [0.0, 1.0, 0.0, 0.0]),
            (warm(), [1.0, 4.0, 2.0, 3.0]),
            (Sampling { temperature: 0.5, ..warm() }, [1.0, 16.0, 4.0, 9.0]),
            (Sampling { top_k: Some(2), ..warm() }, [0.0, 4.0, 0.0, 3.0]),
            (Sampling { top_p: Some(0.75), ..warm() }, [0.0, 4.0, 2.0, 3.0]),
            (Sampling { top_k: Some(2), top_p: Some(0.5), ..warm() }, [0.0, 1.0, 0.0, 0.0]),
            // The entropy is 1.28, and the surprises are 2.30, 0.92, 1.61 and 1.20.
            (Sampling { typical_p: Some(0.45), ..warm() }, [0.0, 0.0, 2.0, 3.0]),
            (Sampling { logit_bias: vec![(0, 5f32.ln()), (3, -100.0)], ..warm() }, [5.0, 4.0, 2.0, 0.0]),
        ] {
            let (mut sampler, mut seen) = (Sampler::new(sampling, &[]), [0.0f32; 4]);
            (0..20_000).for_each(|_| {
                seen[choose(&mut sampler, &logits, Mask::Without(&[])).unwrap() as usize] += 1.0 / 20_000.0
            });
            let expected = expected.map(|weight| weight / expected.iter().sum::<f32>());
            let is_close =
                |(seen, expected): (&f32, f32)| (seen - expected).abs() < 0.012 && (*seen == 0.0) == (expected == 0.0);
            assert!(seen.iter().zip(expected).all(is_close), "{seen:?} is not {expected:?}");
        }
    }

    #[test]
    fn only_the_repetition_penalty_counts_the_prompt() {
        let greedy = Sampling::default;
        for (sampling, logits, expected) in [
            (Sampling { repetition_penalty: Some(2.0), ..greedy() }, [3.0, 2.0, 1.2], [1, 0, 0, 0]),
            (Sampling { repetition_penalty: Some(2.0), ..greedy() }, [-1.0, -1.5, -2.5], [1, 0, 0, 0]),
            (Sampling { presence_penalty: 1.5, ..greedy() }, [3.0, 2.0, 1.2], [0, 1, 0, 0]),
            (Sampling { frequency_penalty: 0.7, ..greedy() }, [3.0, 2.0, 1.2], [0, 0, 1, 0]),
        ] {
            let mut sampler = Sampler::new(sampling, &[0]);
            assert_eq!([(); 4].map(|()| choose(&mut sampler, &logits, Mask::Without(&[])).unwrap()), expected);
        }
    }

    #[test]
    fn a_mask_wins_over_any_bias_and_may_leave_nothing() {
        let mut sampler = Sampler::new(Sampling { logit_bias: vec![(1, 100.0)], ..Sampling::default() }, &[]);
        assert_eq!(choose(&mut sampler, &PROBABILITIES, Mask::Without(&[1, 9])), Some(3));
        assert_eq!(choose(&mut sampler, &PROBABILITIES, Mask::Only(&mut [0, 2].into_iter())), Some(2));
        assert_eq!(choose(&mut sampler, &PROBABILITIES, Mask::Only(&mut [].into_iter())), None);
    }

    #[test]
    fn a_logit_that_is_not_finite_gives_no_token() {
        for (bad, at) in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].into_iter().flat_map(|bad| [(bad, 0), (bad, 36)])
        {
            let mut logits = [0.0; 37];
            logits[at] = bad;
            assert_eq!(Logits::All(&logits).largest(), None);
        }
    }

    #[test]
    fn logprobs_are_normalized_and_sorted() {
        let logits = PROBABILITIES.map(|p| p.ln() + 1.3);
        let (chosen, top) = Logits::All(&logits).logprobs(logits[1], 0, 3);
        assert!((chosen - 0.1f32.ln()).abs() < 1e-6);
        assert_eq!(top.iter().map(|one| one.id).collect::<Vec<_>>(), [1, 3, 2]);
    }
}
