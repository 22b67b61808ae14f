//! Compares whole models with the results of `transformers` and of the `rwkv` package.
//!
//! Only these tests can show that an architecture builds the right sequence of ops.

use std::fs;

use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde::Deserialize;
use serde_json::{Value, json};

use super::support::{generate, load, load_tiny, rwkv_fixture, third_party_rwkv_file};
use crate::{
    engine::{Engine, Request, Token},
    request::Message,
    testing,
    text::{TemplateDate, Tokenizer, file},
};

/// A value of the `precision` setting, and the error in a log-probability that it is allowed.
#[derive(Clone, Copy)]
pub(super) struct TestedPrecision {
    pub setting: &'static str,
    pub tolerance: f32,
}

pub(super) const FP32: TestedPrecision = TestedPrecision { setting: "precision=fp32", tolerance: 0.005 };
pub(super) const FP16: TestedPrecision = TestedPrecision { setting: "precision=fp16", tolerance: 0.03 };
const PRECISIONS: [TestedPrecision; 2] = [FP32, FP16];
const CHUNK_SIZES: [&str; 3] = ["token_chunk_size=1", "token_chunk_size=7", "token_chunk_size=128"];
const TRAINED_RWKV_FILES: [&str; 4] = ["v4.st", "v5.st", "v6.st", "v7.st"];
const MIN_TOP_LOGPROBS: usize = 20;

/// One entry of an `expected.json`.
///
/// An RWKV case has `logits` and `smallest_greedy_margin` instead of the top log-probabilities and every margin.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ReferenceCase {
    pub model: String,
    lora: Option<String>,
    alpha: Option<f32>,
    state: Option<String>,
    prompt: Option<String>,
    messages: Option<Vec<Message>>,
    rendered: Option<String>,
    prompt_ids: Vec<u32>,
    logits: Vec<f32>,
    top_ids: Vec<u32>,
    top_logprobs: Vec<f32>,
    greedy_ids: Vec<u32>,
    greedy_logprobs: Vec<f32>,
    greedy_margins: Vec<f32>,
    smallest_greedy_margin: f32,
    greedy_text: Option<String>,
}

impl ReferenceCase {
    fn has_lora(&self) -> bool {
        self.lora.is_some()
    }

    pub fn has_no_lora(&self) -> bool {
        self.lora.is_none()
    }

    /// Derives the fields that an RWKV case lacks.
    fn complete_from_logits(&mut self) {
        let log_sum_exp = self.logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
        self.top_ids = (0..self.logits.len() as u32).collect();
        self.top_logprobs = self.logits.iter().map(|logit| logit - log_sum_exp).collect();
        self.greedy_margins = vec![self.smallest_greedy_margin; self.greedy_ids.len()];
    }

    fn request(&self) -> Request {
        Request {
            ignore_eos: true,
            logprobs: Some(self.top_ids.len().max(MIN_TOP_LOGPROBS)),
            state: self.state.clone(),
            ..Request::new(self.prompt_ids.clone(), self.greedy_ids.len())
        }
    }

    /// Asserts that the generated tokens match the reference, and returns the largest error in a log-probability.
    fn check(&self, tokens: &[Token], tolerance: f32) -> f32 {
        let mut max_error: f32 = 0.0;
        for (&id, &expected) in self.top_ids.iter().zip(&self.top_logprobs) {
            max_error = max_error.max(check_logprob(&tokens[0], id, expected, tolerance));
        }
        assert_eq!(tokens.len(), self.greedy_ids.len());
        for (position, token) in tokens.iter().enumerate() {
            let expected_id = self.greedy_ids[position];
            if let Some(&expected) = self.greedy_logprobs.get(position) {
                max_error = max_error.max(check_logprob(token, expected_id, expected, tolerance));
            }
            if token.id != expected_id {
                // A near tie may go either way, and the continuations cannot be compared after it.
                let is_near_tie = self.greedy_margins[position] < 2.0 * tolerance;
                assert!(is_near_tie, "token {position} is {}, not {expected_id}", token.id);
                return max_error;
            }
        }
        if let Some(expected_text) = &self.greedy_text {
            assert_eq!(&tokens.iter().map(|token| &*token.text).collect::<String>(), expected_text);
        }
        max_error
    }
}

