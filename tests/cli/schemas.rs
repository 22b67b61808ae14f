use std::fs;

use serde_json::Value;

use crate::support::{Sandbox, repository};

fn files(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

#[test]
fn the_committed_schemas_are_the_generated_ones() {
    let sandbox = Sandbox::new();
    sandbox.run(&["schema", "--out", "schemas"]).exits(0);
    let contents = |folder| -> Vec<_> { files(folder).iter().map(|path| fs::read_to_string(path).unwrap()).collect() };
    assert!(
        contents(&sandbox.path("schemas")) == contents(&repository("schemas")),
        "run `cargo run -- schema --out schemas`"
    );
    assert_eq!(sandbox.run(&["schema"]).stdout, sandbox.read("schemas/spec.schema.json"));
}

#[test]
fn every_field_of_every_schema_is_described() {
    fn undescribed(schema: &Value, found: &mut Vec<String>) {
        let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        found.extend(
            fields
                .filter(|(_, field)| field["description"].as_str().is_none_or(str::is_empty))
                .map(|(name, _)| name.clone()),
        );
        let children = schema
            .as_object()
            .into_iter()
            .flat_map(|object| object.values())
            .chain(schema.as_array().into_iter().flatten());
        children.for_each(|child| undescribed(child, found));
    }
    for path in files(&repository("schemas")) {
        let mut found = Vec::new();
        undescribed(&serde_json::from_slice(&fs::read(&path).unwrap()).unwrap(), &mut found);
        assert!(found.is_empty(), "{}: {found:?}", path.display());
    }
}

#[test]
fn every_example_is_valid() {
    let examples: Vec<_> = files(&repository("examples"))
        .into_iter()
        .filter(|path| path.extension().is_some_and(|end| end == "yaml"))
        .collect();
    let arguments: Vec<&str> =
        ["validate"].into_iter().chain(examples.iter().map(|path| path.to_str().unwrap())).collect();
    assert_eq!(Sandbox::new().run(&arguments).exits(0).stdout.matches(": valid").count(), examples.len());
}

#[test]
fn validate_reads_what_windows_saves_and_goes_on_past_a_bad_file() {
    let sandbox = Sandbox::new();
    let text = "\u{feff}target: {kind: openai, url: 'http://h'}\r\nsource: {kind: random, input_tokens: 8, output_tokens: 4}\r\n";
    sandbox.write("bom.yaml", text);
    sandbox.write("wide.yaml", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    sandbox.write("bad.yaml", format!("{text}lod: 1\r\n"));
    let ran = sandbox.run(&["validate", "missing.yaml", "bad.yaml", "bom.yaml", "wide.yaml"]).exits(2);
    assert_eq!(ran.stdout, "bom.yaml: valid\nwide.yaml: valid\n");
    assert!(
        ran.stderr.contains("missing.yaml: it does not exist") && ran.stderr.contains("bad.yaml:3:1"),
        "{}",
        ran.stderr
    );
}

#[test]
fn init_writes_valid_specs_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    for template in ["quickstart", "remote", "ci", "variants", "search"] {
        sandbox.run(&["init", template, "-o", template]).exits(0);
        sandbox.run(&["validate", template]).exits(0);
    }
    sandbox.run(&["init"]).exits(0);
    sandbox.run(&["init", "ci"]).refuses(2, &["spec.yaml"]);
    assert_eq!(sandbox.read("spec.yaml"), sandbox.read("quickstart"));
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(Sandbox::new().run(&["completions", shell]).exits(0).stdout.contains("start-at"), "{shell}");
    }
}
