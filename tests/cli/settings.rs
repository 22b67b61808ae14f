//! The embedded target's settings and the request's, from a spec and from flags.

use serde_json::{Value, json};

use crate::support::{Sandbox, assert_conforms, repository};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new().with_model();
    for ending in ["st", "pth", "lora", "state"] {
        sandbox.write(
            &format!("rwkv.{ending}"),
            std::fs::read(repository(&format!("tests/fixtures/rwkv/v7-random.{ending}"))).unwrap(),
        );
    }
    sandbox.write(
        "spec.yaml",
        "target: {kind: embedded, model_path: rwkv.st, tokenizer_path: bytes, adapter: cpu}\n\
         source: {kind: random, input_tokens: 100, output_tokens: 8}\nload: {requests: 4}\n",
    );
    sandbox
}

fn column(sandbox: &Sandbox, run: &str, key: &str) -> Vec<Value> {
    let records = sandbox.lines(&format!("{run}/records.jsonl"));
    records.iter().filter(|record| record["phase"] == "measured").map(|record| record[key].clone()).collect()
}

#[test]
fn each_setting_changes_the_outputs_and_the_saved_spec_repeats_them() {
    let sandbox = sandbox();
    sandbox.write("digits.kbnf", "\u{feff}start ::= #'[0-9]{5}';\r\n");
    sandbox.write("prefix.txt", "Once upon a time");
    let settings: [&[&str]; 15] = [
        &[],
        &["target.quant=all", "target.quant_type=NF4"],
        &["target.quant=1", "target.quant_type=nf4"],
        &["target.lora=[{path: rwkv.lora, alpha: 16}]"],
        &["target.state=[{path: rwkv.state, default: true}]", "source.input_tokens=2"],
        &["target.state=[{path: rwkv.state}, {path: prefix.txt, id: 9}]", "request.state=9", "source.input_tokens=2"],
        &["source.input_tokens=2"],
        &["request.grammar=digits.kbnf"],
        &[
            "request.grammar=\"word ::= #'[a-z]{5}';\"",
            "target.bnf={start_nonterminal: word, enable_bytes_cache: false}",
        ],
        &["request.temperature=1"],
        &["request.temperature=1", "request.typical_p=0.2"],
        &["request.repetition_penalty=0.1"],
        &["request.presence_penalty=-9"],
        &["request.frequency_penalty=-0.5", "request.logit_bias={66: 2}"],
        &["request.logit_bias={65: 100}"],
    ];
    let mut seen = Vec::new();
    for (number, settings) in settings.iter().enumerate() {
        sandbox.run_spec(&format!("a{number}"), settings).exits(0);
        sandbox.run(&["run", &format!("a{number}/spec.yaml"), "--out", &format!("b{number}")]).exits(0);
        let [first, second] = ["a", "b"].map(|run| column(&sandbox, &format!("{run}{number}"), "output_sha256"));
        assert!(first == second && !seen.contains(&first), "{settings:?}");
        seen.push(first);
    }
    assert_eq!(column(&sandbox, "a7", "output_tokens"), [5; 4]);
    assert_eq!(sandbox.json("a7/summary.json")["cases"][0]["warnings"], json!([]));
    let cut = sandbox.run_spec("cut", &["request.grammar=digits.kbnf", "source.output_tokens=3"]).exits(0);
    assert!(cut.stderr.contains("4 of 4 outputs reached their limit before their grammar"));
}

#[test]
fn the_cache_policies_empty_and_prime_the_prefix_cache() {
    let sandbox = sandbox();
    for (model, primed) in [("model", 90), ("rwkv.st", 89)] {
        let cached = |policy: &str, more: &str| {
            let (out, model, policy) =
                (format!("{model}-{policy}-{more}"), format!("target.model_path={model}"), format!("cache={policy}"));
            sandbox
                .run_spec(
                    &out,
                    &[
                        &model,
                        &policy,
                        more,
                        "load={requests: 2, repeats: 2}",
                        "source.prefix_sharing={shared_prefix_tokens: 90}",
                    ],
                )
                .exits(0);
            column(&sandbox, &out, "cached_tokens").into_iter().map(|count| count.as_u64().unwrap()).collect::<Vec<_>>()
        };
        let cold = cached("cold", "seed=0");
        assert!(cold[0] == 0 && cold[1] >= 85 && cold[..2] == cold[2..], "{cold:?}");
        assert_eq!(cached("uncontrolled", "seed=0")[2..], [99, 99]);
        assert!(cached("primed", "seed=0").iter().all(|count| (primed..=90).contains(count)));
        assert_eq!(cached("uncontrolled", "target.prefix_cache=false"), [0; 4]);
    }
}

