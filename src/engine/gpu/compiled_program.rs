//! Compiles all kernels of a program under one tuning, and picks out those that a step runs.

use super::{
    attention_plan::AttentionPlan,
    compiler::KernelCompiler,
    context::GpuContext,
    dispatch::{Dispatch, StepDispatch},
    lower::Lowering,
    program_memory::ProgramMemory,
    scratch::Scratch,
    step_shape::StepShape,
    tuning::Tuning,
};
use crate::error::Result;

pub(super) struct CompiledProgram {
    /// Every kernel of the program, in order. Each step runs those that suit its shape.
    pub dispatches: Vec<Dispatch>,
    pub attention: AttentionPlan,
}

impl CompiledProgram {
    pub fn new(context: &GpuContext, memory: &ProgramMemory, tuning: &Tuning, scratch: &Scratch) -> Result<Self> {
        let lowering = Lowering::new(memory, tuning, scratch, context.features);
        let op_count = memory.program.ops.len();
        let mut compiler = KernelCompiler::new(context, &memory.upload.step_buffer, tuning);
        for op_index in 0..op_count {
            for kernel in lowering.lower_op(op_index) {
                compiler.add(op_index, kernel);
            }
        }
        for kernel in lowering.lower_selection(&memory.readback) {
            compiler.add(op_count, kernel);
        }
        let dispatches = compiler.finish()?;
        context.check_failure()?;
        Ok(Self { dispatches, attention: lowering.attention })
    }

    pub fn dispatches_for(&self, shape: &StepShape) -> Vec<StepDispatch<'_>> {
        self.dispatches.iter().filter_map(|dispatch| dispatch.for_step(shape)).collect()
    }
}
