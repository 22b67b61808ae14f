//! Freezing and replaying, pins, catalogs and images.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use base64::Engine;
use serde_json::{Value, json};

use crate::{
    remote::against,
    server::{Ending, Response, Server, complete},
    support::{Sandbox, assert_conforms, sha256},
};

const QUESTIONS: &str = "{\"question\": \"one?\", \"answer\": \"yes\"}\n{\"question\": \"two?\", \"answer\": \"no\"}\n";

#[test]
fn freezing_and_then_replaying_sends_the_same_bytes() {
    for source in [
        "{kind: random, input_tokens: {min: 9, max: 30}, output_tokens: 2, prefix_sharing: {shared_prefix_ratio: 0.5}}",
        "{kind: random, input_tokens: 20, output_tokens: 2, shared_system_content: {tokens: 5}, images: {width: 4, height: 4}}",
        "{kind: random_mixture, shapes: [{input_tokens: 4, output_tokens: 1, weight: 1}, {input_tokens: 9, output_tokens: 2, weight: 1}]}",
        "{kind: dataset, dataset: conversations, output_tokens: 2}",
        "{kind: replay, path: trace.csv}",
    ] {
        // Prompts are salted on a server whose cache cannot be cleared, so this one has a reset.
        let server = Server::start(|request| match &*request.path {
            "/v1/models" => Response::json(200, &json!({"data": [{"id": "m", "owned_by": "sglang"}]})),
            _ if request.body.is_empty() => Response::json(200, &json!({})),
            _ => complete(request),
        });
        let sandbox = against(&server.url);
        let (source, load) = (format!("source={source}"), "load={requests: 2, warmup: 1, repeats: 2}");
        sandbox.write("trace.csv", format!("Timestamp,Request tokens,Response tokens\n{}", "0.0005,7,2\n".repeat(6)));
        let block = sandbox
            .run(&["freeze", "spec.yaml", "-o", "frozen/all.jsonl", "--set", &source, "--set", load, "--set", "seed=7"])
            .exits(0)
            .stdout;
        let digest = sha256(sandbox.read("frozen/all.jsonl"));
        assert!(server.requests().is_empty() && block.contains(&format!("# sha256 {digest}")), "{block}");
        sandbox.lines("frozen/all.jsonl").iter().for_each(|entry| assert_conforms("population", entry));

        sandbox.run_spec("first", &[&source, load, "seed=7"]).exits(0);
        sandbox
            .write("spec.yaml", format!("tokenizer: bytes\ntarget: {{kind: openai, url: '{}'}}\n{block}", server.url));
        sandbox.run_spec("second", &[load]).exits(0);
        let bodies: Vec<String> =
            server.posts().into_iter().map(|post| post.body).filter(|body| !body.is_empty()).collect();
        assert_eq!(bodies[..6], bodies[6..]);
        assert_eq!(
            ["first", "second"].map(|run| sandbox.json(&format!("{run}/summary.json"))["population"]["sha256"].take()),
            [&*digest; 2]
        );
    }
}

#[test]
fn a_mismatch_on_any_pinned_file_names_both_digests_and_sends_nothing() {
    let server = Server::openai(complete);
    let (sandbox, wrong) = (against(&server.url), "b".repeat(64));
    sandbox.write("data.jsonl", QUESTIONS);
    for setting in [
        format!("source={{kind: replay, path: data.jsonl, expected_sha256: {wrong}}}"),
        format!("source={{kind: dataset, path: data.jsonl, expected_sha256: {wrong}}}"),
        format!("source={{kind: dataset, catalog: {{path: data.jsonl, sha256: {wrong}}}}}"),
        format!("source.corpus={{path: data.jsonl, expected_sha256: {wrong}}}"),
        format!("tokenizer={{path: data.jsonl, expected_sha256: {wrong}}}"),
    ] {
        sandbox.run_spec("out", &[&setting]).refuses(2, &["data.jsonl", &wrong, &sha256(QUESTIONS)]);
    }
    assert!(server.requests().is_empty());
    sandbox
        .run(&[
            "freeze",
            "spec.yaml",
            "-o",
            "data.jsonl",
            "--set",
            "source={kind: dataset, path: data.jsonl}",
            "--set",
            "load.requests=1",
        ])
        .refuses(2, &["would be lost"]);
}

