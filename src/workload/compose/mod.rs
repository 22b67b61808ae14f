//! Makes prompts of an exact token count, either from random words or from a corpus.

mod block_text;
mod corpus;
mod prefix_permutation;
mod server_words;
mod word_list;
mod wrapper;

pub(super) use self::{
    block_text::{BlockText, combine_keys},
    corpus::{Corpus, CorpusPrefix},
    prefix_permutation::PrefixPermutation,
    word_list::{WordId, WordList},
    wrapper::PromptWrapper,
};
