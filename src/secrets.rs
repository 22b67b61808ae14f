//! Keeps secrets out of files, reports and messages.
//!
//! Code that reads a secret registers it here, with the text to show in its place. Every error message, and all text
//! that comes from a server, is then redacted with [`redact`]. The registry is global, like the environment that the
//! secrets come from.

mod names;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    ops::Range,
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use url::{Position, Url};

pub(crate) use self::names::{is_secret_name, words_of};

/// A shorter value is not a key, and redacting it in free text would garble ordinary words.
const MIN_SECRET_LENGTH: usize = 6;
/// A part of a secret URL counts as an ordinary word, such as `openai`, if it is shorter than this and has only
/// lower-case letters.
const MIN_LOWERCASE_SECRET_LENGTH: usize = 12;
/// The names, in lower case, of the query parameters that are no secret.
const API_VERSION_PARAMETERS: [&str; 3] = ["api-version", "api_version", "apiversion"];
/// The replacement for a secret that has no `${VAR}` reference to show instead.
pub(crate) const REDACTED: &str = "[hidden]";
/// The characters that the URL parser escapes in a path.
const ESCAPED_IN_PATHS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

static REGISTRY: RwLock<SecretRegistry> =
    RwLock::new(SecretRegistry { redactions: Vec::new(), settings: Vec::new(), url_secrets: BTreeMap::new() });

/// All secrets that this process has read.
#[derive(Default)]
struct SecretRegistry {
    /// Sorted with the longest secret first, so that a secret which contains another is replaced whole.
    redactions: Vec<Redaction>,
    settings: Vec<InterpolatedSetting>,
    /// From a redacted URL to the secrets that have been saved from URLs which look like it, in order.
    url_secrets: BTreeMap<String, Vec<String>>,
}

/// A secret and the text that is shown in its place.
struct Redaction {
    secret: String,
    replacement: String,
}

/// A setting whose value was filled in from environment variables.
struct InterpolatedSetting {
    key: String,
    value: Value,
    /// The value as the user wrote it, with its `${VAR}` references.
    template: String,
}

fn read_registry() -> RwLockReadGuard<'static, SecretRegistry> {
    REGISTRY.read().unwrap_or_else(PoisonError::into_inner)
}

fn write_registry() -> RwLockWriteGuard<'static, SecretRegistry> {
    REGISTRY.write().unwrap_or_else(PoisonError::into_inner)
}

/// Registers an API key or a header's value.
pub(crate) fn register_credential(value: &str) {
    let mut registry = write_registry();
    registry.insert_secret(value, REDACTED);
    // A server may quote the token without its scheme.
    if let Some((_scheme, token)) = value.split_once(' ') {
        registry.insert_secret(token, REDACTED);
    }
}

/// Registers the values in a URL's query, which a server may quote without the URL.
pub(crate) fn register_query(url: &Url) {
    let mut registry = write_registry();
    let parameters = url.query().unwrap_or_default().split('&');
    for parameter in parameters.filter(|parameter| !is_api_version(parameter)) {
        let value = parameter.split_once('=').map_or(parameter, |(_, value)| value);
        registry.insert_secret(value, REDACTED);
        registry.insert_secret(&percent_decode_str(value).decode_utf8_lossy(), REDACTED);
    }
}

/// Registers the value of an environment variable, which is then shown as `${NAME}`.
pub(crate) fn register_variable(name: &str, value: &str) {
    write_registry().insert_variable(name, value);
}

/// Registers a setting whose `value` was made by expanding the `${VAR}` references in `template`.
pub(crate) fn register_setting(key: &str, value: &Value, template: &str) {
    let mut registry = write_registry();
    if let Some(text) = value.as_str() {
        registry.insert_secret(text, template);
    }
    registry.settings.retain(|setting| setting.key != key || setting.value != *value);
    registry.settings.push(InterpolatedSetting { key: key.into(), value: value.clone(), template: template.into() });
}

/// Returns the text with `${VAR}` references that was expanded to `value` for a setting called `key`, if there is one.
pub(crate) fn template_of(key: &str, value: &Value) -> Option<String> {
    let registry = read_registry();
    let setting = registry.settings.iter().find(|setting| {
        // A number from a variable becomes a string where the spec needs a string.
        let has_same_value = setting.value == *value || value.as_str() == Some(&setting.value.to_string());
        setting.key == key && has_same_value
    })?;
    Some(setting.template.clone())
}

