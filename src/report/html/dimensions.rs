//! Lists the keys of a sweep and the variants, by whose values the page's charts filter and arrange the cases.

use serde::Serialize;

use crate::{
    analysis::{Summary, workload_of},
    case_key::Point,
    report::configuration::Configuration,
    text::escape_for_terminal,
};

/// A swept key, or the variant.
#[derive(Serialize)]
pub(super) struct Dimension {
    name: String,
    /// Its values, in the order of the spec.
    values: Vec<String>,
    is_swept: bool,
    /// Whether its values ask for different work, and so are not choices of a deployment.
    is_workload: bool,
}

/// Returns the swept keys, and then the variant if there are variants.
pub(super) fn dimensions(summary: &Summary) -> Vec<Dimension> {
    let mut dimensions = Vec::new();
    if let Some(first) = summary.points.first() {
        let workload = workload_of(Some(&first.point));
        for key in first.point.0.keys() {
            let values = summary.points.iter().filter_map(|point| point.point.0.get(key));
            dimensions.push(Dimension {
                name: escape_for_terminal(first.point.short_key(key)),
                values: distinct(values.map(value_text)),
                is_swept: true,
                is_workload: workload.as_ref().is_some_and(|workload| workload.0.contains_key(key)),
            });
        }
    }
    let values = distinct(summary.cases.iter().filter_map(|case| case.variant.clone()));
    if !values.is_empty() {
        dimensions.push(Dimension { name: "variant".into(), values, is_swept: false, is_workload: false });
    }
    dimensions
}

/// Returns a configuration's value in each of the `dimensions`.
pub(super) fn coordinates(configuration: Configuration) -> Vec<String> {
    let swept_values = configuration.point.into_iter().flat_map(|point| point.0.values());
    swept_values.map(value_text).chain(configuration.variant.map(String::from)).collect()
}

fn value_text(value: &serde_json::Value) -> String {
    escape_for_terminal(&Point::value_text(value))
}

fn distinct(values: impl Iterator<Item = String>) -> Vec<String> {
    let mut distinct = Vec::new();
    for value in values {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
    }
    distinct
}
