//! Input past each limit of `docs/limits.md`, under a 4 GB cap on memory. The large files are sparse.
#![cfg(unix)]

use std::{
    fs,
    io::{Cursor, Write},
    process::Command,
};

use serde_json::json;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{
    remote::against,
    server::{Response, Server, complete},
    support::{Ran, Sandbox},
};

const HUGE: u64 = 64 << 30;
const GENERATE: [&str; 7] = ["generate", "--tokenizer-path", "bytes", "--adapter", "cpu", "--prompt", "a"];

fn sandbox() -> Sandbox {
    against(&Server::openai(complete).url)
}

fn capped(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    let (plain, mut shell) = (sandbox.command(arguments), Command::new("sh"));
    shell.args(["-c", "ulimit -v 4000000; exec \"$@\"", "sh"]).arg(plain.get_program()).args(plain.get_args());
    shell.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(sandbox.path(""));
    // The cap is on addresses, of which every thread reserves some.
    let output = shell.env("RAYON_NUM_THREADS", "2").env("MALLOC_ARENA_MAX", "2").output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap_or(-1), stdout, stderr }
}

/// Writes `start`, and zeros up to `length`.
fn write_sparse(sandbox: &Sandbox, name: &str, start: impl AsRef<[u8]>, length: u64) {
    sandbox.write(name, start);
    fs::File::options().write(true).open(sandbox.path(name)).unwrap().set_len(length).unwrap();
}

fn plan(sandbox: &Sandbox, setting: &str) -> Ran {
    capped(sandbox, &["run", "spec.yaml", "--dry-run", "--set", setting])
}

fn validate(sandbox: &Sandbox, more: &str) -> Ran {
    sandbox.write("more.yaml", sandbox.read("spec.yaml") + more);
    capped(sandbox, &["validate", "more.yaml"])
}

fn generate(sandbox: &Sandbox, model: &str) -> Ran {
    capped(sandbox, &[&GENERATE[..], &["--model-path", model]].concat())
}

#[test]
fn a_file_that_is_too_large_or_endless_is_refused_by_name() {
    let sandbox = sandbox().with_model();
    write_sparse(&sandbox, "huge", "a: ", HUGE);
    for path in ["./huge", "/dev/zero"] {
        let name = path.trim_start_matches('.');
        capped(&sandbox, &["validate", path]).refuses(2, &[name, "1.0 MiB"]);
        capped(&sandbox, &["datasets", "--catalog", path]).refuses(2, &[name, "1.0 MiB"]);
        capped(&sandbox, &[&GENERATE[..], &["--config", path]].concat()).refuses(2, &[name, "1.0 MiB"]);
        plan(&sandbox, &format!("request.grammar={path}")).refuses(2, &[name, "256.0 KiB"]);
        plan(&sandbox, &format!("tokenizer={path}")).refuses(2, &[name, "128.0 MiB"]);
    }
    plan(&sandbox, "source.corpus.path=huge").refuses(2, &["huge", "256.0 MiB"]);
    // Each is read before those that precede it here.
    for name in ["generation_config.json", "chat_template.jinja", "config.json", "model.safetensors.index.json"] {
        write_sparse(&sandbox, &format!("model/{name}"), "{", HUGE);
        generate(&sandbox, "model").refuses(2, &[&format!("model/{name}"), "16.0 MiB"]);
    }
}

#[test]
fn deep_nesting_is_refused_however_it_is_written() {
    let sandbox = sandbox();
    for opening in ["[", "{a: ", "[\"]\",", "- ", "!a ["] {
        validate(&sandbox, &format!("name:\n {}", opening.repeat(150_000))).refuses(2, &["more.yaml:6", "64 levels"]);
    }
    validate(&sandbox, "name: &a [*a]").refuses(2, &["64 levels"]);
    validate(&sandbox, &format!("---\n{}", "[".repeat(900_000))).refuses(2, &["more than one document"]);
    plan(&sandbox, &format!("name={}", "[".repeat(50_000))).refuses(2, &["--set name", "64 levels"]);
    plan(&sandbox, &format!("request.extra_body{}=1", ".a".repeat(50_000))).refuses(2, &["--set request", "64 levels"]);
}

