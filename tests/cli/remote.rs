use std::{
    net::TcpListener,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde_json::json;

use crate::{
    server::{Ending, Response, Server, complete},
    support::{Sandbox, assert_conforms, sha256},
};

pub fn against(url: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let spec = format!(
        "tokenizer: bytes\ntarget: {{kind: openai, url: '{url}'}}\nsource: {{kind: random, input_tokens: 12, output_tokens: 3}}\nload: {{requests: 4}}\n"
    );
    sandbox.write("spec.yaml", spec);
    sandbox
}

#[test]
fn a_run_writes_a_folder_that_describes_and_repeats_it() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let ran = sandbox.run_spec("a", &["load={concurrency: [1, 3], requests: 6, warmup: 2}"]).exits(0);
    assert!(
        ["TTFT", "TPOT", "ITL", "latency", "output tok/s", "█", "verdict: no gates"]
            .iter()
            .all(|word| ran.stdout.contains(word)),
        "{}",
        ran.stdout
    );
    assert!(ran.stderr.contains("c3: 6 of 6") && !ran.stderr.contains('\u{1b}'), "{}", ran.stderr);

    let (summary, records, population) =
        (sandbox.json("a/summary.json"), sandbox.lines("a/records.jsonl"), sandbox.lines("a/population.jsonl"));
    assert_conforms("summary", &summary);
    assert_conforms("record", &records[0]);
    assert_conforms("population", &population[0]);
    assert_eq!(summary["population"]["sha256"], sha256(sandbox.read("a/population.jsonl")));
    assert_eq!(summary["cases"][1]["requests"], json!({"attempted": 6, "ok": 6, "failed": 0}));
    assert_eq!(summary["cases"][1]["metrics"]["itl_ms"]["count"], 12);
    assert_eq!(records.iter().filter(|record| record["phase"] == "warmup").count(), 4);
    assert!(sandbox.read("a/histograms.hlog").contains("Tag=c3/ttft_ms,"));

    let sorted = |mut prompts: Vec<String>| {
        prompts.sort();
        prompts
    };
    // The server has no reset, so the first six tokens of each prompt are salted.
    let unsalted = |prompt: &serde_json::Value| prompt.as_str().unwrap()[6..].to_owned();
    let sent = server.posts().iter().map(|post| unsalted(&post.json()["prompt"])).collect();
    assert_eq!(sorted(sent), sorted(population.iter().map(|entry| unsalted(&entry["text_input"])).collect()));

    let again = sandbox.run(&["run", "a/spec.yaml", "--json"]).exits(0);
    assert_eq!(again.json()["population"], summary["population"]);
    assert!(again.stderr.contains("results: results/spec-2"), "{}", again.stderr);
    sandbox.run_spec("a", &[]).refuses(2, &["never overwritten"]);
}

#[test]
fn the_request_block_and_the_prompt_kind_decide_the_body_and_the_route() {
    let server = Server::openai(complete);
    let sandbox = against(&format!("{}/api/v1/", server.url));
    let block = "request={temperature: 0.5, top_p: 0.9, top_k: 7, stop: end, extra_body: {ignore_eos: null, stream_options: {x: 1}, n_probs: 2.0}}";
    sandbox.run_spec("out", &["prompt=server_chat", "load.requests=1", "cache=uncontrolled", block]).exits(0);
    let post = &server.posts()[0];
    let expected = json!({
        "model": "m", "messages": sandbox.lines("out/population.jsonl")[0]["messages"], "max_tokens": 3, "temperature": 0.5, "top_p": 0.9,
        "top_k": 7, "stop": ["end"], "stream": true, "stream_options": {"include_usage": true, "x": 1}, "n_probs": 2.0,
    });
    assert_eq!((&*post.path, post.json()), ("/api/v1/chat/completions", expected));
}

