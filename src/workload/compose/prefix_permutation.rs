//! Gives each entry its own sequence of choices, so that prompts diverge as early as the number of choices allows.

use crate::random::RandomStream;

/// A prime above any number of choices, so that multiplying by it permutes them.
const PERMUTING_PRIME: u128 = 2_654_435_761;
/// The label of the random streams. It enters population digests, so it must not change.
const STREAM_LABEL: &str = "parting";

/// An entry's index, written as digits that are each shuffled by the seed. A digit selects a word or a corpus position.
///
/// The digits depend on the entry's group and index, and not on how many entries there are.
#[derive(Clone, Copy)]
pub(in crate::workload) struct PrefixPermutation {
    pub seed: u64,
    /// The warm-up entries of a slice are one group, and its measured entries are another.
    pub group: u32,
    /// The entry's index within its group.
    pub index: u64,
}

impl PrefixPermutation {
    /// Returns the first digit, which is below `choices`. Entries of a group differ in it until the choices run out.
    pub fn first_digit(&self, choices: usize) -> usize {
        let choices = choices as u128;
        let rotation = u128::from(RandomStream::new(self.seed, STREAM_LABEL, &[]).next_u64());
        // Groups start at 0, ½, ¼, ¾, … of the choices, so they are far apart however many there are.
        let group_offset = (u128::from(self.group.reverse_bits()) * choices) >> 32;
        (((u128::from(self.index) + group_offset) * PERMUTING_PRIME + rotation) % choices) as usize
    }

    /// Returns the digit at `position`, from 1, which tells apart the entries of a group that agree in all earlier ones.
    ///
    /// The first digit had `first_choices` values, and each later one has `choices`.
    pub fn later_digit(&self, position: u32, first_choices: usize, choices: usize) -> usize {
        let choices = choices as u64;
        let place_value = choices.saturating_pow(position - 1).saturating_mul(first_choices as u64);
        let earlier_digits = self.index % place_value;
        let stream_index = [self.group.into(), position.into(), earlier_digits];
        let rotation = RandomStream::new(self.seed, STREAM_LABEL, &stream_index).below(choices);
        ((self.index / place_value + rotation) % choices) as usize
    }
}
