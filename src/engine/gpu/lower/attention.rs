//! RoPE, and attention whole or split along the context.

use minijinja::context;

use super::{Lowering, literal};
use crate::engine::{
    gpu::{
        Tuning,
        context::{GpuContext, OutOfDeviceMemory},
        kernel::{Binding, DispatchGrid, GpuKernel, shader, value},
    },
    program::{Attention, Heads, PAGE, Rope, Rows, Step},
};

/// Merging goes through the parts one by one.
const MOST_SPLITS: usize = 32;

/// Decides how many workgroups share the context of a token and head, and holds what they leave.
pub(in crate::engine::gpu) struct Splitting {
    parts: wgpu::Buffer,
    groups: usize,
    heads: usize,
    /// Of a workgroup, each with one thread for each quad of a head.
    teams: usize,
    threads: usize,
}

impl Splitting {
    pub fn new(context: &GpuContext, tuning: Tuning, heads: Heads) -> Result<Self, OutOfDeviceMemory> {
        let (quads, groups) = ((heads.size / 4).max(1), tuning.attention_groups);
        let teams = (tuning.attention_threads / quads).max(1);
        Ok(Self {
            parts: context.storage(16 * groups * (quads + 1))?,
            groups,
            heads: heads.query.max(1),
            teams,
            threads: teams * quads,
        })
    }

    pub fn splits(&self, step: &Step) -> usize {
        let longest = step.spans.iter().map(|span| span.position + span.rows.len()).max().unwrap_or(0);
        (self.groups / (self.heads * step.tokens.len())).min(longest / self.threads).clamp(1, MOST_SPLITS)
    }
}

impl<'a> Lowering<'a> {
    fn cache(&self, layer: usize) -> [Binding<'a>; 2] {
        [Binding::quads("keys", &self.pool[2 * layer]), Binding::quads("values", &self.pool[2 * layer + 1])]
    }

    pub(super) fn rope(&self, op: &Rope, index: usize) -> GpuKernel<'a> {
        let (threads, mut bindings) =
            (self.tuning.row_threads, vec![self.quads("qkv", op.qkv), self.quads("queries", op.queries).written()]);
        bindings
            .extend(self.cache(op.layer).map(Binding::written).into_iter().chain(self.vectors(index, Binding::quads)));
        let epsilon = op.norm.as_ref().map(|(_, epsilon)| literal(*epsilon));
        let grid = DispatchGrid::each(Some(Rows::Tokens), self.tensors[op.qkv].stride.div_ceil(threads));
        GpuKernel {
            shader: shader!("rope_and_cache"),
            threads,
            constants: context! { epsilon, heads => value(&self.program.heads) },
            bindings,
            grid,
        }
    }

    pub(super) fn attention(&self, op: &Attention) -> Vec<GpuKernel<'a>> {
        let (Splitting { parts, teams, threads, groups, .. }, heads) = (self.splitting, self.program.heads);
        let attend = |output: Binding<'a>, splits: bool, depth| GpuKernel {
            shader: shader!("attention"),
            threads: *threads,
            constants: context! { teams, splits, heads => value(&heads), page => PAGE, window => op.window },
            bindings: [self.quads("queries", op.queries), output.written()]
                .into_iter()
                .chain(self.cache(op.layer))
                .collect(),
            grid: DispatchGrid { depth, ..DispatchGrid::each(Some(Rows::Tokens), heads.query) },
        };
        let mut kernels = vec![attend(self.quads("output", op.output), false, |shape| usize::from(shape.splits == 1))];
        if *groups >= 2 * heads.query {
            let (parts, threads) = (|name| Binding::new(name, parts, "vec4<f32>", 0), self.tuning.row_threads);
            let grid = DispatchGrid::each(Some(Rows::Tokens), self.tensors[op.output].stride.div_ceil(threads));
            kernels.push(attend(parts("output"), true, |shape| if shape.splits > 1 { shape.splits } else { 0 }));
            kernels.push(GpuKernel {
                shader: shader!("attention_merge"),
                threads,
                constants: context! { heads => value(&heads) },
                bindings: vec![parts("parts"), self.quads("output", op.output).written()],
                grid: DispatchGrid { depth: |shape| usize::from(shape.splits > 1), ..grid },
            });
        }
        kernels
    }
}
