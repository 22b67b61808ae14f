//! Builds the time mix, which takes the place of attention, for each version of RWKV.
//!
//! The formulas use the papers' letters: `r` is the receptance, `k` the key, `v` the value, `g` the gate, `w` the decay,
//! `u` the current token's bonus and `a` the in-context learning rate. `x_r` is the token-shifted input from which `r`
//! is computed, and `S` is the matrix-valued state of one head.

use super::{
    Version,
    block::{BlockBuilder, Bottleneck, Buffers},
    shape::V6_SHIFT_OUTPUTS,
};
use crate::{
    engine::{
        architectures::builder::Linear,
        program::{
            BufferId, Decay, DeltaTerms, Epilogue, HeadBonus, HeadNorm, MatrixWkv, Op, TokenShift, UpdateRule,
            ValueResidual, Wkv4,
        },
        weights::{Matrix, TensorScope},
    },
    error::Result,
};

/// The trainer divides a head's output by 8 before a norm with an epsilon of 1e-5, which is equivalent to this epsilon.
const GROUP_NORM_EPSILON: f32 = 64e-5;

/// Adds `x += W_o gated_wkv`, where each version computes `gated_wkv` in its own way.
pub(super) fn time_mix(builder: &mut BlockBuilder, weights: &TensorScope, layer: usize) -> Result<()> {
    match builder.shape.version {
        Version::V4 => rwkv4(builder, weights)?,
        Version::V5 => rwkv5(builder, weights)?,
        Version::V6 => rwkv6(builder, weights)?,
        Version::V7 => rwkv7(builder, weights, layer)?,
    }
    let Buffers { gated_wkv, residual, .. } = builder.buffers;
    builder.project(weights, "output", gated_wkv, residual, Epilogue::Add)
}

/// Adds RWKV-4's time mix, which is a weighted average of the values so far in each channel.
///
/// ```text
/// weight of an earlier token = exp(k + w * tokens in between),  where w = -exp(time_decay)
/// weight of the current token = exp(k + u)
/// gated_wkv = sigmoid(r) * Σ(weight * v) / Σ weight
/// ```
fn rwkv4(builder: &mut BlockBuilder, weights: &TensorScope) -> Result<()> {
    let Buffers { receptance, key, value, gated_wkv, .. } = builder.buffers;
    let hidden_size = builder.shape.hidden_size;

    let [x_r, x_k, x_v] = builder.token_shift(weights, ['r', 'k', 'v'])?;
    builder.project(weights, "receptance", x_r, receptance, Epilogue::Sigmoid)?;
    builder.project(weights, "key", x_k, key, Epilogue::Store)?;
    builder.project(weights, "value", x_v, value, Epilogue::Store)?;

    let decay = weights.vector("time_decay", hidden_size)?.iter().map(|time_decay| -time_decay.exp()).collect();
    let bonus = weights.vector("time_first", hidden_size)?;
    // Each channel keeps a numerator, a denominator and the exponent that they share.
    let state = builder.program.state(3 * hidden_size);
    builder.program.push(Op::Wkv4(Wkv4 { receptance, key, value, output: gated_wkv, decay, bonus, state }));
    Ok(())
}

/// Adds the time mix of RWKV-5 (Eagle), whose decay is the constant `w = exp(-exp(time_decay))`.
fn rwkv5(builder: &mut BlockBuilder, weights: &TensorScope) -> Result<()> {
    let shifted = builder.token_shift(weights, ['r', 'k', 'v', 'g'])?;
    let time_decay = per_head_vector(builder, weights, "time_decay")?;
    let decay = time_decay.iter().map(|time_decay| (-time_decay.exp()).exp()).collect();
    multi_head_wkv(builder, weights, shifted, Decay::Fixed(decay))
}

