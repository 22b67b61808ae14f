//! Samples a token after the bias and penalties, the mask, the temperature, top-k, top-p, min-p and typical-p, in order.

use std::collections::BTreeMap;

use super::params::Sampling;
use crate::{
    engine::program::{Candidate, LogitAdjustment, Logits, MAX_ADJUSTMENTS, Selection, TokenDraw},
    random::RandomStream,
};

/// This bias leaves a token no probability, and keeps its logit finite, as a device needs.
const BANNING_BIAS: f32 = -1e30;

/// The tokens that may be chosen.
pub(in crate::engine) enum Mask<'a> {
    /// Any token but these may be chosen.
    Without(&'a [u32]),
    /// Only these tokens may be chosen.
    Only(&'a mut dyn Iterator<Item = usize>),
}

impl Mask<'_> {
    fn is_unrestricted(&self) -> bool {
        matches!(self, Self::Without([]))
    }

    /// Sets the logit of each token that may not be chosen to negative infinity.
    fn apply(self, mut logits: Vec<f32>) -> Vec<f32> {
        match self {
            Self::Without(banned) => {
                for &id in banned {
                    if let Some(logit) = logits.get_mut(id as usize) {
                        *logit = f32::NEG_INFINITY;
                    }
                }
                logits
            }
            Self::Only(allowed) => {
                let mut masked = vec![f32::NEG_INFINITY; logits.len()];
                for id in allowed {
                    masked[id] = logits[id];
                }
                masked
            }
        }
    }
}

/// A token with its unnormalized probability.
struct WeightedToken {
    id: u32,
    weight: f64,
}

/// The sampling state of one request.
pub(in crate::engine) struct Sampler {
    params: Sampling,
    random: RandomStream,
    /// The random number of the next draw. It is known early, so that a device can make that draw.
    next_share: f64,
    /// The tokens that have a bias or a penalty.
    adjustments: BTreeMap<u32, LogitAdjustment>,
    /// How often each token is in the output. This is tracked only if there is a bias or a penalty.
    output_counts: BTreeMap<u32, f32>,
}

impl Sampler {
    pub fn new(params: Sampling, prompt: &[u32]) -> Self {
        let mut random = RandomStream::new(params.seed, "sampling", &[]);
        let next_share = random.unit_interval();
        let mut adjustments = BTreeMap::new();
        for &(id, bias) in &params.logit_bias {
            adjustment_of(&mut adjustments, id).bias += bias;
        }
        if let Some(penalty) = params.repetition_penalty.filter(|&penalty| penalty != 1.0) {
            for &id in prompt {
                adjustment_of(&mut adjustments, id).repetition_penalty = penalty;
            }
        }
        Self { params, random, next_share, adjustments, output_counts: BTreeMap::new() }
    }

    /// Returns what a device must do for the next draw, or `None` if that needs the whole row of logits.
    /// The `banned` tokens must be in the vocabulary.
    pub fn selection(&self, banned: &[u32]) -> Option<Selection> {
        if self.adjustments.len() + banned.len() > MAX_ADJUSTMENTS {
            return None;
        }
        let Sampling { temperature, top_k, top_p, min_p, typical_p, .. } = self.params;
        let mut selection = Selection::largest(1);
        match top_k {
            _ if self.params.is_greedy() => {}
            Some(top_k) => selection.top_k = top_k,
            None if typical_p.is_some_and(|share| share < 1.0) => return None,
            None => {
                let top_p = top_p.unwrap_or(1.0);
                selection.draw = Some(TokenDraw { temperature, top_p, min_p, share: self.next_share as f32 });
            }
        }

        let mut adjustments = self.adjustments.clone();
        for &id in banned {
            adjustment_of(&mut adjustments, id).bias = BANNING_BIAS;
        }
        selection.adjustments = adjustments.into_values().collect();
        Some(selection)
    }

    /// Samples from finite logits whose largest is `max_logit`. Returns `None` if the mask leaves no token.
    pub fn sample(&mut self, logits: Logits, max_logit: f32, mask: Mask) -> Option<u32> {
        let id = self.propose(logits, max_logit, mask)?;
        self.record(id);
        Some(id)
    }

    /// Draws a token as `sample` does, without counting it as a part of the output.
    pub fn propose(&mut self, logits: Logits, max_logit: f32, mask: Mask) -> Option<u32> {
        match logits {
            Logits::All(row) if self.params.has_bias_or_penalty() || !mask.is_unrestricted() => {
                let adjusted = mask.apply(self.apply_bias_and_penalties(row));
                let adjusted_max = adjusted.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                if !adjusted_max.is_finite() {
                    return None;
                }
                self.draw(Logits::All(&adjusted), adjusted_max)
            }
            Logits::TopK { drawn: Some(token), .. } => {
                self.take_share();
                Some(token.id)
            }
            _ => self.draw(logits, max_logit),
        }
    }

