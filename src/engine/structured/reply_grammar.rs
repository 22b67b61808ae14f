//! Writes the plan of a reply as a grammar.

use serde_json::{Value, json};

use super::{
    call_syntax::ArgumentSyntax,
    fields::{Tool, shown},
    lark::{ANY_TEXT, GrammarWriter, literal},
    markers::{REASONING_END, REASONING_START},
    plan::{Answer, CallPlan, Reasoning, ReplyPlan},
    schema::{CheckedSchema, check_schema},
    xml_grammar,
};
use crate::error::{Error, Result};

/// This may come before JSON or a call, such as after the end of the reasoning.
const LEADING_SPACE: &str = r"/[ \n]{1,2}/?";
const OPTIONAL_TEXT: &str = "/(?s:.+)/?";

pub(super) fn write_grammar(plan: &ReplyPlan) -> Result<String> {
    let mut grammar = GrammarWriter::default();
    let reasoning = reasoning_rule(&mut grammar, plan.reasoning)?;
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
        alternatives.push(format!("{} {tail}", calls_rule(&mut grammar, calls, &plan.answer)?));
    }
    let reply = grammar.rule(&alternatives.join(" | "))?;
    Ok(grammar.finish(&format!("{reasoning} {reply}")))
}

fn reasoning_rule(grammar: &mut GrammarWriter, reasoning: Reasoning) -> Result<String> {
    if reasoning == Reasoning::Absent {
        return Ok(String::new());
    }
    let up_to_end = grammar.lazy_rule(&format!("{ANY_TEXT} {}", literal(REASONING_END)))?;
    if reasoning == Reasoning::Open {
        return Ok(up_to_end);
    }
    Ok(format!("({} {up_to_end})?", grammar.lazy_rule(&literal(REASONING_START))?))
}

/// Returns an expression for the calls of a reply, with all that comes before them.
fn calls_rule(grammar: &mut GrammarWriter, calls: &CallPlan, answer: &Answer) -> Result<String> {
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
            name = grammar.lazy_rule(&format!(r"/[ \n]*/ {opening} {name}"))?;
        }
        let place = format!("the parameters of the tool {}", shown(&tool.name));
        let arguments = arguments_rule(grammar, tool, syntax.arguments).map_err(|error| error.at(place))?;
        alternatives.push(format!("{name} {arguments} {}", literal(syntax.after_arguments)));
    }
    let call = grammar.rule(&alternatives.join(" | "))?;

    let before_name = match syntax.marker {
        None if starts_like_text => String::new(),
        Some(marker) if allows_text => {
            format!("{} {opening}", grammar.lazy_rule(&format!("{ANY_TEXT} {}", literal(marker)))?)
        }
        marker => format!("{LEADING_SPACE} {} {opening}", literal(marker.unwrap_or_default())),
    };
    let later_calls = match calls.separator {
        Some(separator) => format!("({} {call})*", grammar.lazy_rule(&literal(separator))?),
        None => String::new(),
    };
    Ok(format!("{before_name} {call} {later_calls} {}", literal(syntax.end)))
}

/// The arguments of a tool that is not strict only need to be well formed, so its schema may have any keyword.
fn arguments_rule(grammar: &mut GrammarWriter, tool: &Tool, syntax: ArgumentSyntax) -> Result<String> {
    match syntax {
        ArgumentSyntax::JsonObject if tool.is_strict => grammar.json(object_schema(&tool.parameters)?.keywords),
        ArgumentSyntax::JsonObject => grammar.json(object_schema(&json!({}))?.keywords),
        ArgumentSyntax::ParameterTags if tool.is_strict => {
            xml_grammar::declared_parameters(grammar, &object_schema(&tool.parameters)?)
        }
        ArgumentSyntax::ParameterTags => xml_grammar::any_parameters(grammar),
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
