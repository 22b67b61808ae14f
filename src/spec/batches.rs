//! Checks the keys that only embeddings and rerank have, and the keys that only an API which generates text has.

use serde_json::Value;

use super::{api::Api, prompt::PromptKind, source::Source, target::TargetSpec};
use crate::{
    document::{Document, Problem},
    text::serialized_name,
};

/// The keys that steer the generation of text.
const GENERATION_KEYS: [&str; 14] = [
    "request.temperature",
    "request.top_p",
    "request.top_k",
    "request.min_p",
    "request.typical_p",
    "request.repetition_penalty",
    "request.presence_penalty",
    "request.frequency_penalty",
    "request.logit_bias",
    "request.grammar",
    "request.response_format",
    "request.state",
    "request.stop",
    "source.output_tokens",
];
/// These are on by default, and are turned off for an API that generates no text. The saved spec says so.
const GENERATION_SWITCHES: [&str; 2] = ["request.ignore_eos", "request.stream"];

pub(super) fn check(document: &Document, target: &TargetSpec) -> Vec<Problem> {
    let api = target.named_api();
    let mut problems = match api.filter(|api| !api.generates_text()) {
        Some(api) => check_for_batches(document, api),
        None => check_for_text(document),
    };
    if api != Some(Api::Rerank) && is_set(document, "source.query_tokens") {
        let problem = Problem::new("source.query_tokens", "only `api: rerank` has a query", "remove `query_tokens`");
        problems.push(problem.at_key());
    }
    problems
}

fn is_set(document: &Document, path: &str) -> bool {
    document.valid_section::<Value>(path).is_some_and(|value| !value.is_null())
}

/// Returns the path of each shape of a generated source.
fn shape_paths(document: &Document) -> Vec<String> {
    match document.valid_section("source") {
        Some(Source::Random(_)) => vec!["source".into()],
        Some(Source::RandomMixture(mixture)) => {
            (0..mixture.shapes.len()).map(|index| format!("source.shapes.{index}")).collect()
        }
        Some(Source::Dataset(_) | Source::Replay(_) | Source::Classes(_)) | None => Vec::new(),
    }
}

fn check_for_text(document: &Document) -> Vec<Problem> {
    let mut problems = Vec::new();
    if is_set(document, "request.batch_size") {
        let message = "only `api: embeddings` and `api: rerank` take a batch in one request";
        let fix = "remove `batch_size`; `load.concurrency` sets how many requests are sent at once";
        problems.push(Problem::new("request.batch_size", message, fix).at_key());
    }
    for path in shape_paths(document) {
        if !is_set(document, &format!("{path}.output_tokens")) {
            let fix = "add it, such as `output_tokens: 128`";
            problems.push(Problem::new(&path, "`output_tokens` is missing", fix).at_key());
        }
    }
    problems
}

fn check_for_batches(document: &Document, api: Api) -> Vec<Problem> {
    let api_name = serialized_name(api);
    let mut paths: Vec<String> = GENERATION_KEYS.map(String::from).into();
    let mixture_shapes = shape_paths(document).into_iter().filter(|path| path != "source");
    paths.extend(mixture_shapes.map(|path| format!("{path}.output_tokens")));
    paths.retain(|path| is_set(document, path));
    let switches = GENERATION_SWITCHES.into_iter().filter(|path| document.valid_section(path) == Some(true));
    paths.extend(switches.map(String::from));

    let mut problems = Vec::new();
    for path in paths {
        let message = format!("`api: {api_name}` generates no text, so `{path}` would do nothing");
        problems.push(Problem::new(&path, message, "remove it").at_key());
    }
    if document.valid_section("prompt") == Some(PromptKind::RenderedChat) {
        let message = format!("`api: {api_name}` takes plain text, and no chat");
        problems.push(Problem::new("prompt", message, "remove `prompt`"));
    }
    if is_set(document, "source.prefix_sharing") {
        let message = format!("the inputs of `api: {api_name}` share no prefix");
        problems.push(Problem::new("source.prefix_sharing", message, "remove it").at_key());
    }
    problems.extend(check_trace(document, api));
    problems
}

/// Refuses a trace whose rows would be joined into one request, which could have only one of their times.
fn check_trace(document: &Document, api: Api) -> Option<Problem> {
    let has_several_texts = api == Api::Rerank || document.valid_section::<u32>("request.batch_size") > Some(1);
    let is_dataset = matches!(document.valid_section("source"), Some(Source::Dataset(_)));
    (has_several_texts && is_dataset && is_set(document, "load.trace")).then(|| {
        let message = "a request of several rows has no time of its own";
        Problem::new("load.trace", message, "use `rate`, or a `replay` whose rows are whole batches").at_key()
    })
}
