//! Lists the configurations of the two executors that the kernel tests run on.

use std::sync::Arc;

use crate::{
    engine::{
        capacity::Capacity,
        cpu::{CpuExecutor, Isa},
        gpu::{AdapterFeatures, GpuExecutor, Tuning},
        program::{Executor, Program},
        tests::support::{adapter, gpu_context},
    },
    error::Result,
};

const CPU_THREADS: usize = 3;

/// An executor with one choice of kernels.
#[derive(Clone, Copy)]
pub enum TestBackend {
    Cpu(Isa),
    Gpu { name: &'static str, tuning: fn(&AdapterFeatures) -> Tuning },
}

impl TestBackend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu(isa) => isa.name(),
            Self::Gpu { name, .. } => name,
        }
    }

    pub fn load(self, program: &Arc<Program>, capacity: Capacity) -> Result<Box<dyn Executor>> {
        match self {
            Self::Cpu(isa) => Ok(Box::new(CpuExecutor::new(program, capacity, CPU_THREADS, isa)?)),
            Self::Gpu { tuning, .. } => {
                let loaded = GpuExecutor::new(&gpu_context(), &tuning(&adapter().features()), program, capacity)?;
                Ok(Box::new(loaded.executor))
            }
        }
    }
}

/// Returns the CPU executor with each instruction set that this CPU has.
pub fn cpu_backends() -> Vec<TestBackend> {
    Isa::available().into_iter().map(TestBackend::Cpu).collect()
}

/// Returns the default for hardware with fewer sizes of each kernel, as a software driver compiles them slowly.
fn hardware_tuning(features: &AdapterFeatures) -> Tuning {
    let mut tuning = Tuning::for_hardware(features);
    let [for_1, _, for_4, _, _, for_32, ..] = tuning.default_matmuls;
    tuning.default_matmuls = [for_1, for_4, for_4, for_4, for_32, for_32, for_32, for_32, for_32];
    tuning
}

/// Returns the wgpu executor with both tunings, on whichever adapter there is.
pub fn gpu_backends() -> Vec<TestBackend> {
    assert!(adapter().features().min_subgroup_size.is_some(), "the adapter has no subgroup operations to test");
    vec![
        TestBackend::Gpu { name: "hardware tuning", tuning: hardware_tuning },
        TestBackend::Gpu { name: "software tuning", tuning: |_| Tuning::for_software() },
    ]
}

/// Returns `gpu_backends` and the hardware tuning without subgroups, for the kernels that sum across threads.
pub fn gpu_backends_for_reductions() -> Vec<TestBackend> {
    let tuning = |features: &AdapterFeatures| {
        let with_subgroups = hardware_tuning(features);
        Tuning { use_subgroups: false, ..with_subgroups.with_matmul_kernel(with_subgroups.default_matmuls[1]) }
    };
    let mut backends = gpu_backends();
    backends.push(TestBackend::Gpu { name: "hardware tuning without subgroups", tuning });
    backends
}
