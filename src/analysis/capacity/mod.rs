//! Works out how much load each variant carried within the SLO and the gates, and which of them is the best choice.

mod best_choice;
mod highest_load;
mod ramp;
mod saturation;
mod slo_share;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    best_choice::{best_choices, workload_of},
    saturation::explain_saturation,
};
pub(super) use self::{
    highest_load::{highest_loads, search_warning},
    ramp::{ramp_figures, ramp_warning},
    saturation::{gates_on_skipped_loads, saturation_warning},
    slo_share::slo_checks,
};
