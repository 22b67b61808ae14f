//! Tests that a cut, oversize or inconsistent GGUF model is refused with its cause, under a 4 GB cap on memory.

use std::fs;

use gguf_rs_lib::format::MetadataValue;
use memchr::memmem;

use crate::support::{CommandOutput, Sandbox, exit_code::BAD_INPUT, repository_path};

const TENSOR_COUNT_START: usize = 8;
const KEY_COUNT_START: usize = 16;
const FIRST_KEY_START: usize = 24;
const ALIGNMENT: usize = 32;
/// A key is followed by the type of its value, and a tensor's name by the number of its axes.
const AFTER_WORD: usize = 4;
/// In the entry of a matrix, the two axes are followed by the type and then by the offset.
const TYPE_AFTER_NAME: usize = AFTER_WORD + 16;
const OFFSET_AFTER_NAME: usize = TYPE_AFTER_NAME + 4;
const MATRIX: &str = "blk.0.attn_q.weight";

/// Returns a valid Llama with one layer, 32 channels and 4 tokens.
fn valid_model() -> Vec<u8> {
    fs::read(repository_path("tests/fixtures/fuzz/gguf/llama.gguf")).unwrap()
}

fn with_bytes_at(start: usize, bytes: &[u8]) -> Vec<u8> {
    let mut model = valid_model();
    model[start..][..bytes.len()].copy_from_slice(bytes);
    model
}

/// Returns the model with other bytes at `distance` after the first `text` in it.
fn with_bytes_after(text: &str, distance: usize, bytes: &[u8]) -> Vec<u8> {
    with_bytes_at(memmem::find(&valid_model(), text.as_bytes()).unwrap() + text.len() + distance, bytes)
}

fn with_number(key: &str, value: u32) -> Vec<u8> {
    with_bytes_after(key, AFTER_WORD, &value.to_le_bytes())
}

fn with_text_replaced(old: &str, new: &str) -> Vec<u8> {
    with_bytes_at(memmem::find(&valid_model(), old.as_bytes()).unwrap(), new.as_bytes())
}

/// Returns the model with one more key. A second key pads the header, so that the tensors stay aligned.
fn with_new_key(key: &str, value: &MetadataValue) -> Vec<u8> {
    let encode = |key: &str, value: &MetadataValue| {
        let mut bytes = Vec::new();
        MetadataValue::String(key.into()).write_to(&mut bytes).unwrap();
        bytes.extend((value.value_type() as u32).to_le_bytes());
        value.write_to(&mut bytes).unwrap();
        bytes
    };
    let padding = |length: usize| encode("padding", &MetadataValue::String(" ".repeat(length)));
    let mut entries = encode(key, value);
    entries.extend(padding(ALIGNMENT - (entries.len() + padding(0).len()) % ALIGNMENT));

    let mut model = valid_model();
    model[KEY_COUNT_START] += 2;
    model.splice(FIRST_KEY_START..FIRST_KEY_START, entries);
    model
}

fn generate_capped(sandbox: &Sandbox) -> CommandOutput {
    let setup = "ulimit -v 4000000; export RAYON_NUM_THREADS=2 MALLOC_ARENA_MAX=2";
    let arguments = ["generate", "--model=model.gguf", "--adapter=cpu", "--threads=1", "--prompt=a", "--max-tokens=1"];
    sandbox.run_after_shell_setup(setup, &arguments)
}

#[track_caller]
fn assert_refused(model: &[u8], cause: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("model.gguf", model);
    generate_capped(&sandbox).assert_error(BAD_INPUT, &["model.gguf", cause]);
}

#[test]
fn a_cut_file_says_where_it_ends() {
    let model = valid_model();
    let in_tensor_list = memmem::find(&model, MATRIX.as_bytes()).unwrap();
    assert_refused(&[], "ends within its metadata");
    assert_refused(&model[..100], "ends within its metadata");
    assert_refused(&model[..in_tensor_list], "ends within its list of tensors");
    assert_refused(&model[..model.len() - 1], "the file is truncated");
}

