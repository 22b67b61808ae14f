//! Chat templates, rendered as Hugging Face's `transformers` renders them.

use std::{collections::BTreeMap, path::PathBuf};

use minijinja::{Environment, ErrorKind, Value, syntax::SyntaxConfig, value::Serde};
use serde_json::{Map, Value as Json};

use super::{file, python_json::to_json};
use crate::{
    assets::ModelFolder,
    error::{Error, Result},
    progress::Progress,
    request::Message,
};

/// Instructions that one rendering may take, so that a template cannot hang a run.
const FUEL: u64 = 50_000_000;

/// The names that `transformers` gives the usual template, and the one for a request with tools.
const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";

/// RWKV's chat format. A blank line ends a turn, so none may be inside one.
const RWKV: &str = "{% for m in messages %}{{ 'Observation' if m.role == 'tool' else m.role | capitalize }}: \
    {{ m.content | trim | lines | select('is_text') | join('\\n') }}\n\n{% endfor %}Assistant:";

/// What a template that asks for the date is told.
#[derive(Clone, Copy)]
pub(crate) enum TemplateDate {
    Today,
    /// 1 January 2025, so that a population is the same on every day.
    Fixed,
}

pub(super) struct ChatTemplate {
    /// A template that does not compile is an error only to those who render it.
    environment: Result<Environment<'static>, String>,
    path: PathBuf,
    /// The text that ends the assistant's turn, in a format that has no token for it.
    pub end_of_turn: Option<&'static str>,
}

/// What a template is told beside the messages: `tools`, and a request's `chat_template_kwargs`.
pub(crate) type TemplateVariables = Map<String, Json>;

/// The variables that the fields of a request give to its template.
pub(crate) fn template_variables(fields: &Map<String, Json>) -> TemplateVariables {
    let mut variables = fields.get("chat_template_kwargs").and_then(Json::as_object).cloned().unwrap_or_default();
    variables.extend(fields.get("tools").map(|tools| ("tools".into(), tools.clone())));
    variables
}

/// A folder's `tokenizer_config.json`, with the special tokens that an older folder keeps in a file of their own.
pub(super) fn tokenizer_config(folder: &ModelFolder, progress: &dyn Progress) -> Result<Map<String, Json>> {
    let read = |path: Option<PathBuf>| -> Result<Map<String, Json>> {
        Ok(path.as_deref().map(file::read_json).transpose()?.unwrap_or_default())
    };
    let mut config = read(folder.optional("tokenizer_config.json", progress)?)?;
    // `transformers` takes this key as the mark of a folder that is new enough to need no other file.
    if !config.contains_key("added_tokens_decoder") {
        config.extend(read(if_reachable(folder, "special_tokens_map.json", progress)?)?);
    }
    Ok(config)
}

/// A file that few folders have. A tokenizer that is cached works without it while the hub is away.
fn if_reachable(folder: &ModelFolder, name: &str, progress: &dyn Progress) -> Result<Option<PathBuf>> {
    match folder.optional(name, progress) {
        Err(error) if error.kind() == crate::ErrorKind::Unavailable => {
            progress.warning(&format!("the hub did not answer, so the tokenizer is used without any {name}"));
            Ok(None)
        }
        found => found,
    }
}

/// A special token's text, which a config gives either as it is or inside an object.
pub(super) fn token_text(token: &Json) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// The template of `chat_template.jinja`, else of `tokenizer_config.json`, else of `chat_template.json`.
pub(super) fn find(
    folder: &ModelFolder,
    config: &Map<String, Json>,
    progress: &dyn Progress,
) -> Result<Option<ChatTemplate>> {
    if let Some(path) = folder.optional("chat_template.jinja", progress)? {
        return Ok(ChatTemplate::new(&file::read(&path)?.into(), config, path));
    }
    if let Some(sources) = config.get("chat_template").filter(|sources| !sources.is_null()) {
        let path = folder.optional("tokenizer_config.json", progress)?.unwrap_or_default();
        return Ok(ChatTemplate::new(sources, config, path));
    }
    let Some(path) = if_reachable(folder, "chat_template.json", progress)? else { return Ok(None) };
    let contents: Json = file::read_json(&path)?;
    Ok(ChatTemplate::new(&contents["chat_template"], config, path))
}

