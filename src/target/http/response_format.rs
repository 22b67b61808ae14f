//! Gives an entry the `response_format` that applies to it, in the form that its server's route takes.

use std::borrow::Cow;

use serde_json::json;

use super::protocol::{Protocol, RouteFormats};
use crate::{
    error::{Error, Result},
    request::ResponseFormat,
    spec::RequestSettings,
    wire::{Route, dialect::FormatSupport},
    workload::Entry,
};

const FIELD: &str = "response_format";

/// Returns the entry with its own format or the spec's, or an error if the route would not enforce that format.
/// A format in some server's own form is sent as it is.
pub(super) fn with_response_format<'a>(
    entry: &'a Entry,
    settings: &RequestSettings,
    protocol: &dyn Protocol,
) -> Result<Cow<'a, Entry>> {
    if settings.forces_call(|name| entry.extra_field(name)) && !protocol.capabilities().honours_tool_choice {
        let cause = format!("a server of dialect `{}` does not honour `tool_choice`", protocol.dialect_name());
        return Err(Error::input(cause).fix("remove it, so that the model decides whether to call a tool"));
    }
    let mut formatted = in_form_of_route(entry, settings, protocol)?;
    let is_set_in_spec = settings.extra_body.contains_key("ignore_eos");
    if settings.is_structured(|name| entry.extra_field(name)) && !is_set_in_spec {
        // A server that ignores its end token cannot end the reply with its JSON or its call.
        formatted.to_mut().details.extra.get_or_insert_default().entry("ignore_eos").or_insert(false.into());
    }
    Ok(formatted)
}

fn in_form_of_route<'a>(
    entry: &'a Entry,
    settings: &RequestSettings,
    protocol: &dyn Protocol,
) -> Result<Cow<'a, Entry>> {
    let value = match entry.extra_field(FIELD) {
        Some(own) => own.clone(),
        None if settings.asks_for_json() => json!(settings.response_format),
        None => return Ok(Cow::Borrowed(entry)),
    };
    let Some(format) = ResponseFormat::read(&value) else { return Ok(Cow::Borrowed(entry)) };
    let RouteFormats { route, support } = protocol.format_support(entry);

    let mut entry = entry.clone();
    let fields = entry.details.extra.get_or_insert_default();
    match (format, support) {
        (ResponseFormat::JsonObject, FormatSupport::ObjectAsSchema) => {
            let schema = json!({"name": "reply", "schema": format.schema()});
            fields.insert(FIELD.into(), json!({"type": "json_schema", "json_schema": schema}));
        }
        (_, FormatSupport::Full | FormatSupport::ObjectAsSchema)
        | (ResponseFormat::JsonSchema(_), FormatSupport::SchemaOnly) => {
            fields.insert(FIELD.into(), value.clone());
        }
        (ResponseFormat::Text, _) => {
            fields.shift_remove(FIELD);
        }
        (_, FormatSupport::SchemaField) => {
            fields.shift_remove(FIELD);
            fields.insert("json_schema".into(), json!(format.schema()));
        }
        (ResponseFormat::JsonSchema(schema), FormatSupport::TgiGrammar) => {
            fields.shift_remove(FIELD);
            let name = if route == Route::Chat { FIELD } else { "grammar" };
            fields.insert(name.into(), json!({"type": "json", "value": schema}));
        }
        _ => return Err(unsupported_format(protocol, route, support)),
    }
    Ok(Cow::Owned(entry))
}

fn unsupported_format(protocol: &dyn Protocol, route: Route, support: FormatSupport) -> Error {
    let server = format!("the `{}` route of a server of dialect `{}`", route.path(), protocol.dialect_name());
    if support != FormatSupport::Unsupported {
        return Error::input(format!("{server} is not known to honour a `response_format` without a schema"))
            .fix("use the type `json_schema`");
    }
    let other_route = if route == Route::Chat { "" } else { "use `api: chat`, " };
    Error::input(format!("{server} is not known to honour `response_format`")).fix(format!(
        "remove it, {other_route}set `target.server`, or send the server's own field with `request.extra_body`"
    ))
}
