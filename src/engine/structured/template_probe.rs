//! Finds out what a chat template does with tools and with reasoning, by rendering small conversations with it.

use serde_json::{Value, json};

use super::{call_syntax::CallSyntax, markers::REASONING_START};
use crate::{
    request::Message,
    text::{TemplateDate, TemplateVariables, Tokenizer},
};

const DESCRIPTION: &str = "probe description";
const ARGUMENT: &str = "probe argument";
const CALL_ID: &str = "probe1234";

/// What a model's chat template supports.
pub(super) struct TemplateFeatures {
    /// Whether the template writes a request's tools into the prompt.
    pub shows_tools: bool,
    /// Whether it writes the calls of earlier turns.
    pub shows_calls: bool,
    pub call_syntax: Option<&'static CallSyntax>,
    /// Whether the model may begin a reply with a block of reasoning.
    pub may_reason: bool,
}

impl TemplateFeatures {
    pub fn probe(tokenizer: &Tokenizer) -> Self {
        let question = json!({"role": "user", "content": "?"});
        let function = json!({"name": "probe", "arguments": {"text": ARGUMENT}});
        let call = json!({"id": CALL_ID, "type": "function", "function": function});
        let conversation = json!([
            question,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "name": "probe", "tool_call_id": CALL_ID, "content": "!"},
        ]);
        let parameters = json!({"type": "object", "properties": {"text": {"type": "string", "description": "."}}});
        let function = json!({"name": "probe", "description": DESCRIPTION, "parameters": parameters});
        let tools = json!({"tools": [{"type": "function", "function": function}]});

        let with_tools = render(tokenizer, json!([question]), &tools);
        let with_call = render(tokenizer, conversation, &tools);
        let shows_reasoning = |is_enabled: bool| {
            render(tokenizer, json!([question]), &json!({"enable_thinking": is_enabled})).contains(REASONING_START)
        };
        let has_reasoning_token = tokenizer.added_tokens().iter().any(|token| token == REASONING_START);
        Self {
            shows_tools: with_tools.contains(DESCRIPTION),
            shows_calls: with_call.contains(ARGUMENT),
            call_syntax: CallSyntax::recognize(&with_call),
            may_reason: has_reasoning_token || shows_reasoning(true) || shows_reasoning(false),
        }
    }
}

/// Returns an empty text if the template refuses the conversation.
fn render(tokenizer: &Tokenizer, messages: Value, variables: &Value) -> String {
    let messages: Vec<Message> = serde_json::from_value(messages).expect("each message has a role");
    let variables: TemplateVariables = variables.as_object().cloned().unwrap_or_default();
    tokenizer.apply_chat_template_with(&messages, TemplateDate::Fixed, &variables).unwrap_or_default()
}
