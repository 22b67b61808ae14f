//! Holds the device memory in which a `Route` op leaves its choices for the ops that follow it.

use super::context::{GpuContext, OutOfDeviceMemory};
use crate::engine::{
    capacity::Capacity,
    program::{Program, Rows},
};

const WORD_BYTES: usize = size_of::<u32>();
const WORDS_PER_TILE: usize = 3;

/// A *choice* is one of the experts of one token. The first three buffers have a word for each: `[token, per_token]`.
pub(super) struct RouteBuffers {
    pub chosen_experts: wgpu::Buffer,
    pub choice_weights: wgpu::Buffer,
    /// The routed row of each choice.
    pub choice_rows: wgpu::Buffer,
    /// The number of tiles, and then the expert, the first row and the end row of each.
    ///
    /// A *tile* is as many routed rows of one expert as one workgroup of a matmul takes.
    pub tiles: wgpu::Buffer,
}

impl RouteBuffers {
    /// Allocates for the largest step, or returns `None` if the program has no experts.
    pub fn new(context: &GpuContext, program: &Program, capacity: Capacity) -> Result<Option<Self>, OutOfDeviceMemory> {
        let Some(routing) = program.routing() else { return Ok(None) };
        let choices = capacity.rows(Rows::Routed(routing));
        let allocate = |words: usize| context.create_storage_buffer(words * WORD_BYTES);
        Ok(Some(Self {
            chosen_experts: allocate(choices)?,
            choice_weights: allocate(choices)?,
            choice_rows: allocate(choices)?,
            tiles: allocate(1 + WORDS_PER_TILE * choices)?,
        }))
    }
}
