//! Tests generation under a grammar, and the errors of bad grammars.

use serde_json::Value;

use super::support::{generate, load, load_tiny, output_text, rwkv_fixture, third_party_rwkv_file};
use crate::{
    engine::{Engine, Request, Sampling},
    request::FinishReason,
    testing,
};

fn json_grammar() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/record.kbnf")).unwrap()
}

/// Samples one output for each of `count` seeds, and asserts that each completes the grammar.
fn sample(engine: &Engine, grammar: &str, prompt: &[u32], count: u64) -> Vec<String> {
    let grammar = engine.grammar(grammar).unwrap();
    let request = |seed| Request {
        grammar: Some(grammar.clone()),
        sampling: Sampling { temperature: 1.0, seed, ..Sampling::default() },
        ..Request::new(prompt.into(), 500)
    };
    let outputs = generate(engine, (0..count).map(request));
    assert!(outputs.iter().all(|tokens| tokens.last().unwrap().finish == Some(FinishReason::StopSequence)));
    outputs.iter().map(|tokens| output_text(tokens)).collect()
}

fn assert_outputs_are_varied_json(engine: &Engine) {
    let mut outputs = sample(engine, &json_grammar(), &[65], 100);
    for output in &outputs {
        let parsed = serde_json::from_str::<Value>(output);
        assert!(parsed.is_ok_and(|value| value["name"].is_string()), "{output}");
    }
    outputs.dedup();
    assert!(outputs.len() > 90);
}

#[test]
fn a_hundred_sampled_outputs_of_either_family_parse_as_json() {
    assert_outputs_are_varied_json(&load_tiny("llama3", &["adapter=cpu"]));
    assert_outputs_are_varied_json(&load(&rwkv_fixture("st"), &["adapter=cpu"]));
}

#[test]
#[ignore = "downloads the SmolLM2 and T5 tokenizers, and needs the World vocabulary in the folder INFERLAB_TEST_RWKV"]
fn a_hundred_sampled_outputs_parse_with_real_tokenizers() {
    let load_with_tokenizer = |tokenizer: &str| {
        load("random:rwkv7-0.1b,layers=1,hidden=24", &["adapter=cpu", &format!("tokenizer_path={tokenizer}")])
    };
    for engine in
        [load_with_tokenizer(testing::SMOLLM2), load_with_tokenizer(&third_party_rwkv_file("world_vocab.json"))]
    {
        assert_outputs_are_varied_json(&engine);
        assert_eq!(sample(&engine, "start ::= '東京 𝔘🙂';", &[65], 3), ["東京 𝔘🙂"; 3]);
    }
    let engine = load_with_tokenizer("google-t5/t5-small");
    assert_eq!(sample(&engine, "start ::= ' the café';", &[65], 3), [" the café"; 3]);
}

#[test]
fn the_settings_choose_the_first_rule_and_the_cache_changes_no_output() {
    let rules = "start ::= 'a' other; other ::= #'[0-9]{5}';";
    let sample_with = |setting| sample(&load_tiny("llama3", &["adapter=cpu", setting]), rules, &[9], 12);
    let cached = sample_with("bnf.enable_bytes_cache=true");
    assert_eq!(cached, sample_with("bnf.enable_bytes_cache=false"));
    assert!(cached.iter().all(|output| output.len() == 6));
    let from_other_rule = sample_with("bnf.start_nonterminal=other");
    assert!(from_other_rule.iter().all(|output| output.parse::<u32>().is_ok()));
}

#[test]
fn many_optional_parts_and_brackets_in_quotes_compile_quickly() {
    let fields: Vec<String> = (0..30).map(|field| format!("ws '\"f{field}\"' ws ':' ws #'[0-9]' ws")).collect();
    let grammar = format!(
        "(* ) *) start = '{{' {} ['}}'] ('}}' | ')'), none '.'; ws ::= ' '?; none ::= '';",
        fields.join(" ',' ")
    );
    for output in sample(&load_tiny("llama3", &["adapter=cpu"]), &grammar, &[9], 5) {
        let unclosed = output.trim_end_matches(['}', ')', '.']);
        let object: Value = serde_json::from_str(&format!("{unclosed}}}")).unwrap();
        assert_eq!(object.as_object().unwrap().len(), 30);
    }
}

