//! Samples the tokens of a structured reply, and computes a mask only where the model would break the structure.

use super::matcher::StructuredMatcher;
use crate::{
    engine::{
        program::Logits,
        sample::{Mask, Sampler},
    },
    error::{Error, Result},
};

/// The logits of one position, with what the request asks of them.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Draw<'a> {
    pub logits: Logits<'a>,
    pub max_logit: f32,
    /// These tokens may not be chosen, even if the structure allows them.
    pub banned: &'a [u32],
}

impl StructuredMatcher {
    /// Draws a token as for a request without a structure, and returns it if the structure allows it.
    ///
    /// Most tokens are found this way, from no more logits than that request would read from the device.
    pub fn sample_freely(&mut self, sampler: &mut Sampler, draw: Draw) -> Result<Option<u32>> {
        match sampler.propose(draw.logits, draw.max_logit, Mask::Without(draw.banned)) {
            Some(id) if self.allows(id)? => {
                sampler.record(id);
                Ok(Some(id))
            }
            _ => Ok(None),
        }
    }

    /// Draws one of the allowed tokens from a whole row of logits, after `sample_freely` has found none.
    ///
    /// Together the two draws choose each allowed token in proportion to its probability.
    pub fn sample_allowed(&mut self, sampler: &mut Sampler, draw: Draw) -> Result<u32> {
        let allowed = self.allowed_tokens()?;
        let mut allowed = allowed.into_iter().filter(|id| !draw.banned.contains(id)).map(|id| id as usize);
        sampler.sample(draw.logits, draw.max_logit, Mask::Only(&mut allowed)).ok_or_else(|| {
            Error::input("no token of this model can continue the output")
                .fix("use a schema whose text the tokenizer can spell")
        })
    }
}