/// Returns the number, from 1, that tells a secret from the others of URLs that are the same when redacted.
pub(crate) fn number_in_url(redacted_url: &str, secret: &str) -> usize {
    let mut registry = write_registry();
    let known = registry.url_secrets.entry(redacted_url.into()).or_default();
    let index = known.iter().position(|other| other == secret).unwrap_or_else(|| {
        known.push(secret.into());
        known.len() - 1
    });
    index + 1
}

/// Returns `text` with every registered secret replaced, and with the credentials, query and fragment of every URL
/// masked.
pub(crate) fn redact(text: &str) -> String {
    read_registry().apply(text)
}

/// Returns `text` with every registered secret replaced. Unlike [`redact`], it leaves the rest of a URL as it is.
pub(crate) fn replace_registered(text: &str) -> String {
    read_registry().replace_secrets(text)
}

impl SecretRegistry {
    fn insert_variable(&mut self, name: &str, value: &str) {
        let reference = format!("${{{name}}}");
        self.insert_secret(value, &reference);
        if let Ok(url) = Url::parse(value.trim())
            && url.has_host()
        {
            self.insert_url_parts(&url, &reference);
        }
    }

    /// Registers the parts of a secret URL, because a message may show only its host or its path.
    fn insert_url_parts(&mut self, url: &Url, reference: &str) {
        let base_url = url[..Position::AfterPath].trim_end_matches('/').trim_end_matches("/v1");
        self.insert_secret(base_url, reference);

        let host_and_port = &url[Position::BeforeHost..Position::AfterPort];
        self.insert_secret(host_and_port, REDACTED);

        let path_segments = url.path_segments().into_iter().flatten();
        for part in path_segments.chain(url.domain()) {
            if !is_ordinary_word(part) {
                self.insert_secret(part, REDACTED);
            }
        }
    }

    fn insert_secret(&mut self, secret: &str, replacement: &str) {
        let secret = secret.trim();
        if secret.len() < MIN_SECRET_LENGTH {
            return;
        }
        for form in encoded_forms(secret) {
            if !self.redactions.iter().any(|known| known.secret == form) {
                self.redactions.push(Redaction { secret: form, replacement: replacement.into() });
            }
        }
        self.redactions.sort_by_key(|redaction| Reverse(redaction.secret.len()));
    }

    fn replace_secrets(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for redaction in &self.redactions {
            text = text.replace(&redaction.secret, &redaction.replacement);
        }
        text
    }

    /// Returns `text` with all redactions applied.
    fn apply(&self, text: &str) -> String {
        let mut text = self.redact_truncated_secrets(&self.replace_secrets(text));
        for range in secret_ranges_in_urls(&text).into_iter().rev() {
            text.replace_range(range, "***");
        }
        text
    }

    /// Redacts the start of a secret in front of an ellipsis, as a long message may be cut in the middle of one.
    fn redact_truncated_secrets(&self, text: &str) -> String {
        let mut pieces: Vec<String> = text.split('…').map(String::from).collect();
        // No ellipsis follows the last piece.
        for piece in pieces.iter_mut().rev().skip(1) {
            let stripped = self.redactions.iter().find_map(|redaction| strip_partial_secret(piece, &redaction.secret));
            if let Some(stripped) = stripped {
                *piece = format!("{stripped}{REDACTED}");
            }
        }
        pieces.join("…")
    }
}

fn is_ordinary_word(url_part: &str) -> bool {
    url_part.len() < MIN_LOWERCASE_SECRET_LENGTH && url_part.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Returns the forms in which `secret` may appear in a message: as it is, or escaped for JSON or for a URL.
fn encoded_forms(secret: &str) -> [String; 6] {
    let json = secret.replace('\\', "\\\\").replace('"', "\\\"");
    // Some servers write a slash in JSON as `\/`.
    let json_with_escaped_slashes = json.replace('/', "\\/");
    let ascii_json = escape_non_ascii(&json);
    let url_path = utf8_percent_encode(secret, ESCAPED_IN_PATHS).to_string();
    // A URL's host is shown in lower case.
    let url_host = secret.to_lowercase();
    [secret.to_owned(), json_with_escaped_slashes, json, ascii_json, url_path, url_host]
}

/// Replaces each character outside ASCII with JSON's `\uXXXX` escapes.
fn escape_non_ascii(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}

/// If `text` ends with a prefix of `secret`, returns `text` without the longest such prefix.
fn strip_partial_secret<'a>(text: &'a str, secret: &str) -> Option<&'a str> {
    (MIN_SECRET_LENGTH..secret.len()).rev().find_map(|length| text.strip_suffix(secret.get(..length)?))
}

