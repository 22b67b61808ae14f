//! Builds the body of a Messages request.

use serde_json::{Value, json};

use super::{decoder::MessagesDecoder, messages::conversation_fields};
use crate::{
    error::Result,
    target::http::protocol::{
        body::{JsonObject, merge_patch, object_without_nulls},
        chat_fields::{FunctionTool, chosen_function, has_no_effect, translate_tools, unknown_field},
        conversation::{read_turns, untranslatable},
        dialect_fields::add_neutral_fields,
        interface::{Decoder, EncodedRequest, Protocol, RequestInput, RouteFormats, describe_route},
    },
    text::serialized_name,
    wire::{Dialect, Route, dialect::Capabilities},
    workload::Entry,
};

/// The fields of the API that a row may set under their own names.
const OWN_FIELDS: [&str; 5] = ["temperature", "top_p", "stop_sequences", "thinking", "metadata"];

pub(in crate::target::http::protocol) struct MessagesProtocol {
    dialect: Dialect,
    capabilities: Capabilities,
}

impl MessagesProtocol {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, capabilities: dialect.profile().capabilities_on(Route::Messages) }
    }

    fn reads_field(&self, name: &str) -> bool {
        OWN_FIELDS.contains(&name) || self.capabilities.optional_fields.contains(&name)
    }

    /// Translates the fields that an entry has for the chat route.
    fn entry_fields(&self, entry: &Entry) -> Result<JsonObject> {
        let mut fields = JsonObject::new();
        for (name, value) in entry.details.extra.as_deref().into_iter().flatten() {
            let (name, value) = match name.as_str() {
                name if self.reads_field(name) => (name, value.clone()),
                name if has_no_effect(name, value) => continue,
                "stop" if value.is_string() => ("stop_sequences", json!([value])),
                "stop" => ("stop_sequences", value.clone()),
                "tools" => ("tools", translate_tools(value, is_native_tool, function_tool)?),
                "tool_choice" | "parallel_tool_calls" => match tool_choice(entry)? {
                    Some(choice) => ("tool_choice", choice),
                    None => continue,
                },
                "user" => ("metadata", json!({"user_id": value})),
                "response_format" if self.reads_field("output_config") => ("output_config", output_config(value)?),
                name => return Err(unknown_field(name, &self.describe_server())),
            };
            fields.insert(name.into(), value);
        }
        Ok(fields)
    }
}

impl Protocol for MessagesProtocol {
    fn dialect_name(&self) -> String {
        serialized_name(self.dialect)
    }

    fn describe_server(&self) -> String {
        describe_route(self.dialect, Route::Messages)
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn format_support(&self, _: &Entry) -> RouteFormats {
        RouteFormats::of(self.dialect, Route::Messages)
    }

    fn check_entry(&self, entry: &Entry) -> Result<()> {
        conversation_fields(&read_turns(&entry.prompt.to_messages(), &[])?)?;
        self.entry_fields(entry).map(drop)
    }

    /// An entry's fields override `extra_body`, which overrides the settings, as on the chat route. No server reads
    /// `ignore_eos` or a field for its cache on this route.
    fn encode(&self, input: &RequestInput) -> Result<EncodedRequest> {
        let settings = input.settings;
        let mut body = object_without_nulls([
            ("model", json!(input.model)),
            ("max_tokens", json!(input.entry.output_length)),
            ("temperature", json!(settings.temperature)),
            ("top_p", json!(settings.top_p)),
            ("top_k", json!(settings.top_k)),
            ("stop_sequences", json!(settings.stop_sequences())),
            ("stream", json!(settings.stream)),
        ]);
        body.extend(conversation_fields(&read_turns(&input.messages(), input.image_urls)?)?);
        let neutral_fields = self.dialect.profile().neutral_fields;
        add_neutral_fields(&mut body, neutral_fields.iter().filter(|field| self.reads_field(field.name)), input);
        merge_patch(&mut body, &settings.extra_body);
        merge_patch(&mut body, &self.entry_fields(input.entry)?);
        Ok(EncodedRequest { route: Route::Messages, body })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<MessagesDecoder>::default()
    }
}

fn is_native_tool(tool: &Value) -> bool {
    tool["input_schema"].is_object()
}

fn function_tool(tool: FunctionTool) -> Value {
    Value::Object(object_without_nulls([
        ("name", json!(tool.name)),
        ("description", json!(tool.description)),
        ("input_schema", tool.parameters),
        ("strict", json!(tool.is_strict.then_some(true))),
    ]))
}

/// Joins an entry's `tool_choice` and `parallel_tool_calls`, which are one field here. It is `None` for the defaults.
fn tool_choice(entry: &Entry) -> Result<Option<Value>> {
    let given = entry.extra_field("tool_choice").unwrap_or(&Value::Null);
    let is_serial = entry.extra_field("parallel_tool_calls") == Some(&Value::Bool(false));
    let mut choice = match (given.as_str(), chosen_function(given)) {
        _ if given.is_null() && !is_serial => return Ok(None),
        _ if given.is_null() => json!({"type": "auto"}),
        (Some("none"), _) => return Ok(Some(json!({"type": "none"}))),
        (Some("auto"), _) => json!({"type": "auto"}),
        (Some("required"), _) => json!({"type": "any"}),
        (None, Some(name)) => json!({"type": "tool", "name": name}),
        _ if matches!(given["type"].as_str(), Some("auto" | "any" | "tool" | "none")) => given.clone(),
        _ => return Err(untranslatable("this form of `tool_choice`")),
    };
    if is_serial {
        choice["disable_parallel_tool_use"] = true.into();
    }
    Ok(Some(choice))
}

fn output_config(response_format: &Value) -> Result<Value> {
    match &response_format["json_schema"]["schema"] {
        schema @ Value::Object(_) => Ok(json!({"format": {"type": "json_schema", "schema": schema}})),
        _ => Err(untranslatable("a `response_format` without a JSON Schema")),
    }
}
