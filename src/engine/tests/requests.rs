//! Tests how requests end, and what they may ask for.

use super::support::{
    generate, generate_one, load, load_qwen3_5, load_tiny, logprobs_request, output_text, rwkv_fixture,
};
use crate::{
    engine::{Request, Sampling, Token},
    request::FinishReason,
};

/// The end token of the tiny Llama.
const END_TOKEN: u32 = 2;

fn token_ids(tokens: &[Token]) -> Vec<u32> {
    tokens.iter().map(|token| token.id).collect()
}

#[test]
fn a_request_ends_for_each_of_three_reasons() {
    let engine = load_tiny("llama3", &["adapter=cpu"]);
    let full_length = |prompt_token| Request { ignore_eos: true, ..Request::new(vec![prompt_token], 60) };
    let outputs = generate(&engine, (0..64).map(full_length));
    let (prompt_token, full_output) = (0..)
        .zip(&outputs)
        .find(|(_, tokens)| token_ids(tokens)[1..59].contains(&END_TOKEN))
        .expect("some prompt reaches the end token");
    assert_eq!(full_output.len(), 60);
    assert_eq!(full_output[59].finish, Some(FinishReason::Length));

    let until_end = generate_one(&engine, Request::new(vec![prompt_token], 60));
    let full_ids = token_ids(full_output);
    assert_eq!(token_ids(&until_end), full_ids.split_inclusive(|&id| id == END_TOKEN).next().unwrap());
    assert_eq!(until_end.last().unwrap().finish, Some(FinishReason::EosToken));

    let full_text = output_text(full_output);
    let stop: String = full_text.chars().skip(9).take(3).collect();
    let until_stop = generate_one(&engine, Request { stop: vec![stop.clone()], ..full_length(prompt_token) });
    assert_eq!(output_text(&until_stop), full_text.split(&stop).next().unwrap());
    assert_eq!(until_stop.last().unwrap().finish, Some(FinishReason::StopSequence));
}

#[test]
fn on_the_cpu_a_seed_gives_the_same_bits_alone_chunked_and_batched() {
    let request = |seed| {
        let sampling = Sampling { temperature: 0.9, top_k: Some(50), top_p: Some(0.9), seed, ..Sampling::default() };
        Request { sampling, ignore_eos: true, logprobs: Some(0), ..Request::new((0..45).collect(), 20) }
    };
    let run = |settings: &[&str]| -> Vec<Vec<_>> {
        let settings = [&["adapter=cpu"], settings].concat();
        let engines =
            [load_tiny("llama3", &settings), load_tiny("qwen3", &settings), load(&rwkv_fixture("st"), &settings)];
        let outputs = engines.iter().flat_map(|engine| generate(engine, (0..6).map(request)));
        outputs.map(|tokens| tokens.iter().map(|token| (token.id, token.logprob)).collect()).collect()
    };
    let alone = run(&["max_batch=1", "threads=1"]);
    let chunked_and_batched = run(&["token_chunk_size=5", "threads=3"]);
    assert_eq!(alone, chunked_and_batched);
    assert_ne!(alone[0], alone[1]);
}

#[test]
fn min_tokens_delays_the_end_token_and_stop_sequences() {
    let engine = load_tiny("llama3", &["adapter=cpu"]);
    let biased_to = |id| Request {
        sampling: Sampling { logit_bias: vec![(id, 100.0)], ..Sampling::default() },
        min_tokens: 5,
        ..Request::new(vec![9], 20)
    };
    let stop_request = Request { stop: vec!["a".into()], ..biased_to(b'a'.into()) };
    let outputs = generate(&engine, [biased_to(END_TOKEN), stop_request]);
    assert_eq!(outputs[0].len(), 6);
    assert_eq!(outputs[0][5].finish, Some(FinishReason::EosToken));
    assert_eq!(output_text(&outputs[1]), "aaaaa");
    assert_eq!(outputs[1][5].finish, Some(FinishReason::StopSequence));
}

#[test]
fn prompt_logprobs_equal_those_from_when_the_tokens_were_generated() {
    let settings = ["adapter=cpu", "max_batch=2", "token_chunk_size=24"];
    for engine in [load_tiny("mistral", &settings), load(&rwkv_fixture("st"), &settings), load_qwen3_5(&settings)] {
        let generated = generate_one(&engine, logprobs_request(vec![7], 70));
        let expected: Vec<_> = generated.iter().map(|token| (token.logprob, &token.top)).collect();
        let prompt = [vec![7], token_ids(&generated)].concat();
        let request = Request { prompt_logprobs: true, ..logprobs_request(prompt, 1) };
        for output in generate(&engine, vec![request; 3]) {
            let actual: Vec<_> = output[0].prompt.iter().map(|scored| (Some(scored.logprob), &scored.top)).collect();
            assert_eq!(actual, expected);
        }
    }
}

#[test]
fn a_dropped_request_frees_its_place_and_its_pages() {
    let engine = load_tiny("llama3", &["adapter=cpu", "max_batch=1", "cache_tokens=512"]);
    let cache_filling = || Request { ignore_eos: true, ..Request::new(vec![5], 511) };
    for _ in 0..20 {
        let mut generation = engine.submit(cache_filling()).unwrap();
        assert!(generation.next().unwrap().is_ok());
    }
    assert_eq!(generate_one(&engine, cache_filling()).len(), 511);
}

#[test]
fn a_request_that_can_never_run_is_rejected() {
    let engine = load_tiny("llama3", &["adapter=cpu", "max_context=64"]);
    let nan_temperature = Sampling { temperature: f32::NAN, ..Sampling::default() };
    for (request, expected) in [
        (Request::new(vec![1; 60], 5), "context of 64"),
        (Request::new(vec![1], usize::MAX), "context of 64"),
        (Request::new(vec![256], 1), "only 256 ids"),
        (Request::new(Vec::new(), 1), "empty"),
        (Request { sampling: nan_temperature, ..Request::new(vec![1], 1) }, "out of range"),
    ] {
        let error = engine.submit(request).err().unwrap();
        assert!(error.to_string().contains(expected), "{expected}");
    }
    let exact_fit = Request { ignore_eos: true, ..Request::new(vec![1; 60], 4) };
    assert_eq!(generate_one(&engine, exact_fit).len(), 4);
}
