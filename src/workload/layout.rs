//! How many entries a run needs, and which of them each case sends.

use super::population::{Round, Slice};
use crate::{
    error::{Error, Result},
    spec::{CachePolicy, Case, Pace, Settings},
};

/// The most prompt tokens in a population, all of which is held in memory: about 7 GB of text.
const MAX_TOKENS: u64 = 1 << 30;
/// The most that is made for one repeat of closed loops with only a duration, whose need is a guess: about 450 MB.
const GUESS_TOKENS: u64 = 1 << 26;
/// What an entry takes beside its prompt, counted as tokens.
const ENTRY_TOKENS: u64 = 64;
/// Cases times repeats.
const MOST_ROUNDS: usize = 100_000;
const GUESS_A_STREAM: usize = 1000;

pub(super) struct PopulationLayout {
    cases: Vec<Case>,
    repeats: u32,
    /// Each case and repeat has its own slice. Otherwise all send the same one.
    is_fresh: bool,
    is_search: bool,
}

impl PopulationLayout {
    pub fn new(spec: &Settings) -> Result<Self> {
        let (cases, repeats) = (spec.load.cases(), spec.load.repeats());
        if cases.len().saturating_mul(repeats as usize) > MOST_ROUNDS {
            let cause = format!(
                "{} cases, {repeats} times each, are more than the {MOST_ROUNDS} that a run may have",
                cases.len()
            );
            return Err(Error::input(cause).fix("list fewer cases in `load`, or lower `load.repeats`"));
        }
        Ok(Self {
            cases,
            repeats,
            is_fresh: spec.cache == Some(CachePolicy::Fresh),
            is_search: spec.load.search.is_some(),
        })
    }

    pub fn warmup(&self) -> usize {
        self.cases[0].warmup
    }

    /// How much of a trace one slice plays, in the trace's own milliseconds, if a duration alone decides that.
    pub fn window_ms(&self) -> Option<f64> {
        match self.cases[0] {
            Case { pace: Pace::Trace { trace, .. }, duration: Some(duration), requests: None, .. } => {
                Some(duration.0.as_secs_f64() * 1e3 * trace.speed)
            }
            _ => None,
        }
    }

    /// The same for all slices together.
    pub fn windows_ms(&self) -> Option<f64> {
        self.window_ms().map(|window| window * self.wishes().len() as f64)
    }

    /// The measured entries that each slice would like. `None` is all that there are.
    fn wishes(&self) -> Vec<Option<usize>> {
        let wishes = self.cases.iter().map(wish);
        match self.is_fresh {
            true => wishes.cycle().take(self.cases.len() * self.repeats as usize).collect(),
            false => vec![wishes.collect::<Option<Vec<_>>>().and_then(|counts| counts.into_iter().max())],
        }
    }

    /// The entries that would fill every wish. `None` is all that there are.
    pub fn wanted(&self) -> Option<usize> {
        self.wishes()
            .into_iter()
            .try_fold(0usize, |sum, wish| Some(sum.saturating_add(self.warmup()).saturating_add(wish?)))
    }

    /// The slices of a source without end, whose prompts have about `tokens` tokens.
    pub fn generate(&self, tokens: u64) -> Result<Vec<(usize, usize)>> {
        let is_guess = matches!(self.cases[0], Case { requests: None, pace: Pace::Closed { .. }, .. });
        let mut wishes: Vec<usize> = self.wishes().into_iter().flatten().collect();
        if is_guess {
            // A budget for each repeat, so that more repeats only append.
            let room = (GUESS_TOKENS / (tokens + ENTRY_TOKENS)) as usize;
            wishes = wishes.chunks(self.cases.len()).flat_map(|repeat| shrink(repeat, room)).collect();
        }
        let entries =
            wishes.iter().fold(0u64, |sum, &wish| sum.saturating_add(self.warmup() as u64).saturating_add(wish as u64));
        check_size(entries, entries.saturating_mul(tokens))?;
        Ok(wishes.into_iter().map(|measured| (self.warmup(), measured)).collect())
    }

