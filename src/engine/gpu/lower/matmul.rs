//! The three regimes of a matmul.

use minijinja::{context, value::merge_maps};

use super::{Lowering, literal};
use crate::engine::{
    gpu::{
        kernel::{Binding, DispatchGrid, GpuKernel, shader, value},
        weights::{PanelLayout, WeightChunk},
    },
    program::{DECAY_BOUND, Epilogue, Matmul},
    weights::NF4_LEVELS,
};

/// The most tokens that one read of the weights serves without staging them.
pub(super) const FEW: usize = 8;

impl<'a> Lowering<'a> {
    pub(super) fn matmul(&self, op: &Matmul, index: usize) -> Vec<GpuKernel<'a>> {
        self.weights[index].parts.iter().flat_map(|part| self.regimes(op, index, part)).collect()
    }

    fn regimes(&self, op: &Matmul, index: usize, part: &'a WeightChunk) -> Vec<GpuKernel<'a>> {
        let (tuning, rows, panels) = (self.tuning, self.program.buffers[op.output].rows, part.panels.len());
        let layout = PanelLayout::new(op, tuning.splits_depth);
        let mut shared = vec![
            self.quads("output", op.output).written(),
            Binding::new("weights", &part.weights, "vec4<u32>", layout.length).streamed(),
        ];
        shared.extend(part.bias.as_ref().map(|bias| Binding::new("bias", bias, "vec4<f32>", 0)));
        shared.extend(if let Epilogue::AddGated(gate) = op.epilogue { Some(self.quads("gate", gate)) } else { None });
        let constants = context! {
            rows => value(&rows), panels, first_panel => part.panels.start, format => op.weight.format().name(),
            epilogue => value(&op.epilogue), biased => part.bias.is_some(), levels => value(&NF4_LEVELS),
            decay_bound => literal(DECAY_BOUND), ..value(&layout)
        };
        let plain = [&shared[..], &[self.quads("input", op.input).streamed()]].concat();

        let streamed = |tokens: usize, counts, fuses: bool| {
            let norm = index
                .checked_sub(1)
                .and_then(|before| self.fusable(before).zip(self.weights[before].vectors.as_ref()))
                .filter(|_| fuses);
            let most = if tokens == 1 { tuning.one_threads } else { tuning.few_threads };
            // Each thread should have a few chunks, or summing across threads outweighs the work.
            let threads =
                if tuning.splits_depth { (layout.chunks / 4).next_power_of_two().max(32).min(most) } else { most };
            let columns = if tuning.splits_depth { panels } else { panels.div_ceil(threads) };
            GpuKernel {
                shader: shader!("matmul_streamed", after "matmul"),
                threads,
                constants: context! {
                    tokens, splits => tuning.splits_depth, depth => op.weight.columns(),
                    epsilon => norm.map(|(norm, _)| literal(norm.epsilon)), picks => norm.is_some_and(|(norm, _)| self.picks(norm)),
                    ..constants.clone()
                },
                bindings: match norm {
                    Some((norm, gains)) => [
                        &shared[..],
                        &[self.quads("input", norm.input).streamed(), Binding::quads("gains", gains).streamed()],
                    ]
                    .concat(),
                    None => plain.clone(),
                },
                grid: DispatchGrid { rows_a_group: tokens, counts, ..DispatchGrid::each(Some(rows), columns) },
            }
        };
        let many = match tuning.many {
            None => streamed(FEW, FEW + 1..=usize::MAX, false),
            Some(tile) => GpuKernel {
                shader: shader!("matmul_tiled", after "matmul"),
                threads: tile.across * tile.down,
                constants: merge_maps([value(&tile), constants.clone()]),
                bindings: plain.clone(),
                grid: DispatchGrid {
                    rows_a_group: tile.down * tile.tokens,
                    counts: FEW + 1..=usize::MAX,
                    ..DispatchGrid::each(Some(rows), panels.div_ceil(tile.across))
                },
            },
        };
        vec![
            streamed(1, 1..=1, true),
            streamed(2, 2..=2, true),
            streamed(4, 3..=4, true),
            streamed(FEW, 5..=FEW, true),
            many,
        ]
    }
}
