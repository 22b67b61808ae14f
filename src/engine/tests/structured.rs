//! Tests generation under a JSON Schema.

use serde_json::{Value, json};

use super::support::{generate, load, load_tiny, output_text, rwkv_fixture};
use crate::{
    engine::{Engine, FinishReason, PromptForm, Request, Sampling, Token},
    testing,
};

fn record_schema() -> Value {
    let properties = json!({
        "name": {"type": "string", "maxLength": 8},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    });
    json!({"type": "object", "properties": properties, "required": ["name", "age"], "additionalProperties": false})
}

fn under_schema(engine: &Engine, schema: &Value, mut request: Request) -> Request {
    let body = json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}});
    request.set_structure(body.as_object().unwrap(), PromptForm::Text, &engine.frontend).unwrap();
    request
}

fn sampled(seed: u64) -> Request {
    Request { sampling: Sampling { temperature: 1.0, seed, ..Sampling::default() }, ..Request::new(vec![65], 400) }
}

fn assert_outputs_fit_the_schema(engine: &Engine, count: u64) {
    let schema = record_schema();
    // The end token must not cut a reply short, and ignoring it must not make one go on.
    let request = |seed: u64| Request { ignore_eos: seed.is_multiple_of(2), ..sampled(seed) };
    let outputs = generate(engine, (0..count).map(|seed| under_schema(engine, &schema, request(seed))));
    for tokens in &outputs {
        let text = output_text(tokens);
        assert_eq!(tokens.last().unwrap().finish, Some(FinishReason::StopSequence), "{text}");
        assert!(jsonschema::is_valid(&schema, &text.parse().unwrap()), "{text}");
    }
    assert_ne!(output_text(&outputs[0]), output_text(&outputs[1]));
}

#[test]
fn sampled_outputs_of_either_family_fit_their_schema() {
    assert_outputs_fit_the_schema(&load_tiny("llama3", &["adapter=cpu"]), 20);
    assert_outputs_fit_the_schema(&load(&rwkv_fixture("st"), &["adapter=cpu"]), 4);
}

#[test]
#[ignore = "downloads the SmolLM2 tokenizer"]
fn sampled_outputs_fit_their_schema_with_a_real_tokenizer() {
    let tokenizer = format!("tokenizer_path={}", testing::SMOLLM2);
    assert_outputs_fit_the_schema(&load("random:rwkv7-0.1b,layers=1,hidden=24", &["adapter=cpu", &tokenizer]), 8);
}

#[test]
fn allowed_tokens_are_drawn_in_proportion_to_their_probabilities() {
    const DRAWS: u64 = 1000;
    let engine = load_tiny("llama3", &["adapter=cpu"]);
    // The first draw mostly gives one of the four biased tokens, of which the schema rejects the last.
    let logit_bias = [b'1', b'2', b'3', b'x'].map(|byte| (u32::from(byte), 30.0)).to_vec();
    let request = |seed| {
        let sampling = Sampling { temperature: 2.0, logit_bias: logit_bias.clone(), seed, ..Sampling::default() };
        Request { sampling, logprobs: Some(0), ..Request::new(vec![65], 1) }
    };
    let schema = json!({"enum": [1, 2, 3]});
    let tokens = generate(&engine, (0..DRAWS).map(|seed| under_schema(&engine, &schema, request(seed)))).concat();

    let draws_of = |digit: u8| tokens.iter().filter(move |token| token.id == u32::from(digit));
    let weight_of = |digit: u8| (draws_of(digit).next().unwrap().logprob.unwrap() / 2.0).exp();
    let total_weight: f32 = b"123".iter().copied().map(weight_of).sum();
    for &digit in b"123" {
        let share = draws_of(digit).count() as f32 / DRAWS as f32;
        assert!((share - weight_of(digit) / total_weight).abs() < 0.05, "{digit}: {share}");
    }
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn a_device_that_returns_only_the_largest_logits_gives_the_tokens_of_the_cpu() {
    let run = |adapter: &str| {
        let engine = load_tiny("llama3", &[adapter, "precision=fp32"]);
        let greedy = |first_token| Request { logprobs: Some(2), ..Request::new(vec![first_token], 60) };
        let mut from_top_k = sampled(1);
        from_top_k.sampling.top_k = Some(4);
        let structured = [greedy(66), from_top_k, greedy(67), sampled(2)];
        let structured = structured.map(|request| under_schema(&engine, &record_schema(), request));
        generate(&engine, [greedy(65)].into_iter().chain(structured)).concat()
    };
    let on_cpu = run("adapter=cpu");
    let on_device = run("adapter=wgpu");
    let ids = |tokens: &[Token]| tokens.iter().map(|token| token.id).collect::<Vec<_>>();
    assert_eq!(ids(&on_device), ids(&on_cpu));
    for (left, right) in on_device.iter().zip(&on_cpu) {
        assert!((left.logprob.unwrap_or(0.0) - right.logprob.unwrap_or(0.0)).abs() < 0.005);
    }
}
