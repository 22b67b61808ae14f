//! Tests the settings of the embedded target and of its requests, given in a spec or as flags.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    Sandbox, assert_contains, assert_matches_schema,
    exit_code::{BAD_INPUT, SUCCESS},
    repository_path,
};

/// Creates a sandbox with the tiny Llama, the RWKV fixtures as `rwkv.*`, and a spec that runs `rwkv.st`.
fn sandbox_with_models() -> Sandbox {
    let sandbox = Sandbox::new().with_tiny_llama();
    for extension in ["st", "pth", "lora", "state"] {
        let fixture = repository_path(&format!("tests/fixtures/rwkv/v7-random.{extension}"));
        sandbox.write(&format!("rwkv.{extension}"), fs::read(fixture).unwrap());
    }
    let spec = "target: {kind: embedded, model_path: rwkv.st, tokenizer_path: bytes, adapter: cpu}\n\
                source: {kind: random, input_tokens: 100, output_tokens: 8}\n\
                load: {requests: 4}\n";
    sandbox.write("spec.yaml", spec);
    sandbox
}

/// Returns one field of each record of the measured phase.
fn measured_values(sandbox: &Sandbox, results: &str, key: &str) -> Vec<Value> {
    let records = sandbox.records(results);
    records.iter().filter(|record| record["phase"] == "measured").map(|record| record[key].clone()).collect()
}

#[test]
fn each_setting_changes_the_outputs_and_the_saved_spec_reproduces_them() {
    let sandbox = sandbox_with_models();
    sandbox.write("digits.kbnf", "\u{feff}start ::= #'[0-9]{5}';\r\n");
    sandbox.write("prefix.txt", "Once upon a time");
    let cases: &[(&str, &[&str])] = &[
        ("default", &[]),
        ("quant-all", &["target.quant=all", "target.quant_type=NF4"]),
        ("quant-one", &["target.quant=1", "target.quant_type=nf4"]),
        ("lora", &["target.lora=[{path: rwkv.lora, alpha: 16}]"]),
        ("default-state", &["target.state=[{path: rwkv.state, default: true}]", "source.input_tokens=2"]),
        (
            "chosen-state",
            &[
                "target.state=[{path: rwkv.state}, {path: prefix.txt, id: 9}]",
                "request.state=9",
                "source.input_tokens=2",
            ],
        ),
        ("no-state", &["source.input_tokens=2"]),
        ("grammar-file", &["request.grammar=digits.kbnf"]),
        (
            "inline-grammar",
            &[
                "request.grammar=\"word ::= #'[a-z]{5}';\"",
                "target.bnf={start_nonterminal: word, enable_bytes_cache: false}",
            ],
        ),
        ("temperature", &["request.temperature=1"]),
        ("typical-p", &["request.temperature=1", "request.typical_p=0.2"]),
        ("repetition-penalty", &["request.repetition_penalty=0.1"]),
        ("presence-penalty", &["request.presence_penalty=-9"]),
        ("frequency-penalty", &["request.frequency_penalty=-0.5", "request.logit_bias={66: 2}"]),
        ("logit-bias", &["request.logit_bias={65: 100}"]),
    ];
    let mut earlier_digests = Vec::new();
    for (out, overrides) in cases {
        let rerun_out = format!("{out}-again");
        sandbox.run_spec(out, overrides).assert_exit_code(SUCCESS);
        sandbox.run(&["run", &format!("{out}/spec.yaml"), "--out", &rerun_out]).assert_exit_code(SUCCESS);
        let digests = measured_values(&sandbox, out, "output_sha256");
        assert_eq!(digests, measured_values(&sandbox, &rerun_out, "output_sha256"), "{out}");
        assert!(!earlier_digests.contains(&digests), "{out} gave the outputs of an earlier case");
        earlier_digests.push(digests);
    }

    assert_eq!(measured_values(&sandbox, "grammar-file", "output_tokens"), [5; 4]);
    assert_eq!(sandbox.summary("grammar-file")["cases"][0]["warnings"], json!([]));
    sandbox
        .run_spec("cut", &["request.grammar=digits.kbnf", "source.output_tokens=3"])
        .assert_exit_code(SUCCESS)
        .assert_stderr_contains("4 of 4 outputs reached their limit before their grammar");
}

#[test]
fn the_cache_policies_empty_and_prime_the_prefix_cache() {
    let sandbox = sandbox_with_models();
    for (model, min_primed_tokens) in [("model", 90), ("rwkv.st", 89)] {
        // This runs two repeats of two requests, which share 90 of their 100 tokens.
        let cached_tokens = |policy: &str, assignment: &str| -> Vec<u64> {
            let out = format!("{model}-{policy}-{assignment}");
            let overrides = [
                &format!("target.model_path={model}"),
                &format!("cache={policy}"),
                assignment,
                "load={requests: 2, repeats: 2}",
                "source.prefix_sharing={shared_prefix_tokens: 90}",
            ];
            sandbox.run_spec(&out, &overrides).assert_exit_code(SUCCESS);
            measured_values(&sandbox, &out, "cached_tokens").iter().map(|count| count.as_u64().unwrap()).collect()
        };

        let cold = cached_tokens("cold", "seed=0");
        assert_eq!(cold[0], 0, "{cold:?}");
        assert!(cold[1] >= 85, "{cold:?}");
        assert_eq!(cold[..2], cold[2..], "each repeat must start with an empty cache");
        assert_eq!(cached_tokens("uncontrolled", "seed=0")[2..], [99, 99]);
        let primed = cached_tokens("primed", "seed=0");
        assert!(primed.iter().all(|count| (min_primed_tokens..=90).contains(count)), "{primed:?}");
        assert_eq!(cached_tokens("uncontrolled", "target.prefix_cache=false"), [0; 4]);
    }
}

