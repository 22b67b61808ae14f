//! Computes each of RWKV's ops for one token.
#![allow(clippy::needless_range_loop, reason = "one index runs through several buffers")]

use super::math::{dot, multiply, normalize, to_f64};
use crate::engine::program::{
    Decay, DeltaTerms, HeadBonus, HeadNorm, MatrixWkv, TokenShift, UpdateRule, ValueResidual, Wkv4,
};

/// One token's row of every buffer: `[buffer][column]`.
pub type TokenRows = [Vec<f64>];

/// The state is the previous token's input.
pub fn token_shift(op: &TokenShift, token: &mut TokenRows, state: &mut [f64]) {
    let x = token[op.input].clone();
    for (index, &output) in op.outputs.iter().enumerate() {
        let mix_weights = match op.mix_weights.get(index) {
            Some(mix_weights) => to_f64(mix_weights),
            None => token[output].clone(),
        };
        for column in 0..x.len() {
            token[output][column] = x[column] + (state[column] - x[column]) * mix_weights[column];
        }
    }
    state.copy_from_slice(&x);
}

/// The state has three values for each column. An f64 does not overflow here, so the third, an exponent, is unused.
pub fn wkv4(op: &Wkv4, token: &mut TokenRows, state: &mut [f64]) {
    for (column, [numerator, denominator, _]) in state.as_chunks_mut().0.iter_mut().enumerate() {
        let weight = token[op.key][column].exp();
        let value = token[op.value][column];
        let bonus = f64::from(op.bonus[column]).exp();
        let decay = f64::from(op.decay[column]).exp();

        let mean = (*numerator + bonus * weight * value) / (*denominator + bonus * weight);
        token[op.output][column] = token[op.receptance][column] * mean;
        *numerator = decay * *numerator + weight * value;
        *denominator = decay * *denominator + weight;
    }
}

pub fn delta_terms(op: &DeltaTerms, token: &mut TokenRows) {
    let scaled_key = multiply(&token[op.key], &to_f64(&op.removal_scale));
    token[op.removal_key].clear();
    for head in scaled_key.chunks(op.head_size) {
        let norm = dot(head, head).sqrt();
        token[op.removal_key].extend(head.iter().map(|x| x / norm));
    }

    for column in 0..scaled_key.len() {
        let learning_rate = token[op.learning_rate][column];
        let key_scale = 1.0 + (learning_rate - 1.0) * f64::from(op.rate_mix[column]);
        token[op.replacement_key][column] = token[op.key][column] * key_scale;
        token[op.learning_rate][column] = learning_rate * token[op.removal_key][column];
        if let Some(ValueResidual { value, first_value, mix_weight }) = op.value_residual {
            token[value][column] += (token[first_value][column] - token[value][column]) * token[mix_weight][column];
        }
    }
}

/// The state is `[key column, value column within the head]`.
pub fn matrix_wkv(op: &MatrixWkv, token: &mut TokenRows, state: &mut [f64]) {
    let size = op.head_size;
    let old_state = state.to_vec();
    let decay = match &op.decay {
        Decay::Fixed(decay) => to_f64(decay),
        Decay::Computed(buffer) => token[*buffer].clone(),
    };

    for value_column in 0..decay.len() {
        let head_start = value_column / size * size;
        let head = head_start..head_start + size;
        let state_index = |key_column: usize| key_column * size + value_column % size;

        let mut output = 0.0;
        for key_column in head.clone() {
            let index = state_index(key_column);
            let kv = token[op.key][key_column] * token[op.value][value_column];
            state[index] = decay[key_column] * old_state[index] + kv;
            let readout = match &op.rule {
                UpdateRule::Bonus(bonus) => old_state[index] + f64::from(bonus[key_column]) * kv,
                UpdateRule::Delta { removal_key, learning_rate } => {
                    let removed = head.clone().map(|other| token[*removal_key][other] * old_state[state_index(other)]);
                    state[index] -= token[*learning_rate][key_column] * removed.sum::<f64>();
                    state[index]
                }
            };
            output += token[op.receptance][key_column] * readout;
        }
        token[op.output][value_column] = output;
    }
}

pub fn head_norm(op: &HeadNorm, token: &mut TokenRows) {
    for head_start in (0..op.weight.len()).step_by(op.head_size) {
        let head = head_start..head_start + op.head_size;
        let x = &token[op.input][head.clone()];
        let bias = op.bias.as_ref().map(|bias| &bias[head.clone()]);
        let mut y = normalize(x, &op.weight[head.clone()], bias, op.epsilon);

        if let Some(HeadBonus { receptance, key, value, weight: bonus_weight }) = &op.bonus {
            let products = multiply(&token[*receptance][head.clone()], &token[*key][head.clone()]);
            let bonus = dot(&products, &to_f64(&bonus_weight[head.clone()]));
            for (y, value) in y.iter_mut().zip(&token[*value][head.clone()]) {
                *y += bonus * value;
            }
        }

        let gated = multiply(&y, &token[op.gate][head.clone()]);
        token[op.output][head].copy_from_slice(&gated);
    }
}
