//! Finds the JSON Schemas in a request's body, and holds a reply to them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use jsonschema::{ValidationError, Validator};
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    mutex::lock,
    request::ToolCallPiece,
};

/// Where a body has the schema of its reply. Some servers also take it as a string of JSON.
const SCHEMA_POINTERS: [&str; 9] = [
    // OpenAI's chat route, and llama.cpp's short form of it.
    "/response_format/json_schema/schema",
    "/response_format/schema",
    // The Responses API, and the Messages API's present and earlier field.
    "/text/format/schema",
    "/output_config/format/schema",
    "/output_format/schema",
    // llama.cpp and SGLang.
    "/json_schema",
    // vLLM's present and earlier field, and NVIDIA's place for that.
    "/structured_outputs/json",
    "/guided_json",
    "/nvext/guided_json",
];
/// Where TGI has a `{type, value}`, whose value is a schema unless its type is `regex`.
const TGI_GRAMMAR_POINTERS: [&str; 3] = ["/response_format", "/grammar", "/parameters/grammar"];
/// Where a body may ask for any JSON object.
const FORMAT_TYPE_POINTERS: [&str; 2] = ["/response_format/type", "/text/format/type"];

/// The compiled schemas of a run. Each is compiled once, however many requests have it.
#[derive(Default)]
pub(crate) struct SchemaCache {
    validators: Mutex<HashMap<Value, Arc<Validator>>>,
}

impl SchemaCache {
    /// The jsonschema crate is built without its retrievers, so a `$ref` to an address or a file is an error.
    fn compile(&self, schema: &Value, place: &str) -> Result<Arc<Validator>> {
        let mut validators = lock(&self.validators);
        if let Some(validator) = validators.get(schema) {
            return Ok(validator.clone());
        }
        let invalid = |cause: String| {
            Error::input(format!("the JSON Schema {place} is not valid: {cause}"))
                .fix("correct it; a `$ref` may point only into the schema itself")
        };
        let compiled = match schema {
            Value::String(text) => {
                jsonschema::validator_for(&serde_json::from_str(text).map_err(|error| invalid(error.to_string()))?)
            }
            _ => jsonschema::validator_for(schema),
        };
        let describe = |error: ValidationError| match error.instance_path().as_str() {
            "" => invalid(error.to_string()),
            path => invalid(format!("at {path}, {error}")),
        };
        let validator = Arc::new(compiled.map_err(describe)?);
        validators.insert(schema.clone(), validator.clone());
        Ok(validator)
    }
}

/// What the JSON of one request's reply must fit.
#[derive(Debug)]
pub(crate) struct JsonRules {
    /// The text must fit each of these.
    text_schemas: Vec<Arc<Validator>>,
    tools: Vec<Tool>,
}

#[derive(Debug)]
struct Tool {
    name: String,
    parameters: Option<Arc<Validator>>,
}

impl JsonRules {
    /// Reads the rules from the fields that the spec and the entry add to a request's `body`.
    pub fn of_body(body: &Value, cache: &SchemaCache) -> Result<Self> {
        let mut text_schemas = Vec::new();
        let mut add_schema = |pointer: &str, schema: &Value| -> Result<()> {
            if !schema.is_null() {
                text_schemas.push(cache.compile(schema, &format!("in `{}`", pointer[1..].replace('/', ".")))?);
            }
            Ok(())
        };
        let field = |pointer: &str| body.pointer(pointer).unwrap_or(&Value::Null);
        for pointer in SCHEMA_POINTERS {
            add_schema(pointer, field(pointer))?;
        }
        for pointer in TGI_GRAMMAR_POINTERS {
            let grammar = field(pointer);
            match grammar["type"].as_str() {
                Some("json" | "json_object") => add_schema(pointer, &grammar["value"])?,
                Some("json_schema") => add_schema(pointer, &grammar["value"]["schema"])?,
                _ => {}
            }
        }
        if text_schemas.is_empty() && FORMAT_TYPE_POINTERS.iter().any(|pointer| *field(pointer) == "json_object") {
            text_schemas.push(cache.compile(&json!({"type": "object"}), "of any object")?);
        }

        let declared = ["tools", "functions"].into_iter().filter_map(|name| body[name].as_array()).flatten();
        let tools = declared.map(|tool| Tool::read(tool, cache)).collect::<Result<_>>()?;
        Ok(Self { text_schemas, tools })
    }

