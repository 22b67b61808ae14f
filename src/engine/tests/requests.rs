//! How requests end, and what they may ask for.

use super::{Request, Token, generate, load, load_tiny, probe, rwkv_fixture, text};
use crate::{engine::Sampling, request::FinishReason};

fn ids(tokens: &[Token]) -> Vec<u32> {
    tokens.iter().map(|token| token.id).collect()
}

#[test]
fn a_request_ends_for_each_of_three_reasons() {
    let engine = load_tiny("llama3", &["adapter=cpu"]);
    let free = |first| Request { ignore_eos: true, ..Request::new(vec![first], 60) };
    let outputs = generate(&engine, (0..64).map(free));
    let (first, whole) = (0..)
        .zip(&outputs)
        .find(|(_, tokens)| ids(tokens)[1..59].contains(&2))
        .expect("some prompt reaches the end token");
    assert_eq!((whole.len(), whole[59].finish), (60, Some(FinishReason::Length)));

    let until_end = &generate(&engine, [Request::new(vec![first], 60)])[0];
    assert_eq!(ids(until_end), ids(whole).split_inclusive(|&id| id == 2).next().unwrap());
    assert_eq!(until_end.last().unwrap().finish, Some(FinishReason::EosToken));

    let stop: String = text(whole).chars().skip(9).take(3).collect();
    let stopped = &generate(&engine, [Request { stop: vec![stop.clone()], ..free(first) }])[0];
    assert_eq!(text(stopped), text(whole).split(&stop).next().unwrap());
    assert_eq!(stopped.last().unwrap().finish, Some(FinishReason::StopSequence));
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
        let outputs: Vec<_> = engines.iter().flat_map(|engine| generate(engine, (0..6).map(request))).collect();
        outputs.iter().map(|tokens| tokens.iter().map(|token| (token.id, token.logprob)).collect()).collect()
    };
    let alone = run(&["max_batch=1", "threads=1"]);
    assert_eq!(alone, run(&["token_chunk_size=5", "threads=3"]));
    assert_ne!(alone[0], alone[1]);
}

#[test]
fn min_tokens_holds_back_the_end_token_and_stop_sequences() {
    let engine = load_tiny("llama3", &["adapter=cpu"]);
    let eager = |id| Request {
        sampling: Sampling { logit_bias: vec![(id, 100.0)], ..Sampling::default() },
        min_tokens: 5,
        ..Request::new(vec![9], 20)
    };
    let outputs = generate(&engine, [eager(2), Request { stop: vec!["a".into()], ..eager(97) }]);
    assert_eq!((outputs[0].len(), outputs[0][5].finish), (6, Some(FinishReason::EosToken)));
    assert_eq!((&*text(&outputs[1]), outputs[1][5].finish), ("aaaaa", Some(FinishReason::StopSequence)));
}

#[test]
fn a_prompt_scores_as_it_did_when_it_was_generated() {
    let settings = ["adapter=cpu", "max_batch=2", "token_chunk_size=24"];
    for engine in [load_tiny("mistral", &settings), load(&rwkv_fixture("st"), &settings)] {
        let generated = &generate(&engine, [probe(vec![7], 70)])[0];
        let score = || Request { prompt_logprobs: true, ..probe([vec![7], ids(generated)].concat(), 1) };
        for scored in generate(&engine, [score(), score(), score()]) {
            let found: Vec<_> = scored[0].prompt.iter().map(|one| (Some(one.logprob), &one.top)).collect();
            assert_eq!(found, generated.iter().map(|token| (token.logprob, &token.top)).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_dropped_request_gives_its_slot_and_pages_back() {
    let engine = load_tiny("llama3", &["adapter=cpu", "max_batch=1", "cache_tokens=512"]);
    let long = || Request { ignore_eos: true, ..Request::new(vec![5], 511) };
    for _ in 0..20 {
        assert!(engine.submit(long()).unwrap().next().unwrap().is_ok());
    }
    assert_eq!(generate(&engine, [long()])[0].len(), 511);
}

#[test]
fn a_request_that_can_never_run_is_refused() {
    let engine = load_tiny("llama3", &["adapter=cpu", "max_context=64"]);
    let nan =
        Request { sampling: Sampling { temperature: f32::NAN, ..Sampling::default() }, ..Request::new(vec![1], 1) };
    for (request, words) in [
        (Request::new(vec![1; 60], 5), "context of 64"),
        (Request::new(vec![1], usize::MAX), "context of 64"),
        (Request::new(vec![256], 1), "only 256 ids"),
        (Request::new(Vec::new(), 1), "empty"),
        (nan, "out of range"),
    ] {
        assert!(engine.submit(request).err().unwrap().to_string().contains(words), "{words}");
    }
    assert_eq!(generate(&engine, [Request { ignore_eos: true, ..Request::new(vec![1; 60], 4) }])[0].len(), 4);
}
