//! Tests that files of each released format still open. Their fixtures must never be regenerated.

use serde_json::Value;

use crate::support::{
    Sandbox,
    exit_code::{BAD_INPUT, SUCCESS},
    sha256,
};

/// The keys that hold prose, which a later release may reword.
const PROSE_KEYS: [&str; 2] = ["reason", "warnings"];
/// Numbers are compared with a tolerance, because logarithms differ in their last digit between platforms.
const RELATIVE_TOLERANCE: f64 = 1e-9;

fn sandbox_with_format_1() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy_fixtures("format-1", ".");
    sandbox.copy_fixtures("format-1/results", "results");
    sandbox
}

/// Asserts that `new` has every value of `old`. A later release may add fields, so `new` may have more.
#[track_caller]
fn assert_superset(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (_, Value::Object(old_fields)) => {
            for (key, old_field) in old_fields {
                if !PROSE_KEYS.contains(&key.as_str()) {
                    assert_superset(&new[key], old_field, &format!("{path}/{key}"));
                }
            }
        }
        (Value::Array(new_items), Value::Array(old_items)) if new_items.len() == old_items.len() => {
            for (new_item, old_item) in new_items.iter().zip(old_items) {
                assert_superset(new_item, old_item, path);
            }
        }
        (Value::Number(new), Value::Number(old)) => {
            let new = new.as_f64().unwrap();
            let old = old.as_f64().unwrap();
            assert!((old - new).abs() <= RELATIVE_TOLERANCE * old.abs().max(1.0), "{path}: {new} is not {old}");
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn a_results_folder_of_format_1_gives_the_same_summary_and_works_as_a_baseline() {
    let sandbox = sandbox_with_format_1();
    let stored_summary = sandbox.summary("results");
    let rebuilt_summary = sandbox.run(&["report", "results", "--json"]).assert_exit_code(SUCCESS).json();
    assert_superset(&rebuilt_summary, &stored_summary, "");

    let comparison = sandbox.run(&["compare", "results", "results", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(comparison["cases"][0]["metrics"]["output_match"], 1.0);
}

#[test]
fn a_spec_a_catalog_and_a_population_of_format_1_keep_their_digests() {
    let sandbox = sandbox_with_format_1();
    for (spec, population) in [
        ("results/spec.yaml", "results/population.jsonl"),
        ("spec.yaml", "frozen.jsonl"),
        ("replay.yaml", "frozen.jsonl"),
    ] {
        let plan = sandbox.run(&["run", spec, "--dry-run", "--json"]).assert_exit_code(SUCCESS).json();
        assert_eq!(plan["population"]["sha256"], sha256(sandbox.read(population)), "{spec}");
    }
}

#[test]
fn a_file_of_a_newer_format_is_refused_by_name_and_left_unchanged() {
    for (file, version_key, arguments) in [
        ("results/run.json", "\"format\": ", &["report", "results"][..]),
        ("results/summary.json", "\"format\": ", &["report", "results"]),
        ("results/baseline.json", "\"format\":", &["compare", "results", "results"]),
        ("spec.yaml", "version: ", &["validate", "spec.yaml"]),
        ("catalog.yaml", "version: ", &["validate", "spec.yaml"]),
    ] {
        let sandbox = sandbox_with_format_1();
        let newer_text = sandbox.read(file).replacen(&format!("{version_key}1"), &format!("{version_key}2"), 1);
        sandbox.write(file, &newer_text);
        sandbox.run(arguments).assert_error(BAD_INPUT, &[file, " 2, and this inferlab reads", "upgrade"]);
        assert_eq!(sandbox.read(file), newer_text);
    }
}
