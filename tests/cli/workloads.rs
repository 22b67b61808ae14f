//! Tests of freezing and replaying populations, pinned digests, dataset catalogs and images.

use std::{
    ffi::OsString,
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use image::DynamicImage;
use serde_json::{Value, json};

use crate::{
    mock_server::{Ending, MockServer, Response, completion_response},
    support::{
        Sandbox, assert_matches_schema,
        exit_code::{BAD_INPUT, SUCCESS},
        sandbox_targeting, sha256,
    },
};

const QUESTIONS: &str = "{\"question\": \"one?\", \"answer\": \"yes\"}\n{\"question\": \"two?\", \"answer\": \"no\"}\n";
/// The folder of a sandbox that holds downloaded datasets, each named by its digest.
const DATASET_CACHE: &str = "cache/inferlab/datasets/sha256";

/// Starts a server whose prefix cache can be reset. On any other server, prompts would be salted.
fn server_with_cache_reset() -> MockServer {
    MockServer::start(|request| match &*request.path {
        "/v1/models" => Response::json(200, &json!({"data": [{"id": "m", "owned_by": "sglang"}]})),
        _ if request.body.is_empty() => Response::json(200, &json!({})),
        _ => completion_response(request),
    })
}

/// Returns the `population` section of the summary in a run's folder.
fn population_summary(sandbox: &Sandbox, run_folder: &str) -> Value {
    sandbox.summary(run_folder)["population"].take()
}

#[test]
fn freezing_and_then_replaying_sends_the_same_bytes() {
    let load = "load={requests: 2, warmup: 1, repeats: 2}";
    let requests_per_run = 6;
    for source in [
        "{kind: random, input_tokens: {min: 9, max: 30}, output_tokens: 2, prefix_sharing: {shared_prefix_ratio: 0.5}}",
        "{kind: random, input_tokens: 20, output_tokens: 2, shared_system_content: {tokens: 5}, images: {width: 4, height: 4}}",
        "{kind: random_mixture, shapes: [{input_tokens: 4, output_tokens: 1, weight: 1}, {input_tokens: 9, output_tokens: 2, weight: 1}]}",
        "{kind: dataset, dataset: conversations, output_tokens: 2}",
        "{kind: replay, path: trace.csv}",
    ] {
        let source = format!("source={source}");
        let server = server_with_cache_reset();
        let sandbox = sandbox_targeting(&server.url);
        let trace_rows = "0.0005,7,2\n".repeat(requests_per_run);
        sandbox.write("trace.csv", format!("Timestamp,Request tokens,Response tokens\n{trace_rows}"));

        let replay_settings = sandbox
            .run(&["freeze", "spec.yaml", "-o", "frozen/all.jsonl", "--set", &source, "--set", load, "--set", "seed=7"])
            .assert_exit_code(SUCCESS)
            .stdout;
        let digest = sha256(sandbox.read("frozen/all.jsonl"));
        assert!(server.requests().is_empty());
        assert!(replay_settings.contains(&format!("# sha256 {digest}")), "{replay_settings}");
        for entry in sandbox.read_json_lines("frozen/all.jsonl") {
            assert_matches_schema("population", &entry);
        }

        sandbox.run_spec("first", &[&source, load, "seed=7"]).assert_exit_code(SUCCESS);
        let target = format!("target: {{kind: openai, url: '{}'}}", server.url);
        sandbox.write("spec.yaml", format!("tokenizer: bytes\n{target}\n{replay_settings}"));
        sandbox.run_spec("second", &[load]).assert_exit_code(SUCCESS);

        let bodies: Vec<String> =
            server.posts().into_iter().map(|post| post.body).filter(|body| !body.is_empty()).collect();
        assert_eq!(bodies[..requests_per_run], bodies[requests_per_run..]);
        assert_eq!(population_summary(&sandbox, "first")["sha256"], digest);
        assert_eq!(population_summary(&sandbox, "second")["sha256"], digest);
    }
}

#[test]
fn a_mismatch_on_any_pinned_file_names_both_digests_and_sends_nothing() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let wrong_digest = "b".repeat(64);
    sandbox.write("data.jsonl", QUESTIONS);
    for setting in [
        format!("source={{kind: replay, path: data.jsonl, expected_sha256: {wrong_digest}}}"),
        format!("source={{kind: dataset, path: data.jsonl, expected_sha256: {wrong_digest}}}"),
        format!("source={{kind: dataset, catalog: {{path: data.jsonl, sha256: {wrong_digest}}}}}"),
        format!("source.corpus={{path: data.jsonl, expected_sha256: {wrong_digest}}}"),
        format!("tokenizer={{path: data.jsonl, expected_sha256: {wrong_digest}}}"),
    ] {
        sandbox
            .run_spec("out", &[&setting])
            .assert_error(BAD_INPUT, &["data.jsonl", &wrong_digest, &sha256(QUESTIONS)]);
    }
    assert!(server.requests().is_empty());

    let source = "source={kind: dataset, path: data.jsonl}";
    sandbox
        .run(&["freeze", "spec.yaml", "-o", "data.jsonl", "--set", source, "--set", "load.requests=1"])
        .assert_error(BAD_INPUT, &["would be lost"]);
}

