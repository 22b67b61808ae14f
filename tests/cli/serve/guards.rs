//! What the server refuses.

use std::{
    io::{BufReader, Write},
    net::TcpStream,
    time::Duration,
};

use serde_json::json;

use super::{Serving, reload, rest, sandbox};

const JSON: &str = "content-type: application/json";

#[test]
fn another_address_needs_a_key_and_a_named_key_must_be_there() {
    let serve = |flag| sandbox().run(&["serve", "--model=models/rwkv.st", "--port=0", flag]);
    serve("--host=0.0.0.0").refuses(2, &["--api-key-env"]);
    serve("--api-key-env=NO_SUCH_KEY").refuses(2, &["NO_SUCH_KEY is not set"]);
    serve("--models-dir=nowhere").refuses(2, &["nowhere"]);
}

#[test]
fn a_key_guards_every_route_but_health() {
    let mut sandbox = sandbox();
    sandbox.variables.push(("KEY", "secret-key".into()));
    let server = Serving::start(sandbox, "tiny", &["--api-key-env=KEY", "--models-dir=models"]);
    let routes = [
        "GET /v1/models",
        "GET /metrics",
        "GET /api/oai/models",
        "GET /api/models/info",
        "POST /reset_prefix_cache",
        "POST /admin/models/unload",
    ];
    for route in routes {
        let headers = [
            "accept: */*",
            "authorization: Bearer secret-ke",
            "authorization: secret-key",
            "authorization: bearer secret-key",
        ];
        assert_eq!(server.ask("GET /health", &[], "").0, 200);
        assert_eq!(headers.map(|header| server.ask(route, &[header], "").0), [401, 401, 401, 200], "{route}");
    }
    assert_eq!(server.ask("GET /health", &[], "").0, 503);
}

#[test]
fn admin_routes_refuse_what_a_web_page_could_send() {
    let (server, body) = (Serving::start(sandbox(), "tiny", &["--models-dir=models"]), reload("rwkv.st").to_string());
    for path in ["/admin/models/load", "/admin/models/unload", "/reset_prefix_cache"] {
        for (headers, status) in [
            (&[JSON, "origin: http://page.example"][..], 403),
            (&[JSON, "sec-fetch-site: cross-site"], 403),
            (&[JSON, "host: rebound.example:8000"], 403),
            (&["content-type: text/plain"], 415),
        ] {
            assert_eq!(server.ask(&format!("POST {path}"), headers, &body).0, status, "{path} {headers:?}");
        }
        assert_eq!(server.ask(&format!("GET {path}"), &[], "").0, 405);
    }
    assert!(server.ask("GET /v1/models", &[], "").1.contains("\"tiny\""));
    assert_eq!(server.ask("POST /admin/models/load", &[JSON, "host: localhost:8000"], &body).0, 200);
    assert_eq!(Serving::start(sandbox(), "tiny", &[]).post("/admin/models/load", &reload("rwkv.st")).0, 403);
}

#[test]
#[cfg(unix)]
fn a_load_reads_nothing_outside_the_models_folder() {
    let sandbox = sandbox().with_model();
    let link = |to: &str, from: &str| std::os::unix::fs::symlink(sandbox.path(to), sandbox.path(from)).unwrap();
    sandbox.write("secret.txt", "secret");
    sandbox.write("models/beside/rwkv.st", std::fs::read(sandbox.path("models/rwkv.st")).unwrap());
    sandbox.write("models/hollow/generation_config.json", "{}");
    link("model", "models/away");
    link("secret.txt", "models/note.txt");
    link("model/config.json", "models/hollow/config.json");
    link("secret.txt", "models/beside/chat_template.jinja");
    link("models/rwkv.st", "models/alias.st");
    let (absolute, server) = (sandbox.path("model"), Serving::start(sandbox, "tiny", &["--models-dir=models"]));
    let with = |key: &str, value| {
        let mut request = reload("rwkv.st");
        request[key] = value;
        server.post("/admin/models/load", &request).0
    };
    for path in ["../model", "../absent", absolute.to_str().unwrap(), "away", "away/absent", "hollow", "beside/rwkv.st"]
    {
        assert_eq!(with("model_path", json!(path)), 403, "{path}");
    }
    assert_eq!(
        [with("state", json!([{"path": "note.txt"}])), with("lora", json!([{"path": "../secret.txt"}]))],
        [403; 2]
    );
    assert_eq!(
        [with("tokenizer_path", json!("note.txt")), with("expected_sha256", json!({"note.txt": "a".repeat(64)}))],
        [403; 2]
    );
    assert_eq!(
        [with("<<", json!({"state": [{"path": "note.txt"}]})), with("model_path", json!(".\u{10fffd}./model"))],
        [403; 2]
    );
    assert_eq!(with("tokenizer_path", json!(null)), 200);
    assert_eq!(["org/name", "${HOME}", "random:7b"].map(|path| with("model_path", json!(path))), [400; 3]);
    assert_eq!(["alias.st", "models/rwkv.st"].map(|path| with("model_path", json!(path))), [200; 2]);
}