#[test]
fn the_results_account_for_memory_and_for_the_time_of_each_request() {
    let sandbox = sandbox_with_models();
    let plan =
        sandbox.run_spec_with_flags(&["--dry-run", "--json"], &["target.quant=all"]).assert_exit_code(SUCCESS).json();
    let overrides = [
        "target.quant=all",
        "target.max_batch=2",
        "load={concurrency: [1, 6], requests: 12}",
        "source.output_tokens=60",
    ];
    let output = sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);
    assert_contains(&output.stderr, "of weights");
    assert_contains(&output.stdout, "queued (ms)");

    let summary = sandbox.summary("out");
    assert_matches_schema("summary", &summary);
    let loaded = &summary["target"]["loaded"];
    assert_eq!(loaded["architecture"], "rwkv7");
    assert_eq!(loaded["weight_bytes"], plan["memory"]["weight_bytes"]);
    let bytes = |key: &str| loaded[key].as_f64().unwrap();
    assert!(bytes("quantized_layer_bytes") < 0.55 * bytes("quantized_layer_f16_bytes"));
    assert!(bytes("cache_peak_bytes") <= bytes("cache_bytes"));

    let batch_occupancy = |case: usize| summary["cases"][case]["metrics"]["batch_occupancy"].as_f64().unwrap();
    assert_eq!(batch_occupancy(0), 1.0);
    assert!(batch_occupancy(1) > 1.0 && batch_occupancy(1) <= 2.0);

    for record in sandbox.records("out") {
        assert_matches_schema("record", &record);
        let sent_ns = record["sent_ns"].as_u64().unwrap();
        let first_token_ns = record["chunks_ns"][0].as_u64().unwrap();
        let last_token_ns = record["chunks_ns"][59].as_u64().unwrap();
        let engine_time = |key: &str| record["engine"][key].as_u64().unwrap();
        assert!(engine_time("queue_ns") + engine_time("prefill_ns") <= first_token_ns - sent_ns);
        assert_eq!(engine_time("decode_ns"), last_token_ns - first_token_ns);
    }
}

#[test]
fn bad_settings_are_refused_before_the_run() {
    let sandbox = sandbox_with_models();
    for (assignment, message) in [
        ("request.grammar=\"start ::= 'a'\"", "not valid kbnf at line 1"),
        ("request.grammar=missing.kbnf", "does not exist"),
        ("request.state=absent", "no state `absent`"),
        ("request.logit_bias={300: 1}", "only 256 ids"),
        ("request.logit_bias={a: 1}", "no bias of a token"),
        ("target.state=[{path: a, default: true}, {path: b, default: true}]", "two states are the default"),
        ("target.lora=[{path: rwkv.state}]", "matches no tensor"),
        ("target.quant=most", "quant"),
        (&format!("target.expected_sha256={}", "a".repeat(64)), "rwkv.st"),
    ] {
        sandbox.run_spec("out", &[assignment]).assert_error(BAD_INPUT, &[message]);
    }
    assert!(!sandbox.path("out").exists());
}

#[test]
fn generate_gives_the_same_output_from_an_ai00_reload_request_as_from_flags() {
    let sandbox = sandbox_with_models();
    let reload_request = json!({
        "model_path": "../rwkv.pth",
        "lora": [{"path": "../rwkv.lora", "alpha": 16.0}],
        "quant": 2,
        "quant_type": "Int8",
        "state": [
            {"path": "../rwkv.state", "name": null, "id": "6a9c60a4-0f4c-40b1-a31f-987f73e20315", "default": true},
        ],
        "precision": "Fp16",
        "token_chunk_size": 32,
        "max_batch": 4,
        "tokenizer_path": "bytes",
        "bnf": {"enable_bytes_cache": true, "start_nonterminal": "start"},
        "adapter": "Auto",
    });
    sandbox.write("ai00/reload.json", reload_request.to_string());
    sandbox.write("answer.kbnf", "start ::= ' ' ('yes' | 'no');");
    let generate = |model_flags: &[&str]| {
        let mut arguments = vec!["generate", "--adapter=cpu", "--chat=Hi", "--grammar=answer.kbnf"];
        arguments.extend(["--prompt-logprobs", "--profile", "--json"]);
        arguments.extend(model_flags);
        sandbox.run(&arguments).assert_exit_code(SUCCESS).json()
    };
    let from_file = generate(&["--config=ai00/reload.json"]);
    let from_flags = generate(&["--model=rwkv.st", "--lora=rwkv.lora=16", "--state=rwkv.state", "--quant=2"]);

    assert_eq!(from_file["prompt_ids"], json!(b"User: Hi\n\nAssistant:"));
    assert_eq!(from_file["logprobs"], from_flags["logprobs"]);
    assert_eq!(from_file["prompt_logprobs"], from_flags["prompt_logprobs"]);
    assert!([" yes", " no"].contains(&from_file["text"].as_str().unwrap()));
    assert_eq!(from_file["finish_reason"], "stop_sequence");
    assert!(from_file["prompt_logprobs"][0].is_null());
    assert!(from_file["prompt_logprobs"][19].is_f64());
    assert!(from_file["profile"][0]["bytes"].is_u64());
}