#[test]
fn without_streaming_there_is_a_latency_and_no_ttft() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    sandbox.run_spec("out", &["request.stream=false", "load.rate=200"]).exits(0);
    let case = &sandbox.json("out/summary.json")["cases"][0];
    assert_eq!(
        [&case["name"], &case["metrics"]["ttft_ms"], &case["metrics"]["latency_ms"]["count"]],
        [&json!("r200"), &json!(null), &json!(4)]
    );
}

#[test]
fn gates_decide_the_exit_code() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    for (number, (gates, code, verdict)) in [
        ("{metric: output_tokens.mean, at_least: 3, at_most: 3}", 0, "pass"),
        ("{metric: output_tokens.p50, at_most: 2.9}", 1, "fail"),
        ("{metric: cached_ratio, at_most: 1}", 4, "inconclusive"),
        ("{metric: output_tokens.p99, at_most: 9}", 4, "inconclusive"),
        ("{metric: cached_ratio, at_most: 1}, {metric: input_tokens.min, at_least: 13}", 1, "fail"),
    ]
    .into_iter()
    .enumerate()
    {
        sandbox.run_spec(&number.to_string(), &[&format!("gates=[{gates}]")]).exits(code);
        assert_eq!(sandbox.json(&format!("{number}/summary.json"))["verdict"], verdict);
    }
}

#[test]
fn one_failed_request_fails_the_run_unless_a_gate_allows_it() {
    let count = AtomicUsize::new(0);
    let server = Server::openai(move |request| {
        let mut response = complete(request);
        if count.fetch_add(1, SeqCst) % 4 == 1 {
            response.chunks.truncate(2);
            response.ending = Ending::Cut;
        }
        response
    });
    let sandbox = against(&server.url);
    sandbox.run_spec("strict", &[]).exits(1);
    let case = &sandbox.json("strict/summary.json")["cases"][0];
    assert_eq!([&case["requests"]["failed"], &case["metrics"]["ttft_ms"]["count"]], [1, 3]);
    assert_eq!(sandbox.lines("strict/records.jsonl")[1]["error"]["kind"], "transport");
    assert_eq!(server.posts().len(), 4);
    sandbox.run_spec("lenient", &["gates=[{metric: error_rate, at_most: 0.25}]"]).exits(0);
}

#[test]
fn when_all_fail_there_is_a_report_with_nulls_and_without_secrets() {
    let server = Server::openai(|request| {
        let message = format!("\u{1b}[2Jno {} or {}", request.headers["authorization"], request.headers["x-team"]);
        Response::json(403, &json!({"error": {"message": message}}))
    });
    let mut sandbox = against(&server.url);
    sandbox.variables.push(("KEY", "hunter2-key".into()));
    let ran = sandbox.run_spec("out", &["target.api_key_env=KEY", "target.headers.X-Team=hunter2-team"]).exits(1);
    assert_eq!(server.posts()[0].headers["authorization"], "Bearer hunter2-key");
    assert!(sandbox.json("out/summary.json")["cases"][0]["metrics"]["latency_ms"].is_null());
    assert!(
        ran.stdout.contains("4 failed (http_status): HTTP 403") && !ran.stdout.contains('\u{1b}'),
        "{}",
        ran.stdout
    );
    let files = ["summary.json", "records.jsonl", "spec.yaml"].map(|file| sandbox.read(&format!("out/{file}")));
    assert!(!(files.concat() + &ran.stdout + &ran.stderr).contains("hunter2"));
}

