//! Lists the checks of everything that an adapter can run, or of what one program runs.

use super::check::{Check, Subject};
use crate::engine::{
    architectures::rwkv::Version,
    capacity::Capacity,
    config::Precision,
    gpu::{
        AdapterFeatures, KernelUse, MatmulKernel, MatmulShape, Tuning, attention_candidates, hardware_matmul_kernels,
        kernels_of_program, software_matmul_kernels,
    },
    program::{Heads, Op, Program, UpdateRule},
    synthetic::{BF16, F16, F32, block_format},
    weights::{BLOCK_TYPES, WeightFormat},
};

/// These heads are grouped as those of most models are.
const COMMON_HEADS: Heads = Heads { query: 8, kv: 2, size: 64 };

/// Returns the checks of every candidate kernel, every format of weights and every other op.
///
/// A software driver also gets those of the kernels for hardware.
pub(super) fn all_checks(features: &AdapterFeatures) -> Vec<Check> {
    let for_hardware = Tuning::for_hardware(features);
    let mut checks = matmul_checks(&for_hardware, &hardware_matmul_kernels(features));
    checks.extend(other_op_checks(&for_hardware));
    let without_subgroups = Tuning { use_subgroups: false, ..for_hardware.clone() };
    checks.extend(
        [Subject::Norms, Subject::Selection].map(|subject| Check::new(subject, &without_subgroups, Precision::Fp32)),
    );
    if features.is_software {
        checks.extend(matmul_checks(&Tuning::for_software(), &software_matmul_kernels()));
        checks.extend(other_op_checks(&Tuning::for_software()));
    }
    for kernel in attention_candidates(features) {
        let tuning = Tuning::default_for(features).with_attention_kernel(kernel);
        checks.push(Check::new(Subject::Attention { heads: COMMON_HEADS }, &tuning, Precision::Fp16));
    }
    checks
}

/// Checks each kernel with one format. The first kernel of each family also gets the other formats, and experts.
fn matmul_checks(tuning: &Tuning, kernels: &[MatmulKernel]) -> Vec<Check> {
    let mut formats = vec![BF16, block_format("Q4_K"), F16, F32, WeightFormat::Int8, WeightFormat::Nf4];
    let other_blocks = BLOCK_TYPES.iter().map(WeightFormat::Block).filter(|&format| format != block_format("Q4_K"));
    formats.extend(other_blocks);

    let mut checks = Vec::new();
    for family in kernels.chunk_by(|left, right| left.family() == right.family()) {
        let kernel = family[0];
        let precision = if kernel.is_exact() { Precision::Fp32 } else { Precision::Fp16 };
        let is_readable =
            |&format: &WeightFormat| kernel.can_compute(MatmulShape { format, rows: 1, columns: 256, precision });
        let readable: Vec<WeightFormat> = formats.iter().copied().filter(is_readable).collect();
        let format = readable[0];
        checks.extend(family.iter().map(|&kernel| Check::new(Subject::Matmul { kernel, format }, tuning, precision)));
        let for_family =
            |subject, precision| Check { stands_for_family: true, ..Check::new(subject, tuning, precision) };
        checks.push(for_family(Subject::Experts { kernel, format }, precision));
        for &format in &readable[1..] {
            checks.push(for_family(Subject::Matmul { kernel, format }, Precision::Fp16));
        }
    }
    checks
}

fn other_op_checks(tuning: &Tuning) -> Vec<Check> {
    let mut subjects = vec![Subject::Norms, Subject::Selection, Subject::LinearAttention];
    subjects.push(Subject::SlidingAttention { heads: COMMON_HEADS });
    subjects.extend([Version::V4, Version::V5, Version::V6, Version::V7].map(Subject::Rwkv));
    subjects.into_iter().map(|subject| Check::new(subject, tuning, Precision::Fp32)).collect()
}

/// Returns the checks of the kernels that a program runs under a tuning.
pub(super) fn checks_of_program(program: &Program, tuning: &Tuning, capacity: Capacity) -> Vec<Check> {
    let mut subjects = vec![Subject::Norms, Subject::Selection];
    for KernelUse { kernel, format, is_for_experts } in kernels_of_program(program, tuning, capacity) {
        subjects.push(if is_for_experts {
            Subject::Experts { kernel, format }
        } else {
            Subject::Matmul { kernel, format }
        });
    }
    subjects.extend(program.ops.iter().filter_map(|op| subject_of_op(program, op)));

    let mut checks: Vec<Check> =
        subjects.into_iter().map(|subject| Check::new(subject, tuning, capacity.precision)).collect();
    checks.sort_by_cached_key(Check::to_string);
    checks.dedup_by_key(|check| check.to_string());
    checks
}

/// RWKV-6 has every kernel of RWKV-5.
fn subject_of_op(program: &Program, op: &Op) -> Option<Subject> {
    match op {
        Op::Attention(attention) if attention.window.is_some() => {
            Some(Subject::SlidingAttention { heads: program.heads })
        }
        Op::Attention(_) => Some(Subject::Attention { heads: program.heads }),
        Op::GatedDelta(_) => Some(Subject::LinearAttention),
        Op::Wkv4(_) => Some(Subject::Rwkv(Version::V4)),
        Op::MatrixWkv(wkv) if matches!(wkv.rule, UpdateRule::Delta { .. }) => Some(Subject::Rwkv(Version::V7)),
        Op::MatrixWkv(_) => Some(Subject::Rwkv(Version::V6)),
        _ => None,
    }
}
