//! Decides the order of a run's cases and repeats. Each way of doing so implements [`RunSchedule`] in its own file.

mod adaptive_repeats;
mod by_variant;
mod interface;
mod list;
mod search;
#[cfg(test)]
mod tests;
mod until_saturated;

pub(super) use self::interface::{NewCase, NextStep, RunSchedule};
use self::{
    adaptive_repeats::AdaptiveRepeatsSchedule, by_variant::ByVariantSchedule, list::ListSchedule,
    search::SearchSchedule, until_saturated::UntilSaturatedSchedule,
};
use crate::spec::Spec;

/// Returns the schedule that the spec's `load` asks for, in an order that suits its variants.
pub(super) fn for_spec(spec: &Spec) -> Box<dyn RunSchedule> {
    let mut schedule = for_load(spec);
    if spec.has_rival_launches() {
        schedule = Box::new(ByVariantSchedule { inner: schedule, variant_count: spec.variants.len() });
    }
    if spec.settings().load.repeat_range().is_some() {
        schedule = Box::new(AdaptiveRepeatsSchedule { inner: schedule });
    }
    schedule
}

fn for_load(spec: &Spec) -> Box<dyn RunSchedule> {
    let load = &spec.settings().load;
    let paces = load.cases().iter().map(|case| case.pace).collect();
    let variant_count = spec.variants.len();
    match &load.search {
        Some(search) => Box::new(SearchSchedule { search: search.clone(), step_paces: paces, variant_count }),
        None if load.stop_when_saturated => Box::new(UntilSaturatedSchedule { paces, variant_count }),
        None => Box::new(ListSchedule { paces, variant_count }),
    }
}
