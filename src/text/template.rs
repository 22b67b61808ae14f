//! Chat templates, rendered as Hugging Face's `transformers` renders them.

use std::{io, path::PathBuf};

use minijinja::{
    Environment, ErrorKind, Value, context,
    syntax::SyntaxConfig,
    value::{Kwargs, Serde},
};
use serde::Serialize;
use serde_json::{Map, Value as Json, ser::Formatter};

use super::file;
use crate::{
    assets::Folder,
    error::{Error, Result},
    progress::Progress,
    request::Message,
};

/// Instructions that one rendering may take, so that a template cannot hang a run.
const FUEL: u64 = 50_000_000;

/// RWKV's chat format. A blank line ends a turn, so none may be inside one.
const RWKV: &str = "{% for m in messages %}{{ 'Observation' if m.role == 'tool' else m.role | capitalize }}: \
    {{ m.content | trim | lines | select('is_text') | join('\\n') }}\n\n{% endfor %}Assistant:";

/// What a template that asks for the date is told.
#[derive(Clone, Copy)]
pub(crate) enum Date {
    Today,
    /// 1 January 2025, so that a population is the same on every day.
    Fixed,
}

pub(super) struct Template {
    /// A template that does not compile is an error only to those who render it.
    environment: Result<Environment<'static>, String>,
    path: PathBuf,
    /// The text that ends the assistant's turn, in a format that has no token for it.
    pub end_of_turn: Option<&'static str>,
}

/// The template of `chat_template.jinja`, else that of `tokenizer_config.json`.
pub(super) fn find(folder: &Folder, progress: &dyn Progress) -> Result<Option<Template>> {
    let config_path = folder.optional("tokenizer_config.json", progress)?;
    let config: Map<String, Json> = config_path.as_deref().map(file::read_json).transpose()?.unwrap_or_default();
    if let Some(path) = folder.optional("chat_template.jinja", progress)? {
        return Ok(Some(Template::new(&file::read(&path)?, &config, path)));
    }
    let source = match config.get("chat_template") {
        Some(Json::Array(named)) => named.iter().find(|one| one["name"] == "default").map(|one| &one["template"]),
        other => other,
    };
    Ok(source.and_then(Json::as_str).zip(config_path).map(|(source, path)| Template::new(source, &config, path)))
}

impl Template {
    fn new(source: &str, config: &Map<String, Json>, path: PathBuf) -> Self {
        Self { environment: compile(source, config).map_err(|error| error.to_string()), path, end_of_turn: None }
    }

    pub fn rwkv() -> Self {
        let mut template = Self::new(RWKV, &Map::new(), "RWKV's built-in format".into());
        template.environment.iter_mut().for_each(|own| own.add_test("is_text", |line: &str| !line.trim().is_empty()));
        Self { end_of_turn: Some("\n\nUser:"), ..template }
    }

    pub fn render(&self, messages: &[Message], date: Date) -> Result<String> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::input(format!("the chat template in {} failed: {cause}", self.path.display()))
                .fix("use a plain-text prompt, or correct the template")
        };
        let environment = self.environment.as_ref().map_err(|error| failed(error))?;
        let now = match date {
            Date::Today => jiff::Timestamp::now(),
            Date::Fixed => jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_secs(1_735_689_600),
        };
        let strftime_now = Value::from_function(move |format: &str| {
            jiff::fmt::strtime::format(format, now).map_err(|error| invalid(error.to_string()))
        });
        let context =
            context! { messages => Value::from(Serde(messages)), add_generation_prompt => true, strftime_now };
        environment.get_template("chat").and_then(|template| template.render(context)).map_err(|error| failed(&error))
    }
}

fn compile(source: &str, config: &Map<String, Json>) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
    environment.add_filter("tojson", to_json);
    environment.add_global("tools", ());
    environment.add_global("documents", ());
    for (name, token) in config.iter().filter(|(name, _)| name.ends_with("_token")) {
        if let Some(text) = token.as_str().or(token["content"].as_str()) {
            environment.add_global(name.clone(), text);
        }
    }
    // `generation` blocks only mark the assistant's words for training.
    let mut source = source.replace("\r\n", "\n");
    for (tag, stand_in) in [("endgeneration", "endif"), ("generation", "if true")] {
        for (open, close) in [("{%", "%}"), ("{%-", "%}"), ("{%", "-%}"), ("{%-", "-%}")] {
            source = source.replace(&format!("{open} {tag} {close}"), &format!("{open} {stand_in} {close}"));
        }
    }
    environment.add_template_owned("chat", source)?;
    Ok(environment)
}

fn invalid(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}

/// Python's `json.dumps`. Jinja's own filter escapes HTML, which would change the prompt.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let mut out = Vec::new();
    let written = match options.get::<Option<usize>>("indent")? {
        Some(width) => {
            let indent = vec![b' '; width.min(64)];
            let formatter = serde_json::ser::PrettyFormatter::with_indent(&indent);
            value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, formatter))
        }
        None => value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Spaced)),
    };
    written.map_err(|error| invalid(error.to_string()))?;
    Ok(String::from_utf8_lossy(&out).into_owned())
}

/// One line, with a space after each comma and colon.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String> {
        let config = serde_json::json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>"});
        Template::new(source, config.as_object().unwrap(), "t.jinja".into())
            .render(&[Message::new("user", " a <b> é ")], Date::Fixed)
    }

    #[test]
    fn templates_get_what_transformers_gives_them() {
        for (source, expected) in [
            ("{{ bos_token }}{{ messages[0].content.strip() }}{{ eos_token }}", "<s>a <b> é</s>"),
            ("{{ messages | tojson }}", r#"[{"role": "user", "content": " a <b> é "}]"#),
            ("  {% if add_generation_prompt %}\nyes\n  {% endif %}\n", "yes\n"),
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
            Template::rwkv().render(&turns, Date::Fixed).unwrap(),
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
