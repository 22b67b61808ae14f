//! Outputs under a grammar.

use super::{Engine, Request, generate, load, load_tiny, outside, rwkv_fixture, text};
use crate::{engine::Sampling, request::FinishReason, testing};

fn json_grammar() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/record.kbnf")).unwrap()
}

fn sample(engine: &Engine, grammar: &str, prompt: &[u32], count: u64) -> Vec<String> {
    let grammar = engine.grammar(grammar).unwrap();
    let request = |seed| Request {
        grammar: Some(grammar.clone()),
        sampling: Sampling { temperature: 1.0, seed, ..Sampling::default() },
        ..Request::new(prompt.into(), 500)
    };
    let outputs = generate(engine, (0..count).map(request));
    assert!(outputs.iter().all(|tokens| tokens.last().unwrap().finish == Some(FinishReason::StopSequence)));
    outputs.iter().map(|tokens| text(tokens)).collect()
}

fn a_hundred_outputs_parse(engine: &Engine) {
    let mut outputs = sample(engine, &json_grammar(), &[65], 100);
    for output in &outputs {
        assert!(
            serde_json::from_str::<serde_json::Value>(output).is_ok_and(|value| value["name"].is_string()),
            "{output}"
        );
    }
    outputs.dedup();
    assert!(outputs.len() > 90);
}

#[test]
fn a_hundred_sampled_outputs_of_either_family_parse_as_json() {
    a_hundred_outputs_parse(&load_tiny("llama3", &["adapter=cpu"]));
    a_hundred_outputs_parse(&load(&rwkv_fixture("st"), &["adapter=cpu"]));
}

#[test]
#[ignore = "downloads the SmolLM2 and T5 tokenizers, and needs the World vocabulary in the folder INFERLAB_TEST_RWKV"]
fn a_hundred_sampled_outputs_parse_with_real_tokenizers() {
    let small = |tokenizer: &str| {
        load("random:rwkv7-0.1b,layers=1,hidden=24", &["adapter=cpu", &format!("tokenizer_path={tokenizer}")])
    };
    for engine in [small(testing::SMOLLM2), small(&outside("world_vocab.json"))] {
        a_hundred_outputs_parse(&engine);
        assert_eq!(sample(&engine, "start ::= '東京 𝔘🙂';", &[65], 3), ["東京 𝔘🙂"; 3]);
    }
    assert_eq!(sample(&small("google-t5/t5-small"), "start ::= ' the café';", &[65], 3), [" the café"; 3]);
}

#[test]
fn the_settings_choose_the_first_rule_and_the_cache_changes_no_output() {
    let rules = "start ::= 'a' other; other ::= #'[0-9]{5}';";
    let outputs = ["bnf.enable_bytes_cache=true", "bnf.enable_bytes_cache=false", "bnf.start_nonterminal=other"]
        .map(|setting| sample(&load_tiny("llama3", &["adapter=cpu", setting]), rules, &[9], 12));
    assert_eq!(outputs[0], outputs[1]);
    assert!(
        outputs[0].iter().all(|output| output.len() == 6)
            && outputs[2].iter().all(|output| output.parse::<u32>().is_ok())
    );
}

#[test]
fn many_optional_parts_and_brackets_in_quotes_compile_at_once() {
    let fields: Vec<String> = (0..30).map(|field| format!("ws '\"f{field}\"' ws ':' ws #'[0-9]' ws")).collect();
    let grammar = format!(
        "(* ) *) start = '{{' {} ['}}'] ('}}' | ')'), none '.'; ws ::= ' '?; none ::= '';",
        fields.join(" ',' ")
    );
    for output in sample(&load_tiny("llama3", &["adapter=cpu"]), &grammar, &[9], 5) {
        let object: serde_json::Value =
            serde_json::from_str(&(output.trim_end_matches(['}', ')', '.']).to_owned() + "}")).unwrap();
        assert_eq!(object.as_object().unwrap().len(), 30);
    }
}

#[test]
fn a_bad_grammar_is_refused_with_its_place() {
    let engine = load_tiny("llama3", &["adapter=cpu"]);
    for (grammar, words) in [
        ("start ::= 'a';\nother ::= 'b' | ;", "line 2"),
        ("start ::= 'a'", "line 1"),
        ("start ::= 'a'; rest", "line 1"),
        ("start ::= missing;", "`missing` is not defined"),
        ("root ::= 'a';", "start_nonterminal"),
        ("a ::= 'a'; start ::= a #'('; z ::= 'z';", "start ::=  a #'('"),
        ("start ::= start;", "rule `start`"),
        ("start ::= 'a' x; x ::= x;", "rule `x`"),
        ("start ::= 'a' x | 'b'; x ::= y; y ::= x;", "rule `x`"),
        ("start ::= 'a' x; x ::= x 'b';", "rule `x`"),
        ("start ::= 'a' x; x ::= x?;", "rule `x`"),
        ("start ::= 'a' ('')* 'b';", "rule `start`"),
        ("", "not valid"),
        ("start ::= '\\u0002';", "no token"),
        (&format!("start ::= {}'a'{};", "(".repeat(5000), ")".repeat(5000)), "brackets deep"),
    ] {
        let error = engine.grammar(grammar).unwrap_err().to_string();
        assert!(error.contains(words), "{grammar:.40}: {error}");
    }
    let foreign = load_tiny("qwen2", &["adapter=cpu"]).grammar("start ::= 'a';").ok();
    assert!(engine.submit(Request { grammar: foreign, ..Request::new(vec![1], 1) }).is_err());
}
