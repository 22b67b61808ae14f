//! Works out how the arrival rate of a trace changes over the time of a case, for the dry run.

use std::time::Duration;

use serde::Serialize;

/// A case is cut into at most this many intervals.
const MAX_INTERVALS: f64 = 12.0;
/// The lengths that an interval may have, in seconds. A longer one is a whole number of days.
const INTERVALS_S: [f64; 19] = [
    0.01, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0, 7200.0,
    21_600.0,
];
const DAY_S: f64 = 86_400.0;

/// When the entries of a case start. A session counts once, as its later turns depend on the server.
#[derive(Serialize)]
pub(super) struct ArrivalRate {
    pub count: usize,
    /// The time from the first arrival to the last.
    pub span_s: f64,
    /// The most arrivals within any one second.
    pub busiest_second: usize,
    pub interval_s: f64,
    pub intervals: Vec<ArrivalInterval>,
}

#[derive(Serialize)]
pub(super) struct ArrivalInterval {
    pub start_s: f64,
    pub count: usize,
    pub per_s: f64,
}

impl ArrivalRate {
    /// Counts arrivals, given their times from the start of the case in ascending order. There must be one.
    pub fn new(offsets: &[Duration]) -> Option<Self> {
        let span_s = offsets.last()?.as_secs_f64();
        let fits = |interval_s: &f64| span_s / interval_s <= MAX_INTERVALS;
        let whole_days_s = (span_s / MAX_INTERVALS / DAY_S).ceil() * DAY_S;
        let interval_s = INTERVALS_S.into_iter().find(fits).unwrap_or(whole_days_s);

        // The last interval also takes what would be a short remainder, whose few arrivals would give a wild rate.
        let interval_count = ((span_s / interval_s).round() as usize).max(1);
        let mut counts = vec![0; interval_count];
        // In floating point, an arrival on the edge of an interval could fall into the one before.
        let interval_ms = (interval_s * 1e3).round() as u128;
        for offset in offsets {
            counts[((offset.as_millis() / interval_ms) as usize).min(interval_count - 1)] += 1;
        }
        // The last arrival accounts for one gap too, or an even rate would rise at the end.
        let end_s = span_s + span_s / (offsets.len() - 1).max(1) as f64;
        let interval = |(index, count): (usize, usize)| {
            let start_s = (index as u128 * interval_ms) as f64 / 1e3;
            let is_last = index + 1 == interval_count;
            let length_s = if is_last { (end_s - start_s).max(interval_s / 2.0) } else { interval_s };
            ArrivalInterval { start_s, count, per_s: count as f64 / length_s }
        };
        let intervals = counts.into_iter().enumerate().map(interval).collect();
        Some(Self { count: offsets.len(), span_s, busiest_second: busiest_second(offsets), interval_s, intervals })
    }
}

fn busiest_second(offsets: &[Duration]) -> usize {
    let within_second_of =
        |first: usize| offsets[first..].partition_point(|&offset| offset - offsets[first] < Duration::from_secs(1));
    (0..offsets.len()).map(within_second_of).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_shows_in_its_interval_and_in_the_busiest_second() {
        let mut offsets: Vec<Duration> = (0..=100).map(Duration::from_secs).collect();
        offsets.extend([Duration::from_millis(35_500); 20]);
        offsets.sort();
        let rate = ArrivalRate::new(&offsets).unwrap();
        assert_eq!((rate.count, rate.span_s, rate.interval_s, rate.busiest_second), (121, 100.0, 10.0, 21));
        let rates: Vec<f64> = rate.intervals.iter().map(|interval| interval.per_s).collect();
        assert_eq!(rates[..9], [1.0, 1.0, 1.0, 3.0, 1.0, 1.0, 1.0, 1.0, 1.0]);
    }

    #[test]
    fn even_arrivals_have_the_same_rate_in_every_interval() {
        let offsets: Vec<Duration> = (0..=60).map(|index| Duration::from_secs(10 * index)).collect();
        let rate = ArrivalRate::new(&offsets).unwrap();
        assert!(rate.intervals.iter().all(|interval| interval.per_s == 0.1));
    }

    #[test]
    fn any_span_has_a_few_intervals_that_hold_every_arrival() {
        for span_ms in [0, 1, 999, 61_000, 40 * 86_400_000] {
            let rate = ArrivalRate::new(&[Duration::ZERO, Duration::from_millis(span_ms)]).unwrap();
            assert!(rate.intervals.len() <= 12 && rate.intervals.iter().all(|interval| interval.per_s.is_finite()));
            assert_eq!(rate.intervals.iter().map(|interval| interval.count).sum::<usize>(), 2);
        }
    }
}
