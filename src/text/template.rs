//! Renders a conversation with a model's chat template, as Hugging Face's `transformers` does.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf};

use jiff::{SignedDuration, Timestamp};
use minijinja::{Environment, Value, value::Serde};
use serde_json::{Map, Value as Json};

use super::{
    jinja,
    tokenizer_files::{TemplateSource, TokenizerConfig},
};
use crate::{
    error::{Error, Result},
    request::Message,
};

/// The name that `transformers` gives the usual template.
const DEFAULT_TEMPLATE: &str = "default";
/// The name that `transformers` gives the template for a request with tools.
const TOOL_USE_TEMPLATE: &str = "tool_use";

/// RWKV's chat format. A blank line ends a turn, so the blank lines inside a message are dropped.
const RWKV_TEMPLATE_SOURCE: &str = "{% for m in messages %}{{ 'Observation' if m.role == 'tool' else m.role | capitalize }}: \
    {{ m.content | trim | lines | select('is_text') | join('\\n') }}\n\n{% endfor %}Assistant:";

/// The start of 1 January 2025 in Unix seconds.
const FIXED_DATE_SECONDS: i64 = 1_735_689_600;

/// The date that a template gets from `strftime_now`.
#[derive(Clone, Copy)]
pub(crate) enum TemplateDate {
    Today,
    /// 1 January 2025, so that a population is the same on every day.
    Fixed,
}

impl TemplateDate {
    fn timestamp(self) -> Timestamp {
        match self {
            Self::Today => Timestamp::now(),
            Self::Fixed => Timestamp::UNIX_EPOCH + SignedDuration::from_secs(FIXED_DATE_SECONDS),
        }
    }
}

/// The variables that a template gets besides the messages: `tools`, and a request's `chat_template_kwargs`.
pub(crate) type TemplateVariables = Map<String, Json>;

/// Extracts the template's variables from the fields of a request.
pub(crate) fn template_variables(request_fields: &Map<String, Json>) -> TemplateVariables {
    let kwargs = request_fields.get("chat_template_kwargs").and_then(Json::as_object);
    let mut variables = kwargs.cloned().unwrap_or_default();
    if let Some(tools) = request_fields.get("tools") {
        variables.insert("tools".into(), tools.clone());
    }
    variables
}

/// A model's compiled chat template, and its variant for tool use if it has one.
pub(super) struct ChatTemplate {
    /// A compile error is kept until the template is rendered, so that plain-text prompts work despite it.
    environment: Result<Environment<'static>, String>,
    /// The file that error messages name.
    path: PathBuf,
    /// The text that ends the assistant's turn, in a format that has no token for that.
    pub end_of_turn: Option<&'static str>,
}

impl ChatTemplate {
    /// Compiles the templates in `source`. Returns `None` if there is no default template among them.
    pub fn new(source: TemplateSource, config: &TokenizerConfig) -> Option<Self> {
        let templates = &source.templates;
        let named = |name: &str| templates.as_array()?.iter().find(|entry| entry["name"] == name)?["template"].as_str();
        let default_source = templates.as_str().or_else(|| named(DEFAULT_TEMPLATE))?;
        let environment = compile(default_source, named(TOOL_USE_TEMPLATE), config).map_err(|error| error.to_string());
        Some(Self { environment, path: source.path, end_of_turn: None })
    }

    /// Returns the built-in template for RWKV models.
    pub fn rwkv() -> Self {
        let mut environment =
            compile(RWKV_TEMPLATE_SOURCE, None, &TokenizerConfig::default()).map_err(|error| error.to_string());
        if let Ok(environment) = &mut environment {
            environment.add_test("is_text", |line: &str| !line.trim().is_empty());
        }
        Self { environment, path: "RWKV's built-in format".into(), end_of_turn: Some("\n\nUser:") }
    }

