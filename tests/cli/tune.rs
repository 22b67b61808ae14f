//! Tests `inferlab tune`, and the checks before a GPU's first use.

use std::fs;

use serde_json::Value;

use crate::support::{
    Sandbox, assert_contains, assert_not_contains,
    exit_code::{BAD_INPUT, CANNOT_RUN, SUCCESS},
    repository_path,
};

const GENERATE: [&str; 6] =
    ["generate", "--model=model", "--tokenizer-path=bytes", "--adapter=wgpu", "--prompt=a", "--token-chunk-size=1"];

/// lavapipe compiles twice as fast without its optimizer, and these kernels run only briefly.
fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new().with_tiny_llama();
    sandbox.set_env("GALLIVM_PERF", "nopt");
    sandbox
}

/// Returns a sandbox in which one shader is wrong, as it would be after a faulty driver compiled it.
fn sandbox_with_fault(shader: &str, right: &str, wrong: &str) -> Sandbox {
    let mut sandbox = sandbox();
    sandbox.set_env("INFERLAB_SHADER_DIR", "shaders");
    for entry in fs::read_dir(repository_path("src/engine/gpu/shaders")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        let source = fs::read_to_string(&path).unwrap();
        assert!(name != shader || source.contains(right));
        sandbox.write(&format!("shaders/{name}"), if name == shader { source.replace(right, wrong) } else { source });
    }
    sandbox
}

#[test]
fn without_a_gpu_there_is_nothing_to_tune() {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("VK_DRIVER_FILES", "none");
    sandbox.set_env("VK_ICD_FILENAMES", "none");
    sandbox.run(&["tune"]).assert_error(CANNOT_RUN, &["no adapter"]);
    sandbox.run(&["tune", "--check", "--adapter=auto"]).assert_error(CANNOT_RUN, &["no hardware GPU"]);
    sandbox.run(&["tune", "--adapter=cpu"]).assert_error(BAD_INPUT, &["nothing to tune"]);
}

#[test]
#[ignore = "slow: compiles every candidate"]
fn by_hand_every_kernel_passes_its_check_but_one_that_is_wrong() {
    let sandbox = sandbox_with_fault("wkv4.wgsl", "exp(", "exp2(");
    let report = sandbox.run(&["tune", "--check", "--json"]).assert_exit_code(CANNOT_RUN).json();
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.len() > 100);
    for check in checks {
        assert_eq!(check["ok"], !check["name"].as_str().unwrap().starts_with("RWKV-4"), "{check}");
    }
    assert_eq!(report["saved"], Value::Null);
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_kernel_that_computes_wrongly_is_an_error_at_every_load() {
    let sandbox = sandbox_with_fault("attention.wgsl", "inverseSqrt(", "1.1 * inverseSqrt(");
    for _ in 0..2 {
        let output = sandbox.run(&GENERATE);
        assert_eq!(output.stdout, "");
        output.assert_error(CANNOT_RUN, &["failed the check `attention", "inferlab tune"]);
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn only_the_first_load_is_checked_and_a_damaged_tuning_is_ignored_with_a_notice() {
    let sandbox = sandbox();
    let first = sandbox.run(&GENERATE).assert_exit_code(SUCCESS);
    let checks_path = fs::read_dir(sandbox.path("cache/inferlab/tuning")).unwrap().next().unwrap().unwrap().path();
    assert!(fs::read_to_string(&checks_path).unwrap().contains("sampling"));
    // A load that runs any check writes this file again.
    let last_written = || fs::metadata(&checks_path).unwrap().modified().unwrap();
    let written_by_first = last_written();

    fs::write(checks_path.with_extension("").with_extension("json"), "{\"origin\":").unwrap();
    let second = sandbox.run(&GENERATE).assert_exit_code(SUCCESS);
    assert_contains(&second.stderr, "the saved tuning is ignored");
    assert_eq!(last_written(), written_by_first);
    assert_eq!(second.stdout, first.stdout);
    assert_eq!(recorded_tuning(&sandbox), "default");
}

#[test]
#[ignore = "slow: compiles every candidate"]
fn by_hand_a_tuning_leaves_out_a_wrong_kernel_and_a_run_records_it() {
    let sandbox = sandbox_with_fault("matmul_looped.wgsl", "vec4(0.0)", "vec4(1e4)");
    let report = sandbox.run(&["tune", "--json"]).assert_exit_code(CANNOT_RUN).json();
    let saved = fs::read_to_string(report["saved"]["path"].as_str().unwrap()).unwrap();
    assert_contains(&saved, "four_bit");
    assert_not_contains(&saved, "looped");
    assert_eq!(report["end_to_end"].as_array().unwrap().len(), 8);
    assert_eq!(recorded_tuning(&sandbox), report["saved"]["id"]);
}

fn recorded_tuning(sandbox: &Sandbox) -> Value {
    let spec = "target: {kind: embedded, model_path: model, tokenizer_path: bytes, adapter: wgpu, token_chunk_size: 1}\n\
                source: {kind: random, input_tokens: 4, output_tokens: 2}\n\
                load: {requests: 1, warmup: 0}\n";
    sandbox.write("spec.yaml", spec);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    sandbox.summary("out")["target"]["loaded"]["tuning"].clone()
}
