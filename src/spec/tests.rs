//! Tests that specs load with the right values, and that each mistake is reported at its place with a fix.

use serde_json::{Value, json};

use super::{Case, saved_yaml};
use crate::testing::parse_spec;

const MINIMAL_SPEC: &str =
    "target: {kind: openai, url: 'http://localhost'}\nsource: {kind: random, input_tokens: 8, output_tokens: 4}\n";

/// Returns the error for a spec that must be refused.
fn error_message(text: &str, overrides: &[&str]) -> String {
    match parse_spec(text, overrides) {
        Ok(_) => panic!("accepted: {text} {overrides:?}"),
        Err(error) => error.to_string(),
    }
}

/// Returns the settings of a spec that must be accepted.
fn settings_json(text: &str, overrides: &[&str]) -> Value {
    let spec = parse_spec(text, overrides).unwrap_or_else(|error| panic!("{error}"));
    serde_json::to_value(spec.settings()).unwrap()
}

#[test]
fn every_error_is_shown_at_once_with_its_line_and_fix() {
    let text = "target:\n  kind: embedded\n  model_pth: m\nsource:\n  kind: random\n  input_tokens: {min: 9, max: 3}\n  output_tokens: 4\n\
                gates:\n  - {metric: ttft.p99, at_most: 5}\n";
    let expected = "\
unknown key `model_pth` in `target`
 --> spec.yaml:3:3
  |
3 |   model_pth: m
  |   ^^^^^^^^^
  |
  = fix: did you mean `model_path`?

error: min is 9, above max of 3
 --> spec.yaml:6:23
  |
6 |   input_tokens: {min: 9, max: 3}
  |                       ^
  |
  = fix: swap them

error: `ttft.p99` is not a metric
 --> spec.yaml:9:14
  |
9 |   - {metric: ttft.p99, at_most: 5}
  |              ^^^^^^^^
  |
  = fix: did you mean `ttft_ms.p99`?";
    assert_eq!(error_message(text, &[]), expected);
}

#[test]
fn each_mistake_gets_one_message_at_its_place() {
    for (line, position, expected) in [
        ("load: {concurrency: [1, 0]}", "3:25", "at least 1"),
        ("load: {concurrency: many}", "3:21", "a whole number or a list"),
        ("load: {concurrency: [2, 2]}", "3:25", "listed twice"),
        ("load: {concurrency: []}", "3:21", "is empty"),
        ("load: {concurrency: 2, rate: 1}", "3:24", "different load models"),
        ("load: {rate: .inf}", "3:14", "a number"),
        ("load: {rate: 1, arrival: poison}", "3:26", "did you mean `poisson`"),
        ("load: {arrival: constant}", "3:8", "open loop"),
        ("load: {requests: [1, 2]}", "3:18", "one for each case"),
        ("prompt: chat", "3:9", "did you mean"),
        ("seed: -1", "3:7", "at least 0"),
        ("version: 2", "3:10", "upgrade"),
        ("name: 1.10", "3:7", "in quotes"),
        ("timeouts: {stall: 30}", "3:19", "such as `30s`"),
        ("timeouts: {stall: 0s}", "3:19", "above zero"),
        ("request: {top_p: 0}", "3:18", "above 0"),
        ("request: {extra_body: {max_tokens: 3}}", "3:24", "output_tokens"),
        ("gates: [{metric: ttft_ms, at_most: 1}]", "3:18", "name a statistic"),
        ("gates: [{metric: error_rate}]", "3:9", "no bound"),
        ("gates: [{metric: error_rate, at_most: 5}]", "3:39", "0.05 for 5%"),
        ("gates: [{metric: error_rate, at_most: 0, case: c9}]", "3:48", "one of c1"),
        ("name: é${MISSING}", "3:7", "MISSING is not set"),
        ("load: {concurrency: ${N}, warmup: x}", "3:35", "a whole number"),
        ("load: {trace: {}}", "3:8", "no timestamps"),
        ("load: {trace: }", "3:8", "no timestamps"),
        ("name: 3.0", "3:7", "in quotes"),
        ("request: {extra_body: {parameters: {max_new_tokens: 1}}}", "3:11", "output_tokens"),
        ("cache: primed", "3:8", "no shared prefix"),
        ("source: 1", "3:1", "each key once"),
        ("load:\n\trate: 1", "4:1", "not tabs"),
    ] {
        let message = error_message(&format!("{MINIMAL_SPEC}{line}\n"), &[]);
        assert!(
            message.contains(&format!("spec.yaml:{position}\n")) && message.contains(expected),
            "{line}:\n{message}"
        );
        assert_eq!(message.matches("fix:").count(), 1, "{line}:\n{message}");
    }
}

