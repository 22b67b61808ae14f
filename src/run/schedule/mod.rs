//! Decides the order of a run's cases and repeats. Each way of doing so implements [`RunSchedule`] in its own file.

mod by_variant;
mod interface;
mod list;
mod search;
#[cfg(test)]
mod tests;

pub(super) use self::interface::{NewCase, NextStep, RunSchedule};
use self::{by_variant::ByVariantSchedule, list::ListSchedule, search::SearchSchedule};
use crate::spec::Spec;

/// Returns the schedule that the spec's `load` asks for, in an order that suits its variants.
pub(super) fn for_spec(spec: &Spec) -> Box<dyn RunSchedule> {
    let inner = for_load(spec);
    if spec.has_rival_launches() {
        Box::new(ByVariantSchedule { inner, variant_count: spec.variants.len() })
    } else {
        inner
    }
}

fn for_load(spec: &Spec) -> Box<dyn RunSchedule> {
    let load = &spec.settings().load;
    let paces = load.cases().iter().map(|case| case.pace).collect();
    let variant_count = spec.variants.len();
    match &load.search {
        Some(search) => Box::new(SearchSchedule { search: search.clone(), step_paces: paces, variant_count }),
        None => Box::new(ListSchedule { paces, variant_count }),
    }
}