#[test]
fn aliases_and_variables_count_as_what_they_stand_for() {
    let sandbox = sandbox();
    let body = |entries: &str| validate(&sandbox, &format!("request: {{extra_body: {{{entries}}}}}"));
    let repeated = |value: &str, times| body(&format!("a: &a {value}, b: [{}]", "*a,".repeat(times)));
    let level = |at: usize| format!("&a{at} [{}]", format!("*a{},", at - 1).repeat(9));
    let laughs = |levels| format!("[&a0 x, {}]", (1..=levels).map(level).collect::<Vec<_>>().join(", "));
    repeated("[1, 2]", 1000).exits(0);
    body(&format!("a: {}", laughs(12))).refuses(2, &["20000 keys and values"]);
    body(&format!("a: [{}]", "1,".repeat(20_000))).refuses(2, &["20000 keys and values"]);
    repeated(&format!("[{}]", "1,".repeat(9000)), 9000).refuses(2, &["20000 keys and values"]);
    repeated(&"x".repeat(500_000), 19_000).refuses(2, &["4.0 MiB of text"]);
    repeated(&format!("0.{}", "1".repeat(500_000)), 19_000).refuses(2, &["4096 digits"]);
    for levels in [3, 12] {
        repeated(&format!("'${{UNSET_HERE:-{}}}'", laughs(levels)), 1000).refuses(2, &["20000 keys and values"]);
    }
    validate(&sandbox, &"%TAG !a! b\n".repeat(17)).refuses(2, &["16 %TAG"]);
    validate(&sandbox, &format!("# {}", "${".repeat(400_000))).exits(0);
}

#[test]
fn only_the_first_of_very_many_errors_are_shown() {
    let sandbox = sandbox();
    validate(&sandbox, &format!("? {}\n: 1", "x".repeat(500_000))).refuses(2, &["unknown key"]);
    let keys: String = (0..5000).map(|key| format!("k{key}: 1\n")).collect();
    for more in [keys, format!("gates:\n{}", "- {metric: nope, at_most: 1}\n".repeat(100))] {
        let stderr = validate(&sandbox, &more).exits(2).stderr;
        assert!(stderr.matches("error: ").count() == 50 && stderr.contains("only 50 errors"), "{stderr}");
    }
}

#[test]
fn too_many_cases_entries_or_tokens_are_refused_before_any_is_made() {
    let sandbox = sandbox();
    let load = json!({"concurrency": (1..=11).collect::<Vec<u32>>(), "repeats": 10_000});
    plan(&sandbox, &format!("load={load}")).refuses(2, &["11 cases", "100000"]);
    plan(&sandbox, "load.requests=100000000").refuses(2, &["more than a population holds"]);
    plan(&sandbox, "source.input_tokens=16777217").refuses(2, &["at most 16777216"]);
    sandbox.write("trace.jsonl", "{\"input_length\": 16777216, \"output_length\": 1}\n".repeat(100));
    let arguments = ["--set", "source={kind: replay, path: trace.jsonl}", "--set", "load.requests=100"];
    capped(&sandbox, &[&["run", "spec.yaml"][..], &arguments].concat()).refuses(2, &["more than a population holds"]);
}

#[test]
fn a_row_past_a_limit_is_refused_without_reading_the_rest_of_its_file() {
    let (sandbox, header) = (sandbox(), "TIMESTAMP,ContextTokens,GeneratedTokens\n");
    for (kind, start, length, words) in [
        ("replay", "\n{\"text_input\": \"".into(), HUGE, "rows:2: the row that starts here does not end within 128"),
        ("dataset", "[{\"text_input\": \"".into(), HUGE, "rows:1: the row that starts here does not end within 128"),
        ("replay", "# ".into(), HUGE, "no row in the 128 MiB"),
        ("replay", format!("{{\"a\": {}", "[".repeat(100)), HUGE, "100 levels"),
        ("replay", format!("{{\"a\": [{}", "0,".repeat(1_000_000)), HUGE, "1000000 values"),
        ("dataset", String::new(), HUGE, "format of this file is not known"),
        ("replay", header.into(), HUGE, "rows:2: this line is longer than 1 MiB"),
    ] {
        write_sparse(&sandbox, "rows", start, length);
        plan(&sandbox, &format!("source={{kind: {kind}, path: rows}}")).refuses(2, &[words]);
    }
}

