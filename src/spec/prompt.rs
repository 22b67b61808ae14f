//! Defines the spec's `prompt`: whether prompts are sent as text or as chat messages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How prompts are put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PromptKind {
    /// Text, on the completions route.
    Flat,
    /// The chat template is applied here and the text goes to the completions route. The length is the rendered prompt's.
    RenderedChat,
    /// Messages, on the chat route. The length is that of their contents.
    ServerChat,
}