#[test]
fn a_trace_is_due_at_its_own_times_and_an_entry_adds_to_its_request() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let row = |time| {
        json!({"text_input": "a", "output_length": 1, "timestamp": time, "extra": {"min_tokens": 1}}).to_string()
    };
    sandbox.write("trace.jsonl", [5000, 5400, 5100].map(row).join("\n"));
    sandbox.run_spec("out", &["source={kind: replay, path: trace.jsonl}", "load={trace: {speed: 4}}"]).exits(0);
    let mut records = sandbox.lines("out/records.jsonl");
    records.sort_by_key(|record| record["entry"].as_u64());
    let due = |entry: usize| records[entry]["due_ns"].as_u64().unwrap();
    assert_eq!([due(1) - due(0), due(2) - due(0)], [100_000_000, 25_000_000]);
    assert_eq!((&records[0]["case"], &server.posts()[0].json()["min_tokens"]), (&json!("trace"), &json!(1)));
    sandbox.run(&["run", "out/spec.yaml"]).exits(0);
}

#[test]
fn a_download_is_verified_retried_shared_by_racing_runs_and_then_needs_no_network() {
    let cut = AtomicBool::new(true);
    let store = Server::start(move |_| Response {
        ending: if cut.swap(false, SeqCst) { Ending::Cut } else { Ending::KeepAlive },
        ..Response::whole(200, "text/plain", QUESTIONS)
    });
    let (sandbox, right, wrong) = (against("http://127.0.0.1"), sha256(QUESTIONS), "c".repeat(64));
    sandbox.write(
        "own/catalog.yaml",
        format!(
            "datasets:\n  good: {{url: '{0}/q', sha256: '{right}'}}\n  bad: {{url: '{0}/q', sha256: '{wrong}'}}\n",
            store.url
        ),
    );
    let datasets = |more: &[&str]| sandbox.run(&[&["datasets", "--catalog", "own/catalog.yaml"], more].concat());
    let cached = || -> Vec<_> {
        fs::read_dir(sandbox.path("cache/inferlab/datasets/sha256"))
            .unwrap()
            .map(|file| file.unwrap().file_name())
            .collect()
    };

    datasets(&["pull", "bad"]).refuses(2, &[&right, &wrong]);
    assert!(cached().is_empty() && datasets(&["show", "good"]).exits(0).stdout.contains("(not cached)"));
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| datasets(&["pull", "good"]).exits(0))));
    assert_eq!(cached(), [&*right]);

    let (asked, source) = (store.requests().len(), "source={kind: dataset, catalog: own/catalog.yaml, dataset: good}");
    let freeze = || {
        sandbox.run(&["freeze", "spec.yaml", "-o", "out.jsonl", "--set", source, "--set", "load.requests=2"]).exits(0)
    };
    freeze();
    assert_eq!(store.requests().len(), asked);
    sandbox.write(&format!("cache/inferlab/datasets/sha256/{right}"), "damaged");
    assert!(freeze().stderr.contains("fetched again"));
}

#[test]
fn the_built_in_catalog_is_listed_and_a_mistake_in_a_name_or_a_catalog_is_located() {
    let sandbox = against("http://127.0.0.1");
    let list = sandbox.run(&["datasets"]).exits(0).stdout;
    assert!(
        ["conversations", "sharegpt", "speed_bench", "gsm8k", "azure_code", "mooncake_synthetic"]
            .iter()
            .all(|name| list.contains(name)),
        "{list}"
    );
    assert_eq!(sandbox.run(&["datasets", "show", "speed_bench"]).exits(0).stdout.matches("  profile ").count(), 26);
    sandbox.write("own.yaml", "datasets:\n  mine:\n    url: https://example.invalid/a\n");
    for (source, words) in [
        ("dataset: sharegtp", "did you mean `sharegpt`"),
        ("dataset: speed_bench, output_tokens: 4", "needs a `profile`"),
        ("dataset: speed_bench, profile: throughput_1k_mixed", "add `output_tokens`"),
        ("dataset: mine, catalog: own.yaml", "own.yaml:2:3"),
    ] {
        sandbox
            .run(&["validate", "spec.yaml", "--set", &format!("source={{kind: dataset, {source}}}")])
            .refuses(2, &[words]);
    }
}

