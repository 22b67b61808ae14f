//! Reads the request that a row describes: its prompt, its output length and the extra fields of its body.

use serde_json::{Value, json};

use super::{
    body::{self, FoundBody},
    fields::{JsonObject, RowFields, as_number},
    messages, request_fields,
    row::{Row, RowBody, RowPosition},
    row_error::RowError,
};
use crate::{
    request::{Message, Prompt},
    spec::{DatasetFormat, RESERVED_BODY_FIELDS},
    text::excerpt,
};

/// The names of a row's output length, in the order in which they are looked for.
pub(super) const OUTPUT_LENGTH_FIELDS: [&str; 4] =
    ["output_length", "output_tokens", "max_tokens", "max_completion_tokens"];
/// The fields of a batch request's body that are not passed on as they are, because the row or the spec decides them.
const BATCH_BODY_FIELDS: [&str; 7] =
    ["messages", "prompt", "max_completion_tokens", "max_tokens", "model", "stream", "stream_options"];

/// Takes a row's request out of its `fields`.
///
/// A row without a prompt is an error, unless its prompt field was null. It then has an empty prompt, in the
/// `null_prompt_format`.
pub(super) fn read(
    fields: &mut RowFields,
    position: RowPosition,
    null_prompt_format: Option<DatasetFormat>,
) -> Result<Row, RowError> {
    let session_id = fields.take_text("session_id")?;
    if fields.get("body").is_some_and(Value::is_object)
        && let Some(Value::Object(body)) = fields.take("body")
    {
        return read_batch_request(fields, body, position);
    }

    let mut row = read_prompt(fields, position, null_prompt_format)?;
    row.name = session_id;
    let mut extra = check_extra(fields.take("extra"))?;
    if matches!(row.body, RowBody::Length { .. }) {
        row.error_if_selected = unsendable_trace_row_error(fields).map(Box::new);
    } else {
        take_request_fields(fields, &mut row, &mut extra);
    }
    row.extra = boxed_unless_empty(extra);
    Ok(row)
}

/// Starts a row with its format, its body and its output length.
fn read_prompt(
    fields: &mut RowFields,
    position: RowPosition,
    null_prompt_format: Option<DatasetFormat>,
) -> Result<Row, RowError> {
    let has_object_turns = fields.get("turns").is_some_and(|turns| turns[0].is_object());
    if has_object_turns {
        body::flatten_object_turns(fields)?;
    }
    let has_api_limit = fields.has("max_tokens") || fields.has("max_completion_tokens");
    let is_api_request = has_api_limit && (fields.has("model") || fields.has("stream"));
    let output_length = fields.take_token_count(&OUTPUT_LENGTH_FIELDS)?;

    let FoundBody { format, mut body } = match (body::take_body(fields, output_length)?, null_prompt_format) {
        (Some(found), _) => found,
        (None, Some(format)) => FoundBody::text(format, String::new()),
        (None, None) => return Err(no_prompt_error(fields)),
    };
    if let RowBody::Prompt(Prompt::Text(text)) = &body
        && format == DatasetFormat::Prompts
        && !text.is_empty()
        && (has_object_turns || has_chat_fields(fields))
    {
        body = RowBody::Prompt(Prompt::Chat(vec![Message::new("user", text)]));
    }
    let is_logged_request = is_api_request && !matches!(body, RowBody::Length { .. });
    Ok(Row { output_length, is_logged_request, ..Row::new(position, format, body) })
}

/// Whether a row has a system prompt or tools that are not empty. Only a chat can carry those.
fn has_chat_fields(fields: &RowFields) -> bool {
    let is_empty = |value: &Value| *value == "" || *value == "[]" || *value == json!([]);
    let mut values = ["system", "system_prompt", "tools"].into_iter().filter_map(|name| fields.get(name));
    values.any(|value| !is_empty(value))
}

fn no_prompt_error(fields: &RowFields) -> RowError {
    let names: Vec<&str> = fields.names().collect();
    RowError::new(
        format!("no prompt was found among the fields [{}]", excerpt(&names.join(", "), 200)),
        "give each row `text_input`, `messages`, `conversations`, `question`, `prompt`, `text`, `turns` or `input_length`",
    )
    .typical_of_logs()
}

