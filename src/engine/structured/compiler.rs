//! Compiles the structures of replies for one model, and caches the most recent grammars.

use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use serde_json::{Map, Value};

use super::{
    fields::{PromptForm, StructureFields},
    parser::{CALL_ID_LENGTH, draw_call_id},
    plan::{Answer, Reasoning, ReplyPlan},
    reply_grammar::write_grammar,
    schema::check_schema,
    template_probe::TemplateFeatures,
    time_limit::CompileThreads,
    vocabulary::Vocabulary,
};
use crate::{
    error::{Error, Result},
    mutex::lock,
    random::RandomStream,
    request::Message,
    text::Tokenizer,
};

const CACHED_GRAMMARS: usize = 32;
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// This many tokens at the end of a prompt hold a marker of reasoning, even if each is a byte.
const PROMPT_ENDING_TOKENS: usize = 16;
const BYTE_VOCABULARY_SIZE: usize = 256;

/// What the reply to a request must look like.
#[derive(Clone)]
pub(crate) struct Structure {
    pub(super) plan: Arc<ReplyPlan>,
    pub(super) grammar: Arc<CompiledGrammar>,
}

pub(super) struct CompiledGrammar {
    text: String,
    pub vocabulary: Arc<Vocabulary>,
    /// A matcher at the start of the grammar, which each request copies.
    pub prototype: Mutex<llguidance::Matcher>,
}

/// What the structure of a reply depends on, beside the fields that ask for it.
pub(in crate::engine) struct ReplyContext<'a> {
    pub prompt: &'a [u32],
    pub form: PromptForm,
    pub ignore_eos: bool,
    pub min_tokens: usize,
}

/// The compiler of one model. It builds nothing until a request needs it.
pub(in crate::engine) struct StructureCompiler {
    tokenizer: Arc<Tokenizer>,
    vocabulary_size: usize,
    end_tokens: Vec<u32>,
    vocabulary: OnceLock<Result<Arc<Vocabulary>>>,
    template: OnceLock<TemplateFeatures>,
    threads: Arc<CompileThreads>,
    /// The most recently used grammar is the first.
    cache: Mutex<VecDeque<Arc<CompiledGrammar>>>,
}

impl StructureCompiler {
    pub fn new(tokenizer: Arc<Tokenizer>, vocabulary_size: usize, end_tokens: &[u32]) -> Self {
        Self {
            tokenizer,
            vocabulary_size,
            end_tokens: end_tokens.to_vec(),
            vocabulary: OnceLock::new(),
            template: OnceLock::new(),
            threads: Arc::default(),
            cache: Mutex::default(),
        }
    }

    /// Returns the structure that the fields of a `body` ask for, if any.
    pub fn compile(&self, body: &Map<String, Value>, context: ReplyContext) -> Result<Option<Structure>> {
        let ReplyContext { prompt, form, ignore_eos, min_tokens } = context;
        let fields = StructureFields::read(body)?;
        let plan = match form {
            _ if fields.tools.is_empty() => fields.answer_schema.map(ReplyPlan::json),
            PromptForm::Chat => ReplyPlan::for_chat(fields, self.template())?,
            PromptForm::Text => {
                return Err(Error::input("`tools` need the chat template").fix("send messages, and not a text prompt"));
            }
        };
        let Some(mut plan) = plan else { return Ok(None) };

        plan.is_open_ended = matches!(plan.answer, Answer::Text) && (ignore_eos || min_tokens > 0);
        if min_tokens > 0 && !plan.is_open_ended {
            return Err(Error::input("min_tokens cannot hold back the end of a `response_format` or a forced call")
                .fix("remove one of the two"));
        }
        plan.reasoning = self.reasoning_after(prompt, form)?;
        let grammar = self.compile_grammar(write_grammar(&plan)?)?;
        Ok(Some(Structure { plan: Arc::new(plan), grammar }))
    }

