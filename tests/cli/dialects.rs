//! What each kind of server is sent, how it is reached, and what is done about its cache.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde_json::{Value, json};

use crate::{
    remote::against,
    server::{Response, Server, complete},
};

/// A server that says it is `owner`'s, and answers a reset with `reset`.
fn server_of(owner: &'static str, reset: impl Fn() -> Response + Send + Sync + 'static) -> Server {
    Server::start(move |request| match (&*request.method, &*request.path) {
        ("GET", "/v1/models") => {
            Response::json(200, &json!({"data": [{"id": "m", "owned_by": owner, "max_model_len": 64}]}))
        }
        ("POST", "/reset_prefix_cache?reset_external=true" | "/flush_cache") => reset(),
        ("POST", _) => complete(request),
        _ => Response::json(200, &json!({})),
    })
}

fn missing() -> Response {
    Response::json(404, &json!({"detail": "Not Found"}))
}

/// Each POST as `R` for a reset, or as its prompt's length.
fn story(server: &Server) -> String {
    let step = |post: &crate::server::Request| {
        if post.body.is_empty() { "R".into() } else { post.json()["prompt"].as_str().unwrap().len().to_string() }
    };
    server.posts().iter().map(step).collect::<Vec<_>>().join(" ")
}

fn distinct(server: &Server, field: &str) -> usize {
    server
        .posts()
        .iter()
        .filter(|post| !post.body.is_empty())
        .map(|post| post.json()[field].to_string())
        .collect::<HashSet<_>>()
        .len()
}

#[test]
fn each_dialect_gets_the_fields_that_it_takes() {
    let server = server_of("someone", missing);
    let sandbox = against(&server.url);
    for (dialect, fields) in [
        ("generic", "max_tokens ignore_eos stream stream_options"),
        ("vllm", "max_tokens ignore_eos stream stream_options repetition_penalty cache_salt"),
        ("sglang", "max_tokens ignore_eos stream stream_options repetition_penalty"),
        ("llama.cpp", "max_tokens ignore_eos stream stream_options cache_prompt"),
        ("tensorrt_llm", "max_tokens ignore_eos stream stream_options"),
        ("tgi", "max_tokens stream stream_options"),
        ("ollama", "max_tokens stream stream_options"),
        ("openai", "max_completion_tokens stream stream_options"),
        ("azure_openai", "max_completion_tokens stream stream_options"),
        ("ai00", "max_tokens stop stream"),
    ] {
        let ran = sandbox
            .run_spec(dialect, &[&format!("target.server={dialect}"), "prompt=server_chat", "load.requests=1"])
            .exits(0);
        let body = server.posts().last().unwrap().json();
        let sent = body
            .as_object()
            .unwrap()
            .keys()
            .filter(|key| !["model", "messages", "temperature"].contains(&key.as_str()));
        assert_eq!(sent.cloned().collect::<Vec<_>>().join(" "), fields);
        assert_eq!(ran.stderr.contains("has no `ignore_eos`"), !fields.contains("ignore_eos"), "{dialect}");
    }
    sandbox.run_spec("strict", &["target.server=openai", "request.top_k=3"]).refuses(2, &["top_k"]);
}

#[test]
fn a_dialect_and_a_context_are_learnt_from_gets_alone() {
    let ollama = Server::start(|request| match &*request.path {
        "/" => Response::whole(200, "text/plain", "Ollama is running"),
        "/v1/completions" => complete(request),
        _ => Response::json(200, &json!({"data": [{"id": "m"}]})),
    });
    for (server, dialect) in
        [(server_of("llamacpp", missing), "llama_cpp"), (server_of("acme", missing), "generic"), (ollama, "ollama")]
    {
        assert_eq!(
            against(&server.url).run(&["run", "spec.yaml", "--json"]).exits(0).json()["target"]["server"],
            dialect
        );
        assert_eq!(server.posts().len(), 4);
    }
    let server = server_of("vllm", missing);
    let sandbox = against(&server.url);
    sandbox.write(
        "trace.jsonl",
        "{\"input_length\": 9, \"output_length\": 1}\n\n{\"input_length\": 64, \"output_length\": 1}",
    );
    sandbox
        .run_spec("out", &["source={kind: replay, path: trace.jsonl}", "load=null"])
        .refuses(2, &["line 3", "context of 64"]);
    assert!(server.posts().is_empty());
}

#[test]
fn a_rejected_field_comes_with_the_setting_that_drops_it() {
    let server =
        Server::openai(|_| Response::json(400, &json!({"error": {"message": "Unknown parameter: 'ignore_eos'"}})));
    assert!(against(&server.url).run_spec("out", &[]).exits(1).stdout.contains("set `request.ignore_eos: false`"));
}