/// Adds the time mix of RWKV-6 (Finch), which is RWKV-5's with a token shift and a decay that depend on the input.
fn rwkv6(builder: &mut BlockBuilder, weights: &TensorScope) -> Result<()> {
    let Buffers { decay, decay_bottleneck, .. } = builder.buffers;
    let [x_w, x_k, x_v, x_r, x_g] = data_dependent_token_shift(builder, weights)?;
    V6_DECAY.apply(builder, weights, x_w, decay_bottleneck, decay)?;
    multi_head_wkv(builder, weights, [x_r, x_k, x_v, x_g], Decay::Computed(decay))
}

/// Adds RWKV-6's token shift, which the paper calls `ddlerp`, and returns `[x_w, x_k, x_v, x_r, x_g]`.
///
/// ```text
/// x_x = lerp(x, previous x, μ_x)
/// x_□ = lerp(x, previous x, μ_□ + B_□ tanh(A_□ x_x))    for □ in w, k, v, r, g
/// ```
fn data_dependent_token_shift(
    builder: &mut BlockBuilder,
    weights: &TensorScope,
) -> Result<[BufferId; V6_SHIFT_OUTPUTS]> {
    let Buffers { normed: input, shifted: [x_r, x_k, x_v, x_g, x_w, x_x], mix_bottleneck, .. } = builder.buffers;
    let Bottleneck { buffer: bottleneck, rank } = mix_bottleneck;
    let hidden_size = builder.shape.hidden_size;

    // Both shifts read the same previous token, so only the second one advances the state.
    let mu_x = builder.shift_mu(weights, 'x')?;
    let state = builder.program.state(hidden_size);
    builder.program.push(Op::TokenShift(TokenShift {
        input,
        outputs: vec![x_x],
        mix_weights: vec![mu_x],
        state,
        updates_state: false,
    }));

    // The checkpoint stacks the five low-rank MLPs in this order.
    let letters = ['w', 'k', 'v', 'r', 'g'];
    let outputs = [x_w, x_k, x_v, x_r, x_g];
    let stacked_a = weights.matrix("time_mix_w1", V6_SHIFT_OUTPUTS * rank, hidden_size)?;
    let stacked_b = Matrix::new(weights.tensor("time_mix_w2", &[V6_SHIFT_OUTPUTS, hidden_size, rank])?);
    for (index, (letter, output)) in letters.into_iter().zip(outputs).enumerate() {
        let a = stacked_a.select_rows(index * rank..(index + 1) * rank);
        let b = stacked_b.select_rows(index * hidden_size..(index + 1) * hidden_size);
        let mu = builder.shift_mu(weights, letter)?;
        builder.program.matmul("low rank down", Linear::sensitive(a, None), x_x, bottleneck, Epilogue::Tanh);
        builder.program.matmul("low rank up", Linear::sensitive(b, Some(mu)), bottleneck, output, Epilogue::Store);
    }

    // Each output now holds its own interpolation weights, which the shift replaces with its result.
    let shift = TokenShift { input, outputs: outputs.to_vec(), mix_weights: Vec::new(), state, updates_state: true };
    builder.program.push(Op::TokenShift(shift));
    Ok(outputs)
}

/// Adds the part of the time mix that RWKV-5 and RWKV-6 share.
///
/// ```text
/// wkv = r (S + diag(u) kᵀv)
/// S = diag(w) S + kᵀv
/// gated_wkv = silu(g) * group_norm(wkv)
/// ```
fn multi_head_wkv(
    builder: &mut BlockBuilder,
    weights: &TensorScope,
    [x_r, x_k, x_v, x_g]: [BufferId; 4],
    decay: Decay,
) -> Result<()> {
    let Buffers { receptance, key, value, gate, .. } = builder.buffers;
    builder.project(weights, "receptance", x_r, receptance, Epilogue::Store)?;
    builder.project(weights, "key", x_k, key, Epilogue::Store)?;
    builder.project(weights, "value", x_v, value, Epilogue::Store)?;
    builder.project(weights, "gate", x_g, gate, Epilogue::Silu)?;

    let bonus = per_head_vector(builder, weights, "time_first")?;
    wkv_recurrence(builder, key, value, decay, UpdateRule::Bonus(bonus));
    let group_norm = gated_group_norm(builder, weights)?;
    builder.program.push(Op::HeadNorm(group_norm));
    Ok(())
}

