//! Tests `run` and `generate` on the embedded engine, with good and with damaged models.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    CommandOutput, Sandbox, assert_matches_schema,
    exit_code::{BAD_INPUT, CANNOT_RUN, SUCCESS},
};

const WEIGHTS_FILE: &str = "model/model-00001-of-00002.safetensors";

/// Creates a sandbox with the tiny Llama and a spec for it. Its commands find no Vulkan driver.
fn sandbox_with_llama() -> Sandbox {
    let mut sandbox = Sandbox::new().with_tiny_llama();
    sandbox.set_env("VK_DRIVER_FILES", "none.json");
    sandbox.set_env("VK_ICD_FILENAMES", "none.json");
    let spec = "target: {kind: embedded, model_path: model, tokenizer_path: bytes}\n\
                source: {kind: random, input_tokens: 40, output_tokens: 6}\n\
                load: {concurrency: [1, 4], requests: 8}\n";
    sandbox.write("spec.yaml", spec);
    sandbox
}

/// Creates a sandbox like `sandbox_with_llama`, with these keys replaced in the model's `config.json`.
fn sandbox_with_config(changes: &Value) -> Sandbox {
    let sandbox = sandbox_with_llama();
    let mut config = sandbox.read_json("model/config.json");
    for (key, value) in changes.as_object().unwrap() {
        config[key] = value.clone();
    }
    sandbox.write("model/config.json", config.to_string());
    sandbox
}

/// Generates four tokens from a prompt of one token.
fn generate(sandbox: &Sandbox, extra_flags: &[&str]) -> CommandOutput {
    let mut arguments = vec!["generate", "--model", "model", "--tokenizer-path", "bytes"];
    arguments.extend(["--prompt-ids", "130", "--max-tokens", "4", "--json"]);
    arguments.extend(extra_flags);
    sandbox.run(&arguments)
}

#[test]
fn a_spec_runs_on_the_embedded_engine_with_each_prompt_kind() {
    let sandbox = sandbox_with_llama();
    sandbox.write("model/chat_template.jinja", "<{{ messages[0].content }}>");
    for (kind, input_tokens) in [("flat", 40.0), ("rendered_chat", 40.0), ("server_chat", 42.0)] {
        sandbox.run_spec(kind, &[&format!("prompt={kind}")]).assert_exit_code(SUCCESS);
        let summary = sandbox.summary(kind);
        assert_matches_schema("summary", &summary);
        let metrics = &summary["cases"][1]["metrics"];
        assert_eq!(metrics["input_tokens"]["mean"], input_tokens);
        assert_eq!(metrics["output_tokens"]["mean"], 6.0);
        // Each of the 8 requests has 5 gaps between its 6 tokens.
        assert_eq!(metrics["itl_ms"]["count"], 8 * 5);
    }
}

#[test]
fn a_saved_spec_reproduces_sampled_outputs_from_any_folder() {
    let sandbox = sandbox_with_llama();
    sandbox.run_spec("a", &["request.temperature=1", "load.concurrency=1"]).assert_exit_code(SUCCESS);
    sandbox.run(&["run", "a/spec.yaml", "--out", "b"]).assert_exit_code(SUCCESS);
    sandbox.run_spec("greedy", &["load.concurrency=1"]).assert_exit_code(SUCCESS);

    let output_digests = |results: &str| -> Vec<Value> {
        sandbox.records(results).iter().map(|record| record["output_sha256"].clone()).collect()
    };
    assert_eq!(output_digests("a"), output_digests("b"));
    assert_ne!(output_digests("a"), output_digests("greedy"));
}

#[test]
fn generate_prints_the_reference_tokens_from_flags_or_a_config_file() {
    let sandbox = sandbox_with_llama();
    let from_flags = generate(&sandbox, &["--top-logprobs", "2"]).assert_exit_code(SUCCESS).json();
    assert_eq!(from_flags["ids"], json!([148, 106, 227, 245]));
    assert_eq!(from_flags["top"][0][1]["id"], 203);
    assert_eq!(from_flags["finish_reason"], "length");
    let reference_logprob = -2.27224;
    assert!((from_flags["logprobs"][0].as_f64().unwrap() - reference_logprob).abs() < 0.03);

    let config = r#"{"model_path": "../model", "tokenizer_path": "bytes", "precision": "Fp32", "adapter": "Auto"}"#;
    sandbox.write("conf/engine.json", config);
    let arguments = ["generate", "--config", "conf/engine.json", "--prompt-ids", "130", "--max-tokens", "4", "--json"];
    let from_file = sandbox.run(&arguments).assert_exit_code(SUCCESS).json();
    assert_eq!(from_file["ids"], from_flags["ids"]);
}