    /// Refuses a conversation whose earlier calls the chat template would leave out.
    pub fn check_earlier_calls(&self, messages: &[Message]) -> Result<()> {
        let has_calls = |message: &Message| message.more.get("tool_calls").is_some_and(|calls| calls[0].is_object());
        if messages.iter().any(has_calls) && !self.template().shows_calls {
            return Err(Error::input("this model's chat template leaves a message's `tool_calls` out of the prompt")
                .fix("remove them, or use a model that was trained to call tools, such as Qwen3"));
        }
        Ok(())
    }

    /// Rewrites the fields of a message that clients send and chat templates cannot take.
    pub fn adapt_to_template(&self, fields: &mut Map<String, Value>) {
        // Some templates take every message with the key `tool_calls` for a call.
        fields.retain(|key, value| key != "tool_calls" || !value[0].is_null());
        if let Some(id) = fields.get_mut("tool_call_id") {
            self.adapt_call_id(id);
        }
        if let Some(Value::Array(calls)) = fields.get_mut("tool_calls") {
            calls.iter_mut().filter_map(|call| call.get_mut("id")).for_each(|id| self.adapt_call_id(id));
        }
    }

    /// Replaces an id that the template would refuse by one that follows from it.
    fn adapt_call_id(&self, id: &mut Value) {
        if let Some(text) = id.as_str()
            && text.len() != CALL_ID_LENGTH
            && self.template().call_syntax.is_some_and(|syntax| syntax.needs_short_ids)
        {
            *id = draw_call_id(&mut RandomStream::new(0, text, &[])).into();
        }
    }

    fn template(&self) -> &TemplateFeatures {
        self.template.get_or_init(|| TemplateFeatures::probe(&self.tokenizer))
    }

    fn vocabulary(&self) -> Result<Arc<Vocabulary>> {
        let build = || Vocabulary::build(&self.tokenizer, self.vocabulary_size, &self.end_tokens).map(Arc::new);
        self.vocabulary.get_or_init(build).clone()
    }

    fn reasoning_after(&self, prompt: &[u32], form: PromptForm) -> Result<Reasoning> {
        let vocabulary = self.vocabulary()?;
        let last_tokens = &prompt[prompt.len().saturating_sub(PROMPT_ENDING_TOKENS)..];
        let ending: Vec<u8> = last_tokens.iter().flat_map(|&id| vocabulary.bytes_of(id)).copied().collect();
        let may_reason = form == PromptForm::Chat && self.template().may_reason;
        Ok(Reasoning::after_prompt(&ending, if may_reason { Reasoning::Optional } else { Reasoning::Absent }))
    }

    fn compile_grammar(&self, text: String) -> Result<Arc<CompiledGrammar>> {
        let cached = lock(&self.cache).iter().find(|cached| cached.text == text).cloned();
        let grammar = match cached {
            Some(grammar) => grammar,
            None => {
                let vocabulary = self.vocabulary()?;
                self.threads.run(TIME_LIMIT, move || {
                    let prototype = Mutex::new(vocabulary.compile(text.clone())?);
                    Ok(Arc::new(CompiledGrammar { text, vocabulary, prototype }))
                })?
            }
        };
        let mut cache = lock(&self.cache);
        cache.retain(|cached| cached.text != grammar.text);
        cache.push_front(grammar.clone());
        cache.truncate(CACHED_GRAMMARS);
        Ok(grammar)
    }
}

/// Checks without a model that the engine can enforce a schema, by compiling it for a vocabulary of single bytes.
pub(crate) fn check_json_schema(schema: &Value) -> Result<()> {
    // The caller says where the schema is, so a keyword's error must not name a field.
    check_schema(schema)?;
    let compiler = StructureCompiler::new(Arc::new(Tokenizer::bytes()), BYTE_VOCABULARY_SIZE, &[]);
    compiler.compile_grammar(write_grammar(&ReplyPlan::json(schema.clone()))?).map(drop)
}

impl fmt::Debug for Structure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Structure").field(&self.grammar.text).finish()
    }
}
