//! Puts a run's answer into words: the load that each configuration carried, the best choice, and what is missing.

use super::{
    configuration::Configuration,
    numbers::{NOT_MEASURED, format_number, format_optional},
    order::load_level,
    report_table::ReportTable,
    text_table::Alignment::{Left, Right},
};
use crate::{
    analysis::{BestChoice, Capacity, CaseLoad, Summary, Verdict},
    spec::Pace,
};

/// The headline names at most this many configurations.
const MAX_IN_HEADLINE: usize = 4;
/// Each list of the answer has at most this many sentences, and then says how many more there are.
const MAX_LISTED: usize = 8;
/// The longest excerpt of the error of a point, in characters.
const MAX_ERROR_LENGTH: usize = 600;

/// What a report starts with. Its text is not yet escaped.
pub(super) struct Answer {
    /// The highest load of each configuration, such as `slots=4: 40 requests a second; slots=1: 12.`
    pub headline: Option<String>,
    /// The points and the searches that gave no answer.
    pub problems: Vec<String>,
    /// The capacity of each configuration. It has no rows if there is no headline.
    pub table: ReportTable,
    /// The best configuration for each workload.
    pub best_choices: Vec<String>,
}

impl Answer {
    pub fn new(summary: &Summary) -> Self {
        let asks_for_capacity = asks_for_capacity(summary);
        let capacities = if asks_for_capacity { summary.capacity.as_slice() } else { &[] };
        let choices = if capacities.len() > 1 { summary.best.as_slice() } else { &[] };
        Self {
            headline: (!capacities.is_empty()).then(|| capacity_headline(summary)),
            problems: shorten(problems(summary)),
            table: capacity_table(summary, capacities),
            best_choices: shorten(choices.iter().map(describe_choice).collect()),
        }
    }
}

/// Returns whether the run looks for a load or a configuration. One that only checks a single load does not.
fn asks_for_capacity(summary: &Summary) -> bool {
    let has_several_loads = summary.cases.iter().any(|case| case.name != summary.cases[0].name);
    let has_cost = summary.capacity.iter().any(|capacity| capacity.cost_per_million_output_tokens.is_some());
    has_several_loads || has_cost || !summary.search.is_empty() || !summary.points.is_empty()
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
    match summary.capacity.len() - named.len() {
        0 => {}
        omitted => parts.push(format!("and {omitted} more")),
    }
    parts.join("; ") + "."
}

/// Returns the capacities for the headline: the highest first, or if there are many, the best of each workload.
fn capacities_to_name(summary: &Summary) -> Vec<&Capacity> {
    let is_chosen = |capacity: &&Capacity| {
        capacity.case.is_some() && summary.best.iter().any(|choice| choice.case_key() == capacity.case_key())
    };
    let mut named: Vec<&Capacity> = summary.capacity.iter().filter(is_chosen).collect();
    if named.len() < 2 || summary.capacity.len() <= MAX_IN_HEADLINE {
        let level = |capacity: &Capacity| capacity.load.map_or(0.0, |load| load_level(load.pace));
        let rate = |capacity: &Capacity| capacity.requests_per_s.unwrap_or(0.0);
        named = summary.capacity.iter().collect();
        named.sort_by(|a, b| level(b).total_cmp(&level(a)).then(rate(b).total_cmp(&rate(a))));
    }
    named.truncate(MAX_IN_HEADLINE);
    named
}

fn capacity_table(summary: &Summary, capacities: &[Capacity]) -> ReportTable {
    let columns = [
        ("configuration", Left),
        ("choice", Left),
        ("highest load", Left),
        ("requests/s", Right),
        ("output tok/s", Right),
        ("cost/M tok", Right),
        ("why no higher", Left),
    ];
    let has_costs = capacities.iter().any(|capacity| capacity.cost_per_million_output_tokens.is_some());
    let row = |capacity: &Capacity| {
        let load = LoadText::of_capacity(capacity).map(|load| format!("{} {}", load.amount, load.unit));
        let choice = summary.best.iter().find(|choice| choice.case.is_some() && choice.case_key() == capacity.case_key());
        let choice = choice.filter(|_| capacities.len() > 1).map(|choice| if choice.is_clear { "best" } else { "best?" });
        [
            label_of(capacity).unwrap_or_default(),
            choice.unwrap_or_default().into(),
            load.unwrap_or_else(|| describe_missing_load(capacity).into()),
            format_optional(capacity.requests_per_s),
            format_optional(capacity.output_tokens_per_s),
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

fn describe_choice(choice: &BestChoice) -> String {
    let workload = choice.workload.as_ref().map(|workload| format!(" for {workload}")).unwrap_or_default();
    if choice.case.is_none() {
        return format!("No best choice{workload}: {}.", choice.reason);
    }
    let opening = if choice.is_clear { "Best choice" } else { "Likely best choice" };
    let label = Configuration::new(&choice.variant, &choice.point).label().unwrap_or_default();
    format!("{opening}{workload}: {label}; {}.", choice.reason)
}

/// Returns a sentence for each point that failed, for each search that was not decided, and for the unfinished points.
fn problems(summary: &Summary) -> Vec<String> {
    let mut problems = Vec::new();
    let mut unfinished = Vec::new();
    for point in &summary.points {
        match &point.error {
            Some(error) => {
                let one_line = Vec::from_iter(error.split_whitespace()).join(" ");
                problems.push(format!("The point {} failed: {}", point.point, without_middle(&one_line)));
            }
            None if point.verdict == Verdict::Interrupted => unfinished.push(&point.point),
            None => {}
        }
    }
    for search in summary.search.iter().filter(|search| search.verdict == Verdict::Inconclusive) {
        let label = Configuration::new(&search.variant, &search.point).label();
        let subject = label.map(|label| format!(" of {label}")).unwrap_or_default();
        problems.push(format!("The search{subject} is inconclusive: {}.", search.reason));
    }
    match unfinished.as_slice() {
        [] => {}
        [point] => problems.insert(0, format!("The point {point} did not run to its end.")),
        [first, ..] => problems.insert(0, format!("{} points did not run to their end, such as {first}.", unfinished.len())),
    }
    problems
}

/// Shortens an error. Its start has the cause, and its end has the last lines of a server's log and the fix.
fn without_middle(error: &str) -> String {
    let characters: Vec<char> = error.chars().collect();
    if characters.len() <= MAX_ERROR_LENGTH {
        return error.into();
    }
    let start = String::from_iter(&characters[..MAX_ERROR_LENGTH / 3]);
    let end = String::from_iter(&characters[characters.len() - 2 * MAX_ERROR_LENGTH / 3..]);
    format!("{start} … {end}")
}