#[test]
fn the_summary_accounts_for_memory_and_for_each_request_s_time() {
    let sandbox = sandbox();
    let plan = sandbox.run(&["run", "spec.yaml", "--dry-run", "--json", "--set", "target.quant=all"]).exits(0).json();
    let ran = sandbox
        .run_spec(
            "out",
            &[
                "target.quant=all",
                "target.max_batch=2",
                "load={concurrency: [1, 6], requests: 12}",
                "source.output_tokens=60",
            ],
        )
        .exits(0);
    assert!(ran.stderr.contains("of weights") && ran.stdout.contains("queued (ms)"));
    let summary = sandbox.json("out/summary.json");
    assert_conforms("summary", &summary);
    let loaded = &summary["target"]["loaded"];
    assert_eq!([&loaded["architecture"], &loaded["weight_bytes"]], [&json!("rwkv7"), &plan["memory"]["weight_bytes"]]);
    let bytes = |key: &str| loaded[key].as_f64().unwrap();
    assert!(
        bytes("quantized_layer_bytes") < 0.55 * bytes("quantized_layer_f16_bytes")
            && bytes("cache_peak_bytes") <= bytes("cache_bytes")
    );
    let occupancy = |case: usize| summary["cases"][case]["metrics"]["batch_occupancy"].as_f64().unwrap();
    assert!(occupancy(0) == 1.0 && occupancy(1) > 1.0 && occupancy(1) <= 2.0);
    for record in sandbox.lines("out/records.jsonl") {
        assert_conforms("record", &record);
        let (chunks, spent) =
            (record["chunks_ns"].as_array().unwrap(), |key: &str| record["engine"][key].as_u64().unwrap());
        let [sent, first, last] = [&record["sent_ns"], &chunks[0], &chunks[59]].map(|time| time.as_u64().unwrap());
        assert!(spent("queue_ns") + spent("prefill_ns") <= first - sent && spent("decode_ns") == last - first);
    }
}

#[test]
fn bad_settings_are_refused_before_the_run() {
    let sandbox = sandbox();
    for (setting, words) in [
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
        sandbox.run_spec("out", &[setting]).refuses(2, &[words]);
    }
    assert!(!sandbox.path("out").exists());
}

#[test]
fn generate_takes_a_whole_reload_request_and_the_same_as_flags() {
    let sandbox = sandbox();
    let request = json!({
        "model_path": "../rwkv.pth", "lora": [{"path": "../rwkv.lora", "alpha": 16.0}], "quant": 2, "quant_type": "Int8",
        "state": [{"path": "../rwkv.state", "name": null, "id": "6a9c60a4-0f4c-40b1-a31f-987f73e20315", "default": true}],
        "precision": "Fp16", "token_chunk_size": 32, "max_batch": 4, "tokenizer_path": "bytes",
        "bnf": {"enable_bytes_cache": true, "start_nonterminal": "start"}, "adapter": "Auto",
    });
    sandbox.write("ai00/reload.json", request.to_string());
    sandbox.write("answer.kbnf", "start ::= ' ' ('yes' | 'no');");
    let common =
        ["generate", "--adapter=cpu", "--chat=Hi", "--grammar=answer.kbnf", "--prompt-logprobs", "--profile", "--json"];
    let flags = ["--model=rwkv.st", "--lora=rwkv.lora=16", "--state=rwkv.state", "--quant=2"];
    let [file, flags] = [&["--config=ai00/reload.json"], &flags[..]]
        .map(|more| sandbox.run(&[&common[..], more].concat()).exits(0).json());
    assert_eq!(file["prompt_ids"], json!(b"User: Hi\n\nAssistant:"));
    assert_eq!([&file["logprobs"], &file["prompt_logprobs"]], [&flags["logprobs"], &flags["prompt_logprobs"]]);
    assert!([" yes", " no"].contains(&file["text"].as_str().unwrap()) && file["finish_reason"] == "stop_sequence");
    assert!(
        file["prompt_logprobs"][0].is_null()
            && file["prompt_logprobs"][19].is_f64()
            && file["profile"][0]["bytes"].is_u64()
    );
}