#[test]
fn tgi_has_its_own_route_and_body() {
    let server = Server::openai(|_| {
        Response::json(
            200,
            &json!({"generated_text": "abc", "details": {"finish_reason": "length", "generated_tokens": 3}}),
        )
    });
    let sandbox = against(&server.url);
    sandbox
        .run_spec(
            "out",
            &[
                "target.kind=tgi",
                "cache=uncontrolled",
                "load.requests=1",
                "request={stream: false, ignore_eos: false, temperature: 0.5, top_p: 1}",
            ],
        )
        .exits(0);
    let parameters = json!({"max_new_tokens": 3, "details": true, "do_sample": true, "temperature": 0.5});
    let expected = json!({"inputs": sandbox.lines("out/population.jsonl")[0]["text_input"], "parameters": parameters});
    assert_eq!((&*server.posts()[0].path, server.posts()[0].json()), ("/generate", expected));
    sandbox.run_spec("chat", &["target.kind=tgi", "prompt=server_chat"]).refuses(2, &["no chat route"]);
    sandbox
        .run_spec("gate", &["request.stream=false", "gates=[{metric: ttft_ms.p50, at_most: 1}]"])
        .refuses(2, &["without streaming"]);
}

#[test]
fn each_cache_policy_sends_its_own_story() {
    for (policy, expected, prompts) in [
        ("fresh", "R 12 12 12 R 12 12 12", 6),
        ("cold", "R 12 R 12 12 R 12 R 12 12", 3),
        ("primed", "R 12 R 5 12 12 R 12 R 5 12 12", 4),
        ("uncontrolled", "12 12 12 12 12 12", 3),
    ] {
        let server = server_of("vllm", || Response::whole(200, "text/plain", ""));
        let sandbox = against(&server.url);
        sandbox
            .run_spec(
                "out",
                &[
                    &format!("cache={policy}"),
                    "load={concurrency: [1, 2], requests: 2, warmup: 1}",
                    "source.prefix_sharing.shared_prefix_tokens=5",
                ],
            )
            .exits(0);
        assert_eq!((&*story(&server), distinct(&server, "prompt")), (expected, prompts));
        let summary = sandbox.json("out/summary.json");
        assert_eq!(
            [&summary["cache"]["cleared"], &summary["cases"][1]["requests"]["ok"]],
            [&json!(policy != "uncontrolled"), &json!(2)]
        );
    }
}