#[test]
fn rules_that_expand_to_themselves_match_the_right_strings() {
    let engine = load_tiny("llama3", &["adapter=cpu"]);
    for output in sample(&engine, "start ::= x x start* | #'[0-9]'; x ::= #'[0-9]' #'[0-9]' | '';", &[9], 10) {
        // One digit is a whole match, so it ends the request.
        assert!(output.len() == 1 && output.parse::<u8>().is_ok(), "{output}");
    }
    for (grammar, expected) in [
        ("start ::= x | 'a'; x ::= start | 'b';", &["a", "b"][..]),
        ("start ::= x 'c'; x ::= y | 'a'; y ::= x | 'b';", &["ac", "bc"]),
        ("start ::= x 'c'; x ::= [x] | 'a';", &["ac", "c"]),
        ("start ::= #'a?' x | 'a'; x ::= start | 'b';", &["a", "b"]),
        ("start ::= (#'a?' | 'b'?)+ | start;", &["a", "b"]),
        ("start ::= x 'c'; x ::= #'a?' | '';", &["ac", "c"]),
        ("start ::= 'a' #'b{0}'* (''?)? x 'c'; x ::= x | #'b{0}';", &["ac"]),
    ] {
        let mut outputs = sample(&engine, grammar, &[9], 40);
        outputs.sort();
        outputs.dedup();
        assert_eq!(outputs, expected, "{grammar}");
    }
}

#[test]
fn a_right_recursion_through_a_lone_rule_name_is_followed_to_its_end() {
    let engine = load_tiny("llama3", &["adapter=cpu"]);
    for output in sample(&engine, "start ::= x '.' | y '!'; x ::= 'a' y; y ::= x | #'c{1,2}';", &[9], 40) {
        assert!(["c.", "cc.", "c!", "cc!"].contains(&output.trim_start_matches('a')), "{output}");
        assert!(output.starts_with('a') || output.ends_with('!'), "{output}");
    }
}

#[test]
fn a_rule_that_ends_another_is_not_confused_with_its_other_uses() {
    // After `abb`, one `x` has ended `y`, and another that began with `y` is unfinished. Only `c` may follow that one.
    let grammar = "start ::= y 'a' | x 'c'; y ::= 'a' x; x ::= 'b' | 'bb' | 'abbb';";
    let outputs = sample(&load_tiny("llama3", &["adapter=cpu"]), grammar, &[9], 200);
    for output in outputs {
        assert!(["aabbba", "aba", "abba", "abbbc", "bbc", "bc"].contains(&output.as_str()), "{output}");
    }
}

#[test]
fn a_bad_grammar_is_rejected_with_its_location() {
    let engine = load_tiny("llama3", &["adapter=cpu"]);
    for (grammar, expected) in [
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
        ("start ::= 'a' x; x ::= #'b{0}' y; y ::= x;", "rule `x` expands to itself"),
        ("", "not valid"),
        ("start ::= '\\u0002';", "no token"),
        (&format!("start ::= {}'a'{};", "(".repeat(5000), ")".repeat(5000)), "brackets deep"),
    ] {
        let error = engine.grammar(grammar).unwrap_err().to_string();
        assert!(error.contains(expected), "{grammar:.40}: {error}");
    }
    let from_other_engine = load_tiny("qwen2", &["adapter=cpu"]).grammar("start ::= 'a';").ok();
    assert!(engine.submit(Request { grammar: from_other_engine, ..Request::new(vec![1], 1) }).is_err());
}
