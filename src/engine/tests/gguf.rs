//! Tests GGUF models against the results of `transformers`, and together with the other settings.

use std::fs;

use serde::Deserialize;

use super::{
    files::{PeftAdapter, VALID_FACTORS, assert_load_fails, lora_setting},
    support::{assert_agree, config, generate, generate_one, load, load_tiny, logprobs_request},
};
use crate::{
    engine::{Engine, Model, Request},
    testing,
    text::file,
};

const TOLERANCE: f32 = 0.005;
const QUANTIZED_MODELS: [&str; 4] = ["llama-Q8_0.gguf", "llama-Q4_0.gguf", "llama-Q4_K_M.gguf", "qwen3-Q5_K_M.gguf"];
const SPLIT_QWEN2: &str = "qwen2-BF16-00001-of-00002.gguf";

#[derive(Deserialize)]
struct ReferenceCase {
    model: String,
    prompt_ids: Vec<u32>,
    top_ids: Vec<u32>,
    top_logprobs: Vec<f32>,
}

fn gguf_fixture(name: &str) -> String {
    testing::fixture(&format!("gguf/{name}"))
}

fn load_gguf(name: &str, settings: &[&str]) -> Engine {
    load(&gguf_fixture(name), &[&["tokenizer_path=bytes", "precision=fp32"], settings].concat())
}

fn check_quantized_models(device: &str) {
    let all_cases: Vec<ReferenceCase> = file::read_json(gguf_fixture("expected.json").as_ref()).unwrap();
    for model in QUANTIZED_MODELS {
        let cases: Vec<_> = all_cases.iter().filter(|case| case.model == model).collect();
        assert!(!cases.is_empty());
        let request =
            |case: &&ReferenceCase| Request { logprobs: Some(20), ..logprobs_request(case.prompt_ids.clone(), 1) };

        let max_errors = [1, 3, 7, 128].map(|chunk_size| {
            let engine = load_gguf(model, &[device, &format!("token_chunk_size={chunk_size}")]);
            let mut max_error: f32 = 0.0;
            for (case, tokens) in cases.iter().zip(generate(&engine, cases.iter().map(request))) {
                for (&id, expected) in case.top_ids.iter().zip(&case.top_logprobs) {
                    let found = tokens[0].top.iter().find(|candidate| candidate.id == id).unwrap().logprob;
                    assert!((found - expected).abs() <= TOLERANCE, "{model}, token {id}: {found} is not {expected}");
                    max_error = max_error.max((found - expected).abs());
                }
            }
            let file_bytes = fs::metadata(gguf_fixture(model)).unwrap().len();
            assert!(engine.facts().weight_bytes as f64 <= 1.03 * file_bytes as f64, "{model} has been widened");
            max_error
        });
        println!("{model}: largest errors {max_errors:?}");
    }
}

#[test]
fn quantized_files_match_on_the_cpu() {
    check_quantized_models("adapter=cpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn quantized_files_match_on_wgpu() {
    check_quantized_models("adapter=wgpu");
}

#[test]
fn an_output_has_the_same_bits_at_any_chunk_size_on_the_cpu() {
    let generate_with = |chunk_size| {
        let engine = load_gguf("llama-Q4_K_M.gguf", &["adapter=cpu", chunk_size]);
        generate_one(&engine, logprobs_request((0..11).collect(), 2))
    };
    let one_at_a_time = generate_with("token_chunk_size=1");
    assert_agree(&one_at_a_time, &generate_with("token_chunk_size=4"), 0.0);
    assert_agree(&one_at_a_time, &generate_with("token_chunk_size=128"), 0.0);
}

#[test]
fn a_split_16_bit_file_equals_its_safetensors_also_with_an_adapter_or_quantized() {
    let adapter = PeftAdapter::new(r#"{"lora_alpha": 64}"#, &VALID_FACTORS);
    let request = || logprobs_request(vec![5, 6, 7], 2);
    for setting in ["quant=0", "quant=all", &lora_setting(adapter.path())] {
        let from_gguf = load_gguf(SPLIT_QWEN2, &["adapter=cpu", setting]);
        let original = load_tiny("qwen2", &["adapter=cpu", "precision=fp32", setting]);
        assert_agree(&generate_one(&from_gguf, request()), &generate_one(&original, request()), 0.0);
    }
}

#[test]
fn a_quantized_file_refuses_quant_and_adapters() {
    let model = testing::fixture("fuzz/gguf/llama.gguf");
    assert_load_fails(&model, &["quant=1"], "is quantized already");

    let factors =
        [("model.layers.0.mlp.up_proj.lora_A.weight", [4, 32]), ("model.layers.0.mlp.up_proj.lora_B.weight", [32, 4])];
    let adapter = PeftAdapter::new("{}", &factors);
    assert_load_fails(&model, &[&lora_setting(adapter.path())], "blk.0.ffn_up.weight is Q5_1, and an adapter cannot");
}

#[test]
fn a_text_state_precedes_the_prompt_of_a_quantized_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.txt");
    fs::write(&path, "ab").unwrap();
    let state = format!("state=[{{path: {}, default: true}}]", path.display());

    let with_state =
        generate_one(&load_gguf("llama-Q4_0.gguf", &["adapter=cpu", &state]), logprobs_request(vec![5], 1));
    let whole = generate_one(&load_gguf("llama-Q4_0.gguf", &["adapter=cpu"]), logprobs_request(vec![97, 98, 5], 1));
    assert_agree(&with_state, &whole, 0.0);
}

#[test]
fn the_end_tokens_are_the_one_that_the_file_names_and_those_that_end_a_turn() {
    let model = Model::open(&config(&gguf_fixture(SPLIT_QWEN2), &[]).0, &()).unwrap();
    assert_eq!(model.frontend.eos_tokens, [0, 255]);
}

#[test]
fn no_cut_or_changed_byte_of_a_header_panics_and_every_cut_is_refused() {
    const HEADER_BYTES: usize = 1500;
    let original = fs::read(testing::fixture("fuzz/gguf/llama.gguf")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    let settings = config(path.to_str().unwrap(), &["tokenizer_path=bytes"]).0;
    let is_accepted = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Model::open(&settings, &()).is_ok()
    };

    assert!(is_accepted(&original));
    for length in (0..original.len()).step_by(7) {
        assert!(!is_accepted(&original[..length]), "{length}");
    }
    let mut refused = 0;
    for offset in 0..HEADER_BYTES {
        for flipped_bits in [0x01, 0x80] {
            let mut damaged = original.clone();
            damaged[offset] ^= flipped_bits;
            refused += usize::from(!is_accepted(&damaged));
        }
    }
    assert!(refused > HEADER_BYTES, "{refused}");
}
