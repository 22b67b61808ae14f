//! A warm prefix cache never flatters a run.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    remote::against,
    server::{Request, Response, Server, complete},
    support::Sandbox,
};

const ROWS: &str = "{\"prompt\": \"The first question, which is long.\", \"max_tokens\": 2}\n{\"prompt\": \"And a second one, of some length.\", \"max_tokens\": 2}\n";

/// A server with no reset, which answers a prompt that it has seen 300 ms sooner than a new one.
fn caching(reports_counts: bool) -> Server {
    let seen = Mutex::new(Vec::new());
    Server::openai(move |request| {
        let prompt = request.json()["prompt"].as_str().unwrap().to_owned();
        let is_warm = seen.lock().unwrap().contains(&prompt);
        let mut usage = json!({"prompt_tokens": prompt.len(), "completion_tokens": 2});
        if reports_counts {
            usage["prompt_tokens_details"] = json!({"cached_tokens": if is_warm { prompt.len() } else { 0 }});
        }
        seen.lock().unwrap().push(prompt);
        let token = json!({"choices": [{"text": "x"}]});
        let mut response =
            Response::events([token.clone(), token, json!({"choices": [{"finish_reason": "length"}], "usage": usage})]);
        response.chunks[0].0 = Duration::from_millis(if is_warm { 1 } else { 300 });
        response
    })
}

fn sandbox(server: &Server, rest: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("rows.jsonl", ROWS);
    sandbox.write("spec.yaml", format!("tokenizer: bytes\ntarget: {{kind: openai, url: '{}'}}\n{rest}", server.url));
    sandbox
}

const RANDOM: &str =
    "source: {kind: random, input_tokens: 32, output_tokens: 2}\nload: {concurrency: 2, requests: 2}\n";
const REPLAY: &str = "source: {kind: replay, path: rows.jsonl}\nload: {concurrency: 2}\n";

fn prompts(server: &Server) -> Vec<String> {
    let mut prompts: Vec<String> =
        server.posts().iter().map(|post| post.json()["prompt"].as_str().unwrap().into()).collect();
    prompts.sort();
    prompts.dedup();
    prompts
}

#[test]
fn a_red_run_stays_red_when_it_is_repeated_and_its_population_stays_the_same() {
    let server = caching(false);
    let sandbox = sandbox(&server, &format!("{RANDOM}gates: [{{metric: ttft_ms.p50, at_most: 50}}]"));
    sandbox.run_spec("one", &[]).exits(1);
    sandbox.run(&["run", "one/spec.yaml", "--out", "two"]).exits(1);
    assert!(prompts(&server).len() == 4 && prompts(&server).iter().all(|prompt| prompt.len() == 32));
    assert_eq!(sandbox.read("one/population.jsonl"), sandbox.read("two/population.jsonl"));
    let salt = |folder| sandbox.json(&format!("{folder}/run.json"))["variants"][0]["cache"]["salt"].clone();
    assert!(salt("one").is_string() && salt("one") != salt("two"));
}

#[test]
fn variants_get_other_salts_only_where_they_share_a_server() {
    let (first, second) = (Server::openai(complete), Server::openai(complete));
    let variants = format!("variants: {{a: {{}}, same: {{}}, other: {{target.url: '{}'}}}}", second.url);
    let summary = sandbox(&first, &format!("{RANDOM}{variants}")).run(&["run", "spec.yaml", "--json"]).exits(0).json();
    assert!(prompts(&first).len() == 4 && prompts(&second).iter().all(|prompt| prompts(&first).contains(prompt)));
    let matches: Vec<&Value> =
        summary["cases"].as_array().unwrap().iter().map(|case| &case["metrics"]["output_match"]).collect();
    assert_eq!(matches, [&Value::Null, &Value::Null, &json!(1.0)]);
}