#[test]
fn a_size_past_a_limit_is_refused_before_its_memory_is_spent() {
    let huge = u64::MAX.to_le_bytes();
    let longest_axis = (1u64 << 24).to_le_bytes();
    assert_refused(&with_bytes_at(TENSOR_COUNT_START, &huge), "tensors, and the limit is 65536");
    assert_refused(&with_bytes_at(KEY_COUNT_START, &huge), "keys");
    let token_count = (4u64 << 20).to_le_bytes();
    assert_refused(&with_bytes_after("tokenizer.ggml.tokens", 2 * AFTER_WORD, &token_count), "than 4194304 values");
    assert_refused(&with_bytes_after("tokenizer.ggml.tokens", AFTER_WORD, &[9]), "a list within a list");
    assert_refused(&with_bytes_after(MATRIX, 0, &[5]), "has 5 axes");
    assert_refused(&with_bytes_after(MATRIX, AFTER_WORD, &huge), "has an axis of length");
    assert_refused(&with_bytes_after(MATRIX, AFTER_WORD, &[longest_axis; 2].concat()), "the limit is 1099511627776");
    assert_refused(&with_bytes_after(MATRIX, AFTER_WORD, &longest_axis), "the file is truncated");
    assert_refused(&with_number("llama.block_count", 1 << 24), "lack tensor blk.1.attn_q.weight");
    assert_refused(&with_number("llama.embedding_length", u32::MAX), "outside 1 to 16777216");

    let sandbox = Sandbox::new();
    sandbox.write_sparse("model.gguf", valid_model(), 64 << 30);
    generate_capped(&sandbox).assert_error(BAD_INPUT, &["but its header describes only"]);
}

#[test]
fn a_file_that_contradicts_itself_is_refused() {
    assert_refused(&with_bytes_after(MATRIX, OFFSET_AFTER_NAME, &[0; 8]), "starts at byte 0 of the data");
    assert_refused(&with_bytes_after(MATRIX, TYPE_AFTER_NAME, &[8]), "blk.0.attn_k.weight starts at byte");
    assert_refused(&with_bytes_after(MATRIX, TYPE_AFTER_NAME, &[12]), "a block of Q4_K has 256");
    assert_refused(&with_text_replaced("attn_k.", "attn_v."), "blk.0.attn_v.weight is listed twice");
    assert_refused(&with_text_replaced("ffn_up.", "ffn_no."), "lack tensor blk.0.ffn_up.weight");
    assert_refused(&with_text_replaced("rope_freqs", "rope_other"), "rope_other.weight has no place");
    assert_refused(&with_text_replaced("block_count", "block_other"), "lacks llama.block_count");
    assert_refused(&with_number("llama.feed_forward_length", 64), "blk.0.ffn_gate.weight has shape [32, 32]");
    assert_refused(&with_number("tokenizer.ggml.eos_token_id", 4), "eos_token_id is 4");
    assert_refused(&with_new_key("llama.vocab_size", &MetadataValue::U32(5)), "llama.vocab_size is 5");
    assert_refused(&with_new_key("llama.block_count", &MetadataValue::U32(1)), "twice");
    assert_refused(&with_new_key("general.alignment", &MetadataValue::U32(0)), "general.alignment");
}

#[test]
fn a_type_an_architecture_or_an_option_that_the_engine_lacks_is_refused_by_name() {
    let text = |text: &str| MetadataValue::String(text.into());
    assert_refused(&with_bytes_after(MATRIX, TYPE_AFTER_NAME, &[11]), "the type Q3_K, which is not supported");
    assert_refused(&with_bytes_after(MATRIX, TYPE_AFTER_NAME, &[39]), "the type MXFP4");
    assert_refused(&with_bytes_after(MATRIX, TYPE_AFTER_NAME, &[200]), "the unknown type 200");
    assert_refused(&with_text_replaced("llama", "bloom"), "the architecture `bloom`");
    assert_refused(&with_new_key("general.type", &text("adapter")), "`adapter`");
    assert_refused(&with_new_key("llama.expert_count", &MetadataValue::U32(8)), "llama.expert_count = 8");
    assert_refused(&with_new_key("llama.rope.scaling.type", &text("longrope")), "longrope");
    assert_refused(&with_new_key("llama.attention.value_length", &MetadataValue::U32(8)), "value_length = 8");
}
