//! Takes an adapter through the checks, the limits, the timings and the measurement of the result.

use std::time::{Duration, Instant};

use super::{
    attention_search::search_attention,
    check::{Check, Subject},
    check_list::all_checks,
    check_runner::run_check,
    end_to_end::measure_model,
    matmul_search::{TimedShape, search_matmul},
    report::{CheckResult, ChosenKernel, DeviceLimits, TuneReport},
    store::TuningStore,
};
use crate::{
    engine::{
        gpu::{
            AdapterFeatures, AttentionKernel, GpuAdapter, GpuContext, Limit, MatmulKernel, MatrixUnits, Tuning,
            WeightClass, attention_candidates, matmul_candidates, measure_limit, software_matmul_kernels,
        },
        synthetic::{BF16, block_format},
    },
    error::{Error, Result},
    progress::{Progress, Task, Unit},
};

const MAX_PARALLEL_CHECKS: usize = 8;
/// Each pair is the rows and the columns of a weight. The first three are as large as those of an 8B model.
const HARDWARE_SHAPES: [[usize; 2]; 4] = [[4096, 4096], [16_384, 4096], [4096, 14_336], [1024, 1024]];
const SOFTWARE_SHAPES: [[usize; 2]; 1] = [[1024, 768]];
/// After this long, no shape but the first is begun, so that a slow device ends in good time too.
const SEARCH_DEADLINE: Duration = Duration::from_secs(80);
/// A submit has the arithmetic that the device could do in this many seconds at its peak in f32.
const SUBMIT_SECONDS: f64 = 0.1;

/// The checks that did not pass.
pub(super) struct Failures(pub Vec<Check>);

impl Failures {
    /// Only the first kernel of a family is checked with every format, so its failure counts against the whole family
    /// in that format's class.
    pub fn allow_matmul(&self, candidate: MatmulKernel, class: WeightClass) -> bool {
        !self.0.iter().any(|check| match check.subject {
            Subject::Matmul { kernel, format } | Subject::Experts { kernel, format } => {
                let is_of_family = check.stands_for_family && kernel.family() == candidate.family();
                kernel == candidate || (is_of_family && WeightClass::of(format) == class)
            }
            _ => false,
        })
    }

    fn allow_attention(&self, candidate: AttentionKernel) -> bool {
        !self.0.iter().any(|check| {
            let is_of_attention = matches!(check.subject, Subject::Attention { .. } | Subject::SlidingAttention { .. });
            is_of_attention && [check.tuning.decode_attention, check.tuning.prefill_attention].contains(&candidate)
        })
    }
}

pub(in crate::engine) fn check_adapter(adapter: &GpuAdapter, progress: &dyn Progress) -> Result<TuneReport> {
    run_all_checks(adapter, progress).map(|(report, _)| report)
}

pub(in crate::engine) fn tune_adapter(adapter: &GpuAdapter, progress: &dyn Progress) -> Result<TuneReport> {
    let deadline = Instant::now() + SEARCH_DEADLINE;
    let store = TuningStore::in_user_cache(adapter)?;
    let (mut report, failures) = run_all_checks(adapter, progress)?;

    // A device on which no kernel for the matrix units works may not survive their measurement.
    let mut candidates = timed_candidates(&adapter.features()).into_iter();
    let has_matrix_units = candidates.any(|kernel| {
        matches!(kernel, MatmulKernel::Cooperative { .. }) && failures.allow_matmul(kernel, WeightClass::Float)
    });
    let matrix_units = if has_matrix_units { MatrixUnits::Enabled } else { MatrixUnits::Disabled };
    let context = GpuContext::new(adapter, matrix_units)?;
    let limits = measure_limits(&context, matrix_units).map_err(suggest_check)?;
    report.limits = Some(limits);

    let search = Search { context: &context, matrix_units, limits, failures, deadline };
    let (tuning, kernels) = search.run(progress).map_err(suggest_check)?;
    report.kernels = kernels;
    report.saved = Some(store.write_tuning(&tuning)?);

    let _task = progress.start("measuring a model", None, Unit::Items);
    for format in [BF16, block_format("Q4_K")] {
        // A class without a tuned shape would run kernels that failed their checks.
        if tuning.tuned_shapes.iter().any(|shape| shape.weights == WeightClass::of(format)) {
            match measure_model(&context, report.adapter.kind, &tuning, &limits, format) {
                Ok(speeds) => report.end_to_end.extend(speeds),
                Err(error) => {
                    progress.warning(&format!("no model was measured in {}: {}", format.name(), error.into_parts().0))
                }
            }
        }
    }
    Ok(report)
}

fn suggest_check(error: Error) -> Error {
    error.fix("stop the other programs that use the device; `inferlab tune --check` shows whether its kernels work")
}

