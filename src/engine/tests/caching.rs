//! The prefix cache and initial states change what is computed, and never the result.

use super::{Engine, Request, assert_agree, generate, load, load_tiny, probe, rwkv_fixture};

const TOLERANCE: f32 = 0.005;

/// A transformer with a sliding window, and RWKV.
fn both(settings: &[&str]) -> [Engine; 2] {
    let settings = [&["precision=fp32", "token_chunk_size=48"], settings].concat();
    [load_tiny("mistral", &settings), load(&rwkv_fixture("st"), &settings)]
}

fn sharing(own: u32) -> Request {
    probe((0..100).map(|at| at * 7 % 256).chain([own; 9]).collect(), 4)
}

fn a_cached_prefix_changes_no_result(adapter: &str) {
    let engines = both(&[adapter]).into_iter().zip(both(&[adapter, "prefix_cache=false"]));
    // A snapshot cannot be cut back, so RWKV finds the point of parting only with the second request.
    for ((cached, plain), reused) in engines.zip([[0, 100, 100, 108, 0], [0, 95, 100, 108, 0]]) {
        for (turn, own) in [1, 2, 3, 2, 2].into_iter().enumerate() {
            if turn == 4 {
                cached.clear_cache().unwrap();
            }
            let [found, expected] = [&cached, &plain].map(|engine| generate(engine, [sharing(own)]).remove(0));
            assert_eq!([found[0].cached_tokens, expected[0].cached_tokens], [reused[turn], 0]);
            assert_agree(&found, &expected, TOLERANCE);
        }
        let [found, expected] = [&cached, &plain].map(|engine| generate(engine, (4..14).map(sharing)));
        found.iter().zip(&expected).for_each(|(found, expected)| assert_agree(found, expected, TOLERANCE));
        assert!(found.iter().all(|tokens| tokens[0].cached_tokens >= 95));
    }
}

fn a_text_state_is_the_start_of_each_prompt(adapter: &str) {
    let (folder, texts) =
        (tempfile::tempdir().unwrap(), ["A text of more than one page, and less than two. ", "Short. "]);
    let [long, short] = ["long.txt", "short.txt"].map(|name| folder.path().join(name));
    [&long, &short].into_iter().zip(texts).for_each(|(path, text)| std::fs::write(path, text).unwrap());
    let states =
        format!("state=[{{path: {}, default: true}}, {{path: {}, name: b, id: '7'}}]", long.display(), short.display());
    for engine in both(&[adapter, &states]) {
        let ask = |state: Option<&str>, prefix: &str| Request {
            state: state.map(String::from),
            ..probe(engine.encode(&format!("{prefix}Go")).unwrap(), 3)
        };
        for (state, text) in [(None, texts[0]), (Some("long"), texts[0]), (Some("b"), texts[1]), (Some("7"), texts[1])]
        {
            engine.clear_cache().unwrap();
            let outputs = generate(&engine, [ask(state, ""), ask(Some("none"), text)]);
            assert_agree(&outputs[0], &outputs[1], TOLERANCE);
            assert_eq!((outputs[0][0].cached_tokens, outputs[0][2].account.unwrap().steps), (0, 3));
        }
        assert!(engine.submit(ask(Some("c"), "")).err().unwrap().to_string().contains("long.txt, long, b, 7, none"));
    }
}

#[test]
fn on_the_cpu_a_cached_prefix_changes_no_result() {
    a_cached_prefix_changes_no_result("adapter=cpu");
}

#[test]
fn on_the_cpu_a_text_state_is_the_start_of_each_prompt() {
    a_text_state_is_the_start_of_each_prompt("adapter=cpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn on_wgpu_neither_a_cached_prefix_nor_a_text_state_changes_a_result() {
    a_cached_prefix_changes_no_result("adapter=wgpu");
    a_text_state_is_the_start_of_each_prompt("adapter=wgpu");
}

#[test]
fn a_prefix_is_never_taken_from_a_request_of_another_state() {
    let engine = load(
        &rwkv_fixture("st"),
        &["adapter=cpu", &format!("state=[{{path: {}, name: tuned}}]", rwkv_fixture("state"))],
    );
    let run =
        |state: &str| generate(&engine, [Request { state: Some(state.into()), ..sharing(1) }]).remove(0).remove(0);
    assert_eq!(["none", "tuned", "none", "tuned"].map(|state| run(state).cached_tokens), [0, 0, 108, 108]);
}
