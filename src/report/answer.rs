//! Puts a run's answer into words: the load that each configuration carried, the best choice, and what is missing.

use super::{
    configuration::Configuration,
    numbers::{NOT_MEASURED, format_number, format_optional},
    order::load_level,
    problems::problems,
    report_table::ReportTable,
    text_table::Alignment::{Left, Right},
};
use crate::{
    analysis::{BestChoice, Capacity, CaseLoad, CaseSummary, Summary},
    spec::Pace,
};

/// The headline names at most this many configurations.
const MAX_IN_HEADLINE: usize = 4;
/// Each list of the answer has at most this many sentences, and then says how many more there are.
const MAX_LISTED: usize = 8;

/// What a report starts with. Its text is not yet escaped.
pub(super) struct Answer {
    /// The highest load of each configuration, such as `slots=4: 40 requests a second; slots=1: 12.`
    pub headline: Option<String>,
    /// The points and the searches that gave no answer.
    pub problems: Vec<String>,
    /// The capacity of each configuration. It has no rows in a run that does not look for one.
    pub table: ReportTable,
    /// The best configuration for each workload.
    pub best_choices: Vec<String>,
}

impl Answer {
    pub fn new(summary: &Summary) -> Self {
        let capacities = if has_capacity_answer(summary) { summary.capacity.as_slice() } else { &[] };
        let choices = if capacities.len() > 1 { summary.best.as_slice() } else { &[] };
        Self {
            headline: if capacities.is_empty() { ramp_headline(summary) } else { Some(capacity_headline(summary)) },
            problems: shorten(problems(summary)),
            table: capacity_table(summary, capacities),
            best_choices: shorten(choices.iter().map(|choice| describe_choice(summary, choice)).collect()),
        }
    }
}

/// Returns whether the run has capacities, and looked for them. One that only checks a single load did not.
pub(super) fn has_capacity_answer(summary: &Summary) -> bool {
    let has_several_loads = summary.cases.iter().any(|case| case.name != summary.cases[0].name);
    let has_cost = summary.capacity.iter().any(|capacity| capacity.cost_per_million_output_tokens.is_some());
    let is_open_question = has_several_loads || has_cost || !summary.search.is_empty() || !summary.points.is_empty();
    is_open_question && !summary.capacity.is_empty()
}

fn shorten(mut sentences: Vec<String>) -> Vec<String> {
    if sentences.len() > MAX_LISTED + 1 {
        let omitted = sentences.split_off(MAX_LISTED).len();
        sentences.push(format!("summary.json has {omitted} more."));
    }
    sentences
}

/// A load in words, in two parts, so that a list of loads can name their unit once.
struct LoadText {
    amount: String,
    unit: String,
}

impl LoadText {
    fn new(load: &CaseLoad) -> Self {
        let level = load_level(load.pace);
        let counted = if level == 1.0 { load.unit().trim_end_matches('s') } else { load.unit() };
        let unit = match load.pace {
            Pace::Closed { .. } => format!("concurrent {counted}"),
            Pace::Open { .. } | Pace::Ramp { .. } => format!("{counted} a second"),
            Pace::Trace { .. } => "times the trace's speed".into(),
        };
        Self { amount: level.to_string(), unit }
    }

    /// Returns the load of a capacity, which is only a lower bound if no limit was found.
    fn of_capacity(capacity: &Capacity) -> Option<Self> {
        let mut text = Self::new(capacity.load.as_ref()?);
        if !capacity.limit_found {
            text.amount.insert_str(0, "at least ");
        }
        Some(text)
    }
}

/// Returns what stands in for the load of a configuration that has no capacity.
fn describe_missing_load(capacity: &Capacity) -> &'static str {
    if capacity.failing_case.is_some() { "no load passed" } else { "not decided" }
}

fn label_of(capacity: &Capacity) -> Option<String> {
    Configuration::new(&capacity.variant, &capacity.point).label()
}

fn capacity_headline(summary: &Summary) -> String {
    let named = capacities_to_name(summary);
    let mut parts = Vec::new();
    let mut previous_unit = String::new();
    for capacity in &named {
        let load = match LoadText::of_capacity(capacity) {
            Some(LoadText { amount, unit }) if unit == previous_unit => amount,
            Some(LoadText { amount, unit }) => {
                previous_unit = unit;
                format!("{amount} {previous_unit}")
            }
            None => describe_missing_load(capacity).into(),
        };
        parts.push(format!("{}: {load}", label_of(capacity).unwrap_or_else(|| "Capacity".into())));
    }
    join_headline(parts, summary.capacity.len())
}

/// Says where the ramp of each configuration broke the SLO, if the run has a ramp and an SLO.
fn ramp_headline(summary: &Summary) -> Option<String> {
    let describe = |case: &CaseSummary| {
        let label = Configuration::of_case(case.key()).label().unwrap_or_else(|| "Ramp".into());
        let ramp = case.ramp.as_ref()?;
        Some(match ramp.parts.iter().find(|part| Some(part.from_rate) == ramp.slo_broke_at_rate) {
            Some(part) => format!(
                "{label}: the SLO first broke between {} and {} {} a second",
                format_number(part.from_rate),
                format_number(part.to_rate),
                case.load.unit()
            ),
            None => format!("{label}: the SLO was not seen to break"),
        })
    };
    let parts: Vec<String> = summary.cases.iter().filter_map(describe).collect();
    let total = parts.len();
    (total > 0).then(|| join_headline(parts, total))
}