    /// Counts a token as a part of the output, for the penalties.
    pub fn record(&mut self, id: u32) {
        if self.params.has_bias_or_penalty() {
            let count = self.output_counts.entry(id).or_default();
            *count += 1.0;
            let adjustment = adjustment_of(&mut self.adjustments, id);
            adjustment.repetition_penalty = self.params.repetition_penalty.unwrap_or(1.0);
            adjustment.output_penalty = self.params.presence_penalty + self.params.frequency_penalty * *count;
        }
    }

    fn apply_bias_and_penalties(&self, logits: &[f32]) -> Vec<f32> {
        let mut logits = logits.to_vec();
        for adjustment in self.adjustments.values() {
            let logit = &mut logits[adjustment.id as usize];
            *logit = adjustment.apply(*logit);
        }
        logits
    }

    fn take_share(&mut self) -> f64 {
        std::mem::replace(&mut self.next_share, self.random.unit_interval())
    }

    fn draw(&mut self, logits: Logits, max_logit: f32) -> Option<u32> {
        if self.params.is_greedy() {
            return argmax(logits, max_logit);
        }
        let Sampling { temperature, top_k, .. } = self.params;
        let top_p = self.params.top_p.filter(|&share| share < 1.0);
        let typical_p = self.params.typical_p.filter(|&share| share < 1.0);

        let candidates = match logits {
            // Without top-k and top-p, the order does not matter, which saves sorting the row.
            Logits::All(row) if top_k.is_none() && top_p.is_none() => finite_candidates(row),
            _ => logits.top_candidates(top_k.unwrap_or(usize::MAX)),
        };
        let weigh = |candidate: &Candidate| WeightedToken {
            id: candidate.id,
            weight: f64::from(((candidate.logit - max_logit) / temperature).exp()),
        };
        let mut tokens: Vec<WeightedToken> = candidates.iter().map(weigh).filter(|token| token.weight > 0.0).collect();
        if let Some(share) = top_p {
            keep_leading_share(&mut tokens, share);
        }
        if self.params.min_p > 0.0 {
            // The likeliest token has a weight of one.
            tokens.retain(|token| token.weight >= f64::from(self.params.min_p));
        }
        if let Some(share) = typical_p {
            sort_by_typicality(&mut tokens);
            keep_leading_share(&mut tokens, share);
        }
        let index = index_at_share(&tokens, self.take_share());
        tokens.get(index).map(|token| token.id)
    }
}

fn adjustment_of(adjustments: &mut BTreeMap<u32, LogitAdjustment>, id: u32) -> &mut LogitAdjustment {
    adjustments.entry(id).or_insert(LogitAdjustment::neutral(id))
}

fn argmax(logits: Logits, max_logit: f32) -> Option<u32> {
    match logits {
        Logits::All(row) => row.iter().position(|&logit| logit == max_logit).map(|id| id as u32),
        Logits::TopK { candidates, .. } => Some(candidates[0].id),
    }
}

fn finite_candidates(row: &[f32]) -> Vec<Candidate> {
    (0..).zip(row).filter(|(_, logit)| logit.is_finite()).map(|(id, &logit)| Candidate { id, logit }).collect()
}

/// Sorts tokens by how far their surprisal is from the entropy, nearest first.
fn sort_by_typicality(tokens: &mut [WeightedToken]) {
    // The weights need no normalizing, because that would shift the surprisal and the entropy by the same amount.
    let weighted_log_sum: f64 = tokens.iter().map(|token| token.weight * token.weight.ln()).sum();
    let mean_log_weight = weighted_log_sum / total_weight(tokens);
    tokens.sort_by_cached_key(|token| (token.weight.ln() - mean_log_weight).abs().to_bits());
}

/// Keeps the fewest leading tokens that hold `share` of the total weight.
fn keep_leading_share(tokens: &mut Vec<WeightedToken>, share: f32) {
    let last_index = index_at_share(tokens, share.into());
    tokens.truncate(last_index + 1);
}

/// Returns the index at which the cumulative weight reaches `share` of the total.
fn index_at_share(tokens: &[WeightedToken], share: f64) -> usize {
    let threshold = share * total_weight(tokens);
    let mut cumulative = 0.0;
    for (index, token) in tokens.iter().enumerate() {
        cumulative += token.weight;
        if cumulative >= threshold {
            return index;
        }
    }
    tokens.len().saturating_sub(1)
}

fn total_weight(tokens: &[WeightedToken]) -> f64 {
    tokens.iter().map(|token| token.weight).sum()
}
