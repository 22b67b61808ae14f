//! Builds the body of a Responses request.

use serde_json::{Value, json};

use super::{decoder::ResponsesDecoder, input::input_items};
use crate::{
    error::{Error, Result},
    spec::RequestSettings,
    target::http::protocol::{
        body::{JsonObject, merge_patch, object_without_nulls},
        chat_fields::{FunctionTool, chosen_function, has_no_effect, translate_tools, unknown_field},
        conversation::read_turns,
        dialect_fields::{add_cache_fields, add_neutral_fields, rename_repetition_penalty, settle_ignore_eos},
        interface::{Decoder, EncodedRequest, Protocol, RequestInput, RouteFormats, describe_route},
    },
    text::serialized_name,
    wire::{Dialect, Route, dialect::Capabilities},
    workload::Entry,
};

/// The fields of the API that a row may set under their own names.
const OWN_FIELDS: [&str; 12] = [
    "temperature",
    "top_p",
    "parallel_tool_calls",
    "reasoning",
    "text",
    "truncation",
    "metadata",
    "user",
    "safety_identifier",
    "prompt_cache_key",
    "service_tier",
    "store",
];

pub(in crate::target::http::protocol) struct ResponsesProtocol {
    dialect: Dialect,
    capabilities: Capabilities,
}

impl ResponsesProtocol {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, capabilities: dialect.profile().capabilities_on(Route::Responses) }
    }

    fn reads_field(&self, name: &str) -> bool {
        OWN_FIELDS.contains(&name) || self.capabilities.optional_fields.contains(&name)
    }

    fn body_from_settings(&self, input: &RequestInput) -> Result<JsonObject> {
        let settings = input.settings;
        let items = input_items(&read_turns(&input.messages(), input.image_urls)?)?;
        let ignores_eos = settings.ignore_eos && self.capabilities.honours_ignore_eos;
        Ok(object_without_nulls([
            ("model", json!(input.model)),
            ("input", items.into()),
            ("max_output_tokens", json!(input.entry.output_length)),
            ("temperature", json!(settings.temperature)),
            ("top_p", json!(settings.top_p)),
            ("top_k", json!(settings.top_k)),
            ("min_p", json!(settings.min_p)),
            ("typical_p", json!(settings.typical_p)),
            ("repetition_penalty", json!(settings.repetition_penalty)),
            ("presence_penalty", json!(settings.presence_penalty)),
            ("frequency_penalty", json!(settings.frequency_penalty)),
            ("logit_bias", json!(settings.logit_bias)),
            ("stop", json!(settings.stop_sequences())),
            ("ignore_eos", json!(ignores_eos.then_some(true))),
            ("stream", json!(settings.stream)),
            // The provider would otherwise keep every prompt and reply.
            ("store", json!(false)),
        ]))
    }

    /// Translates the fields that an entry has for the chat route.
    fn entry_fields(&self, entry: &Entry) -> Result<JsonObject> {
        let mut fields = JsonObject::new();
        for (name, value) in entry.details.extra.as_deref().into_iter().flatten() {
            let (name, value) = match name.as_str() {
                name if self.reads_field(name) => (name, value.clone()),
                name if has_no_effect(name, value) => continue,
                "tools" => ("tools", translate_tools(value, is_native_tool, function_tool)?),
                "tool_choice" => ("tool_choice", tool_choice(value)),
                "response_format" => ("text", json!({"format": text_format(value)})),
                "verbosity" => ("text", json!({"verbosity": value})),
                "reasoning_effort" => ("reasoning", json!({"effort": value})),
                name => return Err(unknown_field(name, &self.describe_server())),
            };
            // Several of the chat route's fields go into one object here.
            match (fields.get_mut(name), value) {
                (Some(Value::Object(earlier)), Value::Object(more)) => earlier.extend(more),
                (_, value) => drop(fields.insert(name.into(), value)),
            }
        }
        Ok(fields)
    }
}

impl Protocol for ResponsesProtocol {
    fn dialect_name(&self) -> String {
        serialized_name(self.dialect)
    }

    fn describe_server(&self) -> String {
        describe_route(self.dialect, Route::Responses)
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_settings(&self, settings: &RequestSettings) -> Result<()> {
        if settings.stop.is_some() && !self.reads_field("stop") {
            return Err(Error::input(format!("{} is not known to honour `request.stop`", self.describe_server()))
                .fix("remove it, set `target.server`, or use `api: chat`"));
        }
        Ok(())
    }

    fn format_support(&self, _: &Entry) -> RouteFormats {
        RouteFormats::of(self.dialect, Route::Responses)
    }

    fn check_entry(&self, entry: &Entry) -> Result<()> {
        input_items(&read_turns(entry.prompt.messages(), &[])?)?;
        self.entry_fields(entry).map(drop)
    }

    /// An entry's fields override `extra_body`, which overrides the settings, as on the chat route.
    fn encode(&self, input: &RequestInput) -> Result<EncodedRequest> {
        let profile = self.dialect.profile();
        let mut body = self.body_from_settings(input)?;
        add_neutral_fields(
            &mut body,
            profile.neutral_fields.iter().filter(|field| self.reads_field(field.name)),
            input,
        );
        rename_repetition_penalty(&mut body, profile);
        merge_patch(&mut body, &input.settings.extra_body);
        merge_patch(&mut body, &self.entry_fields(input.entry)?);
        rename_repetition_penalty(&mut body, profile);
        settle_ignore_eos(&mut body, &input.settings.extra_body);
        add_cache_fields(&mut body, input.cache_reset);
        Ok(EncodedRequest { route: Route::Responses, body })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<ResponsesDecoder>::default()
    }
}

fn is_native_tool(tool: &Value) -> bool {
    tool["type"].is_string() && tool["function"].is_null()
}

/// `strict` is always written, because this API takes a tool to be strict by default and the chat route does not.
fn function_tool(tool: FunctionTool) -> Value {
    Value::Object(object_without_nulls([
        ("type", json!("function")),
        ("name", json!(tool.name)),
        ("description", json!(tool.description)),
        ("parameters", tool.parameters),
        ("strict", json!(tool.is_strict)),
    ]))
}

fn tool_choice(choice: &Value) -> Value {
    chosen_function(choice).map_or_else(|| choice.clone(), |name| json!({"type": "function", "name": name}))
}

/// Returns a `response_format` with the fields of its `json_schema` beside its `type`.
fn text_format(response_format: &Value) -> Value {
    let Some(schema) = response_format["json_schema"].as_object() else { return response_format.clone() };
    let mut format = object_without_nulls([("type", json!("json_schema"))]);
    format.extend(schema.clone());
    format.into()
}
