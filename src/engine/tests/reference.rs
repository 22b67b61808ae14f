//! Whole models against the results of `transformers` and the `rwkv` package. Only these can test a model's list of ops.

use serde::Deserialize;

use super::{Engine, Request, Token, generate, load, load_tiny, outside, rwkv_fixture};
use crate::{
    request::Message,
    testing,
    text::{TemplateDate, Tokenizer, file},
};

const PRECISIONS: [(&str, f32); 2] = [("precision=fp32", 0.005), ("precision=fp16", 0.03)];
const CHUNKS: [&str; 3] = ["token_chunk_size=1", "token_chunk_size=7", "token_chunk_size=128"];

/// An RWKV case has all the first logits, and only the smallest margin.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReferenceCase {
    model: String,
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

fn read_cases(path: &str, wanted: impl Fn(&ReferenceCase) -> bool) -> Vec<ReferenceCase> {
    let mut cases: Vec<ReferenceCase> = file::read_json(path.as_ref()).unwrap();
    cases.retain(wanted);
    assert!(!cases.is_empty());
    for case in cases.iter_mut().filter(|case| !case.logits.is_empty()) {
        let log_total = case.logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
        (case.top_ids, case.top_logprobs) = (0..).zip(&case.logits).map(|(id, logit)| (id, logit - log_total)).unzip();
        case.greedy_margins = vec![case.smallest_greedy_margin; case.greedy_ids.len()];
    }
    cases
}

fn cases(folder: &str, wanted: impl Fn(&ReferenceCase) -> bool) -> Vec<ReferenceCase> {
    read_cases(&testing::fixture(&format!("{folder}/expected.json")), wanted)
}