impl ChatTemplate {
    /// `sources` is one template's text, or a list of named templates. Without a default one there is no template.
    fn new(sources: &Json, config: &Map<String, Json>, path: PathBuf) -> Option<Self> {
        let named = |name: &str| sources.as_array()?.iter().find(|one| one["name"] == name)?["template"].as_str();
        let default = sources.as_str().or_else(|| named(DEFAULT))?;
        let environment = compile(default, named(TOOL_USE), config).map_err(|error| error.to_string());
        Some(Self { environment, path, end_of_turn: None })
    }

    pub fn rwkv() -> Self {
        let mut environment = compile(RWKV, None, &Map::new()).map_err(|error| error.to_string());
        if let Ok(environment) = &mut environment {
            environment.add_test("is_text", |line: &str| !line.trim().is_empty());
        }
        Self { environment, path: "RWKV's built-in format".into(), end_of_turn: Some("\n\nUser:") }
    }

    pub fn render(&self, messages: &[Message], date: TemplateDate, variables: &TemplateVariables) -> Result<String> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::input(format!("the chat template in {} failed: {cause}", self.path.display()))
                .fix("use a plain-text prompt, or correct the template")
        };
        let environment = self.environment.as_ref().map_err(|error| failed(error))?;
        let now = match date {
            TemplateDate::Today => jiff::Timestamp::now(),
            TemplateDate::Fixed => jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_secs(1_735_689_600),
        };
        let strftime_now = Value::from_function(move |format: &str| {
            jiff::fmt::strtime::format(format, now).map_err(|error| invalid(error.to_string()))
        });
        let messages: Vec<Message> = messages.iter().map(with_parsed_arguments).collect();
        let mut context = BTreeMap::from([("add_generation_prompt", true.into()), ("strftime_now", strftime_now)]);
        context.extend(variables.iter().map(|(name, value)| (name.as_str(), Value::from(Serde(value)))));
        context.insert("messages", Value::from(Serde(&messages)));

        let has_tools = variables.get("tools").is_some_and(|tools| !tools.is_null());
        let template = match environment.get_template(TOOL_USE) {
            Ok(template) if has_tools => Ok(template),
            _ => environment.get_template(DEFAULT),
        };
        template.and_then(|template| template.render(Value::from(context))).map_err(|error| failed(&error))
    }
}

/// OpenAI's API carries a tool call's arguments as JSON text, and templates expect an object.
fn with_parsed_arguments(message: &Message) -> Message {
    let mut message = message.clone();
    let calls = message.more.get_mut("tool_calls").and_then(Json::as_array_mut).into_iter().flatten();
    for arguments in calls.filter_map(|call| call.pointer_mut("/function/arguments")) {
        match arguments.as_str() {
            Some("") => *arguments = Map::new().into(),
            Some(text) => *arguments = serde_json::from_str(text).unwrap_or(text.into()),
            None => {}
        }
    }
    message
}

fn compile(
    default: &str,
    tool_use: Option<&str>,
    config: &Map<String, Json>,
) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
    // MiniJinja can loop over none, which Python cannot.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    // In Jinja, whatever has a length and an index is a sequence.
    environment.add_test("sequence", |value: &Value| value.len().is_some());
    environment.add_filter("tojson", to_json);
    environment.add_global("tools", ());
    environment.add_global("documents", ());
    for (name, token) in config.iter().filter(|(name, _)| name.ends_with("_token")) {
        if let Some(text) = token_text(token) {
            environment.add_global(name.clone(), text);
        }
    }
    environment.add_template_owned(DEFAULT, without_generation_blocks(default))?;
    if let Some(source) = tool_use {
        environment.add_template_owned(TOOL_USE, without_generation_blocks(source))?;
    }
    Ok(environment)
}

