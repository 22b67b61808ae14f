//! Computes the ops of linear attention for one token.

use super::{
    math::{dot, sigmoid},
    rwkv::TokenRows,
};
use crate::engine::program::{CausalConv, DeltaHeads, GatedDelta, ValueHeadOrder};

/// The state is the past inputs, with the oldest first.
pub fn causal_conv(op: &CausalConv, token: &mut TokenRows, state: &mut [f64]) {
    let width = token[op.input].len();
    let window = [&state[..], &token[op.input][..]].concat();
    for (column, output) in token[op.output].iter_mut().enumerate() {
        let terms = op.taps.iter().zip(window.chunks(width)).map(|(tap, x)| f64::from(tap[column]) * x[column]);
        let sum: f64 = terms.sum();
        *output = sum * sigmoid(sum);
    }
    state.copy_from_slice(&window[width..]);
}

/// The state is `[head, value, key]`.
pub fn gated_delta(op: &GatedDelta, token: &mut TokenRows, state: &mut [f64]) {
    let DeltaHeads { key_count, value_count, key_size, value_size, order } = op.heads;
    let qkv = token[op.qkv].clone();
    let (queries, keys_and_values) = qkv.split_at(key_count * key_size);
    let (keys, values) = keys_and_values.split_at(key_count * key_size);

    for (value_column, state_column) in state.chunks_mut(key_size).enumerate() {
        let head = value_column / value_size;
        let key_head = match order {
            ValueHeadOrder::Grouped => head * key_count / value_count,
            ValueHeadOrder::Tiled => head % key_count,
        };
        let query = unit_length(&queries[key_head * key_size..][..key_size]);
        let key = unit_length(&keys[key_head * key_size..][..key_size]);

        let softplus = (1.0 + token[op.time_step][head].exp()).ln();
        let decay = (f64::from(op.decay_rates[head]) * softplus).exp();
        for entry in state_column.iter_mut() {
            *entry *= decay;
        }
        let change = (values[value_column] - dot(state_column, &key)) * token[op.learning_rate][head];
        for (entry, key) in state_column.iter_mut().zip(&key) {
            *entry += key * change;
        }
        token[op.output][value_column] = dot(state_column, &query) / (key_size as f64).sqrt();
    }
}

fn unit_length(x: &[f64]) -> Vec<f64> {
    let length = (dot(x, x) + 1e-6).sqrt();
    x.iter().map(|x| x / length).collect()
}
