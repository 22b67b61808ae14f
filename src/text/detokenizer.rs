//! Decodes generated tokens to text one at a time, without ever splitting a character.

use std::char::REPLACEMENT_CHARACTER;

use super::tokenizer::Tokenizer;

/// A character has at most four bytes, and each may be a token of its own.
const MAX_TOKENS_PER_CHARACTER: usize = 4;

/// An incremental decoder for one sequence.
///
/// A token's text depends on its neighbours, which decide a leading space or complete a character. Each token is
/// therefore decoded in a short window of tokens, and only the new part of the window's text is emitted.
pub(crate) struct Detokenizer {
    window: Vec<u32>,
    /// The number of tokens at the start of the window that are there only as context.
    context_tokens: usize,
    /// The number of bytes of the window's text that were already emitted, or that belong to the prompt.
    emitted_bytes: usize,
}

impl Detokenizer {
    /// Creates a decoder whose context is the shortest end of `prompt` that decodes to whole characters.
    pub fn new(tokenizer: &Tokenizer, prompt: &[u32]) -> Self {
        for length in 1..=MAX_TOKENS_PER_CHARACTER.min(prompt.len()) {
            let context = &prompt[prompt.len() - length..];
            let text = tokenizer.decode(context);
            if !text.is_empty() && !text.contains(REPLACEMENT_CHARACTER) {
                return Self { window: context.to_vec(), context_tokens: length, emitted_bytes: text.len() };
            }
        }
        Self { window: Vec::new(), context_tokens: 0, emitted_bytes: 0 }
    }

    /// Adds a token, and returns the text that it completes. An incomplete character is held back.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> String {
        self.window.push(id);
        let text = tokenizer.decode(&self.window);
        let complete_text = text.trim_end_matches(REPLACEMENT_CHARACTER);
        let new_text = complete_text.get(self.emitted_bytes..).unwrap_or("").to_owned();
        self.emitted_bytes += new_text.len();

        // Once nothing is held back, the tokens just emitted become the context of the next ones.
        if complete_text.len() == text.len() && !new_text.is_empty() {
            self.window.drain(..self.context_tokens);
            self.context_tokens = self.window.len();
            self.emitted_bytes = tokenizer.decode(&self.window).len();
        }
        new_text
    }

    /// Returns the text that was held back because more tokens might have completed a character.
    pub fn finish(&self, tokenizer: &Tokenizer) -> String {
        tokenizer.decode(&self.window).get(self.emitted_bytes..).unwrap_or("").to_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;
    use crate::text::SpecialTokens;

    /// Returns the text that is emitted for each of `ids`, and then at the end.
    fn stream_chunks(tokenizer: &Tokenizer, prompt: &[u32], ids: &[u32]) -> Vec<String> {
        let mut detokenizer = Detokenizer::new(tokenizer, prompt);
        let mut chunks: Vec<_> = ids.iter().map(|&id| detokenizer.push(tokenizer, id)).collect();
        chunks.push(detokenizer.finish(tokenizer));
        chunks
    }

    #[test]
    fn a_character_is_emitted_with_its_last_byte() {
        let tokenizer = Tokenizer::bytes();
        let ids = tokenizer.encode("a東🙂", SpecialTokens::Omit).unwrap();
        assert_eq!(stream_chunks(&tokenizer, &[u32::from(b'A')], &ids), ["a", "", "", "東", "", "", "", "🙂", ""]);
    }

    #[test]
    fn sentencepiece_keeps_the_space_before_each_word() {
        let tokenizer = testing::sentencepiece_tokenizer();
        let ids = tokenizer.encode("ab cd 東京 🙂 ef", SpecialTokens::Omit).unwrap();
        assert_eq!(stream_chunks(&tokenizer, &ids[..1], &ids[1..]).concat(), " cd 東京 🙂 ef");
    }

    proptest! {
        #![proptest_config(testing::proptest_config(200))]

        #[test]
        fn chunks_join_to_the_whole_text_even_for_invalid_utf8(bytes in prop::collection::vec(0u32..256, 0..40)) {
            let tokenizer = Tokenizer::bytes();
            prop_assert_eq!(stream_chunks(&tokenizer, &[u32::from(b'A')], &bytes).concat(), tokenizer.decode(&bytes));
        }
    }
}
