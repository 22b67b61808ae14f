//! Tests that a sweep expands into the right points, and that each mistake in it is reported at its place.

use serde_json::{Value, json};

use crate::{spec::Spec, testing::parse_spec};

const BASE: &str = "target: {kind: openai, url: 'http://localhost'}\nsource: {kind: random, output_tokens: 4}\n";

fn load(rest: &str, overrides: &[&str]) -> Spec {
    parse_spec(&format!("{BASE}{rest}"), overrides).unwrap_or_else(|error| panic!("{error}"))
}

fn error_message(rest: &str, overrides: &[&str]) -> String {
    match parse_spec(&format!("{BASE}{rest}"), overrides) {
        Ok(_) => panic!("accepted: {rest} {overrides:?}"),
        Err(error) => error.to_string(),
    }
}

/// Returns the value at a JSON pointer in the settings of each point.
fn at_each_point(spec: &Spec, pointer: &str) -> Value {
    spec.point_specs().iter().map(|spec| json!(spec.settings()).pointer(pointer).cloned()).collect()
}

#[test]
fn each_point_has_its_own_values_and_defaults_and_the_last_key_changes_fastest() {
    let spec = load("sweep: {source.input_tokens: [8, {min: 2, max: 3}], load.concurrency: [1, 8]}", &[]);
    let range = json!({"min": 2, "max": 3});
    assert_eq!(at_each_point(&spec, "/source/input_tokens"), json!([8, 8, range, range]));
    assert_eq!(at_each_point(&spec, "/load/requests"), json!([20, 80, 20, 80]));
}

#[test]
fn the_saved_spec_gives_the_same_points() {
    let text = "sweep: {source.input_tokens: [8, 9], load: [{concurrency: 8}, {search: , duration: 1s}]}\n\
                gates: [{metric: error_rate, at_most: 0}]\n\
                variants: {a: {}, b: {request.temperature: 1}}";
    let spec = load(text, &["target.model=1.10"]);
    let saved = parse_spec(&spec.sweep.as_ref().unwrap().saved_yaml, &[]).unwrap();
    assert_eq!(at_each_point(&saved, ""), at_each_point(&spec, ""));
    assert_eq!(at_each_point(&saved, "/load/search/resolution"), json!([null, 0.1, null, 0.1]));
    assert_eq!(saved.settings().target.endpoint().unwrap().model_names(), ["1.10"]);
}

#[test]
fn set_replaces_or_removes_the_list_of_a_swept_key() {
    let text = "sweep: {source.input_tokens: [8, 9], seed: [1, 2]}";
    let spec = load(text, &["sweep.source.input_tokens=[5]", "sweep.seed=null"]);
    assert_eq!(at_each_point(&spec, "/source/input_tokens"), json!([5]));
}

#[test]
fn a_gate_belongs_only_to_the_points_that_its_where_selects() {
    let text = "sweep: {source.input_tokens: [8], load.concurrency: [1, 2]}\n\
                gates:\n\
                - {metric: ttft_ms.p50, at_most: 1, case: c2, where: {load.concurrency: 2}}\n\
                - {metric: error_rate, at_most: 0}";
    let spec = load(text, &[]);
    assert_eq!(at_each_point(&spec, "/gates/0/metric"), json!(["error_rate", "ttft_ms.p50"]));
    assert_eq!(at_each_point(&spec, "/gates/0/where"), json!([null, null]));
}

#[test]
fn each_mistake_gets_one_message_at_its_place() {
    let too_many = format!("sweep: {{seed: {:?}, load.warmup: [0, 1]}}", Vec::from_iter(0..501));
    for (rest, position, expected) in [
        ("sweep: {source.input_tokens: [8, -1], seed: [1, 2]}", "3:34", "at the point input_tokens=-1 seed=1,"),
        ("sweep: {source.input_tokens: [8, {min: 9, max: 3}]}", "3:40", "min is 9"),
        ("sweep: {source.input_tokens: [8], load.rat: [1, 2]}", "3:35", "did you mean `rate`?"),
        ("sweep: {source.input_tokens: [8], lod.rate: [1, 2]}", "3:35", "did you mean `load`?"),
        ("sweep: {source.input_tokens: [8, 8.0]}", "3:34", "twice"),
        ("sweep: {source.input_tokens: [8], load.duration: [1s, 1000ms]}", "3:55", "the same settings"),
        ("sweep: {source.input_tokens: []}", "3:30", "no values"),
        ("sweep: {source: {input_tokens: [8]}}", "3:9", "needs a list"),
        ("sweep: {load: [{rate: 1}], load.rate: [2]}", "3:28", "set the same value"),
        ("sweep: {name: [a, b]}", "3:9", "cannot be swept"),
        ("sweep: {load..rate: [1]}", "3:9", "is not a key"),
        (&too_many, "3:1", "501 × 2 points"),
        ("sweep: {target.model: [a]}\nvariants: {x: {target.model: b}}", "3:9", "every variant sets"),
        ("sweep: {request: [{top_p: 1}]}\nvariants: {x: {request.top_p: 0.5}}", "3:9", "`request.top_p`"),
        (
            "sweep: {source.input_tokens: [8, 9]}\ngates: [{metric: error_rate, at_most: 0, where: {source.input_tokens: 7}}]",
            "4:71",
            "no point has this value",
        ),
        (
            "sweep: {source.input_tokens: [8, 9]}\ngates: [{metric: error_rate, at_most: 0, where: {load.rate: 7}}]",
            "4:50",
            "not a key of `sweep`",
        ),
        (
            "sweep: {source.input_tokens: [8, 9]}\ngates:\n- {metric: error_rate, at_most: 0, where: {source.input_tokens: 8}}\n- {metric: nope, at_most: 1}",
            "6:12",
            "`nope` is not a metric",
        ),
    ] {
        let message = error_message(rest, &[]);
        assert!(message.contains(&format!("spec.yaml:{position}\n")) && message.contains(expected), "{message}");
        assert_eq!(message.matches("-->").count(), 1, "{message}");
    }
}

#[test]
fn an_override_of_a_swept_key_is_refused() {
    for assignment in ["source.input_tokens=3", "source.input_tokens.max=3", "source={kind: random, input_tokens: 3}"] {
        let message = error_message("sweep: {source.input_tokens: [8, 9]}", &[assignment]);
        assert!(message.contains("`--set` and the sweep both change `source.input_tokens`"), "{message}");
    }
}

#[test]
fn a_where_on_a_point_is_refused_without_a_sweep() {
    let text = "gates: [{metric: error_rate, at_most: 0, where: {seed: 7}}]";
    assert!(error_message(text, &["source.input_tokens=3"]).contains("`seed` is not a key of `sweep`"));
}