#[test]
fn a_value_with_several_forms_gets_the_error_of_the_intended_form() {
    for (argument, expected) in [
        ("target.kind=opnai", "did you mean `openai`"),
        ("target.kind=null", "one of embedded, openai"),
        ("target.url=null", "needs `url`"),
        ("target.url=localhost:8000", "not an HTTP address"),
        ("target={kind: embedded, model_path: m, adapter: gpu}", "`wgpu`"),
        ("target={kind: embedded, model_path: m, expected_sha256: abc}", "wrong form"),
        ("target={kind: embedded, model_path: m, max_context: 64, cache_tokens: 32}", "cannot hold"),
        ("source.prefix_sharing.shared_prefix_tokens=9", "longer than the shortest prompt"),
        ("source.prefix_sharing={shared_prefix_tokens: 1, shared_prefix_ratio: 0.5}", "remove it"),
        ("source.shared_system_content.ratio=1", "leaves one of the two messages empty"),
        (
            "source={kind: random_mixture, total_weight: 3, shapes: [{input_tokens: 1, output_tokens: 1, weight: 2}]}",
            "add up to 2",
        ),
        ("source.input_tokens={min: 3}", "needs `max`"),
        ("source.input_tokens={mean: 30, stdev: 2}", "did you mean `stddev`"),
        ("source.input_tokens={mean: 30, stddev: 2, max: 9}", "outside min and max"),
    ] {
        let message = error_message(MINIMAL_SPEC, &[argument]);
        assert!(message.contains(expected) && message.matches("fix:").count() == 1, "{argument}:\n{message}");
    }
}

#[test]
fn variables_are_values_and_never_syntax() {
    let text = "# ${UNSET}\nname: ${NAME}\ntarget: {kind: openai, url: http://h:${N}, model: ${HOST}}\n\
                source: {kind: random, input_tokens: ${N}, output_tokens: ${UNSET:-7}}\nrequest: {stop: '$${N}'}";
    let settings = settings_json(text, &[]);
    assert_eq!(
        [&settings["name"], &settings["target"]["url"], &settings["target"]["model"], &settings["request"]["stop"]],
        ["007", "http://h:4", "a: #b", "${N}"]
    );
    assert_eq!([&settings["source"]["input_tokens"], &settings["source"]["output_tokens"]], [4, 7]);
}

#[test]
fn overrides_set_add_and_remove() {
    let text = format!("{MINIMAL_SPEC}name: ${{UNSET}}\nload: {{concurrency: 2}}");
    let settings = settings_json(
        &text,
        &[
            "load.concurrency=null",
            "load.rate=[1, 2.5]",
            "name=1.10",
            "gates[0]={metric: error_rate, at_most: 0}",
            "gates.0.case=r2.5",
        ],
    );
    assert_eq!(settings["load"]["rate"], json!([1.0, 2.5]));
    assert_eq!([&settings["name"], &settings["gates"][0]["case"]], ["1.10", "r2.5"]);
    assert!(error_message(MINIMAL_SPEC, &["load.concurency=2"]).contains("the command line"));
}

#[test]
fn ordinary_spellings_mean_the_same() {
    let other_spelling = "---\r\ntarget: &t\r\n  <<: {kind: openai}\r\n  url: \"http://localhost\"\r\n\r\nload:\r\nsource: {kind: random, input_tokens: 8.0, output_tokens: '4'}";
    assert_eq!(settings_json(other_spelling, &[]), settings_json(MINIMAL_SPEC, &[]));
    let engine = |rest: &str| {
        settings_json(MINIMAL_SPEC, &[&format!("target={{kind: embedded, model_path: org/name, {rest}}}")])
    };
    assert_eq!(engine("precision: Fp32, adapter: {Manual: 1}"), engine("precision: fp32, adapter: {manual: 1}"));
}