/// Asserts that `id` has the expected log-probability at this token's position, and returns the error.
fn check_logprob(token: &Token, id: u32, expected: f32, tolerance: f32) -> f32 {
    let Some(candidate) = token.top.iter().find(|candidate| candidate.id == id) else {
        panic!("{id} is not among the likeliest");
    };
    let error = (candidate.logprob - expected).abs();
    assert!(error <= tolerance, "token {id}: {} is not {expected}", candidate.logprob);
    error
}

fn read_cases(path: &str, is_wanted: impl Fn(&ReferenceCase) -> bool) -> Vec<ReferenceCase> {
    let mut cases: Vec<ReferenceCase> = file::read_json(path.as_ref()).unwrap();
    cases.retain(is_wanted);
    assert!(!cases.is_empty());
    for case in cases.iter_mut().filter(|case| !case.logits.is_empty()) {
        case.complete_from_logits();
    }
    cases
}

pub(super) fn fixture_cases(folder: &str, is_wanted: impl Fn(&ReferenceCase) -> bool) -> Vec<ReferenceCase> {
    read_cases(&testing::fixture(&format!("{folder}/expected.json")), is_wanted)
}

/// Checks the cases in one batch, and returns the largest error.
pub(super) fn check_batch(engine: &Engine, cases: &[ReferenceCase], tolerance: f32) -> f32 {
    let outputs = generate(engine, cases.iter().map(ReferenceCase::request));
    cases.iter().zip(outputs).map(|(case, tokens)| case.check(&tokens, tolerance)).fold(0.0, f32::max)
}

/// Checks the cases at each precision and chunk size, first in one batch and then one at a time.
///
/// When they run one at a time, each request reuses the memory of the one before it.
pub(super) fn check_all_configurations(name: &str, cases: &[ReferenceCase], load_engine: impl Fn(&[&str]) -> Engine) {
    for TestedPrecision { setting: precision, tolerance } in PRECISIONS {
        let max_errors = CHUNK_SIZES.map(|chunk_size| {
            let engine = load_engine(&[precision, chunk_size, "prefix_cache=false"]);
            let mut max_error = check_batch(&engine, cases, tolerance);
            for single_case in cases.chunks(1) {
                max_error = max_error.max(check_batch(&engine, single_case, tolerance));
            }
            max_error
        });
        println!("{name} {precision}: largest errors {max_errors:?}");
    }
}

fn check_tiny_transformers(device: &str) {
    for name in ["llama3", "qwen2", "qwen3", "mistral"] {
        let cases = fixture_cases("tiny", |case| case.model == name);
        check_all_configurations(name, &cases, |settings| load_tiny(name, &[&[device], settings].concat()));
    }
}

/// Checks the RWKV-7 fixture with and without its tuned state in the same batch, and then with its LoRA adapter.
fn check_random_rwkv7(device: &str) {
    let model = rwkv_fixture("st");

    let cases = fixture_cases("rwkv", ReferenceCase::has_no_lora);
    let state = format!("state=[{{path: {}}}]", rwkv_fixture("state"));
    check_all_configurations("v7-random", &cases, |settings| load(&model, &[&[device, &state], settings].concat()));

    let cases = fixture_cases("rwkv", ReferenceCase::has_lora);
    let lora = format!("lora=[{{path: {}, alpha: {}}}]", rwkv_fixture("lora"), cases[0].alpha.unwrap());
    check_all_configurations("its adapter", &cases, |settings| load(&model, &[&[device, &lora], settings].concat()));
}

fn check_trained_rwkv(device: &str) {
    for name in TRAINED_RWKV_FILES {
        let cases = read_cases(&third_party_rwkv_file("expected.json"), |case| case.model == name);
        check_all_configurations(name, &cases, |settings| {
            load(&third_party_rwkv_file(name), &[&[device], settings].concat())
        });
    }
}

#[test]
fn llama_3_qwen_2_qwen_3_and_mistral_match_on_the_cpu() {
    check_tiny_transformers("adapter=cpu");
}

#[test]
fn rwkv_7_matches_on_the_cpu() {
    check_random_rwkv7("adapter=cpu");
}

#[test]
fn a_training_checkpoint_matches_with_a_state_and_with_an_adapter_applied_in_two_parts() {
    let load_with = |setting: &str| load(&rwkv_fixture("pth"), &["adapter=cpu", FP32.setting, setting]);

    let state = format!("state=[{{path: {}}}]", rwkv_fixture("state"));
    check_batch(&load_with(&state), &fixture_cases("rwkv", ReferenceCase::has_no_lora), FP32.tolerance);

    // The two alphas add up to that of the reference.
    let lora_path = rwkv_fixture("lora");
    let lora = format!("lora=[{{path: {lora_path}, alpha: 20}}, {{path: {lora_path}, alpha: -4}}]");
    check_batch(&load_with(&lora), &fixture_cases("rwkv", ReferenceCase::has_lora), FP32.tolerance);
}