#[test]
fn a_giant_event_fails_its_request() {
    let server =
        Server::openai(|_| Response::whole(200, "text/event-stream", format!("data: {}", "x".repeat(17 << 20))));
    let sandbox = against(&server.url);
    capped(&sandbox, &["run", "spec.yaml", "--out", "out", "--set", "load.requests=1"]).exits(1);
    assert!(sandbox.read("out/records.jsonl").contains("larger than 16 MiB"));
}

#[test]
fn images_are_refused_by_their_sizes_before_any_is_decoded() {
    let sandbox = sandbox();
    plan(&sandbox, "source.images={width: 8193, height: 1}").refuses(2, &["at most 8192"]);
    plan(&sandbox, "source.images={width: 8192, height: 8192, count: 99}").refuses(2, &["8.0 GiB"]);
    let from_folder = "source.images={width: 8192, height: 8192, source: {path: pictures}}";
    write_sparse(&sandbox, "pictures/b.jpg", b"\xff\xd8\xff\xe0", HUGE);
    plan(&sandbox, from_folder).refuses(2, &["b.jpg", "128.0 MiB"]);
    image::GrayImage::new(100_000, 1).save(sandbox.path("pictures/a.png")).unwrap();
    plan(&sandbox, from_folder).refuses(2, &["a.png", "100000 by 1", "16384"]);
}

#[test]
fn a_safetensors_header_that_is_huge_or_lies_is_refused() {
    let sandbox = sandbox();
    let one = |name: &str, shape: &[u64]| json!({name: {"dtype": "F32", "shape": shape, "data_offsets": [0, 4]}});
    for (header, words) in [
        (one("a", &[1 << 40, 1 << 40]), "is not a safetensors file"),
        (one("a", &[1; 9]), "8 axes"),
        (one(&"a".repeat(513), &[1]), "512 bytes"),
    ] {
        let header = header.to_string();
        sandbox.write("a.st", [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &[0; 4]].concat());
        generate(&sandbox, "a.st").refuses(2, &["a.st", words]);
    }
    for (length, words) in [(100, "truncated"), (HUGE, "header of 3.0 GiB, and the limit is 8.0 MiB")] {
        write_sparse(&sandbox, "a.st", [&(3u64 << 30).to_le_bytes()[..], b"{"].concat(), length);
        generate(&sandbox, "a.st").refuses(2, &["a.st", words]);
    }
}

#[test]
fn a_pytorch_index_that_is_huge_or_lies_is_refused() {
    let sandbox = sandbox();
    // So many names for one transposed tensor of 255 by 255.
    let views = |count: usize| {
        let tensor = b"ctorch._utils\n_rebuild_tensor_v2\n((Nctorch\nFloatStorage\n\x8c\x010tQK\0K\xffK\xff\x86K\x01K\xff\x86tRq\0}(";
        let entries = (0..count).flat_map(|at| [&b"\x8c\x06"[..], format!("{at:06}").as_bytes(), b"h\0"].concat());
        tensor.iter().copied().chain(entries).chain(*b"u.").collect::<Vec<u8>>()
    };
    for (index, words) in [
        (vec![b'('; 4_000_001], "4000000 instructions"),
        (views(100_001), "100000 tensors"),
        (views(30_000), "overlap"),
    ] {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, contents) in [("a/data.pkl", index), ("a/data/0", vec![0; 4 * 255 * 255])] {
            zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
            zip.write_all(&contents).unwrap();
        }
        sandbox.write("a.pth", zip.finish().unwrap().into_inner());
        generate(&sandbox, "a.pth").refuses(2, &["a.pth", words]);
    }
    write_sparse(&sandbox, "a.pth", b"PK\x03\x04", HUGE);
    generate(&sandbox, "a.pth").refuses(2, &["a.pth", "truncated"]);
}
