//! TGI's own API: `/info`, `/generate_stream` and `/generate`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    body::{JsonObject, merge_patch, object_without_nulls, prompt_without_start_token},
    interface::{Decoder, EncodedRequest, Protocol, RequestInput, RouteFormats, ServerInfo, StreamStatus},
    message::{END_OF_STREAM, is_error, protocol_error, server_error, token_count},
};
use crate::{
    error::{Error, Result},
    progress::Progress,
    request::{Event, Finish, Prompt, Usage},
    spec::{Endpoint, ModelChoice},
    target::http::{
        control::ControlClient,
        readiness::{get_when_ready, other_model_warning},
    },
    wire::{
        self, Dialect, Route,
        dialect::{Capabilities, TGI_NATIVE},
    },
    workload::Entry,
};

pub(super) async fn probe(
    endpoint: &Endpoint,
    control: &ControlClient,
    progress: &dyn Progress,
) -> Result<(Box<dyn Protocol>, ServerInfo)> {
    let response = get_when_ready(control, &control.server_url("/info"), endpoint, progress).await?;
    let info = response.json();
    if info.is_null() && control.get_json("/v1/models").await["data"].is_array() {
        progress.warning(
            "the server has OpenAI's /v1/models and not TGI's /info, so it probably needs `kind: openai` in place of `kind: tgi`",
        );
    }
    let requested_model = endpoint.model.as_ref().map(ModelChoice::first_name);
    let served_model = info["model_id"].as_str();
    if let (Some(requested), Some(served)) = (requested_model, served_model)
        && requested != served
    {
        progress.warning(&other_model_warning(requested, served));
    }
    let server_info = ServerInfo {
        model: served_model.or(requested_model).map(|name| ModelChoice::One(name.into())),
        listings: Default::default(),
        required_api: None,
        takes_temperature: true,
        dialect: None,
        max_total_tokens: info["max_total_tokens"].as_u64(),
        max_input_tokens: max_input_tokens(&info),
        address: response.address,
    };
    Ok((Box::new(TgiProtocol), server_info))
}

/// Returns the limit on the prompt in a reply from `/info`, where it has had two names.
pub(super) fn max_input_tokens(info: &Value) -> Option<u64> {
    info["max_input_tokens"].as_u64().or(info["max_input_length"].as_u64())
}

struct TgiProtocol;

impl Protocol for TgiProtocol {
    fn dialect_name(&self) -> String {
        "tgi".into()
    }

    fn describe_server(&self) -> String {
        "TGI".into()
    }

    fn capabilities(&self) -> &Capabilities {
        &TGI_NATIVE
    }

    fn format_support(&self, _: &Entry) -> RouteFormats {
        RouteFormats::of(Dialect::Tgi, Route::TgiStream)
    }

    fn check_entry(&self, entry: &Entry) -> Result<()> {
        prompt_text(&entry.prompt).map(drop)
    }

    fn encode(&self, input: &RequestInput) -> Result<EncodedRequest> {
        let text = prompt_text(&input.entry.prompt)?;
        let mut body = object_without_nulls([("inputs", json!(text)), ("parameters", parameters(input).into())]);
        merge_patch(&mut body, &input.settings.extra_body);
        if let Some(prompt) = prompt_without_start_token(&body, "inputs", input.start_token) {
            body["inputs"] = prompt;
        }
        let route = if input.settings.stream { Route::TgiStream } else { Route::TgiWhole };
        Ok(EncodedRequest { route, body })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<TgiDecoder>::default()
    }
}

fn prompt_text(prompt: &Prompt) -> Result<&str> {
    match prompt {
        Prompt::Text(text) => Ok(text),
        Prompt::Chat(_) | Prompt::Batch(_) => Err(Error::input("a `tgi` target has no chat route for messages")
            .fix("use `kind: openai`, which TGI serves too")),
    }
}

