//! Checks the ops of linear attention, as a part of `Program::validate`.

use super::{
    buffer::Rows,
    definition::Program,
    linear_attention::{CausalConv, DeltaHeads, GatedDelta},
    validate::{CheckResult, check_length, check_multiple_of_4},
};

impl Program {
    pub(super) fn check_causal_conv(&self, op: &CausalConv, width: usize) -> CheckResult {
        if op.taps.len() < 2 {
            return Err(format!("there are {} taps, but there must be at least 2", op.taps.len()));
        }
        check_multiple_of_4("the width", width)?;
        self.check_state(op.state, width.saturating_mul(op.taps.len() - 1))
    }

    pub(super) fn check_gated_delta(&self, op: &GatedDelta) -> CheckResult {
        let DeltaHeads { key_count, value_count, key_size, value_size, .. } = op.heads;
        if value_count == 0 || !value_count.is_multiple_of(key_count) {
            return Err(format!("{value_count} value heads cannot be grouped over {key_count} key heads"));
        }
        check_multiple_of_4("the key size", key_size)?;
        check_multiple_of_4("the value size", value_size)?;
        for (id, width) in [
            (op.qkv, op.heads.qkv_width()),
            (op.time_step, value_count),
            (op.learning_rate, value_count),
            (op.output, op.heads.value_width()),
        ] {
            self.check_shape(id, Rows::Tokens, width)?;
            self.check_f32(id)?;
        }
        check_length("the list of decay rates", &op.decay_rates, value_count)?;
        self.check_state(op.state, op.heads.state_length())
    }
}
