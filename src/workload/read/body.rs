//! Finds the field that holds a row's prompt, which also shows the row's format.

use serde_json::Value;

use super::{
    fields::{RowFields, as_number},
    messages,
    row::RowBody,
    row_error::RowError,
};
use crate::{
    request::{Message, Prompt},
    spec::DatasetFormat,
};

/// The fields that hold a prompt, and the format that each stands for.
pub(super) const PROMPT_FIELDS: [(&str, DatasetFormat); 7] = [
    ("text_input", DatasetFormat::Frozen),
    ("messages", DatasetFormat::Messages),
    ("conversations", DatasetFormat::Sharegpt),
    ("question", DatasetFormat::QuestionAnswer),
    ("turns", DatasetFormat::Prompts),
    ("prompt", DatasetFormat::Prompts),
    ("text", DatasetFormat::Prompts),
];
const MEDIA_FIELDS: [&str; 6] = ["image", "images", "audio", "audios", "video", "videos"];

/// A row's body, and the format that its fields show.
pub(super) struct FoundBody {
    pub format: DatasetFormat,
    pub body: RowBody,
}

impl FoundBody {
    pub fn text(format: DatasetFormat, text: String) -> Self {
        Self { format, body: RowBody::Prompt(Prompt::Text(text)) }
    }

    fn conversation(format: DatasetFormat, messages: Vec<Message>) -> Self {
        Self { format, body: RowBody::Conversation(messages) }
    }
}

/// Takes the prompt out of the fields of a row that has this `output_length`. Returns `None` if there is no prompt.
pub(super) fn take_body(fields: &mut RowFields, output_length: Option<u32>) -> Result<Option<FoundBody>, RowError> {
    check_supported(fields)?;

    if let Some(text) = fields.take_text("text_input")? {
        return Ok(Some(FoundBody::text(DatasetFormat::Frozen, text)));
    }
    if let Some(items) = fields.take_list("messages")? {
        let messages = messages::from_openai(items)?;
        // With an output length, the messages need no answer to be held out, and are a prompt as they are.
        return Ok(Some(match output_length {
            Some(_) => FoundBody { format: DatasetFormat::Frozen, body: RowBody::Prompt(Prompt::Chat(messages)) },
            None => FoundBody::conversation(DatasetFormat::Messages, messages),
        }));
    }
    if let Some(items) = fields.take_list("conversations")? {
        return Ok(Some(FoundBody::conversation(DatasetFormat::Sharegpt, messages::from_sharegpt(items)?)));
    }
    if let Some(question) = fields.take_text("question")? {
        let mut messages = vec![Message::new("user", question)];
        if let Some(answer) = fields.take_text("answer")? {
            messages.push(Message::new("assistant", answer));
        }
        return Ok(Some(FoundBody::conversation(DatasetFormat::QuestionAnswer, messages)));
    }
    if let Some(turns) = fields.take_list("turns")? {
        let texts: Vec<&str> = turns.iter().filter_map(Value::as_str).filter(|text| !text.trim().is_empty()).collect();
        note_ignored_turns(fields, texts.len());
        let first_turn = texts.iter().take(1).map(|text| Message::new("user", *text)).collect();
        return Ok(Some(FoundBody::conversation(DatasetFormat::Prompts, first_turn)));
    }
    for name in ["prompt", "text"] {
        if let Some(text) = fields.take_text(name)? {
            return Ok(Some(FoundBody::text(DatasetFormat::Prompts, text)));
        }
    }
    if let Some(tokens) = fields.take_token_count(&["input_length"])? {
        let block_ids = parse_block_ids(&fields.take_list("hash_ids")?.unwrap_or_default())?;
        return Ok(Some(FoundBody { format: DatasetFormat::Mooncake, body: RowBody::Length { tokens, block_ids } }));
    }
    take_batch(fields)
}

/// Takes the texts of an embeddings or rerank request, as `freeze` writes them.
fn take_batch(fields: &mut RowFields) -> Result<Option<FoundBody>, RowError> {
    if !fields.get("batch").is_some_and(Value::is_object) {
        return Ok(None);
    }
    let batch = serde_json::from_value(fields.take("batch").unwrap_or_default()).map_err(|_| {
        let fix = "write it as {\"inputs\": [\"text\"]}, with a \"query\" for rerank";
        RowError::new("`batch` is not a batch of texts", fix)
    })?;
    Ok(Some(FoundBody { format: DatasetFormat::Frozen, body: RowBody::Prompt(Prompt::Batch(batch)) }))
}

/// Rejects a row that has two prompts, or that describes work which would not be sent.
fn check_supported(fields: &RowFields) -> Result<(), RowError> {
    if fields.has("text_input") && fields.has("messages") {
        return Err(RowError::new("this row has both `text_input` and `messages`", "keep one of the two"));
    }
    if let Some(media) = MEDIA_FIELDS.iter().find(|name| fields.has(name)) {
        return Err(RowError::new(
            format!("this row's `{media}` would not be sent"),
            "put media in the parts of `messages`, or use `source.images`",
        ));
    }
    Ok(())
}

/// Replaces a row's `turns`, which must be a list that starts with an object, by fields that `take_body` reads.
///
/// Turns with a `content` become the row's `messages`. Otherwise they are AIPerf's, and the fields of the first become
/// the row's own.
pub(super) fn flatten_object_turns(fields: &mut RowFields) -> Result<(), RowError> {
    let mut turns = fields.take_list("turns")?.unwrap_or_default();
    if turns[0].get("content").is_some() {
        fields.push("messages", turns.into());
        return Ok(());
    }

    if turns.len() > 1 && turns[0]["role"] == "system" {
        let mut system_turn = turns.remove(0);
        fields.push("system", system_turn["text"].take());
    }
    note_ignored_turns(fields, turns.len());
    if let Some(Value::Object(first_turn)) = turns.into_iter().next() {
        fields.prepend(RowFields::new(first_turn));
    }
    Ok(())
}

/// Adds a field that nothing takes, so that the turns after the first are reported as ignored.
fn note_ignored_turns(fields: &mut RowFields, turn_count: usize) {
    if turn_count > 1 {
        fields.push("turns after the first", true.into());
    }
}

fn parse_block_ids(values: &[Value]) -> Result<Vec<u64>, RowError> {
    let ids: Option<Vec<u64>> = values.iter().map(parse_block_id).collect();
    ids.ok_or_else(|| RowError::new("one of the `hash_ids` is not a whole number", "write a list of whole numbers"))
}

/// Reads a whole number, which may be written as `7.0` or as a string. A negative one wraps around.
fn parse_block_id(value: &Value) -> Option<u64> {
    if let Some(id) = value.as_u64() {
        return Some(id);
    }
    if let Some(id) = value.as_i64() {
        return Some(id as u64);
    }
    let id = as_number(value)?;
    (id.fract() == 0.0).then_some(id as i64 as u64)
}
