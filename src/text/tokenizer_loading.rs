//! Opens each kind of tokenizer.

use std::{path::Path, sync::Arc};

use super::{
    encoding,
    file::FileSizeLimit,
    gguf::GgufTokenizer,
    server_tokenizer::{ServerTokenizer, TokenizeRoute},
    template::ChatTemplate,
    tokenizer::{Tokenizer, TokenizerBackend},
    tokenizer_files::{TokenizerConfig, find_template},
    world::WorldTokenizer,
    world_file,
};
use crate::{
    assets::{GgufMetadata, Location, ModelFolder, OpenedLocation},
    digest,
    error::{Error, Result},
    progress::Progress,
};

const FILE_LIMIT: FileSizeLimit = FileSizeLimit {
    bytes: 128 << 20,
    file_kind: "a tokenizer",
    fix: "name a tokenizer.json, a .gguf file or a World vocabulary",
};

impl Tokenizer {
    /// The location of the built-in byte tokenizer.
    pub const BYTES: &str = "bytes";
    /// The name of the tokenizer that asks the target's server.
    pub const SERVER: &str = "server";
    /// The name of the tokenizer that only estimates.
    pub const APPROXIMATE: &str = "approximate";

    /// Returns the tokenizer in which each byte is a token.
    pub fn bytes() -> Self {
        Self::without_file(Self::BYTES, TokenizerBackend::Bytes)
    }

    /// Returns the tokenizer that asks a server's route, until [`Self::disconnect`] is called.
    pub fn server(route: Arc<dyn TokenizeRoute>) -> Self {
        Self::without_file(Self::SERVER, TokenizerBackend::Server(ServerTokenizer::new(route)))
    }

    /// Returns the tokenizer that estimates counts from the tokens that a short common word has.
    pub fn approximate(tokens_per_word: f64) -> Self {
        Self::without_file(Self::APPROXIMATE, TokenizerBackend::Approximate { tokens_per_word })
    }

    fn without_file(name: &str, backend: TokenizerBackend) -> Self {
        Self { backend, template: None, eos_token_id: None, name: name.into(), sha256: None }
    }

    /// Resolves a tokenizer's location against `base`, so that it means the same from any working folder.
    pub fn resolve_location(location: &str, base: &Path) -> String {
        if location == Self::BYTES { location.into() } else { Location::resolve(location, base) }
    }

    /// Opens `bytes`, or a resolved file, folder or hub id. The tokenizer's file must have the digest `pin`, if given.
    pub fn open(location: &str, pin: Option<&str>, progress: &dyn Progress) -> Result<Self> {
        if location == Self::BYTES {
            return Ok(Self::bytes());
        }
        let opened = Location::open(location, progress)?;
        if let Some(file_name) = opened.gguf_file_name() {
            let metadata = GgufMetadata::read(&opened.folder, &file_name, progress)?;
            digest::verify(format!("the metadata of {location}"), pin, &metadata.sha256)?;
            return Self::from_gguf(&metadata, &opened.pinned);
        }
        let OpenedLocation { folder, file_name, .. } = opened;
        let mut tokenizer =
            Self::from_folder(&folder, file_name.as_deref().unwrap_or("tokenizer.json"), pin, progress)?;
        if file_name.is_some() {
            tokenizer.name = location.into();
        }
        Ok(tokenizer)
    }

    /// Loads the tokenizer in the GGUF file at `location`. Its digest is that of the metadata, so the weights are never
    /// read.
    pub fn from_gguf(metadata: &GgufMetadata, location: &str) -> Result<Self> {
        let GgufTokenizer { inner, template, eos_token_id } = GgufTokenizer::new(metadata, Path::new(location))?;
        let backend = TokenizerBackend::HuggingFace(Box::new(inner));
        Ok(Self { backend, template, eos_token_id, name: location.into(), sha256: Some(metadata.sha256.clone()) })
    }

    /// If the tokenizer has no chat template, takes the one in the GGUF file at `location`.
    pub fn with_fallback_gguf_template(mut self, metadata: &GgufMetadata, location: &str) -> Self {
        if self.template.is_none() {
            self.template = GgufTokenizer::template_only(metadata, Path::new(location));
        }
        self
    }

    /// Loads a `tokenizer.json` or a World vocabulary from `folder`, with the chat template that goes with it.
    pub fn from_folder(
        folder: &ModelFolder,
        file_name: &str,
        pin: Option<&str>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let path = folder.require_file(file_name, pin, progress)?;
        let contents = FILE_LIMIT.read_bytes(&path)?;
        let text = encoding::decode(&contents, &path)?;
        let backend = TokenizerBackend::parse(&text).map_err(|error| error.at(path.display()))?;

        let is_rwkv = matches!(backend, TokenizerBackend::World(_));
        let tokenizer = Self {
            backend,
            template: is_rwkv.then(ChatTemplate::rwkv),
            eos_token_id: None,
            name: folder.pinned_location(),
            sha256: Some(digest::of_bytes(&contents)),
        };
        tokenizer.with_fallback_template_from(folder, progress)
    }

    /// If the tokenizer has no chat template, takes the one in `folder`, and also the EOS token if that is missing.
    pub fn with_fallback_template_from(mut self, folder: &ModelFolder, progress: &dyn Progress) -> Result<Self> {
        if self.template.is_some() {
            return Ok(self);
        }
        let config = TokenizerConfig::read(folder, progress)?;
        if let Some(source) = find_template(folder, &config, progress)? {
            self.template = ChatTemplate::new(source, &config);
        }
        if self.eos_token_id.is_none()
            && let TokenizerBackend::HuggingFace(inner) = &self.backend
            && let Some(eos_token) = config.eos_token()
        {
            self.eos_token_id = inner.token_to_id(eos_token);
        }
        Ok(self)
    }

    /// If the tokenizer has no chat template, gives it RWKV's.
    pub fn with_fallback_rwkv_template(mut self) -> Self {
        self.template.get_or_insert_with(ChatTemplate::rwkv);
        self
    }
}

impl TokenizerBackend {
    /// Parses the text of a World vocabulary or of a `tokenizer.json`.
    fn parse(text: &str) -> Result<Self> {
        if world_file::is_vocabulary(text) {
            return Ok(Self::World(WorldTokenizer::new(world_file::parse(text)?)));
        }

        let parse_error = |error| {
            Error::input(format!("not a usable tokenizer.json: {error}"))
                .fix("download it again, or name a Hugging Face tokenizer.json")
        };
        let mut inner: tokenizers::Tokenizer = text.parse().map_err(parse_error)?;
        // Some files turn on truncation or padding, either of which would make every token count wrong.
        inner.with_truncation(None).map_err(parse_error)?;
        inner.with_padding(None);
        Ok(Self::HuggingFace(Box::new(inner)))
    }
}
