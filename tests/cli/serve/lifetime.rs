//! Reloads, clients that go away, and the end of the server.

use serde_json::json;

use super::{Serving, reload, rest, sandbox};

#[test]
fn requests_in_flight_finish_on_the_old_model_and_a_failed_load_changes_nothing() {
    let server = Serving::start(sandbox(), "rwkv.st", &["--models-dir=models"]);
    let model = || server.post("/v1/completions", &json!({"prompt": "a"})).1["model"].clone();
    server.sandbox.write("models/cut.st", &std::fs::read(server.sandbox.path("models/rwkv.st")).unwrap()[..9000]);
    for (request, words) in [(reload("cut.st"), "truncated"), (json!({"model_path": "tiny", "quant": -1}), "quant")] {
        let (status, reply) = server.post("/admin/models/load", &request);
        assert!(status == 400 && reply["error"]["message"].as_str().unwrap().contains(words), "{reply}");
    }
    assert_eq!(model(), "rwkv.st");

    // Unread, the stream stays in flight.
    let old = server.running(20_000);
    let (status, loaded) = server.post("/admin/models/load", &reload("tiny"));
    assert_eq!((status, &loaded["model"]["architecture"], model()), (200, &json!("llama"), json!("tiny")));
    server.reaches(&[("models_resident", 2)]);
    let old = rest(old);
    assert!(old.ends_with("data: [DONE]\n\n") && old.matches("\"rwkv.st\"").count() == 19_999);
    server.holds_nothing();

    assert_eq!(server.post("/admin/models/unload", &json!({})).0, 200);
    assert_eq!(
        [server.post("/v1/completions", &json!({"prompt": "a"})).0, server.ask("GET /api/models/info", &[], "").0],
        [503; 2]
    );
    let ai00 = json!({
        "model_path": "rwkv.st", "lora": [], "state": [], "quant": 0, "quant_type": "None", "precision": "Fp16", "token_chunk_size": 128,
        "max_batch": 8, "tokenizer_path": "", "bnf": {"enable_bytes_cache": true, "start_nonterminal": "start"}, "adapter": "Auto",
    });
    assert_eq!((server.post("/admin/models/load", &ai00).0, model()), (200, json!("rwkv.st")));
    assert!(server.ask("GET /api/adapters", &[], "").1.contains("(cpu)"));
}

#[test]
fn a_client_that_stops_reading_loses_its_slot() {
    let server = Serving::start(sandbox(), "rwkv.st", &["--max-batch=1", "--idle-timeout=200ms"]);
    let stalled = server.running(10_000_000);
    assert_eq!(server.post("/v1/completions", &json!({"prompt": "a"})).0, 200);
    assert!(!rest(stalled).contains("[DONE]"));
    server.holds_nothing();
}

#[test]
fn dropped_streams_and_reloads_leak_no_slot_or_page() {
    let server = Serving::start(sandbox(), "tiny", &["--models-dir=models"]);
    let client = |own: usize| {
        for number in (own..2000).step_by(10) {
            if number % 250 == 100 {
                assert_eq!(server.post("/admin/models/load", &reload(["tiny", "rwkv.st"][number / 250 % 2])).0, 200);
            }
            match number % 3 {
                0 => drop(server.running(500)),
                _ => assert_eq!(
                    server
                        .post("/v1/completions", &json!({"prompt": format!("{:x>40}", number % 50), "max_tokens": 2}))
                        .0,
                    200
                ),
            }
        }
    };
    std::thread::scope(|scope| (0..10).for_each(|own| _ = scope.spawn(move || client(own))));
    server.holds_nothing();
    assert_eq!(server.ask("POST /reset_prefix_cache", &[], "").0, 200);
    server.reaches(&[("pages_cached", 0), ("requests_total{outcome=\"failed\"}", 0)]);
}

#[test]
#[cfg(unix)]
fn sigterm_lets_the_requests_in_flight_finish() {
    let mut server = Serving::start(sandbox(), "rwkv.st", &[]);
    let stream = server.running(10_000);
    assert!(std::process::Command::new("kill").arg(server.process.id().to_string()).status().unwrap().success());
    assert!(rest(stream).ends_with("data: [DONE]\n\n"));
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
}
