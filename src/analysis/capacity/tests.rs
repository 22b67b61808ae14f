//! Tests the best choice among the joined points of a sweep.

use serde_json::{Value, json};

use super::best_choices;
use crate::{
    analysis::{Capacity, CaseSummary, PointSummary, Summary},
    case_key::Point,
};

fn point(values: Value) -> Point {
    serde_json::from_value(values).unwrap()
}

/// Returns a sweep whose points met the SLO at `c1` with these throughputs, and missed it at `c2` with 10% more.
fn sweep(points: &[(Value, f64)]) -> Summary {
    let stored = include_str!("../../../tests/fixtures/format-1/results/summary.json");
    let mut summary: Summary = serde_json::from_str(stored).unwrap();
    let template = summary.cases.swap_remove(0);
    summary.cases.clear();
    for (values, throughput) in points {
        let point = Some(point(values.clone()));
        for (name, factor) in [("c1", 1.0), ("c2", 1.1)] {
            let mut case = CaseSummary { name: name.into(), variant: None, point: point.clone(), ..template.clone() };
            case.repeats.clear();
            case.pooled.metrics.output_tokens_per_s = Some(factor * throughput);
            summary.cases.push(case);
        }
        let case = Some("c1".into());
        let failing_case = Some("c2".into());
        summary.capacity.push(Capacity { point, case, failing_case, limit_found: true, ..Capacity::default() });
    }
    summary
}

#[test]
fn each_workload_has_its_own_best_choice() {
    let at = |tokens: u32, slots: u32| json!({"source.input_tokens": tokens, "vars.slots": slots});
    let choices = best_choices(&sweep(&[(at(8, 1), 100.0), (at(8, 4), 300.0), (at(64, 1), 54.0), (at(64, 4), 50.0)]));
    let chosen = Vec::from_iter(choices.iter().map(|choice| json!([choice.workload, choice.point, choice.is_clear])));
    assert_eq!(chosen[0], json!([{"source.input_tokens": 8}, at(8, 4), true]));
    assert_eq!(chosen[1], json!([{"source.input_tokens": 64}, at(64, 1), false]));
    assert!(choices[1].reason.contains("may do better at a load between c1 and c2"), "{choices:?}");
}

#[test]
fn points_that_differ_only_in_their_workload_are_no_alternatives() {
    let choices = best_choices(&sweep(&[(json!({"slo.ttft_ms": 100}), 10.0), (json!({"slo.ttft_ms": 900}), 90.0)]));
    assert!(matches!(&choices[..], [choice] if choice.case.is_none() && choice.reason.contains("`slo.ttft_ms`")));
}

#[test]
fn a_point_that_was_not_measured_keeps_the_choice_from_being_clear() {
    let mut summary = sweep(&[(json!({"vars.slots": 1}), 10.0), (json!({"vars.slots": 2}), 90.0)]);
    let failed = point(json!({"vars.slots": 4}));
    summary.points.push(PointSummary::unmeasured(failed, Some("no".into())));
    let choice = &best_choices(&summary)[0];
    assert!(!choice.is_clear && choice.reason.contains("the limit of `slots=4` is not known"), "{choice:?}");
}

#[test]
fn repeats_decide_whether_a_difference_is_noise() {
    let mut summary = sweep(&[(json!({"vars.slots": 1}), 100.0), (json!({"vars.slots": 2}), 130.0)]);
    for (spread, is_clear) in [(0.01, true), (0.2, false)] {
        for case in &mut summary.cases {
            case.repeats = vec![case.pooled.clone(); 3];
            for (repeat, factor) in case.repeats.iter_mut().zip([1.0 - spread, 1.0, 1.0 + spread]) {
                repeat.metrics.output_tokens_per_s = repeat.metrics.output_tokens_per_s.map(|rate| factor * rate);
            }
        }
        assert_eq!(best_choices(&summary)[0].is_clear, is_clear);
    }
}

#[test]
fn a_point_that_failed_after_a_good_load_is_never_chosen() {
    let mut summary = sweep(&[(json!({"vars.slots": 1}), 10.0), (json!({"vars.slots": 2}), 90.0)]);
    summary.points.push(PointSummary::unmeasured(point(json!({"vars.slots": 2})), Some("the server ended".into())));
    let choice = &best_choices(&summary)[0];
    assert_eq!(json!([choice.point, choice.is_clear]), json!([{"vars.slots": 1}, false]));
}

#[test]
fn a_swept_request_is_another_workload_only_if_it_changes_the_work() {
    let is_chosen_against_default = |request: Value| {
        let summary = sweep(&[(json!({"request": {}}), 10.0), (json!({"request": request}), 90.0)]);
        best_choices(&summary)[0].case.is_some()
    };
    assert!(is_chosen_against_default(json!({"temperature": 1})));
    assert!(!is_chosen_against_default(json!({"ignore_eos": false})));
}
