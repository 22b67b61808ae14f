//! The prefill and decode workloads, and how each is timed on the engine.

use std::{fmt, time::Instant};

use inferlab::engine::{Engine, KernelTime, Request};

use crate::common::BenchResult;

/// A piece of work whose speed is one row of a table.
#[derive(Clone, Copy)]
pub enum Workload {
    /// One prompt of this many tokens.
    Prefill(usize),
    /// `streams` concurrent requests that each generate `steps` tokens, after an untimed context of `depth` tokens.
    Decode { steps: usize, streams: usize, depth: usize },
}

/// The least work that one token of a workload needs.
pub struct TokenCost {
    /// The bytes of weights that are read. This is counted only for decoding, and not in a mixture of experts, where
    /// it depends on which experts the tokens choose.
    pub weight_bytes: Option<f64>,
    /// The floating-point operations of the matmuls.
    pub flops: f64,
}

/// Returns `length` arbitrary token ids. Prompts with different salts differ from their first token on.
pub fn synthetic_prompt(length: usize, salt: usize) -> Vec<u32> {
    (0..length).map(|position| ((position * 31 + salt * 7) % 251) as u32).collect()
}

fn fixed_length_request(prompt: Vec<u32>, max_tokens: usize) -> Request {
    let mut request = Request::new(prompt, max_tokens);
    request.ignore_eos = true;
    request
}

pub fn seconds_to_first_token(engine: &Engine, prompt: Vec<u32>) -> BenchResult<f64> {
    let submitted = Instant::now();
    let mut generation = engine.submit(fixed_length_request(prompt, 1))?;
    let token = generation.next().ok_or("no token")??;
    Ok((token.at - submitted).as_secs_f64())
}

/// Returns the seconds that a [`Workload::Decode`] takes.
fn seconds_to_decode(engine: &Engine, steps: usize, streams: usize, depth: usize) -> BenchResult<f64> {
    // To leave the context's prefill out, the clock starts at the first token, and one more token is generated.
    let has_context = depth > 0;
    let max_tokens = if has_context { steps + 1 } else { steps };

    let submitted = Instant::now();
    let mut generations = Vec::new();
    for stream in 0..streams {
        let prompt = synthetic_prompt(depth.max(1), stream);
        generations.push(engine.submit(fixed_length_request(prompt, max_tokens))?);
    }
    let tokens = generations.into_iter().flatten().collect::<Result<Vec<_>, _>>()?;

    let end = tokens.iter().map(|token| token.at).max().ok_or("no token")?;
    let start = if has_context { tokens[0].at } else { submitted };
    Ok((end - start).as_secs_f64())
}

/// Returns the seconds of one decode step that all of so many requests share.
pub fn seconds_of_full_step(engine: &Engine, streams: usize) -> BenchResult<f64> {
    // The first request starts a step before the others, so only the second and third steps have them all.
    const TOKENS: usize = 3;
    let requests = (0..streams).map(|stream| engine.submit(fixed_length_request(synthetic_prompt(1, stream), TOKENS)));
    let generations = requests.collect::<Result<Vec<_>, _>>()?;
    let tokens = generations.into_iter().flatten().collect::<Result<Vec<_>, _>>()?;
    Ok((tokens[2].at - tokens[1].at).as_secs_f64())
}

impl Workload {
    /// Returns a decode workload without a context.
    pub fn decode(steps: usize, streams: usize) -> Self {
        Self::Decode { steps, streams, depth: 0 }
    }

    /// Runs the workload with an empty prefix cache, and returns its tokens per second.
    pub fn measure_rate(self, engine: &Engine) -> BenchResult<f64> {
        engine.clear_cache()?;
        match self {
            Self::Prefill(tokens) => Ok(tokens as f64 / seconds_to_first_token(engine, synthetic_prompt(tokens, 0))?),
            Self::Decode { steps, streams, depth } => {
                Ok((steps * streams) as f64 / seconds_to_decode(engine, steps, streams, depth)?)
            }
        }
    }

    /// Finds the cost of one token from a profiled run, which also serves as the warm-up.
    pub fn measure_token_cost(self, engine: &Engine) -> BenchResult<TokenCost> {
        match self {
            Self::Prefill(tokens) => {
                let flops = total_flops(&self.profile(engine)?) / tokens as f64;
                Ok(TokenCost { weight_bytes: None, flops })
            }
            Self::Decode { streams, .. } => {
                let kernels = Self::decode(1, 1).profile(engine)?;
                let has_experts = kernels.iter().any(|kernel| kernel.kernel == "route");
                // One read of the weights serves all the streams.
                let weight_bytes = (!has_experts).then(|| engine.weight_bytes() as f64 / streams as f64);
                Ok(TokenCost { weight_bytes, flops: total_flops(&kernels) })
            }
        }
    }

    fn profile(self, engine: &Engine) -> BenchResult<Vec<KernelTime>> {
        engine.start_profile();
        self.measure_rate(engine)?;
        Ok(engine.finish_profile())
    }
}

fn total_flops(kernels: &[KernelTime]) -> f64 {
    kernels.iter().map(|kernel| kernel.flops).sum::<u64>() as f64
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Prefill(tokens) => write!(out, "Prefill {tokens}"),
            Self::Decode { steps, streams: 1, depth: 0 } => write!(out, "Decode {steps}"),
            Self::Decode { steps, streams: 1, depth } => write!(out, "Decode {steps}, after {depth}"),
            Self::Decode { steps, streams, .. } => write!(out, "Decode {steps}, {streams} at once"),
        }
    }
}