#[test]
fn a_trace_is_due_at_its_own_times_and_an_entry_adds_to_its_request() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let row = |time| {
        json!({"text_input": "a", "output_length": 1, "timestamp": time, "extra": {"min_tokens": 1}}).to_string()
    };
    sandbox.write("trace.jsonl", [5000, 5400, 5100].map(row).join("\n"));
    sandbox
        .run_spec("out", &["source={kind: replay, path: trace.jsonl}", "load={trace: {speed: 4}}"])
        .assert_exit_code(SUCCESS);

    let mut records = sandbox.records("out");
    records.sort_by_key(|record| record["entry"].as_u64());
    let due_ns = |entry: usize| records[entry]["due_ns"].as_u64().unwrap();
    assert_eq!(due_ns(1) - due_ns(0), 100_000_000);
    assert_eq!(due_ns(2) - due_ns(0), 25_000_000);
    assert_eq!(records[0]["case"], "trace");
    assert_eq!(server.posts()[0].json()["min_tokens"], 1);

    sandbox.run(&["run", "out/spec.yaml"]).assert_exit_code(SUCCESS);
}

fn cached_dataset_names(sandbox: &Sandbox) -> Vec<OsString> {
    let files = fs::read_dir(sandbox.path(DATASET_CACHE)).unwrap();
    files.map(|file| file.unwrap().file_name()).collect()
}

#[test]
fn a_download_is_verified_retried_shared_by_racing_runs_and_then_needs_no_network() {
    let is_first_request = AtomicBool::new(true);
    let file_server = MockServer::start(move |_| Response {
        ending: if is_first_request.swap(false, SeqCst) { Ending::CutOff } else { Ending::KeepAlive },
        ..Response::with_body(200, "text/plain", QUESTIONS)
    });
    let sandbox = sandbox_targeting("http://127.0.0.1");
    let digest = sha256(QUESTIONS);
    let wrong_digest = "c".repeat(64);
    let url = format!("{}/q", file_server.url);
    let catalog = format!(
        "datasets:\n  good: {{url: '{url}', sha256: '{digest}'}}\n  bad: {{url: '{url}', sha256: '{wrong_digest}'}}\n"
    );
    sandbox.write("own/catalog.yaml", catalog);
    let datasets =
        |arguments: &[&str]| sandbox.run(&[&["datasets", "--catalog", "own/catalog.yaml"], arguments].concat());

    datasets(&["pull", "bad"]).assert_error(BAD_INPUT, &[&digest, &wrong_digest]);
    assert!(cached_dataset_names(&sandbox).is_empty());
    assert!(datasets(&["show", "good"]).assert_exit_code(SUCCESS).stdout.contains("(not cached)"));

    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| datasets(&["pull", "good"]).assert_exit_code(SUCCESS));
        }
    });
    assert_eq!(cached_dataset_names(&sandbox), [&*digest]);

    let source = "source={kind: dataset, catalog: own/catalog.yaml, dataset: good}";
    let freeze = || {
        sandbox
            .run(&["freeze", "spec.yaml", "-o", "out.jsonl", "--set", source, "--set", "load.requests=2"])
            .assert_exit_code(SUCCESS)
    };
    let requests_before = file_server.requests().len();
    freeze();
    assert_eq!(file_server.requests().len(), requests_before);

    sandbox.write(&format!("{DATASET_CACHE}/{digest}"), "damaged");
    assert!(freeze().stderr.contains("fetched again"));
}

