//! The interface that the CPU and wgpu executors share.

use std::time::Duration;

use super::{buffer::BufferId, logits::Logits, step::Step};
use crate::error::{Error, Result};

/// Runs a program on one device. An executor holds the weights, the activations, and the KV cache and the recurrent
/// states.
pub(in crate::engine) trait Executor: Send {
    /// Runs one forward pass, and returns the logits of the step's sampled rows, in order.
    ///
    /// `op_times` has an entry for each op, and a last one for the spans' selections. If it is given, the time that each
    /// takes is added to its entry.
    fn run(&mut self, step: &Step, op_times: Option<&mut [Duration]>) -> Result<Vec<Logits<'_>>>;

    /// Returns whether the executor carries out a span's `Selection`. Otherwise it always gives whole rows.
    fn selects_logits(&self) -> bool {
        false
    }

    /// Returns all logits of some sampled rows of the last step, for which `run` gave only the largest.
    /// An executor that always gives whole rows is never asked.
    fn read_whole_rows(&mut self, _rows: &[usize]) -> Result<Vec<&[f32]>> {
        Err(Error::unavailable("this executor cannot read a step's logits again"))
    }

    /// Returns the bytes that the executor allocated for an op's weights.
    fn weight_bytes(&self, op_index: usize) -> u64;

    /// Returns the values in the first `rows` rows of a buffer.
    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> Result<Vec<f32>>;
}
