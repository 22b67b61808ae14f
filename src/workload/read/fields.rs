//! Tells a row's format from its fields, and takes what a request needs from them.

use serde_json::{Map, Value, json};

use super::{
    Body, Options, Row, RowError, dates, messages, plain, plain_letters, request_fields,
    sessions::Sessions,
    timestamps::{Clock, FormatUnit},
};
use crate::{
    request::{Message, Prompt},
    spec::{DatasetFormat, OWNED_FIELDS, TimeUnit},
    text::excerpt,
};

type JsonObject = Map<String, Value>;

/// The names of a row's output length, in the order in which they are looked for.
pub(super) const OUTPUT_LENGTHS: [&str; 4] = ["output_length", "output_tokens", "max_tokens", "max_completion_tokens"];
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

/// An object whose names are compared without case or punctuation. A null is a field left out.
pub(super) struct Fields(Vec<(String, Value)>);

impl Fields {
    pub fn new(object: JsonObject) -> Self {
        Self(object.into_iter().filter(|(_, value)| !value.is_null()).collect())
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0
            .iter()
            .position(|(written, _)| written == name)
            .or_else(|| self.0.iter().position(|(written, _)| plain_letters(written).eq(plain_letters(name))))
    }

    fn has(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.position(name).map(|at| self.0.remove(at).1)
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>, RowError> {
        self.take(name)
            .map(|value| {
                scalar(&value)
                    .ok_or_else(|| RowError::new(format!("`{name}` is not text"), "write it as a JSON string"))
            })
            .transpose()
    }

    fn list(&mut self, name: &str) -> Result<Option<Vec<Value>>, RowError> {
        match self.take(name) {
            Some(Value::Array(items)) => Ok(Some(items)),
            Some(_) => Err(RowError::new(format!("`{name}` is not a list"), "write it as a JSON array")),
            None => Ok(None),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.position(name).map(|at| &self.0[at].1)
    }

    /// The first of `names` that is there.
    fn length(&mut self, names: &[&str]) -> Result<Option<u32>, RowError> {
        let found = names.iter().find_map(|name| Some((name, self.take(name)?)));
        found.map(|(name, value)| super::length(&format!("`{name}`"), &value, number(&value))).transpose()
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

/// Makes rows of the objects of one file.
pub(super) struct Interpreter {
    pub options: Options,
    pub clock: Clock,
    sessions: Sessions,
}

impl Interpreter {
    pub fn new(options: Options) -> Self {
        Self { clock: Clock::new(options.timestamp_unit), sessions: Sessions::default(), options }
    }

    /// The row, unless the filter leaves it out. `is_frozen` says that inferlab itself wrote it, as an entry.
    pub fn row(
        &mut self,
        object: JsonObject,
        number: u64,
        line: u32,
        is_frozen: bool,
    ) -> Result<Option<Row>, RowError> {
        let is_null = |name: &str| {
            object.iter().any(|(key, value)| value.is_null() && plain_letters(key).eq(plain_letters(name)))
        };
        let null_prompt = PROMPT_FIELDS.iter().find(|(name, _)| is_null(name)).map(|&(_, format)| format);
        let mut fields = Fields::new(object);
        let value_of = |name: &str| fields.position(name).and_then(|at| scalar(&fields.0[at].1));
        if self.options.filter.iter().any(|(name, wanted)| value_of(name).as_ref() != Some(wanted)) {
            return Ok(None);
        }
        let format_unit = match fields.has("parent_chat_id") {
            // Bailian's traces have Mooncake's field names, and their own for the turns of a chat.
            true => FormatUnit::Usually(TimeUnit::Seconds),
            false if is_frozen => FormatUnit::Frozen,
            false => FormatUnit::Unknown,
        };
        let mut row = Row::new(number, line, DatasetFormat::Prompts, Body::Prompt(Prompt::Text(String::new())));
        row.name = fields.text("session_id")?;
        match fields.position("body").filter(|&at| fields.0[at].1.is_object()) {
            Some(_) => read_batch_request(&mut fields, &mut row)?,
            None => read_request(&mut fields, null_prompt, &mut row)?,
        }
        self.read_timestamp(&mut fields, format_unit, &mut row)?;
        // The `session_id` of a frozen entry is only its name.
        if !is_frozen {
            self.sessions.add(&row)?;
        }
        row.extra = row.extra.filter(|extra| !extra.is_empty());
        let unused = fields.0.into_iter().map(|(name, _)| name);
        row.ignored = unused.filter(|name| !self.options.filter.contains_key(&plain(name))).collect();
        Ok(Some(row))
    }

    fn read_timestamp(&mut self, fields: &mut Fields, format_unit: FormatUnit, row: &mut Row) -> Result<(), RowError> {
        let Some(value) = fields.take("timestamp") else { return Ok(()) };
        // In other formats, a timestamp may be only a note of when the words were said.
        let is_needed =
            self.options.plays_times || matches!(row.format, DatasetFormat::Frozen | DatasetFormat::Mooncake);
        row.timestamp = match number(&value) {
            Some(time) if is_needed || self.options.timestamp_unit.is_some() => {
                Some(self.clock.milliseconds(time, format_unit))
            }
            Some(note) => Some(note),
            _ => value.as_str().filter(|_| is_needed).and_then(dates::iso_milliseconds),
        }
        .filter(|milliseconds| milliseconds.abs() < 1e15);
        row.is_unit_assumed = self.clock.is_assumed;
        match row.timestamp {
            Some(_) => {}
            None if is_needed => {
                return Err(RowError::new(
                    format!("`timestamp` is {}", excerpt(&value.to_string(), 40)),
                    "write a number, in the unit of `source.timestamp_unit`, or a date such as 2023-11-16T18:17:03.979Z",
                ));
            }
            None => fields.0.push(("timestamp".into(), value)),
        }
        Ok(())
    }
}

fn read_request(fields: &mut Fields, null_prompt: Option<DatasetFormat>, row: &mut Row) -> Result<(), RowError> {
    let has_object_turns = take_first_turn(fields)?;
    let has_api_limit = fields.has("max_tokens") || fields.has("max_completion_tokens");
    let is_body = has_api_limit && (fields.has("model") || fields.has("stream"));
    row.output_length = fields.length(&OUTPUT_LENGTHS)?;
    let has_length = row.output_length.is_some();
    (row.format, row.body) = match (body(fields, has_length)?, null_prompt) {
        (Some(found), _) => found,
        (None, Some(format)) => (format, Body::Prompt(Prompt::Text(String::new()))),
        (None, None) => return Err(no_prompt(fields)),
    };
    let is_filled = |name| fields.get(name).is_some_and(|value| *value != "" && *value != "[]" && *value != json!([]));
    let is_chat = has_object_turns || ["system", "system_prompt", "tools"].into_iter().any(is_filled);
    if let (DatasetFormat::Prompts, Body::Prompt(Prompt::Text(text)), true) = (row.format, &row.body, is_chat)
        && !text.is_empty()
    {
        row.body = Body::Prompt(Prompt::Chat(vec![Message::new("user", text)]));
    }

    let mut extra = extra(fields.take("extra"))?;
    match &mut row.body {
        Body::Length { .. } => row.obstacle = trace_obstacle(fields).map(Box::new),
        Body::Conversation(messages) | Body::Prompt(Prompt::Chat(messages)) => {
            add_system_message(fields, messages);
            extra.extend(request_fields::take_tools(fields));
        }
        Body::Prompt(Prompt::Text(_)) => {}
    }
    if !matches!(row.body, Body::Length { .. }) {
        let own = request_fields::take_generation(fields);
        // A conversation that ends in an answer gets that answer's length, which `ignore_eos` must hold it to.
        let ends_in_answer = matches!(&row.body, Body::Conversation(messages) if messages.last().is_some_and(|last| last.role == "assistant"));
        row.is_logged_request = is_body || own.contains_key("response_format") || (!own.is_empty() && !ends_in_answer);
        extra.extend(own);
    }
    if matches!(row.body, Body::Conversation(_)) {
        extra.retain(|name, value| name != "tools" || value.as_array().is_none_or(|tools| !tools.is_empty()));
    }
    row.extra = Some(Box::new(extra));
    Ok(())
}

/// Makes the first of AIPerf's `turns` of objects the row's own fields. True if the row has such turns.
fn take_first_turn(fields: &mut Fields) -> Result<bool, RowError> {
    if !fields.position("turns").is_some_and(|at| fields.0[at].1[0].is_object()) {
        return Ok(false);
    }
    let mut turns = fields.list("turns")?.unwrap_or_default();
    if turns[0].get("content").is_some() {
        fields.0.push(("messages".into(), turns.into()));
        return Ok(true);
    }
    if turns.len() > 1 && turns[0]["role"] == "system" {
        fields.0.push(("system".into(), turns.remove(0)["text"].take()));
    }
    note_later_turns(fields, turns.len());
    if let Some(Value::Object(first)) = turns.into_iter().next() {
        fields.0.splice(0..0, Fields::new(first).0);
    }
    Ok(true)
}

fn note_later_turns(fields: &mut Fields, turns: usize) {
    if turns > 1 {
        fields.0.push(("turns after the first".into(), true.into()));
    }
}

fn add_system_message(fields: &mut Fields, messages: &mut Vec<Message>) {
    let has_one = messages.first().is_none_or(|first| matches!(&*first.role, "system" | "developer"));
    let is_content = |name: &&str| fields.get(name).is_some_and(|value| value.is_string() || value.is_array());
    let column = ["system", "system_prompt"].into_iter().find(is_content).filter(|_| !has_one);
    let message =
        column.and_then(|name| fields.take(name)).map(|content| Message { content, ..Message::new("system", "") });
    messages.splice(0..0, message.filter(|message| !message.text().is_empty()));
}

/// Why a trace's row cannot be sent as a request of its own, if it cannot.
fn trace_obstacle(fields: &mut Fields) -> Option<RowError> {
    let mut count = |name| fields.take(name).as_ref().and_then(number);
    if count("num_images").is_some_and(|images| images > 0.0) {
        return Some(RowError::images("num_images"));
    }
    let parent = count("parent_chat_id")?;
    if parent >= 0.0 {
        return Some(RowError::new(
            "this row's `parent_chat_id` makes it a later turn of a conversation, which inferlab does not play",
            "keep only the first turns, or remove the field to send each row as a request of its own",
        ));
    }
    fields.position("type").filter(|&at| fields.0[at].1 == "image").map(|_| RowError::images("type"))
}

/// `None` if the row has no prompt.
fn body(fields: &mut Fields, has_length: bool) -> Result<Option<(DatasetFormat, Body)>, RowError> {
    if fields.has("text_input") && fields.has("messages") {
        return Err(RowError::new("this row has both `text_input` and `messages`", "keep one of the two"));
    }
    if has_length && fields.has("delay") {
        return Err(RowError::new(
            "`delay` is a pause within a session, which inferlab does not play",
            "give the row a `timestamp` instead",
        ));
    }
    if let Some(media) = ["image", "images", "audio", "audios", "video", "videos"].iter().find(|name| fields.has(name))
    {
        return Err(RowError::new(
            format!("this row's `{media}` would not be sent"),
            "put media in the parts of `messages`, or use `source.images`",
        ));
    }
    let text = |text| Body::Prompt(Prompt::Text(text));
    if let Some(input) = fields.text("text_input")? {
        return Ok(Some((DatasetFormat::Frozen, text(input))));
    }
    if let Some(items) = fields.list("messages")? {
        let messages = messages::openai(items)?;
        return Ok(Some(match has_length {
            true => (DatasetFormat::Frozen, Body::Prompt(Prompt::Chat(messages))),
            false => (DatasetFormat::Messages, Body::Conversation(messages)),
        }));
    }
    if let Some(items) = fields.list("conversations")? {
        return Ok(Some((DatasetFormat::Sharegpt, Body::Conversation(messages::sharegpt(items)?))));
    }
    if let Some(question) = fields.text("question")? {
        let mut messages = vec![Message::new("user", question)];
        messages.extend(fields.text("answer")?.map(|answer| Message::new("assistant", answer)));
        return Ok(Some((DatasetFormat::QuestionAnswer, Body::Conversation(messages))));
    }
    if let Some(turns) = fields.list("turns")? {
        let turns: Vec<&str> = turns.iter().filter_map(Value::as_str).filter(|turn| !turn.trim().is_empty()).collect();
        note_later_turns(fields, turns.len());
        let first = turns.first().map(|turn| Message::new("user", *turn));
        return Ok(Some((DatasetFormat::Prompts, Body::Conversation(first.into_iter().collect()))));
    }
    for name in ["prompt", "text"] {
        if let Some(prompt) = fields.text(name)? {
            return Ok(Some((DatasetFormat::Prompts, text(prompt))));
        }
    }
    let Some(tokens) = fields.length(&["input_length"])? else { return Ok(None) };
    let blocks = block_ids(fields.list("hash_ids")?.unwrap_or_default())?;
    Ok(Some((DatasetFormat::Mooncake, Body::Length { tokens, blocks })))
}

fn no_prompt(fields: &Fields) -> RowError {
    let names: Vec<&str> = fields.0.iter().map(|(name, _)| &**name).collect();
    RowError::new(
        format!("no prompt was found among the fields [{}]", excerpt(&names.join(", "), 200)),
        "give each row `text_input`, `messages`, `conversations`, `question`, `prompt`, `text`, `turns` or `input_length`",
    )
}

fn block_ids(ids: Vec<Value>) -> Result<Vec<u64>, RowError> {
    let id = |id: &Value| {
        id.as_u64().or_else(|| {
            Some(id.as_i64().or_else(|| number(id).filter(|id| id.fract() == 0.0).map(|id| id as i64))? as u64)
        })
    };
    ids.iter()
        .map(id)
        .collect::<Option<_>>()
        .ok_or_else(|| RowError::new("one of the `hash_ids` is not a whole number", "write a list of whole numbers"))
}

fn extra(value: Option<Value>) -> Result<JsonObject, RowError> {
    match value {
        None => Ok(Map::new()),
        Some(Value::Object(extra)) => match OWNED_FIELDS.iter().find(|(field, _)| extra.contains_key(*field)) {
            Some((field, _)) => Err(RowError::new(
                format!("a row cannot add `{field}` to its request"),
                "remove it: the row's own fields and the spec decide it",
            )),
            None => Ok(extra),
        },
        Some(_) => Err(RowError::new("`extra` is not an object", "write it as a JSON object")),
    }
}

/// A line of an OpenAI batch file. The spec decides the model and the streaming.
fn read_batch_request(line: &mut Fields, row: &mut Row) -> Result<(), RowError> {
    let Some(Value::Object(mut body)) = line.take("body") else { return Ok(()) };
    row.name = line.text("custom_id")?;
    // The body itself shows the route.
    line.take("method");
    line.take("url");
    let own = ["messages", "prompt", "max_completion_tokens", "max_tokens", "model", "stream", "stream_options"];
    let mut fields = Fields::new(own.iter().filter_map(|name| body.shift_remove_entry(*name)).collect());
    body.retain(|name, value| !(name == "n" && *value == 1));
    let prompt = match (fields.list("messages")?, fields.text("prompt")?) {
        (Some(items), _) => Prompt::Chat(messages::openai(items)?),
        (None, Some(text)) => Prompt::Text(text),
        (None, None) => {
            return Err(RowError::new(
                "this batch request has no `messages` or `prompt`",
                "keep only requests to the chat and completions routes",
            ));
        }
    };
    row.format = DatasetFormat::OpenaiBatch;
    row.body = Body::Prompt(prompt);
    row.output_length = fields.length(&["max_completion_tokens", "max_tokens"])?;
    row.extra = Some(Box::new(extra(Some(body.into()))?));
    row.is_logged_request = true;
    line.0.extend(fields.0);
    Ok(())
}
