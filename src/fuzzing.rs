//! The entry points that the fuzzer in `.fuzz/` calls. Each parser may reject its input, but none may panic.

use std::{fs, io::Write, path::Path};

use serde_json::{Map, json};
use tempfile::NamedTempFile;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{
    document::Document,
    engine::{self, Engine, EngineConfig},
    request::Event,
    spec::Spec,
    target::{
        Decoder, MessagesDecoder, OpenAiDecoder, ResponsesDecoder, TgiDecoder, embeddings_decoder, rerank_decoder,
    },
    wire::{http, sse},
    workload,
};

/// Feeds bytes to a parser, and returns whether the parser accepted them.
pub type FuzzTarget = fn(&[u8]) -> bool;

/// The fuzz targets, each with the name of its folder of seeds in `tests/fixtures/fuzz`.
pub const PARSERS: [(&str, FuzzTarget); 6] = [
    ("sse", accepts_http_response),
    ("rows", accepts_rows),
    ("pickle", accepts_pickle),
    ("weights", accepts_weights),
    ("gguf", accepts_gguf),
    ("spec", accepts_spec),
];

/// The most tensor data that is written for a model which the input describes.
const MAX_MODEL_BYTES: u64 = 1 << 20;
const F16_BYTES: u64 = 2;

/// A server-sent event, copied out of the parser's buffer.
#[derive(Debug, PartialEq)]
struct CapturedEvent {
    data: Vec<u8>,
    kind: sse::SseEventKind,
}

/// Parses a whole HTTP response, and checks that its events are the same however it is split into reads.
fn accepts_http_response(bytes: &[u8]) -> bool {
    let events = parse_events(bytes, usize::MAX).unwrap_or_default();
    if events.is_empty() {
        return false;
    }
    let small_read_size = 1 + bytes.len() % 7;
    assert_eq!(parse_events(bytes, small_read_size).as_ref(), Some(&events));

    let decoders: [Box<dyn Decoder>; 6] = [
        Box::<OpenAiDecoder>::default(),
        Box::<TgiDecoder>::default(),
        Box::<ResponsesDecoder>::default(),
        Box::<MessagesDecoder>::default(),
        Box::new(embeddings_decoder()),
        Box::new(rerank_decoder()),
    ];
    // The reply to a batch is parsed only when its record is made.
    let mut parse_batch_reply = |event| {
        if let Event::BatchReply(reply) = event {
            let _ = reply.parse();
        }
    };
    for mut decoder in decoders {
        for event in &events {
            decoder.decode_event(&event.data, &mut drop);
            decoder.decode_whole(event.data.clone(), &mut parse_batch_reply);
        }
    }
    true
}

/// Returns the events of a response that arrives `read_size` bytes at a time, or `None` if it is not valid HTTP.
fn parse_events(response: &[u8], read_size: usize) -> Option<Vec<CapturedEvent>> {
    let mut http_parser = http::ResponseParser::default();
    let mut sse_parser = sse::SseParser::default();
    let mut events = Vec::new();
    let mut on_event = |data: &[u8], kind| events.push(CapturedEvent { data: data.to_vec(), kind });
    let mut on_part = |part: http::ResponsePart| {
        if let http::ResponsePart::Body(body) = part {
            sse_parser.push(body, &mut on_event).expect("no input is that long");
        }
    };

    for read in response.chunks(read_size) {
        http_parser.push(read, &mut on_part).ok()?;
    }
    sse_parser.finish(&mut on_event);
    Some(events)
}

/// Reads the input as a population, a dataset or a trace.
fn accepts_rows(bytes: &[u8]) -> bool {
    // Parquet is parsed by a library, and the fuzzer would stop at the panics that the reader catches from it.
    if bytes.starts_with(b"PAR1") {
        return false;
    }
    workload::read_rows(write_temp_file(bytes).path()).is_ok()
}