#[test]
fn a_saved_spec_reads_back_as_itself_with_its_defaults_filled_in() {
    let original =
        parse_spec(MINIMAL_SPEC, &["load.concurrency=[1, 4]", "request.stop=['${x}', '1']", "timeouts.stall=1.5s"])
            .unwrap();
    let saved = saved_yaml(&original.variants);
    assert!(saved.contains("requests:\n  - 20\n  - 40") && saved.contains("first_token: 5m"), "{saved}");
    assert_eq!(settings_json(&saved, &[]), serde_json::to_value(original.settings()).unwrap());
}

#[test]
fn header_values_reach_no_message_and_no_saved_spec() {
    for target in [
        "target: {kind: openai, url: nope, headers: {X-Key: hunter2}}",
        "target:\n  kind: openai\n  url: http://h\n  headers:\n    X Key: hunter2",
        "target:\n  kind: openai\n  url: http://h\n  headers:\n    X-Key: hunter2: [",
        "target:\n  kind: openai\n  url: http://h\n  api_key_env: sk-hunter2",
        "target:\n  kind: openai\n  url: http://h\n  api_key: hunter2",
        "target:\n  kind: openai\n  url: http://me:hunter2@h",
    ] {
        let message =
            error_message(&format!("{target}\nsource: {{kind: random, input_tokens: 8, output_tokens: 4}}"), &[]);
        assert!(!message.contains("hunter2"), "{message}");
    }
    let saved = saved_yaml(&parse_spec(MINIMAL_SPEC, &["target.headers.X-Key=hunter2"]).unwrap().variants);
    assert!(saved.contains("${INFERLAB_HEADER_X_KEY}") && !saved.contains("hunter2"), "{saved}");
}

#[test]
fn default_request_counts_depend_on_the_load() {
    let cases = |argument| -> Vec<String> {
        let spec = parse_spec(MINIMAL_SPEC, &[argument]).unwrap();
        let cases = spec.settings().load.cases();
        cases.into_iter().map(|Case { name, requests, .. }| format!("{name} {}", requests.unwrap())).collect()
    };
    assert_eq!(cases("load.concurrency=[1, 16]"), ["c1 20", "c16 160"]);
    assert_eq!(cases("load.rate=[2, 2.5]"), ["r2 100", "r2.5 100"]);
}

#[test]
fn variants_merge_remove_and_replace_and_are_saved_without_their_secrets() {
    let text = format!(
        "{MINIMAL_SPEC}
request: {{top_k: 4, extra_body: {{a: 1}}}}
variants:
  z: {{target.model: first}}
  bare:
  dotted: {{target.url: 'http://other', request.top_k: null, request.extra_body.b: null}}
  nested: {{target: {{model: 7}}, request: {{extra_body: null}}}}
  whole: {{target: {{kind: embedded, model_path: /m}}, request.extra_body: null}}"
    );
    let names_and_settings = |text: &str| -> Vec<(String, Value)> {
        let variants = parse_spec(text, &[]).unwrap_or_else(|error| panic!("{error}")).variants;
        variants.into_iter().map(|variant| (variant.name.unwrap(), json!(variant.settings))).collect()
    };
    let variants = names_and_settings(&text);
    let names: Vec<&str> = variants.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(names, ["z", "bare", "dotted", "nested", "whole"]);
    let bare = &variants[1].1;
    let dotted = &variants[2].1;
    let nested = &variants[3].1;
    let whole = &variants[4].1;
    assert!(bare["target"]["model"].is_null() && dotted["request"]["top_k"].is_null());
    assert_eq!(dotted["request"]["extra_body"], json!({"a": 1, "b": null}));
    assert_eq!(nested["target"]["url"], bare["target"]["url"]);
    assert_eq!(nested["target"]["model"], "7");
    assert!(whole["target"]["kind"] == "embedded" && whole["target"]["url"].is_null());
    assert_eq!(names_and_settings(&saved_yaml(&parse_spec(&text, &[]).unwrap().variants)), variants);

    let with_header =
        parse_spec(&format!("{MINIMAL_SPEC}\nvariants: {{a: {{}}, b: {{target.headers.X-Key: hunter2}}}}"), &[])
            .unwrap();
    let saved = saved_yaml(&with_header.variants);
    assert!(saved.contains("${INFERLAB_HEADER_B_X_KEY}") && !saved.contains("hunter2"), "{saved}");
}

