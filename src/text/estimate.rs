//! Estimates the tokens of a text without a vocabulary.

use super::common_words::SHORT_WORD_LETTERS;

/// The scripts from here on, such as Chinese, have no spaces, and their characters stand for syllables or words.
const FIRST_DENSE_SCRIPT: char = '\u{2e80}';

#[derive(Clone, Copy, PartialEq)]
enum CharacterKind {
    Letter,
    DenseLetter,
    Digit,
    Space,
    Symbol,
}

impl CharacterKind {
    fn of(character: char) -> Self {
        match character {
            _ if character.is_whitespace() => Self::Space,
            _ if character.is_numeric() => Self::Digit,
            _ if !character.is_alphabetic() => Self::Symbol,
            FIRST_DENSE_SCRIPT.. => Self::DenseLetter,
            _ => Self::Letter,
        }
    }

    /// Returns the most characters of this kind that are taken to be one token.
    fn max_piece_length(self) -> usize {
        match self {
            Self::DenseLetter => 2,
            Self::Digit => 3,
            Self::Letter => 16,
            Self::Space | Self::Symbol => 64,
        }
    }
}

/// Counts the words, numbers and runs of symbols in `text`. Few tokenizers give it fewer tokens than that.
pub(crate) fn count_pieces(text: &str) -> usize {
    use CharacterKind::*;

    let mut pieces = 0;
    let mut piece_kind = None;
    let mut piece_length = 0;
    for kind in text.chars().map(CharacterKind::of) {
        let continues_piece = match (piece_kind, kind) {
            (Some(previous), _) if previous == kind => piece_length < kind.max_piece_length(),
            // A single space or symbol belongs to the word after it.
            (Some(Space), _) | (Some(Symbol), Letter | DenseLetter) => piece_length == 1,
            _ => false,
        };
        if !continues_piece {
            pieces += 1;
        }
        piece_length = if continues_piece && piece_kind == Some(kind) { piece_length + 1 } else { 1 };
        piece_kind = Some(kind);
    }
    pieces
}

/// Estimates the tokens of `text` under a tokenizer that gives a short common word `tokens_per_word` tokens.
///
/// The result lies between one token for each piece and one for each byte, as that of a short word does.
pub(super) fn estimate_tokens(text: &str, tokens_per_word: f64) -> usize {
    let pieces = count_pieces(text);
    let tokens_per_further_byte = (tokens_per_word - 1.0) / SHORT_WORD_LETTERS as f64;
    pieces + ((text.len() - pieces) as f64 * tokens_per_further_byte).round() as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_is_usually_one_token_is_one_piece() {
        for token in ["the", " international", "'t", "\n\n", " (", "...", "123", "東京", " привет"] {
            assert_eq!(count_pieces(token), 1, "{token:?}");
        }
        assert_eq!(count_pieces(""), 0);
        assert_eq!(count_pieces("It isn't 12345, is it?"), 9);
    }

    #[test]
    fn the_estimate_is_right_for_whole_words_and_for_bytes() {
        assert_eq!(estimate_tokens("able back call", 1.0), 3);
        assert_eq!(estimate_tokens("any text, 東京", 5.0), "any text, 東京".len());
    }
}
