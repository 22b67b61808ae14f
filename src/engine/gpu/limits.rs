//! Measures how fast a device can read memory and do each kind of arithmetic.

use minijinja::context;
use serde::Serialize;

use super::{
    binding::{Binding, ElementType},
    compiler::KernelCompiler,
    context::GpuContext,
    dispatch::{DispatchGrid, GridRows},
    kernel::GpuKernel,
    shader::{Shader, template_value},
    step_shape::StepShape,
    tensor::GpuTensor,
    timing::time_dispatches,
    tuning::Tuning,
};
use crate::{engine::config::Precision, error::Result, random::RandomStream};

/// A thread has this many independent loads or sums under way.
const CHAINS: usize = 8;
const VEC4_BYTES: usize = 16;
/// The memory is read in buffers of this size, which every adapter can bind.
const BUFFER_BYTES: usize = 64 << 20;
/// The buffers repeat this many random values.
const PATTERN_VALUES: usize = 1 << 16;
/// A GPU reads this many buffers, which is far more than its caches hold.
const HARDWARE_BUFFERS: usize = 8;
const SOFTWARE_BUFFERS: usize = 2;
/// The fastest of this many samples counts. A GPU raises its clock during the first few.
const SAMPLES: usize = 8;
/// This is more than a kernel reads of the step.
const STEP_BYTES: usize = 4096;

/// One thing that bounds the speed of kernels. The shader matches on the serialized names.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::engine) enum Limit {
    Bandwidth,
    F32,
    F16,
    Integer,
    Matrix,
}

/// The size of the kernel that measures a limit.
struct Probe {
    threads: usize,
    workgroups: usize,
    rounds: usize,
    /// The bytes or the operations of one workgroup, or on the matrix units of one subgroup, in one round of one chain.
    work: usize,
}

impl Probe {
    fn new(context: &GpuContext, limit: Limit) -> Self {
        let features = context.features;
        let threads = if features.is_software { 32 } else { 128 };
        let workgroups = if features.is_software { 64 } else { 4096 };
        // An FMA is two operations on each of four values, and a packed dot product is four times as many.
        let probe = Self { threads, workgroups, rounds: 256, work: threads * 8 };
        match limit {
            Limit::F32 | Limit::F16 => probe,
            Limit::Integer => Self { work: threads * 32, ..probe },
            Limit::Bandwidth => {
                let rounds = 4;
                let work = threads * VEC4_BYTES;
                Self { workgroups: BUFFER_BYTES / (work * CHAINS * rounds), rounds, work, ..probe }
            }
            Limit::Matrix => {
                let size = features.matrix_size.unwrap_or(0);
                Self { threads: features.max_subgroup_size, work: 2 * size.pow(3), ..probe }
            }
        }
    }
}

/// Returns bytes or operations a second. The device must have the feature that the limit is of.
pub(in crate::engine) fn measure_limit(context: &GpuContext, limit: Limit) -> Result<f64> {
    let probe = Probe::new(context, limit);
    let buffer_count = match limit {
        Limit::Bandwidth if context.features.is_software => SOFTWARE_BUFFERS,
        Limit::Bandwidth => HARDWARE_BUFFERS,
        _ => 1,
    };
    // A card may compress memory that holds one value throughout, and would then seem faster.
    let mut stream = RandomStream::new(0, "limits", &[]);
    let pattern: Vec<f32> = (0..PATTERN_VALUES).map(|_| stream.unit_interval() as f32 / 2.0).collect();
    let contents = pattern.repeat(BUFFER_BYTES / size_of_val(&*pattern));
    let upload = |bytes: &[u8]| context.upload_storage_buffer(bytes).map_err(|error| context.out_of_memory(error));
    let inputs = (0..buffer_count).map(|_| upload(bytemuck::cast_slice(&contents))).collect::<Result<Vec<_>>>()?;
    let step_buffer = upload(&[0; STEP_BYTES])?;
    let output =
        GpuTensor::zeroed(context, 1, probe.threads, Precision::Fp32).map_err(|error| context.out_of_memory(error))?;

    let mut compiler = KernelCompiler::new(context, &step_buffer, &Tuning::default_for(&context.features));
    for input in &inputs {
        let kernel = GpuKernel {
            shader: Shader::LIMITS,
            threads: probe.threads,
            constants: context! {
                limit => template_value(&limit),
                chains => CHAINS,
                rounds => probe.rounds,
                uses_f16 => matches!(limit, Limit::F16 | Limit::Matrix),
                matrix_size => context.features.matrix_size.filter(|_| limit == Limit::Matrix),
            },
            bindings: vec![
                Binding::array("input", input, ElementType::Vec4F32).streamed(),
                Binding::scalars("output", &output).writable(),
            ],
            grid: DispatchGrid::per_row(GridRows::Tokens, probe.workgroups),
        };
        compiler.add(0, kernel);
    }
    let dispatches = compiler.finish()?;
    let shape = StepShape { tokens: 1, ..StepShape::default() };
    let dispatches: Vec<_> = dispatches.iter().filter_map(|dispatch| dispatch.for_step(&shape)).collect();

    let mut seconds = f64::INFINITY;
    for _ in 0..SAMPLES {
        seconds = seconds.min(time_dispatches(context, &dispatches)?);
    }
    // The driver decides how many subgroups a workgroup has, and the kernel for the matrix units stores that number.
    let repeats = if limit == Limit::Matrix { output.download(context, 1, 1)?[0] as usize } else { buffer_count };
    Ok((repeats * probe.workgroups * probe.rounds * CHAINS * probe.work) as f64 / seconds)
}