#[test]
#[ignore = "needs the RWKV test models in the folder INFERLAB_TEST_RWKV"]
fn trained_rwkv_4_to_7_match_on_the_cpu() {
    check_trained_rwkv("adapter=cpu");
}

#[test]
#[ignore = "needs the World vocabulary in the folder INFERLAB_TEST_RWKV"]
fn the_world_tokenizer_matches() {
    let tokenizer = Tokenizer::open(&third_party_rwkv_file("world_vocab.json"), None, &()).unwrap();
    let cases: Vec<Value> = file::read_json(third_party_rwkv_file("world_expected.json").as_ref()).unwrap();
    for case in &cases {
        let ids = tokenizer.encode_prompt(case["text"].as_str().unwrap()).unwrap();
        assert_eq!(json!(ids), case["ids"]);
        assert_eq!(json!(tokenizer.decode(&ids)), case["text"]);
    }
    assert_eq!(
        tokenizer.apply_chat_template(&[Message::new("user", "hello")], TemplateDate::Fixed).unwrap(),
        cases[0]["text"]
    );
}

/// Converts a bfloat16 tensor's data to F32 or F16.
fn convert_bf16(tensor: &TensorView, dtype: Dtype) -> Vec<u8> {
    let values = tensor.data().as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32());
    if dtype == Dtype::F32 {
        values.flat_map(f32::to_le_bytes).collect()
    } else {
        values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect()
    }
}

