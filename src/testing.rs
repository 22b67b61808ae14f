//! What the unit tests share.

use std::path::Path;

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::{
    error::Result,
    spec::{Document, Spec},
    text::Tokenizer,
};

pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac";

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn fixture(path: &str) -> String {
    format!("{}/tests/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A spec called `spec.yaml`, in whose environment only `N=4`, `NAME=007` and `HOST=a: #b` are set.
pub fn spec(text: &str, overrides: &[&str]) -> Result<Spec> {
    let variables = [("N", "4"), ("NAME", "007"), ("HOST", "a: #b")];
    let lookup = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned());
    let overrides: Vec<String> = overrides.iter().map(|&setting| setting.into()).collect();
    Spec::from_document(Document::parse(Path::new("spec.yaml"), text.into(), &overrides, &lookup)?, "spec")
}

fn letters() -> impl Iterator<Item = char> + Clone {
    'a'..='z'
}

fn bpe(vocabulary: Vec<String>, merges: &[[String; 2]], rest: &Value) -> Value {
    let vocab: serde_json::Map<_, _> = vocabulary.into_iter().zip(0..).map(|(token, id)| (token, id.into())).collect();
    let mut tokenizer =
        json!({"version": "1.0", "model": {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": true}});
    tokenizer.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
    tokenizer
}

/// Llama 2's kind of tokenizer in small: a dummy prefix, byte fallback, a start token and two-letter words.
pub fn sentencepiece() -> Tokenizer {
    let starts = letters().map(|a| ["▁".into(), a.to_string()]);
    let merges: Vec<[String; 2]> =
        starts.chain(letters().flat_map(|a| letters().map(move |b| [format!("▁{a}"), b.to_string()]))).collect();
    let singles = ["<s>".into(), "▁".into()]
        .into_iter()
        .chain((0..256).map(|byte| format!("<0x{byte:02X}>")))
        .chain(letters().map(String::from));
    let rest = json!({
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
    with_template(&bpe(singles.chain(merges.iter().map(|merge| merge.concat())).collect(), &merges, &rest))
}

/// A tokenizer without words, whose letters merge unpredictably, so that made-up text needs repair.
pub fn merging_letters() -> Tokenizer {
    let merges: Vec<[String; 2]> =
        ('a'..='h').flat_map(|a| letters().map(move |b| [a.to_string(), b.to_string()])).collect();
    let singles = (' '..='~').chain(['\n']).map(String::from);
    with_template(&bpe(singles.chain(merges.iter().map(|merge| merge.concat())).collect(), &merges, &json!({})))
}

fn with_template(tokenizer: &Value) -> Tokenizer {
    let folder = tempfile::tempdir().unwrap();
    let template = "<s>{% for m in messages %}[{{ m.role }}] {{ m.content | trim }}\n{% endfor %}[assistant]";
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    Tokenizer::open(folder.path().to_str().unwrap(), None, &()).unwrap()
}
