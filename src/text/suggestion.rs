//! Finds the name that a user probably meant, for a "did you mean" hint.

/// A longer word is not a typo, and comparing it would be slow.
const MAX_WORD_BYTES: usize = 256;
/// The similarity, from 0 to 1, that a candidate needs to be suggested.
const MIN_SIMILARITY: f64 = 0.6;
/// A word of at least this length is also taken as an abbreviation of any candidate that contains it.
const MIN_ABBREVIATION_BYTES: usize = 3;

/// Returns the candidate that `word` is most likely a typo of, ignoring case. The first of equal candidates wins.
pub(crate) fn closest_match<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_WORD_BYTES {
        return None;
    }
    let word = word.to_lowercase();

    let mut best = None;
    let mut best_score = 0.0;
    for candidate in candidates {
        let score = similarity(&word, &candidate.to_lowercase());
        if score >= MIN_SIMILARITY && score > best_score {
            best = Some(candidate);
            best_score = score;
        }
    }
    best
}

fn similarity(word: &str, candidate: &str) -> f64 {
    let edit_similarity = strsim::normalized_damerau_levenshtein(word, candidate);
    let is_abbreviation = word.len() >= MIN_ABBREVIATION_BYTES && candidate.contains(word);
    if is_abbreviation { edit_similarity.max(MIN_SIMILARITY) } else { edit_similarity }
}