#[test]
fn prompts_are_sent_unchanged_where_the_spec_or_their_source_asks_for_that() {
    let gate = format!("{RANDOM}gates: [{{metric: output_match, at_least: 1}}]");
    for (rest, settings) in [(RANDOM, "cache=uncontrolled"), (&gate, "gates=null"), (REPLAY, "seed=0")] {
        let server = Server::openai(complete);
        let sandbox = sandbox(&server, rest);
        sandbox.run_spec("out", &[settings]).exits(0);
        let frozen = sandbox.read("out/population.jsonl");
        assert!(prompts(&server).iter().all(|prompt| frozen.contains(prompt)), "{settings}");
        assert!(sandbox.json("out/summary.json")["cache"]["salt"].is_null());
    }
}

#[test]
fn prompts_that_cannot_be_salted_pass_no_gate_on_a_warm_server() {
    for (reports_counts, words) in [(true, "cached tokens exceed"), (false, "the gain in TTFT may be the cache's")] {
        let server = caching(reports_counts);
        let sandbox = sandbox(&server, &format!("{REPLAY}gates: [{{metric: ttft_ms.p50, max_regression: 10%}}]"));
        sandbox.run_spec("base", &["gates=null"]).exits(0);
        let warm = sandbox.run(&["run", "spec.yaml", "--baseline", "base", "--out", "warm"]).exits(4);
        assert!(warm.stderr.contains(words), "{}", warm.stderr);
        assert_eq!(sandbox.json("warm/summary.json")["fit_for_baseline"], false);
        sandbox.run(&["compare", "warm", "base", "--max-regression", "10%"]).exits(4);
        sandbox.run(&["run", "spec.yaml", "--baseline", "warm", "--out", "again"]).exits(4);
    }
}

/// A server of a dialect, whose other routes answer with `control`.
fn of_dialect(owner: &'static str, control: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Server {
    Server::start(move |request| match &*request.path {
        "/v1/models" => Response::json(200, &json!({"data": [{"id": "m", "owned_by": owner}]})),
        "/v1/completions" | "/v1/chat/completions" => complete(request),
        _ => control(request),
    })
}

#[test]
fn a_cache_is_cleared_only_if_every_tier_and_worker_confirms_it() {
    let flushed = Arc::new(Mutex::new(json!({"workers_flushed": 1, "total_workers": 2})));
    let answer = flushed.clone();
    let sglang = of_dialect("sglang", move |request| match &*request.path {
        "/flush_cache" => Response::json(200, &answer.lock().unwrap()),
        _ => Response::json(200, &json!({"hicache_storage_backend": "file"})),
    });
    against(&sglang.url).run_spec("out", &["cache=cold"]).refuses(3, &["reached 1 of 2 workers"]);
    *flushed.lock().unwrap() = json!({});
    against(&sglang.url).run_spec("out", &["cache=cold"]).exits(0);
    assert!(sglang.posts().iter().any(|post| post.path == "/hicache/storage-backend/clear"));

    let vllm = of_dialect("vllm", |_| Response::whole(200, "text/plain", ""));
    let images = ["cache=cold", "source.images={width: 4, height: 4}"];
    against(&vllm.url).run_spec("out", &images).exits(0);
    let posts = vllm.posts();
    let paths: Vec<&str> = posts.iter().take(3).map(|post| &*post.path).collect();
    assert_eq!(paths, ["/reset_prefix_cache?reset_external=true", "/reset_mm_cache", "/reset_encoder_cache"]);
    assert!(posts[3].json()["cache_salt"].is_string(), "an empty answer confirms nothing");
}

#[test]
fn a_case_that_an_earlier_case_warmed_passes_no_gate() {
    let server = caching(false);
    let sandbox = sandbox(&server, &format!("{REPLAY}gates: [{{metric: ttft_ms.p50, at_most: 200, case: c2}}]"));
    let ran = sandbox.run_spec("out", &["load.concurrency=[1, 2]"]).exits(4);
    assert!(ran.stderr.contains("c2: c1 sent the same prompts"), "{}", ran.stderr);
}
