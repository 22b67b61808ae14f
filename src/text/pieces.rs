//! The bytes that a token of a `tokenizer.json` adds to a text, even where they are half a character.

/// Special tokens add none.
pub(super) fn list(model: &tokenizers::Tokenizer, count: usize) -> Vec<Vec<u8>> {
    // A decoder treats the start of a text differently, so each token is decoded after another.
    let anchor = model.encode_fast("a", false).map(|encoding| encoding.get_ids().to_vec()).unwrap_or_default();
    let decode = |more: &[u32]| model.decode(&[&anchor[..], more].concat(), true).unwrap_or_default();
    let start = decode(&[]).len();
    let piece = |id: u32| {
        let text = decode(&[id]).get(start..).unwrap_or_default().to_owned();
        let raw = model.id_to_token(id).filter(|_| text.contains('\u{fffd}')).and_then(|spelling| raw_bytes(&spelling));
        raw.unwrap_or(text.into_bytes())
    };
    (0..count as u32).map(piece).collect()
}

/// Reads SentencePiece's `<0xE6>`, or a byte-level BPE's spelling.
fn raw_bytes(spelling: &str) -> Option<Vec<u8>> {
    if let Some(hex) = spelling.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>')) {
        return Some(vec![u8::from_str_radix(hex, 16).ok()?]);
    }
    // Printable bytes stand for themselves, and the others are numbered from U+0100 on.
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    let byte = |c: char| match u8::try_from(c) {
        Ok(byte) => Some(byte).filter(is_printable),
        Err(_) => (0..=255).filter(|byte| !is_printable(byte)).nth(c as usize - 0x100),
    };
    spelling.chars().map(byte).collect()
}
