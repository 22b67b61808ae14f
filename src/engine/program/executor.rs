//! The interface that the CPU and wgpu executors share.

use std::time::Duration;

use super::{buffer::BufferId, logits::Logits, step::Step};
use crate::error::{Error, Result};

/// What one op took in one step.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct OpMeasurement {
    pub time: Duration,
    /// The number of tasks that the CPU's threads shared.
    pub tasks: Option<usize>,
}

/// Runs a program on one device. An executor holds the weights, the activations, and the KV cache and the recurrent
/// states.
pub(in crate::engine) trait Executor: Send {
    /// Runs one forward pass, and returns the logits of the step's sampled rows, in order.
    ///
    /// `measurements` has an empty entry for each op, and a last one for the spans' selections. If it is given, the
    /// executor fills it.
    fn run(&mut self, step: &Step, measurements: Option<&mut [OpMeasurement]>) -> Result<Vec<Logits<'_>>>;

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
