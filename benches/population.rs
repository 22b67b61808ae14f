//! How fast populations are made, and in how much memory, beside `vllm-rs` if it is given.
//!
//! It needs Linux. docs/performance.md has the method.

mod common;

use std::{
    fs::File,
    io::{BufWriter, Read, Write},
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use clap::Parser;
use common::{Beside, Cost, Fallible, INFERLAB, cost, median};
use serde_json::{Value, json};

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    beside: Beside,
}

const PROMPTS: usize = 5000;
const TOKENS: usize = 2048;

fn spec(tokenizer: &str, url: &str, source: &Value, requests: usize) -> Value {
    json!({"tokenizer": tokenizer, "target": {"kind": "openai", "url": url}, "source": source, "load": {"requests": requests}})
}

fn random() -> Value {
    json!({"kind": "random", "input_tokens": TOKENS, "output_tokens": 1})
}

/// Seconds from a client's start to its first completion request, by when it has made all its prompts.
fn until_first_request(client: impl FnOnce(&str, &Path) -> Fallible<Command>) -> Fallible<f64> {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0")?, tempfile::tempdir()?);
    let mut command = client(&format!("http://{}", listener.local_addr()?), folder.path())?;
    listener.set_nonblocking(true)?;
    let (started, mut child) =
        (Instant::now(), command.current_dir(folder.path()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    while child.try_wait()?.is_none() {
        let Ok((mut stream, _)) = listener.accept() else {
            std::thread::sleep(Duration::from_millis(2));
            continue;
        };
        let mut head = vec![0; 1 << 16];
        if stream.read(&mut head)? > 0 && head.starts_with(b"POST /v1/completions") {
            let seconds = started.elapsed().as_secs_f64();
            child.kill().and_then(|()| child.wait())?;
            return Ok(seconds);
        }
        let (status, body) =
            if head.starts_with(b"GET") { (200, r#"{"data":[{"id":"referee"}]}"#) } else { (404, "{}") };
        write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
    }
    Err(format!("{command:?} ended without a request").into())
}

fn freeze(tokenizer: &str, source: &Value, requests: usize) -> Fallible<Cost> {
    let folder = tempfile::tempdir()?;
    let spec = common::spec(folder.path(), &spec(tokenizer, "http://127.0.0.1", source, requests))?;
    cost(Command::new(INFERLAB).arg("freeze").arg(spec).arg("-o").arg(folder.path().join("frozen.jsonl")))
}

/// One JSON array of 670 MB, with ShareGPT's fields and about its 7 kB a conversation.
fn write_sharegpt(path: &Path) -> Fallible {
    let paragraphs: Vec<&str> =
        include_str!("../datasets/corpus.txt").lines().filter(|line| line.len() > 100).collect();
    let (mut out, mut written) = (BufWriter::new(File::create(path)?), 0);
    for number in 0.. {
        let turn = |turn: usize| json!({"from": (["human", "gpt"][turn % 2]), "value": format!("{number}. {}", paragraphs[(number * 7 + turn) % paragraphs.len()])});
        let row = json!({"id": number.to_string(), "conversations": (0..2 + 2 * (number % 14)).map(turn).collect::<Vec<_>>()});
        let row = format!("{}\n{row:#}", if number == 0 { '[' } else { ',' });
        out.write_all(row.as_bytes())?;
        written += row.len();
        if written >= 670_000_000 {
            break;
        }
    }
    Ok(out.write_all(b"\n]").and_then(|()| out.flush())?)
}

fn main() -> Fallible {
    let args = Args::parse().beside;
    let tokenizer = &args.tokenizer()?;
    let (mut ours, mut theirs, mut few, mut many) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..args.rounds {
        ours.push(until_first_request(|url, folder| {
            let mut command = Command::new(INFERLAB);
            command.arg("run").arg(common::spec(folder, &spec(tokenizer, url, &random(), PROMPTS))?);
            Ok(command)
        })?);
        if let Some(peer) = &args.vllm_rs {
            theirs.push(until_first_request(|url, _| {
                let mut command = Command::new(peer.canonicalize()?);
                command.args(common::vllm_rs_arguments(url, tokenizer, [TOKENS, 1, 1, PROMPTS]));
                Ok(command)
            })?);
        }
        few.push(freeze(tokenizer, &random(), PROMPTS)?.wall_s);
        many.push(freeze(tokenizer, &random(), 10 * PROMPTS)?.wall_s);
    }
    let ours = median(ours);
    let peer = (!theirs.is_empty())
        .then(|| median(theirs))
        .map_or(String::new(), |peer| format!(", vllm-rs {peer:.2} s, ratio {:.3}", ours / peer));
    println!("{PROMPTS} prompts of {TOKENS} tokens, to the first request: inferlab {ours:.2} s{peer}.");
    let (few, many) = (median(few), median(many));
    println!(
        "Freezing {PROMPTS} takes {few:.2} s, and ten times as many {many:.2} s: {:.1} times as long.",
        many / few
    );

    let file = tempfile::NamedTempFile::new()?;
    write_sharegpt(file.path())?;
    let spent = freeze(tokenizer, &json!({"kind": "dataset", "path": file.path(), "max_input_tokens": 2048}), 1000)?;
    println!("1,000 entries from a ShareGPT-shaped file of 670 MB: {:.1} s and {:.0} MB.", spent.wall_s, spent.peak_mb);
    Ok(())
}
