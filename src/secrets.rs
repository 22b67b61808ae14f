//! The one place that keeps secrets out of files, reports and messages.
//!
//! Whatever reads a secret registers it here, with the text that is shown in its place. Every [`crate::Error`], and all
//! text that comes from a server, passes through [`hide`]. The registry belongs to the process, as its environment does.

use std::{
    cmp::Reverse,
    ops::Range,
    sync::{PoisonError, RwLock},
};

use serde_json::Value;
use url::{Position, Url};

/// Shorter values are not keys, and hiding them in free text would garble ordinary words.
const SHORTEST_SECRET: usize = 6;
/// A shorter part of a secret URL is an ordinary word, such as `openai`, if it has only lower-case letters.
const SHORTEST_PATH_SEGMENT: usize = 12;
const HIDDEN: &str = "[hidden]";

static REGISTRY: RwLock<Registry> = RwLock::new(Registry { texts: Vec::new(), settings: Vec::new() });

#[derive(Default)]
struct Registry {
    /// Each secret and what is shown for it, longest first.
    texts: Vec<(String, String)>,
    settings: Vec<FilledSetting>,
}

/// A setting that was filled in from the environment.
#[derive(PartialEq)]
struct FilledSetting {
    key: String,
    value: Value,
    /// The setting with its `${VAR}` references.
    template: String,
}

/// Registers an API key or a header's value.
pub(crate) fn add_credential(value: &str) {
    let mut registry = REGISTRY.write().unwrap_or_else(PoisonError::into_inner);
    registry.add_text(value, HIDDEN);
    // A server may quote the token without its scheme.
    if let Some((_, token)) = value.split_once(' ') {
        registry.add_text(token, HIDDEN);
    }
}

/// Registers the value of an environment variable.
pub(crate) fn add_variable(name: &str, value: &str) {
    REGISTRY.write().unwrap_or_else(PoisonError::into_inner).add_variable(name, value);
}

/// Registers a setting whose value was made from `template`.
pub(crate) fn add_setting(key: &str, value: &Value, template: &str) {
    let setting = FilledSetting { key: key.into(), value: value.clone(), template: template.into() };
    let mut registry = REGISTRY.write().unwrap_or_else(PoisonError::into_inner);
    if let Some(text) = value.as_str() {
        registry.add_text(text, template);
    }
    registry.settings.retain(|old| (&old.key, &old.value) != (&setting.key, &setting.value));
    registry.settings.push(setting);
}

/// The `${VAR}` references that the value of a setting called `key` was made from, if it was.
pub(crate) fn template_of(key: &str, value: &Value) -> Option<String> {
    let registry = REGISTRY.read().unwrap_or_else(PoisonError::into_inner);
    let found = registry.settings.iter().find(|setting| {
        // A number from a variable becomes text where the spec needs text.
        let is_same = setting.value == *value || value.as_str() == Some(&setting.value.to_string());
        setting.key == key && is_same
    });
    found.map(|setting| setting.template.clone())
}

/// `text` without any registered secret, and without the credentials and query of any URL.
pub(crate) fn hide(text: &str) -> String {
    REGISTRY.read().unwrap_or_else(PoisonError::into_inner).hide(text)
}

impl Registry {
    fn add_variable(&mut self, name: &str, value: &str) {
        let reference = format!("${{{name}}}");
        self.add_text(value, &reference);
        // A message may show only a part of a URL, such as its host or its path.
        let Some(url) = Url::parse(value.trim()).ok().filter(Url::has_host) else { return };
        let base = url[..Position::AfterPath].trim_end_matches('/').trim_end_matches("/v1");
        self.add_text(base, &reference);
        self.add_text(&url[Position::BeforeHost..Position::AfterPort], HIDDEN);
        let segments = url.path_segments().into_iter().flatten();
        let is_word =
            |part: &str| part.len() < SHORTEST_PATH_SEGMENT && part.bytes().all(|byte| byte.is_ascii_lowercase());
        for part in segments.chain(url.domain()).filter(|part| !is_word(part)) {
            self.add_text(part, HIDDEN);
        }
    }

