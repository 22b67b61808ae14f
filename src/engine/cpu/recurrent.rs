//! RWKV's ops. They are small beside its matmuls, so they are plain loops that the compiler vectorizes.

use std::{io, ops::Range};

use half::{f16, slice::HalfFloatSliceExt};
use memmap2::MmapMut;

use super::{
    memory::{self, ActivationView, Shared},
    norm::{dot, normalize},
    simd::{Simd, SimdKernel},
};
use crate::engine::program::{Average, Decay, DeltaRule, HeadNorm, Op, Recur, Rule, Shift, Span, Step};

/// The tokens, or for RWKV-4's recurrence the columns, of one task.
const TOKENS: usize = 16;
const COLUMNS: usize = 256;

/// One tensor of the state, in every slot.
pub(super) struct RecurrentState {
    memory: MmapMut,
    start: Shared<f32>,
    length: usize,
}

impl RecurrentState {
    pub fn new(slots: usize, length: usize) -> io::Result<Self> {
        let mut memory = memory::zeroed(4 * slots * length)?;
        Ok(Self { start: Shared(memory.as_mut_ptr().cast()), memory, length })
    }

    pub fn write(&mut self, slot: usize, values: &[f32]) {
        bytemuck::cast_slice_mut(&mut self.memory)[slot * self.length..][..self.length].copy_from_slice(values);
    }

    #[inline(always)]
    fn at(&self, slot: u32, part: &Range<usize>) -> *mut f32 {
        assert!(
            4 * (slot as usize + 1) * self.length <= self.memory.len() && part.end <= self.length,
            "a slot outside the pool"
        );
        self.start.0.wrapping_add(slot as usize * self.length + part.start)
    }

    /// # Safety
    /// Nothing else uses this part of `to`, or writes that of `from`.
    #[inline(always)]
    unsafe fn copied<'a>(&self, from: u32, to: u32, part: &Range<usize>) -> &'a mut [f32] {
        unsafe {
            if from != to {
                self.at(to, part).copy_from_nonoverlapping(self.at(from, part), part.len());
            }
            std::slice::from_raw_parts_mut(self.at(to, part), part.len())
        }
    }

    /// # Safety
    /// Nothing else uses this part of the slot.
    #[inline(always)]
    unsafe fn save(&self, slot: Option<u32>, part: &Range<usize>, values: &[f32]) {
        if let Some(slot) = slot {
            unsafe { self.at(slot, part).copy_from_nonoverlapping(values.as_ptr(), values.len()) }
        }
    }
}

/// Safe to run where `views` are all the program's buffers, with a row for each token of the step.
pub(super) struct Recurrent<'a> {
    pub op: &'a Op,
    pub views: &'a [ActivationView],
    pub states: &'a [RecurrentState],
    pub step: &'a Step,
    /// Whether the inputs of the matmuls are rounded to f16.
    pub rounds: bool,
}

impl Recurrent<'_> {
    /// The columns of a task, and how many such parts a row has. A task takes them for one span, or for some tokens.
    fn columns(&self) -> (usize, usize) {
        let (buffer, columns) = match self.op {
            Op::Average(op) => (op.output, COLUMNS),
            Op::Recur(op) => (op.output, op.head_size),
            _ => return (0, 0),
        };
        (columns, self.views[buffer].width.div_ceil(columns))
    }

    pub fn tasks(&self) -> usize {
        match self.columns() {
            (_, 0) => self.step.tokens.len().div_ceil(TOKENS),
            (_, parts) => self.step.spans.len() * parts,
        }
    }
}

impl SimdKernel for Recurrent<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let ((columns, parts), rows) = (self.columns(), task * TOKENS..self.step.tokens.len().min((task + 1) * TOKENS));
        // SAFETY: the rows, or the span's columns, are this task's own.
        unsafe {
            match self.op {
                Op::Shift(op) => self.shift(op, rows),
                Op::Delta(op) => self.delta::<S>(op, rows),
                Op::HeadNorm(op) => self.head_norm::<S>(op, rows),
                Op::Average(op) => {
                    let first = task % parts * columns;
                    self.average(op, &self.step.spans[task / parts], first..op.decay.len().min(first + columns));
                }
                Op::Recur(op) => self.recur(op, &self.step.spans[task / parts], task % parts),
                Op::Norm(_) | Op::Matmul(_) | Op::Rope(_) | Op::Attention(_) => unreachable!("not an op of RWKV"),
            }
        }
    }
}

