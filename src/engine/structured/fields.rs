//! Reads the fields of a request that give its reply a structure, in OpenAI's form.

use serde_json::{Map, Value, json};

use crate::{
    error::{Error, Result},
    request::ResponseFormat,
    text::{escape_for_terminal, excerpt},
};

/// These fields are read together, after all others.
pub(crate) const STRUCTURE_FIELDS: [&str; 4] = ["response_format", "tools", "tool_choice", "parallel_tool_calls"];

const MAX_TOOLS: usize = 512;
const MAX_NAME_BYTES: usize = 128;
const MAX_SHOWN_CHARS: usize = 80;

/// What a request's prompt was made from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PromptForm {
    Text,
    Chat,
}

pub(super) struct StructureFields {
    /// The schema of the answer, unless that may be any text.
    pub answer_schema: Option<Value>,
    /// The tools that the reply may call. A choice of one function leaves only that.
    pub tools: Vec<Tool>,
    pub choice: ToolChoice,
    pub allows_parallel_calls: bool,
}

pub(super) struct Tool {
    pub name: String,
    /// The JSON Schema of the arguments.
    pub parameters: Value,
    pub is_strict: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ToolChoice {
    None,
    Auto,
    Required,
}

impl StructureFields {
    pub fn read(body: &Map<String, Value>) -> Result<Self> {
        let field = |name: &str| body.get(name).unwrap_or(&Value::Null);
        let mut fields = Self {
            answer_schema: read_answer_schema(field("response_format"))?,
            tools: read_tools(field("tools"))?,
            choice: ToolChoice::Auto,
            allows_parallel_calls: match field("parallel_tool_calls") {
                Value::Null => true,
                Value::Bool(is_allowed) => *is_allowed,
                _ => return Err(Error::input("`parallel_tool_calls` is not a boolean").fix("use true or false")),
            },
        };
        fields.apply_choice(field("tool_choice"))?;
        Ok(fields)
    }

    fn apply_choice(&mut self, choice: &Value) -> Result<()> {
        if let Some(name) = choice["function"]["name"].as_str() {
            self.tools.retain(|tool| tool.name == name);
            if self.tools.is_empty() {
                let cause = format!("`tool_choice` names {}, which is not among the `tools`", shown(name));
                return Err(Error::input(cause).fix("declare that function, or choose another"));
            }
            self.choice = ToolChoice::Required;
            self.allows_parallel_calls = false;
            return Ok(());
        }
        self.choice = match choice.as_str() {
            _ if choice.is_null() => ToolChoice::Auto,
            Some("auto") => ToolChoice::Auto,
            Some("none") => ToolChoice::None,
            Some("required") if !self.tools.is_empty() => ToolChoice::Required,
            Some("required") => {
                return Err(Error::input("`tool_choice` requires a call, and there are no `tools`").fix("declare one"));
            }
            _ => {
                return Err(Error::input("`tool_choice` has an unsupported form")
                    .fix("use `none`, `auto`, `required` or `{type: function, function: {name}}`"));
            }
        };
        Ok(())
    }
}

/// Quotes a user's text for an error message.
pub(super) fn shown(text: &str) -> String {
    format!("`{}`", escape_for_terminal(&excerpt(text, MAX_SHOWN_CHARS)))
}

/// Returns whether a name can be written as it is, both in a JSON string and in a tag.
pub(super) fn is_plain_name(name: &str) -> bool {
    let needs_escape = |character: char| character.is_control() || "\"\\<>[]".contains(character);
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(needs_escape)
}

fn read_answer_schema(format: &Value) -> Result<Option<Value>> {
    if format.is_null() {
        return Ok(None);
    }
    ResponseFormat::read(format).map(ResponseFormat::schema).ok_or_else(|| {
        Error::input("`response_format` has an unsupported form")
            .fix("use `{type: text}`, `{type: json_object}` or `{type: json_schema, json_schema: {name, schema}}`")
    })
}

fn read_tools(declared: &Value) -> Result<Vec<Tool>> {
    let declared = match declared {
        Value::Null => return Ok(Vec::new()),
        Value::Array(declared) if declared.len() <= MAX_TOOLS => declared,
        _ => return Err(Error::input(format!("`tools` is not a list of up to {MAX_TOOLS} tools")).fix("send one")),
    };
    let mut tools: Vec<Tool> = Vec::new();
    for (index, tool) in declared.iter().enumerate() {
        let tool = read_tool(tool).map_err(|error| error.at(format!("tools[{index}]")))?;
        if tools.iter().any(|earlier| earlier.name == tool.name) {
            return Err(Error::input(format!("two `tools` are called {}", shown(&tool.name))).fix("rename one"));
        }
        tools.push(tool);
    }
    Ok(tools)
}

fn read_tool(tool: &Value) -> Result<Tool> {
    let function = &tool["function"];
    let is_function = tool["type"] == "function" || tool["type"].is_null();
    let Some(name) = function["name"].as_str().filter(|_| is_function) else {
        return Err(Error::input("this is no function with a name")
            .fix("write it as `{type: function, function: {name, description, parameters}}`"));
    };
    if !is_plain_name(name) {
        let fix = format!("use up to {MAX_NAME_BYTES} letters, digits, `_` and `-`");
        return Err(Error::input(format!("{} cannot be the name of a function", shown(name))).fix(fix));
    }
    let parameters = match &function["parameters"] {
        Value::Null => json!({"type": "object", "additionalProperties": false}),
        schema @ Value::Object(_) => schema.clone(),
        _ => return Err(Error::input("its `parameters` are no JSON Schema").fix("write them as an object")),
    };
    Ok(Tool { name: name.into(), parameters, is_strict: function["strict"] == true })
}
