//! Tells a row's format from its fields, and takes what a request needs from them.

use serde_json::{Map, Value};

use super::{BLOCK_TOKENS, Body, Fault, Filter, Row, plain_letters};
use crate::{
    request::{Message, Prompt},
    spec::{Format, OWNED_FIELDS},
    text::excerpt,
};

type Object = Map<String, Value>;

/// An object whose names are compared without case or punctuation. A null is a field left out.
struct Fields(Vec<(String, Value)>);

impl Fields {
    fn new(object: Object) -> Self {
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

    fn take(&mut self, name: &str) -> Option<Value> {
        self.position(name).map(|at| self.0.remove(at).1)
    }

    fn text(&mut self, name: &str) -> Result<Option<String>, Fault> {
        self.take(name)
            .map(|value| {
                scalar(&value).ok_or_else(|| Fault::new(format!("`{name}` is not text"), "write it as a JSON string"))
            })
            .transpose()
    }

    fn list(&mut self, name: &str) -> Result<Option<Vec<Value>>, Fault> {
        match self.take(name) {
            Some(Value::Array(items)) => Ok(Some(items)),
            Some(_) => Err(Fault::new(format!("`{name}` is not a list"), "write it as a JSON array")),
            None => Ok(None),
        }
    }

    /// The first of `names` that is there.
    fn length(&mut self, names: &[&str]) -> Result<Option<u32>, Fault> {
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

/// The row, unless the filter leaves it out.
pub(super) fn interpret(object: Object, number: u64, line: u32, filter: &Filter) -> Result<Option<Row>, Fault> {
    let mut fields = Fields::new(object);
    let value_of = |name: &str| fields.position(name).and_then(|at| scalar(&fields.0[at].1));
    if filter.iter().any(|(name, wanted)| value_of(name).as_ref() != Some(wanted)) {
        return Ok(None);
    }
    let timestamp = fields.take("timestamp");
    let mut name = fields.text("session_id")?;
    let (format, body, output_length, extra) = match fields.take("body") {
        Some(Value::Object(body)) => {
            name = fields.text("custom_id")?;
            batch_request(body)?
        }
        _ => {
            let output_length = fields.length(&["output_length", "output_tokens", "max_tokens"])?;
            let (format, body) = body(&mut fields, output_length.is_some())?;
            let mut extra = extra(fields.take("extra"))?;
            if matches!(body, Body::Prompt(Prompt::Chat(_))) {
                extra.extend(
                    ["tools", "tool_choice"].iter().filter_map(|name| Some((name.to_string(), fields.take(name)?))),
                );
            }
            (format, body, output_length, extra)
        }
    };
    let timestamp = match timestamp.map(|value| (self::number(&value).filter(|ms| ms.abs() < 1e15), value)) {
        // In other formats, it may be only a note of when the words were said.
        Some((None, value)) if matches!(format, Format::Frozen | Format::Mooncake) => {
            return Err(Fault::new(
                format!("`timestamp` is {}", excerpt(&value.to_string(), 40)),
                "write a number of milliseconds",
            ));
        }
        other => other.and_then(|(milliseconds, _)| milliseconds),
    };
    let extra = Some(Box::new(extra)).filter(|extra| !extra.is_empty());
    Ok(Some(Row { number, line, format, body, name, output_length, timestamp, extra }))
}

fn body(fields: &mut Fields, has_length: bool) -> Result<(Format, Body), Fault> {
    if fields.has("text_input") && fields.has("messages") {
        return Err(Fault::new("this row has both `text_input` and `messages`", "keep one of the two"));
    }
    if has_length && fields.has("delay") {
        return Err(Fault::new(
            "`delay` is a pause within a session, which inferlab does not play",
            "give the row a `timestamp` instead",
        ));
    }
    if let Some(media) = ["image", "images", "audio", "audios", "video", "videos"].iter().find(|name| fields.has(name))
    {
        return Err(Fault::new(
            format!("this row's `{media}` would not be sent"),
            "put media in the parts of `messages`, or use `source.images`",
        ));
    }
    let text = |text| Body::Prompt(Prompt::Text(text));
    if let Some(input) = fields.text("text_input")? {
        return Ok((Format::Frozen, text(input)));
    }
    if let Some(items) = fields.list("messages")? {
        let messages = messages(items)?;
        return Ok(if has_length {
            (Format::Frozen, Body::Prompt(Prompt::Chat(messages)))
        } else {
            (Format::Messages, Body::Conversation(messages))
        });
    }
    if let Some(items) = fields.list("conversations")? {
        return Ok((
            Format::Sharegpt,
            Body::Conversation(items.into_iter().map(sharegpt_turn).collect::<Result<_, _>>()?),
        ));
    }
    if let Some(question) = fields.text("question")? {
        let answer = fields.text("answer")?.map(|answer| Message::new("assistant", answer));
        return Ok((
            Format::QuestionAnswer,
            Body::Conversation([Message::new("user", question)].into_iter().chain(answer).collect()),
        ));
    }
    if let Some(turns) = fields.list("turns")? {
        let first = turns.iter().filter_map(Value::as_str).find(|turn| !turn.trim().is_empty());
        return Ok((
            Format::Prompts,
            Body::Conversation(first.map(|turn| Message::new("user", turn)).into_iter().collect()),
        ));
    }
    if let Some(prompt) = fields.text("prompt")?.or(fields.text("text")?) {
        return Ok((Format::Prompts, text(prompt)));
    }
    if let Some(tokens) = fields.length(&["input_length"])? {
        return Ok((
            Format::Mooncake,
            Body::Length { tokens, blocks: blocks(fields.list("hash_ids")?.unwrap_or_default(), tokens)? },
        ));
    }
    let names: Vec<&str> = fields.0.iter().map(|(name, _)| &**name).collect();
    let cause = format!("no prompt was found among the fields [{}]", excerpt(&names.join(", "), 200));
    Err(Fault::new(
        cause,
        "give each row `text_input`, `messages`, `conversations`, `question`, `prompt`, `text`, `turns` or `input_length`",
    ))
}

fn messages(items: Vec<Value>) -> Result<Vec<Message>, Fault> {
    let message = |item: Value| {
        let is_sound = item.get("content").is_some_and(|content| content.is_string() || content.is_array())
            || item.get("tool_calls").is_some();
        serde_json::from_value(item).ok().filter(|_| is_sound)
    };
    items.into_iter().map(message).collect::<Option<_>>().ok_or_else(|| {
        Fault::new(
            "a message lacks its `role` or its `content`",
            "write each as {\"role\": \"user\", \"content\": \"text\"}",
        )
    })
}

fn sharegpt_turn(item: Value) -> Result<Message, Fault> {
    let mut turn = Fields::new(if let Value::Object(object) = item { object } else { Map::new() });
    let speaker = turn.text("from")?.or(turn.text("role")?).ok_or_else(|| {
        Fault::new("a turn has no `from`", "write each as {\"from\": \"human\", \"value\": \"text\"}")
    })?;
    let speaker = speaker.trim().to_lowercase();
    let role = match &*speaker {
        "human" => "user",
        "gpt" | "chatgpt" | "bing" | "bard" => "assistant",
        other => other,
    };
    Ok(Message::new(role, turn.text("value")?.or(turn.text("content")?).unwrap_or_default()))
}

fn blocks(ids: Vec<Value>, tokens: u32) -> Result<Vec<u64>, Fault> {
    if !ids.is_empty() && ![tokens / BLOCK_TOKENS, tokens.div_ceil(BLOCK_TOKENS)].contains(&(ids.len() as u32)) {
        let cause = format!("{} `hash_ids` do not fit {tokens} tokens in blocks of {BLOCK_TOKENS}", ids.len());
        return Err(Fault::new(cause, "give one id for each block of 512 tokens"));
    }
    let id = |id: &Value| {
        id.as_u64().or_else(|| {
            Some(id.as_i64().or_else(|| number(id).filter(|id| id.fract() == 0.0).map(|id| id as i64))? as u64)
        })
    };
    ids.iter()
        .map(id)
        .collect::<Option<_>>()
        .ok_or_else(|| Fault::new("one of the `hash_ids` is not a whole number", "write a list of whole numbers"))
}

fn extra(value: Option<Value>) -> Result<Object, Fault> {
    match value {
        None => Ok(Map::new()),
        Some(Value::Object(extra)) => match OWNED_FIELDS.iter().find(|(field, _)| extra.contains_key(*field)) {
            Some((field, _)) => Err(Fault::new(
                format!("a row cannot add `{field}` to its request"),
                "remove it: the row's own fields and the spec decide it",
            )),
            None => Ok(extra),
        },
        Some(_) => Err(Fault::new("`extra` is not an object", "write it as a JSON object")),
    }
}

/// The `body` of a line of an OpenAI batch file. The spec decides the model and the streaming.
fn batch_request(mut body: Object) -> Result<(Format, Body, Option<u32>, Object), Fault> {
    let own = ["messages", "prompt", "max_completion_tokens", "max_tokens", "model", "stream", "stream_options"];
    let mut fields = Fields::new(own.iter().filter_map(|name| body.shift_remove_entry(*name)).collect());
    body.retain(|name, value| !(name == "n" && *value == 1));
    let prompt = match (fields.list("messages")?, fields.text("prompt")?) {
        (Some(items), _) => Prompt::Chat(messages(items)?),
        (None, Some(text)) => Prompt::Text(text),
        (None, None) => {
            return Err(Fault::new(
                "this batch request has no `messages` or `prompt`",
                "keep only requests to the chat and completions routes",
            ));
        }
    };
    Ok((Format::OpenaiBatch, Body::Prompt(prompt), fields.length(&own[2..4])?, extra(Some(body.into()))?))
}