#[allow(clippy::needless_range_loop, reason = "one index runs through several arrays")]
impl Recurrent<'_> {
    #[inline(always)]
    unsafe fn shift(&self, op: &Shift, rows: Range<usize>) {
        let (input, state) = (&self.views[op.input], &self.states[op.state]);
        let (all, mut halves) = (0..input.width, vec![f16::ZERO; input.width]);
        for span in &self.step.spans {
            for row in span.rows.start.max(rows.start)..span.rows.end.min(rows.end) {
                // SAFETY: only the task of a span's first token reads its slot or writes it.
                unsafe {
                    let is_first = row == span.rows.start;
                    let before = if is_first { state.at(span.slots.from, &all) } else { input.row(row - 1) };
                    let (now, before) = (input.part(row, &all), std::slice::from_raw_parts(before, all.len()));
                    for (index, &output) in op.outputs.iter().enumerate() {
                        let output = self.views[output].part_mut(row, &all);
                        if let Some(shares) = op.shares.get(index) {
                            output.copy_from_slice(shares);
                        }
                        for ((out, now), before) in output.iter_mut().zip(now).zip(before) {
                            *out = now + (before - now) * *out;
                        }
                        if self.rounds {
                            halves.convert_from_f32_slice(output);
                            halves.convert_to_f32_slice(output);
                        }
                    }
                    if op.advances {
                        state.save(span.slots.snapshot(row), &all, now);
                        state.save(is_first.then_some(span.slots.to), &all, input.part(span.rows.end - 1, &all));
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn average(&self, op: &Average, span: &Span, columns: Range<usize>) {
        let (state, width) = (&self.states[op.state], op.decay.len());
        let parts = [0, width, 2 * width].map(|start| start + columns.start..start + columns.end);
        // SAFETY: these columns of the span's rows and slots are this task's own.
        unsafe {
            let [sum, weight, power] = parts.each_ref().map(|part| state.copied(span.slots.from, span.slots.to, part));
            for row in span.rows.clone() {
                let [r, k, v] = [op.receptance, op.key, op.value].map(|buffer| self.views[buffer].part(row, &columns));
                for (at, out) in self.views[op.output].part_mut(row, &columns).iter_mut().enumerate() {
                    let past = if weight[at] == 0.0 { -1e30 } else { power[at] };
                    // The sum, its weight and their exponent, with the token joined to the past.
                    let join = |past: f32, own: f32| {
                        let top = past.max(own);
                        let (old, new) = ((past - top).exp(), (own - top).exp());
                        (old * sum[at] + new * v[at], old * weight[at] + new, top)
                    };
                    let (total, shares, _) = join(past, op.bonus[columns.start + at] + k[at]);
                    *out = r[at] * total / shares;
                    (sum[at], weight[at], power[at]) = join(past + op.decay[columns.start + at], k[at]);
                }
                for (part, values) in parts.iter().zip([&*sum, &*weight, &*power]) {
                    state.save(span.slots.snapshot(row), part, values);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn delta<S: Simd>(&self, op: &DeltaRule, rows: Range<usize>) {
        let (all, views) = (0..op.rate_share.len(), self.views);
        for row in rows {
            // SAFETY: the row is this task's own.
            unsafe {
                let (key, rate) = (views[op.key].part(row, &all), views[op.rate].part_mut(row, &all));
                let (removal, written) = (views[op.removal].part_mut(row, &all), views[op.written].part_mut(row, &all));
                for at in all.clone() {
                    removal[at] = key[at] * op.removal_scale[at];
                    written[at] = key[at] * (1.0 + (rate[at] - 1.0) * op.rate_share[at]);
                }
                for (removal, rate) in removal.chunks_mut(op.head_size).zip(rate.chunks_mut(op.head_size)) {
                    let scale = dot::<S>(removal, removal).sqrt().max(1e-12).recip();
                    for (removal, rate) in removal.iter_mut().zip(rate) {
                        *removal *= scale;
                        *rate *= *removal;
                    }
                }
                if let Some([value, first, share]) = op.residual {
                    let (first, share) = (views[first].part(row, &all), views[share].part(row, &all));
                    for ((value, first), share) in views[value].part_mut(row, &all).iter_mut().zip(first).zip(share) {
                        *value += (first - *value) * share;
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn recur(&self, op: &Recur, span: &Span, head: usize) {
        let (size, state) = (op.head_size, &self.states[op.state]);
        let (columns, part) = (head * size..(head + 1) * size, head * size * size..(head + 1) * size * size);
        // SAFETY: this head of the span's rows and slots is this task's own.
        unsafe {
            let matrix = state.copied(span.slots.from, span.slots.to, &part);
            for row in span.rows.clone() {
                let of = |buffer: usize| self.views[buffer].part(row, &columns);
                let decay = match &op.decay {
                    Decay::Fixed(decay) => &decay[columns.clone()],
                    Decay::Computed(buffer) => of(*buffer),
                };
                let (removal, other) = match &op.rule {
                    Rule::Bonus(bonus) => (None, &bonus[columns.clone()]),
                    Rule::Delta { removal, rate } => (Some(of(*removal)), of(*rate)),
                };
                let token = HeadInputs { r: of(op.receptance), k: of(op.key), v: of(op.value), decay, removal, other };
                let (output, mut done) = (self.views[op.output].part_mut(row, &columns), 0);
                token.update::<32>(matrix, output, &mut done);
                token.update::<8>(matrix, output, &mut done);
                token.update::<1>(matrix, output, &mut done);
                state.save(span.slots.snapshot(row), &part, matrix);
            }
        }
    }

    #[inline(always)]
    unsafe fn head_norm<S: Simd>(&self, op: &HeadNorm, rows: Range<usize>) {
        for row in rows {
            for first in (0..op.weight.len()).step_by(op.head_size) {
                let head = first..first + op.head_size;
                // SAFETY: the row is this task's own.
                unsafe {
                    let (of, output) = (
                        |buffer: usize| self.views[buffer].part(row, &head),
                        self.views[op.output].part_mut(row, &head),
                    );
                    let (mut bonus, mut value) = (0.0, &[][..]);
                    if let Some(([r, k, v], weight)) = &op.bonus {
                        for ((out, r), k) in output.iter_mut().zip(of(*r)).zip(of(*k)) {
                            *out = r * k;
                        }
                        (bonus, value) = (dot::<S>(output, &weight[head.clone()]), of(*v));
                    }
                    normalize::<S>(
                        of(op.input),
                        output,
                        &op.weight[head.clone()],
                        Some(&op.bias[head.clone()]),
                        op.epsilon,
                    );
                    for (out, value) in output.iter_mut().zip(value) {
                        *out += bonus * value;
                    }
                    for (out, gate) in output.iter_mut().zip(of(op.gate)) {
                        *out *= gate;
                    }
                }
            }
        }
    }
}

/// One head of one token. `other` is the rate of the delta rule, or else the bonus.
struct HeadInputs<'a> {
    r: &'a [f32],
    k: &'a [f32],
    v: &'a [f32],
    decay: &'a [f32],
    removal: Option<&'a [f32]>,
    other: &'a [f32],
}

impl HeadInputs<'_> {
    /// The columns of the state do not affect each other, so this takes `N` at a time, in registers, from `done` on.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "one index runs through several arrays")]
    fn update<const N: usize>(&self, matrix: &mut [f32], output: &mut [f32], done: &mut usize) {
        let size = output.len();
        while let Some(&v) = self.v[*done..].first_chunk::<N>() {
            let (mut removed, mut out) = ([0.0; N], [0.0; N]);
            for (line, removal) in matrix.chunks_exact(size).zip(self.removal.unwrap_or_default()) {
                let line = &line[*done..][..N];
                for at in 0..N {
                    removed[at] += line[at] * removal;
                }
            }
            for (key, line) in matrix.chunks_exact_mut(size).enumerate() {
                let (line, r, k, w, other) =
                    (&mut line[*done..][..N], self.r[key], self.k[key], self.decay[key], self.other[key]);
                if self.removal.is_some() {
                    for at in 0..N {
                        line[at] = line[at] * w + (v[at] * k - removed[at] * other);
                        out[at] += line[at] * r;
                    }
                } else {
                    for at in 0..N {
                        out[at] += (line[at] + v[at] * (k * other)) * r;
                        line[at] = line[at] * w + v[at] * k;
                    }
                }
            }
            output[*done..][..N].copy_from_slice(&out);
            *done += N;
        }
    }
}
