//! Tests the commands that help with writing a spec: `schema`, `validate`, `init` and `completions`.

use std::{fs, path::Path};

use serde_json::Value;

use crate::support::{
    Sandbox, assert_contains,
    exit_code::{BAD_INPUT, SUCCESS},
    repository_path, sorted_paths,
};

fn read_all_files(folder: &Path) -> Vec<String> {
    sorted_paths(folder).iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// Returns the names of the properties that have no description, at any depth of a schema.
fn undescribed_properties(schema: &Value) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(Value::Object(properties)) = schema.get("properties") {
        for (name, property) in properties {
            if property["description"].as_str().is_none_or(str::is_empty) {
                names.push(name.clone());
            }
        }
    }
    match schema {
        Value::Object(fields) => names.extend(fields.values().flat_map(undescribed_properties)),
        Value::Array(items) => names.extend(items.iter().flat_map(undescribed_properties)),
        _ => {}
    }
    names
}

#[test]
fn the_committed_schemas_are_the_generated_ones() {
    let sandbox = Sandbox::new();
    sandbox.run(&["schema", "--out", "schemas"]).assert_exit_code(SUCCESS);
    let generated = read_all_files(&sandbox.path("schemas"));
    let committed = read_all_files(&repository_path("schemas"));
    assert!(generated == committed, "run `cargo run -- schema --out schemas`");
    assert_eq!(sandbox.run(&["schema"]).stdout, sandbox.read("schemas/spec.schema.json"));
}

#[test]
fn every_field_of_every_schema_is_described() {
    for path in sorted_paths(&repository_path("schemas")) {
        let schema = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let undescribed = undescribed_properties(&schema);
        assert!(undescribed.is_empty(), "{}: {undescribed:?}", path.display());
    }
}

#[test]
fn every_example_is_valid() {
    let mut examples = sorted_paths(&repository_path("examples"));
    examples.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    let mut arguments = vec!["validate"];
    arguments.extend(examples.iter().map(|path| path.to_str().unwrap()));
    let output = Sandbox::new().run(&arguments).assert_exit_code(SUCCESS);
    assert_eq!(output.stdout.matches(": valid").count(), examples.len());
}

#[test]
fn validate_reads_windows_encodings_and_continues_past_a_bad_file() {
    let sandbox = Sandbox::new();
    let spec = "\u{feff}target: {kind: openai, url: 'http://h'}\r\n\
                source: {kind: random, input_tokens: 8, output_tokens: 4}\r\n";
    let utf16_spec: Vec<u8> = spec.encode_utf16().flat_map(u16::to_le_bytes).collect();
    sandbox.write("bom.yaml", spec);
    sandbox.write("wide.yaml", utf16_spec);
    sandbox.write("bad.yaml", format!("{spec}lod: 1\r\n"));

    let output =
        sandbox.run(&["validate", "missing.yaml", "bad.yaml", "bom.yaml", "wide.yaml"]).assert_exit_code(BAD_INPUT);
    assert_eq!(output.stdout, "bom.yaml: valid\nwide.yaml: valid\n");
    assert_contains(&output.stderr, "missing.yaml: it does not exist");
    assert_contains(&output.stderr, "bad.yaml:3:1");
}

#[test]
fn init_writes_valid_specs_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    for template in ["quickstart", "remote", "ci", "variants", "search"] {
        sandbox.run(&["init", template, "-o", template]).assert_exit_code(SUCCESS);
        sandbox.run(&["validate", template]).assert_exit_code(SUCCESS);
    }
    sandbox.run(&["init"]).assert_exit_code(SUCCESS);
    sandbox.run(&["init", "ci"]).assert_error(BAD_INPUT, &["spec.yaml"]);
    assert_eq!(sandbox.read("spec.yaml"), sandbox.read("quickstart"));
}

#[test]
fn shell_completions_include_the_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let output = Sandbox::new().run(&["completions", shell]).assert_exit_code(SUCCESS);
        assert!(output.stdout.contains("start-at"), "{shell}");
    }
}
