//! Follows the counters of one source from reading to reading, through restarts of its engines.

use std::collections::BTreeMap;

use super::page::{Reading, ValuesBySeries};
use crate::analysis::Counter;

/// If counters fall more often than this, the address probably leads to a different server each time.
const MAX_RESTARTS: u32 = 1;

/// How much a source's counters have grown since its first reading.
#[derive(Default)]
pub(crate) struct CounterGrowth {
    /// The latest value of each series. It is `None` before the first reading.
    latest: Option<BTreeMap<Counter, ValuesBySeries>>,
    growth: BTreeMap<Counter, f64>,
    /// The number of readings in which a counter had fallen.
    pub restarts: u32,
}

impl CounterGrowth {
    /// Adds a reading, and returns the growth of each counter that it has a value for.
    pub fn add(&mut self, reading: &Reading) -> BTreeMap<Counter, f64> {
        let latest = self.latest.get_or_insert_with(|| reading.counters.clone());
        let mut has_restarted = false;
        let mut known = BTreeMap::new();
        for (&counter, series) in &reading.counters {
            let growth = self.growth.entry(counter).or_default();
            for (labels, &value) in series.iter().filter(|(_, value)| !value.is_nan()) {
                // Most servers leave a series out until it first grows.
                let earlier = latest.entry(counter).or_default().insert(labels.clone(), value).unwrap_or(0.0);
                has_restarted |= value < earlier;
                *growth += if value < earlier { value } else { value - earlier };
            }
            if growth.is_finite() && !series.values().any(|value| value.is_nan()) {
                known.insert(counter, *growth);
            }
        }
        self.restarts += u32::from(has_restarted);
        if self.restarts > MAX_RESTARTS { BTreeMap::new() } else { known }
    }
}