/// Returns the byte ranges of the credentials, queries and fragments of the URLs in `text`, in order.
/// An API version in a query is not among them.
pub(crate) fn secret_ranges_in_urls(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut position = 0;
    while let Some(scheme_end) = text[position..].find("://") {
        let start = position + scheme_end + "://".len();
        let url = leading_url(&text[start..]);
        let query_mark = url.find(['?', '#']);
        let address = &url[..query_mark.unwrap_or(url.len())];

        if let Some(end) = credentials_end(address) {
            ranges.push(start..start + end);
        }
        if let Some(mark) = query_mark {
            let query_start = start + mark + 1;
            let in_query = secret_ranges_in_query(&url[mark + 1..]);
            ranges.extend(in_query.into_iter().map(|range| query_start + range.start..query_start + range.end));
        }
        position = start + url.len();
    }
    ranges.retain(|range| !range.is_empty());
    ranges
}

/// Returns the byte range of each run of parameters that are not an API version.
fn secret_ranges_in_query(query: &str) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    let mut start = 0;
    for parameter in query.split('&') {
        let end = start + parameter.len();
        if !is_api_version(parameter) {
            match ranges.last_mut() {
                Some(previous) if previous.end + 1 == start => previous.end = end,
                _ => ranges.push(start..end),
            }
        }
        start = end + 1;
    }
    ranges
}

/// Returns whether a parameter of a query, such as `api-version=2024-10-21`, only names the version of an API.
fn is_api_version(parameter: &str) -> bool {
    let Some((name, value)) = parameter.split_once('=') else { return false };
    // What follows the version may be a fragment, which is a secret.
    API_VERSION_PARAMETERS.contains(&name.to_lowercase().as_str()) && !value.contains('#')
}

/// Returns the URL at the start of `text`, without the punctuation of the sentence around it.
fn leading_url(text: &str) -> &str {
    let length = text.find(|c: char| c.is_whitespace() || "\"`".contains(c)).unwrap_or(text.len());
    text[..length].trim_end_matches([':', ',', ';', ')', '\''])
}

/// Returns the offset of the `@` that ends the credentials of `address`, which is a URL without its scheme and query.
fn credentials_end(address: &str) -> Option<usize> {
    let authority = address.split('/').next().unwrap_or_default();
    // A password may contain a slash. Its first part then looks like a port that is not a number.
    let has_password = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    if has_password { address.rfind('@') } else { authority.rfind('@') }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_redacted_when_whole_escaped_truncated_or_part_of_a_url() {
        let mut registry = SecretRegistry::default();
        registry.insert_variable("TOKEN", "made/up key");
        registry.insert_variable("URL", "https://private.example/a-long-made-up-token/v1");
        for (text, expected) in [
            ("bad key made/up key.", "bad key ${TOKEN}."),
            (r"made\/up key, /made/up%20key/v1", "${TOKEN}, /${TOKEN}/v1"),
            ("got \"made/up k…\" instead", "got \"[hidden]…\" instead"),
            ("GET https://private.example/a-long-made-up-token/health", "GET ${URL}/health"),
            ("no route /a-long-made-up-token/v1 on private.example", "no route /[hidden]/v1 on [hidden]"),
            ("https://me:pw@host/x?key=abc&v=1: HTTP 403", "https://***@host/x?***: HTTP 403"),
            ("http://host/x?a=1&api-version=2024-10-21&b=2", "http://host/x?***&api-version=2024-10-21&***"),
            ("http://me:a/b@host/v1#key", "http://***@host/v1#***"),
            ("see http://host/a@b? It is made up.", "see http://host/a@b? It is made up."),
        ] {
            assert_eq!(registry.apply(text), expected);
        }
    }
}
