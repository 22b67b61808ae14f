//! Helpers that the unit tests share: fixtures, specs and small tokenizers.

use std::path::Path;

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::{document::Document, error::Result, spec::Spec, text::Tokenizer};

/// The hub id and commit of the small real model that the ignored tests download.
pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac";

/// Returns a proptest configuration that generates the same cases on every run.
pub fn proptest_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Returns the absolute form of a path inside `tests/fixtures`.
pub fn fixture(path: &str) -> String {
    format!("{}/tests/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Parses `text` as a file called `spec.yaml`, in an environment with only `N=4`, `NAME=007` and `HOST=a: #b`.
pub fn parse_spec(text: &str, overrides: &[&str]) -> Result<Spec> {
    let lookup_variable = |name: &str| match name {
        "N" => Some("4".to_owned()),
        "NAME" => Some("007".to_owned()),
        "HOST" => Some("a: #b".to_owned()),
        _ => None,
    };
    let overrides: Vec<String> = overrides.iter().map(|&setting| setting.into()).collect();
    let document = Document::parse(Path::new("spec.yaml"), text.into(), &overrides, &lookup_variable)?;
    Spec::from_document(document, "spec")
}

/// Builds a small tokenizer of Llama 2's kind, with a dummy prefix, byte fallback, a BOS token and two-letter words.
pub fn sentencepiece_tokenizer() -> Tokenizer {
    let mut base_tokens = vec!["<s>".to_owned(), "▁".to_owned()];
    base_tokens.extend((0..256).map(|byte| format!("<0x{byte:02X}>")));
    base_tokens.extend(('a'..='z').map(String::from));

    let mut merges = Vec::new();
    for first in 'a'..='z' {
        merges.push(["▁".to_owned(), first.to_string()]);
    }
    for first in 'a'..='z' {
        for second in 'a'..='z' {
            merges.push([format!("▁{first}"), second.to_string()]);
        }
    }

    let pipeline = json!({
        "added_tokens": [{"id": 0, "content": "<s>", "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
            "pair": [],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
    });
    open_with_chat_template(&bpe_json(base_tokens, &merges, &pipeline))
}

/// Builds a tokenizer that has no words and merges letters unpredictably, so that generated text needs repair.
pub fn letter_merging_tokenizer() -> Tokenizer {
    let base_tokens = (' '..='~').chain(['\n']).map(String::from).collect();
    let mut merges = Vec::new();
    for first in 'a'..='h' {
        for second in 'a'..='z' {
            merges.push([first.to_string(), second.to_string()]);
        }
    }
    open_with_chat_template(&bpe_json(base_tokens, &merges, &json!({})))
}

/// Returns the `tokenizer.json` of a BPE model, with the fields of `pipeline` added.
///
/// The vocabulary is `base_tokens`, followed by the result of each merge.
fn bpe_json(base_tokens: Vec<String>, merges: &[[String; 2]], pipeline: &Value) -> Value {
    let tokens = base_tokens.into_iter().chain(merges.iter().map(|merge| merge.concat()));
    let vocab: serde_json::Map<_, _> = tokens.zip(0..).map(|(token, id)| (token, id.into())).collect();
    let mut tokenizer =
        json!({"version": "1.0", "model": {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": true}});
    tokenizer.as_object_mut().unwrap().extend(pipeline.as_object().unwrap().clone());
    tokenizer
}

fn open_with_chat_template(tokenizer_json: &Value) -> Tokenizer {
    let folder = tempfile::tempdir().unwrap();
    let template = "<s>{% for m in messages %}[{{ m.role }}] {{ m.content | trim }}\n{% endfor %}[assistant]";
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer_json.to_string()).unwrap();
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    Tokenizer::open(folder.path().to_str().unwrap(), None, &()).unwrap()
}
