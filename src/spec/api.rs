//! Defines the spec's `target.api`: which of OpenAI's APIs the requests go to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::Route;

/// An API of a `kind: openai` target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Api {
    /// `/v1/completions`, which takes text.
    Completions,
    /// `/v1/chat/completions`. A text is sent as one message of the user.
    Chat,
    /// `/v1/responses`. A text is sent as one message of the user.
    Responses,
    /// `/v1/embeddings`, which turns texts into vectors.
    Embeddings,
    /// `/v1/rerank`, which scores documents against a query.
    Rerank,
}

impl Api {
    const ALL: [Self; 5] = [Self::Completions, Self::Chat, Self::Responses, Self::Embeddings, Self::Rerank];

    pub fn route(self) -> Route {
        match self {
            Self::Completions => Route::Completions,
            Self::Chat => Route::Chat,
            Self::Responses => Route::Responses,
            Self::Embeddings => Route::Embeddings,
            Self::Rerank => Route::Rerank,
        }
    }

    /// Returns the API that has this route. The routes of Anthropic and TGI belong to none.
    pub fn from_route(route: Route) -> Option<Self> {
        Self::ALL.into_iter().find(|api| api.route() == route)
    }

    /// Returns whether the API's prompts are conversations.
    pub fn takes_messages(self) -> bool {
        matches!(self, Self::Chat | Self::Responses)
    }

    /// Returns whether the API's replies are generated text.
    pub fn generates_text(self) -> bool {
        !matches!(self, Self::Embeddings | Self::Rerank)
    }
}

/// What a target answers with, which decides the metrics that it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReplyKind {
    Text,
    /// A vector or a score for each text of a batch.
    Batch,
}

impl ReplyKind {
    /// Returns the kind of reply of a target that names this API, or none.
    pub fn of(api: Option<Api>) -> Self {
        if api.is_none_or(Api::generates_text) { Self::Text } else { Self::Batch }
    }
}
