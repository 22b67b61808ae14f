//! Whole models against the results of `transformers`. Only these can test a model's list of ops.

use serde::Deserialize;

use super::{Engine, Request, Token, generate, load, load_tiny};
use crate::{request::Message, testing, text::Date};

const PRECISIONS: [(&str, f32); 2] = [("precision=fp32", 0.005), ("precision=fp16", 0.03)];

#[derive(Deserialize)]
struct Case {
    model: Option<String>,
    lora: Option<String>,
    prompt: Option<String>,
    messages: Option<Vec<Message>>,
    rendered: Option<String>,
    prompt_ids: Vec<u32>,
    top_ids: Vec<u32>,
    top_logprobs: Vec<f32>,
    greedy_ids: Vec<u32>,
    greedy_logprobs: Vec<f32>,
    greedy_margins: Vec<f32>,
    greedy_text: Option<String>,
}

fn cases(folder: &str, wanted: impl Fn(&Case) -> bool) -> Vec<Case> {
    let all: Vec<Case> =
        serde_json::from_slice(&std::fs::read(testing::fixture(&format!("{folder}/expected.json"))).unwrap()).unwrap();
    let cases: Vec<Case> = all.into_iter().filter(wanted).collect();
    assert!(!cases.is_empty());
    cases
}

impl Case {
    fn request(&self) -> Request {
        Request { ignore_eos: true, logprobs: Some(20), ..Request::new(self.prompt_ids.clone(), self.greedy_ids.len()) }
    }

    /// Returns the largest error.
    fn check(&self, tokens: &[Token], tolerance: f32) -> f32 {
        let error = |token: &Token, id: u32, expected: f32| {
            let found = token
                .top
                .iter()
                .find(|top| top.id == id)
                .unwrap_or_else(|| panic!("{id} is not among the likeliest"))
                .logprob;
            assert!((found - expected).abs() <= tolerance, "token {id}: {found} is not {expected}");
            (found - expected).abs()
        };
        let mut largest = self
            .top_ids
            .iter()
            .zip(&self.top_logprobs)
            .map(|(&id, &logprob)| error(&tokens[0], id, logprob))
            .fold(0.0, f32::max);
        assert_eq!(tokens.len(), self.greedy_ids.len());
        for (at, token) in tokens.iter().enumerate() {
            largest = largest.max(error(token, self.greedy_ids[at], self.greedy_logprobs[at]));
            if token.id != self.greedy_ids[at] {
                assert!(
                    self.greedy_margins[at] < 2.0 * tolerance,
                    "token {at} is {}, not {}",
                    token.id,
                    self.greedy_ids[at]
                );
                return largest;
            }
        }
        if let Some(text) = &self.greedy_text {
            assert_eq!(&tokens.iter().map(|token| &*token.text).collect::<String>(), text);
        }
        largest
    }
}

fn check_together(engine: &Engine, cases: &[Case], tolerance: f32) -> f32 {
    let outputs = generate(engine, cases.iter().map(Case::request));
    cases.iter().zip(outputs).map(|(case, tokens)| case.check(&tokens, tolerance)).fold(0.0, f32::max)
}

/// Whole and chunked, alone and batched. With one slot, each request reuses the pages of the last.
fn tiny_llama(adapter: &str) {
    let cases = cases("tiny", |case| case.model.as_deref() == Some("llama3"));
    for (precision, tolerance) in PRECISIONS {
        for shape in [
            ["token_chunk_size=256", "max_batch=1"],
            ["token_chunk_size=1", "max_batch=2"],
            ["token_chunk_size=7", "max_batch=3"],
            ["token_chunk_size=128", "max_batch=8"],
        ] {
            let engine = load_tiny("llama3", &[adapter, precision, shape[0], shape[1]]);
            for _ in 0..2 {
                check_together(&engine, &cases, tolerance);
            }
        }
    }
}

#[test]
fn a_sharded_llama_3_matches_on_the_cpu() {
    tiny_llama("adapter=cpu");
}

#[test]
fn the_same_weights_in_one_file_of_f16_f32_or_both_match_too() {
    use safetensors::{Dtype, SafeTensors, tensor::TensorView};

    let (folder, source) = (tempfile::tempdir().unwrap(), testing::fixture("tiny/llama3"));
    std::fs::copy(format!("{source}/config.json"), folder.path().join("config.json")).unwrap();
    let shards = [1, 2].map(|shard| std::fs::read(format!("{source}/model-0000{shard}-of-00002.safetensors")).unwrap());
    let tensors: Vec<_> = shards.iter().flat_map(|shard| SafeTensors::deserialize(shard).unwrap().tensors()).collect();
    for wide in ["none", "weight", "k_proj"] {
        let convert = |(name, tensor): &(String, TensorView)| -> (Dtype, Vec<u8>) {
            let values = tensor.data().as_chunks().0.iter().map(|&bytes| half::bf16::from_le_bytes(bytes).to_f32());
            match name.contains(wide) {
                true => (Dtype::F32, values.flat_map(f32::to_le_bytes).collect()),
                false => (Dtype::F16, values.flat_map(|value| half::f16::from_f32(value).to_le_bytes()).collect()),
            }
        };
        let converted: Vec<_> = tensors.iter().map(convert).collect();
        let views = tensors
            .iter()
            .zip(&converted)
            .map(|((name, old), (dtype, bytes))| (name, TensorView::new(*dtype, old.shape().into(), bytes).unwrap()));
        safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors")).unwrap();
        let engine = load(folder.path().to_str().unwrap(), &["tokenizer_path=bytes", "adapter=cpu", PRECISIONS[0].0]);
        check_together(&engine, &cases("tiny", |case| case.model.as_deref() == Some("llama3")), PRECISIONS[0].1);
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_sharded_llama_3_matches_on_wgpu() {
    tiny_llama("adapter=wgpu");
}

fn smollm2(adapter: &str, precisions: &[(&str, f32)], wanted: impl Fn(&Case) -> bool) {
    let cases = cases("smollm2", |case| case.lora.is_none() && wanted(case));
    for &(precision, tolerance) in precisions {
        let engine = load(testing::SMOLLM2, &[adapter, precision, "max_context=1024"]);
        for case in &cases {
            match &case.messages {
                Some(messages) => {
                    assert_eq!(Some(engine.tokenizer.render(messages, Date::Today).unwrap()), case.rendered);
                    let turns: Vec<_> =
                        messages.iter().map(|message| (&*message.role, message.content.as_str().unwrap())).collect();
                    assert_eq!(engine.encode_chat(&turns).unwrap(), case.prompt_ids);
                }
                None => assert_eq!(engine.encode(case.prompt.as_ref().unwrap()).unwrap(), case.prompt_ids),
            }
        }
        println!("{adapter} {precision}: largest error {}", check_together(&engine, &cases, tolerance));
    }
}

#[test]
#[ignore = "downloads SmolLM2"]
fn smollm2_matches_on_the_cpu() {
    smollm2("adapter=cpu", &PRECISIONS, |_| true);
}

#[test]
#[ignore = "downloads SmolLM2 and needs a wgpu adapter"]
fn smollm2_matches_on_wgpu() {
    smollm2("adapter=wgpu", &PRECISIONS[1..], |case| case.prompt_ids.len() == 5);
}

#[test]
#[ignore = "by hand: minutes on a software adapter"]
fn by_hand_every_case_of_smollm2_matches_on_wgpu() {
    smollm2("adapter=wgpu", &PRECISIONS, |_| true);
}
