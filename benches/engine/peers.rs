//! Runs the peers' own benchmarks.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::{
    common::{Fallible, output},
    work::Work,
};

/// Gives the peer's tokens a second, for work that it has a benchmark of.
type Rate<'a> = Box<dyn Fn(Work) -> Fallible<Option<f64>> + 'a>;

pub struct Peer<'a> {
    pub name: String,
    pub rate: Rate<'a>,
}

pub fn llama_cpp(name: String, llama_bench: PathBuf, gguf: &Path, on_vulkan: bool) -> Peer<'_> {
    let rate = move |work| {
        let (threads, layers) = (std::thread::available_parallelism()?, if on_vulkan { 999 } else { 0 });
        let (program, options, key) = match work {
            Work::Prefill(tokens) => (llama_bench.clone(), format!("-r 1 -o jsonl -p {tokens} -n 0"), "avg_ts"),
            Work::Decode { steps, streams: 1, depth } => {
                (llama_bench.clone(), format!("-r 1 -o jsonl -p 0 -n {steps} -d {depth}"), "avg_ts")
            }
            Work::Decode { .. } if on_vulkan => return Ok(None),
            Work::Decode { steps, streams, .. } => {
                let options = format!("-c 2048 --output-format jsonl -npp 1 -ntg {steps} -npl {streams}");
                (llama_bench.with_file_name("llama-batched-bench"), options, "speed_tg")
            }
        };
        let mut command = Command::new(program);
        // Unless it is named, llama.cpp passes over a software adapter.
        command.env("GGML_VK_VISIBLE_DEVICES", "0").arg("-m").arg(gguf);
        let lines = output(command.args(format!("-t {threads} -ngl {layers} {options}").split(' ')))?;
        let result = lines
            .lines()
            .find_map(|line| serde_json::from_str::<Value>(line).ok())
            .ok_or("llama.cpp gave no result")?;
        if on_vulkan && !result["backends"].as_str().is_some_and(|backends| backends.contains("Vulkan")) {
            return Err("this llama-bench did not use Vulkan".into());
        }
        Ok(Some(result[key].as_f64().ok_or("llama.cpp gave no rate")?))
    };
    Peer { name, rate: Box::new(rate) }
}

pub fn web_rwkv<'a>(program: &'a Path, model: &'a str) -> Peer<'a> {
    let rate = move |work| {
        let (prefill, decode, test) = match work {
            Work::Prefill(tokens) => (tokens, 0, " pp"),
            Work::Decode { steps, streams: 1, depth: 0 } => (0, steps, " tg"),
            Work::Decode { .. } => return Ok(None),
        };
        let options = format!("--adapter --prefill-length {prefill} --generation-length {decode} --model");
        let table = output(Command::new(program).args(options.split(' ')).arg(model))?;
        let row = table.lines().find(|line| line.starts_with('|') && line.contains(test));
        Ok(Some(row.and_then(|row| row.rsplit('|').nth(1)?.trim().parse().ok()).ok_or("web-rwkv gave no rate")?))
    };
    Peer { name: "web-rwkv".into(), rate: Box::new(rate) }
}
