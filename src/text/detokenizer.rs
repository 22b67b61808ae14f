//! Turns tokens into text one at a time, never splitting a character.

use super::Tokenizer;

/// Tokens of one character at most: a byte each.
const LONGEST_CHARACTER: usize = 4;

/// A token's text depends on its neighbours (a leading space, half a character), so each is
/// decoded in a short window and only what is new is given out.
pub(crate) struct Detokenizer {
    window: Vec<u32>,
    /// How many tokens at the start of the window are there only as context.
    context: usize,
    /// How many bytes of the window's text were already given out.
    given: usize,
}

impl Detokenizer {
    pub fn new(tokenizer: &Tokenizer, prompt: &[u32]) -> Self {
        let tails = (1..=LONGEST_CHARACTER.min(prompt.len())).map(|length| &prompt[prompt.len() - length..]);
        let mut decoded = tails.map(|tail| (tail, tokenizer.decode(tail)));
        let (tail, text) = decoded.find(|(_, text)| !text.is_empty() && !text.contains('\u{fffd}')).unwrap_or_default();
        Self { window: tail.to_vec(), context: tail.len(), given: text.len() }
    }

    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> String {
        self.window.push(id);
        let text = tokenizer.decode(&self.window);
        let settled = text.trim_end_matches('\u{fffd}');
        let new = settled.get(self.given..).unwrap_or("").to_owned();
        self.given += new.len();
        if settled.len() == text.len() && !new.is_empty() {
            self.window.drain(..self.context);
            self.context = self.window.len();
            self.given = tokenizer.decode(&self.window).len();
        }
        new
    }

    /// What was held back because it might yet have become a character.
    pub fn finish(&self, tokenizer: &Tokenizer) -> String {
        tokenizer.decode(&self.window).get(self.given..).unwrap_or("").to_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    fn pieces(tokenizer: &Tokenizer, prompt: &[u32], ids: &[u32]) -> Vec<String> {
        let mut stream = Detokenizer::new(tokenizer, prompt);
        let mut pieces: Vec<_> = ids.iter().map(|&id| stream.push(tokenizer, id)).collect();
        pieces.push(stream.finish(tokenizer));
        pieces
    }

    #[test]
    fn a_character_comes_out_with_its_last_byte() {
        let tokenizer = Tokenizer::bytes();
        let ids = tokenizer.encode("a東🙂", false).unwrap();
        assert_eq!(pieces(&tokenizer, &[65], &ids), ["a", "", "", "東", "", "", "", "🙂", ""]);
    }

    #[test]
    fn sentencepiece_keeps_the_space_before_each_word() {
        let tokenizer = testing::sentencepiece();
        let ids = tokenizer.encode("ab cd 東京 🙂 ef", false).unwrap();
        assert_eq!(pieces(&tokenizer, &ids[..1], &ids[1..]).concat(), " cd 東京 🙂 ef");
    }

    proptest! {
        #![proptest_config(testing::seeded(200))]

        #[test]
        fn pieces_join_to_the_whole_even_for_broken_bytes(bytes in prop::collection::vec(0u32..256, 0..40)) {
            let tokenizer = Tokenizer::bytes();
            prop_assert_eq!(pieces(&tokenizer, &[65], &bytes).concat(), tokenizer.decode(&bytes));
        }
    }
}
