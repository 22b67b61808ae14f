//! Times some ops of a program under several tunings, which share its weights.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use rayon::prelude::*;

use super::{
    compiled_program::CompiledProgram, context::GpuContext, dispatch::StepDispatch, program_memory::ProgramMemory,
    step_shape::StepShape, submits::encode_pass, tuning::Tuning,
};
use crate::{
    engine::{
        capacity::Capacity,
        program::{Program, Step},
    },
    error::Result,
};

/// Dispatches are repeated until they take this long, beside which the cost of a submit is small.
const MIN_SAMPLE_TIME: Duration = Duration::from_millis(4);
const MAX_DISPATCHES_PER_SAMPLE: usize = 2048;

/// A program that is compiled under each of several tunings.
pub(in crate::engine) struct KernelTimer {
    context: GpuContext,
    memory: ProgramMemory,
    variants: Vec<CompiledProgram>,
}

impl KernelTimer {
    /// The tunings must all have the same layout of weights.
    pub fn new(context: &GpuContext, tunings: &[Tuning], program: &Arc<Program>, capacity: Capacity) -> Result<Self> {
        let memory = ProgramMemory::new(context, tunings, program, capacity)?;
        let compile = |(tuning, scratch)| CompiledProgram::new(context, &memory, tuning, scratch);
        let variants = tunings.par_iter().zip(&memory.scratch).map(compile).collect::<Result<_>>()?;
        memory.upload.map_for_next_step();
        context.wait()?;
        Ok(Self { context: context.clone(), memory, variants })
    }

    /// Returns the seconds that the ops take in a step, under the tuning with this index.
    pub fn time(&mut self, tuning_index: usize, step: &Step, ops: Range<usize>) -> Result<f64> {
        let ProgramMemory { program, upload, activations, .. } = &mut self.memory;
        let compiled = &self.variants[tuning_index];
        let shape = StepShape::of(step, &compiled.attention);
        let mut encoder = self.context.create_encoder();
        upload.pack(program, step, shape, &compiled.attention)?;
        upload.record_copies(&self.context, &mut encoder, &activations[program.input])?;
        self.context.submit([encoder.finish()]);
        upload.map_for_next_step();
        self.context.wait()?;

        let mut dispatches = compiled.dispatches_for(&shape);
        dispatches.retain(|dispatch| ops.contains(&dispatch.op_index()));
        time_dispatches(&self.context, &dispatches)
    }
}

/// Returns the seconds that the dispatches take, from their submit to their end.
pub(super) fn time_dispatches(context: &GpuContext, dispatches: &[StepDispatch]) -> Result<f64> {
    let max_repeats = (MAX_DISPATCHES_PER_SAMPLE / dispatches.len()).max(1);
    let mut repeats = 1;
    loop {
        let commands = encode_pass(context, std::iter::repeat_n(dispatches, repeats).flatten());
        let started = Instant::now();
        context.submit([commands]);
        context.wait()?;
        let elapsed = started.elapsed();
        if elapsed >= MIN_SAMPLE_TIME || repeats == max_repeats {
            return Ok(elapsed.as_secs_f64() / repeats as f64);
        }
        // The margin makes it likely that the next sample is long enough.
        let growth = 1.5 * MIN_SAMPLE_TIME.div_duration_f64(elapsed);
        repeats = ((repeats as f64 * growth).ceil() as usize).min(max_repeats);
    }
}
