//! Chooses the next token from a row of logits, and computes log-probabilities.

mod logits;
mod params;
mod sampler;
#[cfg(test)]
mod tests;

pub(super) use self::sampler::{Mask, Sampler};
pub use self::{logits::Logprob, params::Sampling};
