//! Times candidate kernels in turns, and picks the fastest.

use crate::error::Result;

/// Each candidate's best time of this many rounds counts. Taking turns spreads a change of the clock over all of them.
const ROUNDS: usize = 3;
/// After the first round, a candidate that takes this many times as long as the best is not timed again.
const HOPELESS_RATIO: f64 = 2.0;
/// The default kernel stays unless another is faster by more than this share, which noise could explain.
const MIN_GAIN: f64 = 0.03;

/// The seconds that each candidate took.
pub(super) struct Ranking<K> {
    times: Vec<(K, f64)>,
    default: K,
}

impl<K: Copy + PartialEq> Ranking<K> {
    pub fn measure(candidates: &[K], default: K, mut time: impl FnMut(K) -> Result<f64>) -> Result<Self> {
        let mut times: Vec<(K, f64)> = candidates.iter().map(|&kernel| (kernel, f64::INFINITY)).collect();
        for _ in 0..ROUNDS {
            let best = times.iter().map(|&(_, seconds)| seconds).fold(f64::INFINITY, f64::min);
            for (kernel, seconds) in times.iter_mut().filter(|(_, seconds)| *seconds <= HOPELESS_RATIO * best) {
                *seconds = seconds.min(time(*kernel)?);
            }
        }
        Ok(Self { times, default })
    }

    /// Returns the fastest of the wanted candidates, with its time.
    pub fn fastest(&self, is_wanted: impl Fn(K) -> bool) -> Option<(K, f64)> {
        let cost =
            |&(kernel, seconds): &(K, f64)| if kernel == self.default { seconds * (1.0 - MIN_GAIN) } else { seconds };
        let wanted = self.times.iter().copied().filter(|&(kernel, _)| is_wanted(kernel));
        wanted.min_by(|left, right| cost(left).total_cmp(&cost(right)))
    }

    pub fn default_seconds(&self) -> Option<f64> {
        self.fastest(|kernel| kernel == self.default).map(|(_, seconds)| seconds)
    }
}