#[test]
fn the_built_in_catalog_is_listed_and_a_mistake_in_a_name_or_a_catalog_is_located() {
    let sandbox = sandbox_targeting("http://127.0.0.1");
    let listing = sandbox.run(&["datasets"]).assert_exit_code(SUCCESS).stdout;
    for name in ["conversations", "sharegpt", "speed_bench", "gsm8k", "azure_code", "mooncake_synthetic"] {
        assert!(listing.contains(name), "{listing}");
    }
    let details = sandbox.run(&["datasets", "show", "speed_bench"]).assert_exit_code(SUCCESS).stdout;
    assert_eq!(details.matches("  profile ").count(), 26);

    sandbox.write("own.yaml", "datasets:\n  mine:\n    url: https://example.invalid/a\n");
    for (fields, expected) in [
        ("dataset: sharegtp", "did you mean `sharegpt`"),
        ("dataset: speed_bench, output_tokens: 4", "needs a `profile`"),
        ("dataset: speed_bench, profile: throughput_1k_mixed", "add `output_tokens`"),
        ("dataset: mine, catalog: own.yaml", "own.yaml:2:3"),
    ] {
        let source = format!("source={{kind: dataset, {fields}}}");
        sandbox.run(&["validate", "spec.yaml", "--set", &source]).assert_error(BAD_INPUT, &[expected]);
    }
}

/// An image that a request carried as a data URL.
struct SentImage {
    /// The start of the URL, such as `data:image/png`.
    url_prefix: String,
    pixels: DynamicImage,
}

/// Decodes the images in the first message of a request's body.
fn sent_images(body: &Value) -> Vec<SentImage> {
    let mut images = Vec::new();
    for part in body["messages"][0]["content"].as_array().unwrap() {
        if let Some(url) = part["image_url"]["url"].as_str()
            && let Some((url_prefix, data)) = url.split_once(";base64,")
        {
            let pixels = image::load_from_memory(&STANDARD.decode(data).unwrap()).unwrap();
            images.push(SentImage { url_prefix: url_prefix.into(), pixels });
        }
    }
    images
}

#[test]
fn images_are_real_differ_by_request_and_stay_out_of_the_frozen_file() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox
        .run_spec("noise", &["source.images={width: 9, height: 5, count: 2}", "load.requests=2"])
        .assert_exit_code(SUCCESS);
    let noise_images: Vec<_> = server.posts().iter().flat_map(|post| sent_images(&post.json())).collect();
    assert_eq!(noise_images.len(), 4);
    for image in &noise_images {
        assert_eq!(image.url_prefix, "data:image/png");
        assert_eq!(image.pixels.width(), 9);
        assert_eq!(image.pixels.height(), 5);
    }
    assert_ne!(noise_images[0].pixels, noise_images[1].pixels);
    assert_ne!(noise_images[0].pixels, noise_images[2].pixels);
    assert!(!sandbox.read("noise/population.jsonl").contains("image"));

    sandbox.write("photos/notes.txt", "");
    image::RgbImage::from_pixel(40, 30, image::Rgb([200, 0, 0])).save(sandbox.path("photos/red.jpg")).unwrap();
    sandbox
        .run_spec("photos-run", &["source.images={width: 8, height: 8, source: {path: photos}}", "load.requests=2"])
        .assert_exit_code(SUCCESS);
    let photo = sent_images(&server.posts()[2].json()).remove(0);
    assert_eq!(photo.url_prefix, "data:image/jpeg");
    assert_eq!(photo.pixels.width(), 8);
    let image::Rgb([red, ..]) = photo.pixels.into_rgb8()[(4, 4)];
    assert!(red > 190);

    let noise_population = population_summary(&sandbox, "noise");
    let photo_population = population_summary(&sandbox, "photos-run");
    assert_eq!(noise_population["sha256"], photo_population["sha256"]);
    assert_ne!(noise_population["images_sha256"], photo_population["images_sha256"]);
}

