//! The prefill and decode workloads, and how each is timed on the engine.

use std::{fmt, time::Instant};

use inferlab::engine::{Engine, KernelTime, Request};

use crate::common::BenchResult;

/// A piece of work whose speed is one row of a table.
#[derive(Clone, Copy)]
pub enum Workload {
    /// One prompt of this many tokens.
    Prefill(usize),
    /// `streams` concurrent requests that each generate `steps` more tokens, after an untimed context of `depth` tokens.
    Decode { steps: usize, streams: usize, depth: usize },
}

/// The least work that one token of a workload needs.
pub struct TokenCost {
    /// The bytes of weights that are read. This is counted only for decoding, and in a mixture of experts only for
    /// one stream, as it depends on which experts the tokens choose.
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

/// Returns the tokens per second of a [`Workload::Decode`].
fn decode_rate(engine: &Engine, steps: usize, streams: usize, depth: usize) -> BenchResult<f64> {
    let requests = (0..streams).map(|stream| fixed_length_request(synthetic_prompt(depth.max(1), stream), steps + 1));
    let generations = requests.map(|request| engine.submit(request)).collect::<Result<Vec<_>, _>>()?;
    let outputs = generations.into_iter().map(Iterator::collect).collect::<Result<Vec<Vec<_>>, _>>()?;

    // As in llama.cpp's benchmarks, the prompts are left out: the clock starts when every stream has its first token.
    let start = outputs.iter().map(|tokens| tokens[0].at).max().ok_or("no token")?;
    let later_times: Vec<Instant> = outputs.iter().flatten().map(|token| token.at).filter(|&at| at > start).collect();
    let end = *later_times.iter().max().ok_or("no token")?;
    Ok(later_times.len() as f64 / (end - start).as_secs_f64())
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
    pub const fn decode(steps: usize, streams: usize) -> Self {
        Self::Decode { steps, streams, depth: 0 }
    }

    /// Runs the workload with an empty prefix cache, and returns its tokens per second.
    pub fn measure_rate(self, engine: &Engine) -> BenchResult<f64> {
        engine.clear_cache()?;
        match self {
            Self::Prefill(tokens) => Ok(tokens as f64 / seconds_to_first_token(engine, synthetic_prompt(tokens, 0))?),
            Self::Decode { steps, streams, depth } => decode_rate(engine, steps, streams, depth),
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
                // A prompt of one token takes the same step as decoding does.
                let kernels = Self::Prefill(1).profile(engine)?;
                let has_experts = kernels.iter().any(|kernel| kernel.kernel == "route");
                let weight_bytes = if has_experts {
                    let matmuls = kernels.iter().filter(|kernel| kernel.flops > 0);
                    (streams == 1).then(|| matmuls.map(|kernel| kernel.bytes).sum::<u64>() as f64)
                } else {
                    // One read of the weights serves all the streams.
                    Some(engine.weight_bytes() as f64 / streams as f64)
                };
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
