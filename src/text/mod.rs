//! Text handling: tokenizers, chat templates, streamed decoding, text files, and text that goes into messages.

mod detokenizer;
mod display;
pub(crate) mod encoding;
pub(crate) mod file;
mod jinja;
mod python_json;
mod stop;
mod suggestion;
mod template;
mod token_bytes;
mod tokenizer;
mod tokenizer_files;
mod world;
mod world_file;

pub(crate) use detokenizer::Detokenizer;
pub(crate) use display::{escape_for_terminal, excerpt, serialized_name};
pub(crate) use stop::StopFilter;
pub(crate) use suggestion::closest_match;
pub(crate) use template::{TemplateDate, TemplateVariables, template_variables};
pub(crate) use tokenizer::{SpecialTokens, Tokenizer};
