//! Describes how each route of a server takes a `response_format`.

use crate::wire::address::Route;

/// Whether and how one route holds a reply to JSON.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FormatSupport {
    /// The route rejects the field, or accepts it and may not enforce it.
    Unsupported,
    /// The route takes both `json_object` and `json_schema`, in its API's usual field.
    Full,
    /// The route accepts `json_object` and does not enforce it, so that is sent as the schema of any object.
    ObjectAsSchema,
    /// The route takes only a schema, in its API's usual field.
    SchemaOnly,
    /// The route takes a bare schema in a field called `json_schema`.
    SchemaField,
    /// The route takes only a schema, as `{type: json, value: SCHEMA}`.
    TgiGrammar,
}

/// The support on each of a server's routes.
#[derive(Clone, Copy)]
pub(crate) struct JsonFormats {
    pub chat: FormatSupport,
    pub completions: FormatSupport,
    pub responses: FormatSupport,
    pub messages: FormatSupport,
}

impl JsonFormats {
    pub(super) const NONE: Self = Self {
        chat: FormatSupport::Unsupported,
        completions: FormatSupport::Unsupported,
        responses: FormatSupport::Unsupported,
        messages: FormatSupport::Unsupported,
    };
    pub(super) const ON_CHAT: Self = Self { chat: FormatSupport::Full, ..Self::NONE };
    pub(super) const ON_CHAT_AND_COMPLETIONS: Self = Self { completions: FormatSupport::Full, ..Self::ON_CHAT };

    pub fn on(self, route: Route) -> FormatSupport {
        match route {
            Route::Chat => self.chat,
            Route::Completions => self.completions,
            Route::Responses => self.responses,
            Route::Messages => self.messages,
            Route::TgiStream | Route::TgiWhole => FormatSupport::TgiGrammar,
            Route::Embeddings | Route::Rerank => FormatSupport::Unsupported,
        }
    }
}
