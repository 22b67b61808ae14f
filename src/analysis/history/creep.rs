//! Tells a slow creep from steps. A search for steps sees a creep as stairs, which a straight slope fits better.

use std::ops::Range;

use crate::analysis::change_points::{average, levels_between};

/// A creep takes at least this many moves from one run to the next.
const MIN_MOVES: usize = 5;
/// Each end of a slope is tried in at most this many places.
const MAX_TRIED_ENDS: usize = 64;
/// A slope replaces one step if twice the logarithm of their likelihood ratio is above this.
const MIN_ADVANTAGE: f64 = 4.0;
/// Each further step counts this much against the stairs, since it was chosen to fit the values too.
const STEP_PENALTY: f64 = 8.0;
/// Among slopes that fit, each further step counts this much more, so that a creep leaves no false step at its end.
const LENGTH_PREFERENCE: f64 = 8.0;

/// A straight line from one level to another.
#[derive(Clone, Copy)]
pub(super) struct Slope {
    /// The index of the last value at the old level.
    pub from: usize,
    /// The index of the first value at the new level.
    pub to: usize,
    pub before: f64,
    pub after: f64,
}

/// A slope that explains some consecutive steps.
struct Candidate {
    slope: Slope,
    /// The positions of those steps in their list.
    replaced: Range<usize>,
    score: f64,
}

/// The steps and the creeps of a series, each in order.
#[derive(Default)]
pub(super) struct StepsAndCreeps {
    pub steps: Vec<usize>,
    pub creeps: Vec<Slope>,
}

/// Replaces those of the `steps` in a range of values that a creep explains better.
pub(super) fn separate_creeps(values: &[f64], range: Range<usize>, steps: &[usize]) -> StepsAndCreeps {
    let Some(Candidate { slope, replaced, .. }) = best_candidate(values, range.clone(), steps) else {
        return StepsAndCreeps { steps: steps.to_vec(), creeps: Vec::new() };
    };
    let mut found = separate_creeps(values, range.start..slope.from + 1, &steps[..replaced.start]);
    let later = separate_creeps(values, slope.to..range.end, &steps[replaced.end..]);
    found.steps.extend(later.steps);
    found.creeps.push(slope);
    found.creeps.extend(later.creeps);
    found
}

/// Tries a slope in place of each sequence of steps in one direction.
fn best_candidate(values: &[f64], range: Range<usize>, steps: &[usize]) -> Option<Candidate> {
    let levels = levels_between(range, steps);
    let means = Vec::from_iter(levels.iter().map(|level| average(&values[level.clone()])));
    let errors = Vec::from_iter(levels.iter().map(|level| squared_error(&values[level.clone()])));
    let rises = |step: usize| means[step + 1] > means[step];

    let mut best: Option<Candidate> = None;
    for first in 0..steps.len() {
        for last in (first..steps.len()).take_while(|&last| rises(last) == rises(first)) {
            let span = levels[first].start..levels[last + 1].end;
            let Some(fit) = fit_slope(values, span.clone()) else { continue };
            let stairs_error: f64 = errors[first..=last + 1].iter().sum();
            let further_steps = (last - first) as f64;
            let advantage = span.len() as f64 * (stairs_error / fit.error).ln() + STEP_PENALTY * further_steps;
            let score = advantage + LENGTH_PREFERENCE * further_steps;
            if advantage > MIN_ADVANTAGE && best.as_ref().is_none_or(|best| score > best.score) {
                best = Some(Candidate { slope: fit.slope, replaced: first..last + 1, score });
            }
        }
    }
    best
}

struct SlopeFit {
    slope: Slope,
    /// The sum of the squared errors.
    error: f64,
}

/// Fits a level, a slope and another level to a span of values by least squares, unless it is too short for a creep.
fn fit_slope(values: &[f64], span: Range<usize>) -> Option<SlopeFit> {
    /// A smaller share of the span's sum of squares is a rounding error.
    const ROUNDING_SHARE: f64 = 1e-12;
    let offset = span.start;
    let values = &values[span];
    let count = values.len();
    let mean = average(values);
    let total_error = squared_error(values);
    // These are the sums of the deviations before each index, and of each deviation times its index.
    let mut sums = vec![0.0];
    let mut moments = vec![0.0];
    for (index, value) in values.iter().enumerate() {
        sums.push(sums[index] + value - mean);
        moments.push(moments[index] + index as f64 * (value - mean));
    }

    let stride = count.div_ceil(MAX_TRIED_ENDS);
    let mut best: Option<SlopeFit> = None;
    for from in (0..count).step_by(stride) {
        for to in (from + MIN_MOVES..count).rev().step_by(stride) {
            // The values are regressed on x, which is 0 up to `from`, and rises evenly to 1 at `to`.
            let moves = (to - from) as f64;
            let at_new_level = (count - to) as f64;
            let sum_x = (moves - 1.0) / 2.0 + at_new_level;
            let sum_xx = (moves - 1.0) * (2.0 * moves - 1.0) / (6.0 * moves) + at_new_level;
            let on_slope = (moments[to] - moments[from] - from as f64 * (sums[to] - sums[from])) / moves;
            let sum_xy = on_slope + sums[count] - sums[to];
            let rise = sum_xy / (sum_xx - sum_x * sum_x / count as f64);
            let error = (total_error - rise * sum_xy).max(total_error * ROUNDING_SHARE);
            if best.as_ref().is_none_or(|best| error < best.error) {
                let before = mean - rise * sum_x / count as f64;
                let slope = Slope { from: offset + from, to: offset + to, before, after: before + rise };
                best = Some(SlopeFit { slope, error });
            }
        }
    }
    best
}

fn squared_error(values: &[f64]) -> f64 {
    let mean = average(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}
