//! Wraps a user's text as the kind of prompt that the spec asks for.

use crate::{
    error::Result,
    request::{Message, Prompt},
    spec::PromptKind,
    text::{SpecialTokens, TemplateDate, Tokenizer},
    workload::common_prefix::common_prefix_length,
};

/// Turns a user's text into a flat prompt, a rendered chat or a chat message, and counts the tokens that this adds.
#[derive(Clone, Copy)]
pub(in crate::workload) struct PromptWrapper<'a> {
    tokenizer: &'a Tokenizer,
    kind: PromptKind,
    /// The tokens that the chat template adds. This is 0 unless the template is rendered here.
    pub template_tokens: usize,
    /// How many of the template's tokens come before the user's text.
    pub leading_tokens: usize,
}

impl<'a> PromptWrapper<'a> {
    pub fn new(tokenizer: &'a Tokenizer, kind: PromptKind) -> Result<Self> {
        let mut wrapper = Self { tokenizer, kind, template_tokens: 0, leading_tokens: 0 };
        if wrapper.renders_template() {
            // Two prompts with different texts agree only up to where the text starts.
            let sample = wrapper.encode("it")?;
            let other_sample = wrapper.encode("of")?;
            wrapper.template_tokens = sample.len().saturating_sub(tokenizer.count_tokens("it")?);
            wrapper.leading_tokens = common_prefix_length(&sample, &other_sample);
        }
        Ok(wrapper)
    }

    /// Whether the chat template is applied here, so that its tokens count towards the prompt's length.
    pub fn renders_template(&self) -> bool {
        self.kind == PromptKind::RenderedChat
    }

    pub fn wrap(&self, content: String) -> Result<Prompt> {
        Ok(match self.kind {
            PromptKind::Flat => Prompt::Text(content),
            PromptKind::RenderedChat => Prompt::Text(self.render(content)?),
            PromptKind::ServerChat => Prompt::Chat(vec![Message::new("user", content)]),
        })
    }

    fn render(&self, content: String) -> Result<String> {
        self.tokenizer.apply_chat_template(&[Message::new("user", content)], TemplateDate::Fixed)
    }

    /// Returns the tokens that count towards the length of a prompt with this content.
    pub fn encode(&self, content: &str) -> Result<Vec<u32>> {
        if self.renders_template() {
            self.tokenizer.encode(&self.render(content.into())?, SpecialTokens::Omit)
        } else {
            self.tokenizer.encode(content, SpecialTokens::Omit)
        }
    }
}
