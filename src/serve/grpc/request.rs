//! Converts a request of the gRPC protocol into one for the engine.

use tonic::Status;

use super::status::to_status;
use crate::{
    engine::{self, ModelFrontend, Sampling},
    error::{Error, Result},
    serve::stop_limits::check_stop_sequences,
    wire::grpc::generate::v1::{NextTokenChooserParameters, Request},
};

const MAX_TOP_N_TOKENS: u32 = 128;

/// What the replies need to know about a request.
pub(super) struct ReplySettings {
    pub id: u64,
    pub prompt: Vec<u32>,
    pub max_new_tokens: usize,
    pub prefill_logprobs: bool,
    /// The seed is `None` for a greedy request.
    pub seed: Option<u64>,
}

/// Checks and tokenizes a request.
pub(super) fn convert_request(
    request: Request,
    frontend: &ModelFrontend,
) -> Result<(ReplySettings, engine::Request), Status> {
    let id = request.id;
    let parameters = request.parameters.unwrap_or_default();
    let stopping = request.stopping_parameters.unwrap_or_default();
    if parameters.watermark {
        return Err(Status::invalid_argument(format!("request {id}: `watermark` is not supported")));
    }
    if request.top_n_tokens > MAX_TOP_N_TOKENS {
        return Err(Status::invalid_argument(format!("request {id}: `top_n_tokens` is over {MAX_TOP_N_TOKENS}")));
    }

    let to_request_status = |error: Error| to_status(error.at(format!("request {id}")));
    let prompt = encode_inputs(&request.inputs, request.truncate as usize, frontend).map_err(to_request_status)?;
    let max_new_tokens = stopping.max_new_tokens as usize;
    let engine_request = engine::Request {
        sampling: convert_sampling(&parameters),
        ignore_eos: stopping.ignore_eos_token,
        stop: stopping.stop_sequences,
        logprobs: Some(request.top_n_tokens as usize),
        prompt_logprobs: request.prefill_logprobs,
        ..engine::Request::new(prompt.clone(), max_new_tokens)
    };
    check_stop_sequences(&engine_request.stop).map_err(to_request_status)?;
    frontend.check_request(&engine_request).map_err(to_request_status)?;

    let is_greedy = engine_request.sampling.temperature == 0.0;
    let seed = if is_greedy { None } else { Some(parameters.seed) };
    let settings = ReplySettings { id, prompt, max_new_tokens, prefill_logprobs: request.prefill_logprobs, seed };
    Ok((settings, engine_request))
}

/// Encodes a prompt and keeps its last `truncate` tokens. Zero keeps them all.
fn encode_inputs(inputs: &str, truncate: usize, frontend: &ModelFrontend) -> Result<Vec<u32>> {
    if truncate == 0 {
        return frontend.encode_prompt(inputs);
    }
    let mut prompt = if truncate <= frontend.limits.max_context {
        let tail = frontend.tokenizer.suffix_longer_than(inputs, truncate)?;
        frontend.tokenizer.encode_prompt(tail)?
    } else {
        frontend.encode_prompt(inputs)?
    };
    prompt.drain(..prompt.len().saturating_sub(truncate));
    Ok(prompt)
}

fn convert_sampling(parameters: &NextTokenChooserParameters) -> Sampling {
    let temperature = unless_neutral(parameters.temperature);
    let top_p = unless_neutral(parameters.top_p);
    let typical_p = unless_neutral(parameters.typical_p);
    let top_k = (parameters.top_k > 0).then_some(parameters.top_k as usize);
    // As in TGI, any parameter that reshapes the distribution turns sampling on.
    let is_sampled =
        parameters.do_sample || temperature.is_some() || top_k.is_some() || top_p.is_some() || typical_p.is_some();
    Sampling {
        temperature: if is_sampled { temperature.unwrap_or(1.0) } else { 0.0 },
        top_k,
        top_p,
        typical_p,
        repetition_penalty: unless_neutral(parameters.repetition_penalty),
        seed: parameters.seed,
        ..Sampling::default()
    }
}

/// Returns `None` for zero, which is protobuf's value for an unset field, and for one, which has no effect.
fn unless_neutral(value: f32) -> Option<f32> {
    (value != 0.0 && value != 1.0).then_some(value)
}
