//! Salting, and corpora whose prompts would share prefixes by accident.

use super::*;
use crate::{request::Message, workload::Salter};

fn whole_text(entry: &Entry) -> String {
    match &entry.prompt {
        Prompt::Text(text) => text.clone(),
        Prompt::Chat(messages) => messages.iter().map(Message::text).collect::<Vec<_>>().join("\n"),
    }
}

fn corpus(words: usize) -> tempfile::NamedTempFile {
    let mut stream = crate::random::RandomStream::new(1, "corpus", &[]);
    let letter = |stream: &mut crate::random::RandomStream| char::from(b'a' + stream.below(26) as u8);
    let text: String = (0..words).flat_map(|_| [letter(&mut stream), letter(&mut stream), ' ']).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn a_salt_keeps_lengths_and_sharing_and_leaves_nothing_for_an_earlier_cache() {
    let file = corpus(4000);
    let from_corpus = format!("source.corpus.path={}", file.path().display());
    let shares = "source.prefix_sharing.shared_prefix_tokens=20";
    for settings in [
        &["source.input_tokens={min: 1, max: 12}"][..],
        &[shares],
        &[shares, "prompt=rendered_chat"],
        &["source.shared_system_content.tokens=20"],
        &[&from_corpus],
        &[&from_corpus, shares],
    ] {
        let tokenizer = crate::testing::sentencepiece();
        let settings = [&["source.input_tokens=64", "load.requests=8"], settings].concat();
        let population = population(&tokenizer, &settings).unwrap();
        let entries = &population.entries;
        let salter = Salter::new(spec(&settings).unwrap().settings(), &population, &tokenizer).unwrap();
        let salted =
            |salt| entries.iter().map(|entry| salter.apply(entry, salt, &tokenizer).unwrap()).collect::<Vec<_>>();
        let common = |one: &Entry, other: &Entry| {
            let [one, other] = [one, other].map(|entry| tokenizer.encode(&whole_text(entry), false).unwrap());
            one.iter().zip(&other).take_while(|(a, b)| a == b).count()
        };
        let first = salted(1);
        let second = salted(2);
        for (index, entry) in entries.iter().enumerate() {
            assert_eq!(
                tokenizer.measure(&first[index].prompt).unwrap(),
                entry.facts.input_length as usize,
                "{settings:?}"
            );
            assert!(common(&first[index], &second[index]).max(common(&first[index], entry)) < 16, "{settings:?}");
            if entry.facts.shared_length > 0 {
                assert_eq!(common(&first[index], &first[0]), common(entry, &entries[0]), "{settings:?}");
            }
        }
    }
}

#[test]
fn a_corpus_that_is_too_short_for_its_prompts_is_refused_with_the_length_that_it_needs() {
    let with_words = |words| {
        let file = corpus(words);
        let source = format!("source.corpus.path={}", file.path().display());
        population(&Tokenizer::bytes(), &[&source, "source.input_tokens={min: 100, max: 850}", "load.requests=300"])
    };
    assert!(with_words(300).err().unwrap().to_string().contains("a corpus of at least 68"));
    assert!(with_words(2300).is_ok());
}
