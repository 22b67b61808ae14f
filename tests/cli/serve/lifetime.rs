//! Tests reloads, clients that go away, and the server's shutdown.

use serde_json::json;

use super::harness::{ServeProcess, load_request, read_to_end};
use crate::support::exit_code::SUCCESS;

const END_OF_STREAM: &str = "data: [DONE]\n\n";

#[test]
fn requests_in_flight_finish_on_the_old_model_and_a_failed_load_changes_nothing() {
    let server = ServeProcess::start("rwkv.st", &["--models-dir=models"]);
    let served_model = || server.complete(&json!({"prompt": "a"})).body["model"].clone();
    let weights = std::fs::read(server.sandbox.path("models/rwkv.st")).unwrap();
    server.sandbox.write("models/cut.st", &weights[..9000]);
    for (request, expected) in
        [(load_request("cut.st"), "truncated"), (json!({"model_path": "tiny", "quant": -1}), "quant")]
    {
        let reply = server.load(&request);
        assert_eq!(reply.status, 400, "{}", reply.body);
        assert!(reply.body["error"]["message"].as_str().unwrap().contains(expected), "{}", reply.body);
    }
    assert_eq!(served_model(), "rwkv.st");

    // The stream stays in flight for as long as it is not read.
    let old_stream = server.start_stream(20_000);
    let loaded = server.load(&load_request("tiny"));
    assert_eq!(loaded.status, 200);
    assert_eq!(loaded.body["model"]["architecture"], "llama");
    assert_eq!(served_model(), "tiny");
    server.wait_for_metrics(&[("models_resident", 2)]);
    let old_events = read_to_end(old_stream);
    assert!(old_events.ends_with(END_OF_STREAM));
    assert_eq!(old_events.matches("\"rwkv.st\"").count(), 19_999);
    server.wait_until_idle();

    assert_eq!(server.post("/admin/models/unload", &json!({})).status, 200);
    assert_eq!(server.complete(&json!({"prompt": "a"})).status, 503);
    assert_eq!(server.get("/api/models/info").status, 503);

    let ai00_request = json!({
        "model_path": "rwkv.st",
        "lora": [],
        "state": [],
        "quant": 0,
        "quant_type": "None",
        "precision": "Fp16",
        "token_chunk_size": 128,
        "max_batch": 8,
        "tokenizer_path": "",
        "bnf": {"enable_bytes_cache": true, "start_nonterminal": "start"},
        "adapter": "Auto",
    });
    assert_eq!(server.load(&ai00_request).status, 200);
    assert_eq!(served_model(), "rwkv.st");
    assert!(server.get("/api/adapters").body.contains("(cpu)"));
}

#[test]
fn a_client_that_stops_reading_loses_its_place_in_the_batch() {
    let server = ServeProcess::start("rwkv.st", &["--max-batch=1", "--idle-timeout=200ms"]);
    let stalled = server.start_stream(10_000_000);
    assert_eq!(server.complete(&json!({"prompt": "a"})).status, 200);
    assert!(!read_to_end(stalled).contains("[DONE]"));
    server.wait_until_idle();
}

#[test]
fn dropped_streams_and_reloads_leak_no_slot_or_page() {
    const CLIENTS: usize = 10;
    const REQUESTS: usize = 2000;
    const REQUESTS_PER_RELOAD: usize = 250;
    let server = ServeProcess::start("tiny", &["--models-dir=models"]);
    let run_client = |client: usize| {
        for number in (client..REQUESTS).step_by(CLIENTS) {
            if number % REQUESTS_PER_RELOAD == 100 {
                let model = ["tiny", "rwkv.st"][number / REQUESTS_PER_RELOAD % 2];
                assert_eq!(server.load(&load_request(model)).status, 200);
            }
            if number % 3 == 0 {
                drop(server.start_stream(500));
            } else {
                let prompt = format!("{:x>40}", number % 50);
                assert_eq!(server.complete(&json!({"prompt": prompt, "max_tokens": 2})).status, 200);
            }
        }
    };
    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || run_client(client));
        }
    });
    server.wait_until_idle();
    assert_eq!(server.request("POST /reset_prefix_cache", &[], "").status, 200);
    server.wait_for_metrics(&[("pages_cached", 0), ("requests_total{outcome=\"failed\"}", 0)]);
}

#[test]
#[cfg(unix)]
fn sigterm_lets_the_requests_in_flight_finish() {
    let mut server = ServeProcess::start("rwkv.st", &[]);
    let stream = server.start_stream(10_000);
    let kill_status = std::process::Command::new("kill").arg(server.process.id().to_string()).status().unwrap();
    assert!(kill_status.success());
    assert!(read_to_end(stream).ends_with(END_OF_STREAM));
    assert_eq!(server.process.wait().unwrap().code(), Some(SUCCESS));
}
