//! Reads the metrics that a target publishes about itself, and puts those of all servers into the same terms.

mod counter_growth;
mod names;
mod page;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use self::{counter_growth::CounterGrowth, source::MetricsSource};
pub(super) use self::{names::kinds_on_page, source::MetricsPage};