#[test]
fn each_limit_has_its_status() {
    let server = Serving::start(sandbox(), "rwkv.st", &["--max-batch=1", "--max-queue=1", "--max-context=1000000"]);
    let status =
        |prompt: usize| server.post("/v1/completions", &json!({"prompt": "a".repeat(prompt), "max_tokens": 1})).0;
    assert_eq!([status(5 << 20), status(1_000_000), status(0), status(1)], [413, 400, 400, 200]);
    assert_eq!(["[]", "{", "{\"prompt\": [-1]}"].map(|body| server.ask("POST /v1/completions", &[], body).0), [400; 3]);
    let both = [server.running(900_000), server.stream(900_000)];
    server.reaches(&[("requests_running", 1), ("requests_waiting", 1)]);
    assert_eq!(status(1), 429);
    drop(both);
    server.holds_nothing();
    assert_eq!(status(1), 200);
}

#[test]
fn every_route_refuses_foreign_origins_and_hosts_unless_they_are_allowed() {
    let flags = ["--allow-origin=http://app.example:3000/", "--allow-host=llm.example"];
    let server = Serving::start(sandbox(), "tiny", &flags);
    for route in ["POST /v1/completions", "GET /v1/models", "GET /health", "GET /metrics", "GET /api/models/info"] {
        for (header, status) in [
            ("origin: http://page.example", 403),
            ("origin: http://app.example:3001", 403),
            ("origin: null", 403),
            ("sec-fetch-site: cross-site", 403),
            ("host: rebound.example:8000", 403),
            ("origin: http://app.example:3000", 200),
            ("sec-fetch-site: none", 200),
            ("host: LLM.example:8000", 200),
            ("host: [::1]:8000", 200),
        ] {
            assert_eq!(
                server.ask(route, &[header], r#"{"prompt": "a", "max_tokens": 1}"#).0,
                status,
                "{route} {header}"
            );
        }
    }
    let preflight = rest(server.open("OPTIONS /v1/completions", &["origin: http://app.example:3000"], ""));
    assert!(preflight.contains(" 204 ") && preflight.contains("allow-origin: http://app.example:3000"), "{preflight}");
    assert_eq!(server.ask("POST /reset_prefix_cache", &["origin: http://app.example:3000"], "").0, 403);
    sandbox().run(&["serve", "--model=models/rwkv.st", "--allow-origin=app.example"]).refuses(2, &["not an origin"]);
    sandbox().run(&["serve", "--model=models/rwkv.st", "--allow-host=a.example:80"]).refuses(2, &["not a host"]);
}

#[test]
fn a_client_that_stalls_in_its_head_is_dropped() {
    let server = Serving::start(sandbox(), "tiny", &["--idle-timeout=200ms"]);
    let mut stream = TcpStream::connect(&server.http).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n").unwrap();
    assert!(!rest(BufReader::new(stream)).contains(" 200 "));
}

#[test]
fn a_prompt_can_be_scored_without_output_and_a_seed_of_minus_one_draws_anew() {
    let server = Serving::start(sandbox(), "tiny", &["--models-dir=models"]);
    let (_, scored) =
        server.post("/v1/completions", &json!({"prompt": "abc", "max_tokens": 0, "echo": true, "logprobs": 1}));
    assert_eq!(scored["choices"][0]["text"], "abc");
    assert_eq!(scored["choices"][0]["logprobs"]["tokens"], json!(["a", "b", "c"]));
    assert_eq!(scored["usage"]["completion_tokens"], 0);
    assert_eq!(server.post("/v1/completions", &json!({"prompt": "abc", "max_tokens": 0})).0, 400);

    let body = json!({"prompt": "a", "max_tokens": 40, "temperature": 2, "seed": -1, "ignore_eos": true});
    let draw = || server.post("/v1/completions", &body).1["choices"][0]["text"].clone();
    assert_ne!(draw(), draw());

    let (status, refusal) = server.post("/v1/completions", &json!({"prompt": "a ".repeat(1 << 20)}));
    assert!(status == 400 && refusal.to_string().contains("tokens alone"), "{refusal}");
}

#[test]
fn a_load_takes_ai00s_spelling_of_an_adapter_and_refuses_a_format_that_it_lacks() {
    let server = Serving::start(sandbox(), "tiny", &["--models-dir=models"]);
    let status_with = |key: &str, value| {
        let mut request = reload("rwkv.st");
        request[key] = value;
        server.post("/admin/models/load", &request).0
    };
    assert_eq!(status_with("adapter", json!({"Auto": {}})), 200);
    assert_eq!(status_with("quant_type", json!("SF4")), 400);
}
