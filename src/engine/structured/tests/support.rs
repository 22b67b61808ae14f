//! Compiles requests for the fixtures' chat templates, and plays replies through them.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    engine::{
        grammar::MatchState,
        structured::{PromptForm, ReplyContext, ReplyParts, StructureCompiler, StructuredMatcher},
    },
    error::Result,
    random::RandomStream,
    request::Message,
    testing,
    text::{SpecialTokens, TemplateDate, Tokenizer, template_variables},
};

pub const TEMPLATES: [&str; 5] = ["hermes", "qwen-xml", "llama", "mistral-list", "mistral-args"];
pub const END_TOKEN: u32 = 256;
/// These are special tokens, which follow the end token.
const SPECIAL_TOKENS: [&str; 4] = ["</s>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"];
/// Most of these tokens span the borders between the parts of a reply. The last is also a byte's token.
const LONG_TOKENS: [&str; 15] = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "</parameter>",
    "\"}}\n",
    "}}",
    "{\"",
    "\",",
    "\n\n",
    ">\n",
    "}]",
    "\n<",
    "é",
    "a",
];

/// A tokenizer with one of the fixtures' templates, and its compiler.
pub struct TestModel {
    tokenizer: Arc<Tokenizer>,
    pub compiler: StructureCompiler,
}

impl TestModel {
    pub const VOCABULARY_SIZE: usize = 256 + SPECIAL_TOKENS.len() + LONG_TOKENS.len();

    pub fn new(template: &str) -> Self {
        let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
        let tokens = bytes.chain(SPECIAL_TOKENS.into_iter().chain(LONG_TOKENS).map(String::from));
        let vocab: serde_json::Map<_, _> = tokens.zip(0..).map(|(token, id)| (token, id.into())).collect();
        let added = |token: &str| {
            json!({
                "id": vocab[token], "content": token, "special": SPECIAL_TOKENS.contains(&token),
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        };
        // A token that is added and not special is matched in a text, and so stands in for a merge.
        let is_added = |token: &&str| !token.contains("think") && *token != "a";
        let added_tokens: Value = SPECIAL_TOKENS.into_iter().chain(LONG_TOKENS).filter(is_added).map(added).collect();
        let file = json!({
            "version": "1.0",
            "added_tokens": added_tokens,
            "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true},
            "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        });
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
        let template_path = testing::fixture(&format!("templates/{template}.jinja"));
        std::fs::copy(template_path, folder.path().join("chat_template.jinja")).unwrap();
        let tokenizer = Arc::new(Tokenizer::open(folder.path().to_str().unwrap(), None, &()).unwrap());
        Self { compiler: StructureCompiler::new(tokenizer.clone(), Self::VOCABULARY_SIZE, &[END_TOKEN]), tokenizer }
    }

    /// Returns a matcher for the reply to a chat request with these fields.
    pub fn matcher(&self, body: &Value) -> Result<StructuredMatcher> {
        let ignore_eos = body["ignore_eos"] == true;
        let body = body.as_object().unwrap();
        let messages = [Message::new("user", "Hello")];
        let text =
            self.tokenizer.apply_chat_template_with(&messages, TemplateDate::Fixed, &template_variables(body))?;
        let prompt = self.tokenizer.encode(&text, SpecialTokens::Omit)?;
        let context = ReplyContext { prompt: &prompt, form: PromptForm::Chat, ignore_eos, min_tokens: 0 };
        let structure = self.compiler.compile(body, context)?.expect("the reply has a structure");
        Ok(StructuredMatcher::new(&structure, RandomStream::new(0, "call ids", &[])))
    }

    /// Returns the parts of a whole reply, or `None` if the grammar rejects it.
    ///
    /// It is played both in the tokenizer's tokens and in single bytes, which must give the same.
    #[track_caller]
    pub fn play(&self, body: &Value, reply: &str) -> Option<Value> {
        let in_tokens = self.play_tokens(body, self.tokenizer.encode(reply, SpecialTokens::Omit).unwrap());
        let in_bytes = self.play_tokens(body, reply.bytes().map(u32::from).collect());
        assert_eq!(in_tokens, in_bytes, "{reply}");
        in_tokens
    }

    fn play_tokens(&self, body: &Value, ids: Vec<u32>) -> Option<Value> {
        let mut matcher = self.matcher(body).unwrap();
        let mut parts = ReplyParts::default();
        let mut state = MatchState::Partial;
        for id in ids {
            if state == MatchState::Complete || !matcher.allows(id).unwrap() {
                return None;
            }
            state = matcher.accept(id).unwrap();
            let text = matcher.take_text();
            parts.append(matcher.divide(&text));
        }
        if state == MatchState::Partial && !matcher.allows(END_TOKEN).unwrap() {
            return None;
        }
        parts.append(matcher.divide_last(""));
        let call = |call: &crate::request::ToolCallPiece| json!([call.name, call.arguments.parse::<Value>().unwrap()]);
        Some(json!([parts.reasoning, parts.answer, parts.calls.iter().map(call).collect::<Value>()]))
    }
}

pub fn tool(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}})
}

pub fn schema_format(schema: Value) -> Value {
    json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}})
}
