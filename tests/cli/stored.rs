//! Files of each released format, which every later release must open. The fixtures are never regenerated.

use std::fs;

use serde_json::Value;

use crate::support::{Sandbox, repository, sha256};

fn stored() -> Sandbox {
    let sandbox = Sandbox::new();
    for folder in ["", "results/"] {
        for file in fs::read_dir(repository(&format!("tests/fixtures/format-1/{folder}"))).unwrap().map(Result::unwrap)
        {
            if file.path().is_file() {
                sandbox.write(&format!("{folder}{}", file.file_name().display()), fs::read(file.path()).unwrap());
            }
        }
    }
    sandbox
}

/// A later release may add fields, and reword.
#[track_caller]
fn assert_holds(new: &Value, old: &Value, path: &str) {
    match (old, new) {
        (Value::Object(fields), _) => {
            let kept = fields.iter().filter(|(key, _)| !["reason", "warnings"].contains(&key.as_str()));
            kept.for_each(|(key, old)| assert_holds(&new[key], old, &format!("{path}/{key}")));
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_holds(new, old, path));
        }
        // Logarithms differ in their last digit between platforms.
        (Value::Number(old), Value::Number(new)) => {
            let [old, new] = [old, new].map(|number| number.as_f64().unwrap());
            assert!((old - new).abs() <= 1e-9 * old.abs().max(1.0), "{path}: {new} is not {old}");
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn a_results_folder_of_format_1_is_rebuilt_whole_and_serves_as_a_baseline() {
    let sandbox = stored();
    let summary = sandbox.json("results/summary.json");
    assert_holds(&sandbox.run(&["report", "results", "--json"]).exits(0).json(), &summary, "");
    let compared = sandbox.run(&["compare", "results", "results", "--json"]).exits(0).json();
    assert_eq!(compared["cases"][0]["metrics"]["output_match"], 1.0);
}

#[test]
fn a_spec_a_catalog_and_a_population_of_format_1_keep_their_digests() {
    let sandbox = stored();
    let digest =
        |spec: &str| sandbox.run(&["run", spec, "--dry-run", "--json"]).exits(0).json()["population"]["sha256"].clone();
    assert_eq!(digest("results/spec.yaml"), sha256(sandbox.read("results/population.jsonl")));
    for spec in ["spec.yaml", "replay.yaml"] {
        assert_eq!(digest(spec), sha256(sandbox.read("frozen.jsonl")), "{spec}");
    }
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_alone() {
    for (file, old, command) in [
        ("results/run.json", "\"format\": ", &["report", "results"][..]),
        ("results/summary.json", "\"format\": ", &["report", "results"]),
        ("results/baseline.json", "\"format\":", &["compare", "results", "results"]),
        ("spec.yaml", "version: ", &["validate", "spec.yaml"]),
        ("catalog.yaml", "version: ", &["validate", "spec.yaml"]),
    ] {
        let sandbox = stored();
        let newer = sandbox.read(file).replacen(&format!("{old}1"), &format!("{old}2"), 1);
        sandbox.write(file, &newer);
        sandbox.run(command).refuses(2, &[file, " 2, and this inferlab reads", "upgrade"]);
        assert_eq!(sandbox.read(file), newer);
    }
}
