//! Tests sampling and log-probabilities on small rows of logits.

use super::{Mask, Sampler, Sampling};
use crate::engine::program::Logits;

const PROBABILITIES: [f32; 4] = [0.1, 0.4, 0.2, 0.3];

/// Returns logits for `PROBABILITIES`, shifted so that they are not normalized already.
fn unnormalized_logits() -> [f32; 4] {
    PROBABILITIES.map(|probability| probability.ln() + 1.3)
}

fn sample(sampler: &mut Sampler, row: &[f32], mask: Mask) -> Option<u32> {
    let logits = Logits::All(row);
    sampler.sample(logits, logits.max_logit()?, mask)
}

#[test]
fn each_parameter_gives_its_distribution() {
    const DRAWS: usize = 20_000;
    const TOLERANCE: f32 = 0.012;
    let logits = unnormalized_logits();
    let random = || Sampling { temperature: 1.0, seed: 7, ..Sampling::default() };
    for (params, weights) in [
        (Sampling::default(), [0.0, 1.0, 0.0, 0.0]),
        (random(), [1.0, 4.0, 2.0, 3.0]),
        (Sampling { temperature: 0.5, ..random() }, [1.0, 16.0, 4.0, 9.0]),
        (Sampling { top_k: Some(2), ..random() }, [0.0, 4.0, 0.0, 3.0]),
        (Sampling { top_p: Some(0.75), ..random() }, [0.0, 4.0, 2.0, 3.0]),
        (Sampling { top_k: Some(2), top_p: Some(0.5), ..random() }, [0.0, 1.0, 0.0, 0.0]),
        (Sampling { min_p: 0.4, ..random() }, [0.0, 4.0, 2.0, 3.0]),
        (Sampling { min_p: 0.4, temperature: 0.5, ..random() }, [0.0, 16.0, 0.0, 9.0]),
        (Sampling { min_p: 1.0, ..random() }, [0.0, 1.0, 0.0, 0.0]),
        // The entropy is 1.28, and the surprisals are 2.30, 0.92, 1.61 and 1.20.
        (Sampling { typical_p: Some(0.45), ..random() }, [0.0, 0.0, 2.0, 3.0]),
        (Sampling { logit_bias: vec![(0, 5f32.ln()), (3, -100.0)], ..random() }, [5.0, 4.0, 2.0, 0.0]),
    ] {
        let mut sampler = Sampler::new(params, &[]);
        let mut observed = [0.0f32; 4];
        for _ in 0..DRAWS {
            let id = sample(&mut sampler, &logits, Mask::Without(&[])).unwrap();
            observed[id as usize] += 1.0 / DRAWS as f32;
        }
        let expected = weights.map(|weight| weight / weights.iter().sum::<f32>());
        for (share, expected_share) in observed.into_iter().zip(expected) {
            assert!((share - expected_share).abs() < TOLERANCE, "{observed:?} is not {expected:?}");
            assert_eq!(share == 0.0, expected_share == 0.0, "{observed:?} is not {expected:?}");
        }
    }
}

#[test]
fn only_the_repetition_penalty_counts_the_prompt() {
    let greedy = Sampling::default;
    for (params, logits, expected) in [
        (Sampling { repetition_penalty: Some(2.0), ..greedy() }, [3.0, 2.0, 1.2], [1, 0, 0, 0]),
        (Sampling { repetition_penalty: Some(2.0), ..greedy() }, [-1.0, -1.5, -2.5], [1, 0, 0, 0]),
        (Sampling { presence_penalty: 1.5, ..greedy() }, [3.0, 2.0, 1.2], [0, 1, 0, 0]),
        (Sampling { frequency_penalty: 0.7, ..greedy() }, [3.0, 2.0, 1.2], [0, 0, 1, 0]),
    ] {
        let mut sampler = Sampler::new(params, &[0]);
        let output: Vec<u32> = (0..4).map(|_| sample(&mut sampler, &logits, Mask::Without(&[])).unwrap()).collect();
        assert_eq!(output, expected);
    }
}

#[test]
fn a_mask_overrides_any_bias_and_may_leave_no_token() {
    let mut sampler = Sampler::new(Sampling { logit_bias: vec![(1, 100.0)], ..Sampling::default() }, &[]);
    assert_eq!(sample(&mut sampler, &PROBABILITIES, Mask::Without(&[1, 9])), Some(3));
    assert_eq!(sample(&mut sampler, &PROBABILITIES, Mask::Only(&mut [0, 2].into_iter())), Some(2));
    assert_eq!(sample(&mut sampler, &PROBABILITIES, Mask::Only(&mut [].into_iter())), None);
}

#[test]
fn a_logit_that_is_not_finite_gives_no_token() {
    for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for index in [0, 36] {
            let mut logits = [0.0; 37];
            logits[index] = value;
            assert_eq!(Logits::All(&logits).max_logit(), None);
        }
    }
}

#[test]
fn logprobs_are_normalized_and_sorted() {
    let logits = unnormalized_logits();
    let (logprob, top) = Logits::All(&logits).logprobs(logits[1], 0, 3);
    assert!((logprob - 0.1f32.ln()).abs() < 1e-6);
    assert_eq!(top.iter().map(|entry| entry.id).collect::<Vec<_>>(), [1, 3, 2]);
}
