//! Names and reads the GGUF fixtures.

use std::fs;

use crate::support::repository_path;

/// The tiny Qwen2, with a tokenizer and a chat template. A printable ASCII character has its code as its id.
pub const QWEN2_PARTS: [&str; 2] = ["qwen2-BF16-00001-of-00002.gguf", "qwen2-BF16-00002-of-00002.gguf"];
/// The one token of that tokenizer that has two characters.
pub const AB_TOKEN: u32 = 254;
/// A quantized model without a tokenizer.
pub const LLAMA: &str = "llama-Q4_K_M.gguf";

pub fn gguf_fixture(name: &str) -> Vec<u8> {
    fs::read(repository_path("tests/fixtures/gguf").join(name)).unwrap()
}