fn pictures(body: &Value) -> Vec<(String, image::DynamicImage)> {
    let picture = |part: &Value| {
        let (kind, data) = part["image_url"]["url"].as_str()?.split_once(";base64,")?;
        Some((
            kind.to_owned(),
            image::load_from_memory(&base64::engine::general_purpose::STANDARD.decode(data).unwrap()).unwrap(),
        ))
    };
    body["messages"][0]["content"].as_array().unwrap().iter().filter_map(picture).collect()
}

#[test]
fn images_are_real_differ_by_request_and_stay_out_of_the_frozen_file() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    sandbox.run_spec("noise", &["source.images={width: 9, height: 5, count: 2}", "load.requests=2"]).exits(0);
    let sent: Vec<_> = server.posts().iter().flat_map(|post| pictures(&post.json())).collect();
    assert!(
        sent.len() == 4
            && sent.iter().all(|(kind, image)| kind == "data:image/png" && (image.width(), image.height()) == (9, 5))
    );
    assert!(
        sent[0].1 != sent[1].1 && sent[0].1 != sent[2].1 && !sandbox.read("noise/population.jsonl").contains("image")
    );

    sandbox.write("photos/notes.txt", "");
    image::RgbImage::from_pixel(40, 30, image::Rgb([200, 0, 0])).save(sandbox.path("photos/red.jpg")).unwrap();
    sandbox
        .run_spec("photos-run", &["source.images={width: 8, height: 8, source: {path: photos}}", "load.requests=2"])
        .exits(0);
    let (kind, image) = pictures(&server.posts()[2].json()).remove(0);
    assert!(kind == "data:image/jpeg" && image.width() == 8 && image.into_rgb8()[(4, 4)][0] > 190);
    let [noise, photos] =
        ["noise", "photos-run"].map(|run| sandbox.json(&format!("{run}/summary.json"))["population"].take());
    assert!(noise["sha256"] == photos["sha256"] && noise["images_sha256"] != photos["images_sha256"]);
}

#[test]
fn the_embedded_engine_honours_an_entry_or_refuses_it_by_name() {
    let sandbox = Sandbox::new().with_model();
    sandbox.write("model/chat_template.jinja", "{{ messages[0].content }}");
    sandbox.write("spec.yaml", "target: {kind: embedded, model_path: model, tokenizer_path: bytes, adapter: cpu}\nsource: {kind: replay, path: rows.jsonl}\n");
    let row = r#"{"extra":{"ignore_eos":true,"min_tokens":8},"messages":[{"content":"Hi","role":"user"}],"output_length":8,"session_id":"a-0"}"#;
    sandbox.write("rows.jsonl", row);
    sandbox.run_spec("out", &["request.ignore_eos=false"]).exits(0);
    assert_eq!(sandbox.lines("out/records.jsonl")[0]["output_tokens"], 8);
    sandbox.run_spec("images", &["source.images={width: 1, height: 1}"]).refuses(2, &["takes no `images`"]);
    sandbox.write("rows.jsonl", row.replace("min_tokens", "logit_bias"));
    sandbox.run_spec("bias", &[]).refuses(2, &["line 1", "logit_bias"]);
    sandbox.write(
        "rows.jsonl",
        "{\"input_length\": 9, \"output_length\": 1}\n{\"input_length\": 600, \"output_length\": 1}",
    );
    sandbox.run_spec("long", &[]).refuses(2, &["line 2", "context of 512"]);
}

#[test]
#[cfg(unix)]
fn freeze_replaces_only_a_frozen_population_and_keeps_its_mode() {
    use std::os::unix::fs::PermissionsExt;

    let sandbox = against("http://127.0.0.1:1");
    let freeze = |file, seed| sandbox.run(&["freeze", "spec.yaml", "-o", file, "--set", seed]);
    sandbox.write("rows.jsonl", QUESTIONS);
    for file in ["rows.jsonl", "spec.yaml"] {
        let before = sandbox.read(file);
        freeze(file, "seed=1").refuses(2, &["not a frozen population"]);
        assert_eq!(sandbox.read(file), before);
    }
    freeze("frozen.jsonl", "seed=1").exits(0);
    fs::set_permissions(sandbox.path("frozen.jsonl"), fs::Permissions::from_mode(0o600)).unwrap();
    freeze("frozen.jsonl", "seed=2").exits(0);
    assert_eq!(sandbox.path("frozen.jsonl").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let piped = freeze("-", "seed=2").exits(0);
    assert_eq!(piped.stdout, sandbox.read("frozen.jsonl"));
    assert!(piped.stderr.contains(&sha256(&piped.stdout)));
}
