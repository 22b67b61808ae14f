//! Tests what the server rejects.

use std::io::{BufReader, Write};

use serde_json::json;

use super::harness::{JSON_CONTENT_TYPE, ServeProcess, load_request, read_to_end, sandbox_with_models};
use crate::support::exit_code::BAD_INPUT;

#[test]
fn a_public_address_needs_a_key_and_a_named_key_or_folder_must_exist() {
    let serve = |flag| sandbox_with_models().run(&["serve", "--model=models/rwkv.st", "--port=0", flag]);
    serve("--host=0.0.0.0").assert_error(BAD_INPUT, &["--api-key-env"]);
    serve("--api-key-env=NO_SUCH_KEY").assert_error(BAD_INPUT, &["NO_SUCH_KEY is not set"]);
    serve("--models-dir=nowhere").assert_error(BAD_INPUT, &["nowhere"]);
}

#[test]
fn a_key_guards_every_route_but_health() {
    let mut sandbox = sandbox_with_models();
    sandbox.set_env("KEY", "secret-key");
    let server = ServeProcess::start_in(sandbox, "tiny", &["--api-key-env=KEY", "--models-dir=models"]);
    for route in [
        "GET /v1/models",
        "GET /metrics",
        "GET /api/oai/models",
        "GET /api/models/info",
        "POST /reset_prefix_cache",
        "POST /admin/models/unload",
    ] {
        assert_eq!(server.get("/health").status, 200);
        for (header, status) in [
            ("accept: */*", 401),
            ("authorization: Bearer secret-ke", 401),
            ("authorization: secret-key", 401),
            ("authorization: bearer secret-key", 200),
        ] {
            assert_eq!(server.request(route, &[header], "").status, status, "{route} {header}");
        }
    }
    // The last route has unloaded the model.
    assert_eq!(server.get("/health").status, 503);
}

#[test]
fn admin_routes_reject_what_a_web_page_could_send() {
    let server = ServeProcess::start("tiny", &["--models-dir=models"]);
    let body = load_request("rwkv.st").to_string();
    for path in ["/admin/models/load", "/admin/models/unload", "/reset_prefix_cache"] {
        for (headers, status) in [
            (&[JSON_CONTENT_TYPE, "origin: http://page.example"][..], 403),
            (&[JSON_CONTENT_TYPE, "sec-fetch-site: cross-site"], 403),
            (&[JSON_CONTENT_TYPE, "host: rebound.example:8000"], 403),
            (&["content-type: text/plain"], 415),
        ] {
            assert_eq!(server.request(&format!("POST {path}"), headers, &body).status, status, "{path} {headers:?}");
        }
        assert_eq!(server.get(path).status, 405);
    }
    assert!(server.get("/v1/models").body.contains("\"tiny\""));
    let local_headers = [JSON_CONTENT_TYPE, "host: localhost:8000"];
    assert_eq!(server.request("POST /admin/models/load", &local_headers, &body).status, 200);

    let without_models_dir = ServeProcess::start("tiny", &[]);
    assert_eq!(without_models_dir.load(&load_request("rwkv.st")).status, 403);
}

#[test]
#[cfg(unix)]
fn a_load_reads_nothing_outside_the_models_folder() {
    let sandbox = sandbox_with_models().with_tiny_llama();
    let symlink =
        |target: &str, link: &str| std::os::unix::fs::symlink(sandbox.path(target), sandbox.path(link)).unwrap();
    sandbox.write("secret.txt", "secret");
    sandbox.write("models/beside/rwkv.st", std::fs::read(sandbox.path("models/rwkv.st")).unwrap());
    sandbox.write("models/hollow/generation_config.json", "{}");
    symlink("model", "models/away");
    symlink("secret.txt", "models/note.txt");
    symlink("model/config.json", "models/hollow/config.json");
    symlink("secret.txt", "models/beside/chat_template.jinja");
    symlink("models/rwkv.st", "models/alias.st");
    let outside_model = sandbox.path("model");
    let server = ServeProcess::start_in(sandbox, "tiny", &["--models-dir=models"]);

    for (key, value, status) in [
        ("model_path", json!("../model"), 403),
        ("model_path", json!("../absent"), 403),
        ("model_path", json!(outside_model), 403),
        ("model_path", json!("away"), 403),
        ("model_path", json!("away/absent"), 403),
        ("model_path", json!("hollow"), 403),
        ("model_path", json!("beside/rwkv.st"), 403),
        ("state", json!([{"path": "note.txt"}]), 403),
        ("lora", json!([{"path": "../secret.txt"}]), 403),
        ("tokenizer_path", json!("note.txt"), 403),
        ("expected_sha256", json!({"note.txt": "a".repeat(64)}), 403),
        ("<<", json!({"state": [{"path": "note.txt"}]}), 403),
        ("model_path", json!(".\u{10fffd}./model"), 403),
        ("tokenizer_path", json!(null), 200),
        ("model_path", json!("org/name"), 400),
        ("model_path", json!("${HOME}"), 400),
        ("model_path", json!("random:7b"), 400),
        ("model_path", json!("alias.st"), 200),
        ("model_path", json!("models/rwkv.st"), 200),
    ] {
        assert_eq!(server.load_with(key, value.clone()), status, "{key}: {value}");
    }
}