/// Joins the first parts of a headline, and counts those of `total` that it leaves out.
fn join_headline(mut parts: Vec<String>, total: usize) -> String {
    parts.truncate(MAX_IN_HEADLINE);
    if total > parts.len() {
        parts.push(format!("and {} more", total - parts.len()));
    }
    parts.join("; ") + "."
}

/// Returns the capacities for the headline: the highest first, or if there are many, the best of each workload.
fn capacities_to_name(summary: &Summary) -> Vec<&Capacity> {
    let is_chosen = |capacity: &&Capacity| summary.best.iter().any(|choice| is_chosen_by(choice, capacity));
    let mut named: Vec<&Capacity> = summary.capacity.iter().filter(is_chosen).collect();
    if named.len() < 2 || summary.capacity.len() <= MAX_IN_HEADLINE {
        let level = |capacity: &Capacity| capacity.load.map_or(0.0, |load| load_level(load.pace));
        let rate = |capacity: &Capacity| capacity.requests_per_s.unwrap_or(0.0);
        named = summary.capacity.iter().collect();
        named.sort_by(|a, b| level(b).total_cmp(&level(a)).then(rate(b).total_cmp(&rate(a))));
    }
    named
}

fn capacity_table(summary: &Summary, capacities: &[Capacity]) -> ReportTable {
    let columns = [
        ("configuration", Left),
        ("choice", Left),
        ("highest load", Left),
        ("requests/s", Right),
        ("output tok/s", Right),
        ("per device", Right),
        ("per user", Right),
        ("cost/M output tok", Right),
        ("why no higher", Left),
    ];
    let has_costs = capacities.iter().any(|capacity| capacity.cost_per_million_output_tokens.is_some());
    let metrics_of =
        |capacity: &Capacity| Some(&summary.cases[summary.position_of(capacity.case_key()?)?].pooled.metrics);
    let per_device = |capacity: &Capacity| metrics_of(capacity)?.output_tokens_per_s_per_device;
    let has_several_devices = capacities
        .iter()
        .any(|capacity| per_device(capacity).is_some_and(|rate| Some(rate) < capacity.output_tokens_per_s));
    let row = |capacity: &Capacity| {
        let per_user = metrics_of(capacity).and_then(|metrics| metrics.output_tokens_per_s_per_user);
        let load = LoadText::of_capacity(capacity).map(|load| format!("{} {}", load.amount, load.unit));
        let choice = summary.best.iter().find(|choice| is_chosen_by(choice, capacity));
        let choice =
            choice.filter(|_| capacities.len() > 1).map(|choice| if choice.is_clear { "best" } else { "best?" });
        [
            label_of(capacity).unwrap_or_default(),
            choice.unwrap_or_default().into(),
            load.unwrap_or_else(|| describe_missing_load(capacity).into()),
            format_optional(capacity.requests_per_s),
            format_optional(capacity.output_tokens_per_s),
            per_device(capacity).filter(|_| has_several_devices).map(format_number).unwrap_or_default(),
            per_user.map(|speeds| format_number(speeds.p50)).unwrap_or_default(),
            match capacity.cost_per_million_output_tokens {
                Some(cost) => format_number(cost),
                None if has_costs => NOT_MEASURED.into(),
                None => String::new(),
            },
            capacity.reason.clone(),
        ]
    };
    ReportTable::new("capacity", columns, capacities.iter().map(row))
}

fn describe_choice(summary: &Summary, choice: &BestChoice) -> String {
    let workload = choice.workload.as_ref().map(|workload| format!(" for {workload}")).unwrap_or_default();
    let chosen = summary.capacity.iter().find(|capacity| is_chosen_by(choice, capacity));
    let Some(capacity) = chosen else {
        return format!("No best choice{workload}: {}.", choice.reason);
    };

    // The sentence has named the workload already.
    let mut point = choice.point.clone();
    if let (Some(point), Some(workload)) = (&mut point, &choice.workload) {
        point.0.retain(|key, _| !workload.0.contains_key(key));
    }
    let point = point.filter(|point| !point.0.is_empty());
    let label = Configuration::new(&choice.variant, &point).label().unwrap_or_default();

    let opening = if choice.is_clear { "Best choice" } else { "Likely best choice" };
    let load = capacity.load.as_ref().map(LoadText::new).map(|load| format!(", at {} {}", load.amount, load.unit));
    let cost = capacity.cost_per_million_output_tokens.map(format_number);
    let cost = cost.map(|cost| format!(" and a cost of {cost} per million output tokens"));
    format!("{opening}{workload}: {label}{}{}; {}.", load.unwrap_or_default(), cost.unwrap_or_default(), choice.reason)
}

fn is_chosen_by(choice: &BestChoice, capacity: &Capacity) -> bool {
    choice.case.is_some() && choice.case_key() == capacity.case_key()
}
