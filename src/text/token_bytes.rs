//! Works out the bytes that each token of a `tokenizer.json` adds to a text, even if they are only part of a character.

use std::char::REPLACEMENT_CHARACTER;

/// Byte-level BPE numbers the bytes that are not printable from this code point on.
const FIRST_REMAPPED_CODE_POINT: usize = 0x100;

/// Returns the bytes of each token whose id is below `count`. A special token has none.
pub(super) fn list(tokenizer: &tokenizers::Tokenizer, count: usize) -> Vec<Vec<u8>> {
    // A decoder treats the start of a text differently, so each token is decoded after a prefix.
    let prefix = tokenizer.encode_fast("a", false).map(|encoding| encoding.get_ids().to_vec()).unwrap_or_default();
    let decode_after_prefix = |ids: &[u32]| tokenizer.decode(&[&prefix[..], ids].concat(), true).unwrap_or_default();
    let prefix_length = decode_after_prefix(&[]).len();

    let bytes_of = |id: u32| {
        let decoded = decode_after_prefix(&[id]);
        let text = decoded.get(prefix_length..).unwrap_or_default();
        // Decoding loses the bytes of a partial character, but the vocabulary's entry still shows them.
        if text.contains(REPLACEMENT_CHARACTER)
            && let Some(token) = tokenizer.id_to_token(id)
            && let Some(bytes) = parse_byte_token(&token)
        {
            return bytes;
        }
        text.as_bytes().to_vec()
    };
    (0..count as u32).map(bytes_of).collect()
}

/// Parses a SentencePiece byte token such as `<0xE6>`, or a token in the alphabet of byte-level BPE.
fn parse_byte_token(token: &str) -> Option<Vec<u8>> {
    if let Some(hex) = token.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>')) {
        return Some(vec![u8::from_str_radix(hex, 16).ok()?]);
    }
    token.chars().map(byte_level_char_to_byte).collect()
}

/// Inverts the alphabet of byte-level BPE, in which printable bytes stand for themselves and the others are remapped.
fn byte_level_char_to_byte(character: char) -> Option<u8> {
    let is_printable = |byte: u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    if let Ok(byte) = u8::try_from(character) {
        return is_printable(byte).then_some(byte);
    }
    let mut remapped_bytes = (0..=u8::MAX).filter(|&byte| !is_printable(byte));
    remapped_bytes.nth(character as usize - FIRST_REMAPPED_CODE_POINT)
}
