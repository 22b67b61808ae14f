//! RWKV's ops.

use minijinja::{Value, context};

use super::{Lowering, literal};
use crate::engine::{
    gpu::kernel::{Binding, DispatchGrid, GpuKernel, Shader, shader},
    program::{Average, BufferId, Decay, DeltaRule, HeadNorm, Recur, Rows, Rule, Shift},
};

impl<'a> Lowering<'a> {
    pub(super) fn shift(&self, op: &Shift, index: usize) -> GpuKernel<'a> {
        let mut bindings = vec![self.quads("input", op.input), Binding::quads("state", &self.pool[op.state]).written()];
        bindings.extend(
            op.outputs.iter().enumerate().map(|(at, &output)| self.quads(&format!("output{at}"), output).written()),
        );
        bindings.extend(self.vectors(index, Binding::quads));
        let constants =
            context! { outputs => op.outputs.len(), fixed => !op.shares.is_empty(), advances => op.advances };
        let threads = self.tuning.row_threads;
        let grid = DispatchGrid::each(Some(Rows::Tokens), self.tensors[op.input].stride.div_ceil(threads));
        GpuKernel { shader: shader!("shift"), threads, constants, bindings, grid }
    }

    pub(super) fn average(&self, op: &Average, index: usize) -> GpuKernel<'a> {
        let mut bindings = self.named(&["receptance", "key", "value"], [op.receptance, op.key, op.value]);
        bindings.extend(
            [self.floats("output", op.output), Binding::floats("state", &self.pool[op.state])].map(Binding::written),
        );
        bindings.extend(self.vectors(index, Binding::floats));
        let (width, threads) = (op.decay.len(), self.tuning.head_threads);
        GpuKernel {
            shader: shader!("average"),
            threads,
            constants: context! { width },
            bindings,
            grid: DispatchGrid::each(None, width.div_ceil(threads)),
        }
    }

    pub(super) fn delta(&self, op: &DeltaRule, index: usize) -> GpuKernel<'a> {
        let written = [op.rate, op.removal, op.written].into_iter().chain(op.residual.map(|[value, ..]| value));
        let mut bindings: Vec<_> =
            self.named(&["rate", "removal", "written", "value"], written).into_iter().map(Binding::written).collect();
        let read = [op.key].into_iter().chain(op.residual.into_iter().flat_map(|[_, first, share]| [first, share]));
        bindings.extend(
            self.named(&["key", "first", "portion"], read).into_iter().chain(self.vectors(index, Binding::floats)),
        );
        let constants = context! { residual => op.residual.is_some() };
        self.over_heads(shader!("delta", after "heads"), Some(Rows::Tokens), op.key, op.head_size, constants, bindings)
    }

    pub(super) fn recur(&self, op: &Recur, index: usize) -> GpuKernel<'a> {
        let lanes = if op.head_size.is_multiple_of(4) { 4 } else { 1 };
        let seen_as = if lanes == 4 { Binding::quads } else { Binding::floats };
        let mut pieces = vec![("receptance", op.receptance), ("key", op.key)];
        pieces.extend(if let Decay::Computed(decay) = op.decay { Some(("decay", decay)) } else { None });
        pieces.extend(if let Rule::Delta { removal, rate } = op.rule {
            vec![("removal", removal), ("rate", rate)]
        } else {
            Vec::new()
        });
        let mut bindings: Vec<_> =
            pieces.into_iter().map(|(name, buffer)| seen_as(name, &self.tensors[buffer]).streamed()).collect();
        bindings.extend(
            [self.floats("output", op.output), Binding::floats("state", &self.pool[op.state])].map(Binding::written),
        );
        bindings.extend([self.floats("value", op.value)].into_iter().chain(self.vectors(index, seen_as)));
        let constants = context! { lanes, delta => matches!(op.rule, Rule::Delta { .. }), fixed => matches!(op.decay, Decay::Fixed(_)) };
        self.over_heads(shader!("recur", after "heads"), None, op.key, op.head_size, constants, bindings)
    }

    pub(super) fn head_norm(&self, op: &HeadNorm, index: usize) -> GpuKernel<'a> {
        let read = [op.input, op.gate].into_iter().chain(op.bonus.iter().flat_map(|(terms, _)| *terms));
        let mut bindings = self.named(&["input", "gate", "receptance", "key", "value"], read);
        bindings.extend(
            [self.floats("output", op.output).written()].into_iter().chain(self.vectors(index, Binding::floats)),
        );
        let constants = context! { has_bonus => op.bonus.is_some(), epsilon => literal(op.epsilon) };
        self.over_heads(
            shader!("head_norm", after "heads"),
            Some(Rows::Tokens),
            op.input,
            op.head_size,
            constants,
            bindings,
        )
    }

    /// The buffers as single floats, under the first of the names.
    fn named(&self, names: &[&str], buffers: impl IntoIterator<Item = BufferId>) -> Vec<Binding<'a>> {
        names.iter().zip(buffers).map(|(name, buffer)| self.floats(name, buffer)).collect()
    }

    /// A kernel over the heads of `buffer`, which have `size` columns, for each token or for each span.
    fn over_heads(
        &self,
        shader: Shader,
        rows: Option<Rows>,
        buffer: BufferId,
        size: usize,
        constants: Value,
        bindings: Vec<Binding<'a>>,
    ) -> GpuKernel<'a> {
        // The recurrence keeps a column in each thread's registers.
        let sharers = if rows.is_none() { size } else { size.min(self.tuning.head_sharers) };
        let (heads, threads) = (self.program.buffers[buffer].width / size, self.tuning.head_threads);
        let grid = DispatchGrid::each(rows, (heads * sharers).div_ceil(threads));
        GpuKernel { shader, threads, constants: context! { size, heads, sharers, ..constants }, bindings, grid }
    }
}
