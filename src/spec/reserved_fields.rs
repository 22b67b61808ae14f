//! Lists the body fields that inferlab sets itself, and that a spec or a row may therefore not set.

use super::{api::Api, target::TargetSpec};

/// A body field that users may not set.
pub(crate) struct ReservedField {
    pub name: &'static str,
    /// The advice for a user who tries to set it.
    pub advice: &'static str,
}

/// Users may not set these body fields, as the results would then describe other requests than were sent.
pub(crate) const RESERVED_BODY_FIELDS: &[ReservedField] = &[
    ReservedField { name: "prompt", advice: "the `source` sets it" },
    ReservedField { name: "messages", advice: "the `source` sets it" },
    ReservedField { name: "max_tokens", advice: "use the source's `output_tokens`" },
    ReservedField { name: "max_completion_tokens", advice: "use the source's `output_tokens`" },
    ReservedField { name: "max_new_tokens", advice: "use the source's `output_tokens`" },
    ReservedField { name: "n_predict", advice: "use the source's `output_tokens`" },
    ReservedField { name: "best_of", advice: "a request is timed as one output" },
    ReservedField { name: "inputs", advice: "the `source` sets it" },
    ReservedField { name: "model", advice: "use `target.model`" },
    ReservedField { name: "stream", advice: "use `request.stream`" },
    ReservedField { name: "n", advice: "a request is timed as one output" },
    ReservedField { name: "echo", advice: "the prompt would be timed as output" },
];

const RESPONSES_FIELDS: &[ReservedField] = &[
    ReservedField { name: "input", advice: "the `source` sets it" },
    ReservedField { name: "instructions", advice: "use a system message in the `source`" },
    ReservedField { name: "previous_response_id", advice: "the `source` sets the whole prompt" },
    ReservedField { name: "conversation", advice: "the `source` sets the whole prompt" },
    ReservedField { name: "max_output_tokens", advice: "use the source's `output_tokens`" },
    ReservedField { name: "background", advice: "a request is timed until its reply has ended" },
];
const MESSAGES_FIELDS: &[ReservedField] =
    &[ReservedField { name: "system", advice: "use a system message in the `source`" }];
const EMBEDDINGS_FIELDS: &[ReservedField] = &[ReservedField { name: "input", advice: "the `source` sets it" }];
const RERANK_FIELDS: &[ReservedField] = &[
    ReservedField { name: "query", advice: "the `source` sets it" },
    ReservedField { name: "documents", advice: "the `source` sets it" },
    ReservedField { name: "texts", advice: "the `source` sets it" },
    ReservedField { name: "top_n", advice: "a reply must have a score for each document" },
    ReservedField { name: "top_k", advice: "a reply must have a score for each document" },
];

/// Returns the fields that only the target's API reserves. Another API may give such a name another meaning, as the
/// chat route does with `documents`.
pub(super) fn reserved_by_api(target: &TargetSpec) -> &'static [ReservedField] {
    if let TargetSpec::Anthropic(_) = target {
        return MESSAGES_FIELDS;
    }
    match target.named_api() {
        None | Some(Api::Completions | Api::Chat) => &[],
        Some(Api::Responses) => RESPONSES_FIELDS,
        Some(Api::Embeddings) => EMBEDDINGS_FIELDS,
        Some(Api::Rerank) => RERANK_FIELDS,
    }
}
