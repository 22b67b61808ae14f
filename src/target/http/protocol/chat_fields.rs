//! Reads the fields that a row has for OpenAI's chat route, such as its tools, so that another API can translate them.

use serde_json::{Value, json};

use super::conversation::{check_keys, is_empty, quoted, untranslatable};
use crate::error::{Error, Result};

/// A tool as the chat route defines it.
pub(super) struct FunctionTool<'a> {
    pub name: &'a str,
    pub description: Option<&'a str>,
    /// The JSON Schema of the arguments.
    pub parameters: Value,
    pub is_strict: bool,
}

/// Translates each of a row's `tools`. One that `is_native` is already in the API's own form, and stays as it is.
pub(super) fn translate_tools(
    tools: &Value,
    is_native: fn(&Value) -> bool,
    translate: fn(FunctionTool) -> Value,
) -> Result<Value> {
    let tools = tools.as_array().ok_or_else(|| untranslatable("a `tools` that is not a list"))?;
    tools.iter().map(|tool| if is_native(tool) { Ok(tool.clone()) } else { read_tool(tool).map(translate) }).collect()
}

fn read_tool(tool: &Value) -> Result<FunctionTool<'_>> {
    let function = &tool["function"];
    let name = function["name"].as_str().ok_or_else(|| untranslatable("a tool without a `function.name`"))?;
    check_keys(tool, &["type", "function"], "a tool's")?;
    check_keys(function, &["name", "description", "parameters", "strict"], "a tool's")?;
    let parameters = match &function["parameters"] {
        schema if is_empty(schema) => json!({"type": "object", "properties": {}}),
        schema => schema.clone(),
    };
    let description = function["description"].as_str();
    Ok(FunctionTool { name, description, parameters, is_strict: function["strict"] == true })
}

/// Returns the function that a `tool_choice` forces, if it names one.
pub(super) fn chosen_function(tool_choice: &Value) -> Option<&str> {
    tool_choice["function"]["name"].as_str()
}

/// Returns whether a field has the value that turns it off, as it often has in a logged request.
pub(super) fn has_no_effect(name: &str, value: &Value) -> bool {
    match name {
        "presence_penalty" | "frequency_penalty" | "min_p" | "min_tokens" | "top_k" => *value == 0.0 || value.is_null(),
        "repetition_penalty" | "typical_p" => *value == 1.0 || value.is_null(),
        "logprobs" | "ignore_eos" => *value == false || value.is_null(),
        "response_format" => value["type"] == "text" || is_empty(value),
        _ => is_empty(value),
    }
}

/// Returns the error for a row's field that the route would reject or drop.
pub(super) fn unknown_field(name: &str, route_description: &str) -> Error {
    Error::input(format!("{route_description} is not known to honour this row's {}", quoted(name)))
        .fix("remove the field from the file, set `target.server`, or use `kind: openai` with `api: chat`")
}