    /// The slices of `available` rows, of which `timestamp` gives the times. The error is how many are needed.
    pub fn allot(
        &self,
        available: usize,
        timestamp: impl Fn(usize) -> Option<f64>,
    ) -> Result<Vec<(usize, usize)>, usize> {
        let (wishes, warmup) = (self.wishes(), self.warmup());
        let is_exact = self.cases[0].requests.is_some();
        let needed = if is_exact { self.wanted().unwrap_or(usize::MAX) } else { wishes.len() * (warmup + 1) };
        if available < needed {
            return Err(needed);
        }
        let room = available - wishes.len() * warmup;
        let wishes: Vec<usize> = wishes.iter().map(|wish| wish.unwrap_or(room)).collect();
        // A search's later steps wish for rates that it may never reach, and must not starve the first.
        let mut sizes = if self.is_search { level(&wishes, room) } else { shrink(&wishes, room) };
        if let Some(window) = self.window_ms() {
            let mut first = 0;
            for size in &mut sizes {
                first += warmup;
                let times = || (first..first + *size).filter_map(&timestamp);
                let end = times().fold(f64::INFINITY, f64::min) + window;
                // The rows may be in any order. One past the last that is due shows that the trace did not run out.
                let last_due = (0..).zip(times()).filter(|(_, time)| *time < end).last().map_or(0, |(row, _)| row);
                *size = (*size).min(last_due + 2);
                first += *size;
            }
        }
        Ok(sizes.into_iter().map(|measured| (warmup, measured)).collect())
    }

    pub fn rounds(&self, slices: &[Slice]) -> Vec<Round> {
        let round = |number: usize| {
            let (case, slice) = (number % self.cases.len(), if self.is_fresh { number } else { 0 });
            let (start, end) = (slices[slice].entries.start, slices[slice].entries.end);
            let middle = start + self.warmup();
            let end = wish(&self.cases[case]).map_or(end, |count| end.min(middle.saturating_add(count)));
            Round {
                case,
                repeat: (number / self.cases.len()) as u32,
                slice,
                warmup: start..middle,
                measured: middle..end,
            }
        };
        (0..self.cases.len() * self.repeats as usize).map(round).collect()
    }
}

fn wish(case: &Case) -> Option<usize> {
    case.requests.or_else(|| match (case.pace, case.duration?.0.as_secs_f64()) {
        (Pace::Closed { concurrency }, _) => Some(GUESS_A_STREAM * concurrency as usize),
        // Six standard deviations above the expected count, and a burst more.
        (Pace::Open { rate, arrival, .. }, seconds) => {
            let (expected, spread) = (rate * seconds, arrival.shape().map_or(0.0, f64::recip));
            Some((expected + 6.0 * (expected * spread).sqrt() + 16.0 * spread + 2.0) as usize)
        }
        (Pace::Trace { .. }, _) => None,
    })
}

/// `wishes`, cut down in proportion to fill `room`. Each keeps at least one.
fn shrink(wishes: &[usize], room: usize) -> Vec<usize> {
    let total: u128 = wishes.iter().map(|&wish| wish as u128).sum();
    if total <= room as u128 {
        return wishes.into();
    }
    let spare = room.saturating_sub(wishes.len()) as u128;
    let mut sum = 0;
    let share = |&wish: &usize| {
        let before = sum * spare / total;
        sum += wish as u128;
        1 + (sum * spare / total - before) as usize
    };
    wishes.iter().map(share).collect()
}

/// `wishes`, with the largest cut to one size, so that they fit `room`.
fn level(wishes: &[usize], room: usize) -> Vec<usize> {
    let (mut order, mut sizes, mut left): (Vec<usize>, _, _) = ((0..wishes.len()).collect(), wishes.to_vec(), room);
    order.sort_by_key(|&index| wishes[index]);
    for (done, index) in order.into_iter().enumerate() {
        sizes[index] = wishes[index].min(left / (wishes.len() - done));
        left -= sizes[index];
    }
    sizes
}

pub(super) fn check_size(entries: u64, tokens: u64) -> Result<()> {
    if entries.saturating_mul(ENTRY_TOKENS).saturating_add(tokens) > MAX_TOKENS {
        return Err(Error::input(format!("{entries} entries with about {tokens} tokens are more than a population holds"))
            .fix(format!("lower `load.requests`, `load.duration`, `load.repeats`, a search's `max_steps` or the lengths: the limit is {MAX_TOKENS} tokens, with {ENTRY_TOKENS} more for each entry")));
    }
    Ok(())
}
