//! Writes the plan of a reply as a grammar in llguidance's dialect of Lark.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{
    call_syntax::ArgumentSyntax,
    fields::{Tool, shown},
    markers::{REASONING_END, REASONING_START},
    plan::{Answer, CallPlan, Reasoning, ReplyPlan},
    schema::{CheckedSchema, check_schema},
    xml_grammar,
};
use crate::error::{Error, Result};

const MAX_GRAMMAR_MIB: usize = 1;

/// Between the parts of JSON there may be a space, or a new line with its indentation. So a model cannot fill its
/// reply with white space.
const JSON_SPACE: &str = r"\x20|\n[\x20\t]{0,20}";
/// This may come before JSON or a call, such as after the end of the reasoning.
const LEADING_SPACE: &str = r"/[ \n]{1,2}/?";
/// This is an expression for any text, or none.
pub(super) const ANY_TEXT: &str = "/(?s:.*)/";
const OPTIONAL_TEXT: &str = "/(?s:.+)/?";

pub(super) fn write_grammar(plan: &ReplyPlan) -> Result<String> {
    let mut grammar = GrammarWriter::default();
    let reasoning = grammar.reasoning(plan.reasoning)?;
    let mut alternatives = Vec::new();
    match &plan.answer {
        Answer::Forbidden => {}
        Answer::Text => alternatives.push(OPTIONAL_TEXT.to_owned()),
        Answer::Json(schema) => {
            let checked = check_schema(schema).map_err(|error| error.at("response_format"))?;
            alternatives.push(format!("{LEADING_SPACE} {}", grammar.json(checked.keywords)?));
        }
    }
    if let Some(calls) = &plan.calls {
        let tail = if plan.is_open_ended { OPTIONAL_TEXT } else { "" };
        alternatives.push(format!("{} {tail}", grammar.calls(calls, &plan.answer)?));
    }
    let reply = grammar.rule(&alternatives.join(" | "))?;
    Ok(format!("start: {reasoning} {reply}\n{}", grammar.text))
}

/// Returns an expression for exactly this text.
pub(super) fn literal(text: &str) -> String {
    json!(text).to_string()
}

/// Collects rules. Each method adds those that it needs, and returns an expression that refers to them.
#[derive(Default)]
pub(super) struct GrammarWriter {
    text: String,
    /// The name of each rule, by all that follows the name. A rule that is needed twice is written once.
    names: HashMap<String, String>,
}

impl GrammarWriter {
    pub fn rule(&mut self, expression: &str) -> Result<String> {
        self.define(format!(": {expression}"))
    }

    /// Adds a rule that ends as soon as it matches, whatever else might have matched a longer text.
    pub fn lazy_rule(&mut self, expression: &str) -> Result<String> {
        self.define(format!("[lazy]: {expression}"))
    }

    pub fn json(&mut self, mut schema: Map<String, Value>) -> Result<String> {
        schema.insert("x-guidance".into(), json!({"whitespace_pattern": JSON_SPACE}));
        self.rule(&format!("%json {}", Value::Object(schema)))
    }

    fn define(&mut self, definition: String) -> Result<String> {
        if let Some(name) = self.names.get(&definition) {
            return Ok(name.clone());
        }
        let name = format!("rule_{}", self.names.len());
        self.text += &format!("{name}{definition}\n");
        if self.text.len() > MAX_GRAMMAR_MIB << 20 {
            return Err(Error::input(format!("the request's schemas have over {MAX_GRAMMAR_MIB} MiB together"))
                .fix("use fewer or smaller ones"));
        }
        self.names.insert(definition, name.clone());
        Ok(name)
    }

    fn reasoning(&mut self, reasoning: Reasoning) -> Result<String> {
        if reasoning == Reasoning::Absent {
            return Ok(String::new());
        }
        let up_to_end = self.lazy_rule(&format!("{ANY_TEXT} {}", literal(REASONING_END)))?;
        if reasoning == Reasoning::Open {
            return Ok(up_to_end);
        }
        Ok(format!("({} {up_to_end})?", self.lazy_rule(&literal(REASONING_START))?))
    }

    /// Returns an expression for the calls of a reply, with all that comes before them.
    fn calls(&mut self, calls: &CallPlan, answer: &Answer) -> Result<String> {
        let syntax = calls.syntax;
        let openings: Vec<String> = syntax.openings.iter().map(|opening| literal(opening)).collect();
        let opening = format!("({})", openings.join(" | "));
        let allows_text = matches!(answer, Answer::Text);
        let starts_like_text = allows_text && syntax.marker.is_none();

        let mut alternatives = Vec::new();
        for tool in &calls.tools {
            let mut name = literal(&format!("{}{}", tool.name, syntax.after_name));
            if starts_like_text {
                // Only the name of a declared tool shows that the reply is a call, and not an answer in JSON.
                name = self.lazy_rule(&format!(r"/[ \n]*/ {opening} {name}"))?;
            }
            let place = format!("the parameters of the tool {}", shown(&tool.name));
            let arguments = self.arguments(tool, syntax.arguments).map_err(|error| error.at(place))?;
            alternatives.push(format!("{name} {arguments} {}", literal(syntax.after_arguments)));
        }
        let call = self.rule(&alternatives.join(" | "))?;

        let before_name = match syntax.marker {
            None if starts_like_text => String::new(),
            Some(marker) if allows_text => {
                format!("{} {opening}", self.lazy_rule(&format!("{ANY_TEXT} {}", literal(marker)))?)
            }
            marker => format!("{LEADING_SPACE} {} {opening}", literal(marker.unwrap_or_default())),
        };
        let later_calls = match calls.separator {
            Some(separator) => format!("({} {call})*", self.lazy_rule(&literal(separator))?),
            None => String::new(),
        };
        Ok(format!("{before_name} {call} {later_calls} {}", literal(syntax.end)))
    }

    /// The arguments of a tool that is not strict only need to be well formed, so its schema may have any keyword.
    fn arguments(&mut self, tool: &Tool, syntax: ArgumentSyntax) -> Result<String> {
        match syntax {
            ArgumentSyntax::JsonObject if tool.is_strict => self.json(object_schema(&tool.parameters)?.keywords),
            ArgumentSyntax::JsonObject => self.json(object_schema(&json!({}))?.keywords),
            ArgumentSyntax::ParameterTags if tool.is_strict => {
                xml_grammar::declared_parameters(self, &object_schema(&tool.parameters)?)
            }
            ArgumentSyntax::ParameterTags => xml_grammar::any_parameters(self),
        }
    }
}

/// Checks the schema of a tool's arguments, and narrows it to objects.
fn object_schema(parameters: &Value) -> Result<CheckedSchema> {
    let mut schema = check_schema(parameters)?;
    if *schema.keywords.entry("type").or_insert("object".into()) != "object" {
        return Err(Error::input("their `type` is not `object`").fix("put the arguments into an object's `properties`"));
    }
    Ok(schema)
}
