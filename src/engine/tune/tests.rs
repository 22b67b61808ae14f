//! Tests the choice among kernels and the files that hold it. `tests/cli/tune.rs` runs the kernels themselves.

use std::{collections::BTreeSet, fs, path::Path};

use super::{
    check::{Check, Subject},
    check_list::all_checks,
    check_runner::{relative_error, run_check},
    matmul_search::{TimedShape, search_matmul},
    ranking::Ranking,
    report::DeviceLimits,
    store::TuningStore,
    tuner::Failures,
};
use crate::engine::{
    DeviceInfo, DeviceKind,
    config::Precision,
    gpu::{
        AdapterFeatures, BATCH_SIZES, GpuAdapter, GpuContext, KernelUse, Limit, MatmulKernel, MatmulShape, MatmulWork,
        MatrixUnits, TunedShape, Tuning, WeightClass, attention_candidates, kernels_of_program, matmul_candidates,
        measure_limit,
    },
    synthetic::{BF16, block_format, capacity_for},
    weights::WeightFormat,
};

/// These are the features of a recent NVIDIA card.
const CARD: AdapterFeatures = AdapterFeatures {
    is_software: false,
    has_f16: true,
    min_subgroup_size: Some(32),
    max_subgroup_size: 32,
    matrix_size: Some(16),
    workgroup_bytes: 48 << 10,
};

fn kernel(name: &str) -> MatmulKernel {
    matmul_candidates(&CARD).into_iter().find(|kernel| kernel.to_string() == name).unwrap()
}

fn store(folder: &Path, driver: &str) -> TuningStore {
    let info =
        DeviceInfo { name: "card".into(), kind: DeviceKind::Discrete, backend: "vulkan".into(), driver: driver.into() };
    TuningStore::new(folder, &info, CARD).unwrap()
}

fn tuned() -> Tuning {
    let shape = |size, names: [&str; 2]| TunedShape {
        weights: WeightClass::FourBit,
        rows: size,
        columns: size,
        kernels: [names.map(kernel); _],
    };
    let tuned_shapes =
        vec![shape(1024, ["integer 8/32", "tiled 64x16"]), shape(8192, ["cooperative 128x64", "tiled 64x64"])];
    Tuning { tuned_shapes, ..Tuning::default_for(&CARD) }
}

#[test]
fn a_matmul_gets_the_kernel_of_the_nearest_shape_unless_its_precision_or_format_rules_that_out() {
    let chosen = |format, size, precision| {
        tuned()
            .matmul_kernels(MatmulShape { format, rows: size, columns: size, precision }, 9)
            .next()
            .unwrap()
            .to_string()
    };
    let q4 = block_format("Q4_0");
    assert_eq!(chosen(q4, 2048, Precision::Fp16), "integer 8/32");
    assert_eq!(chosen(q4, 4096, Precision::Fp16), "cooperative 128x64");
    assert_eq!(chosen(q4, 4096, Precision::Fp32), "tiled 64x64");
    assert_eq!(chosen(WeightFormat::Nf4, 2048, Precision::Fp16), "tiled 64x16");
    assert_eq!(chosen(BF16, 2048, Precision::Fp16), "tiled 64x16 split");
}

#[test]
fn a_saved_tuning_is_read_back_whole_and_only_for_its_driver() {
    let folder = tempfile::tempdir().unwrap();
    assert!(store(folder.path(), "1.0").read_tuning().unwrap().is_none());
    let saved = store(folder.path(), "1.0").write_tuning(&tuned()).unwrap();
    let read = store(folder.path(), "1.0").read_tuning().unwrap().unwrap();
    assert_eq!(format!("{read:?}"), format!("{:?}", Tuning { id: saved.id, ..tuned() }));

    let error = store(folder.path(), "2.0").read_tuning().unwrap_err().to_string();
    assert!(error.contains("it is for the driver 1.0"), "{error}");

    store(folder.path(), "1.0").write_passed_checks(["norms".into()].into());
    assert_eq!(store(folder.path(), "1.0").read_passed_checks().len(), 1);
    assert!(store(folder.path(), "2.0").read_passed_checks().is_empty());
}

#[test]
fn a_damaged_tuning_is_an_error_that_names_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let store = store(folder.path(), "1.0");
    let path = store.write_tuning(&tuned()).unwrap().path;
    let text = fs::read_to_string(&path).unwrap();
    for damaged in [
        text[..text.len() / 2].into(),
        String::new(),
        text.replace("128x64", "128x65"),
        text.replace("\"kernels\": \"", "\"kernels\": \"0"),
        text.replace("submit_flops", "other"),
    ] {
        fs::write(&path, damaged).unwrap();
        let error = store.read_tuning().unwrap_err().to_string();
        assert!(error.contains(path.to_str().unwrap()), "{error}");
    }
}

#[test]
fn every_candidate_and_every_default_has_a_check_and_a_name_of_its_own() {
    let smallest = AdapterFeatures {
        has_f16: false,
        min_subgroup_size: None,
        matrix_size: None,
        workgroup_bytes: 16 << 10,
        ..CARD
    };
    for features in [CARD, smallest, AdapterFeatures { is_software: true, ..CARD }] {
        let names: Vec<String> = all_checks(&features).iter().map(Check::to_string).collect();
        assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len());

        let default = Tuning::default_for(&features);
        let matmuls = matmul_candidates(&features).into_iter().chain(default.default_matmuls);
        let attention =
            attention_candidates(&features).into_iter().chain([default.decode_attention, default.prefill_attention]);
        let matmul_names = matmuls.map(|kernel| format!("matmul {kernel},"));
        for start in matmul_names.chain(attention.map(|kernel| format!("attention ({kernel})"))) {
            assert!(names.iter().any(|name| name.starts_with(&start)), "{start}");
        }
    }
}

