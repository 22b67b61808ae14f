//! Checks what the schema cannot: the meaning of each section of a spec, and that the sections go together.
//!
//! Each section that the schema found valid is checked, whatever is wrong elsewhere, so one pass reports everything.

use super::{
    batches,
    cache::CachePolicy,
    class_checks,
    cost::Cost,
    gate::{Gate, GateContext},
    launch_checks::check_launch,
    load::Load,
    output_checks,
    prompt::PromptKind,
    request::RequestSettings,
    selector::SWEPT_SECTIONS,
    slo::Slo,
    source::Source,
    target::TargetSpec,
    timeouts::Timeouts,
    tokenizer::TokenizerChoice,
    variant_edits,
    version::check_version,
};
use crate::{
    document::{Document, Problem},
    text::{excerpt, serialized_name},
};

/// A key is cut to this many characters in a message.
const MAX_SHOWN_CHARS: usize = 70;

/// Checks a whole spec.
pub(super) fn check_spec(document: &Document) -> Vec<Problem> {
    let mut problems = check_without_variants(document, None);
    if let Some(variants) = document.valid_section("variants") {
        problems.extend(variant_edits::check(&variants));
    }
    problems
}

/// Checks all sections of a spec but `variants`. `variant` is the one whose edits the document has, if any.
pub(super) fn check_without_variants(document: &Document, variant: Option<&str>) -> Vec<Problem> {
    let mut problems = check_sections(document, variant);
    problems.extend(output_checks::check(document));
    problems
}

/// Makes the checks that also apply to a class, when its `source` and `request` stand in for the spec's own.
fn check_sections(document: &Document, variant: Option<&str>) -> Vec<Problem> {
    let target: Option<TargetSpec> = document.valid_section("target");
    let load: Option<Load> = document.valid_section_or_default("load");
    let request: Option<RequestSettings> = document.valid_section_or_default("request");
    let replies = target.as_ref().map(TargetSpec::reply_kind);

    let mut problems = Vec::new();
    problems.extend(check_version(document));
    let tokenizer: Option<TokenizerChoice> = document.valid_section("tokenizer");
    problems.extend(tokenizer.as_ref().and_then(TokenizerChoice::check));
    if let Some(target) = &target {
        problems.extend(target.check());
        problems.extend(check_launch(document, target, variant));
        problems.extend(check_profile(target, load.as_ref()));
        problems.extend(batches::check(document, target));
    }
    if let Some(source) = document.valid_section::<Source>("source") {
        let prompt = document.valid_section("prompt");
        problems.extend(source.check(prompt, replies, document.folder()));
        if let Some(target) = &target {
            problems.extend(check_source_with_target(&source, prompt, target));
            problems.extend(tokenizer.and_then(|tokenizer| tokenizer.check_use(target, &source, prompt)));
        }
        if let Some(load) = &load {
            problems.extend(check_source_with_load(&source, load));
            if let Some(cache) = document.valid_section::<CachePolicy>("cache") {
                problems.extend(cache.check(&source, load));
            }
        }
    }
    if let Some(load) = &load {
        problems.extend(load.check());
    }
    if let Some(request) = &request {
        problems.extend(request.check(target.as_ref(), document.folder()));
    }
    if let Some(timeouts) = document.valid_section::<Timeouts>("timeouts") {
        problems.extend(timeouts.check());
    }
    if let Some(slo) = document.valid_section::<Slo>("slo") {
        problems.extend(slo.check(request.as_ref(), replies));
    }
    if let Some(cost) = document.valid_section::<Cost>("cost") {
        problems.extend(cost.check(replies));
    }
    problems.extend(class_checks::check(document, &problems, |copy| check_sections(copy, None)));
    let lacks_slo = !document.has_key("slo") && !class_checks::has_class_slo(document);
    let context = GateContext { load: load.as_ref(), request: request.as_ref(), replies, lacks_slo };
    problems.extend(check_gates(document, variant, context));
    problems
}

fn check_profile(target: &TargetSpec, load: Option<&Load>) -> Option<Problem> {
    (target.is_profiled() && load?.search.is_some()).then(|| {
        let message = "a search judges each load by its speed, which a profiler changes";
        Problem::new("target.profile", message, "profile one load, without `load.search`").at_key()
    })
}

