//! Tests that `inferlab serve` starts with a GGUF model, and loads one through its admin route.

use serde_json::json;

use super::harness::{ServeProcess, sandbox_with_models};

const FIRST_PART: &str = "qwen2-BF16-00001-of-00002.gguf";

fn start_server() -> ServeProcess {
    let sandbox = sandbox_with_models();
    sandbox.copy_fixtures("gguf", "models");
    ServeProcess::start_in(sandbox, "llama-Q4_K_M.gguf", &["--models-dir=models"])
}

#[test]
fn a_loaded_file_answers_chats_with_its_own_template() {
    let server = start_server();
    assert_eq!(server.complete(&json!({"prompt": "a", "max_tokens": 1})).body["model"], "llama-Q4_K_M.gguf");

    assert_eq!(server.load(&json!({"model_path": FIRST_PART, "adapter": "cpu", "threads": 1})).status, 200);
    let chat = json!({"messages": [{"role": "user", "content": "ab"}], "max_tokens": 1});
    // The template gives `[ab]>`, in which `ab` is one token.
    assert_eq!(server.post("/v1/chat/completions", &chat).body["usage"]["prompt_tokens"], 4);
}

#[test]
#[cfg(unix)]
fn a_load_reads_no_part_outside_the_models_folder() {
    let server = start_server();
    let second_part = server.sandbox.path("models/qwen2-BF16-00002-of-00002.gguf");
    let outside = server.sandbox.path("outside.gguf");
    std::fs::rename(&second_part, &outside).unwrap();
    std::os::unix::fs::symlink(outside, second_part).unwrap();
    assert_eq!(server.load_with("model_path", json!(FIRST_PART)), 403);
}
