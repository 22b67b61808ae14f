//! Decides from a request's fields and its model's chat template which parts a reply may have.

use serde_json::Value;

use super::{
    call_syntax::CallSyntax,
    fields::{StructureFields, Tool, ToolChoice},
    markers::{REASONING_END, REASONING_START},
    template_probe::TemplateFeatures,
};
use crate::error::{Error, Result};

/// The parts of a structured reply: any reasoning, and then an answer or calls.
pub(super) struct ReplyPlan {
    pub reasoning: Reasoning,
    pub answer: Answer,
    pub calls: Option<CallPlan>,
    /// The request asks for a number of tokens, so any text may follow the calls, and nothing completes the reply.
    pub is_open_ended: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reasoning {
    Absent,
    /// The model may open a block with its first token.
    Optional,
    /// The prompt has opened a block.
    Open,
}

/// What a reply may be, other than calls.
pub(super) enum Answer {
    /// The reply must be calls.
    Forbidden,
    /// The reply may be any text, which calls may follow.
    Text,
    /// The reply may be JSON that fits this schema.
    Json(Value),
}

pub(super) struct CallPlan {
    pub syntax: &'static CallSyntax,
    pub tools: Vec<Tool>,
    /// This is `None` if there may be only one call.
    pub separator: Option<&'static str>,
}

impl Reasoning {
    /// Returns the reasoning that may follow a prompt with this ending, if the model would otherwise have the `usual`.
    pub fn after_prompt(ending: &[u8], usual: Self) -> Self {
        let ending = ending.trim_ascii_end();
        if ending.ends_with(REASONING_START.as_bytes()) {
            Self::Open
        } else if ending.ends_with(REASONING_END.as_bytes()) {
            Self::Absent
        } else {
            usual
        }
    }
}

impl ReplyPlan {
    /// Returns a plan without reasoning, for a reply that is JSON.
    pub fn json(schema: Value) -> Self {
        Self { reasoning: Reasoning::Absent, answer: Answer::Json(schema), calls: None, is_open_ended: false }
    }

    /// Returns a plan without reasoning for a chat, or `None` if its reply may be any text.
    pub fn for_chat(fields: StructureFields, template: &TemplateFeatures) -> Result<Option<Self>> {
        let StructureFields { answer_schema, mut tools, choice, allows_parallel_calls } = fields;
        if !tools.is_empty() && !template.shows_tools {
            return Err(Error::input("this model's chat template leaves `tools` out of the prompt")
                .fix("remove `tools`, or use a model that was trained to call them, such as Qwen3"));
        }
        if tools.is_empty() || choice == ToolChoice::None {
            return Ok(answer_schema.map(Self::json));
        }
        let syntax = template.call_syntax.ok_or_else(|| {
            Error::input("this model's chat template writes the calls of `tools` in an unknown format")
                .fix("use `tool_choice: none`, or a model with the format of Hermes, Qwen, Llama 3 or Mistral")
        })?;
        let answer = match answer_schema {
            _ if choice == ToolChoice::Required => Answer::Forbidden,
            None => Answer::Text,
            Some(schema) if syntax.marker.is_some() => Answer::Json(schema),
            Some(_) => {
                return Err(Error::input("this model's calls cannot be told from the JSON of a `response_format`")
                    .fix("remove one of the two, or set `tool_choice` to `none` or `required`"));
            }
        };
        for tool in &mut tools {
            tool.is_strict |= choice == ToolChoice::Required;
        }
        let separator = syntax.separator.filter(|_| allows_parallel_calls);
        let calls = Some(CallPlan { syntax, tools, separator });
        Ok(Some(Self { reasoning: Reasoning::Absent, answer, calls, is_open_ended: false }))
    }
}