fn check_source_with_target(source: &Source, prompt: Option<PromptKind>, target: &TargetSpec) -> Option<Problem> {
    if matches!(target, TargetSpec::Embedded(_)) && source.images().is_some() {
        let fix = "remove them, or use `kind: openai`";
        return Some(Problem::new("source.images", "the embedded engine takes no `images`", fix).at_key());
    }
    if target.takes_only_messages() && prompt == Some(PromptKind::RenderedChat) {
        let message = "this API takes messages, and would put its template around the rendered one";
        let fix = "use `prompt: server_chat`, or the completions route";
        return Some(Problem::new("prompt", message, fix));
    }
    if target.has_chat_route() {
        return None;
    }
    let path_that_needs_chat = match source.chat_only_key() {
        Some(key) => format!("source.{key}"),
        None if prompt == Some(PromptKind::ServerChat) => "prompt".into(),
        None => return None,
    };
    let problem = match target.named_api() {
        Some(api) => {
            let message = format!("`api: {}` takes text, and no messages", serialized_name(api));
            Problem::new(&path_that_needs_chat, message, "remove this key, or use `api: chat`")
        }
        None => {
            let message = "a `tgi` or `tgi_grpc` target has no chat route";
            Problem::new(&path_that_needs_chat, message, "use `prompt: rendered_chat`, or `kind: openai`")
        }
    };
    Some(problem.at_key())
}

fn check_source_with_load(source: &Source, load: &Load) -> Option<Problem> {
    if source.is_generated() && load.trace.is_some() {
        let fix = "use `rate`, or a `replay` or `dataset` with timestamps";
        return Some(Problem::new("load.trace", "a made-up source has no timestamps", fix).at_key());
    }
    let has_no_timestamps = source.is_generated() || matches!(source, Source::Classes(_));
    if has_no_timestamps && load.trace.is_none() && load.follows_trace() {
        let fix = "search by `rate` or `concurrency`, or use a `replay` or `dataset` with timestamps";
        return Some(Problem::new("load.search.by", "this source has no timestamps, and so no speed", fix));
    }
    if source.has_turns() && load.requests.is_some() && load.sessions.is_none() {
        let message = "`load.requests` counts single requests, and this source has sessions";
        return Some(Problem::new("load.requests", message, "use `load.sessions` in its place").at_key());
    }
    let Source::Replay(replay) = source else { return None };
    replay.check_for_trace().filter(|_| load.follows_trace())
}

fn check_gates(document: &Document, variant: Option<&str>, context: GateContext) -> Vec<Problem> {
    let mut problems = Vec::new();
    let gate_count = document.list_len("gates");
    for index in 0..gate_count {
        let path = format!("gates.{index}");
        problems.extend(check_unswept_keys(document, &path));
        if let Some(gate) = document.valid_section::<Gate>(&path) {
            let context = if gate.allows_variant(variant) { context } else { context.shared_by_variants() };
            problems.extend(gate.check(&path, context));
        }
    }
    if context.is_search() && gate_count == 0 && context.lacks_slo {
        let message = "a search needs a gate or an `slo` to tell which loads pass";
        let fix = "add `slo: {ttft_ms: 500}`, or `gates` such as `[{metric: ttft_from_due_ms.p90, at_most: 500}]`";
        problems.push(Problem::new("load.search", message, fix).at_key());
    }
    problems
}

/// Refuses the keys of a gate's `where` that name a point. Those that the sweep has were taken out before this check.
fn check_unswept_keys(document: &Document, gate_path: &str) -> Vec<Problem> {
    let path = format!("{gate_path}.where");
    let Some(selector) = document.value_at(&path).and_then(|value| value.as_object()) else { return Vec::new() };
    let point_keys = selector.keys().filter(|key| key.contains('.') || SWEPT_SECTIONS.contains(&key.as_str()));
    let refuse = |key: &String| {
        let message = format!("`{}` is not a key of `sweep`, so it selects no point", excerpt(key, MAX_SHOWN_CHARS));
        Problem::new(&path, message, "write it as `sweep` has it, or remove it").under(key).at_key()
    };
    point_keys.map(refuse).collect()
}
