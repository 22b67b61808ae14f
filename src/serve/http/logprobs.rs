//! Writes log-probabilities in the formats of OpenAI's chat and text completions.

use serde_json::{Value, json};

use crate::{engine::Logprob, serve::loaded_model::LoadedModel};

/// A token of a reply, with the log-probabilities at its position.
pub(super) struct TokenLogprobs {
    pub id: u32,
    /// The first token of an echoed prompt has no log-probability.
    pub logprob: Option<f32>,
    pub top: Vec<Logprob>,
}

pub(super) fn chat_logprobs(model: &LoadedModel, tokens: &[TokenLogprobs]) -> Value {
    let entry = |id: u32, logprob: Option<f32>| {
        let text = model.token_text(id);
        json!({"token": text, "logprob": logprob, "bytes": model.token_bytes(id)})
    };
    let mut content = Vec::new();
    for token in tokens {
        let mut token_entry = entry(token.id, token.logprob);
        token_entry["top_logprobs"] = token.top.iter().map(|top| entry(top.id, Some(top.logprob))).collect();
        content.push(token_entry);
    }
    json!({"content": content})
}

/// Writes the format of text completions. `text_offset` counts characters, and is advanced past these tokens.
pub(super) fn text_logprobs(model: &LoadedModel, tokens: &[TokenLogprobs], text_offset: &mut usize) -> Value {
    let mut offsets = Vec::new();
    for token in tokens {
        offsets.push(*text_offset);
        *text_offset += character_count(model, token.id);
    }
    json!({
        "text_offset": offsets,
        "tokens": tokens.iter().map(|token| token_key(model, token.id)).collect::<Value>(),
        "token_logprobs": tokens.iter().map(|token| token.logprob).collect::<Value>(),
        "top_logprobs": tokens.iter().map(|token| top_logprobs_map(model, token)).collect::<Value>(),
    })
}

fn top_logprobs_map(model: &LoadedModel, token: &TokenLogprobs) -> Value {
    if token.logprob.is_none() {
        return Value::Null;
    }
    token.top.iter().map(|top| (token_key(model, top.id), json!(top.logprob))).collect()
}

/// Returns a token's text as the key of a map. Parts of characters are escaped, so that their keys stay distinct.
fn token_key(model: &LoadedModel, id: u32) -> String {
    match String::from_utf8(model.token_bytes(id)) {
        Ok(text) => text,
        Err(error) => format!("bytes:{}", error.as_bytes().escape_ascii()),
    }
}

/// Returns how many characters of the text start in a token.
fn character_count(model: &LoadedModel, id: u32) -> usize {
    if model.is_special_token(id) {
        return 0;
    }
    model.token_bytes(id).into_iter().filter(|&byte| !is_utf8_continuation(byte)).count()
}

fn is_utf8_continuation(byte: u8) -> bool {
    byte & 0b1100_0000 == 0b1000_0000
}