#[test]
fn a_reset_is_believed_only_when_the_server_confirms_it() {
    let tries = AtomicUsize::new(0);
    let busy = server_of("sglang", move || {
        Response::whole(if tries.fetch_add(1, SeqCst) < 2 { 400 } else { 200 }, "text/plain", "")
    });
    against(&busy.url).run_spec("out", &["cache=cold", "load.requests=1"]).exits(0);
    assert_eq!(story(&busy), "R R R 12");

    let denying = server_of("vllm", || Response::json(200, &json!({"success": false})));
    against(&denying.url).run_spec("out", &["cache=cold", "load.requests=1"]).exits(0);
    assert!(denying.posts().last().unwrap().json()["cache_salt"].is_string());
    let salted = server_of("vllm", missing);
    against(&salted.url).run_spec("out", &["cache=cold", "load={requests: 2, repeats: 3}"]).exits(0);
    assert_eq!([distinct(&salted, "cache_salt"), distinct(&salted, "prompt")], [3, 2]);

    let plain = server_of("acme", missing);
    let sandbox = against(&plain.url);
    sandbox.run_spec("out", &["cache=cold"]).refuses(3, &["needs a verified reset"]);
    assert!(plain.posts().is_empty());
    sandbox.write("one.jsonl", r#"{"text_input": "a", "output_length": 1}"#);
    for (url, policy) in [(&plain.url, "uncontrolled"), (&salted.url, "cold")] {
        let ran = sandbox
            .run_spec(
                policy,
                &[&format!("target.url={url}"), "source={kind: replay, path: one.jsonl}", "load={concurrency: [1, 2]}"],
            )
            .exits(0);
        let chosen: Value = sandbox.json(&format!("{policy}/summary.json"))["cache"]["policy"].take();
        assert_eq!(
            (chosen, ran.stderr.contains("the cache is uncontrolled")),
            (json!(policy), policy == "uncontrolled")
        );
    }
}

#[test]
fn a_run_can_wait_for_its_server_to_be_ready() {
    let asked = AtomicUsize::new(0);
    let server = Server::start(move |request| match &*request.path {
        "/health" => {
            Response::json(if asked.fetch_add(1, SeqCst) < 3 { 503 } else { 200 }, &json!({"error": "Loading model"}))
        }
        "/v1/completions" => complete(request),
        _ => Response::json(200, &json!({"data": [{"id": "m"}]})),
    });
    let sandbox = against(&server.url);
    sandbox.run_spec("out", &[]).refuses(3, &["Loading model", "wait_ready"]);
    sandbox.run_spec("out", &["target.wait_ready=1m"]).exits(0);
}

#[test]
#[cfg(target_os = "linux")]
fn tls_is_verified_against_ssl_cert_file_directly_and_through_a_proxy() {
    let (server, certificate) = Server::openai(complete).behind_tls();
    let mut sandbox = against(&server.url);
    sandbox.write("ours.pem", certificate);
    sandbox.write("other.pem", rcgen::generate_simple_self_signed(["other".into()]).unwrap().cert.pem());
    sandbox.variables.push(("SSL_CERT_FILE", "other.pem".into()));
    sandbox.run_spec("out", &[]).refuses(3, &["SSL_CERT_FILE"]);
    sandbox.variables.push(("SSL_CERT_FILE", "ours.pem".into()));
    sandbox.run_spec("out", &["load={concurrency: 2, requests: 6}"]).exits(0);
    sandbox.variables.extend(["HTTPS_PROXY", "https_proxy"].map(|name| (name, server.tunnel())));
    sandbox.run_spec("tunnelled", &["target.url=https://model.invalid", "source.input_tokens=3000000"]).exits(0);
    assert_eq!(server.posts().len(), 10);
}

#[test]
fn a_proxy_carries_requests_for_other_hosts_and_never_for_loopback() {
    let (proxy, direct) = (Server::openai(complete), Server::openai(complete));
    let mut sandbox = against(&direct.url);
    sandbox.variables.extend([
        ("HTTP_PROXY", proxy.url.clone()),
        ("http_proxy", proxy.url.clone()),
        ("NO_PROXY", String::new()),
        ("no_proxy", String::new()),
    ]);
    sandbox.run_spec("direct", &[]).exits(0);
    assert!(proxy.requests().is_empty());
    sandbox.run_spec("proxied", &["target.url=http://model.invalid/api"]).exits(0);
    assert_eq!(proxy.posts()[3].path, "http://model.invalid/api/v1/completions");
}

/// A server that answers these GETs, and every POST with a completion.
fn answering(gets: &[(&'static str, u16, Value)]) -> Server {
    let gets = gets.to_vec();
    Server::start(move |request| match gets.iter().find(|(path, ..)| *path == request.path) {
        Some((_, status, body)) => Response::json(*status, body),
        None if request.body.is_empty() => missing(),
        None => complete(request),
    })
}

fn listing(owner: &str) -> (&'static str, u16, Value) {
    ("/v1/models", 200, json!({"data": [{"id": "m", "owned_by": owner}]}))
}

#[test]
fn a_rendered_chat_reaches_the_model_with_one_start_token() {
    let frame = json!([{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    let tokenizer = json!({
        "model": {"type": "BPE", "vocab": {"<s>": 0, "a": 1}, "merges": []},
        "added_tokens": [{"id": 0, "content": "<s>", "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}],
        "post_processor": {"type": "TemplateProcessing", "single": frame, "pair": [], "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
    });
    for (owner, prompt, adds) in [("vllm", "<s>aa", json!(false)), ("llamacpp", "aa", Value::Null)] {
        let server = answering(&[listing(owner)]);
        let sandbox = against(&server.url);
        sandbox.write("own/tokenizer.json", tokenizer.to_string());
        sandbox.write("rows.jsonl", r#"{"text_input": "<s>aa", "output_length": 2}"#);
        sandbox.run_spec("out", &["tokenizer=./own", "source={kind: replay, path: rows.jsonl}", "load=null"]).exits(0);
        let body = server.posts().last().unwrap().json();
        assert_eq!((&body["prompt"], &body["add_special_tokens"]), (&json!(prompt), &adds));
    }
}

#[test]
fn tgi_and_ollama_get_only_what_they_honour() {
    let server =
        answering(&[listing("x"), ("/info", 200, json!({"router": "text-generation-router", "max_input_tokens": 12}))]);
    let sandbox = against(&server.url);
    sandbox.run_spec("greedy", &["request.top_p=0.9"]).exits(0);
    assert!(server.posts().iter().all(|post| post.json()["top_p"].is_null()));
    for kind in ["target.kind=openai", "target.kind=tgi"] {
        sandbox.run_spec("long", &[kind, "source.input_tokens=13"]).refuses(2, &["limit of 12"]);
    }
    for dialect in ["target.server=tgi", "target.server=ollama"] {
        sandbox.run_spec("top_k", &[dialect, "request.top_k=5"]).refuses(2, &["top_k"]);
    }
}

#[test]
fn a_wrong_kind_or_model_is_named_and_a_gateways_health_is_its_own() {
    let unhealthy = ("/health", 503, json!({"unhealthy": ["another-model"]}));
    let gateway = answering(&[listing("acme"), unhealthy.clone()]);
    against(&gateway.url).run_spec("out", &[]).exits(0);
    against(&answering(&[listing("vllm"), unhealthy]).url).run_spec("out", &[]).refuses(3, &["/health"]);

    let sandbox = against(&answering(&[listing("llamacpp")]).url);
    assert!(sandbox.run_spec("out", &["target.model=big"]).exits(0).stderr.contains("has `m` and not `big`"));
    assert_eq!(sandbox.json("out/summary.json")["target"]["model"], "m");
    against(&answering(&[listing("vllm")]).url).run_spec("out", &["target.model=big"]).refuses(2, &["`big`, only m"]);
    assert!(
        against(&Server::openai(|_| missing()).url)
            .run_spec("out", &["target.kind=tgi"])
            .stderr
            .contains("`kind: openai`")
    );
}
