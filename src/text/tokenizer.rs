//! A tokenizer and the chat template that goes with it.

use std::path::Path;

use super::{
    TemplateDate, TemplateVariables,
    file::{self, Limit},
    pieces,
    template::{self, ChatTemplate},
    world::World,
};
use crate::{
    assets::{Location, ModelFolder},
    digest,
    error::{Error, Result},
    progress::Progress,
    request::{Message, Prompt},
};

const FILE: Limit = Limit { bytes: 128 << 20, of: "a tokenizer", fix: "name a tokenizer.json, or a World vocabulary" };

pub(crate) struct Tokenizer {
    model: TokenizerBackend,
    template: Option<ChatTemplate>,
    /// The `eos_token` of the tokenizer's config. A tuned model's may differ from the one in its `config.json`.
    pub end_token: Option<u32>,
    /// A location that opens this tokenizer again.
    pub name: String,
    /// Of `tokenizer.json`. The `bytes` tokenizer has no file.
    pub sha256: Option<String>,
}

enum TokenizerBackend {
    /// id = byte.
    Bytes,
    File(Box<tokenizers::Tokenizer>),
    World(World),
}

impl Tokenizer {
    pub const BYTES: &str = "bytes";

    pub fn bytes() -> Self {
        Self { model: TokenizerBackend::Bytes, template: None, end_token: None, name: Self::BYTES.into(), sha256: None }
    }

    /// A tokenizer's location in a form that means the same from any folder.
    pub fn anchor(location: &str, base: &Path) -> String {
        if location == Self::BYTES { location.into() } else { Location::anchor(location, base) }
    }

    /// Opens `bytes`, or an anchored file, folder or hub id.
    pub fn open(location: &str, pin: Option<&str>, progress: &dyn Progress) -> Result<Self> {
        if location == Self::BYTES {
            return Ok(Self::bytes());
        }
        let (folder, file) = Location::open(location, progress)?;
        let mut tokenizer = Self::in_folder(&folder, file.as_deref().unwrap_or("tokenizer.json"), pin, progress)?;
        if file.is_some() {
            tokenizer.name = location.into();
        }
        Ok(tokenizer)
    }

    pub fn in_folder(folder: &ModelFolder, name: &str, pin: Option<&str>, progress: &dyn Progress) -> Result<Self> {
        let path = folder.require(name, pin, progress)?;
        let bytes = FILE.read_bytes(&path)?;
        let text = file::decode(&bytes, &path)?;
        let parsed = if World::is_vocabulary(&text) { Self::from_world(&text) } else { Self::from_json(&text) };
        let mut tokenizer = parsed.map_err(|error| error.at(path.display()))?;
        tokenizer.name = folder.pinned();
        tokenizer.sha256 = Some(digest::of_bytes(&bytes));
        tokenizer.or_template_of(folder, progress)
    }

    fn from_world(text: &str) -> Result<Self> {
        Ok(Self { model: TokenizerBackend::World(World::parse(text)?), ..Self::bytes() }.or_rwkv_template())
    }

    pub fn from_json(json: &str) -> Result<Self> {
        let unusable = |error| {
            Error::input(format!("not a usable tokenizer.json: {error}"))
                .fix("download it again, or name a Hugging Face tokenizer.json")
        };
        let mut model: tokenizers::Tokenizer = json.parse().map_err(unusable)?;
        // Some files ask for these, and either would falsify every count.
        model.with_truncation(None).map_err(unusable)?.with_padding(None);
        Ok(Self { model: TokenizerBackend::File(Box::new(model)), name: String::new(), ..Self::bytes() })
    }

    /// Takes the chat template and the end token from `folder`, unless it has them already.
    pub fn or_template_of(mut self, folder: &ModelFolder, progress: &dyn Progress) -> Result<Self> {
        if self.template.is_some() {
            return Ok(self);
        }
        let config = template::tokenizer_config(folder, progress)?;
        self.template = template::find(folder, &config, progress)?;
        if let TokenizerBackend::File(model) = &self.model {
            let end_token = config.get("eos_token").and_then(template::token_text);
            self.end_token = self.end_token.or(end_token.and_then(|text| model.token_to_id(text)));
        }
        Ok(self)
    }

    pub fn or_rwkv_template(mut self) -> Self {
        self.template.get_or_insert_with(ChatTemplate::rwkv);
        self
    }

    /// The text that ends the assistant's turn, if the chat format has no token for that.
    pub fn end_of_turn(&self) -> Option<&str> {
        self.template.as_ref()?.end_of_turn
    }

