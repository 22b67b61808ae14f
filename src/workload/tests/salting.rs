//! Tests of salting, and of corpora whose prompts would share prefixes by accident.

use tempfile::NamedTempFile;

use super::*;
use crate::{
    random::RandomStream,
    request::Message,
    text::SpecialTokens,
    workload::{Salter, common_prefix::common_prefix_length},
};

/// Returns the number of leading tokens that two prompts have in common. A chat's messages are joined.
fn common_tokens(a: &Entry, b: &Entry) -> usize {
    let encode = |entry: &Entry| {
        let whole_text = match &entry.prompt {
            Prompt::Text(text) => text.clone(),
            Prompt::Chat(messages) => messages.iter().map(Message::text).collect::<Vec<_>>().join("\n"),
            Prompt::Batch(_) => panic!("a batch has several prompts"),
        };
        SENTENCEPIECE.encode(&whole_text, SpecialTokens::Omit).unwrap()
    };
    common_prefix_length(&encode(a), &encode(b))
}

/// Writes a corpus of random two-letter words.
fn random_corpus(word_count: usize) -> NamedTempFile {
    let mut stream = RandomStream::new(1, "corpus", &[]);
    let mut letter = || char::from(b'a' + stream.below(26) as u8);
    let text: String = (0..word_count).flat_map(|_| [letter(), letter(), ' ']).collect();
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn a_salt_keeps_lengths_and_sharing_and_leaves_nothing_for_an_earlier_cache() {
    let corpus = random_corpus(4000);
    let from_corpus = format!("source.corpus.path={}", corpus.path().display());
    let shared_prefix = "source.prefix_sharing.shared_prefix_tokens=20";
    for overrides in [
        &["source.input_tokens={min: 1, max: 12}"][..],
        &[shared_prefix],
        &[shared_prefix, "prompt=rendered_chat"],
        &["source.shared_system_content.tokens=20"],
        &[&from_corpus],
        &[&from_corpus, shared_prefix],
    ] {
        let overrides = [&["source.input_tokens=64", "load.requests=8"], overrides].concat();
        let population = population(&SENTENCEPIECE, &overrides).unwrap();
        let originals = &population.entries;
        let salter = Salter::new(spec(&overrides).unwrap().settings(), &population, &SENTENCEPIECE).unwrap();
        let salt_all = |salt| -> Vec<Entry> {
            originals.iter().map(|entry| salter.apply(entry, salt, &SENTENCEPIECE).unwrap()).collect()
        };
        let with_first_salt = salt_all(1);
        let with_second_salt = salt_all(2);

        for (index, original) in originals.iter().enumerate() {
            let salted = &with_first_salt[index];
            let length = SENTENCEPIECE.count_prompt_tokens(&salted.prompt).unwrap();
            assert_eq!(length, original.metadata.input_length as usize, "{overrides:?}");
            assert!(common_tokens(salted, original) < 16, "{overrides:?}");
            assert!(common_tokens(salted, &with_second_salt[index]) < 16, "{overrides:?}");
            if original.metadata.shared_length > 0 {
                let shared_before = common_tokens(original, &originals[0]);
                assert_eq!(common_tokens(salted, &with_first_salt[0]), shared_before, "{overrides:?}");
            }
        }
    }
}

#[test]
fn a_corpus_that_is_too_short_for_its_prompts_is_rejected_with_the_length_that_it_needs() {
    let from_corpus_of = |word_count| {
        let corpus = random_corpus(word_count);
        let source = format!("source.corpus.path={}", corpus.path().display());
        population(&Tokenizer::bytes(), &[&source, "source.input_tokens={min: 100, max: 850}", "load.requests=300"])
    };
    assert_rejected(from_corpus_of(300), "a corpus of at least 68");
    assert!(from_corpus_of(2300).is_ok());
}