/// `generation` blocks only mark the assistant's words for training, so they become blocks that do nothing.
fn without_generation_blocks(source: &str) -> String {
    let mut source = source.replace("\r\n", "\n");
    for (tag, stand_in) in [("endgeneration", "endif"), ("generation", "if true")] {
        for (open, close) in [("{%", "%}"), ("{%-", "%}"), ("{%", "-%}"), ("{%-", "-%}")] {
            source = source.replace(&format!("{open} {tag} {close}"), &format!("{open} {stand_in} {close}"));
        }
    }
    source
}

pub(super) fn invalid(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String> {
        let config = serde_json::json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>"});
        let template = ChatTemplate::new(&source.into(), config.as_object().unwrap(), "t.jinja".into()).unwrap();
        template.render(&[Message::new("user", " a <b> é ")], TemplateDate::Fixed, &Map::new())
    }

    #[test]
    fn tools_choose_their_template_and_a_call_has_an_object_of_arguments() {
        let sources = serde_json::json!([
            {"name": "default", "template": "plain"},
            {"name": "tool_use", "template": "{{ tools[0] }} {{ messages[0].tool_calls[0].function.arguments.town }}"},
        ]);
        let template = ChatTemplate::new(&sources, &Map::new(), "t".into()).unwrap();
        let call = serde_json::json!({"role": "assistant", "tool_calls": [{"function": {"arguments": "{\"town\": \"Alby\"}"}}]});
        let messages = [serde_json::from_value(call).unwrap()];
        let tools = Map::from_iter([("tools".into(), serde_json::json!(["forecast"]))]);
        assert_eq!(template.render(&messages, TemplateDate::Fixed, &Map::new()).unwrap(), "plain");
        assert_eq!(template.render(&messages, TemplateDate::Fixed, &tools).unwrap(), "forecast Alby");
    }

    #[test]
    fn templates_get_what_transformers_gives_them() {
        for (source, expected) in [
            ("{{ bos_token }}{{ messages[0].content.strip() }}{{ eos_token }}", "<s>a <b> é</s>"),
            ("{{ messages | tojson }}", r#"[{"role": "user", "content": " a <b> é "}]"#),
            ("  {% if add_generation_prompt %}\nyes\n  {% endif %}\n", "yes\n"),
            (
                "{{ messages[0] | tojson(separators=(',', ':'), sort_keys=true) }}",
                r#"{"content":" a <b> é ","role":"user"}"#,
            ),
            ("{{ 'é🙂' | tojson(ensure_ascii=true) }}{{ 'é' | tojson(true) }}", r#""\u00e9\ud83d\ude42""\u00e9""#),
            (
                "{{ {'a': [1, 2.0, none], 'b': {}} | tojson(indent=1) }}",
                "{\n \"a\": [\n  1,\n  2.0,\n  null\n ],\n \"b\": {}\n}",
            ),
            ("{{ tools is iterable }} {{ messages is iterable }}", "False True"),
            ("{{ 'a' is sequence }} {{ 1 is sequence }} {{ [0.00001, 0.5] | tojson }}", "True False [1e-05, 0.5]"),
            ("{{ strftime_now('%d %b %Y') }}", "01 Jan 2025"),
            ("{% generation %}x{%- endgeneration %}{% if tools is none %}y{% endif %}", "xy"),
        ] {
            assert_eq!(render(source).unwrap(), expected);
        }
    }

    #[test]
    fn rwkv_turns_have_no_blank_line_inside() {
        let turns = [Message::new("system", "Be brief."), Message::new("user", " a\r\n \n\n b\n")];
        assert_eq!(
            ChatTemplate::rwkv().render(&turns, TemplateDate::Fixed, &Map::new()).unwrap(),
            "System: Be brief.\n\nUser: a\n b\n\nAssistant:"
        );
    }

    #[test]
    fn a_template_that_raises_or_does_not_compile_names_its_file() {
        let raised = render("{{ raise_exception('roles must alternate') }}").unwrap_err().to_string();
        assert!(raised.contains("t.jinja") && raised.contains("roles must alternate"), "{raised}");
        assert!(render("{% if %}").unwrap_err().to_string().contains("t.jinja"));
    }
}