/// Builds the `parameters` of a body. An entry's extra fields are parameters, as they are on OpenAI's routes.
fn parameters(input: &RequestInput) -> JsonObject {
    let settings = input.settings;
    let is_sampled = input.is_sampled();
    let mut parameters = object_without_nulls([
        ("max_new_tokens", json!(input.entry.output_length)),
        ("details", json!(true)),
        ("do_sample", json!(is_sampled)),
        ("temperature", json!(settings.temperature)),
        ("top_p", json!(settings.top_p)),
        ("top_k", json!(settings.top_k)),
        ("typical_p", json!(settings.typical_p)),
        ("repetition_penalty", json!(settings.repetition_penalty)),
        ("frequency_penalty", json!(settings.frequency_penalty)),
        ("stop", json!(settings.stop_sequences())),
    ]);
    if let Some(extra) = &input.entry.details.extra {
        merge_patch(&mut parameters, extra);
    }
    // TGI rejects a temperature of 0 and a `top_p` of 1, and it samples as soon as any of these is set.
    parameters.retain(|key, value| match key.as_str() {
        "temperature" | "top_k" => is_sampled,
        "top_p" | "typical_p" => is_sampled && value.as_f64().is_some_and(|probability| probability < 1.0),
        "ignore_eos" => *value != false,
        _ => true,
    });
    parameters
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TgiMessage {
    token: Option<TgiToken>,
    /// Only the last message has the whole text.
    generated_text: Option<String>,
    details: Option<TgiDetails>,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TgiToken {
    text: Option<String>,
    special: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TgiDetails {
    finish_reason: Option<String>,
    #[serde(deserialize_with = "token_count")]
    generated_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    input_length: Option<u64>,
}

#[derive(Default)]
pub(crate) struct TgiDecoder {
    /// The number of tokens that have been streamed, which is used if the server gives no count.
    streamed_tokens: u64,
}

/// The parts of the message that ends a reply.
struct LastMessage {
    text: String,
    details: TgiDetails,
}

impl Decoder for TgiDecoder {
    fn decode_event(&mut self, data: &[u8], emit: &mut dyn FnMut(Event)) -> StreamStatus {
        if data == END_OF_STREAM {
            return StreamStatus::Ended;
        }
        if let Some(last) = self.decode_message(data, emit) {
            self.finish(last.details, emit);
        }
        StreamStatus::Open
    }

    fn decode_whole(&mut self, body: Vec<u8>, emit: &mut dyn FnMut(Event)) {
        if let Some(last) = self.decode_message(&body, emit) {
            emit(Event::WholeReply(last.text));
            self.finish(last.details, emit);
        }
    }
}

impl TgiDecoder {
    /// Emits the token or the error of a message, and returns the rest of it if it ends the reply.
    fn decode_message(&mut self, data: &[u8], emit: &mut dyn FnMut(Event)) -> Option<LastMessage> {
        let message: TgiMessage = match wire::parse_leniently(data) {
            Ok(message) => message,
            Err(error) => {
                emit(protocol_error(&error, data));
                return None;
            }
        };
        if is_error(&message.error) {
            emit(server_error(data));
            return None;
        }
        // Every token is a chunk, with text or without.
        if let Some(token) = message.token {
            self.streamed_tokens += 1;
            let text = if token.special { None } else { token.text };
            emit(Event::Text(text.unwrap_or_default()));
        }
        // A server that imitates TGI may send an empty text in mid-stream, where TGI sends null.
        let text = message.generated_text.filter(|text| !text.is_empty() || message.details.is_some())?;
        Some(LastMessage { text, details: message.details.unwrap_or_default() })
    }

    fn finish(&self, details: TgiDetails, emit: &mut dyn FnMut(Event)) {
        emit(Event::Usage(Usage {
            input: details.input_length,
            output: details.generated_tokens.or(Some(self.streamed_tokens)),
            ..Usage::default()
        }));
        let reason = details.finish_reason.unwrap_or_else(|| "generated_text".into());
        emit(Event::Finished(Finish::from_common_reason(reason)));
    }
}