#[test]
fn the_same_weights_in_one_file_of_f16_f32_or_both_match_too() {
    let source = testing::fixture("tiny/llama3");
    let folder = tempfile::tempdir().unwrap();
    fs::copy(format!("{source}/config.json"), folder.path().join("config.json")).unwrap();
    let shards = [1, 2].map(|shard| fs::read(format!("{source}/model-0000{shard}-of-00002.safetensors")).unwrap());
    let tensors: Vec<_> = shards.iter().flat_map(|shard| SafeTensors::deserialize(shard).unwrap().tensors()).collect();

    // The patterns put no tensor, every tensor and some of the tensors in F32.
    for f32_pattern in ["none", "weight", "k_proj"] {
        let dtype_of = |name: &str| if name.contains(f32_pattern) { Dtype::F32 } else { Dtype::F16 };
        let converted: Vec<_> = tensors.iter().map(|(name, tensor)| convert_bf16(tensor, dtype_of(name))).collect();
        let views = tensors.iter().zip(&converted).map(|((name, tensor), bytes)| {
            (name, TensorView::new(dtype_of(name), tensor.shape().into(), bytes).unwrap())
        });
        safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors")).unwrap();
        let engine = load(folder.path().to_str().unwrap(), &["tokenizer_path=bytes", "adapter=cpu", FP32.setting]);
        check_batch(&engine, &fixture_cases("tiny", |case| case.model == "llama3"), FP32.tolerance);
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn llama_3_qwen_2_qwen_3_and_mistral_match_on_wgpu() {
    check_tiny_transformers("adapter=wgpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn rwkv_7_matches_on_wgpu() {
    check_random_rwkv7("adapter=wgpu");
}

#[test]
#[ignore = "needs a wgpu adapter, and the RWKV test models in the folder INFERLAB_TEST_RWKV"]
fn trained_rwkv_4_to_7_match_on_wgpu() {
    for name in TRAINED_RWKV_FILES {
        let cases = read_cases(&third_party_rwkv_file("expected.json"), |case| case.model == name);
        check_batch(&load(&third_party_rwkv_file(name), &["adapter=wgpu", FP32.setting]), &cases, FP32.tolerance);
    }
}

#[test]
#[ignore = "by hand: minutes on a software adapter"]
fn by_hand_trained_rwkv_4_to_7_match_on_wgpu_at_every_precision_and_chunk_size() {
    check_trained_rwkv("adapter=wgpu");
}

fn load_smollm2(device: &str, settings: &[&str]) -> Engine {
    load(testing::SMOLLM2, &[&[device, "max_context=1024"], settings].concat())
}

fn load_smollm2_with_lora(device: &str, settings: &[&str]) -> Engine {
    let lora = format!("lora=[{{path: {}}}]", testing::fixture("smollm2/lora"));
    load_smollm2(device, &[&[lora.as_str()], settings].concat())
}

fn check_smollm2(device: &str) {
    let cases = fixture_cases("smollm2", ReferenceCase::has_no_lora);
    for TestedPrecision { setting: precision, tolerance } in PRECISIONS {
        let max_error = check_batch(&load_smollm2(device, &[precision]), &cases, tolerance);
        println!("{precision}: largest error {max_error}");
    }
    let cases = fixture_cases("smollm2", ReferenceCase::has_lora);
    check_all_configurations("its adapter", &cases, |settings| load_smollm2_with_lora(device, settings));
}

#[test]
#[ignore = "downloads SmolLM2"]
fn smollm2_matches_on_the_cpu() {
    let engine = load_smollm2("adapter=cpu", &[]);
    for case in fixture_cases("smollm2", ReferenceCase::has_no_lora) {
        if let Some(messages) = &case.messages {
            assert_eq!(
                Some(engine.frontend.tokenizer.apply_chat_template(messages, TemplateDate::Today).unwrap()),
                case.rendered
            );
            let turns: Vec<_> =
                messages.iter().map(|message| (&*message.role, message.content.as_str().unwrap())).collect();
            assert_eq!(engine.encode_chat(&turns).unwrap(), case.prompt_ids);
        } else {
            assert_eq!(engine.encode(case.prompt.as_ref().unwrap()).unwrap(), case.prompt_ids);
        }
    }
    check_smollm2("adapter=cpu");
}

#[test]
#[ignore = "downloads SmolLM2 and needs a wgpu adapter"]
fn smollm2_with_its_adapter_matches_on_wgpu() {
    let engine = load_smollm2_with_lora("adapter=wgpu", &[]);
    check_batch(&engine, &fixture_cases("smollm2", ReferenceCase::has_lora), FP16.tolerance);
}

#[test]
#[ignore = "by hand: minutes on a software adapter"]
fn by_hand_every_case_of_smollm2_matches_on_wgpu() {
    check_smollm2("adapter=wgpu");
}

/// Scores the reference continuations as prompts, and returns the errors of their log-probabilities.
pub(super) fn continuation_errors(engine: &Engine, cases: &[ReferenceCase]) -> Vec<f32> {
    let requests = cases.iter().map(|case| Request {
        prompt_logprobs: true,
        ..Request::new([&case.prompt_ids[..], &case.greedy_ids].concat(), 1)
    });
    let mut errors = Vec::new();
    for (case, tokens) in cases.iter().zip(generate(engine, requests)) {
        let continuation = &tokens[0].prompt[case.prompt_ids.len() - 1..];
        for (scored, expected) in continuation.iter().zip(&case.greedy_logprobs) {
            errors.push((scored.logprob - expected).abs());
        }
    }
    errors
}

pub(super) fn mean(errors: &[f32]) -> f32 {
    errors.iter().sum::<f32>() / errors.len() as f32
}

/// Asserts that each quantized format stays within its bounds on error and on memory.
fn check_quantized_smollm2(device: &str) {
    let cases = fixture_cases("smollm2", ReferenceCase::has_no_lora);
    let bounds = [("quant_type=int8", 0.05, 0.55), ("quant_type=nf4", 0.40, 0.30)];
    for (quant_type, max_mean_error, max_memory_ratio) in bounds {
        for layers in ["quant=30", "quant=all"] {
            let engine = load_smollm2(device, &[layers, quant_type]);
            let mean_error = mean(&continuation_errors(&engine, &cases));
            let facts = engine.facts();
            let memory_ratio = facts.quantized_layer_bytes as f64 / facts.quantized_layer_f16_bytes as f64;
            println!(
                "{quant_type} {layers}: mean error {mean_error}, memory {memory_ratio:.3} of f16's, {} bytes in all",
                facts.weight_bytes
            );
            assert!(mean_error <= max_mean_error);
            assert!(memory_ratio <= max_memory_ratio);
        }
    }
}

#[test]
#[ignore = "downloads SmolLM2"]
fn quantized_smollm2_is_small_and_close_on_the_cpu() {
    check_quantized_smollm2("adapter=cpu");
}

#[test]
#[ignore = "by hand: minutes on a software adapter"]
fn by_hand_quantized_smollm2_is_small_and_close_on_wgpu() {
    check_quantized_smollm2("adapter=wgpu");
}
