//! Builds the gRPC message of a request to a TGI shard.

use serde_json::Value;

use crate::{
    error::{Error, Result},
    spec::RequestSettings,
    text::escape_for_terminal,
    wire::grpc::generate::v1::{NextTokenChooserParameters, Request, StoppingCriteriaParameters},
};

/// TGI's shards cut every prompt to `truncate` tokens, and have no value that means never.
const NO_TRUNCATION: u32 = i32::MAX as u32;

#[derive(Clone)]
pub(crate) struct GrpcRequest {
    pub(super) message: Request,
    /// The length of the prompt and of its longest possible output together.
    pub(super) max_total_tokens: u32,
}

/// Builds a message without an id, which the router assigns.
pub(super) fn build_message(settings: &RequestSettings, text: &str, max_new_tokens: u32, seed: u64) -> Request {
    // A shard samples as soon as any sampling parameter is not neutral, so a greedy request sends neutral ones.
    let do_sample = settings.temperature_or_default() > 0.0;
    let if_sampled = |value: Option<f64>| value.filter(|_| do_sample).unwrap_or(1.0) as f32;
    let parameters = NextTokenChooserParameters {
        temperature: if_sampled(Some(settings.temperature_or_default())),
        top_k: settings.top_k.filter(|_| do_sample).map_or(0, |count| count.0),
        top_p: if_sampled(settings.top_p),
        typical_p: if_sampled(settings.typical_p),
        do_sample,
        seed,
        repetition_penalty: settings.repetition_penalty.unwrap_or(1.0) as f32,
        watermark: false,
    };
    let stop_sequences = settings.stop_sequences().unwrap_or_default().to_vec();
    let stopping = StoppingCriteriaParameters { max_new_tokens, stop_sequences, ignore_eos_token: settings.ignore_eos };
    Request {
        inputs: text.into(),
        truncate: NO_TRUNCATION,
        parameters: Some(parameters),
        stopping_parameters: Some(stopping),
        ..Request::default()
    }
}

/// Applies one of an entry's extra fields, or refuses it if the shard protocol cannot express it.
pub(super) fn apply_extra_field(message: &mut Request, key: &str, value: &Value) -> Result<()> {
    let stopping = message.stopping_parameters.get_or_insert_default();
    match (key, value) {
        (_, Value::Null) => {}
        ("ignore_eos", Value::Bool(ignores_eos)) => stopping.ignore_eos_token = *ignores_eos,
        // The minimum is met anyway when nothing can end the request early.
        ("min_tokens", _) if stopping.ignore_eos_token && stopping.stop_sequences.is_empty() => {}
        _ => {
            let cause = format!("a `tgi_grpc` target cannot honour an entry's `{}`", escape_for_terminal(key));
            return Err(Error::input(cause).fix("set it under `request`"));
        }
    }
    Ok(())
}
