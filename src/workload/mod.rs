//! Turns a source into a population: every request of a run, made before the clock starts.

mod population;
mod random;
#[cfg(test)]
mod tests;
mod words;

use rayon::prelude::*;

pub(crate) use self::population::{Entry, Population};
use self::random::Generator;
use crate::{
    error::{Error, Result},
    progress::{Progress, Unit},
    record::Phase,
    spec::{Settings, Source},
    text::Tokenizer,
};

/// The most prompt tokens in a population, all of which is held in memory: about 7 GB of text.
const MAX_TOKENS: u64 = 1 << 30;
/// What an entry takes beside its prompt, counted as tokens.
const ENTRY_TOKENS: u64 = 64;

/// An entry's place in a population. A generated entry depends on this, and on no count.
#[derive(Clone, Copy)]
struct Place {
    slice: usize,
    phase: Phase,
    index: usize,
}

/// One slice for each case of the first repeat, then of the second, and so on.
pub(crate) fn materialize(spec: &Settings, tokenizer: &Tokenizer, progress: &dyn Progress) -> Result<Population> {
    let cases = spec.load.cases();
    let sizes: Vec<_> =
        (0..spec.load.repeats()).flat_map(|_| &cases).map(|case| (case.warmup, case.requests)).collect();
    let entries: u64 = sizes.iter().map(|(warmup, measured)| (warmup + measured) as u64).sum();
    let Source::Random(source) = &spec.source;
    let (shortest, longest) = source.input_tokens.range();
    if entries.saturating_mul(u64::from(shortest.midpoint(longest)) + ENTRY_TOKENS) > MAX_TOKENS {
        return Err(Error::input(format!(
            "{entries} entries of up to {longest} tokens are more than the {MAX_TOKENS} tokens that a population holds"
        ))
        .fix("lower `load.requests`, `load.repeats` or `source.input_tokens`"));
    }
    let generator = Generator::new(source.input_tokens, source.output_tokens, spec.seed, spec.prompt(), tokenizer)?;
    let task = progress.start("making prompts", Some(entries), Unit::Items);
    let make = |slice, phase, count| -> Result<Vec<Entry>> {
        let entries = (0..count).into_par_iter().map(|index| generator.entry(Place { slice, phase, index }));
        // Collected first, so that the error is that of the first entry on any number of threads.
        entries.inspect(|_| task.advance(1)).collect::<Vec<_>>().into_iter().collect()
    };
    let slices = sizes.iter().enumerate().map(|(slice, &(warmup, measured))| {
        Ok((make(slice, Phase::Warmup, warmup)?, make(slice, Phase::Measured, measured)?))
    });
    Ok(Population::new(slices.collect::<Result<_>>()?))
}
