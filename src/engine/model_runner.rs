//! Runs one step on the executor, and records whether it failed and how long its kernels took.

use std::sync::{Arc, Mutex};

use super::{
    config::Precision,
    program::{Executor, Logits, OpMeasurement, Program, Step},
    status::SharedStatus,
};
use crate::{error::Result, mutex::lock};

pub(super) struct ModelRunner {
    pub program: Arc<Program>,
    pub executor: Box<dyn Executor>,
    pub precision: Precision,
}

impl ModelRunner {
    /// Runs a forward pass, and returns one row of logits for each sampled position of the step.
    pub fn run(&mut self, step: &Step, status: &Mutex<SharedStatus>) -> Result<Vec<Logits<'_>>> {
        let is_profiling = lock(status).profile.is_some();
        // The extra entry is for the kernel that picks the largest logits.
        let mut measurements = is_profiling.then(|| vec![OpMeasurement::default(); self.program.ops.len() + 1]);

        let outcome = self.executor.run(step, measurements.as_deref_mut());

        let mut status = lock(status);
        status.last_step_failed = outcome.is_err();
        let logits = outcome?;
        if let Some(profile) = &mut status.profile
            && let Some(measurements) = measurements
        {
            profile.add_step(&self.program, self.precision, step, &measurements);
        }
        Ok(logits)
    }
}
