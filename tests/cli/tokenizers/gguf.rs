//! Tests of the tokenizer in a GGUF file.

use gguf_rs_lib::format::{GGUFHeader, Metadata, MetadataArray, MetadataValue};
use serde_json::json;

use super::mock::{assert_repeats, completions, sandbox_with, word_server};
use crate::support::{Sandbox, exit_code::BAD_INPUT, sha256};

/// The format's number for this type of value.
const UNSIGNED_32_BITS: u32 = 4;

fn text(value: &str) -> MetadataValue {
    MetadataValue::String(value.into())
}

fn list(values: impl IntoIterator<Item = MetadataValue>) -> MetadataValue {
    let values: Vec<_> = values.into_iter().collect();
    MetadataValue::Array(Box::new(MetadataArray::new(values[0].value_type(), values).unwrap()))
}

/// Describes a tokenizer of this `kind`. Its first token is BOS, and earlier tokens have higher scores.
fn metadata(kind: &str, tokens: &[&str]) -> Metadata {
    let mut metadata = Metadata::new();
    let mut set = |key: &str, value| metadata.insert(format!("tokenizer.{key}"), value);
    set("ggml.model", text(kind));
    set("ggml.tokens", list(tokens.iter().copied().map(text)));
    set("ggml.scores", list((0..tokens.len()).map(|id| MetadataValue::F32(-(id as f32)))));
    set("ggml.token_type", list((0..tokens.len()).map(|id| MetadataValue::I32(if id == 0 { 3 } else { 1 }))));
    set("ggml.bos_token_id", MetadataValue::U32(0));
    set("chat_template", text("{{ bos_token }}{{ messages[0].content }}"));
    metadata
}

fn byte_level_metadata(pre_tokenizer: &str) -> Metadata {
    let mut metadata = metadata("gpt2", &["<s>", "a", "b", "Ġ", "1", "ab", "Ġab", "11"]);
    metadata.insert("tokenizer.ggml.pre".into(), text(pre_tokenizer));
    metadata.insert("tokenizer.ggml.merges".into(), list(["a b", "Ġ ab", "1 1"].map(text)));
    metadata
}

fn to_bytes(metadata: &Metadata) -> Vec<u8> {
    let mut bytes = Vec::new();
    GGUFHeader::new(0, metadata.len() as u64 + 1).write_to(&mut bytes).unwrap();
    // The crate does not write keys with a hyphen, which real files have.
    text("gpt-oss.block_count").write_to(&mut bytes).unwrap();
    bytes.extend([UNSIGNED_32_BITS, 24].map(u32::to_le_bytes).concat());
    metadata.write_to(&mut bytes).unwrap();
    bytes
}

/// Creates a sandbox whose spec replays one `prompt`, counted by `model.gguf`.
fn sandbox_replaying(prompt: &str, file: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    let spec = format!(
        "{{tokenizer: model.gguf, target: {{kind: openai, url: '{}'}}, source: {{kind: replay, path: rows.jsonl}}}}",
        word_server(None).url
    );
    sandbox.write("spec.yaml", spec);
    sandbox.write("rows.jsonl", format!("{}\n", json!({"text_input": prompt, "output_length": 1})));
    sandbox.write("model.gguf", file);
    sandbox
}

#[test]
fn each_kind_of_vocabulary_counts_by_its_own_rules() {
    let sentencepiece = metadata("llama", &["<s>", "bc", "ab", "▁ab", "▁", "a", "b", "c", "<0xC3>", "<0xA9>"]);
    let wordpiece = metadata("bert", &["[CLS]", "[UNK]", "▁ab", "c", "▁,"]);
    for (metadata, prompt, expected) in [
        (&byte_level_metadata("llama-bpe"), "<s>ab ab1111", 6),
        (&byte_level_metadata("gpt-2"), "<s>ab ab1111", 5),
        (&byte_level_metadata("qwen2"), "<s>ab ab1111", 7),
        // `bc` has the highest score, so the second word is `▁`, `a`, `bc`. The `é` is two bytes.
        (&sentencepiece, "ab abcé", 6),
        (&wordpiece, "ABC, ab", 4),
    ] {
        let sandbox = sandbox_replaying(prompt, &to_bytes(metadata));
        sandbox.run_spec("out", &[]).assert_exit_code(0);
        assert_eq!(sandbox.records("out")[0]["asked"]["input_tokens"], expected, "{prompt}");
    }
}

#[test]
fn a_file_of_any_name_brings_its_chat_template() {
    let server = word_server(None);
    let sandbox = sandbox_with("./server", &server);
    let mut metadata = byte_level_metadata("gpt-2");
    metadata.insert("tokenizer.chat_template".into(), text("{{ bos_token }}{{ messages[0].content }}!"));
    sandbox.write("server", to_bytes(&metadata));
    sandbox.write("rows.jsonl", format!("{}\n", json!({"text_input": "ab", "output_length": 1})));
    let overrides = ["source={kind: dataset, path: rows.jsonl}", "load.requests=1", "prompt=rendered_chat"];
    sandbox.run_spec("out", &overrides).assert_exit_code(0);
    assert_eq!(completions(&server)[0].prompt(), "<s>ab!");
}

#[cfg(unix)]
#[test]
fn the_pin_covers_the_metadata_and_the_weights_are_not_read() {
    let file = to_bytes(&byte_level_metadata("gpt-2"));
    let sandbox = sandbox_replaying("ab", &file);
    sandbox.write_sparse("model.gguf", &file, 1 << 40);
    sandbox.run_spec("out", &[]).assert_exit_code(0);
    assert_eq!(sandbox.summary("out")["population"]["tokenizer_sha256"], sha256(&file));
    assert_repeats(&sandbox);

    sandbox.write("model.gguf", to_bytes(&byte_level_metadata("qwen2")));
    sandbox.run(&["run", "out/spec.yaml"]).assert_error(BAD_INPUT, &["the metadata of", "model.gguf"]);
}

#[test]
fn a_damaged_or_unknown_file_is_a_clear_error() {
    let whole = to_bytes(&byte_level_metadata("gpt-2"));
    // The first key follows a header of 24 bytes, and starts with its length.
    let huge_key = [&whole[..24], &u64::MAX.to_le_bytes(), &whole[32..]].concat();
    let list_of_bytes = [&1u64.to_le_bytes()[..], b"k", &9u32.to_le_bytes(), &0u32.to_le_bytes()].concat();
    let huge_list = [&whole[..24], &list_of_bytes, &(1u64 << 40).to_le_bytes()].concat();
    let mut wrong_merge = byte_level_metadata("gpt-2");
    wrong_merge.insert("tokenizer.ggml.merges".into(), list([text("Ġab Ġab")]));

    for (file, fragments) in [
        (whole[..whole.len() - 3].to_vec(), &["ends within its metadata"][..]),
        (b"<html>an error page that was saved</html>".to_vec(), &["not a GGUF file"]),
        (huge_key, &["cannot be read"]),
        (huge_list, &["cannot be read"]),
        (to_bytes(&wrong_merge), &["Ġab Ġab"]),
        (to_bytes(&Metadata::new()), &["tokenizer.ggml.tokens", "`tokenizer: server`"]),
        (to_bytes(&byte_level_metadata("novel")), &["`novel`", "`tokenizer: server`"]),
        (to_bytes(&metadata("t5", &["a"])), &["`t5`", "`tokenizer: server`"]),
    ] {
        sandbox_replaying("ab", &file)
            .run_spec("out", &[])
            .assert_error(BAD_INPUT, &[fragments, &["model.gguf"]].concat());
    }
}
