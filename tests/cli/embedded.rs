use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, Sandbox, assert_conforms};

const SHARD: &str = "model/model-00001-of-00002.safetensors";

fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new().with_model();
    // A machine without a Vulkan driver.
    sandbox.variables.extend(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(|name| (name, "none.json".into())));
    sandbox.write(
        "spec.yaml",
        "target: {kind: embedded, model_path: model, tokenizer_path: bytes}\n\
         source: {kind: random, input_tokens: 40, output_tokens: 6}\nload: {concurrency: [1, 4], requests: 8}\n",
    );
    sandbox
}

fn with_config(changes: &Value) -> Sandbox {
    let sandbox = sandbox();
    let mut config = sandbox.json("model/config.json");
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    sandbox.write("model/config.json", config.to_string());
    sandbox
}

fn generate(sandbox: &Sandbox, more: &[&str]) -> Ran {
    sandbox.run(
        &[
            &[
                "generate",
                "--model",
                "model",
                "--tokenizer-path",
                "bytes",
                "--prompt-ids",
                "130",
                "--max-tokens",
                "4",
                "--json",
            ],
            more,
        ]
        .concat(),
    )
}

#[test]
fn a_spec_runs_on_the_embedded_engine_in_each_prompt_kind() {
    let sandbox = sandbox();
    sandbox.write("model/chat_template.jinja", "<{{ messages[0].content }}>");
    for (kind, input_tokens) in [("flat", 40.0), ("rendered_chat", 40.0), ("server_chat", 42.0)] {
        sandbox.run_spec(kind, &[&format!("prompt={kind}")]).exits(0);
        let summary = sandbox.json(&format!("{kind}/summary.json"));
        assert_conforms("summary", &summary);
        let metrics = &summary["cases"][1]["metrics"];
        assert_eq!([&metrics["input_tokens"]["mean"], &metrics["output_tokens"]["mean"]], [input_tokens, 6.0]);
        assert_eq!(metrics["itl_ms"]["count"], 8 * 5);
    }
}

#[test]
fn a_saved_spec_repeats_sampled_outputs_from_any_folder() {
    let sandbox = sandbox();
    sandbox.run_spec("a", &["request.temperature=1", "load.concurrency=1"]).exits(0);
    sandbox.run(&["run", "a/spec.yaml", "--out", "b"]).exits(0);
    sandbox.run_spec("greedy", &["load.concurrency=1"]).exits(0);
    let outputs = |run: &str| -> Vec<Value> {
        sandbox.lines(&format!("{run}/records.jsonl")).iter().map(|record| record["output_sha256"].clone()).collect()
    };
    assert_eq!(outputs("a"), outputs("b"));
    assert_ne!(outputs("a"), outputs("greedy"));
}

#[test]
fn generate_prints_the_reference_tokens_from_flags_or_a_file() {
    let sandbox = sandbox();
    let flags = generate(&sandbox, &["--top-logprobs", "2"]).exits(0).json();
    assert_eq!(
        [&flags["ids"], &flags["top"][0][1]["id"], &flags["finish_reason"]],
        [&json!([148, 106, 227, 245]), &json!(203), &json!("length")]
    );
    assert!((flags["logprobs"][0].as_f64().unwrap() + 2.27224).abs() < 0.03);
    sandbox.write(
        "conf/engine.json",
        r#"{"model_path": "../model", "tokenizer_path": "bytes", "precision": "Fp32", "adapter": "Auto"}"#,
    );
    let file = sandbox
        .run(&["generate", "--config", "conf/engine.json", "--prompt-ids", "130", "--max-tokens", "4", "--json"])
        .exits(0)
        .json();
    assert_eq!(file["ids"], flags["ids"]);
}

#[test]
#[cfg(target_os = "linux")]
fn without_a_driver_auto_says_that_it_uses_the_cpu_and_wgpu_is_an_error() {
    let sandbox = sandbox();
    assert_eq!(sandbox.run(&["adapters", "--json"]).exits(0).json()[0]["kind"], "cpu");
    assert!(generate(&sandbox, &[]).exits(0).stderr.contains("runs on the CPU executor"));
    generate(&sandbox, &["--adapter", "wgpu"]).refuses(3, &["no adapter"]);
    generate(&sandbox, &["--adapter", "7"]).refuses(3, &["no adapter 7"]);
}

