//! Tests how a run spreads its requests over replicas and over a mix of models.

use std::{
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        Sandbox, assert_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN, INCONCLUSIVE, SUCCESS},
        sandbox_targeting,
    },
};

fn sandbox_with_replicas(urls: &[&str]) -> Sandbox {
    let sandbox = sandbox_targeting("URLS");
    sandbox.write("spec.yaml", sandbox.read("spec.yaml").replace("'URLS'", &json!(urls).to_string()));
    sandbox
}

/// Starts a server of the dialect that `owner` stands for, which answers a cache reset with `reset_reply`.
fn server_of(owner: &'static str, models: &'static [&'static str], reset_reply: Value) -> MockServer {
    MockServer::start(move |request| match &*request.method {
        "POST" if request.path.contains("reset") => Response::json(200, &reset_reply),
        "POST" => completion_response(request),
        _ => {
            let listings: Vec<_> = models.iter().map(|id| json!({"id": id, "owned_by": owner})).collect();
            Response::json(200, &json!({"data": listings}))
        }
    })
}

fn completions(server: &MockServer) -> Vec<Value> {
    server.posts().iter().filter(|post| post.path == "/v1/completions").map(|post| post.json()).collect()
}

#[test]
fn replicas_take_turns_and_each_record_names_its_own() {
    let first = MockServer::openai(completion_response);
    let second = MockServer::openai(completion_response);
    let sandbox = sandbox_with_replicas(&[&first.url, &format!("{}/other/v1", second.url)]);
    sandbox.run_spec("a", &["load={concurrency: 3, requests: 10, warmup: 0}"]).assert_exit_code(SUCCESS);

    for (server, path) in [(&first, "/v1/completions"), (&second, "/other/v1/completions")] {
        assert_eq!(server.posts().len(), 5);
        for post in server.posts() {
            assert_eq!(post.path, path);
            assert_eq!(format!("http://{}", post.headers["host"]), server.url);
        }
        let is_own = |record: &&Value| record["url"].as_str().unwrap().starts_with(&server.url);
        assert_eq!(sandbox.records("a").iter().filter(is_own).count(), 5);
    }
    sandbox.run(&["run", "a/spec.yaml", "--out", "b"]).assert_exit_code(SUCCESS);
    assert_eq!(second.posts().len(), 10);
}

#[test]
fn least_in_flight_sends_nothing_more_to_a_replica_that_is_stuck() {
    const REQUESTS: usize = 8;
    let arrived = Arc::new(AtomicUsize::new(0));
    let start_server = |is_stuck: bool| {
        let arrived = arrived.clone();
        MockServer::openai(move |request| {
            arrived.fetch_add(1, Ordering::SeqCst);
            while is_stuck && arrived.load(Ordering::SeqCst) < REQUESTS {
                thread::sleep(Duration::from_millis(2));
            }
            completion_response(request)
        })
    };
    let stuck = start_server(true);
    let free = start_server(false);
    let load = format!("load={{concurrency: 2, requests: {REQUESTS}, warmup: 0}}");
    let overrides = [&load, "target.routing=least_in_flight", "timeouts.first_token=20s"];
    sandbox_with_replicas(&[&stuck.url, &free.url]).run_spec("a", &overrides).assert_exit_code(SUCCESS);
    assert_eq!(stuck.posts().len(), 1);
    assert_eq!(free.posts().len(), REQUESTS - 1);
}

#[test]
fn an_unreachable_replica_is_named_before_any_request() {
    let server = MockServer::openai(completion_response);
    let closed_url = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let sandbox = sandbox_with_replicas(&[&server.url, &closed_url]);
    sandbox.run_spec("a", &[]).assert_error(CANNOT_RUN, &["replica 2 of 2", &closed_url, "cannot be reached"]);
    assert!(server.posts().is_empty());
    assert!(!sandbox.path("a").exists());
}

#[test]
fn replicas_must_be_distinct_and_alike() {
    let server = server_of("vllm", &["m"], Value::Null);
    let other_model = server_of("vllm", &["n"], Value::Null);
    let other_dialect = server_of("sglang", &["m"], Value::Null);
    for (other_url, cause) in [
        (&other_model.url, "differ in their model"),
        (&other_dialect.url, "differ in their dialect"),
        (&format!("{}/v1/", server.url), "lists this replica twice"),
    ] {
        sandbox_with_replicas(&[&server.url, other_url]).run_spec("a", &[]).assert_error(BAD_INPUT, &[cause]);
    }
    sandbox_with_replicas(&[]).run_spec("a", &[]).assert_error(BAD_INPUT, &["lists no address"]);
    let single = sandbox_targeting(&server.url);
    single.run_spec("a", &["target.routing=least_in_flight"]).assert_error(BAD_INPUT, &["needs no `routing`"]);
    assert!(server.posts().is_empty());
}

#[test]
fn the_cache_is_cleared_only_if_every_replica_confirms_it() {
    let confirming = [(); 2].map(|()| server_of("inferlab", &["m"], json!({"success": true})));
    let sandbox = sandbox_with_replicas(&[&confirming[0].url, &confirming[1].url]);
    sandbox.run_spec("a", &["cache=cold"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("a")["cache"]["cleared"], true);
    for server in &confirming {
        assert_eq!(server.posts()[0].path, "/reset_prefix_cache");
    }

    let silent = server_of("inferlab", &["m"], json!({}));
    let sandbox = sandbox_with_replicas(&[&confirming[0].url, &silent.url]);
    sandbox.run_spec("a", &["cache=cold"]).assert_error(CANNOT_RUN, &[&silent.url, "did not confirm"]);
    sandbox.run_spec("b", &[]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("b")["cache"]["cleared"], false);
}

#[test]
fn all_replicas_get_a_cache_salt_if_one_cannot_reset() {
    let resetting = server_of("vllm", &["m"], json!({"success": true}));
    let other = server_of("vllm", &["m"], json!({}));
    sandbox_with_replicas(&[&resetting.url, &other.url]).run_spec("a", &[]).assert_exit_code(SUCCESS);
    for server in [&resetting, &other] {
        assert!(completions(server).iter().all(|body| body["cache_salt"].is_string()));
        assert!(!completions(server).is_empty());
    }
}

#[test]
fn each_model_on_each_replica_is_primed() {
    let servers = [(); 2].map(|()| server_of("vllm", &["base", "lora-a"], json!({"success": true})));
    let sandbox = sandbox_with_replicas(&[&servers[0].url, &servers[1].url]);
    let overrides = [
        "cache=primed",
        "source.prefix_sharing={shared_prefix_ratio: 0.5}",
        "load.requests=20",
        "target.routing=least_in_flight",
        "target.model=[{name: base}, {name: lora-a}]",
    ];
    sandbox.run_spec("a", &overrides).assert_exit_code(SUCCESS);
    for server in &servers {
        let primers = completions(server).into_iter().filter(|body| body["max_tokens"] == 1);
        let mut primed_models: Vec<String> = primers.map(|body| body["model"].as_str().unwrap().into()).collect();
        primed_models.sort();
        assert_eq!(primed_models, ["base", "lora-a"]);
    }
}

#[test]
fn a_mix_of_models_is_seeded_and_leaves_the_population_alone() {
    const MIX: &str = "target.model=[{name: base, weight: 3}, {name: lora-a}]";
    let server = server_of("vllm", &["base", "lora-a"], json!({"success": true}));
    let sandbox = sandbox_targeting(&server.url);
    let load = "load={concurrency: 1, requests: 60, warmup: 0}";
    sandbox.run_spec("a", &[load, MIX]).assert_exit_code(SUCCESS);
    let models_of = |bodies: Vec<Value>| bodies.iter().map(|body| body["model"].clone()).collect::<Vec<_>>();
    let models = models_of(sandbox.records("a"));
    assert_eq!(models_of(completions(&server)), models);
    let base_count = models.iter().filter(|model| *model == "base").count();
    assert!((36..=54).contains(&base_count), "{base_count}");

    sandbox.run(&["run", "a/spec.yaml", "--out", "b"]).assert_exit_code(SUCCESS);
    assert_eq!(models_of(sandbox.records("b")), models);
    sandbox.run_spec("c", &[load]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("c")["population"], sandbox.summary("a")["population"]);
    assert_contains(&sandbox.read("a/report.md"), "base (75%), lora-a (25%)");
}

#[test]
fn a_mix_is_refused_if_the_server_would_not_answer_with_each_model() {
    for (owner, cause) in [("vllm", "does not list the model `lora-a`"), ("llamacpp", "`lora-a` with `base`")] {
        let server = server_of(owner, &["base"], Value::Null);
        let sandbox = sandbox_targeting(&server.url);
        sandbox.run_spec("a", &["target.model=[{name: base}, {name: lora-a}]"]).assert_error(BAD_INPUT, &[cause]);
        sandbox.run_spec("a", &["target.model=[{name: base}, {name: base}]"]).assert_error(BAD_INPUT, &["twice"]);
    }
}

#[test]
fn a_replica_that_does_not_stream_keeps_a_gate_on_ttft_from_passing() {
    let streaming = [(); 2].map(|()| MockServer::openai(completion_response));
    let whole =
        MockServer::openai(|_| Response::json(200, &json!({"choices": [{"text": "xxx", "finish_reason": "length"}]})));
    let sandbox = sandbox_with_replicas(&[&streaming[0].url, &streaming[1].url, &whole.url]);
    let overrides = ["load.requests=12", "gates=[{metric: ttft_ms.max, at_most: 60000}]"];
    sandbox
        .run_spec("a", &overrides)
        .assert_exit_code(INCONCLUSIVE)
        .assert_stdout_contains("4 of 12 replies were not streamed");
}