/// Moves a row's system prompt into its messages, and its tools and generation settings into `extra`.
pub(super) fn take_request_fields(fields: &mut RowFields, row: &mut Row, extra: &mut JsonObject) {
    if let RowBody::Conversation(messages) | RowBody::Prompt(Prompt::Chat(messages)) = &mut row.body {
        add_system_message(fields, messages);
        extra.extend(request_fields::take_tools(fields));
    }

    let is_conversation = matches!(row.body, RowBody::Conversation(_));
    let ends_in_answer = is_conversation && row.body.messages().last().is_some_and(|last| last.role == "assistant");
    let generation = request_fields::take_generation(fields);
    // Generation settings mark a logged request. But a conversation that ends in an answer takes that answer's length,
    // which its output reaches only under `ignore_eos`.
    row.is_logged_request |= generation.contains_key("response_format") || (!generation.is_empty() && !ends_in_answer);
    extra.extend(generation);

    if is_conversation && extra.get("tools") == Some(&json!([])) {
        extra.shift_remove("tools");
    }
}

/// Puts a row's `system` or `system_prompt` before its messages, unless they already start with instructions.
fn add_system_message(fields: &mut RowFields, messages: &mut Vec<Message>) {
    let Some(first) = messages.first() else { return };
    if first.role == "system" || first.role == "developer" {
        return;
    }

    let is_content = |name: &&str| fields.get(name).is_some_and(|value| value.is_string() || value.is_array());
    let Some(name) = ["system", "system_prompt"].into_iter().find(is_content) else { return };
    let Some(content) = fields.take(name) else { return };
    let message = Message { content, ..Message::new("system", "") };
    if !message.text().is_empty() {
        messages.insert(0, message);
    }
}

/// Returns the reason why a trace's row cannot be sent as a request of its own, if there is one.
fn unsendable_trace_row_error(fields: &mut RowFields) -> Option<RowError> {
    let image_count = fields.take("num_images").as_ref().and_then(as_number);
    if image_count.is_some_and(|count| count > 0.0) {
        return Some(RowError::had_images("num_images"));
    }

    // Only in Bailian's traces does `type` say what the input was.
    if fields.has("parent_chat_id") && *fields.get("type")? == "image" {
        return Some(RowError::had_images("type"));
    }
    None
}

/// Checks that a row's `extra` is an object, and has none of the request fields that inferlab sets itself.
fn check_extra(value: Option<Value>) -> Result<JsonObject, RowError> {
    let extra = match value {
        None => return Ok(JsonObject::new()),
        Some(Value::Object(extra)) => extra,
        Some(_) => return Err(RowError::new("`extra` is not an object", "write it as a JSON object")),
    };
    if let Some(field) = RESERVED_BODY_FIELDS.iter().find(|field| extra.contains_key(field.name)) {
        return Err(RowError::new(
            format!("a row cannot add `{}` to its request", field.name),
            "remove it: the row's own fields and the spec decide it",
        ));
    }
    Ok(extra)
}

fn boxed_unless_empty(extra: JsonObject) -> Option<Box<JsonObject>> {
    if extra.is_empty() { None } else { Some(Box::new(extra)) }
}

/// Reads a line of an OpenAI batch file from its `body` and its other `fields`.
fn read_batch_request(fields: &mut RowFields, mut body: JsonObject, position: RowPosition) -> Result<Row, RowError> {
    let name = fields.take_text("custom_id")?;
    // The body shows the route, so these two do not count as ignored.
    fields.take("method");
    fields.take("url");

    let mut body_fields =
        RowFields::new(BATCH_BODY_FIELDS.iter().filter_map(|name| body.shift_remove_entry(*name)).collect());
    // Asking for one completion is the default.
    body.retain(|name, value| !(name == "n" && *value == 1));

    let prompt = match (body_fields.take_list("messages")?, body_fields.take_text("prompt")?) {
        (Some(items), _) => Prompt::Chat(messages::from_openai(items)?),
        (None, Some(text)) => Prompt::Text(text),
        (None, None) => {
            return Err(RowError::new(
                "this batch request has no `messages` or `prompt`",
                "keep only requests to the chat and completions routes",
            ));
        }
    };
    let output_length = body_fields.take_token_count(&["max_completion_tokens", "max_tokens"])?;
    let extra = boxed_unless_empty(check_extra(Some(body.into()))?);
    // What is left, such as the model and the streaming, is reported as ignored.
    fields.append(body_fields);

    let row = Row::new(position, DatasetFormat::OpenaiBatch, RowBody::Prompt(prompt));
    Ok(Row { name, output_length, extra, is_logged_request: true, ..row })
}
