//! Text handling: tokenizers, chat templates, streamed decoding, text files, and text that goes into messages.

mod common_words;
mod detokenizer;
mod display;
pub(crate) mod encoding;
mod estimate;
pub(crate) mod file;
mod gguf;
mod jinja;
mod python_json;
mod python_methods;
mod server_tokenizer;
mod stop;
mod suggestion;
mod template;
mod token_bytes;
mod tokenizer;
mod tokenizer_files;
mod tokenizer_loading;
mod world;
mod world_file;

pub(crate) use common_words::{common_words, short_common_words};
pub(crate) use detokenizer::Detokenizer;
pub(crate) use display::{escape_for_terminal, excerpt, serialized_name};
pub(crate) use estimate::count_pieces;
pub(crate) use server_tokenizer::TokenizeRoute;
pub(crate) use stop::StopFilter;
pub(crate) use suggestion::closest_match;
pub(crate) use template::{TemplateDate, TemplateVariables, template_variables};
pub(crate) use tokenizer::{SpecialTokens, Tokenizer};