#[test]
fn each_limit_has_its_status() {
    let server = ServeProcess::start("rwkv.st", &["--max-batch=1", "--max-queue=1", "--max-context=1000000"]);
    let status_for =
        |prompt_bytes: usize| server.complete(&json!({"prompt": "a".repeat(prompt_bytes), "max_tokens": 1})).status;
    assert_eq!(status_for(5 << 20), 413);
    assert_eq!(status_for(1_000_000), 400);
    assert_eq!(status_for(0), 400);
    assert_eq!(status_for(1), 200);
    for body in ["[]", "{", "{\"prompt\": [-1]}"] {
        assert_eq!(server.request("POST /v1/completions", &[], body).status, 400, "{body}");
    }

    let running = server.start_stream(900_000);
    let waiting = server.open_stream(900_000);
    server.wait_for_metrics(&[("requests_running", 1), ("requests_waiting", 1)]);
    assert_eq!(status_for(1), 429);
    drop(running);
    drop(waiting);
    server.wait_until_idle();
    assert_eq!(status_for(1), 200);
}

#[test]
fn every_route_rejects_foreign_origins_and_hosts_unless_they_are_allowed() {
    let server = ServeProcess::start("tiny", &["--allow-origin=http://app.example:3000/", "--allow-host=llm.example"]);
    let allowed_origin = "origin: http://app.example:3000";
    let body = r#"{"prompt": "a", "max_tokens": 1}"#;
    for route in ["POST /v1/completions", "GET /v1/models", "GET /health", "GET /metrics", "GET /api/models/info"] {
        for (header, status) in [
            ("origin: http://page.example", 403),
            ("origin: http://app.example:3001", 403),
            ("origin: null", 403),
            ("sec-fetch-site: cross-site", 403),
            ("host: rebound.example:8000", 403),
            (allowed_origin, 200),
            ("sec-fetch-site: none", 200),
            ("host: LLM.example:8000", 200),
            ("host: [::1]:8000", 200),
        ] {
            assert_eq!(server.request(route, &[header], body).status, status, "{route} {header}");
        }
    }
    let preflight = read_to_end(server.send("OPTIONS /v1/completions", &[allowed_origin], ""));
    assert!(preflight.contains(" 204 "), "{preflight}");
    assert!(preflight.contains("allow-origin: http://app.example:3000"), "{preflight}");
    assert_eq!(server.request("POST /reset_prefix_cache", &[allowed_origin], "").status, 403);

    let serve = |flag| sandbox_with_models().run(&["serve", "--model=models/rwkv.st", flag]);
    serve("--allow-origin=app.example").assert_error(BAD_INPUT, &["not an origin"]);
    serve("--allow-host=a.example:80").assert_error(BAD_INPUT, &["not a host"]);
}

#[test]
fn a_client_that_stalls_in_its_headers_is_dropped() {
    let server = ServeProcess::start("tiny", &["--idle-timeout=200ms"]);
    let mut stream = server.connect();
    stream.write_all(b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n").unwrap();
    assert!(!read_to_end(BufReader::new(stream)).contains(" 200 "));
}

#[test]
fn a_load_accepts_ai00s_spelling_of_an_adapter_and_rejects_an_unknown_quant_type() {
    let server = ServeProcess::start("tiny", &["--models-dir=models"]);
    assert_eq!(server.load_with("adapter", json!({"Auto": {}})), 200);
    assert_eq!(server.load_with("quant_type", json!("SF4")), 400);
}
