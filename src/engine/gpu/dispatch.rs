//! Works out whether a compiled kernel runs in a step and with how many workgroups, and records its dispatch.

use std::ops::RangeInclusive;

use super::step_shape::StepShape;
use crate::engine::program::{Routing, Rows};

/// The steps in which a kernel runs, and its workgroups in them.
#[derive(Clone)]
pub(super) struct DispatchGrid {
    /// The number of workgroups along x.
    pub columns: usize,
    /// What the workgroups along y stand for.
    pub rows: GridRows,
    pub rows_per_workgroup: usize,
    /// The kernel runs only in steps whose number of `rows` lies in this range.
    pub row_counts: RangeInclusive<usize>,
    /// The number of workgroups along z.
    pub depth: GridDepth,
}

/// What one row of a grid is.
#[derive(Clone, Copy)]
pub(super) enum GridRows {
    Tokens,
    Sampled,
    Spans,
    /// The rows are the spans that have one token.
    SingleTokens,
    /// The rows are attention's tiles of the other spans.
    QueryTiles,
    /// The rows are routed ones, and a workgroup takes those of only one expert. `row_counts` counts tokens.
    Routed(Routing),
}

/// The number of workgroups along z. In a step in which the condition does not hold, the kernel does not run.
#[derive(Clone, Copy)]
pub(super) enum GridDepth {
    Fixed(usize),
    OneIfAdjustments,
    OneIfTopK,
    OneIfDraws,
    OneIfKvSplit,
    /// One workgroup for each split of attention.
    KvSplits,
}

impl From<Rows> for GridRows {
    fn from(rows: Rows) -> Self {
        match rows {
            Rows::Tokens => Self::Tokens,
            Rows::Sampled => Self::Sampled,
            Rows::Routed(routing) => Self::Routed(routing),
        }
    }
}

impl DispatchGrid {
    /// Returns a grid that has `columns` workgroups for each row, in every step.
    pub fn per_row(rows: GridRows, columns: usize) -> Self {
        Self { columns, rows, rows_per_workgroup: 1, row_counts: 1..=usize::MAX, depth: GridDepth::Fixed(1) }
    }

    /// Returns the number of workgroups along each axis, or `None` if the kernel does not run in such a step.
    fn workgroups(&self, shape: &StepShape) -> Option<[u32; 3]> {
        let row_count = match self.rows {
            GridRows::Tokens | GridRows::Routed(_) => shape.tokens,
            GridRows::Sampled => shape.sampled,
            GridRows::Spans => shape.spans,
            GridRows::SingleTokens => shape.single_tokens,
            GridRows::QueryTiles => shape.query_tiles,
        };
        if !self.row_counts.contains(&row_count) {
            return None;
        }

        let depth = match self.depth {
            GridDepth::Fixed(depth) => depth,
            GridDepth::OneIfAdjustments if shape.has_adjustments => 1,
            GridDepth::OneIfTopK if shape.top_k > 0 => 1,
            GridDepth::OneIfDraws if shape.has_draws => 1,
            GridDepth::OneIfKvSplit if shape.kv_splits > 1 => 1,
            GridDepth::KvSplits => shape.kv_splits,
            _ => return None,
        };
        Some([self.columns as u32, self.row_workgroups(row_count) as u32, depth as u32])
    }

    fn row_workgroups(&self, row_count: usize) -> usize {
        let GridRows::Routed(routing) = self.rows else { return row_count.div_ceil(self.rows_per_workgroup) };
        // Only the device knows the routes. At worst, each chosen expert has a last workgroup with a single row.
        let routed_rows = row_count * routing.per_token;
        let chosen_experts = routing.experts.min(routed_rows);
        chosen_experts + (routed_rows - chosen_experts) / self.rows_per_workgroup
    }
}

/// A compiled kernel, bound to its buffers.
pub(super) struct Dispatch {
    /// The index of the op to which a profile adds the kernel's time.
    pub op_index: usize,
    pub grid: DispatchGrid,
    pub pipeline: wgpu::ComputePipeline,
    pub bind_group: wgpu::BindGroup,
}

impl Dispatch {
    /// Returns the dispatch with its workgroups for a step, or `None` if it does not run in that step.
    pub fn for_step(&self, shape: &StepShape) -> Option<StepDispatch<'_>> {
        Some(StepDispatch { dispatch: self, workgroups: self.grid.workgroups(shape)? })
    }

    pub fn with_one_workgroup(&self) -> StepDispatch<'_> {
        StepDispatch { dispatch: self, workgroups: [1; 3] }
    }
}

/// A dispatch with the number of workgroups that it has in one step.
pub(super) struct StepDispatch<'a> {
    dispatch: &'a Dispatch,
    workgroups: [u32; 3],
}

impl StepDispatch<'_> {
    pub fn op_index(&self) -> usize {
        self.dispatch.op_index
    }

    pub fn record(&self, pass: &mut wgpu::ComputePass) {
        let [x, y, z] = self.workgroups;
        pass.set_pipeline(&self.dispatch.pipeline);
        pass.set_bind_group(0, &self.dispatch.bind_group, &[]);
        pass.dispatch_workgroups(x, y, z);
    }
}
