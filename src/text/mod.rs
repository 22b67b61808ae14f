//! Text in and out of a model: tokenizers, chat templates, and streamed decoding.

mod detokenizer;
pub(crate) mod file;
mod pieces;
mod python_json;
mod stop;
mod template;
mod tokenizer;
mod world;

pub(crate) use detokenizer::Detokenizer;
pub(crate) use stop::StopFilter;
pub(crate) use template::{TemplateDate, TemplateVariables, template_variables};
pub(crate) use tokenizer::Tokenizer;

/// Other people's text, made safe for a terminal: control characters are spelled out.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        // The two ranges reorder the text around them.
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    // CI runners take these in a log as commands.
    if safe.trim_start().starts_with("::") {
        safe = safe.replacen("::", "\\::", 1);
    }
    safe.replace("##[", "##\\[")
}

/// The name that a unit variant has in JSON.
pub(crate) fn name_of(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}

/// The first `limit` characters, with an ellipsis if there were more.
pub(crate) fn excerpt(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// The candidate that `word` is most likely a slip for.
pub(crate) fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Nothing that long is a slip, and comparing it would be slow.
    let word = Some(word).filter(|word| word.len() <= 256)?.to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&word, &candidate);
        if word.len() > 2 && candidate.contains(&word) { edits.max(0.6) } else { edits }
    };
    let scored = candidates.into_iter().map(|candidate| (candidate, likeness(candidate)));
    scored.filter(|(_, score)| *score >= 0.6).min_by(|a, b| b.1.total_cmp(&a.1)).map(|(candidate, _)| candidate)
}
