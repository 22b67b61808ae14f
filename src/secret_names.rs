//! Tells from the name of a variable, a flag or a server's setting whether its value is a secret.

/// A name that has one of these words is that of a secret. `hft` is llama.cpp's flag for a Hugging Face token.
const SECRET_WORDS: [&str; 15] = [
    "apikey",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "header",
    "headers",
    "hft",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "secrets",
    "signature",
];
/// These words mean a secret only at the end of a name: `hf_token` is one, and `token_chunk_size` is not.
const SECRET_LAST_WORDS: [&str; 6] = ["auth", "key", "keys", "pass", "sas", "token"];

/// Returns the words of a name in lower case. They are divided by punctuation, or by a capital as in `accessKey`.
pub(crate) fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lowercase = false;
    for character in name.chars() {
        if follows_lowercase && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { ' ' });
        follows_lowercase = character.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Returns whether a name such as `HF_TOKEN`, `--api-key` or `ssl_keyfile_password` is that of a secret.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let words = words_of(name);
    // A number or `id` may follow the word that counts, as in `API_KEY_2` and `AWS_ACCESS_KEY_ID`.
    let last_word = words.iter().rfind(|word| *word != "id" && word.parse::<u64>().is_err());
    words.iter().any(|word| SECRET_WORDS.contains(&word.as_str()))
        || last_word.is_some_and(|word| SECRET_LAST_WORDS.contains(&word.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_settings_with_similar_names() {
        for name in ["HF_TOKEN", "--api-key", "-hft", "admin_api_key", "accessKey", "AWS_ACCESS_KEY_ID", "DB_PASSWORD"]
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in ["max_total_tokens", "--tokenizer", "token_chunk_size", "--api-key-file", "KEYBOARD", ""] {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
