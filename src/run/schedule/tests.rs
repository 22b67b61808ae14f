//! Tests of the schedules, which need no target.

use super::{
    NextStep, RunSchedule, adaptive_repeats::AdaptiveRepeatsSchedule, by_variant::ByVariantSchedule,
    list::ListSchedule, search::SearchSchedule,
};
use crate::{
    analysis::{CaseLoad, StatsOptions, Trial, Verdict},
    run::case_progress::CaseProgress,
    spec::{Arrival, Pace, RepeatRange, Search},
};

/// The highest rate that each of the two variants, `a` and `b`, can serve.
const CAPACITIES: [f64; 2] = [3.0, 20.0];

/// The gates of this case always ask for another repeat.
const NEVER_DECIDED: &str = "c4/b";

/// Follows a schedule to its end, and returns the cases and the label of each repeat in the order of running.
fn follow(schedule: &dyn RunSchedule, repeats: u32) -> (Vec<CaseProgress>, Vec<String>) {
    let mut cases: Vec<CaseProgress> = Vec::new();
    let mut order = Vec::new();
    loop {
        match schedule.next_step(&cases) {
            NextStep::AddCases(new_cases) => {
                for new in new_cases {
                    let pace = new.pace;
                    let load = CaseLoad {
                        pace,
                        requests: None,
                        duration_s: None,
                        warmup: 0,
                        repeats,
                        stream: true,
                        grammar: false,
                        counts_sessions: false,
                        repeat_range: Some(RepeatRange { min: repeats, max: repeats + 2 }),
                    };
                    let name = Some(["a", "b"][new.variant_index].into());
                    cases.push(CaseProgress::new(
                        new.load_index,
                        new.variant_index,
                        name,
                        load,
                        StatsOptions::default(),
                    ));
                }
            }
            NextStep::RunRepeat { case_index } => {
                let case = &mut cases[case_index];
                order.push(case.key().to_string());
                case.completed_repeats += 1;
                case.needs_more_repeats = case.key().to_string() == NEVER_DECIDED;
                if let Pace::Open { rate, .. } = case.load.pace {
                    let verdict = if rate <= CAPACITIES[case.variant_index] { Verdict::Pass } else { Verdict::Fail };
                    case.trial = Some(Trial { level: rate, verdict, is_server_lost: false });
                }
            }
            NextStep::AddRepeat { case_indices } => {
                case_indices.into_iter().for_each(|index| cases[index].load.repeats += 1);
            }
            NextStep::Finish => return (cases, order),
        }
    }
}

fn search_with_steps(steps: usize) -> SearchSchedule {
    let search = Search { max_steps: serde_json::from_value(steps.into()).unwrap(), ..Search::default() };
    let pace = Pace::Open { rate: 1.0, arrival: Arrival::Poisson, max_concurrency: None };
    SearchSchedule { search, step_paces: vec![pace; steps], variant_count: 2 }
}

#[test]
fn a_list_runs_each_repeat_of_every_case_and_reverses_the_variants_in_every_other_repeat() {
    let paces = vec![Pace::Closed { concurrency: 1 }, Pace::Closed { concurrency: 4 }];
    let (_, order) = follow(&ListSchedule { paces, variant_count: 2 }, 3);
    let forwards = ["c1/a", "c1/b", "c4/a", "c4/b"];
    let backwards = ["c1/b", "c1/a", "c4/b", "c4/a"];
    assert_eq!(order, [forwards, backwards, forwards].concat());
}

#[test]
fn only_the_load_of_an_undecided_case_gets_more_repeats_with_all_its_variants_up_to_the_maximum() {
    let paces = vec![Pace::Closed { concurrency: 1 }, Pace::Closed { concurrency: 4 }];
    let (_, order) = follow(&AdaptiveRepeatsSchedule { inner: Box::new(ListSchedule { paces, variant_count: 2 }) }, 2);
    assert_eq!(order[8..], ["c4/a", "c4/b", "c4/b", "c4/a"]);
}

#[test]
fn a_search_finds_the_limit_of_each_variant() {
    let schedule = search_with_steps(20);
    let (cases, _) = follow(&schedule, 1);
    for (variant_index, capacity) in CAPACITIES.into_iter().enumerate() {
        let trials = cases.iter().filter(|case| case.variant_index == variant_index).filter_map(|case| case.trial);
        let best = trials.filter(|trial| trial.verdict == Verdict::Pass).map(|trial| trial.level).fold(0.0, f64::max);
        assert!(best <= capacity && best * (1.0 + schedule.search.resolution.fraction()) >= capacity, "{best}");
    }
    assert!(cases.len() < 2 * 20, "the search ends before its last step once it has found both limits");
}

#[test]
fn a_search_completes_the_repeats_of_a_step_before_the_next_and_stops_at_its_last_step() {
    let (_, order) = follow(&search_with_steps(2), 2);
    assert_eq!(order, ["r1/a", "r1/b", "r1/b", "r1/a", "r2/a", "r2/b", "r2/b", "r2/a"]);
}

#[test]
fn variants_with_servers_of_their_own_change_over_seldom() {
    let paces = vec![Pace::Closed { concurrency: 1 }, Pace::Closed { concurrency: 4 }];
    let list = ByVariantSchedule { inner: Box::new(ListSchedule { paces, variant_count: 2 }), variant_count: 2 };
    assert_eq!(follow(&list, 2).1, ["c1/a", "c4/a", "c1/b", "c4/b", "c1/b", "c4/b", "c1/a", "c4/a"]);

    let search = ByVariantSchedule { inner: Box::new(search_with_steps(20)), variant_count: 2 };
    let (_, mut expected) = follow(&search_with_steps(20), 2);
    expected.sort_by_key(|label| label.ends_with("/b"));
    assert_eq!(follow(&search, 2).1, expected);
}