    /// Returns whether a reply is valid. One with tool calls is judged by those calls, and not by its text.
    pub fn accepts(&self, text: &str, tool_calls: &[ToolCallPiece]) -> bool {
        if !tool_calls.is_empty() {
            return tool_calls.iter().all(|call| self.accepts_call(call));
        }
        serde_json::from_str(text).is_ok_and(|value| self.text_schemas.iter().all(|schema| schema.is_valid(&value)))
    }

    fn accepts_call(&self, call: &ToolCallPiece) -> bool {
        let Some(tool) = self.tools.iter().find(|tool| tool.name == call.name) else { return false };
        // A server may stream nothing for a call without arguments.
        let arguments = if call.arguments.is_empty() { "{}" } else { &call.arguments };
        serde_json::from_str(arguments).is_ok_and(|value| tool.parameters.iter().all(|schema| schema.is_valid(&value)))
    }
}

impl Tool {
    /// Reads a tool as the chat route, the Responses API or the Messages API declares it.
    fn read(declared: &Value, cache: &SchemaCache) -> Result<Self> {
        let function = declared.get("function").unwrap_or(declared);
        let name = function["name"].as_str().unwrap_or_default();
        let schema = [&function["parameters"], &function["input_schema"]].into_iter().find(|schema| !schema.is_null());
        let parameters = schema.map(|schema| cache.compile(schema, &format!("of the tool {name:?}"))).transpose()?;
        Ok(Self { name: name.into(), parameters })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(body: Value) -> JsonRules {
        JsonRules::of_body(&body, &SchemaCache::default()).unwrap()
    }

    fn schema() -> Value {
        json!({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}})
    }

    #[test]
    fn a_reply_is_held_to_the_schema_of_each_api() {
        for body in [
            json!({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema()}}}),
            json!({"response_format": {"type": "json_object", "schema": schema()}}),
            json!({"response_format": {"type": "json", "value": schema()}}),
            json!({"text": {"format": {"type": "json_schema", "schema": schema()}}}),
            json!({"output_config": {"format": {"type": "json_schema", "schema": schema()}}}),
            json!({"json_schema": schema().to_string()}),
            json!({"structured_outputs": {"json": schema()}}),
            json!({"guided_json": schema()}),
            json!({"parameters": {"grammar": {"type": "json", "value": schema()}}}),
            json!({"grammar": {"type": "json_schema", "value": {"schema": schema()}}}),
        ] {
            let rules = rules(body.clone());
            assert!(rules.accepts(" {\"a\": 1}\n", &[]), "{body}");
            assert!(!rules.accepts(r#"{"a": "1"}"#, &[]), "{body}");
        }
    }

    #[test]
    fn without_a_schema_all_of_the_text_must_parse() {
        let any = rules(json!({"grammar": {"type": "regex", "value": "[0-9]+"}}));
        assert!(any.accepts("[1]", &[]));
        for text in ["", "```json\n{}\n```", "{} {}", "Here: {}", "{'a': 1}", "{\"a\": 1,}"] {
            assert!(!any.accepts(text, &[]), "{text}");
        }
        let object = rules(json!({"response_format": {"type": "json_object"}}));
        assert!(object.accepts("{}", &[]));
        assert!(!object.accepts("[1]", &[]));
    }

    #[test]
    fn each_tool_call_must_name_a_tool_and_fit_its_parameters() {
        let tools = json!([{"type": "function", "function": {"name": "f", "parameters": schema()}}, {"name": "g", "input_schema": {}}]);
        let rules = rules(json!({"tools": tools}));
        let call = |name: &str, arguments: &str| ToolCallPiece {
            name: name.into(),
            arguments: arguments.into(),
            ..ToolCallPiece::default()
        };
        assert!(rules.accepts("Let me look.", &[call("f", r#"{"a": 1}"#), call("g", "")]));
        for wrong in [call("f", ""), call("g", "{"), call("h", "{}")] {
            assert!(!rules.accepts("{}", &[call("g", "{}"), wrong]));
        }
    }

    #[test]
    fn a_schema_is_compiled_once_and_may_refer_to_no_file() {
        let cache = SchemaCache::default();
        let compile = |schema: &Value| cache.compile(schema, "here");
        assert!(Arc::ptr_eq(&compile(&schema()).unwrap(), &compile(&schema()).unwrap()));

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), "{}").unwrap();
        let address = url::Url::from_file_path(file.path()).unwrap();
        for invalid in [json!({"$ref": address.as_str()}), json!({"type": "text"}), json!("{"), json!(3)] {
            assert!(compile(&invalid).is_err(), "{invalid}");
        }
    }
}
