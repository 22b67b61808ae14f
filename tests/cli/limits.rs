//! Tests that input past each limit of `docs/limits.md` is refused, under a 4 GB cap on memory.
#![cfg(unix)]

use std::io::{Cursor, Write};

use serde_json::json;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        CommandOutput, Sandbox, assert_contains,
        exit_code::{BAD_INPUT, FAILED, SUCCESS},
        safetensors_header, sandbox_targeting,
    },
};

/// The length of the sparse files, which is far more than the cap on memory.
const HUGE_FILE_BYTES: u64 = 64 << 30;

fn sandbox_with_server() -> Sandbox {
    sandbox_targeting(&MockServer::openai(completion_response).url)
}

/// Runs `inferlab <arguments>` under the cap on memory.
fn run_capped(sandbox: &Sandbox, arguments: &[&str]) -> CommandOutput {
    // The cap is on address space. Every thread and every malloc arena reserves some, so there are few of each.
    let setup = "ulimit -v 4000000; export RAYON_NUM_THREADS=2 MALLOC_ARENA_MAX=2";
    sandbox.run_after_shell_setup(setup, arguments)
}

/// Makes a dry run of the spec with one override.
fn dry_run(sandbox: &Sandbox, assignment: &str) -> CommandOutput {
    run_capped(sandbox, &["run", "spec.yaml", "--dry-run", "--set", assignment])
}

/// Validates `more.yaml`, which is the spec with `extra_yaml` appended.
fn validate_with(sandbox: &Sandbox, extra_yaml: &str) -> CommandOutput {
    sandbox.write("more.yaml", sandbox.read("spec.yaml") + extra_yaml);
    run_capped(sandbox, &["validate", "more.yaml"])
}

/// Runs `generate` on the CPU. `model_flags` say which model to load.
fn generate(sandbox: &Sandbox, model_flags: &[&str]) -> CommandOutput {
    let mut arguments = vec!["generate", "--tokenizer-path", "bytes", "--adapter", "cpu", "--prompt", "a"];
    arguments.extend(model_flags);
    run_capped(sandbox, &arguments)
}

/// Returns a YAML list in which each level has nine aliases of the level before it (the "billion laughs" attack).
fn billion_laughs(levels: usize) -> String {
    let mut anchors = vec!["&a0 x".to_owned()];
    for level in 1..=levels {
        let aliases = format!("*a{},", level - 1).repeat(9);
        anchors.push(format!("&a{level} [{aliases}]"));
    }
    format!("[{}]", anchors.join(", "))
}

/// Returns the pickle of a PyTorch state dict in which `name_count` names share one transposed tensor of 255 by 255.
fn pickle_with_shared_tensor(name_count: usize) -> Vec<u8> {
    // This builds the tensor on storage "0" and stores it in the memo as item 0.
    let mut pickle = b"ctorch._utils\n_rebuild_tensor_v2\n".to_vec();
    pickle.extend(b"((Nctorch\nFloatStorage\n\x8c\x010tQK\0K\xffK\xff\x86K\x01K\xff\x86tRq\0");
    // This opens the dict. Each entry is a name of six digits and a reference to the memo's item 0.
    pickle.extend(b"}(");
    for index in 0..name_count {
        pickle.extend(b"\x8c\x06");
        pickle.extend(format!("{index:06}").bytes());
        pickle.extend(b"h\0");
    }
    pickle.extend(b"u.");
    pickle
}

