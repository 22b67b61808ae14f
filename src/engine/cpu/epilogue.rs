//! Applies a matmul's epilogue to its sums, and stores the results.

use super::{activations::ActivationView, simd::Simd};
use crate::engine::program::{DECAY_BOUND, Epilogue, GELU_CUBIC, GELU_LINEAR};

/// Where a matmul's results go, and what is done to them on the way.
#[derive(Clone, Copy)]
pub(super) struct MatmulOutput<'a> {
    pub epilogue: Epilogue,
    pub output: ActivationView<'a>,
    pub gate: Option<ActivationView<'a>>,
}

impl MatmulOutput<'_> {
    /// Applies the epilogue to the sums of one row and one panel, and stores the results.
    ///
    /// # Safety
    /// The views have this row and the panel's columns, which no other task uses. The CPU has the instruction set of `S`.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(&self, sums: [S; 2], row: usize, panel: usize) {
        unsafe {
            if self.epilogue.is_glu() {
                let [gate, up] = sums;
                let activation = if self.epilogue == Epilogue::GeGlu { gelu(gate) } else { sigmoid(gate).mul(gate) };
                activation.mul(up).store(self.output.row_ptr(row).add(panel * S::LANES));
                return;
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                let column = (2 * panel + vector) * S::LANES;
                let out = self.output.row_ptr(row).add(column);
                let result = match (self.epilogue, &self.gate) {
                    // Only `AddGated` has a gate buffer.
                    (_, Some(gate)) => sum.mul_add(S::load(gate.row_ptr(row).add(column)), S::load(out)),
                    (Epilogue::Add | Epilogue::AddGated(_), _) => sum.add(S::load(out)),
                    (Epilogue::Multiply, _) => sum.mul(S::load(out)),
                    (Epilogue::Store | Epilogue::SwiGlu | Epilogue::GeGlu, _) => sum,
                    (Epilogue::Tanh, _) => sigmoid(sum.add(sum)).mul_add(S::splat(2.0), S::splat(-1.0)),
                    (Epilogue::Sigmoid, _) => sigmoid(sum),
                    (Epilogue::Silu, _) => sigmoid(sum).mul(sum),
                    (Epilogue::SigmoidGate, _) => sigmoid(sum).mul(S::load(out)),
                    (Epilogue::Gelu, _) => gelu(sum),
                    (Epilogue::SquaredRelu, _) => S::splat(0.0).max(sum).mul(sum),
                    (Epilogue::Decay, _) => sum.exp().mul(S::splat(-1.0)).exp(),
                    (Epilogue::BoundedDecay, _) => sigmoid(sum).mul(S::splat(-DECAY_BOUND)).exp(),
                };
                result.store(out);
            }
        }
    }
}

/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
pub(super) unsafe fn sigmoid<S: Simd>(x: S) -> S {
    unsafe { S::splat(1.0).div(x.mul(S::splat(-1.0)).exp().add(S::splat(1.0))) }
}

/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn gelu<S: Simd>(x: S) -> S {
    unsafe { sigmoid(x.mul(x).mul_add(S::splat(GELU_CUBIC), S::splat(GELU_LINEAR)).mul(x)).mul(x) }
}
