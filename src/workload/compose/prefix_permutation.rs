//! Spreads entries over a set of choices so that no two take the same until they must.

use crate::random::RandomStream;

/// A prime above any number of choices, so multiplying by it permutes them.
const SCRAMBLE: u128 = 2_654_435_761;

/// An entry's number, as digits. It depends on the entry's place, and on no count.
#[derive(Clone, Copy)]
pub(in crate::workload) struct PrefixPermutation {
    pub seed: u64,
    /// One for each slice and phase.
    pub group: u32,
    pub index: u64,
}

impl PrefixPermutation {
    /// Groups start at 0, ½, ¼, ¾, … of the way round, so however many there are, they are far apart.
    pub fn first(&self, choices: usize) -> usize {
        let (choices, turn) = (choices as u128, RandomStream::new(self.seed, "parting", &[]).next_u64());
        let offset = (u128::from(self.group.reverse_bits()) * choices) >> 32;
        (((u128::from(self.index) + offset) * SCRAMBLE + u128::from(turn)) % choices) as usize
    }

    /// Digit `place`, from 1, which tells apart the entries of a group that agree in all earlier ones.
    pub fn later(&self, place: u32, first_choices: usize, choices: usize) -> usize {
        let (choices, span) =
            (choices as u64, (choices as u64).saturating_pow(place - 1).saturating_mul(first_choices as u64));
        let turn = RandomStream::new(self.seed, "parting", &[self.group.into(), place.into(), self.index % span])
            .below(choices);
        ((self.index / span + turn) % choices) as usize
    }
}
