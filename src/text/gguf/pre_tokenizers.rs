//! The rules by which a byte-level BPE tokenizer splits a text into words. A GGUF file stores only their name.

/// The rules that some values of `tokenizer.ggml.pre` stand for.
pub(super) struct PreTokenizer {
    names: &'static [&'static str],
    /// Each expression splits the pieces that the one before it left.
    pub patterns: &'static [&'static str],
    /// A word that is in the vocabulary is one token, whatever the merges would make of it.
    pub prefers_whole_words: bool,
    /// Whether a prompt starts with BOS if the file does not say.
    pub adds_bos: bool,
}

const DIGIT: &str = r"\p{N}";
const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2_WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN35_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
// llama.cpp tells upper case from lower case only among the ASCII letters.
const GPT4O_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}&&[^a-z]]*[\p{L}\p{M}&&[^A-Z]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}&&[^a-z]]+[\p{L}\p{M}&&[^A-Z]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}&&[^a-z]]*[\p{L}\p{M}&&[^A-Z]]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}&&[^a-z]]+[\p{L}\p{M}&&[^A-Z]]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const DEEPSEEK3_WORDS: &str = concat!(
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const fn splitting(names: &'static [&'static str], patterns: &'static [&'static str]) -> PreTokenizer {
    PreTokenizer { names, patterns, prefers_whole_words: false, adds_bos: false }
}

static PRE_TOKENIZERS: [PreTokenizer; 12] = [
    splitting(&["gpt-2", "phi-2", "mpt", "olmo", "jais", "exaone4", "granite-docling"], &[GPT2_WORDS]),
    splitting(&["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone"], &[DIGIT, GPT2_WORDS]),
    PreTokenizer {
        prefers_whole_words: true,
        adds_bos: true,
        ..splitting(&["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2"], &[LLAMA3_WORDS])
    },
    PreTokenizer { prefers_whole_words: true, ..splitting(&["glm4", "glm5"], &[LLAMA3_WORDS]) },
    splitting(&["dbrx", "smaug-bpe", "chatglm-bpe"], &[LLAMA3_WORDS]),
    splitting(&["qwen2", "deepseek-r1-qwen", "stablelm2", "hunyuan"], &[QWEN2_WORDS]),
    splitting(&["qwen35"], &[QWEN35_WORDS]),
    splitting(&["gpt-4o", "llama4", "minimax-m2"], &[GPT4O_WORDS]),
    PreTokenizer { prefers_whole_words: true, adds_bos: true, ..splitting(&["tekken", "pixtral"], &[TEKKEN_WORDS]) },
    splitting(
        &["deepseek-v3", "hunyuan-dense"],
        &[r"\p{N}{1,3}", r"[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+", DEEPSEEK3_WORDS],
    ),
    splitting(
        &["deepseek-coder"],
        &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+", DIGIT],
    ),
    splitting(&["falcon"], &[r"[\p{P}$+<=>^~|`]+", GPT2_WORDS, "[0-9][0-9][0-9]"]),
];

impl PreTokenizer {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRE_TOKENIZERS.iter().find(|rules| rules.names.contains(&name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles() {
        for pattern in PRE_TOKENIZERS.iter().flat_map(|rules| rules.patterns) {
            assert!(tokenizers::utils::SysRegex::new(pattern).is_ok(), "{pattern}");
        }
    }
}