impl ReferenceCase {
    fn request(&self) -> Request {
        let (logprobs, state) = (Some(self.top_ids.len().max(20)), self.state.clone());
        Request { ignore_eos: true, logprobs, state, ..Request::new(self.prompt_ids.clone(), self.greedy_ids.len()) }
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
            largest = self
                .greedy_logprobs
                .get(at)
                .map_or(largest, |&logprob| largest.max(error(token, self.greedy_ids[at], logprob)));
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

fn check_together(engine: &Engine, cases: &[ReferenceCase], tolerance: f32) -> f32 {
    let outputs = generate(engine, cases.iter().map(ReferenceCase::request));
    cases.iter().zip(outputs).map(|(case, tokens)| case.check(&tokens, tolerance)).fold(0.0, f32::max)
}

/// At each precision and chunk size: alone, where each request reuses the memory of the last, and in a mixed batch.
fn check_every_way(name: &str, cases: &[ReferenceCase], load: impl Fn(&[&str]) -> Engine) {
    for (precision, tolerance) in PRECISIONS {
        let errors = CHUNKS.map(|chunk| {
            let engine = load(&[precision, chunk, "prefix_cache=false"]);
            let alone = cases.chunks(1).map(|case| check_together(&engine, case, tolerance));
            alone.fold(check_together(&engine, cases, tolerance), f32::max)
        });
        println!("{name} {precision}: largest errors {errors:?}");
    }
}

fn tiny_transformers(adapter: &str) {
    for name in ["llama3", "qwen2", "qwen3", "mistral"] {
        check_every_way(name, &cases("tiny", |case| case.model == name), |settings| {
            load_tiny(name, &[&[adapter], settings].concat())
        });
    }
}

/// With and without its state in one batch, and with its adapter.
fn random_rwkv7(adapter: &str) {
    let (state, lora) = (format!("state=[{{path: {}}}]", rwkv_fixture("state")), rwkv_fixture("lora"));
    let (plain, adapted) = (cases("rwkv", |case| case.lora.is_none()), cases("rwkv", |case| case.lora.is_some()));
    check_every_way("v7-random", &plain, |settings| {
        load(&rwkv_fixture("st"), &[&[adapter, &state], settings].concat())
    });
    let lora = format!("lora=[{{path: {lora}, alpha: {}}}]", adapted[0].alpha.unwrap());
    check_every_way("its adapter", &adapted, |settings| {
        load(&rwkv_fixture("st"), &[&[adapter, &lora], settings].concat())
    });
}

fn trained_rwkv(adapter: &str) {
    for name in ["v4.st", "v5.st", "v6.st", "v7.st"] {
        let cases = read_cases(&outside("expected.json"), |case| case.model == name);
        check_every_way(name, &cases, |settings| load(&outside(name), &[&[adapter], settings].concat()));
    }
}

#[test]
fn llama_3_qwen_2_qwen_3_and_mistral_match_on_the_cpu() {
    tiny_transformers("adapter=cpu");
}

#[test]
fn rwkv_7_matches_on_the_cpu() {
    random_rwkv7("adapter=cpu");
}

#[test]
fn a_training_checkpoint_matches_with_a_state_and_with_two_halves_of_an_adapter() {
    let (state, lora) = (rwkv_fixture("state"), rwkv_fixture("lora"));
    let state = format!("state=[{{path: {state}}}]");
    let lora = format!("lora=[{{path: {lora}, alpha: 20}}, {{path: {lora}, alpha: -4}}]");
    for setting in [&state, &lora] {
        let engine = load(&rwkv_fixture("pth"), &["adapter=cpu", PRECISIONS[0].0, setting]);
        check_together(&engine, &cases("rwkv", |case| case.lora.is_some() == (*setting == lora)), PRECISIONS[0].1);
    }
}

#[test]
#[ignore = "needs the RWKV test models in the folder INFERLAB_TEST_RWKV"]
fn trained_rwkv_4_to_7_match_on_the_cpu() {
    trained_rwkv("adapter=cpu");
}

#[test]
#[ignore = "needs the World vocabulary in the folder INFERLAB_TEST_RWKV"]
fn the_world_tokenizer_matches() {
    let tokenizer = Tokenizer::open(&outside("world_vocab.json"), None, &()).unwrap();
    let cases: Vec<serde_json::Value> = file::read_json(outside("world_expected.json").as_ref()).unwrap();
    for case in &cases {
        let ids = tokenizer.encode_prompt(case["text"].as_str().unwrap()).unwrap();
        assert_eq!(
            (serde_json::json!(ids), tokenizer.decode(&ids).into()),
            (case["ids"].clone(), case["text"].clone())
        );
    }
    assert_eq!(tokenizer.render(&[Message::new("user", "hello")], TemplateDate::Fixed).unwrap(), cases[0]["text"]);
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
        check_together(&engine, &cases("tiny", |case| case.model == "llama3"), PRECISIONS[0].1);
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn llama_3_qwen_2_qwen_3_and_mistral_match_on_wgpu() {
    tiny_transformers("adapter=wgpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn rwkv_7_matches_on_wgpu() {
    random_rwkv7("adapter=wgpu");
}

#[test]
#[ignore = "needs a wgpu adapter, and the RWKV test models in the folder INFERLAB_TEST_RWKV"]
fn trained_rwkv_4_to_7_match_on_wgpu() {
    trained_rwkv("adapter=wgpu");
}

fn smollm2(adapter: &str, settings: &[&str]) -> Engine {
    load(testing::SMOLLM2, &[&[adapter, "max_context=1024"], settings].concat())
}

fn adapted_smollm2(adapter: &str, settings: &[&str]) -> Engine {
    smollm2(adapter, &[&[&*format!("lora=[{{path: {}}}]", testing::fixture("smollm2/lora"))], settings].concat())
}

#[test]
#[ignore = "downloads SmolLM2"]
fn smollm2_matches_on_the_cpu() {
    let (engine, plain) = (smollm2("adapter=cpu", &[]), cases("smollm2", |case| case.lora.is_none()));
    for case in &plain {
        match &case.messages {
            Some(messages) => {
                assert_eq!(Some(engine.front.tokenizer.render(messages, TemplateDate::Today).unwrap()), case.rendered);
                let turns: Vec<_> =
                    messages.iter().map(|message| (&*message.role, message.content.as_str().unwrap())).collect();
                assert_eq!(engine.encode_chat(&turns).unwrap(), case.prompt_ids);
            }
            None => assert_eq!(engine.encode(case.prompt.as_ref().unwrap()).unwrap(), case.prompt_ids),
        }
    }
    for (precision, tolerance) in PRECISIONS {
        println!(
            "{precision}: largest error {}",
            check_together(&smollm2("adapter=cpu", &[precision]), &plain, tolerance)
        );
    }
    check_every_way("its adapter", &cases("smollm2", |case| case.lora.is_some()), |settings| {
        adapted_smollm2("adapter=cpu", settings)
    });
}

#[test]
#[ignore = "downloads SmolLM2 and needs a wgpu adapter"]
fn smollm2_with_its_adapter_matches_on_wgpu() {
    check_together(
        &adapted_smollm2("adapter=wgpu", &[]),
        &cases("smollm2", |case| case.lora.is_some()),
        PRECISIONS[1].1,
    );
}

#[test]
#[ignore = "by hand: minutes on a software adapter"]
fn by_hand_every_case_of_smollm2_matches_on_wgpu() {
    for (precision, tolerance) in PRECISIONS {
        let error = check_together(
            &smollm2("adapter=wgpu", &[precision]),
            &cases("smollm2", |case| case.lora.is_none()),
            tolerance,
        );
        println!("{precision}: largest error {error}");
    }
    check_every_way("its adapter", &cases("smollm2", |case| case.lora.is_some()), |settings| {
        adapted_smollm2("adapter=wgpu", settings)
    });
}

/// Feeds it the reference continuations, and holds the mean error of their log-probabilities and the memory to their bounds.
fn quantized_smollm2(adapter: &str) {
    let cases = cases("smollm2", |case| case.lora.is_none());
    for (quant_type, most_error, most_memory) in [("quant_type=int8", 0.05, 0.55), ("quant_type=nf4", 0.40, 0.30)] {
        for layers in ["quant=30", "quant=all"] {
            let engine = smollm2(adapter, &[layers, quant_type]);
            let feed = |case: &ReferenceCase| Request {
                prompt_logprobs: true,
                ..Request::new([&case.prompt_ids[..], &case.greedy_ids].concat(), 1)
            };
            let mut errors = Vec::new();
            for (case, tokens) in cases.iter().zip(generate(&engine, cases.iter().map(feed))) {
                let scored = tokens[0].prompt[case.prompt_ids.len() - 1..].iter().zip(&case.greedy_logprobs);
                errors.extend(scored.map(|(found, expected)| (found.logprob - expected).abs()));
            }
            let (error, facts) = (errors.iter().sum::<f32>() / errors.len() as f32, engine.facts());
            let memory = facts.quantized_layer_bytes as f64 / facts.quantized_layer_f16_bytes as f64;
            println!(
                "{quant_type} {layers}: mean error {error}, memory {memory:.3} of f16's, {} bytes in all",
                facts.weight_bytes
            );
            assert!(error <= most_error && memory <= most_memory);
        }
    }
}

#[test]
#[ignore = "downloads SmolLM2"]
fn quantized_smollm2_is_small_and_close_on_the_cpu() {
    quantized_smollm2("adapter=cpu");
}

#[test]
#[ignore = "by hand: minutes on a software adapter"]
fn by_hand_quantized_smollm2_is_small_and_close_on_wgpu() {
    quantized_smollm2("adapter=wgpu");
}