#[test]
fn gates_slos_searches_and_variants_that_cannot_work_are_refused_in_place() {
    let base = MINIMAL_SPEC.trim_end();
    let gate = "gates: [{metric: ttft_ms.p50, at_most: 1}]";
    for (lines, expected) in [
        ("variants: {a: {}, b: {target.ur: x}}", "in variant `b`, unknown key `ur`"),
        ("variants: {a: {}, b: {target.url: nope}}", "in variant `b`, `target.url` is not"),
        ("variants: {a: {source.input_tokens: 9}}", "a variant cannot set `source.input_tokens`"),
        ("variants: {a/b: {}}", "cannot name a variant"),
        ("gates: [{metric: ttft_ms.p50, max_regression: 5}]", "such as `5%`"),
        ("gates: [{metric: ttft_ms.p50, max_regression: five}]", "5%"),
        ("gates: [{metric: requests_per_s, max_regression: 100%}]", "could never fail"),
        ("gates: [{metric: good_ratio, at_least: 0.9}]", "needs an `slo`"),
        ("gates: [{metric: output_match, at_least: 95}]", "a share from 0 to 1"),
        ("slo: {ttft_ms: 5}\nrequest: {stream: false}", "without streaming"),
        ("load: {search: {}}", "needs a gate"),
        (&format!("load: {{search: {{resolution: 2}}}}\n{gate}"), "such as `2%`"),
        (&format!("load: {{search: {{}}, rate: 1}}\n{gate}"), "different load models"),
    ] {
        let message = error_message(&format!("{base}\n{lines}"), &[]);
        let position = format!(":{}:", base.lines().count() + 1);
        assert!(message.contains(expected) && message.contains(&position), "{message}");
    }
}

#[test]
fn a_stray_comma_or_a_missing_space_is_named_and_an_empty_unknown_key_is_an_error() {
    for (line, expected) in [
        ("load: {requests: 2,048}", "follows a comma"),
        ("load: {concurrency: 1,4,16}", "[1, 4, 16]"),
        ("load: {concurrency:16, requests: 32}", "space after the colon"),
        ("gates: [{metric: good_ratio, at_least: 0,95}]", "follows a comma"),
        ("request: {extra_body: {top_k:40}}", "space after the colon"),
        ("request: {extra_body: {n_keep: 1,000}}", "follows a comma"),
        ("request: {extra_body: {tag: a, b}}", "in quotes"),
        ("laod:", "did you mean `load`"),
        ("load: {rquests: null}", "did you mean `requests`"),
        ("variants: {a: {}, b: {request.top_kk: null}}", "did you mean `top_k`"),
    ] {
        let message = error_message(&format!("{MINIMAL_SPEC}{line}\n"), &[]);
        assert!(message.contains(expected), "{line}: {message}");
    }
    assert!(error_message(MINIMAL_SPEC, &["gatse=null"]).contains("did you mean `gates`"));
    assert!(error_message(MINIMAL_SPEC, &["load={requests: 2,048}"]).contains("follows a comma"));

    let empty_keys = "gates:\nload: {requests: , 'warmup': null}\nrequest: {extra_body: {'7': null, a: }}\n";
    let accepted = settings_json(&format!("{MINIMAL_SPEC}{empty_keys}"), &["slo=null"]);
    assert_eq!(accepted["request"]["extra_body"], json!({"7": null, "a": null}));
}

#[test]
fn a_key_in_a_url_is_not_shown() {
    let message = error_message(&MINIMAL_SPEC.replace("localhost", "localhost/v1?key=made-up#part"), &[]);
    assert!(message.contains("has a fragment") && !message.contains("made-up"), "{message}");
    for url in ["host:1/v1?key=made-up", "me:made-up@host/v1", "http://me:a/made-up@host", "http://host/v1#made-up"] {
        assert!(!error_message(&MINIMAL_SPEC.replace("http://localhost", url), &[]).contains("made-up"), "{url}");
    }
}

#[test]
fn a_key_in_the_url_of_an_inline_catalog_is_not_saved() {
    let catalog = format!(
        "source={{kind: dataset, catalog: {{url: 'http://localhost/d?key=made-up', sha256: '{}'}}}}",
        "a".repeat(64)
    );
    let saved = saved_yaml(&parse_spec(MINIMAL_SPEC, &[&catalog]).unwrap().variants);
    assert!(saved.contains("/d?${INFERLAB_URL_KEY_") && !saved.contains("made-up"), "{saved}");
}
