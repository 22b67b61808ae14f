//! Checks the ops of a mixture of experts, as a part of `Program::validate`.

use super::{
    buffer::{Routing, Rows},
    definition::Program,
    experts::{Combine, ExpertMatmul, MAX_EXPERTS, MAX_EXPERTS_PER_TOKEN, Route},
    matmul::Matmul,
    ops::Op,
    validate::CheckResult,
};

impl Program {
    /// Checks that the first op with routed rows is a `Route`, and that only the ops of experts have such rows.
    pub(super) fn check_routed_rows(&self) -> CheckResult {
        let is_routed = |id: usize| self.buffers.get(id).is_some_and(|buffer| matches!(buffer.rows, Rows::Routed(_)));
        let mut has_routed = false;
        for (index, op) in self.ops.iter().enumerate() {
            let cause = match op {
                Op::Route(_) => {
                    has_routed = true;
                    continue;
                }
                Op::ExpertMatmul(op) if op.experts.is_empty() => "has no experts",
                Op::ExpertMatmul(_) | Op::Combine(_) if has_routed => continue,
                Op::ExpertMatmul(_) | Op::Combine(_) => "comes before any tokens are routed",
                _ if op.buffers().into_iter().any(is_routed) => "cannot take routed rows",
                _ => continue,
            };
            return Err(format!("op {index} {cause}"));
        }
        Ok(())
    }

    pub(super) fn check_route(&self, op: &Route) -> CheckResult {
        let routing = self.checked_routing()?;
        self.check_shape(op.logits, Rows::Tokens, routing.experts)?;
        self.check_f32(op.logits)?;
        self.check_rows(op.input, Rows::Tokens)?;
        self.check_shape(op.output, Rows::Routed(routing), self.find_buffer(op.input)?.width)
    }

    pub(super) fn check_expert_matmul(&self, op: &ExpertMatmul) -> CheckResult {
        let routing = self.checked_routing()?;
        if op.experts.len() != routing.experts {
            return Err(format!("there are {} experts, but must be {}", op.experts.len(), routing.experts));
        }
        let first = &op.experts[0];
        self.check_rows(first.output, Rows::Routed(routing))?;
        for (index, expert) in op.experts.iter().enumerate() {
            if expert.bias.is_some() {
                return Err(format!("expert {index} has a bias"));
            }
            if !is_same_kernel(expert, first) {
                return Err(format!("expert {index} differs from the first in its buffers, epilogue or weight format"));
            }
            self.check_matmul(expert)?;
        }
        Ok(())
    }

    pub(super) fn check_combine(&self, op: &Combine) -> CheckResult {
        self.check_rows(op.input, Rows::Routed(self.checked_routing()?))?;
        self.check_shape(op.output, Rows::Tokens, self.find_buffer(op.input)?.width)
    }

    fn checked_routing(&self) -> CheckResult<Routing> {
        let routing = self.routing().ok_or("no buffer has routed rows")?;
        let Routing { experts, per_token } = routing;
        if experts > MAX_EXPERTS || !(1..=experts.min(MAX_EXPERTS_PER_TOKEN)).contains(&per_token) {
            return Err(format!("a token cannot choose {per_token} of {experts} experts"));
        }
        Ok(routing)
    }
}

fn is_same_kernel(left: &Matmul, right: &Matmul) -> bool {
    left.input == right.input
        && left.output == right.output
        && left.epilogue == right.epilogue
        && left.weight.common_format().is_some_and(|format| right.weight.common_format() == Some(format))
}