/// Adds the time mix of RWKV-7 (Goose), which updates its state by a generalized delta rule.
///
/// ```text
/// v = lerp(v, v of the first layer, value residual gate)
/// κ = normalize(k * k_k)                  the removal key
/// k' = k * lerp(1, a, k_a)                the replacement key
/// S = diag(w) S - (κ * a)ᵀ (κ S) + k'ᵀv
/// gated_wkv = g * (group_norm(r S) + Σ(r * k' * r_k) v)
/// ```
fn rwkv7(builder: &mut BlockBuilder, weights: &TensorScope, layer: usize) -> Result<()> {
    let buffers = builder.buffers;
    let Buffers { receptance, key, gate, decay, learning_rate, removal_key, replacement_key, .. } = buffers;
    // The first layer's value has its own buffer, because every later layer reads it.
    let value = if layer == 0 { buffers.first_layer_value } else { buffers.value };

    let [x_r, x_k, x_v, x_g, x_w, x_a] = builder.token_shift(weights, ['r', 'k', 'v', 'g', 'w', 'a'])?;
    builder.project(weights, "receptance", x_r, receptance, Epilogue::Store)?;
    builder.project(weights, "key", x_k, key, Epilogue::Store)?;
    builder.project(weights, "value", x_v, value, Epilogue::Store)?;
    V7_DECAY.apply(builder, weights, x_w, buffers.decay_bottleneck, decay)?;
    V7_LEARNING_RATE.apply(builder, weights, x_a, buffers.learning_rate_bottleneck, learning_rate)?;
    V7_GATE.apply(builder, weights, x_g, buffers.gate_bottleneck, gate)?;
    let value_residual = if layer > 0 {
        V7_VALUE_RESIDUAL_GATE.apply(builder, weights, x_v, buffers.value_bottleneck, buffers.value_residual_gate)?;
        Some(ValueResidual { value, first_value: buffers.first_layer_value, mix_weight: buffers.value_residual_gate })
    } else {
        None
    };

    // This op also multiplies the learning rate by the removal key, in place.
    builder.program.push(Op::DeltaTerms(DeltaTerms {
        key,
        learning_rate,
        removal_key,
        replacement_key,
        value_residual,
        removal_scale: weights.vector("k_k", builder.shape.hidden_size)?,
        rate_mix: weights.vector("k_a", builder.shape.hidden_size)?,
        head_size: builder.shape.head_size,
    }));
    let delta_rule = UpdateRule::Delta { removal_key, learning_rate };
    wkv_recurrence(builder, replacement_key, value, Decay::Computed(decay), delta_rule);

    let r_k = per_head_vector(builder, weights, "r_k")?;
    let bonus = Some(HeadBonus { receptance, key: replacement_key, value, weight: r_k });
    let group_norm = HeadNorm { bonus, ..gated_group_norm(builder, weights)? };
    builder.program.push(Op::HeadNorm(group_norm));
    Ok(())
}

/// Adds the op that updates each head's state and reads it with the receptance.
fn wkv_recurrence(builder: &mut BlockBuilder, key: BufferId, value: BufferId, decay: Decay, rule: UpdateRule) {
    let Buffers { receptance, wkv, .. } = builder.buffers;
    let head_size = builder.shape.head_size;
    let state = builder.program.state(builder.shape.hidden_size * head_size);
    builder.wkv_states.push(state);
    builder.program.push(Op::MatrixWkv(MatrixWkv {
        receptance,
        key,
        value,
        output: wkv,
        decay,
        rule,
        head_size,
        state,
    }));
}