#[test]
fn a_failed_check_rules_out_its_kernel_and_its_family_in_that_class_of_weights() {
    let subject = Subject::Matmul { kernel: kernel("tiled 64x16"), format: block_format("Q5_1") };
    let failures =
        Failures(vec![Check { subject, precision: Precision::Fp16, tuning: tuned(), stands_for_family: true }]);
    assert!(!failures.allow_matmul(kernel("tiled 64x16"), WeightClass::Float));
    assert!(!failures.allow_matmul(kernel("tiled 64x64"), WeightClass::FourBit));
    assert!(failures.allow_matmul(kernel("tiled 64x64"), WeightClass::Float));
    assert!(failures.allow_matmul(kernel("cooperative 64x64"), WeightClass::FourBit));
}

#[test]
fn the_default_stays_unless_another_kernel_is_clearly_faster_and_a_hopeless_one_is_timed_once() {
    for (other_seconds, expected) in [(0.98, 0), (0.9, 1)] {
        let mut calls = [0; 3];
        let time = |index: usize| {
            calls[index] += 1;
            Ok([1.0, other_seconds, 5.0][index])
        };
        assert_eq!(Ranking::measure(&[0, 1, 2], 0, time).unwrap().fastest(|_| true).unwrap().0, expected);
        assert_eq!(calls, [3, 3, 1]);
    }
}

#[test]
fn a_result_that_is_short_or_not_finite_never_passes() {
    assert_eq!(relative_error(&[1.0, -3.0], &[1.0, -4.0]), 0.25);
    assert_eq!(relative_error(&[1.0, f32::NAN], &[1.0, 2.0]), f64::INFINITY);
    assert_eq!(relative_error(&[], &[1.0]), f64::INFINITY);
}

#[test]
fn the_program_of_a_check_runs_the_kernel_that_the_check_names() {
    for check in all_checks(&AdapterFeatures { is_software: true, ..CARD }) {
        let (Subject::Matmul { kernel, format } | Subject::Experts { kernel, format }) = check.subject else {
            continue;
        };
        let uses = kernels_of_program(&check.program(), &check.tuning, capacity_for(&check.steps(), check.precision));
        let is_for_experts = matches!(check.subject, Subject::Experts { .. });
        assert!(uses.contains(&KernelUse { kernel, format, is_for_experts }), "{check}");
    }
}

fn open(matrix_units: MatrixUnits) -> GpuContext {
    GpuContext::new(GpuAdapter::all().first().expect("no wgpu adapter"), matrix_units).unwrap()
}

/// Runs the checks of the first kernel of a family with one format of each layout, and that of one other kernel.
/// All of them would take a software driver many minutes to compile.
fn assert_family_passes(context: &GpuContext, first: &str, other: &str) {
    let mut checks = all_checks(&context.features);
    checks.retain(|check| {
        let (Subject::Matmul { kernel, format } | Subject::Experts { kernel, format }) = check.subject else {
            return false;
        };
        let is_sampled_format = ["bf16", "int8", "Q8_0", "Q4_K", "Q6_K"].contains(&format.name());
        (kernel.to_string() == first && is_sampled_format) || kernel.to_string() == other
    });
    assert!(checks.len() >= 6, "the adapter lacks `{first}`");
    for check in checks {
        let result = run_check(context, &check);
        assert!(result.ok, "{result:?}");
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn the_integer_and_f16_kernels_pass_their_checks() {
    let context = open(MatrixUnits::Disabled);
    assert_family_passes(&context, "integer 1/32", "integer 8/32");
    assert_family_passes(&context, "tiled-f16 128x32 split", "tiled-f16 128x64");
}

#[test]
#[ignore = "needs a wgpu adapter with matrix units"]
fn the_cooperative_kernels_pass_their_checks_with_matrix_units() {
    let context = open(MatrixUnits::Enabled);
    assert_family_passes(&context, "cooperative 64x16 split", "cooperative 64x32");
    assert!(measure_limit(&context, Limit::Matrix).unwrap().is_normal());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_search_chooses_only_among_its_candidates() {
    let context = open(MatrixUnits::Disabled);
    let [bytes_per_s, f32_flops_per_s, int8_ops_per_s] =
        [Limit::Bandwidth, Limit::F32, Limit::Integer].map(|limit| measure_limit(&context, limit).unwrap());
    let limits =
        DeviceLimits { bytes_per_s, f32_flops_per_s, int8_ops_per_s, f16_flops_per_s: None, matrix_flops_per_s: None };
    let shape = TimedShape { format: BF16, rows: 64, columns: 64 };
    let serial = |tokens| MatmulKernel::Streamed { tokens, threads: 16, work: MatmulWork::PanelPerThread };

    let (tuned, times) = search_matmul(&context, &limits, shape, &[1, 2, 4, 8].map(serial)).unwrap().unwrap();
    assert_eq!([tuned.kernels[0], tuned.kernels[8]], [[serial(1); 2], [serial(8); 2]]);
    assert_eq!(times.iter().map(|time| time.tokens).collect::<Vec<_>>(), BATCH_SIZES);
    let (tuned, _) = search_matmul(&context, &limits, shape, &[serial(1)]).unwrap().unwrap();
    assert_eq!(tuned.kernels, [[serial(1); 2]; _]);
}
