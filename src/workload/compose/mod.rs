//! Text of an exact token count, made up or cut from a corpus, and put as a prompt.

mod corpus;
mod prefix_permutation;
mod words;

pub(super) use self::{
    corpus::{Corpus, Trunk},
    prefix_permutation::PrefixPermutation,
    words::Words,
};
use crate::{
    error::Result,
    request::{Message, Prompt},
    spec::PromptKind,
    text::{TemplateDate, Tokenizer},
};

/// What stands around a user's text in a prompt: nothing, or a chat template.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub tokenizer: &'a Tokenizer,
    kind: PromptKind,
    /// The template's tokens, and how many of them come before the text.
    pub overhead: usize,
    pub head: usize,
}

impl<'a> Frame<'a> {
    pub fn new(tokenizer: &'a Tokenizer, kind: PromptKind) -> Result<Self> {
        let mut frame = Self { tokenizer, kind, overhead: 0, head: 0 };
        if frame.is_rendered() {
            let (one, other) = (frame.encode("it")?, frame.encode("of")?);
            frame.overhead = one.len().saturating_sub(tokenizer.count("it")?);
            frame.head = common_prefix(&one, &other);
        }
        Ok(frame)
    }

    pub fn is_rendered(&self) -> bool {
        self.kind == PromptKind::RenderedChat
    }

    pub fn prompt(&self, content: String) -> Result<Prompt> {
        Ok(match self.kind {
            PromptKind::Flat => Prompt::Text(content),
            PromptKind::RenderedChat => Prompt::Text(self.render(content)?),
            PromptKind::ServerChat => Prompt::Chat(vec![Message::new("user", content)]),
        })
    }

    fn render(&self, content: String) -> Result<String> {
        self.tokenizer.render(&[Message::new("user", content)], TemplateDate::Fixed)
    }

    /// The tokens that a prompt with this content is measured by.
    pub fn encode(&self, content: &str) -> Result<Vec<u32>> {
        match self.is_rendered() {
            true => self.tokenizer.encode(&self.render(content.into())?, false),
            false => self.tokenizer.encode(content, false),
        }
    }
}

pub(super) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