/// Returns the op that normalizes each head of `wkv` and multiplies it by the gate.
fn gated_group_norm(builder: &BlockBuilder, weights: &TensorScope) -> Result<HeadNorm> {
    Ok(HeadNorm {
        input: builder.buffers.wkv,
        gate: builder.buffers.gate,
        output: builder.buffers.gated_wkv,
        weight: weights.vector("ln_x.weight", builder.shape.hidden_size)?,
        bias: Some(weights.vector("ln_x.bias", builder.shape.hidden_size)?),
        epsilon: GROUP_NORM_EPSILON,
        bonus: None,
        head_size: builder.shape.head_size,
    })
}

/// Reads a vector that the checkpoint stores with one row for each head.
fn per_head_vector(builder: &BlockBuilder, weights: &TensorScope, name: &str) -> Result<Vec<f32>> {
    weights.tensor(name, &[builder.shape.heads(), builder.shape.head_size])?.values()
}

/// The tensor names and the activations of `output_activation(bias + up · hidden_activation(down · x))`.
struct LowRankMlp {
    down: &'static str,
    hidden_activation: Epilogue,
    up: &'static str,
    bias: Option<&'static str>,
    output_activation: Epilogue,
}

/// RWKV-6's decay is `w = exp(-exp(time_decay + time_decay_w2 tanh(time_decay_w1 x_w)))`.
const V6_DECAY: LowRankMlp = LowRankMlp {
    down: "time_decay_w1",
    hidden_activation: Epilogue::Tanh,
    up: "time_decay_w2",
    bias: Some("time_decay"),
    output_activation: Epilogue::Decay,
};

/// RWKV-7's decay is `w = exp(-exp(-0.5) * sigmoid(w0 + w2 tanh(w1 x_w)))`.
const V7_DECAY: LowRankMlp = LowRankMlp {
    down: "w1",
    hidden_activation: Epilogue::Tanh,
    up: "w2",
    bias: Some("w0"),
    output_activation: Epilogue::BoundedDecay,
};

/// The in-context learning rate is `a = sigmoid(a0 + a2 a1 x_a)`.
const V7_LEARNING_RATE: LowRankMlp = LowRankMlp {
    down: "a1",
    hidden_activation: Epilogue::Store,
    up: "a2",
    bias: Some("a0"),
    output_activation: Epilogue::Sigmoid,
};

/// The gate is `g = g2 sigmoid(g1 x_g)`.
const V7_GATE: LowRankMlp = LowRankMlp {
    down: "g1",
    hidden_activation: Epilogue::Sigmoid,
    up: "g2",
    bias: None,
    output_activation: Epilogue::Store,
};

/// The value residual gate is `sigmoid(v0 + v2 v1 x_v)`.
const V7_VALUE_RESIDUAL_GATE: LowRankMlp = LowRankMlp {
    down: "v1",
    hidden_activation: Epilogue::Store,
    up: "v2",
    bias: Some("v0"),
    output_activation: Epilogue::Sigmoid,
};

impl LowRankMlp {
    fn apply(
        &self,
        builder: &mut BlockBuilder,
        weights: &TensorScope,
        input: BufferId,
        bottleneck: Bottleneck,
        output: BufferId,
    ) -> Result<()> {
        let hidden_size = builder.shape.hidden_size;
        let bias = self.bias.map(|name| weights.vector(name, hidden_size)).transpose()?;
        let down = Linear::sensitive(weights.matrix(self.down, bottleneck.rank, hidden_size)?, None);
        let up = Linear::sensitive(weights.matrix(self.up, hidden_size, bottleneck.rank)?, bias);
        builder.program.matmul("low rank down", down, input, bottleneck.buffer, self.hidden_activation);
        builder.program.matmul("low rank up", up, bottleneck.buffer, output, self.output_activation);
        Ok(())
    }
}
