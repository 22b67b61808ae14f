//! The pieces of work that are timed.

use std::{fmt, time::Instant};

use inferlab::engine::{Engine, Request};

use crate::common::Fallible;

#[derive(Clone, Copy)]
pub enum Work {
    Prefill(usize),
    /// After a context of `depth` tokens, which is not timed.
    Decode {
        steps: usize,
        streams: usize,
        depth: usize,
    },
}

pub fn prompt(length: usize, salt: usize) -> Vec<u32> {
    (0..length).map(|at| ((at * 31 + salt * 7) % 251) as u32).collect()
}

fn request(prompt: Vec<u32>, max_tokens: usize) -> Request {
    let mut request = Request::new(prompt, max_tokens);
    request.ignore_eos = true;
    request
}

pub fn time_to_first_token(engine: &Engine, prompt: Vec<u32>) -> Fallible<f64> {
    let start = Instant::now();
    Ok((engine.submit(request(prompt, 1))?.next().ok_or("no token")??.at - start).as_secs_f64())
}

impl Work {
    pub fn decode(steps: usize, streams: usize) -> Self {
        Self::Decode { steps, streams, depth: 0 }
    }

    /// Tokens a second, with nothing taken from the prefix cache.
    pub fn rate(self, engine: &Engine) -> Fallible<f64> {
        engine.clear_cache()?;
        let (steps, streams, depth) = match self {
            Self::Prefill(tokens) => return Ok(tokens as f64 / time_to_first_token(engine, prompt(tokens, 0))?),
            Self::Decode { steps, streams, depth } => (steps, streams, depth),
        };
        let (submitted, untimed) = (Instant::now(), usize::from(depth > 0));
        let generations = (0..streams).map(|salt| engine.submit(request(prompt(depth.max(1), salt), steps + untimed)));
        let tokens =
            generations.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect::<Result<Vec<_>, _>>()?;
        let end = tokens.iter().map(|token| token.at).max().ok_or("no token")?;
        Ok((steps * streams) as f64 / (end - if depth > 0 { tokens[0].at } else { submitted }).as_secs_f64())
    }

    /// The bytes of weights read and the matmuls' operations, for each token. Running it once is also the warm-up.
    pub fn demands(self, engine: &Engine) -> Fallible<[Option<f64>; 2]> {
        let (trial, tokens, bytes) = match self {
            Self::Prefill(tokens) => (self, tokens, None),
            Self::Decode { streams, .. } => {
                (Self::decode(1, 1), 1, Some(engine.weight_bytes() as f64 / streams as f64))
            }
        };
        engine.start_profile();
        trial.rate(engine)?;
        Ok([bytes, Some(engine.finish_profile().iter().map(|row| row.flops).sum::<u64>() as f64 / tokens as f64)])
    }
}

impl fmt::Display for Work {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Prefill(tokens) => write!(out, "Prefill {tokens}"),
            Self::Decode { steps, streams: 1, depth: 0 } => write!(out, "Decode {steps}"),
            Self::Decode { steps, streams: 1, depth } => write!(out, "Decode {steps}, after {depth}"),
            Self::Decode { steps, streams, .. } => write!(out, "Decode {steps}, {streams} at once"),
        }
    }
}
