//! Finds a trace's long pauses from its times in any order, and moves each time forward by what is cut before it.
//!
//! All times are in microseconds. Memory grows with the number of long pauses, and not with the number of rows.

use std::collections::BTreeMap;

/// Collects times into busy periods, within which no pause is too long.
pub(super) struct PauseFinder {
    max_gap: i64,
    /// The last time of each busy period, by its first.
    periods: BTreeMap<i64, i64>,
}

/// A trace's busy periods in order.
pub(super) struct CappedPauses {
    max_gap: i64,
    periods: Vec<BusyPeriod>,
}

struct BusyPeriod {
    first: i64,
    last: i64,
    /// The sum of what is cut from the pauses before it.
    cut_before: i64,
}

impl PauseFinder {
    pub fn new(max_gap: i64) -> Self {
        Self { max_gap, periods: BTreeMap::new() }
    }

    pub fn add(&mut self, time: i64) {
        let mut first = time;
        let mut last = time;
        while let Some((&near_first, &near_last)) = self.periods.range(..=time + self.max_gap).next_back()
            && near_last + self.max_gap >= time
        {
            self.periods.remove(&near_first);
            first = first.min(near_first);
            last = last.max(near_last);
        }
        self.periods.insert(first, last);
    }

    pub fn finish(self) -> CappedPauses {
        let mut periods: Vec<BusyPeriod> = Vec::new();
        for (first, last) in self.periods {
            let cut_before = periods.last().map_or(0, |before| before.cut_before + first - before.last - self.max_gap);
            periods.push(BusyPeriod { first, last, cut_before });
        }
        CappedPauses { max_gap: self.max_gap, periods }
    }
}

impl CappedPauses {
    /// Returns a time as it is played. A time in the part of a pause that is cut moves to that pause's end.
    pub fn played_time(&self, time: i64) -> i64 {
        let started_count = self.periods.partition_point(|period| period.first <= time);
        match self.periods[..started_count].last() {
            Some(period) => time.min(period.last + self.max_gap) - period.cut_before,
            None => time,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_gap_is_capped_whatever_the_order(mut times in prop::collection::vec(0i64..200, 2..30), max_gap in 1i64..30) {
            let mut finder = PauseFinder::new(max_gap);
            times.iter().for_each(|&time| finder.add(time));
            let pauses = finder.finish();

            times.sort_unstable();
            for pair in times.windows(2) {
                let played_gap = pauses.played_time(pair[1]) - pauses.played_time(pair[0]);
                prop_assert_eq!(played_gap, max_gap.min(pair[1] - pair[0]));
            }
        }
    }
}