/// Returns a PyTorch checkpoint with this pickle and one storage of 255 by 255 floats.
fn pytorch_checkpoint(pickle: Vec<u8>) -> Vec<u8> {
    let storage = vec![0; size_of::<f32>() * 255 * 255];
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in [("a/data.pkl", pickle), ("a/data/0", storage)] {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        zip.write_all(&contents).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_file_that_is_too_large_or_endless_is_refused_by_name() {
    let sandbox = sandbox_with_server().with_tiny_llama();
    sandbox.write_sparse("huge", "a: ", HUGE_FILE_BYTES);
    for path in ["./huge", "/dev/zero"] {
        let name = path.trim_start_matches('.');
        run_capped(&sandbox, &["validate", path]).assert_error(BAD_INPUT, &[name, "1.0 MiB"]);
        run_capped(&sandbox, &["datasets", "--catalog", path]).assert_error(BAD_INPUT, &[name, "1.0 MiB"]);
        generate(&sandbox, &["--config", path]).assert_error(BAD_INPUT, &[name, "1.0 MiB"]);
        dry_run(&sandbox, &format!("request.grammar={path}")).assert_error(BAD_INPUT, &[name, "256.0 KiB"]);
        dry_run(&sandbox, &format!("tokenizer={path}")).assert_error(BAD_INPUT, &[name, "128.0 MiB"]);
    }
    dry_run(&sandbox, "source.corpus.path=huge").assert_error(BAD_INPUT, &["huge", "256.0 MiB"]);

    // The loader reads these files in the reverse of this order, so the error always names the latest one.
    for name in ["generation_config.json", "chat_template.jinja", "config.json", "model.safetensors.index.json"] {
        let path = format!("model/{name}");
        sandbox.write_sparse(&path, "{", HUGE_FILE_BYTES);
        generate(&sandbox, &["--model-path", "model"]).assert_error(BAD_INPUT, &[&path, "16.0 MiB"]);
    }
}

#[test]
fn deep_nesting_is_refused_however_it_is_written() {
    let sandbox = sandbox_with_server();
    for opening in ["[", "{a: ", "[\"]\",", "- ", "!a ["] {
        let nested = format!("name:\n {}", opening.repeat(150_000));
        validate_with(&sandbox, &nested).assert_error(BAD_INPUT, &["more.yaml:6", "64 levels"]);
    }
    validate_with(&sandbox, "name: &a [*a]").assert_error(BAD_INPUT, &["64 levels"]);

    let nested_second_document = format!("---\n{}", "[".repeat(900_000));
    validate_with(&sandbox, &nested_second_document).assert_error(BAD_INPUT, &["more than one document"]);
    let nested_value = format!("name={}", "[".repeat(50_000));
    dry_run(&sandbox, &nested_value).assert_error(BAD_INPUT, &["--set name", "64 levels"]);
    let nested_key = format!("request.extra_body{}=1", ".a".repeat(50_000));
    dry_run(&sandbox, &nested_key).assert_error(BAD_INPUT, &["--set request", "64 levels"]);
}

#[test]
fn aliases_and_variables_count_at_their_expanded_size() {
    const TOO_MANY_NODES: &[&str] = &["20000 keys and values"];
    let sandbox = sandbox_with_server();
    let validate_body = |entries: &str| validate_with(&sandbox, &format!("request: {{extra_body: {{{entries}}}}}"));
    let validate_aliases = |value: &str, count| validate_body(&format!("a: &a {value}, b: [{}]", "*a,".repeat(count)));

    validate_aliases("[1, 2]", 1000).assert_exit_code(SUCCESS);
    validate_body(&format!("a: {}", billion_laughs(12))).assert_error(BAD_INPUT, TOO_MANY_NODES);
    validate_body(&format!("a: [{}]", "1,".repeat(20_000))).assert_error(BAD_INPUT, TOO_MANY_NODES);
    validate_aliases(&format!("[{}]", "1,".repeat(9000)), 9000).assert_error(BAD_INPUT, TOO_MANY_NODES);
    validate_aliases(&"x".repeat(500_000), 19_000).assert_error(BAD_INPUT, &["4.0 MiB of text"]);
    validate_aliases(&format!("0.{}", "1".repeat(500_000)), 19_000).assert_error(BAD_INPUT, &["4096 digits"]);
    for levels in [3, 12] {
        let variable_with_default = format!("'${{UNSET_HERE:-{}}}'", billion_laughs(levels));
        validate_aliases(&variable_with_default, 1000).assert_error(BAD_INPUT, TOO_MANY_NODES);
    }
    validate_with(&sandbox, &"%TAG !a! b\n".repeat(17)).assert_error(BAD_INPUT, &["16 %TAG"]);
    validate_with(&sandbox, &format!("# {}", "${".repeat(400_000))).assert_exit_code(SUCCESS);
}

#[test]
fn only_the_first_of_very_many_errors_are_shown() {
    let sandbox = sandbox_with_server();
    let very_long_key = format!("? {}\n: 1", "x".repeat(500_000));
    validate_with(&sandbox, &very_long_key).assert_error(BAD_INPUT, &["unknown key"]);

    let unknown_keys: String = (0..5000).map(|index| format!("k{index}: 1\n")).collect();
    let unknown_metrics = format!("gates:\n{}", "- {metric: nope, at_most: 1}\n".repeat(100));
    for extra_yaml in [unknown_keys, unknown_metrics] {
        let stderr = validate_with(&sandbox, &extra_yaml).assert_exit_code(BAD_INPUT).stderr;
        assert_eq!(stderr.matches("error: ").count(), 50, "{stderr}");
        assert_contains(&stderr, "only 50 errors");
    }
}

#[test]
fn too_many_cases_entries_or_tokens_are_refused_before_any_is_generated() {
    let sandbox = sandbox_with_server();
    let load = json!({"concurrency": (1..=11).collect::<Vec<u32>>(), "repeats": 10_000});
    dry_run(&sandbox, &format!("load={load}")).assert_error(BAD_INPUT, &["11 cases", "100000"]);
    dry_run(&sandbox, "load.requests=100000000").assert_error(BAD_INPUT, &["more than a population holds"]);
    dry_run(&sandbox, "source.input_tokens=16777217").assert_error(BAD_INPUT, &["at most 16777216"]);

    sandbox.write("trace.jsonl", "{\"input_length\": 16777216, \"output_length\": 1}\n".repeat(100));
    let source = "source={kind: replay, path: trace.jsonl}";
    run_capped(&sandbox, &["run", "spec.yaml", "--set", source, "--set", "load.requests=100"])
        .assert_error(BAD_INPUT, &["more than a population holds"]);
}

#[test]
fn a_row_past_a_limit_is_refused_without_reading_the_rest_of_its_file() {
    let sandbox = sandbox_with_server();
    let csv_header = "TIMESTAMP,ContextTokens,GeneratedTokens\n";
    let deep_row = format!("{{\"a\": {}", "[".repeat(100));
    let wide_row = format!("{{\"a\": [{}", "0,".repeat(1_000_000));
    for (source_kind, file_prefix, message) in [
        ("replay", "\n{\"text_input\": \"", "rows:2: the row that starts here does not end within 128"),
        ("dataset", "[{\"text_input\": \"", "rows:1: the row that starts here does not end within 128"),
        ("replay", "# ", "no row in the 128 MiB"),
        ("replay", &deep_row, "100 levels"),
        ("replay", &wide_row, "1000000 values"),
        ("dataset", "", "format of this file is not known"),
        ("replay", csv_header, "rows:2: this line is longer than 1 MiB"),
    ] {
        sandbox.write_sparse("rows", file_prefix, HUGE_FILE_BYTES);
        dry_run(&sandbox, &format!("source={{kind: {source_kind}, path: rows}}")).assert_error(BAD_INPUT, &[message]);
    }
}

#[test]
fn an_oversized_server_sent_event_fails_its_request() {
    const EVENT_BYTES: usize = 17 << 20;
    let server = MockServer::openai(|_| {
        Response::with_body(200, "text/event-stream", format!("data: {}", "x".repeat(EVENT_BYTES)))
    });
    let sandbox = sandbox_targeting(&server.url);
    run_capped(&sandbox, &["run", "spec.yaml", "--out", "out", "--set", "load.requests=1"]).assert_exit_code(FAILED);
    assert_contains(&sandbox.read("out/records.jsonl"), "larger than 16 MiB");
}

#[test]
fn oversized_images_are_refused_before_any_is_decoded() {
    const JPEG_MAGIC: &[u8] = b"\xff\xd8\xff\xe0";
    let sandbox = sandbox_with_server();
    dry_run(&sandbox, "source.images={width: 8193, height: 1}").assert_error(BAD_INPUT, &["at most 8192"]);
    dry_run(&sandbox, "source.images={width: 8192, height: 8192, count: 99}").assert_error(BAD_INPUT, &["8.0 GiB"]);

    let images_from_folder = "source.images={width: 8192, height: 8192, source: {path: pictures}}";
    sandbox.write_sparse("pictures/b.jpg", JPEG_MAGIC, HUGE_FILE_BYTES);
    dry_run(&sandbox, images_from_folder).assert_error(BAD_INPUT, &["b.jpg", "128.0 MiB"]);
    image::GrayImage::new(100_000, 1).save(sandbox.path("pictures/a.png")).unwrap();
    dry_run(&sandbox, images_from_folder).assert_error(BAD_INPUT, &["a.png", "100000 by 1", "16384"]);
}

#[test]
fn a_safetensors_header_that_is_oversized_or_inconsistent_is_refused() {
    let sandbox = sandbox_with_server();
    let long_name = "a".repeat(513);
    for (tensor_name, shape, message) in [
        ("a", vec![1u64 << 40, 1 << 40], "is not a safetensors file"),
        ("a", vec![1; 9], "8 axes"),
        (&long_name, vec![1], "512 bytes"),
    ] {
        let header = json!({tensor_name: {"dtype": "F32", "shape": shape, "data_offsets": [0, 4]}});
        let mut file = safetensors_header(&header);
        file.extend(0f32.to_le_bytes());
        sandbox.write("a.st", file);
        generate(&sandbox, &["--model-path", "a.st"]).assert_error(BAD_INPUT, &["a.st", message]);
    }

    let claimed_header_bytes: u64 = 3 << 30;
    let file_prefix = [&claimed_header_bytes.to_le_bytes()[..], b"{"].concat();
    for (file_bytes, message) in [(100, "truncated"), (HUGE_FILE_BYTES, "header of 3.0 GiB, and the limit is 8.0 MiB")]
    {
        sandbox.write_sparse("a.st", &file_prefix, file_bytes);
        generate(&sandbox, &["--model-path", "a.st"]).assert_error(BAD_INPUT, &["a.st", message]);
    }
}

#[test]
fn a_pytorch_pickle_that_is_oversized_or_inconsistent_is_refused() {
    const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
    let sandbox = sandbox_with_server();
    for (pickle, message) in [
        (vec![b'('; 4_000_001], "4000000 instructions"),
        (pickle_with_shared_tensor(100_001), "100000 tensors"),
        (pickle_with_shared_tensor(30_000), "overlap"),
    ] {
        sandbox.write("a.pth", pytorch_checkpoint(pickle));
        generate(&sandbox, &["--model-path", "a.pth"]).assert_error(BAD_INPUT, &["a.pth", message]);
    }
    sandbox.write_sparse("a.pth", ZIP_MAGIC, HUGE_FILE_BYTES);
    generate(&sandbox, &["--model-path", "a.pth"]).assert_error(BAD_INPUT, &["a.pth", "truncated"]);
}
