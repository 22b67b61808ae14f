//! Tests of the tokenizers that need no `tokenizer.json`, and of the choice among them.

mod approximate;
mod default_choice;
mod gguf;
mod mock;
mod outputs;
mod server;