/// Reads the input as the index of a PyTorch archive that has one storage, `0`.
fn accepts_pickle(bytes: &[u8]) -> bool {
    let mut zip = ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, contents) in [("a/data.pkl", bytes), ("a/data/0", &[0; 256])] {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        zip.write_all(contents).unwrap();
    }
    accepts_tensor_file(zip.finish().unwrap().get_ref())
}

fn accepts_tensor_file(bytes: &[u8]) -> bool {
    engine::read_tensors(write_temp_file(bytes).path()).is_ok()
}

/// Reads the input as a weights file, or as the description of a model.
///
/// Few mutations leave a weights file valid, so they rarely reach the loader. An input that starts with `{` is
/// therefore a description: one line of `config.json`, then one line for each tensor with its name and sizes.
fn accepts_weights(bytes: &[u8]) -> bool {
    if let Ok(text) = str::from_utf8(bytes)
        && text.starts_with('{')
        && let Some((config, tensor_lines)) = text.split_once('\n')
    {
        return accepts_described_model(config, tensor_lines);
    }
    accepts_tensor_file(bytes)
}

fn accepts_described_model(config: &str, tensor_lines: &str) -> bool {
    let Some(weights) = zero_filled_safetensors(tensor_lines) else { return false };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    fs::write(&path, weights).unwrap();
    fs::write(folder.path().join("config.json"), config).unwrap();
    loads(&path, Some("bytes"))
}

/// Loads the input as a GGUF model, with its own tokenizer.
fn accepts_gguf(bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, bytes).unwrap();
    loads(&path, None)
}

fn loads(model: &Path, tokenizer: Option<&str>) -> bool {
    let settings = json!({
        "model_path": model, "tokenizer_path": tokenizer, "adapter": "cpu", "threads": 1, "max_batch": 1, "max_context": 32,
    });
    Engine::load(&EngineConfig(serde_json::from_value(settings).unwrap()), &()).is_ok()
}

/// Builds a safetensors file with an F16 tensor of zeros for each line. Returns `None` if it would be too large.
fn zero_filled_safetensors(tensor_lines: &str) -> Option<Vec<u8>> {
    let mut header = Map::new();
    let mut data_bytes = 0u64;
    for line in tensor_lines.lines() {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap_or_default();
        let shape: Vec<u64> = words.filter_map(|size| size.parse().ok()).collect();
        let tensor_bytes = shape.iter().fold(F16_BYTES, |bytes, &size| size.saturating_mul(bytes));
        let start = data_bytes;
        data_bytes = data_bytes.saturating_add(tensor_bytes);
        header.insert(name.into(), json!({"dtype": "F16", "shape": shape, "data_offsets": [start, data_bytes]}));
    }
    if data_bytes > MAX_MODEL_BYTES {
        return None;
    }

    let header = serde_json::to_vec(&header).unwrap();
    let header_length = (header.len() as u64).to_le_bytes();
    Some([&header_length[..], &header, &vec![0; data_bytes as usize]].concat())
}

/// Reads the input as a spec. Each NUL byte starts the value of a `--set` flag.
fn accepts_spec(bytes: &[u8]) -> bool {
    let input = String::from_utf8_lossy(bytes);
    let mut parts = input.split('\0').map(String::from);
    let text = parts.next().unwrap_or_default();
    let overrides: Vec<String> = parts.collect();

    let lookup_variable = |name: &str| (name == "N").then(|| "4".to_owned());
    let document = Document::parse(Path::new("spec.yaml"), text, &overrides, &lookup_variable);
    document.and_then(|document| Spec::from_document(document, "spec")).is_ok()
}

fn write_temp_file(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn each_parser_accepts_its_seeds_and_rejects_them_with_a_corrupt_start() {
        for (name, accepts) in PARSERS {
            for entry in fs::read_dir(testing::fixture(&format!("fuzz/{name}"))).unwrap() {
                let path = entry.unwrap().path();
                let seed = fs::read(&path).unwrap();
                let corrupt = [b"{\"\n", &seed[..]].concat();
                assert!(accepts(&seed), "{}", path.display());
                assert!(!accepts(&corrupt), "{}", path.display());
            }
        }
    }
}