#[test]
fn a_server_that_is_down_or_refuses_is_one_message_and_no_folder() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let sandbox = against(&format!("http://{closed}"));
    sandbox.run_spec("out", &[]).refuses(3, &[&closed.to_string(), "cannot be reached"]);
    let locked = Server::start(|_| Response::json(401, &json!({"error": "no key"})));
    sandbox.run_spec("out", &[&format!("target.url={}", locked.url)]).refuses(3, &["no key", "api_key_env"]);
    let plain = Server::openai(complete);
    sandbox.run_spec("out", &[&format!("target.url={}", plain.url), "tokenizer=null"]).refuses(2, &["set `tokenizer`"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_dry_run_sends_nothing_and_gives_the_digest_of_the_real_one() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let plan = sandbox.run(&["run", "spec.yaml", "--dry-run", "--json"]).exits(0).json();
    assert!(server.requests().is_empty() && !sandbox.path("results").exists());
    assert_eq!(plan["population"], sandbox.run(&["run", "spec.yaml", "--json"]).exits(0).json()["population"]);
}

#[cfg(unix)]
#[test]
fn a_signal_ends_the_run_with_its_results() {
    use std::process::{Command, Stdio};

    for signal in ["-INT", "-TERM"] {
        let server = Server::openai(complete);
        let sandbox = against(&server.url);
        let mut child = sandbox
            .command(&["run", "spec.yaml", "--out", "out", "--set", "load.requests=20000"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while server.posts().len() < 3 && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        Command::new("sh").args(["-c", &format!("kill {signal} {}", child.id())]).status().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        let summary = sandbox.json("out/summary.json");
        assert_eq!(
            [&summary["verdict"], &summary["cases"][0]["requests"]["ok"]],
            [&json!("interrupted"), &json!(server.posts().len())]
        );
    }
}

#[test]
fn what_a_variable_put_into_a_url_a_body_or_a_catalog_is_written_nowhere() {
    let server = Server::openai(|request| match request.json()["prompt"].as_str() {
        Some("bad") => Response::whole(400, "text/plain", format!("{} refused {}", request.path, request.body)),
        _ => complete(request),
    });
    let mut sandbox = Sandbox::new();
    let secrets = [
        ("IN_URL", "made-up-path-token"),
        ("IN_BODY", "made-up-body-key"),
        ("PIN", "4711"),
        ("IN_CATALOG", "made-up-signature"),
    ];
    sandbox.variables.extend(secrets.map(|(name, value)| (name, value.to_owned())));
    sandbox
        .write("rows.jsonl", "{\"prompt\": \"good\", \"max_tokens\": 2}\n{\"prompt\": \"bad\", \"max_tokens\": 2}\n");
    sandbox.write(
        "spec.yaml",
        format!(
            "tokenizer: bytes\ntarget: {{kind: openai, url: '{}/${{IN_URL}}/v1'}}\nsource: {{kind: replay, path: rows.jsonl}}\n\
             request: {{extra_body: {{auth: {{key: '${{IN_BODY}}', pin: '${{PIN}}'}}}}}}\n",
            server.url
        ),
    );
    let url = format!("{}/${{IN_CATALOG}}/rows.jsonl?token=made-up-literal", server.url);
    sandbox.write(
        "catalog.yaml",
        format!("datasets: {{d: {{license: own, url: '{url}', sha256: '{}'}}}}", "a".repeat(64)),
    );
    let runs = [
        sandbox.run_spec("out", &[]).exits(1),
        sandbox.run(&["run", "out/spec.yaml", "--out", "again"]).exits(1),
        sandbox.run(&["run", "spec.yaml", "--dry-run"]).exits(0),
        sandbox.run(&["run", "spec.yaml", "--dry-run", "--json"]).exits(0),
        sandbox.run(&["datasets", "show", "d", "--catalog", "catalog.yaml"]).exits(0),
        sandbox.run(&["datasets", "pull", "d", "--catalog", "catalog.yaml"]).exits(3),
    ];
    let posts = server.posts();
    assert!(
        posts.len() == 4
            && posts.iter().all(|post| post.json()["auth"]["pin"] == 4711 && post.path.contains("path-token"))
    );
    assert!(sandbox.read("out/spec.yaml").contains("${PIN}"));
    let files = std::fs::read_dir(sandbox.path("out"))
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    for text in runs.into_iter().map(|ran| ran.stdout + &ran.stderr).chain(files) {
        assert!(!text.contains("made-up"), "{text}");
    }
}
