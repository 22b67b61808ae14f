//! Chooses the kernels, their constants and their buffers for each op.

use minijinja::{Value, context, value::Serde};

use super::{
    Tuning,
    context::{Context, NoRoom},
    kernel::{
        Binding::{Read, Write},
        Compiler, Dispatch, Shader, Variant,
    },
    memory::{self, Cache, Part, Tensor},
};
use crate::engine::{
    capacity::Capacity,
    config::Precision,
    program::{Heads, Matmul, Op, PAGE, Rows},
};

/// An op's weights on the device.
pub(super) enum Weights {
    None,
    Vector(wgpu::Buffer),
    Matrix(Vec<Part>),
}

impl Weights {
    pub fn upload(context: &Context, op: &Op) -> Result<Self, NoRoom> {
        Ok(match op {
            Op::RmsNorm { weight, .. } => Self::Vector(memory::upload_vector(context, weight)?),
            Op::Matmul(op) => Self::Matrix(memory::upload_matmul(context, op)?),
            Op::RopeAndCache { .. } | Op::Attention { .. } => Self::None,
        })
    }
}

pub(super) struct Lowering<'a> {
    pub compiler: Compiler<'a>,
    pub tuning: Tuning,
    pub capacity: Capacity,
    pub heads: Heads,
    pub step: &'a wgpu::Buffer,
    pub tensors: &'a [Tensor],
    pub caches: &'a [Cache],
}

fn value(of: &impl serde::Serialize) -> Value {
    Value::from(Serde(of))
}

/// The only variant of a kernel that gives each row its own workgroups.
fn per_row(shader: Shader, constants: Value, columns: usize) -> Vec<Variant> {
    vec![Variant { shader, constants, up_to: usize::MAX, columns, rows_a_group: 1 }]
}

impl Lowering<'_> {
    pub fn op(&mut self, op: &Op, weights: &Weights) -> Vec<Dispatch> {
        let (step, threads, heads) = (Read(self.step), self.tuning.row_threads, value(&self.heads));
        let half_cache = self.capacity.precision == Precision::Fp16;
        let dispatch = match (op, weights) {
            (Op::Matmul(op), Weights::Matrix(parts)) => {
                return parts.iter().map(|part| self.matmul(op, part)).collect();
            }
            (&Op::RmsNorm { input, output, epsilon, .. }, Weights::Vector(weight)) => {
                let (input, output) = (&self.tensors[input], &self.tensors[output]);
                let constants = context! { threads, input => value(input), output => value(output), width => input.width, epsilon => format!("{epsilon:e}") };
                let bindings = [step, Read(&input.buffer), Write(&output.buffer), Read(weight)];
                self.compiler.dispatch(output.rows, &bindings, per_row(Shader::RmsNorm, constants, 1))
            }
            (&Op::RopeAndCache { qkv, layer }, _) => {
                let (qkv, cache) = (&self.tensors[qkv], &self.caches[layer]);
                let constants = context! { threads, heads, half_cache, qkv => value(qkv) };
                let bindings = [step, Write(&qkv.buffer), Write(&cache.keys), Write(&cache.values)];
                self.compiler.dispatch(
                    Rows::Tokens,
                    &bindings,
                    per_row(Shader::RopeAndCache, constants, qkv.stride.div_ceil(threads)),
                )
            }
            (&Op::Attention { qkv, output, layer }, _) => {
                let (qkv, output, cache) = (&self.tensors[qkv], &self.tensors[output], &self.caches[layer]);
                let teams = (self.tuning.attention_threads / (self.heads.size / 4)).max(1);
                let constants =
                    context! { teams, heads, half_cache, page => PAGE, qkv => value(qkv), output => value(output) };
                let bindings = [step, Read(&qkv.buffer), Write(&output.buffer), Read(&cache.keys), Read(&cache.values)];
                self.compiler.dispatch(Rows::Tokens, &bindings, per_row(Shader::Attention, constants, self.heads.query))
            }
            (Op::Matmul(_) | Op::RmsNorm { .. }, _) => unreachable!("weights are uploaded from their own op"),
        };
        vec![dispatch]
    }

    fn matmul(&mut self, op: &Matmul, part: &Part) -> Dispatch {
        let (input, output, panels) = (&self.tensors[op.input], &self.tensors[op.output], part.panels.len());
        let shared = context! {
            input => value(input), output => value(output), panels, first_panel => part.panels.start, chunks => memory::chunks(op),
            format => value(&op.weight.format()), epilogue => value(&op.epilogue), bias => part.bias.is_some(),
        };
        let streamed = |tokens: usize, up_to| {
            let shape = if tokens == 1 { self.tuning.one } else { self.tuning.few };
            let constants = context! { tokens, ..minijinja::value::merge_maps([value(&shape), shared.clone()]) };
            Variant {
                shader: Shader::Streamed,
                constants,
                up_to,
                columns: panels.div_ceil(shape.groups),
                rows_a_group: tokens,
            }
        };
        let mut variants = vec![streamed(1, 1), streamed(2, 2), streamed(4, 4), streamed(8, 8)];
        variants.push(self.tuning.many.map_or(streamed(8, usize::MAX), |tile| Variant {
            shader: Shader::Tiled,
            constants: minijinja::value::merge_maps([value(&tile), shared.clone()]),
            up_to: usize::MAX,
            columns: panels.div_ceil(tile.across),
            rows_a_group: tile.down * tile.tokens,
        }));
        // Those for more rows than a step can have are not worth compiling.
        variants.truncate(1 + variants.partition_point(|variant| variant.up_to < self.capacity.rows(output.rows)));
        let mut bindings = vec![Read(self.step), Read(&input.buffer), Write(&output.buffer), Read(&part.weights)];
        bindings.extend(part.bias.as_ref().map(Read));
        self.compiler.dispatch(output.rows, &bindings, variants)
    }
}