    pub fn render(&self, messages: &[Message], date: TemplateDate, variables: &TemplateVariables) -> Result<String> {
        let environment = self.environment.as_ref().map_err(|error| self.render_error(error))?;
        let has_tools = variables.get("tools").is_some_and(|tools| !tools.is_null());
        let template = match environment.get_template(TOOL_USE_TEMPLATE) {
            Ok(template) if has_tools => template,
            _ => environment.get_template(DEFAULT_TEMPLATE).map_err(|error| self.render_error(error))?,
        };

        // The request's variables may override the first two entries, but not the messages.
        let mut context = BTreeMap::new();
        context.insert("add_generation_prompt", Value::from(true));
        context.insert("strftime_now", jinja::strftime_now(date.timestamp()));
        for (name, value) in variables {
            context.insert(name.as_str(), Value::from(Serde(value)));
        }
        let messages: Vec<Message> = messages.iter().map(with_parsed_tool_arguments).collect();
        context.insert("messages", Value::from(Serde(&messages)));

        template.render(Value::from(context)).map_err(|error| self.render_error(error))
    }

    /// Returns the text of the default template. RWKV's has none, as it uses a test that only inferlab defines.
    pub fn source(&self) -> Option<String> {
        let template = self.environment.as_ref().ok()?.get_template(DEFAULT_TEMPLATE).ok()?;
        (template.source() != RWKV_TEMPLATE_SOURCE).then(|| template.source().into())
    }

    fn render_error(&self, cause: impl Display) -> Error {
        Error::input(format!("the chat template in {} failed: {cause}", self.path.display()))
            .fix("use a plain-text prompt, or correct the template")
    }
}

/// Builds an environment with the templates, in which each special token of `config` is a global variable.
fn compile(
    default_source: &str,
    tool_use_source: Option<&str>,
    config: &TokenizerConfig,
) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = jinja::new_environment()?;
    for (name, text) in config.special_tokens() {
        environment.add_global(name.to_owned(), text);
    }
    environment.add_template_owned(DEFAULT_TEMPLATE, jinja::preprocess(default_source))?;
    if let Some(source) = tool_use_source {
        environment.add_template_owned(TOOL_USE_TEMPLATE, jinja::preprocess(source))?;
    }
    Ok(environment)
}

/// Returns a copy of `message` in which the arguments of each tool call are parsed.
///
/// OpenAI's API carries the arguments as JSON text, but templates expect an object.
fn with_parsed_tool_arguments(message: &Message) -> Message {
    let mut message = message.clone();
    if let Some(Json::Array(calls)) = message.more.get_mut("tool_calls") {
        for arguments in calls.iter_mut().filter_map(|call| call.pointer_mut("/function/arguments")) {
            match arguments.as_str() {
                Some("") => *arguments = Map::new().into(),
                Some(text) => *arguments = serde_json::from_str(text).unwrap_or(text.into()),
                None => {}
            }
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chat_template(templates: Json) -> ChatTemplate {
        let fields = json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>"});
        let config = TokenizerConfig { fields: fields.as_object().unwrap().clone() };
        ChatTemplate::new(TemplateSource { templates, path: "t.jinja".into() }, &config).unwrap()
    }

    fn render(source: &str) -> Result<String> {
        chat_template(source.into()).render(&[Message::new("user", " a <b> é ")], TemplateDate::Fixed, &Map::new())
    }

    #[test]
    fn tools_select_the_tool_use_template_which_gets_parsed_arguments() {
        let template = chat_template(json!([
            {"name": "default", "template": "plain"},
            {"name": "tool_use", "template": "{{ tools[0] }} {{ messages[0].tool_calls[0].function.arguments.town }}"},
        ]));
        let call = json!({"role": "assistant", "tool_calls": [{"function": {"arguments": "{\"town\": \"Alby\"}"}}]});
        let messages = [serde_json::from_value(call).unwrap()];
        let tools = Map::from_iter([("tools".into(), json!(["forecast"]))]);
        assert_eq!(template.render(&messages, TemplateDate::Fixed, &Map::new()).unwrap(), "plain");
        assert_eq!(template.render(&messages, TemplateDate::Fixed, &tools).unwrap(), "forecast Alby");
    }

    #[test]
    fn templates_render_as_they_do_in_transformers() {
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
