//! Tests what each flag does to a spec file, and the defaults without one.

use serde_json::{Value, json};

use super::SpecFlags;
use crate::{error::Result, spec::Spec, testing::fixture};

const URL: &str = "http://127.0.0.1:1";
const REMOTE: &str = "target: {kind: openai, url: 'http://old:1'}\n";
const RANDOM: &str = "source: {kind: random, input_tokens: 8, output_tokens: 4}\n";

/// Returns the first variant's settings for a spec file with this text, or for no file.
fn settings(text: Option<&str>, change: impl FnOnce(&mut SpecFlags)) -> Result<Value> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("spec.yaml");
    std::fs::write(&path, text.unwrap_or_default()).unwrap();
    let mut flags = SpecFlags::default();
    change(&mut flags);
    Ok(json!(Spec::from_flags(text.map(|_| path.as_path()), &flags)?.settings()))
}

fn without_file(url: &str, overrides: &[&str]) -> Value {
    let overrides = overrides.iter().map(|&text| text.into()).collect();
    settings(None, |flags| *flags = SpecFlags { urls: vec![url.into()], overrides, ..SpecFlags::default() }).unwrap()
}

fn load_after(load: &str, change: impl FnOnce(&mut SpecFlags)) -> Value {
    settings(Some(&format!("{REMOTE}{RANDOM}load: {load}\n")), change).unwrap()["load"].take()
}