/// Runs every check, and remembers the outcomes for the adapter's next load.
fn run_all_checks(adapter: &GpuAdapter, progress: &dyn Progress) -> Result<(TuneReport, Failures)> {
    let checks = all_checks(&adapter.features());
    let task = progress.start("checking kernels", Some(checks.len() as u64), Unit::Items);
    let results = run_checks(adapter, &checks, &*task)?;

    if let Ok(store) = TuningStore::in_user_cache(adapter) {
        // After a failure, every kernel that did not pass just now is checked again before its next use.
        let mut passed = if results.iter().all(|result| result.ok) { store.read_passed_checks() } else { [].into() };
        passed.extend(results.iter().filter(|result| result.ok).map(|result| result.name.clone()));
        store.write_passed_checks(passed);
    }
    let failed = checks.into_iter().zip(&results).filter(|(_, result)| !result.ok).map(|(check, _)| check).collect();
    let report = TuneReport {
        adapter: adapter.info(),
        checks: results,
        limits: None,
        kernels: Vec::new(),
        end_to_end: Vec::new(),
        saved: None,
    };
    Ok((report, Failures(failed)))
}

/// Runs the checks side by side on one device, as compiling their shaders takes most of their time.
///
/// One check can break the device for all, so each that fails is run again alone.
fn run_checks(adapter: &GpuAdapter, checks: &[Check], task: &dyn Task) -> Result<Vec<CheckResult>> {
    let mut context = GpuContext::new(adapter, MatrixUnits::Enabled)?;
    let run_counted = |check| {
        let result = run_check(&context, check);
        task.advance(1);
        result
    };
    let group_size = checks.len().div_ceil(rayon::current_num_threads().min(MAX_PARALLEL_CHECKS));
    let mut results: Vec<CheckResult> = std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for group in checks.chunks(group_size) {
            threads.push(scope.spawn(move || group.iter().map(run_counted).collect::<Vec<_>>()));
        }
        threads.into_iter().flat_map(|thread| thread.join().expect("a check does not panic")).collect()
    });
    for (check, result) in checks.iter().zip(&mut results).filter(|(_, result)| !result.ok) {
        if context.check_failure().is_err() {
            context = GpuContext::new(adapter, MatrixUnits::Enabled)?;
        }
        *result = run_check(&context, check);
    }
    Ok(results)
}

fn measure_limits(context: &GpuContext, matrix_units: MatrixUnits) -> Result<DeviceLimits> {
    let measure_if = |is_present: bool, limit| is_present.then(|| measure_limit(context, limit)).transpose();
    Ok(DeviceLimits {
        // The arithmetic comes first, so that the device has left its idle clock when its memory is measured.
        f32_flops_per_s: measure_limit(context, Limit::F32)?,
        f16_flops_per_s: measure_if(context.features.has_f16, Limit::F16)?,
        int8_ops_per_s: measure_limit(context, Limit::Integer)?,
        matrix_flops_per_s: measure_if(matrix_units == MatrixUnits::Enabled, Limit::Matrix)?,
        bytes_per_s: measure_limit(context, Limit::Bandwidth)?,
    })
}

/// A software driver compiles slowly, so it times only the first kernel of each family that is meant for hardware.
fn timed_candidates(features: &AdapterFeatures) -> Vec<MatmulKernel> {
    let mut candidates = matmul_candidates(features);
    if features.is_software {
        let for_software = software_matmul_kernels();
        candidates.dedup_by(|later, first| later.family() == first.family() && !for_software.contains(later));
    }
    candidates
}

/// The timing of all candidates that passed their checks.
struct Search<'a> {
    context: &'a GpuContext,
    matrix_units: MatrixUnits,
    limits: DeviceLimits,
    failures: Failures,
    deadline: Instant,
}

impl Search<'_> {
    fn run(&self, progress: &dyn Progress) -> Result<(Tuning, Vec<ChosenKernel>)> {
        let features = &self.context.features;
        let sizes = if features.is_software { &SOFTWARE_SHAPES[..] } else { &HARDWARE_SHAPES };
        let formats = [BF16, block_format("Q8_0"), block_format("Q4_K")];
        let task = progress.start("timing kernels", Some(1 + (sizes.len() * formats.len()) as u64), Unit::Items);

        let submit_flops = (SUBMIT_SECONDS * self.limits.f32_flops_per_s).round();
        let mut tuning = Tuning { submit_flops, ..Tuning::default_for(features) };
        let mut chosen = Vec::new();
        let mut attention = attention_candidates(features);
        attention.retain(|&kernel| self.failures.allow_attention(kernel));
        if !attention.is_empty() {
            chosen.extend(search_attention(self.context, &attention, &mut tuning)?);
        }
        task.advance(1);

        for (index, &[rows, columns]) in sizes.iter().enumerate() {
            for format in formats {
                let is_in_time = index == 0 || Instant::now() < self.deadline;
                let shape = TimedShape { format, rows, columns };
                if is_in_time
                    && let Some((tuned, kernels)) = search_matmul(
                        self.context,
                        &self.limits,
                        shape,
                        &self.matmul_candidates(WeightClass::of(format)),
                    )?
                {
                    tuning.tuned_shapes.push(tuned);
                    chosen.extend(kernels);
                }
                task.advance(1);
            }
        }
        Ok((tuning, chosen))
    }

    fn matmul_candidates(&self, class: WeightClass) -> Vec<MatmulKernel> {
        let mut candidates = timed_candidates(&self.context.features);
        candidates.retain(|&kernel| self.failures.allow_matmul(kernel, class));
        if self.matrix_units == MatrixUnits::Disabled {
            candidates.retain(|kernel| !matches!(kernel, MatmulKernel::Cooperative { .. }));
        }
        candidates
    }
}
