//! Finds the steps and creeps of one series that are worth reporting, and the level that it had at each run.

use std::ops::Range;

use statrs::distribution::{Binomial, DiscreteCDF};

use super::{
    creep::{Slope, StepsAndCreeps, separate_creeps},
    format::ChangeKind,
    values::Sample,
};
use crate::{
    analysis::change_points::{average, find_steps_with_bound, levels_between, pull_in_odd_values},
    metric::{Metric, Scalar, Tag},
};

/// A speed that moves by less than this share has not changed, however steady the runs are.
const MIN_SPEED_CHANGE: f64 = 0.01;

/// A move from one level to another.
pub(super) struct Shift {
    pub kind: ChangeKind,
    /// The index of the last sample at the old level.
    pub from: usize,
    /// The index of the first sample at the new level.
    pub to: usize,
}

/// The course of a series without its noise.
pub(super) struct Course {
    /// The level at each sample.
    pub levels: Vec<f64>,
    pub shifts: Vec<Shift>,
}

/// Returns the course of a series. At most the share `false_alarms` of flat series get a shift.
pub(super) fn find_course(metric: Metric, samples: &[Sample], false_alarms: f64) -> Course {
    // Noise and changes are in proportion to the level, which logarithms allow for. A zero has none.
    let uses_logarithms = samples.iter().all(|sample| sample.value > 0.0);
    let scale = |sample: &Sample| if uses_logarithms { sample.value.ln() } else { sample.value };
    let unscale = |value: f64| if uses_logarithms { value.exp() } else { value.max(0.0) };
    let values = Vec::from_iter(samples.iter().map(scale));

    let mut steps = find_steps_with_bound(&values, false_alarms);
    let is_minor = |pair: &[Range<usize>]| {
        is_minor_step(metric, &samples[pair[0].clone()], &samples[pair[1].clone()], false_alarms / samples.len() as f64)
    };
    while let Some(index) = levels_between(0..values.len(), &steps).windows(2).position(is_minor) {
        steps.remove(index);
    }

    // One failure among runs that have none is no odd value, and belongs in their level.
    let values = if uses_logarithms { pull_in_odd_values(&values) } else { values };
    let found = separate_creeps(&values, 0..values.len(), &steps);
    let steps = found.steps.iter().map(|&step| Shift { kind: ChangeKind::Step, from: step - 1, to: step });
    let creeps = found.creeps.iter().map(|slope| Shift { kind: ChangeKind::Creep, from: slope.from, to: slope.to });
    Course {
        levels: fit_levels(&values, &found).into_iter().map(unscale).collect(),
        shifts: steps.chain(creeps).collect(),
    }
}

/// Returns whether a step is too small to matter, or rests on so few requests that it has more than `max_chance`.
fn is_minor_step(metric: Metric, before: &[Sample], after: &[Sample], max_chance: f64) -> bool {
    if metric.has_tag(Tag::Failures) {
        return chance_of_split(before, after, |share| share) > max_chance;
    }
    if metric == Metric::Scalar(Scalar::GoodRatio) {
        return chance_of_split(before, after, |share| 1.0 - share) > max_chance;
    }
    let level = |samples: &[Sample]| average(&Vec::from_iter(samples.iter().map(|sample| sample.value)));
    metric.has_tag(Tag::Speed) && (level(after) / level(before) - 1.0).abs() < MIN_SPEED_CHANGE
}

/// Returns the chance that bad requests fall so unevenly on two levels if they are as likely in both.
///
/// Most runs have none, so the values alone would make one bad request in each of two runs look like a clear step.
fn chance_of_split(before: &[Sample], after: &[Sample], bad_share: fn(f64) -> f64) -> f64 {
    let count_all = |samples: &[Sample]| samples.iter().map(|sample| sample.requests as f64).sum::<f64>();
    let count_bad = |samples: &[Sample]| {
        samples.iter().map(|sample| bad_share(sample.value) * sample.requests as f64).sum::<f64>().round() as u64
    };
    let bad_after = count_bad(after);
    let share_after = count_all(after) / (count_all(before) + count_all(after));
    let Ok(binomial) = Binomial::new(share_after, count_bad(before).saturating_add(bad_after)) else { return 1.0 };
    let at_least = bad_after.checked_sub(1).map_or(1.0, |fewer| binomial.sf(fewer));
    binomial.cdf(bad_after).min(at_least)
}

/// Returns the level at each value. Between two steps it is the mean, unless a creep lies there.
fn fit_levels(values: &[f64], found: &StepsAndCreeps) -> Vec<f64> {
    let mut levels = Vec::new();
    for range in levels_between(0..values.len(), &found.steps) {
        let creeps = Vec::from_iter(found.creeps.iter().filter(|slope| range.contains(&slope.from)));
        let mean = average(&values[range.clone()]);
        for index in range {
            let nearest = creeps.iter().rfind(|slope| slope.from <= index).or(creeps.first());
            levels.push(nearest.map_or(mean, |slope| level_on(slope, index)));
        }
    }
    levels
}

fn level_on(slope: &Slope, index: usize) -> f64 {
    let progress = (index.clamp(slope.from, slope.to) - slope.from) as f64 / (slope.to - slope.from) as f64;
    slope.before + progress * (slope.after - slope.before)
}