#[track_caller]
fn assert_refused(result: Result<Value>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn the_defaults_are_a_short_chat_benchmark() {
    let spec = without_file(URL, &[]);
    assert_eq!(spec["name"], "127.0.0.1:1");
    assert_eq!(spec["prompt"], "server_chat");
    assert_eq!(spec["source"], json!({"kind": "random", "input_tokens": 256, "output_tokens": 128}));
    let load =
        json!({"concurrency": [1, 4, 16], "requests": [8, 16, 64], "duration": "30s", "warmup": 1, "repeats": 1});
    assert_eq!(spec["load"], load);
    assert_eq!(without_file(URL, &["load.requests=500"])["load"]["duration"], Value::Null);
    assert_eq!(without_file(URL, &["load.rate=2"])["load"]["concurrency"], Value::Null);
}

#[test]
fn the_defaults_follow_the_route_the_api_and_the_kind() {
    for (path, overrides, kind, prompt) in [
        ("/v1/chat/completions", &[][..], "openai", "server_chat"),
        ("/v1/responses", &[], "openai", "server_chat"),
        ("/v1/messages", &[], "anthropic", "server_chat"),
        ("/v1/completions", &[], "openai", "flat"),
        ("/generate_stream", &[], "tgi", "flat"),
        ("", &["target.api=completions"], "openai", "flat"),
        ("", &["target.kind=anthropic"], "anthropic", "server_chat"),
        ("", &["target.kind=tgi_grpc"], "tgi_grpc", "flat"),
        ("", &["source.prefix_sharing.shared_prefix_tokens=8"], "openai", "flat"),
    ] {
        let spec = without_file(&format!("{URL}{path}"), overrides);
        assert_eq!([&spec["target"]["kind"], &spec["prompt"]], [kind, prompt], "{path} {overrides:?}");
    }
}

#[test]
fn an_api_that_generates_no_text_gets_no_output_length() {
    for overrides in [&["target.url=http://host/v1/embeddings"][..], &["target.url=http://host", "target.api=rerank"]] {
        let overrides: Vec<String> = overrides.iter().map(|&text| text.into()).collect();
        let mut document = crate::document::Document::parse("".as_ref(), String::new(), &overrides, &|_| None).unwrap();
        super::fill_defaults(&mut document);
        assert_eq!(document.value_at("source"), Some(&json!({"kind": "random", "input_tokens": 256})));
        let flags = SpecFlags { output_tokens: Some(4), ..SpecFlags::default() };
        assert!(
            super::apply(&flags, &mut document).unwrap_err().to_string().contains("`--output-tokens` has no meaning")
        );
    }
}

#[test]
fn a_load_flag_replaces_the_files_load_model() {
    for load in ["{concurrency: [1, 2], requests: [5, 6]}", "{search: {}}", "{trace: {}}"] {
        let expected = json!({"rate": 2.0, "arrival": "poisson", "requests": 100, "warmup": 0, "repeats": 1});
        assert_eq!(load_after(load, |flags| flags.rate = vec![2.0]), expected, "{load}");
    }
    let open_loop = "{rate: 2, arrival: constant, max_concurrency: 9, requests: 7}";
    let closed = load_after(open_loop, |flags| flags.concurrency = vec![3]);
    assert_eq!(closed, json!({"concurrency": 3, "requests": 7, "warmup": 0, "repeats": 1}));
    assert_eq!(load_after(open_loop, |flags| flags.rate = vec![5.0])["max_concurrency"], 9);
    let same_cases = load_after("{concurrency: [1, 2], requests: [5, 6]}", |flags| flags.concurrency = vec![1, 2]);
    assert_eq!(same_cases["requests"], json!([5, 6]));
}

#[test]
fn a_limit_of_the_file_never_ends_a_case_before_that_of_a_flag() {
    let load = "{requests: 5, duration: 1s}";
    let timed = load_after(load, |flags| flags.duration = Some("1m".into()));
    assert_eq!([&timed["requests"], &timed["duration"]], [&Value::Null, &json!("1m")]);
    let counted = load_after(load, |flags| flags.requests = vec![9]);
    assert_eq!([&counted["requests"], &counted["duration"]], [&json!(9), &Value::Null]);
}

#[test]
fn a_target_flag_replaces_a_target_of_the_other_sort() {
    let pin = "0".repeat(64);
    let embedded =
        format!("target: {{kind: embedded, model_path: a/b, quant: all, expected_sha256: '{pin}'}}\n{RANDOM}");
    let remote = settings(Some(&embedded), |flags| {
        flags.urls = vec![URL.into()];
        flags.overrides = vec!["target.server=vllm".into()];
    });
    assert_eq!(remote.unwrap()["target"], json!({"kind": "openai", "url": URL, "server": "vllm", "headers": {}}));

    let target_with = |text: &str, model: &str| {
        settings(Some(text), |flags| flags.embedded = Some(model.into())).unwrap()["target"].take()
    };
    let unset_variable = format!("target: {{kind: openai, url: '${{INFERLAB_UNSET}}', model: m}}\n{RANDOM}");
    assert_eq!(target_with(&unset_variable, "c/d")["model_path"], "c/d");
    assert_eq!(target_with(&embedded, "c/d")["quant"], "all");
    assert_eq!(target_with(&embedded, "c/d")["expected_sha256"], Value::Null);
    assert_eq!(target_with(&embedded, "a/b")["expected_sha256"], pin);
    assert_refused(settings(Some(&embedded), |flags| flags.model = Some("m".into())), "`--embedded MODEL`");
    assert_refused(settings(Some(&embedded), |flags| flags.api_key_env = Some("K".into())), "`--api-key-env` is for");
}

#[test]
fn a_new_address_keeps_the_files_api_unless_it_names_its_own() {
    let target_after = |target: &str, url: &str| {
        settings(Some(&format!("target: {target}\n{RANDOM}")), |flags| flags.urls = vec![url.into()]).unwrap()["target"]
            .take()
    };
    let by_address = target_after("{kind: openai, url: 'http://old/v1/responses'}", "http://new?a=1");
    assert_eq!(by_address["url"], "http://new/v1/responses?a=1");
    let replicas = "{kind: openai, url: ['http://a', 'http://b'], routing: round_robin, api: chat, server: vllm}";
    assert_eq!(target_after(replicas, "http://new")["api"], "chat");
    let messages = "http://new/v1/messages";
    assert_eq!(target_after(replicas, messages), json!({"kind": "anthropic", "url": messages, "headers": {}}));
}

#[test]
fn a_dataset_replaces_the_source_but_keeps_what_fits_any_dataset() {
    let source_after = |source: &str, dataset: &str| {
        let text = format!("{REMOTE}source: {source}\n");
        settings(Some(&text), |flags| flags.dataset = Some(dataset.into())).unwrap()["source"].take()
    };
    let file = fixture("tiny/expected.json");
    let random = "{kind: random, input_tokens: 8, output_tokens: 4}";
    assert_eq!(source_after(random, "gsm8k"), json!({"kind": "dataset", "dataset": "gsm8k"}));
    let dataset = "{kind: dataset, dataset: speed_bench, profile: any, output_tokens: 4}";
    assert_eq!(source_after(dataset, &file), json!({"kind": "dataset", "path": file, "output_tokens": 4}));
    let replay = format!("{{kind: replay, path: old.jsonl, expected_sha256: '{}'}}", "0".repeat(64));
    assert_eq!(source_after(&replay, &file), json!({"kind": "replay", "path": file}));
}

#[test]
fn a_length_that_the_source_cannot_take_is_refused() {
    let mixture = "{kind: random_mixture, shapes: [{input_tokens: 8, output_tokens: 4, weight: 1}]}";
    for source in [mixture, "{kind: replay, path: a}", "{kind: dataset, dataset: gsm8k}"] {
        let text = format!("{REMOTE}source: {source}\n");
        assert_refused(settings(Some(&text), |flags| flags.input_tokens = Some(9)), "`--input-tokens`");
        let with_output = settings(Some(&text), |flags| flags.output_tokens = Some(9));
        match source.contains("gsm8k") {
            true => assert_eq!(with_output.unwrap()["source"]["output_tokens"], 9),
            false => assert_refused(with_output, "`--output-tokens`"),
        }
    }
}

#[test]
fn a_flag_that_set_or_every_variant_would_undo_is_refused() {
    let text = format!("{REMOTE}{RANDOM}");
    for assignment in ["load.rate=3", "load.rate=null", "load={rate: 3}", "load.concurrency=3"] {
        let result = settings(Some(&text), |flags| {
            flags.rate = vec![2.0];
            flags.overrides = vec![assignment.into()];
        });
        assert_refused(result, "keep one of the two");
    }

    let with_model = |variants: &str| {
        settings(Some(&format!("{text}variants: {variants}\n")), |flags| flags.model = Some("m".into()))
    };
    assert_eq!(with_model("{a: {}, b: {target.model: other}}").unwrap()["target"]["model"], "m");
    let all_own = "{a: {target: {kind: openai, url: 'http://a'}}, b: {target: {model: other}}}";
    assert_refused(with_model(all_own), "`--model` would have no effect");
}