    fn add_text(&mut self, secret: &str, shown: &str) {
        let secret = secret.trim();
        if secret.len() < SHORTEST_SECRET {
            return;
        }
        let in_json = secret.replace('\\', "\\\\").replace('"', "\\\"");
        let in_url = percent_encoding::utf8_percent_encode(secret, ESCAPED_IN_PATHS).to_string();
        let escape = |unit: u16| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
        let in_ascii_json = in_json.encode_utf16().map(escape).collect();
        // Some servers write a slash in JSON as `\/`, and a URL's host is shown in lower case.
        for form in
            [secret.to_owned(), in_json.replace('/', "\\/"), in_json, in_ascii_json, in_url, secret.to_lowercase()]
        {
            if !self.texts.iter().any(|(known, _)| *known == form) {
                self.texts.push((form, shown.into()));
            }
        }
        self.texts.sort_by_key(|(secret, _)| Reverse(secret.len()));
    }

    fn hide(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (secret, shown) in &self.texts {
            text = text.replace(secret, shown);
        }
        // A long message is cut short, perhaps in the middle of a secret.
        let mut pieces: Vec<String> = text.split('…').map(String::from).collect();
        for piece in pieces.iter_mut().rev().skip(1) {
            if let Some(kept) = self.texts.iter().find_map(|(secret, _)| without_start_of(piece, secret)) {
                *piece = format!("{kept}{HIDDEN}");
            }
        }
        let mut text = pieces.join("…");
        for range in keys_in_urls(&text).into_iter().rev() {
            text.replace_range(range, "***");
        }
        text
    }
}

/// The characters that the URL parser escapes in a path.
const ESCAPED_IN_PATHS: &percent_encoding::AsciiSet =
    &percent_encoding::CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

/// `text` without the start of `secret` that it ends in.
fn without_start_of<'a>(text: &'a str, secret: &str) -> Option<&'a str> {
    (SHORTEST_SECRET..secret.len()).rev().find_map(|length| text.strip_suffix(secret.get(..length)?))
}

/// Where the URLs in `text` have credentials, a query or a fragment, in order.
pub(crate) fn keys_in_urls(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut position = 0;
    while let Some(scheme_end) = text[position..].find("://") {
        let start = position + scheme_end + "://".len();
        let rest = &text[start..];
        let length = rest.find(|c: char| c.is_whitespace() || "\"`".contains(c)).unwrap_or(rest.len());
        let url = rest[..length].trim_end_matches([':', ',', ';', ')', '\'']);
        let query = url.find(['?', '#']);
        let address = &url[..query.unwrap_or(url.len())];
        // A password may hold a slash. It then looks like a port that is no number.
        let authority = address.split('/').next().unwrap_or_default();
        let has_password = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
        let credentials_end = if has_password { address.rfind('@') } else { authority.rfind('@') };
        ranges.extend(credentials_end.map(|at| start..start + at));
        ranges.extend(query.map(|mark| start + mark + 1..start + url.len()));
        position = start + url.len();
    }
    ranges.retain(|range| !range.is_empty());
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_whole_escaped_cut_short_or_as_part_of_a_url() {
        let mut registry = Registry::default();
        registry.add_variable("TOKEN", "made/up key");
        registry.add_variable("URL", "https://private.example/a-long-made-up-token/v1");
        for (text, expected) in [
            ("bad key made/up key.", "bad key ${TOKEN}."),
            (r"made\/up key, /made/up%20key/v1", "${TOKEN}, /${TOKEN}/v1"),
            ("got \"made/up k…\" instead", "got \"[hidden]…\" instead"),
            ("GET https://private.example/a-long-made-up-token/health", "GET ${URL}/health"),
            ("no route /a-long-made-up-token/v1 on private.example", "no route /[hidden]/v1 on [hidden]"),
            ("https://me:pw@host/x?key=abc&v=1: HTTP 403", "https://***@host/x?***: HTTP 403"),
            ("http://me:a/b@host/v1#key", "http://***@host/v1#***"),
            ("see http://host/a@b? It is made up.", "see http://host/a@b? It is made up."),
        ] {
            assert_eq!(registry.hide(text), expected);
        }
    }
}
