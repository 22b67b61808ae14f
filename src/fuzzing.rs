//! The ways into the parsers for `.fuzz/`. Each may refuse its input, and none may panic.

use std::{fs, io::Write, path::Path};

use serde_json::{Map, json};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{
    engine::{self, Engine, EngineConfig},
    spec::{Document, Spec},
    wire::{Decoder, http, openai, sse, tgi},
    workload,
};

/// Says whether the input was accepted.
pub type FuzzTarget = fn(&[u8]) -> bool;

/// Each is named as its folder in `tests/fixtures/fuzz`.
pub const PARSERS: [(&str, FuzzTarget); 5] =
    [("sse", reply), ("rows", rows), ("pickle", pickle), ("weights", weights), ("spec", spec)];

/// A whole HTTP reply, which must mean the same however it is cut into reads.
fn reply(bytes: &[u8]) -> bool {
    let in_reads_of = |size: usize| {
        let (mut framing, mut stream, mut events) =
            (http::ResponseParser::default(), sse::SseParser::default(), Vec::new());
        let mut keep = |data: &[u8], is_error| events.push((data.to_vec(), is_error));
        let mut take = |part: http::ResponsePart| {
            if let http::ResponsePart::Body(body) = part {
                stream.push(body, &mut keep).expect("no input is that long");
            }
        };
        bytes.chunks(size).try_for_each(|read| framing.push(read, &mut take)).ok()?;
        stream.finish(&mut keep);
        Some(events)
    };
    let events = in_reads_of(usize::MAX).unwrap_or_default();
    if !events.is_empty() {
        assert_eq!(in_reads_of(1 + bytes.len() % 7).as_ref(), Some(&events));
    }
    let (mut openai, mut tgi) = (openai::OpenAiDecoder::default(), tgi::TgiDecoder::default());
    for (data, is_error) in &events {
        openai.read(data, *is_error, &mut drop);
        tgi.read(data, *is_error, &mut drop);
    }
    !events.is_empty()
}

/// A population, a dataset or a trace.
fn rows(bytes: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    // Parquet's parser is not ours, and the fuzzer would stop at the panics that we catch from it.
    !bytes.starts_with(b"PAR1") && workload::read_rows(file.path()).is_ok()
}

/// The index of a PyTorch archive that has one storage, `0`.
fn pickle(bytes: &[u8]) -> bool {
    let mut zip = ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, contents) in [("a/data.pkl", bytes), ("a/data/0", &[0; 256])] {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        zip.write_all(contents).unwrap();
    }
    tensors(zip.finish().unwrap().get_ref())
}

fn tensors(bytes: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    engine::read_tensors(file.path()).is_ok()
}

/// A weights file. As few changes to one leave it sound, the input may instead describe a model, which is then
/// loaded: a line of `config.json`, and a line for each tensor with its name and sizes.
fn weights(bytes: &[u8]) -> bool {
    const MOST_BYTES: u64 = 1 << 20;
    let described = str::from_utf8(bytes).ok().filter(|text| text.starts_with('{'));
    let Some((config, lines)) = described.and_then(|text| text.split_once('\n')) else { return tensors(bytes) };
    let (mut header, mut end) = (Map::new(), 0u64);
    for mut words in lines.lines().map(str::split_whitespace) {
        let name = words.next().unwrap_or_default();
        let shape: Vec<u64> = words.filter_map(|size| size.parse().ok()).collect();
        let start = end;
        end = end.saturating_add(shape.iter().fold(2, |bytes, &size| size.saturating_mul(bytes)));
        header.insert(name.into(), json!({"dtype": "F16", "shape": shape, "data_offsets": [start, end]}));
    }
    if end > MOST_BYTES {
        return false;
    }
    let (folder, header) = (tempfile::tempdir().unwrap(), serde_json::to_vec(&header).unwrap());
    let path = folder.path().join("model.safetensors");
    fs::write(&path, [&(header.len() as u64).to_le_bytes()[..], &header, &vec![0; end as usize]].concat()).unwrap();
    fs::write(folder.path().join("config.json"), config).unwrap();
    let settings = json!({
        "model_path": path, "tokenizer_path": "bytes", "adapter": "cpu", "threads": 1, "max_batch": 1, "max_context": 32,
    });
    Engine::load(&EngineConfig(serde_json::from_value(settings).unwrap()), &()).is_ok()
}

/// A spec, and after each zero byte a `--set`.
fn spec(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let mut parts = text.split('\0').map(String::from);
    let (text, overrides) = (parts.next().unwrap_or_default(), parts.collect::<Vec<_>>());
    let document = Document::parse(Path::new("spec.yaml"), text, &overrides, &|name| (name == "N").then(|| "4".into()));
    document.and_then(|document| Spec::from_document(document, "spec")).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_parser_accepts_its_seeds_and_refuses_them_with_a_broken_start() {
        for (name, parse) in PARSERS {
            let seeds = fs::read_dir(format!("{}/tests/fixtures/fuzz/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            for path in seeds.map(|seed| seed.unwrap().path()) {
                let seed = fs::read(&path).unwrap();
                assert!(parse(&seed) && !parse(&[b"{\"\n", &seed[..]].concat()), "{}", path.display());
            }
        }
    }
}
