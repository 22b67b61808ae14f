//! Tests GGUF models that are named by a path.

use serde_json::json;

use super::fixtures::{AB_TOKEN, LLAMA, QWEN2_PARTS, gguf_fixture};
use crate::support::{
    CommandOutput, Sandbox,
    exit_code::{BAD_INPUT, SUCCESS},
    sha256,
};

fn sandbox_with_models() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in [QWEN2_PARTS[0], QWEN2_PARTS[1], LLAMA] {
        sandbox.write(name, gguf_fixture(name));
    }
    sandbox
}

fn generate(sandbox: &Sandbox, model: &str, flags: &[&str]) -> CommandOutput {
    sandbox.run(&[&["generate", "--json", "--adapter=cpu", "--max-tokens=2", "--model", model], flags].concat())
}

#[test]
fn a_file_brings_its_tokenizer_and_chat_template_unless_tokenizer_path_overrides_them() {
    let sandbox = sandbox_with_models();
    let prompt_ids = |model: &str, flags: &[&str]| {
        generate(&sandbox, model, &[&["--chat=ab"], flags].concat()).assert_exit_code(SUCCESS).json()["prompt_ids"]
            .take()
    };
    for part in QWEN2_PARTS {
        assert_eq!(prompt_ids(part, &[]), json!([b'[', AB_TOKEN, b']', b'>']));
    }
    assert_eq!(prompt_ids(QWEN2_PARTS[0], &["--tokenizer-path=bytes"]), json!(b"[ab]>"));
    assert_eq!(prompt_ids(LLAMA, &["--tokenizer-path", QWEN2_PARTS[1]]), json!([b'[', AB_TOKEN, b']', b'>']));
    generate(&sandbox, LLAMA, &["--prompt=a"]).assert_error(BAD_INPUT, &["has no tokenizer", "tokenizer_path"]);
}

#[test]
fn a_file_needs_no_extension_and_is_pinned_by_the_digest_of_all_its_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("blob", gguf_fixture(LLAMA));
    let generate_pinned = |digest: &str| {
        generate(&sandbox, "blob", &["--prompt=a", "--tokenizer-path=bytes", "--expected-sha256", digest])
    };
    let digest = sha256(gguf_fixture(LLAMA));
    generate_pinned(&digest).assert_exit_code(SUCCESS);
    generate_pinned(&"a".repeat(64)).assert_error(BAD_INPUT, &[&digest]);
}

#[test]
fn a_run_can_be_repeated_from_its_saved_spec() {
    let sandbox = sandbox_with_models();
    let lengths = ["--input-tokens=4", "--output-tokens=2", "--concurrency=1", "--requests=2"];
    let target = ["run", "--embedded", QWEN2_PARTS[0], "--set=target.adapter=cpu", "--out=first"];
    sandbox.run(&[&target[..], &lengths].concat()).assert_exit_code(SUCCESS);
    sandbox.run(&["run", "first/spec.yaml", "--out=second"]).assert_exit_code(SUCCESS);

    let population = sandbox.summary("first")["population"].take();
    assert!(population["tokenizer_sha256"].is_string());
    assert_eq!(sandbox.summary("second")["population"], population);
}

#[test]
fn the_parts_of_a_split_model_must_all_be_there_under_their_own_names() {
    let sandbox = Sandbox::new();
    let [first, second] = QWEN2_PARTS;
    sandbox.write(first, gguf_fixture(first));
    generate(&sandbox, first, &["--prompt=a"]).assert_error(BAD_INPUT, &["has no", second]);

    sandbox.write(second, gguf_fixture(first));
    generate(&sandbox, first, &["--prompt=a"]).assert_error(BAD_INPUT, &[second, "part 1 of 2 by its metadata"]);

    sandbox.write("renamed.gguf", gguf_fixture(first));
    generate(&sandbox, "renamed.gguf", &["--prompt=a"]).assert_error(BAD_INPUT, &["part 1 of 1 by its name"]);
}