    /// The special token that goes in front of every prompt.
    pub fn start_token(&self) -> Option<u32> {
        let (framed, plain) = (self.encode("a", true).ok()?, self.encode("a", false).ok()?);
        framed.first().copied().filter(|first| Some(first) != plain.first())
    }

    /// The start token as a chat template writes it.
    pub fn start_token_text(&self) -> Option<String> {
        self.start_token().map(|id| self.spelling(id)).filter(|text| !text.is_empty())
    }

    /// With `framed`, the tokenizer adds its special tokens, as a server does on the completions route.
    pub fn encode(&self, text: &str, framed: bool) -> Result<Vec<u32>> {
        match &self.model {
            TokenizerBackend::Bytes => Ok(text.bytes().map(u32::from).collect()),
            TokenizerBackend::World(_) => Ok(self.locate(text)?.into_iter().map(|(id, _)| id).collect()),
            TokenizerBackend::File(model) => match model.encode_fast(text, framed) {
                Ok(encoding) => Ok(encoding.get_ids().to_vec()),
                Err(error) => Err(self.cannot_encode(&error)),
            },
        }
    }

    /// The ids of a completions prompt: framed, unless it is a rendered chat that brings its own start token.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        match self.encode(text, true)? {
            framed if framed.len() > 1 && framed[0] == framed[1] => {
                let plain = self.encode(text, false)?;
                Ok(if framed[1..].starts_with(&plain) { plain } else { framed })
            }
            framed => Ok(framed),
        }
    }

    pub fn count(&self, text: &str) -> Result<usize> {
        Ok(self.encode(text, false)?.len())
    }

    /// The end of `text` that surely has more than `tokens` tokens, or all of `text`.
    ///
    /// Tokenizing takes over a hundred bytes of memory for each byte of text, so this counts one piece at a time.
    pub fn tail<'a>(&self, text: &'a str, tokens: usize) -> Result<&'a str> {
        const PIECE_BYTES: usize = 16 << 10;
        /// A cut may split a token into several, but not into this many.
        const TOKENS_PER_CUT: usize = 32;
        let mut start = text.len();
        let mut counted = 0;
        while start > PIECE_BYTES && text.len() > tokens {
            let cut = text.floor_char_boundary(start - PIECE_BYTES);
            counted += self.count(&text[cut..start])?.saturating_sub(TOKENS_PER_CUT);
            start = cut;
            if counted > tokens {
                return Ok(&text[start..]);
            }
        }
        Ok(text)
    }

    /// Each token's id, and the byte at which it starts. The tokens of one character start together.
    pub fn locate(&self, text: &str) -> Result<Vec<(u32, usize)>> {
        match &self.model {
            TokenizerBackend::Bytes => {
                Ok(text.bytes().enumerate().map(|(at, byte)| (byte.into(), text.floor_char_boundary(at))).collect())
            }
            TokenizerBackend::World(world) => {
                let found =
                    world.locate(text).map_err(|byte| self.cannot_encode(&format!("no token has byte {byte:#04x}")))?;
                Ok(found.into_iter().map(|(id, at)| (id, text.floor_char_boundary(at))).collect())
            }
            TokenizerBackend::File(model) => {
                let encoding = model.encode(text, false).map_err(|error| self.cannot_encode(&error))?;
                let starts = encoding.get_offsets().iter().map(|&(start, _)| text.floor_char_boundary(start));
                Ok(encoding.get_ids().iter().copied().zip(starts).collect())
            }
        }
    }

    fn cannot_encode(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::input(format!("tokenizer {} cannot encode the text: {cause}", self.name))
            .fix("use the model's own tokenizer")
    }

    /// The length of a prompt: that of its text, or of its messages' contents.
    pub fn measure(&self, prompt: &Prompt) -> Result<usize> {
        match prompt {
            Prompt::Text(text) => self.count(text),
            Prompt::Chat(messages) => messages.iter().map(|message| self.count(&message.text())).sum(),
        }
    }

    /// The tokens that are matched in the text before the model sees it.
    pub fn added_tokens(&self) -> Vec<String> {
        let TokenizerBackend::File(model) = &self.model else { return Vec::new() };
        model.get_added_tokens_decoder().into_values().map(|token| token.content).collect()
    }

    /// Special and unknown ids give no text. Broken characters become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        match &self.model {
            TokenizerBackend::Bytes => {
                let bytes: Vec<u8> = ids.iter().filter_map(|&id| u8::try_from(id).ok()).collect();
                String::from_utf8_lossy(&bytes).into_owned()
            }
            TokenizerBackend::World(world) => {
                let bytes: Vec<u8> =
                    ids.iter().filter_map(|&id| world.tokens.get(id as usize)).flatten().copied().collect();
                String::from_utf8_lossy(&bytes).into_owned()
            }
            // No decoder of the library fails on ids that it was able to look up.
            TokenizerBackend::File(model) => model.decode(ids, true).unwrap_or_default(),
        }
    }

    /// A token as its file spells it. Empty if the file lacks it.
    pub fn spelling(&self, id: u32) -> String {
        if let TokenizerBackend::File(model) = &self.model {
            model.id_to_token(id).unwrap_or_default()
        } else {
            String::new()
        }
    }

    /// The bytes that each id below `count` adds to a text.
    pub fn pieces(&self, count: usize) -> Vec<Vec<u8>> {
        match &self.model {
            TokenizerBackend::Bytes => (0..=255).take(count).map(|byte| vec![byte]).collect(),
            TokenizerBackend::World(world) => world.tokens.iter().take(count).cloned().collect(),
            TokenizerBackend::File(model) => pieces::list(model, count),
        }
    }

    /// The ordinary tokens in order of id, spelt as in a `tokenizer.json`. Empty for `bytes`.
    pub fn spellings(&self) -> Vec<(u32, String)> {
        let spell = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).replace(' ', "Ġ");
        let model = match &self.model {
            TokenizerBackend::Bytes => return Vec::new(),
            TokenizerBackend::World(world) => return (0..).zip(world.tokens.iter().map(spell)).collect(),
            TokenizerBackend::File(model) => model,
        };
        let added = model.get_added_tokens_decoder();
        let mut tokens: Vec<_> = model.get_vocab(false).into_iter().map(|(text, id)| (id, text)).collect();
        tokens.retain(|(id, _)| !added.contains_key(id));
        tokens.sort_unstable();
        tokens
    }

    /// The conversation as the model expects it, ending where the assistant is to speak.
    pub fn render(&self, messages: &[Message], date: TemplateDate) -> Result<String> {
        self.render_with(messages, date, &TemplateVariables::new())
    }

    pub fn render_with(
        &self,
        messages: &[Message],
        date: TemplateDate,
        variables: &TemplateVariables,
    ) -> Result<String> {
        let template = self.template.as_ref().ok_or_else(|| {
            Error::input(format!("tokenizer {} has no chat template", self.name))
                .fix("use a plain-text prompt, or an instruction-tuned model with its tokenizer_config.json")
        })?;
        template.render(messages, date, variables)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing;

    #[test]
    fn the_pieces_of_tokens_join_to_their_text() {
        let (tokenizer, text) = (testing::sentencepiece(), "ab 東京\n🙂 cd");
        let (pieces, ids) = (tokenizer.pieces(1000), tokenizer.encode(text, true).unwrap());
        assert_eq!(
            ids.iter().flat_map(|&id| pieces[id as usize].clone()).collect::<Vec<_>>(),
            format!(" {text}").as_bytes()
        );
    }

    #[test]
    fn a_tail_has_the_last_tokens_of_the_whole_text() {
        let tokenizer = testing::sentencepiece();
        let text = "ab 東京 cd ".repeat(8000);
        let whole = tokenizer.encode(&text, false).unwrap();
        let tail = tokenizer.encode(tokenizer.tail(&text, 100).unwrap(), false).unwrap();
        assert!(tail.len() < whole.len() / 4);
        assert_eq!(tail[tail.len() - 100..], whole[whole.len() - 100..]);
        assert_eq!(tokenizer.tail(&text, whole.len()).unwrap().len(), text.len());
    }

    #[test]
    fn an_older_folder_gives_its_template_and_special_tokens_from_their_own_files() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
        write("special_tokens_map.json", r#"{"eos_token": {"content": "<s>"}}"#);
        write("chat_template.json", r#"{"chat_template": "a{{ eos_token }}"}"#);
        let folder = crate::assets::ModelFolder::Local(folder.path().into());
        let tokenizer = super::Tokenizer { template: None, ..testing::sentencepiece() };
        let tokenizer = tokenizer.or_template_of(&folder, &()).unwrap();
        assert_eq!(tokenizer.render(&[], super::TemplateDate::Fixed).unwrap(), "a<s>");
        assert_eq!(tokenizer.end_token, Some(0));
    }

    #[test]
    fn a_prompt_gets_one_start_token_whether_or_not_it_brings_its_own() {
        let tokenizer = testing::sentencepiece();
        let starts = |text| tokenizer.encode_prompt(text).unwrap().iter().filter(|&&id| id == 0).count();
        assert_eq!([starts("ab cd"), starts("<s>ab cd")], [1, 1]);
        assert_eq!(tokenizer.count("ab cd").unwrap(), 2);
    }
}