#[test]
fn the_embedded_engine_honours_an_entry_or_refuses_it_by_name() {
    let sandbox = Sandbox::new().with_tiny_llama();
    sandbox.write("model/chat_template.jinja", "{{ messages[0].content }}");
    let spec = "target: {kind: embedded, model_path: model, tokenizer_path: bytes, adapter: cpu}\n\
                source: {kind: replay, path: rows.jsonl}\n";
    sandbox.write("spec.yaml", spec);
    let row = r#"{"extra":{"ignore_eos":true,"min_tokens":8},"messages":[{"content":"Hi","role":"user"}],"output_length":8,"session_id":"a-0"}"#;
    sandbox.write("rows.jsonl", row);
    sandbox.run_spec("out", &["request.ignore_eos=false"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.records("out")[0]["output_tokens"], 8);

    sandbox
        .run_spec("images", &["source.images={width: 1, height: 1}"])
        .assert_error(BAD_INPUT, &["takes no `images`"]);

    sandbox.write("rows.jsonl", row.replace("min_tokens", "logit_bias"));
    sandbox.run_spec("bias", &[]).assert_error(BAD_INPUT, &["line 1", "logit_bias"]);

    let short_and_long_row =
        "{\"input_length\": 9, \"output_length\": 1}\n{\"input_length\": 600, \"output_length\": 1}";
    sandbox.write("rows.jsonl", short_and_long_row);
    sandbox.run_spec("long", &[]).assert_error(BAD_INPUT, &["line 2", "context of 512"]);
}

#[test]
#[cfg(unix)]
fn freeze_replaces_only_a_frozen_population_and_keeps_its_mode() {
    use std::os::unix::fs::PermissionsExt;

    let sandbox = sandbox_targeting("http://127.0.0.1:1");
    let freeze = |file, seed| sandbox.run(&["freeze", "spec.yaml", "-o", file, "--set", seed]);
    sandbox.write("rows.jsonl", QUESTIONS);
    for file in ["rows.jsonl", "spec.yaml"] {
        let contents_before = sandbox.read(file);
        freeze(file, "seed=1").assert_error(BAD_INPUT, &["not a frozen population"]);
        assert_eq!(sandbox.read(file), contents_before);
    }

    freeze("frozen.jsonl", "seed=1").assert_exit_code(SUCCESS);
    fs::set_permissions(sandbox.path("frozen.jsonl"), fs::Permissions::from_mode(0o600)).unwrap();
    freeze("frozen.jsonl", "seed=2").assert_exit_code(SUCCESS);
    assert_eq!(sandbox.path("frozen.jsonl").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let piped = freeze("-", "seed=2").assert_exit_code(SUCCESS);
    assert_eq!(piped.stdout, sandbox.read("frozen.jsonl"));
    assert!(piped.stderr.contains(&sha256(&piped.stdout)));
}

#[test]
fn a_phase_that_is_too_long_to_prepare_ahead_sends_each_entry_once() {
    const ENTRIES: u64 = 17_000;
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    // The trace's first entries are due last.
    let row = |index| format!(r#"{{"timestamp": {}, "text_input": "p{index}", "output_length": 1}}"#, ENTRIES - index);
    sandbox.write("trace.jsonl", (0..ENTRIES).map(row).collect::<Vec<_>>().join("\n"));
    let source = "source={kind: replay, path: trace.jsonl, timestamp_unit: ms}";
    let closed_loop = format!("load={{concurrency: 8, requests: {ENTRIES}, warmup: 0}}");
    for (out, load) in [("closed", closed_loop.as_str()), ("trace", "load={trace: {speed: 100}, max_concurrency: 8}")] {
        sandbox.run_spec(out, &[source, load]).assert_exit_code(SUCCESS);
        let mut entries: Vec<u64> =
            sandbox.records(out).iter().map(|record| record["entry"].as_u64().unwrap()).collect();
        entries.sort_unstable();
        assert!(entries.into_iter().eq(0..ENTRIES), "{out}");
    }
}
