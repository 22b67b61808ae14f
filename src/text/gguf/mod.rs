//! Builds the tokenizer that a GGUF file describes, so that it gives the same tokens as llama.cpp.

mod models;
mod pre_tokenizers;
mod vocabulary;

pub(super) use self::vocabulary::GgufTokenizer;