#[test]
fn a_bad_weights_file_is_named() {
    let sandbox = sandbox();
    let whole = fs::read(sandbox.path(SHARD)).unwrap();
    for (contents, words) in [
        (&whole[..whole.len() - 1], "truncated"),
        (&whole[..100], "truncated"),
        (&[], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"<html>Not found</html>", "not a safetensors file"),
    ] {
        sandbox.write(SHARD, contents);
        sandbox.run_spec("out", &[]).refuses(2, &["model-00001-of-00002.safetensors", words]);
    }
    fs::remove_file(sandbox.path(SHARD)).unwrap();
    sandbox.run_spec("out", &[]).refuses(2, &["has no model-00001-of-00002.safetensors"]);
    sandbox.run_spec("out", &["target.model_path=nowhere"]).refuses(2, &["nowhere", "does not exist"]);
    sandbox.run_spec("out", &["target.tokenizer_path=null"]).refuses(2, &["set tokenizer_path"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_config_that_is_unknown_or_does_not_match_its_weights_is_refused_by_name() {
    for (changes, words) in [
        (json!({"model_type": "gpt2"}), "\"gpt2\" is not supported"),
        (json!({"hidden_act": "gelu"}), "hidden_act"),
        (json!({"rope_parameters": {"rope_type": "yarn"}}), "yarn"),
        (json!({"num_attention_heads": 0}), "num_attention_heads is 0"),
        (json!({"intermediate_size": 128}), "has shape [160, 96]"),
        (json!({"num_hidden_layers": 1}), "model.layers.1."),
        (json!({"num_hidden_layers": 3}), "lack tensor model.layers.2."),
    ] {
        with_config(&changes).run_spec("out", &[]).refuses(2, &[words]);
    }
}

#[test]
fn a_prompt_longer_than_the_context_is_refused_before_the_run() {
    let sandbox = sandbox();
    for setting in ["source.input_tokens=507", "target.max_context=45", "target.cache_tokens=45"] {
        sandbox.run_spec("out", &[setting]).refuses(2, &["entry s0-m0 (and 15 more)", "do not fit the context"]);
    }
    sandbox.run_spec("out", &["target.max_context=513"]).refuses(2, &["only 512 positions"]);
    assert!(!sandbox.path("out").exists());
    sandbox.run_spec("out", &["target.max_context=46"]).exits(0);
}

/// The weights are one sparse file of 3 TiB, which takes no room.
#[test]
#[cfg(target_os = "linux")]
fn a_model_too_large_for_the_device_is_refused_before_it_is_read() {
    let (hidden, inner) = (1u64 << 19, 1u64 << 20);
    let sandbox = with_config(
        &json!({"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": 1, "tie_word_embeddings": true}),
    );
    let layer = [
        ("input_layernorm", vec![hidden]),
        ("post_attention_layernorm", vec![hidden]),
        ("self_attn.q_proj", vec![96, hidden]),
        ("self_attn.k_proj", vec![32, hidden]),
        ("self_attn.v_proj", vec![32, hidden]),
        ("self_attn.o_proj", vec![hidden, 96]),
        ("mlp.gate_proj", vec![inner, hidden]),
        ("mlp.up_proj", vec![inner, hidden]),
        ("mlp.down_proj", vec![hidden, inner]),
    ];
    let tensors = layer.into_iter().map(|(name, shape)| (format!("layers.0.{name}"), shape));
    let (mut header, mut size) = (serde_json::Map::new(), 0);
    for (name, shape) in tensors.chain([("embed_tokens".into(), vec![256, hidden]), ("norm".into(), vec![hidden])]) {
        let end = size + 2 * shape.iter().product::<u64>();
        header.insert(
            format!("model.{name}.weight"),
            json!({"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}),
        );
        size = end;
    }
    let header = Value::from(header).to_string();
    sandbox.write("model/model.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat());
    let file = fs::File::options().append(true).open(sandbox.path("model/model.safetensors")).unwrap();
    file.set_len(8 + header.len() as u64 + size).unwrap();
    sandbox.run_spec("out", &[]).refuses(3, &["3.0 TiB of weights, is too large for cpu"]);
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_cache_too_large_for_a_wgpu_device_is_refused() {
    generate(&Sandbox::new().with_model(), &["--adapter", "wgpu", "--cache-tokens", "40000000"])
        .refuses(3, &["too large", "cache_tokens"]);
}

#[test]
fn weights_that_give_no_numbers_fail_their_requests_and_leave_a_report() {
    let sandbox = sandbox();
    let mut weights = fs::read(sandbox.path(SHARD)).unwrap();
    let half = weights.len() / 2;
    weights[half..].fill(0xff);
    sandbox.write(SHARD, weights);
    assert!(
        sandbox.run_spec("out", &[]).exits(3).stdout.contains("8 failed (engine): the model's logits are not finite")
    );
}