#[test]
#[cfg(target_os = "linux")]
fn without_a_driver_auto_says_that_it_uses_the_cpu_and_wgpu_is_an_error() {
    let sandbox = sandbox_with_llama();
    let adapters = sandbox.run(&["adapters", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(adapters[0]["kind"], "cpu");
    generate(&sandbox, &[]).assert_exit_code(SUCCESS).assert_stderr_contains("runs on the CPU executor");
    generate(&sandbox, &["--adapter", "wgpu"]).assert_error(CANNOT_RUN, &["no adapter"]);
    generate(&sandbox, &["--adapter", "7"]).assert_error(CANNOT_RUN, &["no adapter 7"]);
}

#[test]
fn a_damaged_or_missing_model_file_is_refused_by_name() {
    let sandbox = sandbox_with_llama();
    let weights = fs::read(sandbox.path(WEIGHTS_FILE)).unwrap();
    for (contents, message) in [
        (&weights[..weights.len() - 1], "truncated"),
        (&weights[..100], "truncated"),
        (&[], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"<html>Not found</html>", "not a safetensors file"),
    ] {
        sandbox.write(WEIGHTS_FILE, contents);
        sandbox.run_spec("out", &[]).assert_error(BAD_INPUT, &["model-00001-of-00002.safetensors", message]);
    }

    fs::remove_file(sandbox.path(WEIGHTS_FILE)).unwrap();
    sandbox.run_spec("out", &[]).assert_error(BAD_INPUT, &["has no model-00001-of-00002.safetensors"]);
    sandbox.run_spec("out", &["target.model_path=nowhere"]).assert_error(BAD_INPUT, &["nowhere", "does not exist"]);
    sandbox.run_spec("out", &["target.tokenizer_path=null"]).assert_error(BAD_INPUT, &["set tokenizer_path"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_config_that_is_unsupported_or_does_not_match_its_weights_is_refused() {
    for (changes, message) in [
        (json!({"model_type": "gpt2"}), "\"gpt2\" is not supported"),
        (json!({"hidden_act": "gelu"}), "hidden_act"),
        (json!({"rope_parameters": {"rope_type": "longrope"}}), "longrope"),
        (json!({"num_attention_heads": 0}), "num_attention_heads is 0"),
        (json!({"intermediate_size": 128}), "has shape [160, 96]"),
        (json!({"num_hidden_layers": 1}), "model.layers.1."),
        (json!({"num_hidden_layers": 3}), "lack tensor model.layers.2."),
    ] {
        sandbox_with_config(&changes).run_spec("out", &[]).assert_error(BAD_INPUT, &[message]);
    }
}

#[test]
fn a_prompt_longer_than_the_context_is_refused_before_the_run() {
    // A request needs 40 + 6 positions, and the model has 512.
    let sandbox = sandbox_with_llama();
    for assignment in ["source.input_tokens=507", "target.max_context=45", "target.cache_tokens=45"] {
        let output = sandbox.run_spec("out", &[assignment]);
        output.assert_error(BAD_INPUT, &["entry s0-m0 (and 15 more)", "do not fit the context"]);
    }
    sandbox.run_spec("out", &["target.max_context=513"]).assert_error(BAD_INPUT, &["only 512 positions"]);
    assert!(!sandbox.path("out").exists());
    sandbox.run_spec("out", &["target.max_context=46"]).assert_exit_code(SUCCESS);
}

/// The weights are one sparse file of 3 TiB, which takes no room on the disk.
#[test]
#[cfg(target_os = "linux")]
fn a_model_too_large_for_the_device_is_refused_before_it_is_read() {
    const HIDDEN_SIZE: u64 = 1 << 19;
    const INTERMEDIATE_SIZE: u64 = 1 << 20;
    const BF16_BYTES: u64 = 2;
    let sandbox = sandbox_with_config(&json!({
        "hidden_size": HIDDEN_SIZE,
        "intermediate_size": INTERMEDIATE_SIZE,
        "num_hidden_layers": 1,
        "tie_word_embeddings": true,
    }));
    let tensors = [
        ("layers.0.input_layernorm", vec![HIDDEN_SIZE]),
        ("layers.0.post_attention_layernorm", vec![HIDDEN_SIZE]),
        ("layers.0.self_attn.q_proj", vec![96, HIDDEN_SIZE]),
        ("layers.0.self_attn.k_proj", vec![32, HIDDEN_SIZE]),
        ("layers.0.self_attn.v_proj", vec![32, HIDDEN_SIZE]),
        ("layers.0.self_attn.o_proj", vec![HIDDEN_SIZE, 96]),
        ("layers.0.mlp.gate_proj", vec![INTERMEDIATE_SIZE, HIDDEN_SIZE]),
        ("layers.0.mlp.up_proj", vec![INTERMEDIATE_SIZE, HIDDEN_SIZE]),
        ("layers.0.mlp.down_proj", vec![HIDDEN_SIZE, INTERMEDIATE_SIZE]),
        ("embed_tokens", vec![256, HIDDEN_SIZE]),
        ("norm", vec![HIDDEN_SIZE]),
    ];
    let mut header = json!({});
    let mut data_bytes = 0;
    for (name, shape) in tensors {
        let start = data_bytes;
        data_bytes += BF16_BYTES * shape.iter().product::<u64>();
        header[format!("model.{name}.weight")] =
            json!({"dtype": "BF16", "shape": shape, "data_offsets": [start, data_bytes]});
    }
    let header = crate::support::safetensors_header(&header);
    sandbox.write_sparse("model/model.safetensors", &header, header.len() as u64 + data_bytes);

    sandbox.run_spec("out", &[]).assert_error(CANNOT_RUN, &["3.0 TiB of weights, is too large for cpu"]);
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_cache_too_large_for_a_wgpu_device_is_refused() {
    generate(&Sandbox::new().with_tiny_llama(), &["--adapter", "wgpu", "--cache-tokens", "40000000"])
        .assert_error(CANNOT_RUN, &["too large", "cache_tokens"]);
}

#[test]
fn nan_weights_fail_every_request_and_still_leave_a_report() {
    let sandbox = sandbox_with_llama();
    let mut weights = fs::read(sandbox.path(WEIGHTS_FILE)).unwrap();
    let middle = weights.len() / 2;
    // A float whose bits are all set is a NaN.
    weights[middle..].fill(0xff);
    sandbox.write(WEIGHTS_FILE, weights);
    sandbox
        .run_spec("out", &[])
        .assert_exit_code(CANNOT_RUN)
        .assert_stdout_contains("8 failed (engine): the model's logits are not finite");
}
