//! Compares the tokens that a device selects and draws with those that the host takes from the same logits.

use crate::{
    engine::{
        program::{Executor, Logits, Step},
        sample::{Mask, Sampler, Sampling},
    },
    error::Result,
};

const TOP_K: usize = 5;
/// The two sums over a row differ only in their order.
const LOGPROB_TOLERANCE: f32 = 1e-3;

/// Returns the sampler of one row. Every way in which a device samples has some rows.
fn sampler_of_row(row: usize) -> Sampler {
    let random = Sampling { temperature: 0.8, seed: row as u64, ..Sampling::default() };
    let params = match row % 6 {
        0 => random,
        1 => Sampling { top_p: Some(0.9), ..random },
        2 => Sampling { min_p: 0.05, ..random },
        3 => Sampling { top_p: Some(0.5), min_p: 0.3, ..random },
        4 => Sampling { top_k: Some(TOP_K), repetition_penalty: Some(1.5), ..random },
        _ => Sampling { logit_bias: vec![(7, 9.0)], presence_penalty: 1.5, frequency_penalty: 0.5, ..random },
    };
    let prompt: Vec<u32> = (0..2000).collect();
    let mut sampler = Sampler::new(params, &prompt);
    sampler.record(7);
    sampler
}

/// Returns the share of the step's rows in which the device and the host differ.
pub(super) fn selection_error(gpu: &mut dyn Executor, step: &mut Step) -> Result<f64> {
    let whole_row = |logits: Logits| if let Logits::All(row) = logits { row.to_vec() } else { Vec::new() };
    let whole_rows: Vec<Vec<f32>> = gpu.run(step, None)?.into_iter().map(whole_row).collect();

    let mut are_adjusted = Vec::new();
    for (row, span) in step.spans.iter_mut().enumerate() {
        let mut selection = sampler_of_row(row).selection(&[]).expect("these settings need no whole row");
        selection.top_k = TOP_K;
        are_adjusted.push(!selection.adjustments.is_empty());
        span.selection = Some(selection);
    }

    let mut wrong_rows = 0;
    for (row, selected) in gpu.run(step, None)?.into_iter().enumerate() {
        let whole = Logits::All(&whole_rows[row]);
        let (Some(selected_max), Some(whole_max)) = (selected.max_logit(), whole.max_logit()) else {
            return Ok(f64::INFINITY);
        };
        if !are_adjusted[row] {
            let best = whole.top_candidates(1)[0].id;
            let logprob_error = selected.logprobs(selected_max, best, 0).0 - whole.logprobs(whole_max, best, 0).0;
            let is_close = logprob_error.abs() <= LOGPROB_TOLERANCE;
            // Unlike a draw, these must never differ.
            if !is_close || selected.top_candidates(TOP_K) != whole.top_candidates(TOP_K) {
                return Ok(1.0);
            }
        }
        let draw = |logits, max_logit| sampler_of_row(row).propose(logits, max_logit, Mask::Without(&[]));
        wrong_rows += usize::from(draw(selected, selected_max) != draw(whole, whole_max));
    }
    Ok(wrong_rows as f64 / whole_rows.len() as f64)
}
